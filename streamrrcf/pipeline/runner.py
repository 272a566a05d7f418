"""Drives the step kernel from Python, for one sample or a table. Public methods take the lock."""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, StructArray
from streamrrcf.core.results import Explanation, FrameSource, Incident, Result, Results
from streamrrcf.core.river_pipeline import is_pipeline_training
from streamrrcf.core.times import read_time
from streamrrcf.features.encoder import build_explanation
from streamrrcf.forest.model import compute_attribution
from streamrrcf.jit.entry_points import get_entry_point
from streamrrcf.pipeline import step
from streamrrcf.pipeline.clock import COMMITTED
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.state import Snapshot, count_bytes
from streamrrcf.pipeline.step import LEARN, OBSERVE, SAMPLE, SCORE, PipelineState, run_steps
from streamrrcf.samples.channels import Channels, Sample
from streamrrcf.samples.tables import TimedTable, is_list_of_dicts, read_timed_runs
from streamrrcf.thresholds.rolling import SortedScores

type AlarmCallback = Callable[[int, Explanation], object]
type IncidentCallback = Callable[[Incident], object]

_CHUNK_READINGS = 8192  # per kernel call, so that Ctrl-C takes effect promptly
_NEVER = 2**62
_NO_ROWS, _NO_FORECASTS, _NO_SAMPLES = np.zeros((0, 0)), np.zeros((0, 2, 0)), SAMPLE.create(0)
_UNKNOWN_THRESHOLD = np.array([math.nan]).data
_unpack_result = SAMPLE.create_unpacker("score", "threshold", "alarm", "missing")
_CAPACITY_REQUESTS = (
    step.NEEDS_FOREST_CAPACITY | step.NEEDS_BUFFER_CAPACITY | step.NEEDS_SCORE_CAPACITY
)
_INCIDENT_EVENTS = step.HAS_CLOSED_INCIDENT | step.HAS_OPENED_INCIDENT

_OUTPUT_TYPES = frozendict(
    score=float,
    threshold=float,
    is_anomaly=bool,
    alarm=bool,
    missing=np.int64,
    incident_id=np.int64,
)


def _get_entry_point(arrays: PipelineState) -> Callable[..., int]:
    variant = type(arrays.encoder), *(array.dtype for array in arrays.forest)
    arguments = arrays, _NO_ROWS, _NO_SAMPLES, _NO_FORECASTS, 0, 0, 0
    return get_entry_point(run_steps, variant, arguments)


