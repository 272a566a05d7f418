"""Access to the row pool from kernels.

A pool of float32 holds coordinates as they are. A pool of uint16 holds bfloat16, the high half of
each float32. Kernels compute in float32 either way.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamrrcf.jit.intrinsics import ANY, ArrayValue, define_intrinsic
from streamrrcf.jit.simd import (
    FLOAT_LANES,
    FLOAT_VECTOR,
    LANES,
    WORD,
    WORD_LANES,
    WORD_VECTOR,
    emit_shuffle,
)


def _emit_address(
    builder: Any, rows: ArrayValue, row: Any, column: Any, pointee: Any = None
) -> Any:
    stride = builder.extract_value(rows.fields.shape, 1)
    return rows.emit_address(builder.add(builder.mul(row, stride), column), pointee)


def _get_vector_type(builder: Any, array: ArrayValue, length: int = LANES) -> Any:
    return ir.VectorType(builder.context.get_data_type(array.dtype), length)


def _emit_decode(builder: Any, rows: ArrayValue, stored: Any) -> Any:
    """Emit the float32 form of a stored scalar or vector."""
    if rows.dtype == types.float32:
        return stored
    is_vector = isinstance(stored.type, ir.VectorType)
    shift = WORD_VECTOR([16] * LANES) if is_vector else WORD(16)
    bits = builder.shl(builder.zext(stored, shift.type), shift)
    return builder.bitcast(bits, FLOAT_VECTOR if is_vector else ir.FloatType())


@define_intrinsic(types.float32, ANY, types.intp, types.intp)
def read_coordinate(builder: Any, rows: ArrayValue, row: Any, column: Any) -> Any:
    """`rows[row, column]`."""
    return _emit_decode(builder, rows, builder.load(_emit_address(builder, rows, row, column)))


@define_intrinsic(FLOAT_LANES, ANY, types.intp, types.intp)
def load_row(builder: Any, rows: ArrayValue, row: Any, start: Any) -> Any:
    """`rows[row, start : start + LANES]`. Lanes past the row's end come from the next rows."""
    address = _emit_address(builder, rows, row, start, _get_vector_type(builder, rows))
    return _emit_decode(builder, rows, builder.load(address, align=2))


@define_intrinsic(FLOAT_LANES, FLOAT_LANES, FLOAT_LANES, types.intp)
def merge_lanes(builder: Any, new: Any, old: Any, count: Any) -> Any:
    """The first `count` lanes of `new` and the rest of `old`, for a `count` from 0 to `LANES`.

    The mask comes from a table. Otherwise LLVM turns storing the result into a masked store, which
    takes about 40 cycles on AMD processors.
    """
    bits = ir.ArrayType(WORD, 2 * LANES)([-1] * LANES + [0] * LANES)
    table = builder.context.insert_unique_const(builder.module, "lane_masks", bits)
    address = builder.gep(table, [WORD(0), builder.sub(count.type(LANES), count)])
    mask = builder.load(builder.bitcast(address, WORD_VECTOR.as_pointer()), align=4)
    new_bits, old_bits = builder.bitcast(new, WORD_VECTOR), builder.bitcast(old, WORD_VECTOR)
    changes = builder.and_(builder.xor(new_bits, old_bits), mask)
    return builder.bitcast(builder.xor(old_bits, changes), FLOAT_VECTOR)


@define_intrinsic(types.void, ANY, types.intp, types.intp, FLOAT_LANES)
def store_row(builder: Any, rows: ArrayValue, row: Any, start: Any, values: Any) -> None:
    """Write all lanes to `rows[row, start:]`, including those past the row's end."""
    if rows.dtype != types.float32:
        bits = builder.lshr(builder.bitcast(values, WORD_VECTOR), WORD_VECTOR([16] * LANES))
        values = builder.trunc(bits, _get_vector_type(builder, rows))
    builder.store(values, _emit_address(builder, rows, row, start, values.type), align=2)


@define_intrinsic(FLOAT_LANES, ANY, FLOAT_LANES)
def truncate_lanes(builder: Any, rows: ArrayValue, values: Any) -> Any:
    """`values` as `rows` would store them."""
    mask = WORD_VECTOR([-1 << (32 - rows.dtype.bitwidth)] * LANES)
    return builder.bitcast(builder.and_(builder.bitcast(values, WORD_VECTOR), mask), FLOAT_VECTOR)


@define_intrinsic(types.void, ANY, types.intp, ANY, ANY)
def store_offsets(
    builder: Any, offsets: ArrayValue, position: Any, rows: ArrayValue, indices: ArrayValue
) -> None:
    """`offsets[n * position :][:n] = indices * rows.shape[1]`, for a record field of n indices."""
    count = indices.numba_type.nitems
    words, stored = ir.VectorType(WORD, count), _get_vector_type(builder, indices, count)
    values = builder.load(builder.bitcast(indices.fields.data, stored.as_pointer()), align=2)
    stride = builder.trunc(builder.extract_value(rows.fields.shape, 1), WORD)
    strides = builder.insert_element(words(None), stride, WORD(0))
    strides = emit_shuffle(builder, strides, strides, [0] * count)
    address = builder.gep(builder.bitcast(offsets.fields.data, words.as_pointer()), [position])
    builder.store(builder.mul(builder.zext(values, words), strides), address, align=4)


@define_intrinsic(FLOAT_LANES, ANY, ANY, types.intp, WORD_LANES)
def gather_coordinates(
    builder: Any, rows: ArrayValue, row_indices: ArrayValue, start: Any, columns: Any
) -> Any:
    """`rows[row_indices[start : start + LANES], columns]`."""
    stored = _get_vector_type(builder, rows)(None)
    for lane in range(LANES):
        row = builder.load(row_indices.emit_address(builder.add(start, start.type(lane))))
        column = builder.extract_element(columns, WORD(lane))
        row, column = builder.zext(row, cgutils.intp_t), builder.zext(column, cgutils.intp_t)
        value = builder.load(_emit_address(builder, rows, row, column))
        stored = builder.insert_element(stored, value, WORD(lane))
    return _emit_decode(builder, rows, stored)


@define_intrinsic(types.void, ANY, types.intp)
def prefetch(builder: Any, array: ArrayValue, offset: Any) -> None:
    """Start loading `array.flat[offset]` into the cache. Any offset is harmless."""
    address = array.emit_address(offset, ir.IntType(8), is_checked=False)
    options = map(WORD, (0, 3, 1))  # for reading, into all levels, as data
    function_type = ir.FunctionType(ir.VoidType(), [address.type, WORD, WORD, WORD])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, *options])
