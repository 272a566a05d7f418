"""Detection metrics on arrays: ranking curves of scores, and alarms matched to labelled events."""

from typing import NamedTuple

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, IntArray

DEFAULT_ROWS_BEFORE, DEFAULT_ROWS_AFTER = 5, 20


class RocCurve(NamedTuple):
    false_positive_rate: FloatArray
    true_positive_rate: FloatArray
    area: float


class EventMatch(NamedTuple):
    """Alarms matched to events. The arrays have one row index per event.

    Attributes
    ----------
    starts, ends
        The event's first and last labelled row.
    first_alarms
        The event's first alarm, or -1 if it has none.
    false_alarms
        The rows of the alarms outside all events.
    normal_mask
        Whether each row is evaluated and outside all events.
    """

    starts: IntArray
    ends: IntArray
    first_alarms: IntArray
    false_alarms: IntArray
    normal_mask: BoolArray

    @property
    def event_count(self) -> int:
        return len(self.starts)

    @property
    def detected_count(self) -> int:
        return int(np.count_nonzero(self.first_alarms >= 0))

    @property
    def false_alarm_count(self) -> int:
        return len(self.false_alarms)

    @property
    def normal_row_count(self) -> int:
        return int(np.count_nonzero(self.normal_mask))

    @property
    def delays(self) -> IntArray:
        """Rows from each detected event's start to its first alarm; 0 for an earlier alarm."""
        delays: IntArray = np.maximum(self.first_alarms - self.starts, 0)
        return delays[self.first_alarms >= 0]

    @property
    def f1(self) -> float:
        """The F1 score with events as positives; NaN without events and false alarms."""
        denominator = self.detected_count + self.false_alarm_count + self.event_count
        return 2 * self.detected_count / denominator if denominator else np.nan


def compute_roc_curve(labels: BoolArray, scores: FloatArray) -> RocCurve:
    """Return the rates at every distinct threshold, and the area under them. O(n log n)."""
    if labels.all() or not labels.any():
        raise ValueError("a ROC curve needs both normal and anomalous labels")
    true_counts, false_counts = (np.append(0, n) for n in _count_positives(labels, scores))
    false_rate, true_rate = false_counts / false_counts[-1], true_counts / true_counts[-1]
    return RocCurve(false_rate, true_rate, float(np.trapezoid(true_rate, false_rate)))


def compute_average_precision(labels: BoolArray, scores: FloatArray) -> float:
    """Return the area under the precision-recall curve; NaN if no label is true. O(n log n).

    Examples
    --------
    >>> compute_average_precision(np.array([False, True, True]), np.array([0.5, 0.9, 0.5])) * 6
    5.0
    """
    if not labels.any():
        return np.nan
    true_counts, false_counts = _count_positives(labels, scores)
    precision = true_counts / (true_counts + false_counts)
    return float(np.diff(true_counts, prepend=0) @ precision / true_counts[-1])


def find_segments(mask: BoolArray) -> IntArray:
    """Return the (start, exclusive end) of each run of true values, with shape (runs, 2)."""
    return np.flatnonzero(np.diff(mask.astype(np.int8), prepend=0, append=0)).reshape(-1, 2)


def mask_segments(starts: IntArray, ends: IntArray, row_count: int) -> BoolArray:
    """Return which rows lie in any [start, end). Segments may overlap or exceed the rows."""
    start_counts, end_counts = (
        np.bincount(np.clip(bounds, 0, row_count), minlength=row_count + 1)
        for bounds in (starts, ends)
    )
    return np.cumsum(start_counts - end_counts)[:-1] > 0


def match_events(
    labels: BoolArray,
    alarms: BoolArray,
    is_evaluated: BoolArray,
    rows_before: int = DEFAULT_ROWS_BEFORE,
    rows_after: int = DEFAULT_ROWS_AFTER,
) -> EventMatch:
    """Match alarms to events. O(n).

    An event is a run of true labels, extended by `rows_before` and `rows_after`; events that
    overlap or touch merge. Alarms count only where `is_evaluated`, and so does an event only if
    one of its labelled rows is evaluated.

    Examples
    --------
    >>> rows = np.arange(100)
    >>> match = match_events(rows == 30, (rows == 32) | (rows == 90), rows >= 10)
    >>> match.detected_count, match.delays.tolist(), match.false_alarms.tolist()
    (1, [2], [90])
    """
    labels = np.asarray(labels, np.bool_)
    label_starts, label_ends = find_segments(labels).T
    in_event = mask_segments(label_starts - rows_before, label_ends + rows_after, len(labels))
    events = find_segments(in_event)
    evaluated_label_rows = np.flatnonzero(labels & is_evaluated)
    events = events[np.diff(evaluated_label_rows.searchsorted(events)).ravel() > 0]

    alarm_rows = np.flatnonzero(alarms & is_evaluated)
    next_alarms = np.append(alarm_rows, len(labels))[alarm_rows.searchsorted(events[:, 0])]
    return EventMatch(
        starts=label_starts[label_starts.searchsorted(events[:, 0])],
        ends=label_ends[label_ends.searchsorted(events[:, 1], "right") - 1] - 1,
        first_alarms=np.where(next_alarms < events[:, 1], next_alarms, -1),
        false_alarms=alarm_rows[~in_event[alarm_rows]],
        normal_mask=is_evaluated & ~in_event,
    )


def _count_positives(labels: BoolArray, scores: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the true and false positive counts at each distinct score, in descending order."""
    order = np.argsort(-scores)
    tie_ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    true_counts = np.cumsum(labels[order])[tie_ends]
    return true_counts, tie_ends + 1 - true_counts
