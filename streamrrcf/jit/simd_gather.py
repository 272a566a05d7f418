"""Gathers and transposed sums, inside kernels. Like `simd`, this is plain LLVM."""

import functools
import itertools
from collections import namedtuple
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamrrcf.jit.simd import (
    FLOAT_LANES,
    FLOAT_VECTOR,
    LANES,
    WORD_LANES,
    WORD_VECTOR,
    emit_shuffle,
)

_QUAD = ir.VectorType(ir.IntType(32), 4)
_QUAD_BYTES = 16
_HALF = LANES // 2


def _emit_element_address(
    context: Any, builder: Any, numba_type: Any, array: Any, index: Any
) -> Any:
    """Emit the address of an element of the flattened array."""
    parts = context.make_array(numba_type)(context, builder, array)
    index = builder.zext(index, cgutils.intp_t)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, parts.nitems)
    return builder.gep(parts.data, [index])


def _gather(_: Any, array: Any, indices: Any) -> Any:
    """`array.flat[indices]`, for a contiguous float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = FLOAT_VECTOR(None)
        for lane in map(ir.IntType(32), range(LANES)):
            index = builder.extract_element(args[1], lane)
            value = builder.load(_emit_element_address(context, builder, array, args[0], index))
            values = builder.insert_element(values, value, lane)
        return values

    return FLOAT_LANES(array, WORD_LANES), generate


def _emit_halves(builder: Any, values: Any) -> list[Any]:
    """Emit the low and the high half of a vector."""
    count = values.type.count
    halves = range(count // 2), range(count // 2, count)
    return [emit_shuffle(builder, values, values, half) for half in halves]


def _permute(_: Any, values: Any, positions: Any) -> Any:
    """`values[positions]`, for positions below `LANES`."""

    # LLVM compiles a permutation of 8 lanes to one AVX2 instruction, but one of 16 to scalar code.
    def emit_half(builder: Any, tables: list[Any], indices: Any) -> Any:
        candidates = []
        within_table = builder.and_(indices, indices.type([_HALF - 1] * _HALF))
        for table in tables:
            permuted = table.type(None)
            for lane in map(ir.IntType(32), range(_HALF)):
                value = builder.extract_element(table, builder.extract_element(within_table, lane))
                permuted = builder.insert_element(permuted, value, lane)
            candidates.append(permuted)
        is_low = builder.icmp_signed("<", indices, indices.type([_HALF] * _HALF))
        return builder.select(is_low, *candidates)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        tables = _emit_halves(builder, args[0])
        low, high = (emit_half(builder, tables, half) for half in _emit_halves(builder, args[1]))
        return emit_shuffle(builder, low, high, range(LANES))

    return FLOAT_LANES(FLOAT_LANES, WORD_LANES), generate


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


def _gather_records(_: Any, records: Any, indices: Any, start: Any) -> Any:
    """`records[indices[start : start + LANES]]`, as one record whose fields are lanes.

    Reading 16 bytes at a time and transposing beats a gather per field. Unused reads are dropped.
    """
    result, locations = _get_leading_fields(records.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = []
        for lane in range(LANES):
            position = builder.add(args[2], args[2].type(lane))
            index = builder.load(
                _emit_element_address(context, builder, indices, args[1], position)
            )
            address = _emit_element_address(context, builder, records, args[0], index)
            addresses.append(builder.bitcast(address, _QUAD.as_pointer()))
        words = []
        for quad in map(ir.IntType(32), range(records.dtype.size // _QUAD_BYTES)):
            quads = [builder.load(builder.gep(offset, [quad]), align=4) for offset in addresses]
            words += _emit_transpose(builder, quads)

        def extract_field(offset: int, scalar: Any) -> Any:
            if scalar == types.float32:
                return builder.bitcast(words[offset // 4], FLOAT_VECTOR)
            shifted = builder.lshr(words[offset // 4], WORD_VECTOR([offset % 4 * 8] * LANES))
            return builder.and_(shifted, WORD_VECTOR([2**scalar.bitwidth - 1] * LANES))

        fields = []
        for numba_type, items in zip(result, locations, strict=True):
            values = [extract_field(*item) for item in items]
            fields.append(
                context.make_tuple(builder, numba_type, values) if values[1:] else values[0]
            )
        return context.make_tuple(builder, result, fields)

    return result(records, indices, types.intp), generate


def _emit_quad_sum(builder: Any, left: Any, right: Any, *patterns: tuple[int, ...]) -> Any:
    """Emit the sum of two shuffles of 8-lane vectors, each with one pattern for both halves."""
    orders = ([half + index for half in (0, 4) for index in pattern] for pattern in patterns)
    return builder.fadd(*(emit_shuffle(builder, left, right, order) for order in orders))


def _store_partial_sums(_: Any, table: Any, row: Any, first: Any, second: Any) -> Any:
    """Reduce `first` and `second` to 4 lanes each, into a row of a flat table 8 wide."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (builder.fadd(*_emit_halves(builder, values)) for values in args[2:])
        orders = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)
        sums = builder.fadd(*(emit_shuffle(builder, left, right, order) for order in orders))
        index = builder.mul(args[1], args[1].type(_HALF))
        address = _emit_element_address(context, builder, table, args[0], index)
        builder.store(sums, builder.bitcast(address, sums.type.as_pointer()), align=4)

    return types.void(table, types.intp, FLOAT_LANES, FLOAT_LANES), generate


def _finish_sums(_: Any, table: Any, start: Any) -> Any:
    """Both sums of each of the rows `start` to `start + LANES` from `store_partial_sums`.

    They equal those of `reduce_sum` to the last bit, at a third of the cost.
    """
    result = types.UniTuple(FLOAT_LANES, 2)
    row_pointer = ir.VectorType(ir.FloatType(), _HALF).as_pointer()

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = []
        for lane in range(LANES):
            index = builder.mul(builder.add(args[1], args[1].type(lane)), args[1].type(_HALF))
            address = _emit_element_address(context, builder, table, args[0], index)
            rows.append(builder.load(builder.bitcast(address, row_pointer), align=4))
        for patterns in ((0, 1, 8, 9), (2, 3, 10, 11)), ((0, 2, 8, 10), (1, 3, 9, 11)):
            pairs = itertools.batched(rows, 2, strict=True)
            rows = [_emit_quad_sum(builder, left, right, *patterns) for left, right in pairs]
        low, high = (emit_shuffle(builder, rows[i], rows[i + 1], range(LANES)) for i in (0, 2))
        orders = ([index for index in range(2 * LANES) if index & 4 == offset] for offset in (0, 4))
        sums = [emit_shuffle(builder, low, high, order) for order in orders]
        return context.make_tuple(builder, result, sums)

    return result(table, types.intp), generate


def _to_bit_mask(_: Any, condition: Any) -> Any:
    """An integer with bit `lane` set where the condition is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.icmp_unsigned("!=", args[0], WORD_VECTOR(None))
        return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), cgutils.intp_t)

    return types.intp(WORD_LANES), generate


to_bit_mask: Any = intrinsic(_to_bit_mask)
gather: Any = intrinsic(_gather)
permute: Any = intrinsic(_permute)
gather_records: Any = intrinsic(_gather_records)
store_partial_sums: Any = intrinsic(_store_partial_sums)
finish_sums: Any = intrinsic(_finish_sums)
