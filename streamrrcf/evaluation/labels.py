"""Conversion of a label column or a fault log to one boolean per row."""

from typing import Any

import numpy as np
lazy import narwhals

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.intervals import Intervals, read_intervals
from streamrrcf.core.times import NAIVE_TIME, NUMERIC_TIME, Times, restore_time
from streamrrcf.metrics import mask_segments
from streamrrcf.samples.column_roles import LABEL_NAME
from streamrrcf.samples.tables import is_list_of_dicts


def split_label_column(X: Any, labels: Any) -> tuple[Any, Any]:
    """Return `X` without its label columns, and `labels`, or the column that it names."""
    if is_list_of_dicts(X):
        X = {key: [row.get(key) for row in X] for key in dict.fromkeys(k for row in X for k in row)}
    frame = narwhals.from_native(X, pass_through=True, eager_only=True)
    is_frame = isinstance(frame, narwhals.DataFrame)
    columns = frame.to_dict() if is_frame else X if isinstance(X, dict) else {}
    label_names = {name for name in columns if LABEL_NAME.fullmatch(str(name))}
    if isinstance(labels, str):
        if labels not in columns:
            raise ValueError(f"labels={labels!r} is not a column of X")
        label_names.add(labels)
        labels = np.asarray(columns[labels])
    # A series that was derived from a channel has that channel's name too, but other values.
    elif (name := getattr(labels, "name", None)) in columns and np.array_equal(
        columns[name], labels
    ):
        label_names.add(name)
    if not label_names:
        return X, labels
    if is_frame:
        return frame.drop(list(label_names)).to_native(), labels
    return {name: column for name, column in columns.items() if name not in label_names}, labels


def read_labels(labels: Any, row_count: int, times: Times | None) -> tuple[BoolArray, int]:
    """Return whether each row is faulty, and the number of logged faults outside the data."""
    is_fault_log = (
        isinstance(labels, dict)
        or is_list_of_dicts(labels)
        or hasattr(labels, "columns")
        or not hasattr(labels, "__len__")
        or len(labels) == 0
        or np.ndim(next(iter(labels))) > 0
    )
    if labels is None or np.isscalar(labels):
        raise ValueError(f"labels must be 0/1 labels, a column name or a fault log, not {labels!r}")
    if is_fault_log:
        return _mask_faults(read_intervals(labels), row_count, times)
    values = np.asarray(labels)
    if len(values) != row_count:
        raise ValueError(f"labels has {len(values):,} values for {row_count:,} rows")
    if values.dtype != np.bool_:
        for row, value in enumerate(values.tolist()):
            if not isinstance(value, int | float | np.number | np.bool_) or value not in (0, 1):
                raise ValueError(f"labels must be 0 or 1, or booleans, but row {row} is {value!r}")
    return values.astype(np.bool_), 0


def interpolate_missing(seconds: FloatArray) -> FloatArray:
    """Return `seconds` with each NaN interpolated from its neighbors."""
    rows = np.flatnonzero(np.isfinite(seconds))
    return np.asarray(np.interp(np.arange(len(seconds)), rows, seconds[rows]))


def _mask_faults(faults: Intervals, row_count: int, times: Times | None) -> tuple[BoolArray, int]:
    if not faults.pairs:
        return np.zeros(row_count, np.bool_), 0
    if times is None:
        if faults.has_dates:
            raise ValueError(
                "the fault log has datetimes, but the samples have no times: "
                "pass t or a time column, or log row indices"
            )
        times = Times(np.arange(float(row_count)), np.full(row_count, NUMERIC_TIME))
    starts, ends = faults.bounds.T
    seconds = interpolate_missing(faults.convert_times(times))
    order = np.argsort(seconds, kind="stable")
    seconds = seconds[order]
    is_inside = (ends >= seconds[0]) & (starts <= seconds[-1])
    if not is_inside.any():
        zone = NAIVE_TIME if faults.is_naive else np.min(times.zones[np.isfinite(times.seconds)])
        first, last = (restore_time(value, zone) for value in seconds[[0, -1]].tolist())
        raise ValueError(
            f"no fault overlaps the data, which runs from {first} to {last}; "
            f"the first fault runs from {faults.pairs[0][0]} to {faults.pairs[0][1]}"
        )
    first_rows = seconds.searchsorted(starts[is_inside])
    # A fault between two samples labels the second.
    end_rows = np.maximum(seconds.searchsorted(ends[is_inside], "right"), first_rows + 1)
    mask = np.empty(row_count, np.bool_)
    mask[order] = mask_segments(first_rows, end_rows, row_count)
    return mask, int(np.count_nonzero(~is_inside))
