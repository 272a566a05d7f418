"""Conversion of an array or any data frame to rows of numbers and their times."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import MIN_UNIX_TIME, TIME_TYPES, Times, read_times
from streamrrcf.samples.channels import Channels, to_number
from streamrrcf.samples.column_roles import AMBIGUOUS_TIME_NAME, is_time_name

_MIN_ASCENDING_FRACTION = 0.95  # of a time column's steps; the rest may be glitches
_MIN_AMBIGUOUS_ROWS = 16  # `t` is also short for temperature, which can rise for a while


class TimedTable(NamedTuple):
    channels: Channels
    rows: FloatArray  # (rows, channels); it may share the input's memory
    times: Times | None


def read_table(table: Any, channels: Channels) -> tuple[Channels, FloatArray]:
    """Return the channels with new columns added, and the (rows, channels) values in their order.

    The columns of a data frame, a dict of columns or a list of dicts are matched by name, an
    array's by position. One dimension is one channel. Missing readings are NaN or ±inf.
    A time column is omitted.

    Examples
    --------
    >>> channels, rows = read_table([[1, 2], [3, None]], Channels())
    >>> channels.names, rows.tolist()
    ((0, 1), [[1.0, 2.0], [3.0, nan]])
    """
    return read_timed_table(table, channels)[:2]


def read_timed_table(
    table: Any, channels: Channels, t: Any = None, *, value_names: Collection[Hashable] = ()
) -> TimedTable:
    """As `read_table`, with the times: `t`, or else a datetime index, or else the time column.

    The time column is `channels.time_name`, or the only datetime column, or the only numeric one
    that is named like a time and ascends. Known channels and `value_names` are never the time.

    Examples
    --------
    >>> table = read_timed_table({"time": [0, 60], "flow": [3, 4]}, Channels())
    >>> table.channels.names, table.times.seconds.tolist()
    (('flow',), [0.0, 60.0])
    """
    if (
        t is None
        and getattr(getattr(getattr(table, "index", None), "dtype", None), "kind", 0) == "M"
    ):
        t = table.index
    columns = _read_named_columns(table, channels)
    if columns is None:
        channels, rows = _read_array(table, channels)
    else:
        arrays = {name: _to_column(column) for name, column in columns.items()}
        if len({len(array) for array in arrays.values()}) > 1:
            raise ValueError("a dict of columns needs one-dimensional columns of equal length")
        channels = channels.with_time_name(_find_time_column(arrays, channels, value_names))
        if channels.time_name is not None and channels.time_name in arrays:
            del arrays[channels.time_name]
            t = columns[channels.time_name] if t is None else t
        channels, rows = _stack_columns(arrays, channels)
    return TimedTable(channels, rows, None if t is None else read_times(t, len(rows)))


def read_runs(table: Any, channels: Channels) -> list[tuple[Channels, FloatArray]]:
    """As `read_table`, but a list of dicts is split at each row that has a new key.

    Examples
    --------
    >>> [run[0].names for run in read_runs([{"a": 1}, {"a": 2}, {"b": 3}], Channels())]
    [('a',), ('a', 'b')]
    """
    return [run[:2] for run in read_timed_runs(table, channels)]


def read_timed_runs(table: Any, channels: Channels, t: Any = None) -> list[TimedTable]:
    """As `read_runs`, with the times."""
    if not is_list_of_dicts(table):
        return [read_timed_table(table, channels, t)]
    runs: list[tuple[Channels, list[FloatArray]]] = []
    embedded_times = []
    for sample in table:
        channels, values = channels.read(sample)
        if not runs or channels is not runs[-1][0]:
            runs.append((channels, []))
        runs[-1][1].append(values.copy())
        embedded_times.append(channels.get_time(sample))
    if t is None and channels.time_name is not None:
        t = embedded_times
    times, tables, start = None if t is None else read_times(t, len(table)), [], 0
    for run_channels, rows in runs:
        run_times = times and times.take(slice(start, start + len(rows)))
        tables.append(TimedTable(run_channels, np.array(rows), run_times))
        start += len(rows)
    return tables


def is_list_of_dicts(table: Any) -> bool:
    is_list = isinstance(table, list | tuple) and len(table) > 0
    return is_list and all(isinstance(row, dict) for row in table)


def _read_named_columns(table: Any, channels: Channels) -> dict[Hashable, Any] | None:
    """Return the columns in their own library's type, or None if they have no names."""
    if is_list_of_dicts(table):
        keys = dict.fromkeys(key for row in table for key in row)
        return {key: np.fromiter((row.get(key) for row in table), object) for key in keys}
    if isinstance(table, np.ndarray | list | tuple | range):
        return None
    if isinstance(table, dict):
        return table
    frame = narwhals.from_native(table, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.Series):
        # Like a number, a series belongs to a stream's only channel whatever its name.
        is_named = frame.name not in (None, "") and len(channels.names) != 1
        return {frame.name: table} if is_named else None
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    elif not isinstance(frame, narwhals.DataFrame):
        if not hasattr(table, "__arrow_c_stream__"):
            return None
        frame = narwhals.from_arrow(table, backend="pyarrow")
    return {column.name: column.to_native() for column in frame.iter_columns()}


