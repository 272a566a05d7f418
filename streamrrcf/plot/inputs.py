"""Validation and conversion of plot arguments. It precedes the creation of any figure."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, IntArray
from streamrrcf.plot.time_column import TimeColumn, read_time_column
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.tables import split_time_column


class Table(NamedTuple):
    """Named columns in the caller's order. Missing values are NaN."""

    names: tuple[Hashable, ...]
    rows: FloatArray

    def get_label(self, index: int) -> str:
        name = self.names[index]
        if isinstance(name, int):
            return f"channel {name}" if len(self.names) > 1 else "value"
        return str(name)

    def get_indices(self, channels: Sequence[Hashable]) -> list[int]:
        requested = [channels] if isinstance(channels, str | int) else list(channels)
        for name in requested:
            if name not in self.names:
                raise ValueError(f"there is no channel {name!r} among {self.names!r:.200}")
        if not requested:
            raise ValueError("channels must name at least one channel")
        return [self.names.index(name) for name in requested]

    def standardize(self) -> FloatArray:
        """Return the z-scores of each column. Those of a constant column are 0."""
        is_finite = np.isfinite(self.rows)
        counts = np.maximum(is_finite.sum(axis=0), 1)
        values = np.where(is_finite, self.rows, 0.0)
        values /= np.maximum(np.abs(values).max(axis=0), 1e-300)  # so that squares cannot overflow
        values -= values.sum(axis=0) / counts
        values[~is_finite] = 0
        std = np.sqrt(np.einsum("ij,ij->j", values, values) / counts)
        values /= np.where(std > 1e-14, std, np.inf)
        values[~is_finite] = np.nan
        return values

    def select_deviating_channels(self, rows: IntArray, count: int) -> list[int]:
        """Return the sorted indices of the `count` columns with the largest z-scores at `rows`."""
        if len(self.names) <= count or not len(rows):
            return list(range(len(self.names)))[:count]
        distance = np.nan_to_num(np.abs(self.standardize()[rows])).mean(axis=0)
        return sorted(np.argsort(-distance, kind="stable")[:count].tolist())


def to_table(table: Any) -> Table:
    return _read_table(table)[0]


def to_timed_table(series: Any, time: Any, start_index: int = 0) -> tuple[Table, TimeColumn]:
    """Return the channels, and `time` or else the times that a detector finds in `series`."""
    table, embedded_time = _read_table(series)
    time = embedded_time if time is None else time
    return table, read_time_column(time, len(table.rows), start_index)


def _read_table(table: Any) -> tuple[Table, Any]:
    channels, rows, time = split_time_column(table, Channels())
    if not rows.size:
        raise ValueError("there is nothing to plot: the data has no rows")
    names = channels.get_positional_names(len(channels.names))
    rows = rows[:, [channels.names.index(name) for name in names]]
    return Table(names, np.where(np.isfinite(rows), rows, np.nan)), time


def to_vector(name: str, values: Any, length: int | None = None) -> FloatArray:
    """Return one float per row, with NaN for each value that is not finite."""
    try:
        vector = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    check_length(name, vector, length)
    return np.where(np.isfinite(vector), vector, np.nan)


def to_bool_array(name: str, values: Any, length: int | None) -> BoolArray:
    vector = to_vector(name, values, length)
    if not ((vector == 0) | (vector == 1)).all():
        raise ValueError(f"{name} must hold True or False (or 1 or 0) for each row")
    return vector.astype(np.bool_)


def check_length(name: str, array: np.ndarray, length: int | None) -> None:
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has shape {array.shape}")
    if length is not None and len(array) != length:
        raise ValueError(f"{name} has {len(array):,} values, but {length:,} were expected")
    if not len(array):
        raise ValueError(f"there is nothing to plot: {name} is empty")
