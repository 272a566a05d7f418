"""The rule for which column is the time, in files, messages, data frames and dicts."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from decimal import Decimal
from enum import IntEnum, auto
from itertools import filterfalse
from numbers import Real
from typing import Any, Literal

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import DURATION_TYPES, MIN_UNIX_TIME, is_datetime
from streamrrcf.samples.column_roles import AMBIGUOUS_TIME_NAME, SECONDARY_TIME_NAME, is_time_name

type CellKind = Literal["date", "duration", "empty", "other"]

_MIN_ASCENDING_FRACTION = 0.95  # of a time column's steps; the rest may be glitches
_MIN_AMBIGUOUS_ROW_COUNT = 16  # a temperature named `t` can rise for a while


class TimeRank(IntEnum):
    """How likely a column of times is the samples' own time, best first."""

    NAMED_TIMES = auto()
    NAMED = auto()
    PLAUSIBLE_NAME = auto()
    DATES = auto()
    DURATIONS = auto()  # or times of day
    EMPTY = auto()
    UNUSABLE = auto()


def rank_time_column(
    name: str, kind: CellKind, read_numbers: Callable[[], Any], is_strict: bool = False
) -> TimeRank | None:
    """Rank a column as the samples' time. None if it holds no times.

    With `is_strict`, numbers that are not Unix times need more evidence. Python is strict, since a
    caller can pass `t`, and a table may be a small batch or have a real feature named `time`.
    """
    has_times = kind in ("date", "duration")
    if is_time_name(name):
        if kind != "other":
            return TimeRank.NAMED_TIMES if has_times else TimeRank.EMPTY
        if is_strict and not (_is_unix_time(numbers := read_numbers()) or _is_ascending(numbers)):
            return None
        return TimeRank.NAMED
    is_ambiguous = AMBIGUOUS_TIME_NAME.fullmatch(name)
    is_primary = is_ambiguous or is_time_name(name.rpartition(".")[2])
    if is_primary or SECONDARY_TIME_NAME.fullmatch(name):
        if has_times or _is_unix_time(numbers := read_numbers()):
            return TimeRank.PLAUSIBLE_NAME if is_primary or "." not in name else TimeRank.UNUSABLE
        is_temperature = name.strip("#@_ ") == "T"
        min_row_count = _MIN_AMBIGUOUS_ROW_COUNT if is_strict else 2
        if is_ambiguous and not is_temperature and _is_elapsed_time(numbers, min_row_count):
            return TimeRank.PLAUSIBLE_NAME
    return {"date": TimeRank.DATES, "duration": TimeRank.DURATIONS}.get(kind)


def find_time_name(columns: Mapping[Hashable, Any], is_index: bool = False) -> Hashable:
    """Return the name of the time among lists or arrays of Python's values, or None.

    Datetimes come first, since they cannot be a channel. Durations need a name, except in an index.
    """
    kinds = {name: _get_cell_kind(cells) for name, cells in columns.items()}
    ranks = {}
    for name in [name for name in kinds if kinds[name] == "date"] or kinds:
        read_numbers = functools.partial(_select_numbers, columns[name])
        rank = rank_time_column(str(name), kinds[name], read_numbers, is_strict=True)
        if rank and rank != TimeRank.UNUSABLE and (is_index or rank != TimeRank.DURATIONS):
            ranks[name] = rank
    return min(ranks, key=ranks.__getitem__, default=None)


def _get_cell_kind(cells: Any) -> CellKind:
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "f":
        return "other" if np.isfinite(cells).any() else "empty"
    cell = next(filterfalse(_is_missing, cells), None)
    if isinstance(cell, DURATION_TYPES):
        return "duration"
    return "date" if is_datetime(cell) else "empty" if cell is None else "other"


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _select_numbers(cells: Any) -> FloatArray:
    if not isinstance(cells, np.ndarray) or cells.dtype.kind not in "fiu":
        cells = [cell for cell in cells if isinstance(cell, Real | Decimal)]
    numbers = np.asarray(cells, np.float64)
    return numbers[np.isfinite(numbers)]


def _is_unix_time(numbers: Any) -> bool:
    return bool(len(numbers) and np.median(numbers) > MIN_UNIX_TIME)


def _is_ascending(numbers: Any) -> bool:
    has_risen = len(numbers) and numbers[-1] > numbers[0]
    return bool(has_risen and np.mean(np.diff(numbers) >= 0) >= _MIN_ASCENDING_FRACTION)


def _is_elapsed_time(numbers: Any, min_row_count: int) -> bool:
    steps = np.diff(numbers)
    # A slowly rising temperature also repeats values, so repeats need more evidence.
    max_repeat_count = 0.98 * len(steps) if len(steps) > 100 else 0
    return bool(
        len(numbers) >= min_row_count
        and steps.min() >= 0
        and np.sum(steps == 0) <= max_repeat_count
    )