def _read_array(table: Any, channels: Channels) -> tuple[Channels, FloatArray]:
    array = _to_matrix(table)
    if not len(array):
        return channels, np.empty((0, len(channels.names)))
    names = channels.get_positional_names(array.shape[1])
    channels = channels.with_channels(names)
    if array.dtype.kind in "fiub" and names == channels.names:
        return channels, np.require(array, np.float64, ["C", "W", "A"])
    return _stack_columns(dict(zip(names, array.T, strict=True)), channels)


def _stack_columns(
    columns: dict[Hashable, np.ndarray], channels: Channels
) -> tuple[Channels, FloatArray]:
    if not columns:
        raise ValueError("the data frame has no columns of readings")
    channels = channels.with_channels(columns)
    rows = np.full((len(next(iter(columns.values()))), len(channels.names)), np.nan)
    for index, name in enumerate(channels.names):
        if name in columns:
            rows[:, index] = _to_numbers(name, columns[name])
    return channels, rows


def _find_time_column(
    columns: dict[Hashable, np.ndarray], channels: Channels, value_names: Collection[Hashable]
) -> Hashable:
    if channels.time_name in columns or len(columns) == 1:
        return None
    new_names = columns.keys() - channels.names - set(value_names)
    names = [name for name in new_names if _has_datetimes(columns[name])] or [
        name
        for name in new_names
        if isinstance(name, str) and _has_numeric_times(name, columns[name])
    ]
    return names[0] if len(names) == 1 else None


def _has_datetimes(column: np.ndarray) -> bool:
    if column.dtype.kind == "O":
        return isinstance(next((cell for cell in column if cell is not None), None), TIME_TYPES)
    return column.dtype.kind == "M"


def _has_numeric_times(name: str, column: np.ndarray) -> bool:
    is_ambiguous = bool(AMBIGUOUS_TIME_NAME.fullmatch(name))
    if not (is_ambiguous or is_time_name(name)):
        return False
    if column.dtype.kind == "m":
        return True
    times = _to_numbers(name, column)
    times = times[np.isfinite(times)]
    if len(times) and np.median(times) > MIN_UNIX_TIME:
        return True
    if is_ambiguous:
        return len(times) >= _MIN_AMBIGUOUS_ROWS and bool((times[1:] > times[:-1]).all())
    if not len(times):
        return True
    is_ascending = times[1:] >= times[:-1]
    return bool(times[-1] > times[0] and is_ascending.mean() >= _MIN_ASCENDING_FRACTION)


def _to_column(column: Any) -> np.ndarray:
    if getattr(getattr(column, "dtype", None), "tz", None):  # pandas would box every timestamp
        return np.asarray(column, "M8[us]")
    matrix = _to_matrix(column)
    if matrix.shape[1] != 1:
        raise ValueError("a dict of columns needs one-dimensional columns of equal length")
    return matrix[:, 0]


def _to_matrix(table: Any) -> np.ndarray:
    if isinstance(table, np.ma.MaskedArray):
        table = np.ma.filled(table.astype(float), np.nan)
    elif hasattr(getattr(table, "type", None), "index_type"):
        table = table.cast(table.type.value_type)  # NumPy loses the nulls of an Arrow dictionary
    try:
        array = np.asarray(table)
    except ValueError as error:
        raise ValueError("every row needs the same number of channels") from error
    if array.dtype.kind in "SU":  # NumPy converted the numbers beside the text to text too
        array = np.asarray(table, dtype=object)
    if array.ndim not in (1, 2):
        raise ValueError(
            "expected a data frame or an array of rows x channels, "
            f"not a {type(table).__name__} with {array.ndim} dimensions"
        )
    return array if array.ndim == 2 else array[:, np.newaxis]


def _to_numbers(name: Hashable, column: np.ndarray) -> FloatArray:
    if column.dtype.kind in "fiub":
        return column.astype(np.float64)
    if column.dtype.kind in "mM":
        raise ValueError(
            f"channel {name!r} holds times, not numbers: pass it as t, or omit the column"
        )
    return np.array([to_number(name, reading) for reading in column.tolist()], np.float64)
