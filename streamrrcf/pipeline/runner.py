"""Drives the step kernel from Python, for one sample or a table. Every method takes the lock."""

import math
import struct
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, StructArray
from streamrrcf.core.results import Explanation, Incident, Result, Results
from streamrrcf.core.times import NO_TIME, read_time
from streamrrcf.forest.model import compute_attribution
from streamrrcf.pipeline import steps
from streamrrcf.pipeline.encoder import build_explanation
from streamrrcf.pipeline.entry_points import get_entry_point
from streamrrcf.pipeline.state import Snapshot
from streamrrcf.pipeline.steps import LEARN, OBSERVE, SAMPLE, SCORE, PipelineState, run_steps
from streamrrcf.samples.channels import Channels, Sample
from streamrrcf.samples.tables import TimedTable
from streamrrcf.thresholds.rolling import SortedScores

type AlarmCallback = Callable[[int, Explanation], object]
type IncidentCallback = Callable[[Incident], object]

_CHUNK_READINGS = 8192  # per kernel call, so that Ctrl-C takes effect promptly
_NEVER = 2**62
_NO_ROWS, _NO_FORECASTS, _NO_SAMPLES = np.zeros((0, 0)), np.zeros((0, 2, 0)), np.zeros(0, SAMPLE)
_UNKNOWN_LEVEL = memoryview(struct.pack("d", math.nan)).cast("d")
_SECONDS, _ZONE, _SCORE = range(3)  # words of SAMPLE
_unpack_result = struct.Struct("16x2d2q").unpack_from
_CAPACITY_REQUESTS = (
    steps.NEEDS_FOREST_CAPACITY | steps.NEEDS_BUFFER_CAPACITY | steps.NEEDS_SCORE_CAPACITY
)
_INCIDENT_EVENTS = steps.HAS_CLOSED_INCIDENT | steps.HAS_OPENED_INCIDENT

_OUTPUT_FIELDS = ("score", "threshold", "alarm", "missing", "incident_id")


def _get_entry_point(arrays: PipelineState) -> Callable[..., int]:
    variant = type(arrays.encoder), *(array.dtype for array in arrays.forest)
    arguments = arrays, _NO_ROWS, _NO_SAMPLES, _NO_FORECASTS, 0, 0, 0
    return get_entry_point(run_steps, variant, arguments)


