"""Conversion of the `time` argument of a plot, and of a data frame's own times."""

from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import (
    NAIVE_TIME,
    NO_TIME,
    TIME_TYPES,
    read_time,
    read_times,
    restore_time,
)


class TimeColumn(NamedTuple):
    """One value per row, NaN where it is missing: Unix seconds if `has_dates`."""

    values: FloatArray
    has_dates: bool = False
    time_zone: tzinfo | None = None
    label: str = "time"

    def take(self, rows: Any) -> TimeColumn:
        return self._replace(values=self.values[rows])

    def to_seconds(self, time: Any) -> float:
        """Convert a datetime. A naive one is taken to be in `time_zone`."""
        seconds, zone = read_time(time)
        if zone == NAIVE_TIME and self.time_zone is not None:
            naive_time: Any = restore_time(seconds, zone)
            return read_time(naive_time.replace(tzinfo=self.time_zone))[0]
        return np.nan if zone == NO_TIME else seconds


def read_time_column(time: Any, row_count: int, start_index: int = 0) -> TimeColumn:
    """Convert numbers or datetimes. None gives the sample indices from `start_index`."""
    if time is None:
        return TimeColumn(np.arange(row_count, dtype=np.float64) + start_index, label="sample")
    if len(shape := np.shape(time)) != 1 or shape[0] != row_count:
        raise ValueError(f"time must have {row_count:,} values, not the shape {shape}")
    values = (value.as_py() if hasattr(value, "as_py") else value for value in time)
    first_time = next((value for value in values if not _is_missing(value)), None)
    if first_time is None:
        raise ValueError("time has only missing values")
    if isinstance(first_time, str):
        raise ValueError(f"time must hold numbers or datetimes, not text such as '{first_time}'")
    if isinstance(first_time, TIME_TYPES):
        time_zone = getattr(first_time, "tzinfo", None)
        return TimeColumn(read_times(time, row_count).seconds, True, time_zone)
    if np.asarray(time).dtype.kind in "fiu":  # drawn in their own unit
        return TimeColumn(np.asarray(time, np.float64))
    return TimeColumn(read_times(time, row_count).seconds)


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and read_time(value)[1] == NO_TIME
