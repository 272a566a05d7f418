"""Gathers and transposed sums, inside kernels. Like `simd`, this is plain LLVM."""

import functools
import itertools
from collections import namedtuple
from typing import Any

from llvmlite import ir
from numba import types

from streamrrcf.jit.intrinsics import ANY, ArrayValue, define_intrinsic
from streamrrcf.jit.simd import (
    FLOAT_LANES,
    FLOAT_VECTOR,
    LANES,
    WORD,
    WORD_LANES,
    WORD_VECTOR,
    emit_halves,
    emit_shuffle,
)

_QUAD = ir.VectorType(WORD, 4)
_QUAD_BYTES = 16
_HALF = LANES // 2
_HALF_VECTOR = ir.VectorType(ir.FloatType(), _HALF)


@define_intrinsic(FLOAT_LANES, ANY, WORD_LANES)
def gather(builder: Any, array: ArrayValue, indices: Any) -> Any:
    """`array.flat[indices]`, for a contiguous float32 array."""
    values = FLOAT_VECTOR(None)
    for lane in map(WORD, range(LANES)):
        value = builder.load(array.emit_address(builder.extract_element(indices, lane)))
        values = builder.insert_element(values, value, lane)
    return values


@define_intrinsic(FLOAT_LANES, FLOAT_LANES, WORD_LANES)
def permute(builder: Any, values: Any, positions: Any) -> Any:
    """`values[positions]`, for positions below `LANES`."""
    # LLVM compiles a permutation of 8 lanes to one AVX2 instruction, but one of 16 to scalar code.
    tables, halves = emit_halves(builder, values), []
    for indices in emit_halves(builder, positions):
        candidates = []
        within_table = builder.and_(indices, indices.type([_HALF - 1] * _HALF))
        for table in tables:
            permuted = table.type(None)
            for lane in map(WORD, range(_HALF)):
                value = builder.extract_element(table, builder.extract_element(within_table, lane))
                permuted = builder.insert_element(permuted, value, lane)
            candidates.append(permuted)
        is_low = builder.icmp_signed("<", indices, indices.type([_HALF] * _HALF))
        halves.append(builder.select(is_low, *candidates))
    return emit_shuffle(builder, halves[0], halves[1], range(LANES))


