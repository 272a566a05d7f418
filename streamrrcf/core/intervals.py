"""Time intervals, such as a fault log or maintenance windows, and their comparison with samples."""

import bisect
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

import numpy as np
lazy import narwhals

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.times import (
    DURATION_TYPES,
    NAIVE_TIME,
    NO_TIME,
    NUMERIC_TIME,
    Times,
    get_utc_offset,
    is_datetime,
    read_time,
    restore_time,
)

_BOUND_NAME_PATTERNS = r"(?i)start|begin|^from\b", r"(?i)(?:\b|_)end|stop|until|finish|^to\b"


class Intervals:
    """Closed intervals. Datetimes without a time zone are read on the samples' own clock.

    Parameters
    ----------
    pairs
        The start and end of each: numbers, datetimes or ISO 8601 text. An end date without a time
        includes its day.
    by_key
        Further pairs that apply to one key only.

    Examples
    --------
    >>> intervals = Intervals([("2026-03-02 08:00", "2026-03-02 09:00")])
    >>> intervals.contains(*read_time(datetime.fromisoformat("2026-03-02 08:30+02:00")))
    True
    """

    def __init__(
        self, pairs: Iterable[Any] = (), by_key: Mapping[str, list[Any]] = frozendict()
    ) -> None:
        self.pairs = [_parse_pair(index, pair) for index, pair in enumerate(pairs)]
        self.by_key = {key: Intervals([*self.pairs, *extra]) for key, extra in by_key.items()}
        times = np.reshape([read_time(bound) for pair in self.pairs for bound in pair], (-1, 2))
        self.bounds, zones = times[:, 0].reshape(-1, 2), times[:, 1]
        self.has_dates = bool((zones != NUMERIC_TIME).any())
        self.is_naive = bool((zones == NAIVE_TIME).any())
        if self.is_naive and (zones != NAIVE_TIME).any():
            raise ValueError("the intervals mix datetimes with and without a time zone")
        starts, ends = self.bounds[self.bounds[:, 0].argsort()].T
        # Item i is the latest end of the first i intervals, so that a lookup is one binary search.
        self._max_ends: list[float] = [-np.inf, *np.maximum.accumulate(ends).tolist()]
        self._starts: list[float] = starts.tolist()

    def select_key(self, key: str) -> Intervals:
        return self.by_key.get(key, self)

    def contains(self, seconds: float, zone: float) -> bool:
        seconds += get_utc_offset(zone) if self.is_naive else 0
        return seconds <= self._max_ends[bisect.bisect(self._starts, seconds)]

    def compute_mask(self, times: Times) -> BoolArray:
        """Return which of `times` lie in an interval."""
        seconds = self.convert_times(times)
        return seconds <= np.take(self._max_ends, np.searchsorted(self._starts, seconds, "right"))

    def convert_times(self, times: Times) -> FloatArray:
        """Return `times` as seconds that compare with `bounds`."""
        if self.is_naive:
            return np.asarray(times.seconds + get_utc_offset(times.zones))
        if self.has_dates and (times.zones == NAIVE_TIME).any():
            raise ValueError("an interval has a time zone, but the samples' times have none")
        return times.seconds

    def convert_bounds(self, times: Times) -> FloatArray:
        """Return `bounds` as seconds that compare with `times`, by the nearest rows' offsets."""
        times = times.take(times.seconds.argsort()[: np.isfinite(times.seconds).sum()])
        local = self.convert_times(times)
        # The end of daylight saving time repeats an hour. An interval then spans both occurrences.
        first_rows = np.maximum.accumulate(local).searchsorted(self.bounds[:, 0])
        end_rows = np.minimum.accumulate(local[::-1])[::-1].searchsorted(self.bounds[:, 1], "right")
        rows = np.column_stack([first_rows, end_rows - 1])
        return np.asarray(self.bounds - (local - times.seconds).take(rows, mode="clip"))


def read_intervals(source: Any) -> Intervals:
    """Convert pairs, or a data frame, dict of columns or list of dicts.

    Examples
    --------
    >>> read_intervals({"cause": ["leak"], "start_row": [40], "end_row": [55]}).pairs
    [(40, 55)]
    """
    if isinstance(source, Intervals):
        return source
    frame = narwhals.from_native(source, pass_through=True, eager_only=True)
    if isinstance(frame, narwhals.DataFrame):
        source = frame.to_dict(as_series=False)
    if isinstance(source, list | tuple) and {type(row) for row in source} == {dict}:
        source = {name: [row.get(name) for row in source] for name in source[0]}
    if isinstance(source, dict):
        source = zip(*(source[name] for name in select_bound_names(list(source))), strict=True)
    return Intervals(source)


def select_bound_names(names: list[Any], allows_extra_columns: bool = False) -> list[Any]:
    """Return the columns named like a start and an end, or else the first two."""
    starts, ends = (
        [name for name in names if re.search(pattern, str(name))]
        for pattern in _BOUND_NAME_PATTERNS
    )
    if len(starts) == len(ends) == 1:
        return starts + ends
    if len(names) == 2 or (allows_extra_columns and len(names) > 2 and not (starts or ends)):
        return names[:2]
    raise ValueError(f"expected one 'start' and one 'end' column among {names!r:.200}")


def _parse_pair(index: int, pair: Any) -> tuple[Any, Any]:
    try:
        start, end = pair
        bounds = _parse_bound(start, time.min), _parse_bound(end, time.max)
        if is_datetime(bounds[0]) != is_datetime(bounds[1]):
            raise TypeError("only one bound is a datetime")
        (start, start_zone), (end, end_zone) = map(read_time, bounds)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"fault {index} must be a pair of numbers, of datetimes or of ISO 8601 text, "
            f"as (start, end), not {pair!r}"
        ) from error
    if NO_TIME in (start_zone, end_zone) or end < start:
        raise ValueError(f"fault {index} needs a start that is at or before its end: {bounds}")
    return bounds


def _parse_bound(bound: Any, time_of_day: time) -> Any:
    if isinstance(bound, str):
        with suppress(ValueError):
            return datetime.combine(date.fromisoformat(bound), time_of_day)
        return datetime.fromisoformat(bound)
    if isinstance(bound, DURATION_TYPES):
        return restore_time(*read_time(bound))
    return datetime.combine(bound, time_of_day) if type(bound) is date else bound
