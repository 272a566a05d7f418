"""The result of an evaluation, and its text form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamrrcf.core.results import Results, format_duration


class Event(NamedTuple):
    """One known fault, or several that are close together.

    Attributes
    ----------
    start, end
        The first and the last labelled row.
    alarm
        The row of its first alarm, or None if it was missed.
    """

    start: int
    end: int
    alarm: int | None


class ThresholdRow(NamedTuple):
    """The figures of `Evaluation` for one fixed threshold."""

    threshold: float
    detected_count: int
    event_count: int
    false_alarm_count: int
    false_alarms_per_10k: float
    false_alarms_per_day: float | None
    delays: list[int]
    delay_seconds: list[float] | None
    auc_pr: float
    f1: float


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How a detector's alarms compare with known faults. `str` gives a summary.

    Attributes
    ----------
    threshold
        The detector's `threshold` parameter.
    detected_count, event_count
        The number of events with an alarm, and of all events.
    false_alarm_count
        The number of alarms outside all events.
    false_alarms_per_10k, false_alarms_per_day
        That number per 10,000 rows outside events, and per day of them (None without times).
    delays, delay_seconds
        For each detected event, the rows and the seconds (None without times) from its start to
        its first alarm. An alarm before the start counts as 0.
    auc_pr
        The average precision of the scores against the labels; NaN if no row is labelled.
    f1
        The F1 score of the detected events, missed events and false alarms.
    events
        The `start`, `end` and first `alarm` row of each event.
    false_alarms
        The rows of the false alarms.
    excluded_count
        The faults that are not counted: outside the data, or within warm-up or maintenance.
    results
        What `process_many` returned.

    Examples
    --------
    >>> from streamrrcf import evaluate
    >>> report = evaluate([0] * 200 + [1] + [0] * 99, [(200, 200)], thresholds=[1.0])
    >>> report.events
    [Event(start=200, end=200, alarm=200)]
    >>> [(row.threshold, row.detected_count) for row in report.by_threshold]
    [(1.0, 0)]
    """

    threshold: str | float
    detected_count: int
    event_count: int
    false_alarm_count: int
    false_alarms_per_10k: float
    false_alarms_per_day: float | None
    delays: list[int]
    delay_seconds: list[float] | None
    auc_pr: float
    f1: float
    events: list[Event]
    false_alarms: list[int]
    excluded_count: int
    results: Results
    _compute_threshold_rows: Callable[[Results], list[ThresholdRow]] = field(kw_only=True)

    @cached_property
    def by_threshold(self) -> list[ThresholdRow]:
        """One named tuple per fixed threshold, with the attributes from `threshold` to `f1`.

        The first access reruns the detector for each, since the scores depend on the threshold.
        """
        return self._compute_threshold_rows(self.results)

    def format_thresholds(self) -> str:
        """Return `by_threshold` as a text table."""
        rate_name = "per 10k rows" if self.false_alarms_per_day is None else "per day"
        lines = [
            ("threshold", "detected", "false alarms", rate_name, "median delay", "F1", "AUC-PR")
        ]
        for row in self.by_threshold:
            per_day = row.false_alarms_per_day
            lines.append(
                (
                    str(row.threshold),
                    f"{row.detected_count} of {row.event_count}",
                    f"{row.false_alarm_count:,}",
                    _format_number(row.false_alarms_per_10k if per_day is None else per_day, 2),
                    _format_delay(row, np.median),
                    _format_number(row.f1, 3),
                    _format_number(row.auc_pr, 3),
                )
            )
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.rjust, line, widths, strict=True)) for line in lines)

    def __repr__(self) -> str:
        detected = f"{self.detected_count:,} of {self.event_count:,}"
        if self.excluded_count:
            detected += f" ({self.excluded_count:,} more outside the evaluated rows)"
        rates = f"{_format_number(self.false_alarms_per_10k, 2)} per 10,000 rows"
        if self.false_alarms_per_day is not None:
            rates = f"{_format_number(self.false_alarms_per_day, 2)} per day, {rates}"
        delay = f"median {_format_delay(self, np.median)}, maximum {_format_delay(self, max)}"
        return (
            f"threshold:        {self.threshold}\n"
            f"faults detected:  {detected}\n"
            f"delay:            {delay if self.delays else '-'}\n"
            f"false alarms:     {self.false_alarm_count:,} ({rates})\n"
            f"event F1:         {_format_number(self.f1, 3)}\n"
            f"AUC-PR:           {_format_number(self.auc_pr, 3)}"
        )


def _format_number(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{decimals}f}"


def _format_delay(row: Evaluation | ThresholdRow, aggregate: Callable[..., float]) -> str:
    if not row.delays:
        return "-"
    if row.delay_seconds is not None:
        return format_duration(aggregate(row.delay_seconds))
    row_count = aggregate(row.delays)
    return f"{row_count:g} {'row' if row_count == 1 else 'rows'}"
