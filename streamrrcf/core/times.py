"""Conversion of times to `(seconds, zone)`.

`seconds` counts from the Unix epoch for a datetime, a naive one being read as UTC. `zone` is the
UTC offset in seconds of an aware datetime, or one of three constants outside that range.
"""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals

from streamrrcf._typing import FloatArray

NO_TIME, NUMERIC_TIME, NAIVE_TIME = 100_000.0, 200_000.0, 300_000.0
DURATION_TYPES = (timedelta, np.timedelta64)

MIN_UNIX_TIME = 1e8  # a smaller number is seconds from an unknown origin
MAX_SECONDS = 1e11  # the year 5138; a larger number is in ms, µs or ns

_UNIT_LIMITS = (MAX_SECONDS, MAX_SECONDS * 1e3, MAX_SECONDS * 1e6, MAX_SECONDS * 1e9)
_UNITS_PER_SECOND = np.array([1.0, 1e3, 1e6, 1e9, math.nan])
_MIN_DATETIME_SECONDS = -6e10  # the year 68
_NAIVE_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_subtract_datetimes = datetime.__sub__  # bypasses the slower operator of pandas.Timestamp
_MISSING = 0.0, NO_TIME


class Times(NamedTuple):
    """The times of a table's rows. `seconds` is NaN where `zones` is NO_TIME."""

    seconds: FloatArray
    zones: FloatArray

    def take(self, rows: Any) -> Times:
        return Times(self.seconds[rows], self.zones[rows])


def is_datetime(value: Any) -> bool:
    return isinstance(value, date | np.datetime64) or type(value).__name__ == "Period"


def read_time(t: Any) -> tuple[float, float]:
    """Convert one time. None, NaN, NaT and a time out of range give `(0.0, NO_TIME)`.

    Examples
    --------
    >>> read_time(datetime(1970, 1, 1, 2, tzinfo=timezone(timedelta(hours=1))))
    (3600.0, 3600.0)
    """
    cls = type(t)
    if (cls is float or cls is int) and -MAX_SECONDS < t < MAX_SECONDS:
        return t, NUMERIC_TIME
    if isinstance(t, datetime):
        if cls is not datetime and cls.__name__ == "NaTType":
            return _MISSING
        if (offset := t.utcoffset()) is None:
            seconds, zone = _subtract_datetimes(t, _NAIVE_EPOCH).total_seconds(), NAIVE_TIME
        else:
            seconds = _subtract_datetimes(t, _UTC_EPOCH).total_seconds()
            zone = offset.total_seconds()
        return (seconds, zone) if _MIN_DATETIME_SECONDS < seconds < MAX_SECONDS else _MISSING
    if cls is np.datetime64:
        value = t.item()  # an integer in nanoseconds, and out of range
        if type(value) is not int:
            return read_time(value)
        return (value // 1000 / 1e6, NAIVE_TIME) if t.dtype == "M8[ns]" else _MISSING
    if t is None or cls.__name__ == "NAType":
        return _MISSING
    if isinstance(t, date):
        return read_time(datetime(t.year, t.month, t.day))
    if cls.__name__ == "Period":  # of pandas; its start is the time
        return read_time(t.to_timestamp())
    if isinstance(t, DURATION_TYPES):
        return read_time(float(np.timedelta64(t) / np.timedelta64(1, "s")))
    if isinstance(t, Real) and cls is not bool:
        seconds = float(t)
        if not -MAX_SECONDS < seconds < MAX_SECONDS:
            seconds = float(scale_unix_times(np.float64(seconds)))
        return _MISSING if math.isnan(seconds) else (seconds, NUMERIC_TIME)
    raise ValueError(f"t must be a datetime, a timestamp or a number of seconds, not {t!r:.60}")


def read_times(times: Any, row_count: int) -> Times:
    """Convert an array, list, series or index with one time per row, as `read_time` would."""
    result = times if isinstance(times, Times) else _convert_times(times)
    if len(result.seconds) != row_count:
        raise ValueError(f"t has {len(result.seconds):,} times for {row_count:,} rows")
    return result


def restore_time(seconds: float, zone: float) -> datetime | float | None:
    """The inverse of `read_time`. An aware datetime gets a fixed offset."""
    if zone == NUMERIC_TIME:
        return seconds
    if zone == NO_TIME:
        return None
    if zone == NAIVE_TIME:
        return _NAIVE_EPOCH + timedelta(seconds=seconds)
    return (_UTC_EPOCH + timedelta(seconds=seconds)).astimezone(timezone(timedelta(seconds=zone)))


def get_utc_offset(zone: Any) -> Any:
    """Return the offset in seconds of a zone, or of each in an array; 0 for the three constants."""
    return zone * (abs(zone) < 86_400)


def is_valid_time(seconds: Any, zone: Any) -> bool:
    """Whether `restore_time` accepts these numbers, or every pair of these arrays."""
    is_datetime = ((abs(zone) < 86_400) | (zone == NAIVE_TIME)) & (seconds > _MIN_DATETIME_SECONDS)
    is_other = (zone == NO_TIME) | (zone == NUMERIC_TIME)
    return bool(np.all((is_datetime | is_other) & (abs(seconds) < MAX_SECONDS)))


def scale_unix_times(times: Any) -> FloatArray:
    """Convert numeric times to seconds. The magnitude of each gives its unit: s, ms, µs or ns.

    Examples
    --------
    >>> scale_unix_times(np.array([5, 1.7e9, 1.7e12, 1.7e18, 1e30])).tolist()
    [5.0, 1700000000.0, 1700000000.0, 1700000000.0, nan]
    """
    times = np.asarray(times, np.float64)
    seconds: FloatArray = (
        times / _UNITS_PER_SECOND[np.searchsorted(_UNIT_LIMITS, np.abs(times), side="right")]
    )
    return seconds


def _convert_times(times: Any) -> Times:
    if hasattr(getattr(times, "dtype", None), "freq"):  # pandas periods
        times = np.asarray(times.array.to_timestamp())
    if not isinstance(times, np.ndarray | list | tuple | range):
        native = times.to_series() if hasattr(times, "to_series") else times  # a pandas index
        series = narwhals.from_native(native, allow_series=True, pass_through=True)
        if isinstance(series, narwhals.Series) and getattr(series.dtype, "time_zone", None):
            seconds = _convert_datetimes(series.to_numpy())
            local_seconds = _convert_datetimes(series.dt.replace_time_zone(None).to_numpy())
            return _create_times(seconds, np.round(local_seconds - seconds))
    array = np.asarray(times)
    if array.ndim != 1:
        raise ValueError(f"t must have one time per row, not the shape {array.shape}")
    match array.dtype.kind:
        case "M":
            return _create_times(_convert_datetimes(array), NAIVE_TIME)
        case "m":
            return _create_times(scale_unix_times(array / np.timedelta64(1, "s")), NUMERIC_TIME)
        case "f" | "i" | "u":
            return _create_times(scale_unix_times(array), NUMERIC_TIME)
    seconds, zones = np.array([read_time(t) for t in array.tolist()]).reshape(-1, 2).T
    return _create_times(np.where(zones == NO_TIME, math.nan, seconds), zones)


def _convert_datetimes(array: np.ndarray) -> FloatArray:
    seconds = array.astype("M8[us]").view(np.int64) / 1e6  # NaT is the smallest integer
    return np.where((seconds > _MIN_DATETIME_SECONDS) & (seconds < MAX_SECONDS), seconds, math.nan)


def _create_times(seconds: FloatArray, zones: FloatArray | float) -> Times:
    return Times(seconds, np.where(np.isnan(seconds), NO_TIME, zones))
