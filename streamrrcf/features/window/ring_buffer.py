"""The latest samples of a stream, in fixed memory."""

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.persistence.state_reader import State, StateReader

MAX_WINDOW = 100_000


class RingBuffer:
    """The last `window` samples. The first reading of a channel fills its window.

    Sample number t is row `t % window` of `rows`, which has shape (window, channels).

    Examples
    --------
    >>> ring = RingBuffer(3)
    >>> for value in (1.0, 2.0):
    ...     ring.append(np.array([value]))
    >>> ring.build_window(np.array([np.nan])).tolist()
    [[1.0], [2.0], [2.0]]
    """

    def __init__(self, window: int) -> None:
        self.window = window
        self.rows = np.empty((window, 0))
        self.count = 0

    def fill_missing(self, values: FloatArray) -> FloatArray:
        """`values` with the channel's latest reading, or else 0, for each missing one."""
        is_present = np.isfinite(values)
        if is_present.all():
            return values
        last_values = np.zeros(len(values))
        last_values[: self.rows.shape[1]] = self.rows[(self.count - 1) % self.window]
        return np.where(is_present, values, last_values)

    def build_window(self, values: FloatArray) -> FloatArray:
        """The (window, channels) samples, oldest first, if `values` came next. O(window)."""
        values = self.fill_missing(values)
        rows, oldest = self.get_extended_rows(values), self.count % self.window
        return np.concatenate((rows[oldest + 1 :], rows[:oldest], values[np.newaxis]))

    def append(self, values: FloatArray) -> None:
        """Add a sample, which may have new channels. O(channels)."""
        values = self.fill_missing(values)
        self.rows = self.get_extended_rows(values)
        self.rows[self.count % self.window] = values
        self.count += 1

    def get_extended_rows(self, values: FloatArray) -> FloatArray:
        """`rows`, extended by the new channels in `values`."""
        known_count = self.rows.shape[1]
        if len(values) == known_count:
            return self.rows
        return np.hstack((self.rows, np.tile(values[known_count:], (self.window, 1))))

    def get_state(self) -> State:
        return {"rows": self.rows, "count": self.count}

    def load_state(self, reader: StateReader, n_channels: int) -> None:
        self.rows = reader.read_array("rows", np.float64, (self.window, n_channels))
        self.count = reader.read_int("count")
