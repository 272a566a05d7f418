"""The figure of `detect --plot`, from a bounded number of the input's rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.cli.plot_options import save_figure
from streamrrcf.core.intervals import Intervals
from streamrrcf.core.results import Incident, Results
from streamrrcf.core.times import NUMERIC_TIME, Times, restore_time
from streamrrcf.plot.downsampling import select_extrema
from streamrrcf.plot.incidents import MAX_CONTEXT_ROWS, draw_detail, draw_overview
from streamrrcf.plot.inputs import Table
from streamrrcf.plot.panels import ScoreSeries
from streamrrcf.plot.recording import Recording
from streamrrcf.plot.time_column import TimeColumn

MAX_BUCKET_COUNT = 4096  # several per pixel
MAX_TRACKED_CHANNELS = 16  # with more, nearly every row would be an extremum of some channel
MAX_PENDING_ROWS = 5 * MAX_CONTEXT_ROWS  # a silence opens some time after its start
# Columns of the buffer. The channels follow, and then their expected values and deviations.
_INDEX, _THRESHOLD, _ZONE, _TIME, _SCORE, _FIRST_CHANNEL = range(6)


class RunRecorder:
    """Retains, from each bucket of rows, those where the score or a channel has an extremum.

    With an `incident_id`, it retains only the rows around that incident. `start_index` is the
    number of samples that the detector has seen before the run.
    """

    def __init__(
        self, channel_names: Sequence[str], start_index: int = 0, incident_id: int | None = None
    ) -> None:
        self._channel_names, self._incident_id = tuple(channel_names), incident_id
        self._next_index = start_index
        self._incidents: dict[int, Incident] = {}
        self._buffer: FloatArray = np.empty((0, 0))
        self._is_downsampled = False
        tracked_count = len(channel_names) if len(channel_names) <= MAX_TRACKED_CHANNELS else 0
        self._tracked_columns = slice(_TIME, _FIRST_CHANNEL + tracked_count)
        self._max_row_count = 3 * MAX_BUCKET_COUNT * (_FIRST_CHANNEL - _TIME + tracked_count)

    def record_incident(self, incident: Incident) -> None:
        """Store the latest state of an incident. Call it before `add_rows` gets its rows."""
        self._incidents[incident.id] = incident

    def add_rows(
        self, values: Mapping[str, FloatArray], times: Times, results: Results, rows: IntArray
    ) -> None:
        """Append `rows` of a batch, which are the drawn stream's next samples."""
        indices = self._next_index + np.arange(len(rows))
        self._next_index += len(rows)
        seconds, zones = times.take(rows)
        columns = [indices, results.threshold[rows], zones, seconds, results.score[rows]]
        columns += [values[name][rows] for name in self._channel_names]
        if results.expected is not None and results.expected_std is not None:
            cells = np.ix_(rows, [results.channels.index(name) for name in self._channel_names])
            columns += [results.expected[cells], results.expected_std[cells]]
        new_rows = np.column_stack(columns)
        self._buffer = np.concatenate([self._buffer.reshape(-1, new_rows.shape[1]), new_rows])
        if self._incident_id is not None:
            self._drop_distant_rows(self._incidents.get(self._incident_id))
        if len(self._buffer) > self._max_row_count:
            self._downsample()

    def save(self, path: Path, title: str, faults: Intervals) -> None:
        """Draw the figure. If there are no times, `faults` are sample indices."""
        if not len(self._buffer):
            raise ValueError(f"--plot {path}: no row was scored, so there is nothing to draw")
        if self._is_downsampled:
            self._downsample()  # so that the last rows have the density of the others
        recording = self._create_recording()
        if self._incident_id is None:
            figure = draw_overview(recording, list(self._incidents.values()), faults, title=title)
        elif incident := self._incidents.get(self._incident_id):
            figure = draw_detail(recording, incident, faults)
        else:
            ids = self._incidents.keys()
            known = f"its ids are {min(ids)} to {max(ids)}" if ids else "it has none"
            raise ValueError(
                f"--plot-incident: this run has no incident {self._incident_id}; {known}"
            )
        save_figure(figure, path)

    def _create_recording(self) -> Recording:
        buffer = np.where(np.isfinite(self._buffer), self._buffer, np.nan)
        indices, seconds, zones = buffer.T[[_INDEX, _TIME, _ZONE]]
        first = np.isfinite(seconds).argmax()
        if np.isnan(seconds[first]):
            time = TimeColumn(indices, label="sample")
        elif zones[first] == NUMERIC_TIME:
            time = TimeColumn(seconds)
        else:
            time_zone = getattr(restore_time(0, zones[first]), "tzinfo", None)
            time = TimeColumn(seconds, zones, time_zone)
        channel_columns = buffer[:, _FIRST_CHANNEL:]
        block_count = channel_columns.shape[1] // len(self._channel_names)
        values, *expectations = np.hsplit(channel_columns, block_count)
        expected, expected_std = expectations or (None, None)
        scores = ScoreSeries.from_arguments(buffer[:, _SCORE], buffer[:, _THRESHOLD], None)
        table = Table(self._channel_names, values)
        return Recording(table, indices.astype(np.int64), time, scores, expected, expected_std)

    def _drop_distant_rows(self, incident: Incident | None) -> None:
        if incident is None:
            self._buffer = self._buffer[-MAX_PENDING_ROWS:]
            return
        indices = self._buffer[:, _INDEX]
        last_index = np.inf if incident.is_open else incident.end + MAX_CONTEXT_ROWS
        is_near = (indices >= incident.start - MAX_CONTEXT_ROWS) & (indices <= last_index)
        self._buffer = self._buffer[is_near]

    def _downsample(self) -> None:
        indices = self._buffer[:, _INDEX]
        # A power of two, so that buckets nest as they grow.
        bucket_size = 1 << int(np.ptp(indices) // MAX_BUCKET_COUNT).bit_length()
        curves = self._buffer.T[self._tracked_columns]
        self._buffer = self._buffer[select_extrema(curves, indices // bucket_size)]
        self._is_downsampled = True
