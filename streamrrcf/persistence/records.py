"""Record types. One declaration gives the dtype, the initial array, the saved form and the ranges.

Records are saved by field name. On loading, an absent field gets its initial value, and an unknown
or invalid one raises `StateError`. Kernels check no bounds, so every index needs its range.

Examples
--------
>>> from math import inf
>>> STATE = Record(mean=Float(), longest_run=Float(0, inf, initial=inf))
>>> MODEL = Record(index=Int(0, 7), states=STATE[8], history=Float(dtype=np.float32)[2, 64])
>>> models = MODEL.create(3, index=5)
>>> MODEL.load(StateReader({"models": MODEL.get_state(models)}), "models", 3)["index"].tolist()
[5, 5, 5]
"""

import copy
import functools
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from streamrrcf._typing import IntArray, StructArray
from streamrrcf.persistence.layout import format_layout, pack_records, parse_layout, unpack_records
from streamrrcf.persistence.state_reader import MAX_COUNT, State, StateError, StateReader


class Field:
    """The type of a record's field. `field[n]` or `field[n, m]` is a fixed-shape array of it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    def __getitem__(self, shape: int | tuple[int, ...]) -> Self:
        array = copy.copy(self)
        array.shape = shape if isinstance(shape, tuple) else (shape,)
        return array


class Number(Field):
    """A number in the closed range from `low` to `high`. NaN is never valid."""

    def __init__(self, dtype: DTypeLike, low: float, high: float, initial: float) -> None:
        self.dtype, self.low, self.high, self.initial = np.dtype(dtype), low, high, initial
        self._kinds = "fiu" if self.dtype.kind == "f" else "iu"
        self.validate(initial, "the initial value")

    def validate(self, saved: Any, path: str) -> None:
        """Raise StateError unless `saved` is a valid number, or an array of them."""
        values = np.asarray(saved)
        if values.dtype.kind not in self._kinds:
            raise StateError(f"{path} must have the type {self.dtype}, got {saved!r:.60}")
        values = values.astype(np.float64) if values.dtype.kind == "f" else values
        invalid = values[~((values >= self.low) & (values <= self.high))]
        if invalid.size:
            raise StateError(f"{path} must be in [{self.low}, {self.high}], got {invalid[0]}")


class Float(Number):
    """A float. It is finite unless `low` or `high` is infinite."""

    def __init__(
        self,
        low: float | None = None,
        high: float | None = None,
        *,
        initial: float = 0.0,
        dtype: Any = np.float64,
    ) -> None:
        limit = float(np.finfo(dtype).max)
        low, high = -limit if low is None else low, limit if high is None else high
        super().__init__(dtype, low, high, initial)


class Int(Number):
    """An integer. The default range is that of a count."""

    def __init__(
        self, low: int = 0, high: int = MAX_COUNT, *, initial: int = 0, dtype: Any = np.int64
    ) -> None:
        super().__init__(dtype, low, min(high, np.iinfo(dtype).max), initial)


class Flag(Int):
    """An integer that is 0 or 1."""

    def __init__(self, *, initial: int = 0, dtype: Any = np.int64) -> None:
        super().__init__(0, 1, initial=initial, dtype=dtype)


class Record(Field):
    """Named fields, aligned as in C. A record can be a field of another."""

    def __init__(self, **fields: Number | Record) -> None:
        self.fields = fields
        types = [(name, field.dtype, field.shape) for name, field in fields.items()]
        self.dtype = np.dtype(types, align=True)
        self._layout = format_layout(self.dtype)
        # The fields of a flat record, which is saved as a dict. Empty for other records.
        scalars = {k: v for k, v in fields.items() if isinstance(v, Number) and not v.shape}
        self._scalars = scalars if len(scalars) == len(fields) else {}

    def create(self, shape: int | tuple[int, ...] = 1, /, **values: Any) -> StructArray:
        """Return records with their initial values, except for the fields in `values`."""
        records = np.zeros(shape, self.dtype)
        if self._initial_bytes is not None:
            self._view_bytes(records)[:] = self._initial_bytes
        for name, value in values.items():
            records[name] = value
        return records

    def select(self, records: StructArray, retained: IntArray, count: int) -> StructArray:
        """Return `count` records: copies of the `retained` ones, and then new ones."""
        selected = self.create(count)
        self._view_bytes(selected)[: len(retained)] = self._view_bytes(records)[retained]
        return selected

    def get_state(self, records: StructArray) -> State:
        """Return the saved form of a 1-D array of these records."""
        if self._scalars and len(records) == 1:
            return dict(zip(self._scalars, records.item(), strict=True))
        return pack_records(records, self._layout)

    def load(self, reader: StateReader, name: str, count: int | None = 1) -> StructArray:
        """Validate and return the `count` records that were saved as `name`. None is any count."""
        group = reader.read_group(name)
        if self._scalars and not isinstance(group.fields.get("layout"), str):
            records = self._load_scalars(group.fields, group.path)
        elif (layout := group.read_value("layout", str)) == self._layout:
            records = unpack_records(group, self.dtype)
            if not self._are_in_range(records):  # only this slower pass can name the field
                self._copy_fields(records, records, group.path)
        else:
            saved = unpack_records(group, parse_layout(layout))
            records = self.create(len(saved))
            self._copy_fields(saved, records, group.path)
        reader.require(count in (None, len(records)), name, f"must have {count} records")
        return records

    def create_unpacker(self, *names: str) -> Callable[[StructArray], tuple[Any, ...]]:
        """Return a fast reader of a first record's scalar fields, named in declaration order."""
        codes = ""
        for name in names:
            padding = self.dtype.fields[name][1] - struct.calcsize(codes)  # type: ignore[index]
            codes += f"{padding}x{self.dtype[name].char}"
        return struct.Struct(codes).unpack_from

    def _load_scalars(self, saved: Mapping[str, Any], path: str) -> StructArray:
        for name, value in saved.items():
            field = self._get_field(name, path)
            assert isinstance(field, Number)
            if type(value) is not type(field.initial) or not field.low <= value <= field.high:
                field.validate(value if np.isscalar(value) else repr(value), f"{path}.{name}")
        values = [saved.get(name, field.initial) for name, field in self._scalars.items()]
        return np.array([tuple(values)], self.dtype)

    def _copy_fields(self, saved: StructArray, records: StructArray, path: str) -> None:
        if not saved.dtype.names:
            raise StateError(f"{path} must be a record, got {saved.dtype}")
        for name in saved.dtype.names:
            field, shape = self._get_field(name, path), saved.dtype[name].shape
            if shape != field.shape:
                raise StateError(f"{path}.{name} must have the shape {field.shape}, got {shape}")
            if isinstance(field, Record):
                field._copy_fields(saved[name], records[name], f"{path}.{name}")
            else:
                field.validate(saved[name], f"{path}.{name}")
                records[name] = saved[name]

    def _get_field(self, name: str, path: str) -> Number | Record:
        if name not in self.fields:
            raise StateError(f"{path}.{name} is an unknown field")
        return self.fields[name]

    def _are_in_range(self, records: StructArray) -> bool:
        for dtype, indices, low, high, is_other_type in self._ranges:
            values = self._view_bytes(records).view(dtype)[:, indices]
            if not ((values >= low) & (values <= high) | is_other_type).all():
                return False
        return True

    @functools.cached_property
    def _ranges(self) -> list[tuple[Any, ...]]:
        """For each number type: its indices in a record viewed as that type, and their ranges."""
        lows, highs = self._fill(lambda field: field.low), self._fill(lambda field: field.high)
        ranges = []
        for dtype in {field.dtype for field, _ in self._walk(self.create())}:
            mask = self._fill(lambda field, dtype=dtype: field.dtype == dtype).view(dtype) != 0
            # Comparing every number is faster than selecting most of them.
            indices: Any = slice(None) if mask.mean() > 0.25 else np.flatnonzero(mask)
            low, high = lows.view(dtype)[indices], highs.view(dtype)[indices]
            ranges.append((dtype, indices, low, high, ~mask[indices]))
        return ranges

    @functools.cached_property
    def _initial_bytes(self) -> np.ndarray | None:
        """None if all are zero: the system then allocates a large record's pages on first use."""
        initial = self._fill(lambda field: field.initial)
        return initial if initial.any() else None

    def _fill(self, get_value: Callable[..., float]) -> np.ndarray:
        """Return the bytes of a record in which each number is `get_value` of its field."""
        record = np.zeros(1, self.dtype)
        for field, values in self._walk(record):
            values[...] = get_value(field)
        return record.view(np.uint8)

    def _walk(self, records: StructArray) -> Iterator[tuple[Number, np.ndarray]]:
        for name, field in self.fields.items():
            if isinstance(field, Record):
                yield from field._walk(records[name])
            else:
                yield field, records[name]

    def _view_bytes(self, records: StructArray) -> np.ndarray:
        """Return one row per record. numpy is slow to copy structured types."""
        return np.ndarray((records.size, self.dtype.itemsize), np.uint8, records)
