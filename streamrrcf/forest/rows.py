"""Access to the row pool from kernels.

A pool of float32 holds coordinates as they are. A pool of uint16 holds bfloat16, the high half of
each float32. Kernels compute in float32 either way.
"""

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

_WORD = ir.IntType(32)


def _emit_address(context: Any, builder: Any, rows: Any, args: Any) -> Any:
    """Emit the address of `rows[row, column]`, given those three as `args`."""
    array = context.make_array(rows)(context, builder, args[0])
    offset = builder.add(builder.mul(args[1], builder.extract_value(array.shape, 1)), args[2])
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, offset, array.nitems)
    return builder.gep(array.data, [offset])


def _emit_lanes_address(context: Any, builder: Any, rows: Any, args: Any) -> Any:
    vector = ir.VectorType(context.get_data_type(rows.dtype), LANES)
    return builder.bitcast(_emit_address(context, builder, rows, args), vector.as_pointer())


def _emit_decode(builder: Any, rows: Any, stored: Any) -> Any:
    """Emit the float32 form of a stored scalar or vector."""
    if rows.dtype == types.float32:
        return stored
    is_vector = isinstance(stored.type, ir.VectorType)
    shift = WORD_VECTOR([16] * LANES) if is_vector else _WORD(16)
    bits = builder.shl(builder.zext(stored, shift.type), shift)
    return builder.bitcast(bits, FLOAT_VECTOR if is_vector else ir.FloatType())


def _read_coordinate(_: Any, rows: Any, row: Any, column: Any) -> Any:
    """`rows[row, column]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_emit_address(context, builder, rows, args))
        return _emit_decode(builder, rows, stored)

    return types.float32(rows, types.intp, types.intp), generate


def _load_row(_: Any, rows: Any, row: Any, start: Any) -> Any:
    """`rows[row, start : start + LANES]`. Lanes past the row's end come from the next rows."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_emit_lanes_address(context, builder, rows, args), align=2)
        return _emit_decode(builder, rows, stored)

    return FLOAT_LANES(rows, types.intp, types.intp), generate


def _merge_lanes(_: Any, new: Any, old: Any, count: Any) -> Any:
    """The first `count` lanes of `new` and the rest of `old`, for a `count` from 0 to `LANES`.

    The mask comes from a table. Otherwise LLVM turns storing the result into a masked store, which
    takes about 40 cycles on AMD processors.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.ArrayType(_WORD, 2 * LANES)([-1] * LANES + [0] * LANES)
        table = context.insert_unique_const(builder.module, "lane_masks", bits)
        address = builder.gep(table, [_WORD(0), builder.sub(args[2].type(LANES), args[2])])
        mask = builder.load(builder.bitcast(address, WORD_VECTOR.as_pointer()), align=4)
        new_bits, old_bits = (builder.bitcast(values, WORD_VECTOR) for values in args[:2])
        changes = builder.and_(builder.xor(new_bits, old_bits), mask)
        return builder.bitcast(builder.xor(old_bits, changes), FLOAT_VECTOR)

    return FLOAT_LANES(FLOAT_LANES, FLOAT_LANES, types.intp), generate


def _store_row(_: Any, rows: Any, row: Any, start: Any, values: Any) -> Any:
    """Write all lanes to `rows[row, start:]`, including those past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = args[3]
        if rows.dtype != types.float32:
            bits = builder.lshr(builder.bitcast(stored, WORD_VECTOR), WORD_VECTOR([16] * LANES))
            stored = builder.trunc(bits, ir.VectorType(ir.IntType(16), LANES))
        builder.store(stored, _emit_lanes_address(context, builder, rows, args), align=2)

    return types.void(rows, types.intp, types.intp, FLOAT_LANES), generate


def _truncate_lanes(_: Any, rows: Any, values: Any) -> Any:
    """`values` as `rows` would store them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = WORD_VECTOR([-1 << (32 - rows.dtype.bitwidth)] * LANES)
        bits = builder.and_(builder.bitcast(args[1], WORD_VECTOR), mask)
        return builder.bitcast(bits, FLOAT_VECTOR)

    return FLOAT_LANES(rows, FLOAT_LANES), generate


def _store_offsets(_: Any, offsets: Any, position: Any, rows: Any, indices: Any) -> Any:
    """`offsets[n * position :][:n] = indices * rows.shape[1]`, for a record field of n indices."""
    words = ir.VectorType(_WORD, indices.nitems)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, pool, source = (
            context.make_array(signature.args[index])(context, builder, args[index])
            for index in (0, 2, 3)
        )
        stored = ir.VectorType(context.get_data_type(indices.dtype), indices.nitems)
        values = builder.load(builder.bitcast(source.data, stored.as_pointer()), align=2)
        stride = builder.trunc(builder.extract_value(pool.shape, 1), _WORD)
        strides = builder.insert_element(words(None), stride, _WORD(0))
        strides = emit_shuffle(builder, strides, strides, [0] * indices.nitems)
        address = builder.gep(builder.bitcast(target.data, words.as_pointer()), [args[1]])
        builder.store(builder.mul(builder.zext(values, words), strides), address, align=4)

    return types.void(offsets, types.intp, rows, indices), generate


def _gather_coordinates(_: Any, rows: Any, row_indices: Any, start: Any, columns: Any) -> Any:
    """`rows[row_indices[start : start + LANES], columns]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        indices = context.make_array(row_indices)(context, builder, args[1]).data
        stored = ir.VectorType(context.get_data_type(rows.dtype), LANES)(None)
        for lane in range(LANES):
            row = builder.load(builder.gep(indices, [builder.add(args[2], args[2].type(lane))]))
            column = builder.extract_element(args[3], _WORD(lane))
            location = [builder.zext(index, cgutils.intp_t) for index in (row, column)]
            value = builder.load(_emit_address(context, builder, rows, [args[0], *location]))
            stored = builder.insert_element(stored, value, _WORD(lane))
        return _emit_decode(builder, rows, stored)

    return FLOAT_LANES(rows, row_indices, types.intp, WORD_LANES), generate


gather_coordinates: Any = intrinsic(_gather_coordinates)
store_offsets: Any = intrinsic(_store_offsets)
read_coordinate: Any = intrinsic(_read_coordinate)
load_row: Any = intrinsic(_load_row)
merge_lanes: Any = intrinsic(_merge_lanes)
store_row: Any = intrinsic(_store_row)
truncate_lanes: Any = intrinsic(_truncate_lanes)


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading `array.flat[offset]` into the cache. Any offset is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        options = [_WORD(value) for value in (0, 3, 1)]  # for reading, into all levels, as data
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _WORD, _WORD, _WORD])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return types.void(array, types.intp), generate


prefetch: Any = intrinsic(_prefetch)
