"""The scalar rules applied to Arrow columns: common forms in bulk, others per distinct value."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrrcf._typing import FloatArray
from streamrrcf.core.times import NO_TIME, Times, read_times
from streamrrcf.io import times
from streamrrcf.io.columns import DIGITS_TO_ONE, Column
from streamrrcf.io.numbers import PLAIN_NUMBER, SENTINELS
from streamrrcf.io.options import HEAD_ROW_COUNT


def map_distinct(function: Callable[[Any], float | None], array: pa.Array) -> FloatArray:
    """Call `function` once for each distinct value. Null and None become NaN."""
    encoded = array.dictionary_encode()
    results = np.array([*map(function, encoded.dictionary.to_pylist()), None], float)
    return results[np.asarray(encoded.indices.fill_null(-1))]


def add_cells(column: Column, array: pa.Array, locate: Callable[[int], str]) -> None:
    """Add cells to a column. Those that differ only in their digits are classified once."""
    is_temporal = pa.types.is_temporal(array.type)
    head = array[: HEAD_ROW_COUNT - len(column.head)]
    column.head += (head.cast(pa.string()) if is_temporal else head).to_pylist()
    if not pa.types.is_string(array.type):
        kind = "duration" if pa.types.is_duration(array.type) else "date"
        column.counts += {kind if is_temporal else "integer": len(array) - array.null_count}
        return
    array = _mask_missing(array, column).fill_null("")
    validity, offsets, data = array.buffers()
    buffers = [validity, offsets, pa.py_buffer(bytes(data or b"").translate(DIGITS_TO_ONE))]
    shapes = pa.Array.from_buffers(pa.string(), len(array), buffers, offset=array.offset)
    # A leading zero rules out a thousands separator.
    has_leading_zero = pc.or_(pc.starts_with(array, "0"), pc.starts_with(array, "-0"))
    codes = 2 * shapes.dictionary_encode().indices.to_numpy() + np.asarray(has_leading_zero)
    _, rows, counts = np.unique(codes, return_index=True, return_counts=True)
    for row, count in sorted(zip(rows.tolist(), counts.tolist(), strict=True)):
        column.add_cell(array[row].as_py(), locate(row), count)
    if "ambiguous" not in column.examples:
        return
    for pattern in times.DATE_ORDER_PATTERNS.values():
        if (row := pc.index(pc.match_substring_regex(array, f"^{pattern}"), True).as_py()) >= 0:
            column.add_cell(array[row].as_py(), locate(row), 0)


def parse_numbers(array: pa.Array, column: Column) -> FloatArray:
    """Convert cells to floats, with NaN for each that is missing or not a number."""
    missing = np.array([value for value in column.options.missing_values if type(value) is float])
    if pa.types.is_floating(array.type):
        with np.errstate(over="ignore"):
            missing = missing.astype(f"float{array.type.bit_width}")
    if pa.types.is_string(array.type):
        array, mark = _mask_missing(array, column), column.decimal_mark or "."
        is_plain = pc.match_substring_regex(array, f"^{PLAIN_NUMBER}$".replace(r"\.", f"[{mark}]"))
        plain = pc.if_else(is_plain, array, None) if is_plain.false_count else array
        numbers = _to_floats(pc.replace_substring(plain, ",", ".") if mark == "," else plain)
        if is_plain.false_count:
            others = map_distinct(column.parse_number, pc.if_else(is_plain, None, array))
            numbers = np.fmin(numbers, others)
    else:
        numbers = _to_floats(array)
    numbers[np.isin(numbers, missing)] = np.nan
    for sentinel in np.unique(numbers[np.isin(numbers, list(SENTINELS))]):
        column.parse_number(sentinel)  # logs a warning
    return numbers


def parse_datetimes(arrays: Sequence[pa.Array], template: str, order: str | None) -> Times:
    """Convert time columns, joined by `template`. An invalid time becomes NaN."""
    if len(arrays) == 1 and pa.types.is_temporal(arrays[0].type):
        return read_times(pa.chunked_array(arrays), len(arrays[0]))
    pairs: Any = zip(arrays, template.split("{}")[1:], strict=True)
    texts: list[Any] = [text for cells, mark in pairs for text in (cells.cast("string"), mark)]
    array = pc.binary_join_element_wise(*texts, "") if len(arrays) > 1 else texts[0]
    seconds, suffix = _parse_uniform_datetimes(array, order)
    if seconds is None:
        fields = pc.extract_regex(array, f"^{times.DATETIME_PATTERN}$")
        date, clock, fraction, suffix = fields.flatten()
        seconds = map_distinct(lambda text: times.parse_date(text, order), date)
        seconds += map_distinct(times.parse_clock, pc.binary_join_element_wise(clock, suffix, " "))
        microseconds = pc.utf8_slice_codeunits(pc.ascii_rpad(fraction, 6, "0"), 0, 6)
        seconds = (seconds * 1e6 + _to_floats(microseconds)) / 1e6
    zones = map_distinct(times.parse_zone, suffix)
    return Times(seconds, np.where(np.isnan(seconds), NO_TIME, zones))


def _parse_uniform_datetimes(array: pa.Array, order: str | None) -> tuple[Any, pa.Array]:
    """Return the seconds and zone suffixes if Arrow can parse every cell in the first's format."""
    first = array[0].as_py() or ""
    has_zone = re.search(r":.*[-+Z]", first)
    with contextlib.suppress(pa.ArrowInvalid):
        if order in ("dmy", "mdy") and (match := re.fullmatch(r"\d+([./])\d+\1\d{4} \S+", first)):
            date_format = match[1].join(f"%{letter}" for letter in order).replace("y", "Y")
            array = pc.strptime(array, f"{date_format} %H:%M:%S"[: 11 + 3 * first.count(":")], "us")
        array[:8].cast(timestamp := pa.timestamp("us", has_zone and "UTC"))  # fails early
        seconds = _to_floats(array.cast(timestamp).cast(pa.int64())) / 1e6
        if not np.any(seconds < 0):  # %Y would also accept a two-digit year
            return seconds, pc.utf8_slice_codeunits(array, -6) if has_zone else pa.array([""])
    return None, None


def _mask_missing(array: pa.Array, column: Column) -> pa.Array:
    words = [text.strip().lower() for text in column.options.missing]
    return (
        pc.if_else(pc.is_in(pc.utf8_lower(array), pa.array(words)), None, array) if words else array
    )


def _to_floats(array: pa.Array) -> FloatArray:
    return np.array(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