class Runner:
    """Owns a snapshot. All of its other attributes are caches, and are rebuilt when invalid."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.lock = threading.RLock()
        self._sample = np.zeros(1, SAMPLE)
        self._sample_words: Any = self._sample.view(np.float64).data
        self._sorted_scores = SortedScores()
        self._next_reported_id = snapshot.log.next_id
        self.set_snapshot(snapshot)

    def set_snapshot(self, snapshot: Snapshot) -> None:
        self._step: Callable[[int, int], int] | None = None
        self.threshold_view = _UNKNOWN_LEVEL  # the threshold, or NaN if `get_threshold` is needed
        self.snapshot, self._channels = snapshot, snapshot.channels

    def get_snapshot(self) -> Snapshot:
        """Return the snapshot with no request pending. The caller must hold the lock."""
        self._run(_NO_ROWS, _NO_SAMPLES, LEARN)
        return self.snapshot

    def get_threshold(self) -> float:
        with self.lock:
            threshold = self.snapshot.arrays.threshold
            self.threshold_view = threshold.get_level_view()
            if math.isnan(self.threshold_view[0]):
                self._sorted_scores.update_level(threshold)
            return self.threshold_view[0]

    def score(self, x: Sample, t: Any) -> float:
        with self.lock:
            channels, values = self._read(x, t)
            if channels is not self._channels:
                return self._fork(channels, values).score(x, t)
            if (self._step or self._bind())(_NEVER, SCORE):
                self._run(values[np.newaxis], self._sample, SCORE)
            return self._sample_words[_SCORE]  # type: ignore[no-any-return]

    def learn(self, x: Sample, t: Any) -> None:
        with self.lock:
            channels, values = self._read(x, t)
            if channels is not self._channels:
                self._run_with_channels(channels, values[np.newaxis], self._sample)
            elif status := (self._step or self._bind())(_NEVER, LEARN):
                self._run(values[np.newaxis], self._sample, LEARN, status=status)

    def process(
        self,
        x: Sample,
        t: Any,
        on_alarm: Callable[[Explanation], object] | None,
        on_incident: IncidentCallback | None,
    ) -> Result:
        with self.lock:
            channels, values = self._read(x, t)
            sample, status = self._sample, 0
            if channels is self._channels:
                status = (self._step or self._bind())(0 if on_alarm else _NEVER, LEARN)
            if status or channels is not self._channels:
                # A callback may score other samples, which overwrites the shared arrays.
                rows, sample = values[np.newaxis].copy(), sample.copy()
                row_callback = (lambda _, explanation: on_alarm(explanation)) if on_alarm else None
                self._run_with_channels(
                    channels, rows, sample, _NO_FORECASTS, row_callback, on_incident, status
                )
            score, threshold, alarm, missing = _unpack_result(sample)
        fields = score, threshold, score > threshold, alarm != 0, threshold < math.inf, missing
        return tuple.__new__(Result, fields)

    def skip(self, x: Sample, t: Any, on_incident: IncidentCallback | None) -> None:
        with self.lock:
            channels, values = self._read(x, t)
            sample = self._sample.copy()
            sample["is_skipped"] = True
            self._run_with_channels(channels, values[np.newaxis], sample, on_incident=on_incident)

    def explain(self, x: Sample, t: Any) -> Explanation:
        with self.lock:
            channels, values = self._read(x, t)
            runner = self if channels is self._channels else self._fork(channels, values)
            runner._run(values[np.newaxis], self._sample, OBSERVE)
            return runner._build_explanation()

    def process_tables(
        self,
        tables: Sequence[TimedTable],
        skip_mask: BoolArray | None,
        record_expected: bool,
        on_alarm: AlarmCallback | None,
        on_incident: IncidentCallback | None,
    ) -> Results:
        """The caller must hold the lock since it read the tables."""
        row_count, channel_count = sum(len(table.rows) for table in tables), 0
        if record_expected:
            channel_count = len(tables[-1].channels.names)
        outputs = {name: np.empty(row_count, SAMPLE[name]) for name in _OUTPUT_FIELDS}
        forecasts = np.full((row_count, 2, channel_count), math.nan)
        first_id, start_index = self.snapshot.log.next_id, self.sample_count
        incidents: dict[int, Incident] = {}

        def report_incident(incident: Incident) -> None:
            incidents[incident.id] = incident
            if on_incident:
                on_incident(incident)

        def report_alarm(row: int, explanation: Explanation) -> None:
            if on_alarm:
                on_alarm(offset + row, explanation)

        offset = 0
        for channels, rows, times in tables:
            chunk_size = max(_CHUNK_READINGS // max(rows.shape[1], 1), 1)
            for start in range(0, len(rows), chunk_size):
                chunk = rows[start : start + chunk_size]
                output_rows = slice(offset, offset + len(chunk))
                samples = np.zeros(len(chunk), SAMPLE)
                samples["zone"] = NO_TIME
                if times is not None:
                    samples["seconds"], samples["zone"] = times.take(
                        slice(start, start + chunk_size)
                    )
                if skip_mask is not None:
                    samples["is_skipped"] = skip_mask[output_rows]
                self._run_with_channels(
                    channels,
                    chunk,
                    samples,
                    forecasts[output_rows] if record_expected else _NO_FORECASTS,
                    report_alarm if on_alarm else None,
                    report_incident,
                )
                for name, output in outputs.items():
                    output[output_rows] = samples[name]
                offset += len(chunk)

        log, names = self.snapshot.log, self._channels.names
        if log.next_id > first_id:
            incidents.update((incident.id, incident) for incident in log.list_open(names))
        score, threshold, alarm, missing, incident_id = outputs.values()
        results = Results(
            score, threshold, score > threshold, alarm != 0, threshold < math.inf, missing
        )
        return results.with_details(
            incidents=[incidents[key] for key in sorted(incidents) if key >= first_id],
            incident_id=incident_id,
            start_index=start_index,
            channels=names,
            expected=forecasts[:, 0] if record_expected else None,
            expected_std=forecasts[:, 1] if record_expected else None,
        )

    def take_opened_incidents(self) -> list[Incident]:
        """Return the open incidents that have not been reported yet."""
        log, first_id = self.snapshot.log, self._next_reported_id
        if first_id == log.next_id:
            return []
        self._next_reported_id = log.next_id
        return [each for each in log.list_open(self._channels.names) if each.id >= first_id]

    @property
    def sample_count(self) -> int:
        return int(self.snapshot.arrays.clock["sample_count"][0])

    @property
    def nbytes(self) -> int:
        return self.snapshot.nbytes + self._sorted_scores.nbytes

    def _read(self, x: Any, t: Any) -> tuple[Channels, FloatArray]:
        """Validate a sample, and write it to the arrays that `_step` is bound to."""
        result = channels, _ = self._channels.read(x)
        if t is None and channels.time_name is not None:
            t = channels.get_time(x)
        words = self._sample_words
        if t is None:
            words[_ZONE] = NO_TIME
        else:
            words[_SECONDS], words[_ZONE] = read_time(t)
        return result

    def _bind(self) -> Callable[[int, int], int]:
        arrays, sample = self.snapshot.arrays, self._sample
        entry_point, rows = _get_entry_point(arrays), self._channels.values[np.newaxis]
        # A function, because river measures a model's memory by traversing every other object.
        self._step = lambda pause_from, mode: entry_point(
            arrays, rows, sample, _NO_FORECASTS, 0, pause_from, mode
        )
        return self._step

    def _fork(self, channels: Channels, values: FloatArray) -> Runner:
        """Return a temporary runner with more channels, for scoring only."""
        snapshot = self.get_snapshot()
        snapshot.arrays.header["has_memo"] = 0  # the two share scratch arrays
        return Runner(snapshot.with_channels(channels, values))

    def _run_with_channels(
        self,
        channels: Channels,
        rows: FloatArray,
        samples: StructArray,
        forecasts: FloatArray = _NO_FORECASTS,
        on_alarm: AlarmCallback | None = None,
        on_incident: IncidentCallback | None = None,
        status: int = 0,
    ) -> None:
        """Learn the rows. New channels are added together with the first row, or not at all."""
        if channels is self._channels:
            self._run(rows, samples, LEARN, forecasts, on_alarm, on_incident, status)
            return
        previous, sample_count = self.get_snapshot(), self.sample_count
        try:
            self.set_snapshot(previous.with_channels(channels, rows[0]))
            self._run(rows, samples, LEARN, forecasts, on_alarm, on_incident)
        except BaseException:
            if self.sample_count == sample_count:
                self.set_snapshot(previous.replace())
            raise

    def _run(
        self,
        rows: FloatArray,
        samples: StructArray,
        mode: int,
        forecasts: FloatArray = _NO_FORECASTS,
        on_alarm: AlarmCallback | None = None,
        on_incident: IncidentCallback | None = None,
        status: int = 0,
    ) -> None:
        """Call the kernel until all rows are done. `status` is that of a call already made."""
        channels, pause_from = self._channels, 0 if on_alarm else _NEVER
        entry_point, row = None, 0
        while True:
            if status:
                row = self.snapshot.arrays.header.item()[0]
                if status & steps.IS_AT_ALARM and on_alarm:
                    on_alarm(row, self._build_explanation())
                    pause_from = row + 1
                else:
                    self._resolve(status, on_incident)
                if not status & (steps.IS_INCOMPLETE | steps.NEEDS_FOREST_CAPACITY):
                    return
                if channels is not self._channels:
                    raise RuntimeError("a callback changed the detector's channels")
            arrays = self.snapshot.arrays
            entry_point = entry_point or _get_entry_point(arrays)
            status = entry_point(arrays, rows, samples, forecasts, row, pause_from, mode)
            if not status:
                return

    def _resolve(self, status: int, on_incident: IncidentCallback | None) -> None:
        if status & steps.NEEDS_LEVEL:
            self._sorted_scores.update_level(self.snapshot.arrays.threshold)
        if status & _CAPACITY_REQUESTS:
            self.set_snapshot(self.snapshot.with_capacity(status))
        if status & _INCIDENT_EVENTS:
            self._report_incidents(status, on_incident)
        if status & steps.HAS_WARMED_UP:
            self.warn_of_unknown_channels()

    def warn_of_unknown_channels(self) -> None:
        if message := self.snapshot.config.describe_unknown_channels(self._channels.names):
            warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent.parent),))

    def _report_incidents(self, status: int, on_incident: IncidentCallback | None) -> None:
        events, first_id = [], self._next_reported_id
        if status & steps.HAS_CLOSED_INCIDENT:
            log, closed = self.snapshot.log.collect_closed(self._channels.names)
            self.set_snapshot(self.snapshot.replace(log=log))
            for incident in closed:
                if incident.id >= first_id:  # a gap that was found at its end
                    events.append(incident._replace(is_open=True))
                events.append(incident)
        for incident in events + self.take_opened_incidents():
            if on_incident:
                on_incident(incident)

    def _build_explanation(self) -> Explanation:
        encoder, forest = self.snapshot.arrays.encoder, self.snapshot.arrays.forest
        attribution = np.zeros(len(encoder.point))
        compute_attribution(forest, encoder.point, attribution)
        return build_explanation(encoder, self._channels.names, attribution)
