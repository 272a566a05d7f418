"""Executor-side scoring: from pandas frames of keyed rows to frames of results."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
lazy import pandas

from streamrrcf.core.results import Explanation, Incident
from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.loading import from_bytes
from streamrrcf.spark.columns import RESULT_COLUMN_TYPES

# Checkpoints store this schema. `newest` is the key's latest time as JSON, which is exact for
# integers, floats and decimals alike.
STATE_SCHEMA = "detector binary, newest string"
# A batch partition buffers up to this many rows until their incident closes.
MAX_BUFFERED_ROWS = 1_000_000


@dataclass(frozen=True)
class ScoringTask:
    """Scores frames of `passthrough_count` input columns, then `key`, `time` and the channels.

    A row that cannot be scored has a null key.
    """

    channel_columns: dict[str, str]  # by channel name
    passthrough_count: int
    time_type: str  # Spark's name for the type of the input's time column
    time_zone: str
    detector_params: dict[str, Any]
    idle_timeout_ms: int | None

    def score_partition(self, frames: Iterator[Any]) -> Iterator[Any]:
        """Score a batch partition that is sorted by key and time, with one detector at a time."""
        chunks = (
            (key if isinstance(key, str) else None, rows)
            for frame in frames
            for key, rows in frame.groupby("key", sort=False, dropna=False)
        )
        for key, key_chunks in groupby(chunks, itemgetter(0)):
            if key is None:
                yield from (self._create_output(rows, late=False) for _, rows in key_chunks)
            else:
                yield from self._score_chunks(rows for _, rows in key_chunks)

    def score_micro_batch(
        self, key: tuple[Any, ...], frames: Iterator[Any], state: Any
    ) -> Iterator[Any]:
        """Score one key's new rows, which arrive in any order."""
        if state.hasTimedOut:
            state.remove()
            return
        if not isinstance(key[0], str):  # pandas converts null to None or NaN
            yield from (self._create_output(frame, late=False) for frame in frames)
            return
        rows = pandas.concat(frames, ignore_index=True).sort_values("time")
        if not rows["time"].is_unique:  # so that the order of arrival has no effect
            rows = rows.sort_values(["time", *self.channel_columns.values()])
        if state.exists:
            detector_bytes, last_time_json = state.get
            detector = self._load_detector(detector_bytes)
            parse_float = Decimal if self.time_type == "decimal" else float
            is_late = rows["time"] < json.loads(last_time_json, parse_float=parse_float)
            if is_late.any():
                yield self._create_output(rows[is_late], late=True)
                rows = rows[~is_late]
        else:
            detector = StreamRRCF(**self.detector_params)
        if len(rows):
            incidents: dict[int, Incident] = {}
            output = self._score_rows(rows, detector, incidents)
            state.update((detector.to_bytes(), str(rows["time"].iloc[-1])))
            yield _describe_incidents(output, incidents)
        if self.idle_timeout_ms:  # Spark clears the timeout at every call
            state.setTimeoutDuration(self.idle_timeout_ms)

    def _load_detector(self, detector_bytes: bytes) -> StreamRRCF:
        detector: StreamRRCF = from_bytes(detector_bytes)
        if changes := detector.config.resolve_changes(self.detector_params, "the checkpoint"):
            detector.mutate(changes)
        return detector

    def _score_chunks(self, chunks: Iterator[Any]) -> Iterator[Any]:
        """Score one key. Rows wait for their incident's final channel and kind."""
        detector = StreamRRCF(**self.detector_params)
        incidents: dict[int, Incident] = {}
        pending: list[Any] = []
        for rows in chunks:
            pending.append(self._score_rows(rows, detector, incidents))
            open_ids = [incident.id for incident in incidents.values() if incident.is_open]
            is_full = sum(map(len, pending[:-1])) > MAX_BUFFERED_ROWS
            outputs, pending = pending, []
            for output in outputs:
                is_open = output["incident_id"].isin([] if is_full else open_ids)
                if is_open.any():
                    pending.append(output[is_open])
                if not is_open.all():
                    yield _describe_incidents(output[~is_open], incidents)
            incidents = {incident_id: incidents[incident_id] for incident_id in open_ids}
        for output in pending:
            yield _describe_incidents(output, incidents)

    def _score_rows(self, rows: Any, detector: StreamRRCF, incidents: dict[int, Incident]) -> Any:
        """Return the output without incident channels and kinds, and update `incidents`."""
        explanations: dict[int, Explanation] = {}
        results = detector.process_many(
            {channel: rows[column].to_numpy() for channel, column in self.channel_columns.items()},
            on_alarm=explanations.__setitem__,
            t=self._convert_times(rows["time"]),
            on_incident=lambda incident: incidents.update({incident.id: incident}),
        )
        incidents.update({incident.id: incident for incident in detector.get_incidents()})
        incident_ids = np.asarray(results.incident_id)
        causes = np.full((3, len(rows)), None)
        for row, explanation in explanations.items():
            channel, contribution = next(iter(explanation.items()))
            causes[:, row] = channel, contribution.direction, contribution.expected
        return self._create_output(
            rows,
            **results._asdict(),
            leading_channel=causes[0],
            direction=causes[1],
            expected=causes[2],
            incident_id=pandas.arrays.IntegerArray(incident_ids, incident_ids < 0),
            late=False,
        )

    def _convert_times(self, times: Any) -> Any:
        """Invert `create_time_expression`."""
        match self.time_type:
            case "timestamp":
                return pandas.to_datetime(times, unit="us", utc=True).dt.tz_convert(self.time_zone)
            case "timestamp_ntz":
                return times.to_numpy().astype("M8[us]")
            case "date":
                return times.to_numpy().astype("M8[D]")
        return times.to_numpy(np.float64)

    def _create_output(self, rows: Any, **result_columns: Any) -> Any:
        # `take` merges the chunks of a concatenated Arrow column, which PySpark rejects.
        indices, names = np.arange(len(rows)), rows.columns[: self.passthrough_count]
        columns = {name: rows[name].array.take(indices) for name in names}
        columns |= {name: result_columns.get(name) for name in RESULT_COLUMN_TYPES}
        return pandas.DataFrame(columns, copy=False)


def _describe_incidents(output: Any, incidents: dict[int, Incident]) -> Any:
    """Return `output` with the channel and the kind of each row's incident."""
    rows = np.flatnonzero(output["incident_id"].notna())
    channels, kinds = np.full((2, len(output)), None)
    row_incidents = [incidents[incident_id] for incident_id in output["incident_id"].iloc[rows]]
    channels[rows] = [incident.channel for incident in row_incidents]
    kinds[rows] = [incident.kind for incident in row_incidents]
    return output.assign(incident_channel=channels, incident_kind=kinds)
