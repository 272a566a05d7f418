"""The saved form of a structured array: its layout as text, and its bytes without the zero pages.

A layout lists the fields in order, aligned as in C. A field is float64 unless it states a type.

Examples
--------
>>> parse_layout("count:i8 states[8]{mean peaks[2,32]:f4}")["states"].base.names
('mean', 'peaks')
"""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamrrcf._typing import StructArray
from streamrrcf.persistence.state_reader import State, StateReader

PAGE_BYTES = 128

_TOKEN = re.compile(r"(\w+)(?:\[([\d,]+)\])?(?::([fiu][1248])|(\{))?|\}")


@functools.lru_cache(256)
def format_layout(dtype: np.dtype[Any]) -> str:
    """Return the layout of a structured type."""
    fields = []
    for name in dtype.names or ():
        base, shape = dtype[name].base, ",".join(map(str, dtype[name].shape))
        suffix = f"{{{format_layout(base)}}}" if base.names else f":{base.str[1:]}"
        fields.append(name + (shape and f"[{shape}]") + suffix.removesuffix(":f8"))
    return " ".join(fields)


@functools.lru_cache(256)
def parse_layout(layout: str) -> np.dtype[Any]:
    """The inverse of `format_layout`."""
    dtype = _parse_fields(_TOKEN.finditer(layout))
    if format_layout(dtype) != layout:
        raise ValueError(f"{layout!r:.60} is not a record layout")
    return dtype


def _parse_fields(tokens: Iterator[re.Match[str]]) -> np.dtype[Any]:
    fields = []
    while (token := next(tokens, None)) and token[0] != "}":
        name, shape, type_code, opening_brace = token.groups("")
        base = _parse_fields(tokens) if opening_brace else np.dtype(type_code or "f8")
        fields.append((name, base, tuple(map(int, re.findall(r"\d+", shape)))))
    return np.dtype(fields, align=True)


def pack_records(records: StructArray, layout: str) -> State:
    """Return the saved form. Its data is one bit per page, followed by the non-zero pages."""
    pages = np.zeros((math.ceil(records.nbytes / PAGE_BYTES), PAGE_BYTES), np.uint8)
    pages.ravel()[: records.nbytes] = np.frombuffer(np.ascontiguousarray(records), np.uint8)
    is_used = pages.view(np.int64).any(axis=1)
    data = np.concatenate((np.packbits(is_used), pages.compress(is_used, axis=0).ravel()))
    return {"layout": layout, "count": len(records), "data": data}


def unpack_records(reader: StateReader, dtype: np.dtype[Any]) -> StructArray:
    """The inverse of `pack_records`. `dtype` must have the saved layout."""
    data, size = reader.read_array("data", np.uint8, (None,)), reader.read_int("count")
    size *= dtype.itemsize
    page_count = math.ceil(size / PAGE_BYTES)
    mask_size = math.ceil(page_count / 8)
    reader.require(len(data) >= mask_size, "data", "is shorter than its page mask")
    is_used = np.unpackbits(data[:mask_size], count=page_count).view(bool)
    expected_size = mask_size + PAGE_BYTES * np.count_nonzero(is_used)
    reader.require(len(data) == expected_size, "data", f"must have {expected_size} bytes")
    pages = np.zeros((page_count, PAGE_BYTES), np.uint8)
    pages[is_used] = data[mask_size:].reshape(-1, PAGE_BYTES)
    return pages.ravel()[:size].view(dtype)
