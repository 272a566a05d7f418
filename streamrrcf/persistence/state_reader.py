"""Saved state as plain data, and validated access to it."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamrrcf._typing import StructArray

# Values are None, bools, numbers, text, timedeltas, lists, tuples, dicts, numeric arrays or
# detectors.
type State = dict[str, Any]

_MAX_COUNT = 2**62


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


def get_record_state(record: StructArray) -> State:
    """Return the scalar fields of a structured array of one element, for `read_record`."""
    return dict(zip(record.dtype.names, record.item(), strict=True))


class StateReader:
    """Reads state that may be damaged. Every value is validated, and arrays are copies."""

    def __init__(self, state: object, path: str = "state") -> None:
        if not isinstance(state, Mapping):
            raise StateError(f"{path} is not a group of fields")
        self.fields = state
        self._path = path

    def require(self, condition: object, name: str, problem: str) -> None:
        if not condition:
            raise StateError(f"{self._path}.{name} {problem}")

    def read_value(self, name: str, cls: Any) -> Any:
        self.require(name in self.fields, name, "is missing")
        self.require(isinstance(self.fields[name], cls), name, "has the wrong type")
        return self.fields[name]

    def read_group(self, name: str) -> StateReader:
        return StateReader(self.read_value(name, Mapping), f"{self._path}.{name}")

    def read_int(self, name: str, low: int = 0, high: int = _MAX_COUNT) -> int:
        value = self.fields.get(name)
        if type(value) is not int or not low <= value <= high:
            value = self.read_value(name, int)
            self.require(low <= value <= high, name, f"must be in [{low}, {high}], not {value}")
        return int(value)

    def read_float(self, name: str) -> float:
        value = self.fields.get(name)
        if type(value) is not float or not math.isfinite(value):
            value = float(self.read_value(name, (int, float)))
            self.require(math.isfinite(value), name, "is not finite")
        return value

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

    def read_record(self, name: str, dtype: np.dtype[Any]) -> StructArray:
        """Read what `get_record_state` returned: finite floats and non-negative integers."""
        group = self.read_group(name)
        values = tuple(
            group.read_float(field) if dtype[field].kind == "f" else group.read_int(field)
            for field in dtype.names or ()
        )
        return np.array([values], dtype)

    def read_records(self, name: str, dtype: np.dtype[Any], count: int | None) -> StructArray:
        """Read a structured array. Only its type and length are validated."""
        # The view restores the alignment flag of `dtype`, which is part of a kernel's signature.
        return self.read_array(name, dtype, (count,)).view(dtype)

    def read_finite_records(
        self, name: str, dtype: np.dtype[Any], count: int | None
    ) -> StructArray:
        """Read records of 8-byte fields, whose floats are finite and integers non-negative."""
        records = self.read_records(name, dtype, count)
        if len(records):
            is_float = _get_float_mask(dtype)
            words = records.view(np.int64).reshape(len(records), -1)
            is_count = (words >= 0) & (words <= _MAX_COUNT)
            is_valid = np.where(is_float, np.isfinite(words.view(np.float64)), is_count)
            self.require(is_valid.all(), name, "has a negative count or a non-finite number")
        return records


@functools.cache
def _get_float_mask(dtype: np.dtype[Any]) -> NDArray[np.bool_]:
    """Whether each 8-byte word of a record is a float."""
    record = np.zeros(1, dtype)
    record[0] = 1
    return np.asarray(record.view(np.int64) != 1)