class Runner:
    """The base of `StreamRRCF`. It owns a snapshot; its other attributes are caches."""

    # Whether `process_many` rejects a first table that lacks a channel named by a parameter.
    # Otherwise there is a warning when warm-up ends, as for single samples.
    requires_named_channels = True

    def __init__(self, snapshot: Snapshot) -> None:
        self._lock = threading.RLock()
        self._sample = sample = SAMPLE.create()
        # Python reads and writes a memoryview much faster than a record's field.
        self._seconds_view, self._zone_view = sample["seconds"].data, sample["zone"].data
        self._score_view: Sequence[float] = sample["score"].data
        self._has_time = False  # until a time is written, `_sample` keeps its initial NO_TIME
        self._learned_id = 0
        self._sorted_scores = SortedScores()
        self._next_reported_id = snapshot.log.next_id
        self._set_snapshot(snapshot)

    def score_one(self, x: Sample, t: Any = None, **kwargs: Any) -> float:
        """Return the score that `x` would get as the next sample. Nothing changes."""
        with self._lock:
            if id(x) == self._learned_id and is_pipeline_training():
                # `x` is learned already, so make `classify` repeat its result.
                return math.inf if self._sample["is_anomaly"][0] else -math.inf
            channels, values = self._channels.read(x)
            if t is not None or channels.time_name is not None or self._has_time:
                self._write_time(channels.get_time(x) if t is None else t)
            if channels is not self._channels:
                return self._fork(channels, values).score_one(x, t)
            if (self._step or self._bind())(_NEVER, SCORE):
                self._run(values[np.newaxis], self._sample, SCORE)
            return self._score_view[0]

    def classify(self, score: float) -> bool:
        """Whether a score is above the present threshold. None is during warm-up."""
        threshold = self._threshold_view[0]
        return bool(score > (threshold if threshold == threshold else self._get_threshold()))

    def learn_one(self, x: Sample, t: Any = None, **kwargs: Any) -> None:
        """Take `x` as the next sample. If it is anomalous, it is kept out of the model."""
        with self._lock:
            channels, values = self._channels.read(x)
            if t is not None or channels.time_name is not None or self._has_time:
                self._write_time(channels.get_time(x) if t is None else t)
            self._learned_id = id(x)
            if channels is not self._channels:
                self._run_with_channels(channels, values[np.newaxis], self._sample)
            elif status := (self._step or self._bind())(_NEVER, LEARN):
                self._run(values[np.newaxis], self._sample, LEARN, status=status)

    def skip_one(
        self, x: Sample, t: Any = None, *, on_incident: IncidentCallback | None = None
    ) -> None:
        """Take `x` as a maintenance sample: time advances, and it is never learned or anomalous.

        `on_incident` receives the incidents that close meanwhile.
        """
        with self._lock:
            channels, values = self._read(x, t)
            sample = self._sample.copy()
            sample["is_skipped"] = True
            self._run_with_channels(channels, values[np.newaxis], sample, on_incident=on_incident)

    def explain_one(self, x: Sample, t: Any = None) -> Explanation:
        """Return each channel's contribution to the score of `x`, largest first. Nothing changes.

        Call it before `x` is learned, or use `on_alarm`.

        Examples
        --------
        >>> from streamrrcf import StreamRRCF
        >>> detector = StreamRRCF(seed=0)
        >>> _ = detector.process_many(np.random.default_rng(0).normal([5, 80], [0.1, 9], (500, 2)))
        >>> channel, contribution = next(iter(detector.explain_one([3.0, 85.0]).items()))
        >>> channel, contribution.direction, round(contribution.expected)
        (0, 'down', 5)
        """
        with self._lock:
            channels, values = self._read(x, t)
            runner = self if channels is self._channels else self._fork(channels, values)
            runner._run(values[np.newaxis], self._sample, OBSERVE)
            return runner._build_explanation()

    def process_one(
        self,
        x: Sample,
        on_alarm: Callable[[Explanation], object] | None = None,
        *,
        t: Any = None,
        on_incident: IncidentCallback | None = None,
    ) -> Result:
        """`score_one`, `classify` and `learn_one` in one call.

        On an alarm, `on_alarm` receives the explanation before the sample is learned.
        `on_incident` receives an `Incident` when it opens and when it closes.

        Examples
        --------
        >>> from streamrrcf import StreamRRCF
        >>> detector = StreamRRCF(seed=0)
        >>> [step for step in range(300) if detector.process_one(float(step == 200)).alarm]
        [200]
        """
        with self._lock:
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

    def process_many(
        self,
        X: Any,
        on_alarm: AlarmCallback | None = None,
        *,
        t: Any = None,
        skip: Any = None,
        on_incident: IncidentCallback | None = None,
        record_expected: bool = False,
    ) -> Results:
        """`process_one` for each row of an array, data frame, dict of columns or list.

        If any reading or time is rejected, no row is learned.

        Parameters
        ----------
        X
            The samples.
        on_alarm
            Receives the row's index and explanation.
        t
            One time per row. The default is a data frame's datetime index or time column.
        skip
            One bool per row: True for maintenance, as in `skip_one`. Such a row scores 0.
        on_incident
            As in `process_one`.
        record_expected
            Fill `expected` and `expected_std` of the results.

        Examples
        --------
        >>> from streamrrcf import StreamRRCF
        >>> results = StreamRRCF(seed=0).process_many({"valve": [0] * 200 + [1] + [0] * 99})
        >>> np.flatnonzero(results.alarm).tolist()
        [200]
        """
        with self._lock:
            tables = read_timed_runs(X, self._channels, t)
            row_count = sum(len(table.rows) for table in tables)
            skip_mask = None if skip is None else np.asarray(skip)
            if skip_mask is not None and (
                skip_mask.shape != (row_count,) or (row_count and skip_mask.dtype != bool)
            ):
                raise ValueError(
                    f"skip must have one bool for each of the {row_count:,} rows, not "
                    f"{skip_mask.dtype} values of shape {skip_mask.shape}"
                )
            has_all_columns = row_count and not self.channels and not is_list_of_dicts(X)
            if has_all_columns and self.requires_named_channels:
                message = self.config.describe_unknown_channels(tables[0].channels.names)
                if message:
                    raise ValueError(message)
            first_id, start_index = self._snapshot.log.next_id, self.n_seen
            channel_count = len(tables[-1].channels.names) if record_expected else 0
            forecasts = np.full((row_count, 2, channel_count), math.nan)
            incidents: dict[int, Incident] = {}

            def report_incident(incident: Incident) -> None:
                incidents[incident.id] = incident
                if on_incident:
                    on_incident(incident)

            outputs = self._run_tables(tables, skip_mask, forecasts, on_alarm, report_incident)
            if self._snapshot.log.next_id > first_id:
                incidents |= {each.id: each for each in self._snapshot.log.list_open(self.channels)}
            return Results(
                **outputs,
                ready=outputs["threshold"] < math.inf,
                incidents=[incidents[key] for key in sorted(incidents) if key >= first_id],
                start_index=start_index,
                channels=self.channels,
                expected=forecasts[:, 0] if record_expected else None,
                expected_std=forecasts[:, 1] if record_expected else None,
                source=FrameSource.from_table(X),
            )

    @property
    def config(self) -> DetectorConfig:
        """The validated parameters."""
        return self._snapshot.frontend.config

    @property
    def channels(self) -> tuple[Any, ...]:
        """The names of the channels seen so far."""
        return self._snapshot.frontend.channels.names

    @property
    def n_seen(self) -> int:
        """The number of samples so far, including maintenance."""
        return int(self._snapshot.frontend.clock["sample_count"][COMMITTED])

    @property
    def is_ready(self) -> bool:
        """Whether warm-up is over."""
        return self._get_threshold() < math.inf

    @property
    def nbytes(self) -> int:
        """About how much memory the detector holds now."""
        arrays = self._snapshot.get_arrays(), self._snapshot.log.history
        return count_bytes(arrays) + self._sorted_scores.nbytes

    def _set_snapshot(self, snapshot: Snapshot) -> None:
        snapshot.frontend.encoder.header["has_memo"] = False
        self._step: Callable[[int, int], int] | None = None
        self._threshold_view: Any = _UNKNOWN_THRESHOLD  # NaN if `_get_threshold` is needed
        self._snapshot, self._channels = snapshot, snapshot.frontend.channels

    def _get_snapshot(self) -> Snapshot:
        """Return the snapshot with no request pending. The caller must hold the lock."""
        self._run(_NO_ROWS, _NO_SAMPLES, LEARN)
        return self._snapshot

    def _get_threshold(self) -> float:
        with self._lock:
            threshold = self._snapshot.threshold
            self._threshold_view = threshold.get_threshold_view()
            if math.isnan(self._threshold_view[0]):
                self._sorted_scores.refresh_threshold(threshold)
            return float(self._threshold_view[0])

    def _take_opened_incidents(self) -> list[Incident]:
        """Return the open incidents that have not been reported yet."""
        log, first_id = self._snapshot.log, self._next_reported_id
        if first_id == log.next_id:
            return []
        self._next_reported_id = log.next_id
        return [each for each in log.list_open(self.channels) if each.id >= first_id]

    def _read(self, x: Any, t: Any) -> tuple[Channels, FloatArray]:
        """Validate a sample, and write it to the arrays that `_step` is bound to.

        `score_one` and `learn_one` repeat these lines, which saves 2% of their time.
        """
        channels, values = self._channels.read(x)
        if t is not None or channels.time_name is not None or self._has_time:
            self._write_time(channels.get_time(x) if t is None else t)
        return channels, values

    def _write_time(self, t: Any) -> None:
        self._has_time = True
        self._seconds_view[0], self._zone_view[0] = read_time(t)

    def _bind(self) -> Callable[[int, int], int]:
        arrays, sample = self._snapshot.get_arrays(), self._sample
        entry_point, rows = _get_entry_point(arrays), self._channels.values[np.newaxis]
        # A function, because river measures a model's memory by traversing every other object.
        self._step = lambda pause_from, mode: entry_point(
            arrays, rows, sample, _NO_FORECASTS, 0, pause_from, mode
        )
        return self._step

    def _fork(self, channels: Channels, values: FloatArray) -> Runner:
        """Return a temporary runner with more channels, for scoring only."""
        return Runner(self._get_snapshot().with_channels(channels, values))

    def _run_tables(
        self,
        tables: Sequence[TimedTable],
        skip_mask: BoolArray | None,
        forecasts: FloatArray,
        on_alarm: AlarmCallback | None,
        on_incident: IncidentCallback,
    ) -> dict[str, Any]:
        """Learn the tables in chunks, and return their results by field."""
        outputs = {name: np.empty(len(forecasts), dtype) for name, dtype in _OUTPUT_TYPES.items()}
        offset = 0
        report_alarm = (lambda row, details: on_alarm(offset + row, details)) if on_alarm else None
        for channels, rows, times in tables:
            chunk_size = max(_CHUNK_READINGS // max(rows.shape[1], 1), 1)
            for start in range(0, len(rows), chunk_size):
                input_rows = slice(start, start + chunk_size)
                chunk = rows[input_rows]
                samples, output_rows = SAMPLE.create(len(chunk)), slice(offset, offset + len(chunk))
                if times is not None:
                    samples["seconds"], samples["zone"] = times.take(input_rows)
                if skip_mask is not None:
                    samples["is_skipped"] = skip_mask[output_rows]
                chunk_forecasts = forecasts[output_rows] if forecasts.size else _NO_FORECASTS
                self._run_with_channels(
                    channels, chunk, samples, chunk_forecasts, report_alarm, on_incident
                )
                for name, output in outputs.items():
                    output[output_rows] = samples[name]
                offset += len(chunk)
        return outputs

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
        previous, sample_count = self._get_snapshot(), self.n_seen
        try:
            self._set_snapshot(previous.with_channels(channels, rows[0]))
            self._run(rows, samples, LEARN, forecasts, on_alarm, on_incident)
        except BaseException:
            if self.n_seen == sample_count:
                self._set_snapshot(previous)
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
                row = status >> step.ROW_SHIFT
                if status & step.IS_AT_ALARM and on_alarm:
                    on_alarm(row, self._build_explanation())
                    pause_from = row + 1
                else:
                    self._resolve(status, on_incident)
                if not status & (step.IS_INCOMPLETE | step.NEEDS_FOREST_CAPACITY):
                    return
                if channels is not self._channels:
                    raise RuntimeError("a callback changed the detector's channels")
            arrays = self._snapshot.get_arrays()
            entry_point = entry_point or _get_entry_point(arrays)
            status = entry_point(arrays, rows, samples, forecasts, row, pause_from, mode)
            if not status:
                return

    def _resolve(self, status: int, on_incident: IncidentCallback | None) -> None:
        if status & step.NEEDS_THRESHOLD:
            self._sorted_scores.refresh_threshold(self._snapshot.threshold)
        if status & _CAPACITY_REQUESTS:
            self._set_snapshot(self._snapshot.with_capacity(status))
        if status & _INCIDENT_EVENTS:
            self._report_incidents(status, on_incident)
        if status & step.HAS_WARMED_UP:
            self._warn_of_unknown_channels()

    def _warn_of_unknown_channels(self) -> None:
        if message := self.config.describe_unknown_channels(self._channels.names):
            warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent.parent),))

    def _report_incidents(self, status: int, on_incident: IncidentCallback | None) -> None:
        events, first_id = [], self._next_reported_id
        if status & step.HAS_CLOSED_INCIDENT:
            log, closed = self._snapshot.log.collect_closed(self._channels.names)
            self._set_snapshot(self._snapshot._replace(log=log))
            for incident in closed:
                if incident.id >= first_id:  # a gap that was found at its end
                    events.append(incident._replace(is_open=True))
                events.append(incident)
        for incident in events + self._take_opened_incidents():
            if on_incident:
                on_incident(incident)

    def _build_explanation(self) -> Explanation:
        encoder, forest = self._snapshot.frontend.encoder, self._snapshot.forest
        attribution = np.zeros(len(encoder.point))
        compute_attribution(forest, encoder.point, attribution)
        return build_explanation(encoder, self._channels.names, attribution)
