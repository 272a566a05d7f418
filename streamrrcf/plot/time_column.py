"""Conversion of the `time` argument of a plot, and of a data frame's own times."""

from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import NO_TIME, NUMERIC_TIME, read_time, read_times


class TimeColumn(NamedTuple):
    """One value per row, NaN where it is missing. Datetimes are Unix seconds, and have `zones`."""

    values: FloatArray
    zones: FloatArray | None = None  # as in `Times`
    time_zone: tzinfo | None = None  # of the tick labels
    label: str = "time"

    def take(self, rows: Any) -> TimeColumn:
        zones = None if self.zones is None else self.zones[rows]
        return self._replace(values=self.values[rows], zones=zones)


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
    if read_time(first_time)[1] != NUMERIC_TIME:
        return TimeColumn(*read_times(time, row_count), getattr(first_time, "tzinfo", None))
    if np.asarray(time).dtype.kind in "fiu":  # drawn in their own unit
        return TimeColumn(np.asarray(time, np.float64))
    return TimeColumn(read_times(time, row_count).seconds)


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and read_time(value)[1] == NO_TIME