def _emit_transpose(builder: Any, quads: list[Any]) -> list[Any]:
    """Emit the transposition of sixteen vectors of 4 into four of 16."""

    def concatenate(parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        return emit_shuffle(
            builder, concatenate(parts[:half]), concatenate(parts[half:]), range(8 * half)
        )

    def interleave(left: Any, right: Any, pattern: tuple[int, ...]) -> Any:
        return emit_shuffle(
            builder, left, right, (offset + i for offset in range(0, LANES, 4) for i in pattern)
        )

    # No shuffle crosses a 128-bit boundary, which makes each one instruction everywhere.
    a, b, c, d = (concatenate(quads[start::4]) for start in range(4))
    return [
        interleave(interleave(a, b, inner), interleave(c, d, inner), outer)
        for inner in ((0, 16, 1, 17), (2, 18, 3, 19))
        for outer in ((0, 1, 16, 17), (2, 3, 18, 19))
    ]


@functools.cache
def _get_leading_fields(record: Any) -> tuple[Any, list[list[tuple[int, Any]]]]:
    """The tuple type for the fields in the record's whole quads, and each one's (offset, type)."""
    names, numba_types, locations = [], [], []
    for name, numba_type in record.members:
        nested = isinstance(numba_type, types.NestedArray)
        scalar, count = (numba_type.dtype, numba_type.nitems) if nested else (numba_type, 1)
        start, size = record.offset(name), scalar.bitwidth // 8
        if start + count * size <= record.size // _QUAD_BYTES * _QUAD_BYTES:
            lanes = FLOAT_LANES if scalar == types.float32 else WORD_LANES
            names.append(name)
            numba_types.append(types.UniTuple(lanes, count) if nested else lanes)
            locations.append([(start + item * size, scalar) for item in range(count)])
    return types.NamedTuple(numba_types, namedtuple("Gathered", names)), locations


@define_intrinsic(lambda records, *_: _get_leading_fields(records.dtype)[0], ANY, ANY, types.intp)
def gather_records(builder: Any, records: ArrayValue, indices: ArrayValue, start: Any) -> Any:
    """`records[indices[start : start + LANES]]`, as one record whose fields are lanes.

    Reading 16 bytes at a time and transposing beats a gather per field. Unused reads are dropped.
    """
    result, locations = _get_leading_fields(records.dtype)
    addresses = []
    for lane in range(LANES):
        index = builder.load(indices.emit_address(builder.add(start, start.type(lane))))
        addresses.append(records.emit_address(index, _QUAD))
    words = []
    for quad in map(WORD, range(records.dtype.size // _QUAD_BYTES)):
        quads = [builder.load(builder.gep(offset, [quad]), align=4) for offset in addresses]
        words += _emit_transpose(builder, quads)

    def extract_field(offset: int, scalar: Any) -> Any:
        if scalar == types.float32:
            return builder.bitcast(words[offset // 4], FLOAT_VECTOR)
        shifted = builder.lshr(words[offset // 4], WORD_VECTOR([offset % 4 * 8] * LANES))
        return builder.and_(shifted, WORD_VECTOR([2**scalar.bitwidth - 1] * LANES))

    make_tuple, fields = builder.context.make_tuple, []
    for numba_type, items in zip(result, locations, strict=True):
        values = [extract_field(*item) for item in items]
        fields.append(make_tuple(builder, numba_type, values) if values[1:] else values[0])
    return make_tuple(builder, result, fields)


def _emit_quad_sum(builder: Any, left: Any, right: Any, *patterns: tuple[int, ...]) -> Any:
    """Emit the sum of two shuffles of 8-lane vectors, each with one pattern for both halves."""
    orders = ([half + index for half in (0, 4) for index in pattern] for pattern in patterns)
    return builder.fadd(*(emit_shuffle(builder, left, right, order) for order in orders))


@define_intrinsic(types.void, ANY, types.intp, FLOAT_LANES, FLOAT_LANES)
def store_partial_sums(builder: Any, table: ArrayValue, row: Any, first: Any, second: Any) -> None:
    """Reduce `first` and `second` to 4 lanes each, into a row of a flat table 8 wide."""
    left, right = (builder.fadd(*emit_halves(builder, values)) for values in (first, second))
    orders = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)
    sums = builder.fadd(*(emit_shuffle(builder, left, right, order) for order in orders))
    builder.store(sums, table.emit_address(builder.mul(row, row.type(_HALF)), sums.type), align=4)


@define_intrinsic(types.UniTuple(FLOAT_LANES, 2), ANY, types.intp)
def finish_sums(builder: Any, table: ArrayValue, start: Any) -> Any:
    """Both sums of each of the rows `start` to `start + LANES` from `store_partial_sums`.

    They equal those of `reduce_sum` to the last bit, at a third of the cost.
    """
    rows = []
    for lane in range(LANES):
        index = builder.mul(builder.add(start, start.type(lane)), start.type(_HALF))
        rows.append(builder.load(table.emit_address(index, _HALF_VECTOR), align=4))
    for patterns in ((0, 1, 8, 9), (2, 3, 10, 11)), ((0, 2, 8, 10), (1, 3, 9, 11)):
        pairs = itertools.batched(rows, 2, strict=True)
        rows = [_emit_quad_sum(builder, left, right, *patterns) for left, right in pairs]
    low, high = (emit_shuffle(builder, rows[i], rows[i + 1], range(LANES)) for i in (0, 2))
    orders = ([index for index in range(2 * LANES) if index & 4 == offset] for offset in (0, 4))
    sums = [emit_shuffle(builder, low, high, order) for order in orders]
    return builder.context.make_tuple(builder, builder.result_type, sums)
