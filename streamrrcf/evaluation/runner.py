"""Runs of a detector over a labelled history."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.results import Results
from streamrrcf.core.times import Times
from streamrrcf.core.validation import MAX_SAMPLES, check_integer, check_number
from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.evaluation.labels import interpolate_missing, read_labels, split_label_column
from streamrrcf.evaluation.report import Evaluation, Event, ThresholdRow
from streamrrcf.metrics import (
    DEFAULT_ROWS_AFTER,
    DEFAULT_ROWS_BEFORE,
    compute_average_precision,
    match_events,
)
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.tables import read_timed_table

DEFAULT_THRESHOLD_COUNT = 8
LOWEST_THRESHOLD_QUANTILE = 0.98  # of the scores of unlabelled rows


def evaluate(
    X: Any,
    labels: Any,
    *,
    t: Any = None,
    skip: Any = None,
    thresholds: Iterable[float] | None = None,
    rows_before: int = DEFAULT_ROWS_BEFORE,
    rows_after: int = DEFAULT_ROWS_AFTER,
    **detector_params: Any,
) -> Evaluation:
    """Stream a history through a new `StreamRRCF`, and compare its alarms with known faults.

    An event is a run of labelled rows, extended by `rows_before` and `rows_after`; events that
    overlap merge. An event that contains an alarm is detected, and an alarm outside all events is
    false. Warm-up and maintenance rows are excluded. The detector never sees the labels.

    Parameters
    ----------
    X, t, skip
        The samples, their times and the maintenance mask, as for `StreamRRCF.process_many`.
    labels
        One 0 or 1 per row; or the name of such a column of `X`; or a fault log, which is
        (start, end) pairs or a table with those columns. Its bounds are inclusive, and are times
        or, if there are no times, row indices.
    thresholds
        The thresholds of `by_threshold`. By default, up to 8 that span the run's high scores.
    rows_before, rows_after
        How early and how late an alarm may be.
    **detector_params
        Those of `StreamRRCF`. `seed` defaults to 0, so that runs are repeatable.

    Examples
    --------
    >>> import numpy as np
    >>> from streamrrcf import evaluate
    >>> flow = np.random.default_rng(0).normal(20, 0.5, 1000)
    >>> flow[700:710] -= 10
    >>> report = evaluate(flow, [(700, 709)])
    >>> report.detected_count, report.event_count, report.delays
    (1, 1, [0])
    """
    detector_params.setdefault("seed", 0)
    config = DetectorConfig(**detector_params)
    if thresholds is not None:
        thresholds = [check_number("each of thresholds", value) for value in thresholds]
        for threshold in thresholds:
            config.resolve_changes({"threshold": threshold}, "the detector")
    X, labels = split_label_column(X, labels)
    channels, rows, times = read_timed_table(X, Channels(), t)
    if not len(rows):
        raise ValueError("X has no rows")
    if times is not None and np.isnan(times.seconds).all():
        times = None
    label_mask, outside_count = read_labels(labels, len(rows), times)
    # The copies keep `by_threshold` independent of later changes to the caller's arrays.
    experiment = _Experiment(
        X=dict(zip(channels.names, rows.T.copy(), strict=True)),
        times=times,
        skip=None if skip is None else np.array(skip),
        labels=label_mask,
        outside_count=outside_count,
        rows_before=check_integer("rows_before", rows_before, 0, MAX_SAMPLES),
        rows_after=check_integer("rows_after", rows_after, 0, MAX_SAMPLES),
        config=config,
        thresholds=thresholds,
    )
    return experiment.run_detector(config.threshold)


@dataclass(frozen=True)
class _Experiment:
    """Everything that the runs of one evaluation share."""

    X: Any
    times: Times | None
    skip: BoolArray | None
    labels: BoolArray
    outside_count: int
    rows_before: int
    rows_after: int
    config: DetectorConfig
    thresholds: list[float] | None

    def run_detector(self, threshold: str | float) -> Evaluation:
        detector = StreamRRCF(**replace(self.config, threshold=threshold).to_params())
        results = detector.process_many(self.X, t=self.times, skip=self.skip)
        is_evaluated = self._mask_evaluated(results)
        if not is_evaluated.any():
            raise ValueError(
                f"all {len(self.labels):,} rows are in warm-up or maintenance, so none is evaluated"
            )
        tolerances = self.rows_before, self.rows_after
        match = match_events(self.labels, results.alarm, is_evaluated, *tolerances)
        unfiltered = match_events(
            self.labels, results.alarm, np.ones_like(self.labels), *tolerances
        )
        delay_seconds = false_alarms_per_day = None
        if self.times is not None:
            seconds = interpolate_missing(self.times.seconds)
            is_detected = match.first_alarms >= 0
            elapsed = seconds[match.first_alarms] - seconds[match.starts]
            delay_seconds = np.maximum(elapsed[is_detected], 0).tolist()
            day_count = _compute_row_durations(seconds)[match.normal_mask].sum() / 86_400
            false_alarms_per_day = _compute_rate(match.false_alarm_count, day_count)
        event_rows = np.column_stack([match.starts, match.ends, match.first_alarms]).tolist()
        return Evaluation(
            threshold=threshold,
            detected_count=match.detected_count,
            event_count=match.event_count,
            false_alarm_count=match.false_alarm_count,
            false_alarms_per_10k=_compute_rate(
                match.false_alarm_count, match.normal_row_count / 1e4
            ),
            false_alarms_per_day=false_alarms_per_day,
            delays=match.delays.tolist(),
            delay_seconds=delay_seconds,
            auc_pr=compute_average_precision(
                self.labels[is_evaluated], results.score[is_evaluated]
            ),
            f1=match.f1,
            events=[Event(start, end, None if row < 0 else row) for start, end, row in event_rows],
            false_alarms=match.false_alarms.tolist(),
            excluded_count=self.outside_count + unfiltered.event_count - match.event_count,
            results=results,
            _compute_threshold_rows=self.compute_threshold_rows,
        )

    def compute_threshold_rows(self, results: Results) -> list[ThresholdRow]:
        thresholds = (
            self._select_thresholds(results) if self.thresholds is None else self.thresholds
        )
        return [
            ThresholdRow._make(getattr(report, name) for name in ThresholdRow._fields)
            for report in map(self.run_detector, thresholds)
        ]

    def _mask_evaluated(self, results: Results) -> BoolArray:
        return results.ready if self.skip is None else results.ready & ~self.skip.astype(np.bool_)

    def _select_thresholds(self, results: Results) -> list[float]:
        """Return round numbers from the top of the normal scores up to the highest score."""
        is_evaluated = self._mask_evaluated(results)
        normal_scores = results.score[is_evaluated & ~self.labels]
        high = results.score[is_evaluated].max()
        low = np.quantile(normal_scores, LOWEST_THRESHOLD_QUANTILE) if len(normal_scores) else 0.0
        if not low < high:
            return [float(high)]
        values, step = np.linspace(low, high, DEFAULT_THRESHOLD_COUNT, False, retstep=True)
        decimals = math.ceil(-math.log10(step / 2))
        return [round(value, decimals) for value in values.tolist()]


def _compute_row_durations(seconds: FloatArray) -> FloatArray:
    """Return the time from the previous row to each row, with rare long gaps clipped."""
    order = np.argsort(seconds, kind="stable")
    durations = np.empty_like(seconds)
    durations[order] = np.diff(seconds[order], prepend=seconds[order[0]])
    if not durations.any():
        return durations
    return np.asarray(
        np.minimum(durations, 10 * np.quantile(durations[durations > 0], 0.99, method="lower"))
    )


def _compute_rate(count: int, exposure: float) -> float:
    return float(count / exposure) if exposure else math.nan
