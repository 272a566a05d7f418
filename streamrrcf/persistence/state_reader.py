"""Saved state as plain data, and validated access to it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Values are None, bools, numbers, text, timedeltas, lists, tuples, dicts, numeric arrays or
# detectors.
type State = dict[str, Any]

MAX_COUNT = 2**62


class StateError(ValueError):
    """Saved state is truncated, damaged, or from a newer release.

    Examples
    --------
    >>> from streamrrcf import StateError, StreamRRCF
    >>> from streamrrcf.loading import from_bytes
    >>> try:
    ...     from_bytes(StreamRRCF().to_bytes()[:500])
    ... except StateError as error:
    ...     "truncated" in str(error)
    True
    """


class StateReader:
    """Reads state that may be damaged. Every value is validated, and arrays are copies."""

    def __init__(self, state: object, path: str = "state") -> None:
        if not isinstance(state, Mapping):
            raise StateError(f"{path} is not a group of fields")
        self.fields = state
        self.path = path

    def require(self, condition: object, name: str, problem: str) -> None:
        if not condition:
            raise StateError(f"{self.path}.{name} {problem}")

    def read_value(self, name: str, cls: Any) -> Any:
        self.require(name in self.fields, name, "is missing")
        self.require(isinstance(self.fields[name], cls), name, "has the wrong type")
        return self.fields[name]

    def read_group(self, name: str) -> StateReader:
        return StateReader(self.read_value(name, Mapping), f"{self.path}.{name}")

    def read_int(self, name: str, low: int = 0, high: int = MAX_COUNT) -> int:
        value = self.fields.get(name)
        if type(value) is not int or not low <= value <= high:
            value = self.read_value(name, int)
            self.require(low <= value <= high, name, f"must be in [{low}, {high}], got {value}")
        return int(value)

    def read_float(self, name: str) -> float:
        value = self.fields.get(name)
        if type(value) is not float or not math.isfinite(value):
            value = float(self.read_value(name, (int, float)))
            self.require(math.isfinite(value), name, "is not finite")
        return value

    def read_indices(
        self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...], end: int
    ) -> NDArray[Any]:
        """`read_array` for integers from 0 to below `end`."""
        indices = self.read_array(name, dtype, shape)
        is_in_range = not indices.size or (indices.min() >= 0 and indices.max() < end)
        self.require(is_in_range, name, f"must be in [0, {end - 1}]")
        return indices

    def read_array(
        self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...], *, finite: bool = True
    ) -> NDArray[Any]:
        """Read an array of this type and shape, in which None stands for any length."""
        value = self.read_value(name, np.ndarray)
        has_dtype = value.dtype == dtype or value.dtype.newbyteorder("=") == dtype
        self.require(has_dtype, name, "has the wrong element type")
        if value.shape != shape:
            has_shape = value.ndim == len(shape) and all(
                expected in (None, length)
                for expected, length in zip(shape, value.shape, strict=True)
            )
            self.require(has_shape, name, f"has shape {value.shape}, not {shape}")
        if finite and value.dtype.kind == "f":
            self.require(np.isfinite(value).all(), name, "is not finite")
        return np.array(value, dtype, order="C")
