"""Conversion of an array or any data frame to rows of numbers and their times."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import Times, read_times
from streamrrcf.samples.channels import Channels, to_number
from streamrrcf.samples.time_column import find_time_name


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
    return split_time_column(table, channels)[:2]


def read_timed_table(
    table: Any, channels: Channels, t: Any = None, *, value_names: Collection[Hashable] = ()
) -> TimedTable:
    """As `read_table`, with the times: `t`, or else those that `split_time_column` finds.

    Examples
    --------
    >>> table = read_timed_table({"time": [0, 60], "flow": [3, 4]}, Channels())
    >>> table.channels.names, table.times.seconds.tolist()
    (('flow',), [0.0, 60.0])
    """
    if isinstance(t, Times):  # the caller has applied the rule, so the columns left are channels
        value_names = table if isinstance(table, dict) else value_names
    channels, rows, embedded_time = split_time_column(table, channels, value_names)
    t = embedded_time if t is None else t
    return TimedTable(channels, rows, None if t is None else read_times(t, len(rows)))


def split_time_column(
    table: Any, channels: Channels, value_names: Collection[Hashable] = ()
) -> tuple[Channels, FloatArray, Any]:
    """As `read_table`, with the unconverted times or None.

    They are a `DatetimeIndex`, or else the time column, or else a level of the index. Known
    channels and `value_names` are never the time.
    """
    time = None
    if (columns := _read_named_columns(table, channels)) is None:
        channels, rows = _read_array(table, channels)
    else:
        arrays = {name: _to_column(column) for name, column in columns.items()}
        if len({len(array) for array in arrays.values()}) > 1:
            raise ValueError("a dict of columns needs one-dimensional columns of equal length")
        if channels.time_name not in arrays and len(arrays) > 1:
            known = {*channels.names, *value_names}
            new_columns = {name: array for name, array in arrays.items() if name not in known}
            channels = channels.with_time_name(find_time_name(new_columns))
        if channels.time_name is not None and channels.time_name in arrays:
            del arrays[channels.time_name]
            time = columns[channels.time_name]
        channels, rows = _stack_columns(arrays, channels)
    index: Any = getattr(table, "index", None)
    if hasattr(index, "nlevels") and (time is None or index.dtype.kind == "M"):
        time = _find_time_level(index)
    return channels, rows, time


def read_timed_runs(table: Any, channels: Channels, t: Any = None) -> list[TimedTable]:
    """As `read_timed_table`, but a list of dicts is split at each row that has a new key.

    Examples
    --------
    >>> runs = read_timed_runs([{"a": 1}, {"a": 2}, {"b": 3}], Channels())
    >>> [run.channels.names for run in runs]
    [('a',), ('a', 'b')]
    """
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


def _find_time_level(index: Any) -> Any:
    """Return the level of a pandas index that is the time, or None."""
    if index.dtype.kind == "M":
        return index
    if index.name is None and index.dtype.kind == "i":  # the default index, which is common
        return None
    levels = {name or n: index.get_level_values(n) for n, name in enumerate(index.names)}
    arrays = {name: _to_column(level) for name, level in levels.items()}
    return levels.get(find_time_name(arrays, is_index=True))


def _to_column(column: Any) -> np.ndarray:
    # For these two types, pandas would box every value.
    dtype = getattr(column, "dtype", None)
    if getattr(dtype, "tz", None):
        return np.asarray(column, "M8[us]")
    if hasattr(dtype, "freq"):
        return np.asarray(column.array.to_timestamp())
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
