"""Conversion of a sample to one number per channel."""

import math
import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import is_datetime
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.time_column import find_time_name

type Sample = Mapping[Any, Any] | Sequence[Any] | float | np.number[Any] | np.ndarray | None

MAX_CHANNELS = 4096
MAX_NAME_LENGTH = 1024  # of a channel or a key in a message or a fleet
MAX_KEYS = 100_000  # in a file, and by default in a fleet

_NON_NUMERIC_TYPES = (str, bytes, bytearray, memoryview, complex, np.datetime64, np.timedelta64)


class Channels:
    """The names of a stream's channels, in a fixed order. Instances never change.

    A dict names its channels; those of a sequence are 0, 1, ...; a number is channel 0.
    Values without names go to named channels in the order in which those names were first given.
    A missing reading comes out as NaN or ±inf, for the caller to fill.
    `time_name` is the key or column that holds the time and so is not a channel, or None.

    Examples
    --------
    >>> channels, values = Channels().read({"b": 2, "a": None})
    >>> channels.names, values.tolist()
    (('a', 'b'), [nan, 2.0])
    """

    def __init__(
        self,
        names: Sequence[Hashable] = (),
        limit: int = MAX_CHANNELS,
        input_order: Sequence[Hashable] | None = None,
        time_name: Hashable = None,
    ) -> None:
        if len(names) > limit:
            raise ValueError(f"{len(names):,} channels are more than the limit of {limit:,}")
        self.names = tuple(names)
        self.time_name = time_name
        self._limit = limit
        self._count = len(names)
        self._timed_count = -1 if time_name is None else self._count + 1
        is_numbered = self.names == tuple(range(self._count))
        self._input_order = self.names if input_order is None or is_numbered else tuple(input_order)
        self._is_positional = self._input_order == self.names
        self.values = np.empty(self._count)  # the array that `read` overwrites
        self._buffer = self.values.data
        self._pack = struct.Struct(f"{self._count}d").pack_into
        self._get_items: Callable[[Any], Any] = itemgetter(*names) if names else tuple

    def read(self, x: Any) -> tuple[Channels, FloatArray]:
        """The channels with the new keys of `x` added, and its values in their order.

        The first is `self` unless there are new keys. The next call overwrites the values.
        """
        cls, count = type(x), self._count
        try:
            if cls is dict:
                if len(x) == count or (len(x) == self._timed_count and self.time_name in x):
                    if count == 1:
                        self._pack(self._buffer, 0, self._get_items(x))
                    else:
                        self._pack(self._buffer, 0, *self._get_items(x))
                    return self, self.values
            elif cls is np.ndarray:
                if self._is_positional and count and x.shape == (count,) and x.dtype.kind in "fiub":
                    self.values[:] = x
                    return self, self.values
            elif cls is list or cls is tuple:
                if self._is_positional and count:
                    self._pack(self._buffer, 0, *x)
                    return self, self.values
            elif count == 1 and isinstance(x, float):
                self.values[0] = x
                return self, self.values
        except KeyError, struct.error:
            pass  # a reading is missing, new or invalid
        readings = self._map_to_names(x)
        channels = self.with_time_name(self._find_time_key(readings))
        if channels.time_name is not None:
            readings.pop(channels.time_name, None)
        channels = channels.with_channels(readings.keys())
        channels.values[:] = [to_number(name, readings.get(name)) for name in channels.names]
        return channels, channels.values

    def get_time(self, x: Any) -> Any:
        """Return the time that a sample holds under `time_name`, or None."""
        return x.get(self.time_name) if self.time_name is not None and hasattr(x, "keys") else None

    def with_channels(self, names: Any) -> Channels:
        """These channels followed by the new ones among `names`, whose order has no effect."""
        known = set(self.names)
        new = [name for name in names if name not in known]
        if not new:
            return self
        names = (*self.names, *sorted(new, key=_get_sort_key))
        return Channels(names, self._limit, (*self._input_order, *new), self.time_name)

    def with_time_name(self, time_name: Hashable) -> Channels:
        """Return these channels with another `time_name`. None keeps the present one."""
        if time_name is None or time_name == self.time_name:
            return self
        return Channels(self.names, self._limit, self._input_order, time_name)

    def without_channels(self, names: Collection[Hashable]) -> Channels:
        retained = [name for name in self.names if name not in names]
        input_order = [name for name in self._input_order if name not in names]
        return Channels(retained, self._limit, input_order, self.time_name)

    def get_positional_names(self, count: int) -> tuple[Hashable, ...]:
        """The channels that `count` unnamed values belong to."""
        if not self._count:
            if not count:
                raise ValueError("a sample needs at least one value")
            return Channels(range(count), self._limit).names
        if count != self._count:
            cause = (
                f"none for channel {self._input_order[count]!r}"
                if count < self._count
                else f"there is no channel after {self._input_order[-1]!r}"
            )
            raise ValueError(f"expected {self._count} channels but got {count} values: {cause}")
        return self._input_order

    def _find_time_key(self, readings: Mapping[Hashable, Any]) -> Hashable:
        """Return the new key that holds the time. A sample's only number is a reading."""
        if self.time_name in readings or not (new_keys := readings.keys() - self.names):
            return None
        if len(readings) == 1 and not any(map(is_datetime, readings.values())):
            return None
        return find_time_name({key: [value] for key, value in readings.items() if key in new_keys})

    def _map_to_names(self, x: Any) -> dict[Hashable, Any]:
        if hasattr(x, "keys"):
            return dict(x)
        if x is None and self._count != 1:
            return {}
        if isinstance(x, np.ndarray):
            if x.ndim > 1:
                raise ValueError(f"a sample has one dimension, but this one has shape {x.shape}")
            x = x.tolist()
        is_sequence = isinstance(x, Sequence) and not isinstance(x, str | bytes | bytearray)
        values = x if is_sequence else [x]
        return dict(zip(self.get_positional_names(len(values)), values, strict=True))

    def get_state(self) -> State:
        return {
            "names": list(self.names),
            "input_order": list(self._input_order),
            "time_name": self.time_name,
        }

    def with_state(self, reader: StateReader) -> Channels:
        names, input_order = (
            reader.read_value("names", list),
            reader.read_value("input_order", list),
        )
        is_hashable = all(isinstance(name, Hashable) for name in names + input_order)
        reader.require(is_hashable and len(set(names)) == len(names), "names", "are not distinct")
        is_permutation = len(input_order) == len(names) and set(input_order) == set(names)
        reader.require(is_permutation, "input_order", "differ from the names")
        time_name = reader.read_value("time_name", Hashable)
        reader.require(time_name is None or time_name not in names, "time_name", "is a channel")
        return Channels(names, self._limit, input_order, time_name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Channels, (self.names, self._limit, self._input_order, self.time_name)


def to_number(channel: Hashable, reading: Any) -> float:
    """A reading as a float, NaN if it is missing. Numeric text is rejected too."""
    if reading is None or type(reading).__name__ == "NAType":  # pandas.NA, without importing pandas
        return math.nan
    if not isinstance(reading, _NON_NUMERIC_TYPES):
        try:
            return float(reading)
        except OverflowError:
            return math.inf
        except TypeError, ValueError:
            pass
    raise ValueError(f"channel {channel!r} needs a number, not {reading!r:.60}")


def _get_sort_key(name: Any) -> tuple[bool, Any]:
    if isinstance(name, Real):
        return False, name
    return True, (str(name).casefold(), str(name), type(name).__name__)
