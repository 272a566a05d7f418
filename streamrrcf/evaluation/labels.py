"""Conversion of a label column or a fault log to one boolean per row."""

from typing import Any

import numpy as np
lazy import narwhals

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.times import (
    NAIVE_TIME,
    NUMERIC_TIME,
    Times,
    read_times,
    restore_time,
)
from streamrrcf.metrics import mask_segments
from streamrrcf.samples.column_roles import LABEL_NAME
from streamrrcf.samples.fault_log import read_fault_log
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
        return _mask_faults(read_fault_log(labels), row_count, times)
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


def _mask_faults(
    faults: list[tuple[Any, Any]], row_count: int, times: Times | None
) -> tuple[BoolArray, int]:
    if not faults:
        return np.zeros(row_count, np.bool_), 0
    try:
        bounds = read_times(
            np.fromiter((t for pair in faults for t in pair), object), 2 * len(faults)
        )
    except ValueError as error:
        raise ValueError(f"invalid time in the fault log: {error}") from error
    starts, ends = bounds.seconds.reshape(-1, 2).T
    for index in np.flatnonzero(~(starts <= ends)):
        raise ValueError(
            f"fault {index} needs a start that is at or before its end: {faults[index]}"
        )

    seconds = _get_comparable_times(row_count, times, bounds.zones)
    order = np.argsort(seconds, kind="stable")
    seconds = seconds[order]
    is_inside = (ends >= seconds[0]) & (starts <= seconds[-1])
    if not is_inside.any():
        zone = NUMERIC_TIME if times is None else np.min(times.zones[np.isfinite(times.seconds)])
        zone = NAIVE_TIME if bounds.zones[0] == NAIVE_TIME else zone
        first, last = (restore_time(value, zone) for value in seconds[[0, -1]].tolist())
        raise ValueError(
            f"no fault overlaps the data, which runs from {first} to {last}; "
            f"the first fault runs from {faults[0][0]} to {faults[0][1]}"
        )
    first_rows = seconds.searchsorted(starts[is_inside])
    # A fault between two samples labels the second.
    end_rows = np.maximum(seconds.searchsorted(ends[is_inside], "right"), first_rows + 1)
    mask = np.empty(row_count, np.bool_)
    mask[order] = mask_segments(first_rows, end_rows, row_count)
    return mask, int(np.count_nonzero(~is_inside))


def _get_comparable_times(row_count: int, times: Times | None, log_zones: FloatArray) -> FloatArray:
    """Return each row's time on the clock of the fault log."""
    if times is None:
        if (log_zones != NUMERIC_TIME).any():
            raise ValueError("the fault log has datetimes, but X has no times: pass t")
        return np.arange(row_count, dtype=np.float64)
    if (log_zones == NAIVE_TIME).all():
        return interpolate_missing(
            times.seconds + np.where(_is_offset(times.zones), times.zones, 0)
        )
    if (log_zones == NAIVE_TIME).any():
        raise ValueError("the fault log mixes datetimes with and without a time zone")
    if _is_offset(log_zones).any() and (times.zones == NAIVE_TIME).any():
        raise ValueError("the fault log has a time zone, but the times of X have none")
    return interpolate_missing(times.seconds)


def _is_offset(zones: FloatArray) -> BoolArray:
    return np.abs(zones) < 86_400
