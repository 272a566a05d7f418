"""Sixteen float32 or uint32 values handled as one, inside kernels.

LLVM leaves short loops of unknown length scalar, and will not reorder a float sum or minimum.
These operations are plain LLVM vectors, so they give the same bits on every processor.

Operators work lane by lane, and a scalar is broadcast. Comparisons give 1 or 0.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from streamrrcf.jit.intrinsics import ANY, ArrayValue, define_intrinsic

LANES = 16

WORD = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
WORD_VECTOR = ir.VectorType(WORD, LANES)
_Combine = Callable[[Any, Any, Any], Any]


class LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.vector = {types.float32: FLOAT_VECTOR, types.uint32: WORD_VECTOR}[dtype]
        super().__init__(f"Lanes({dtype})")


FLOAT_LANES, WORD_LANES = LanesType(types.float32), LanesType(types.uint32)
register_model(LanesType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, numba_type.vector)
)


def allocate_aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """An array that starts on a cache line. Lanes that straddle two lines are slower to read."""
    size, line = count * np.dtype(dtype).itemsize, 64
    memory = np.zeros(size + line, np.uint8)
    return memory[-memory.ctypes.data % line :][:size].view(dtype)


def emit_shuffle(builder: Any, left: Any, right: Any, order: Iterable[int]) -> Any:
    """Emit the vector of these elements of `left` followed by `right`."""
    positions = list(order)
    return builder.shuffle_vector(left, right, ir.VectorType(WORD, len(positions))(positions))


def emit_halves(builder: Any, values: Any) -> list[Any]:
    """Emit the low and the high half of a vector."""
    count = values.type.count
    halves = range(count // 2), range(count // 2, count)
    return [emit_shuffle(builder, values, values, half) for half in halves]


def _emit_broadcast(builder: Any, value: Any) -> Any:
    scalar_vector = builder.insert_element(ir.VectorType(value.type, 1)(None), value, WORD(0))
    return emit_shuffle(builder, scalar_vector, scalar_vector, [0] * LANES)


def _emit_bit_mask(builder: Any, condition: Any) -> Any:
    mask = builder.icmp_unsigned("!=", condition, WORD_VECTOR(None))
    return builder.bitcast(mask, ir.IntType(LANES))


@define_intrinsic(lambda array, _: LanesType(array.dtype), ANY, types.intp)
def load(builder: Any, array: ArrayValue, start: Any) -> Any:
    """`array[start : start + LANES]`. The memory must exist, even past the array's end."""
    vector = builder.result_type.vector
    return builder.load(array.emit_address(start, vector, is_checked=False), align=4, typ=vector)


@define_intrinsic(types.void, ANY, types.intp, ANY)
def store_all(builder: Any, array: ArrayValue, start: Any, values: Any) -> None:
    """Write all lanes to `array[start:]`. All must fit."""
    array.check_bounds(builder.add(start, start.type(LANES - 1)))
    address = array.emit_address(start, LanesType(array.dtype).vector, is_checked=False)
    builder.store(values, address, align=4)


@define_intrinsic(FLOAT_LANES, types.float32)
def broadcast(builder: Any, value: Any) -> Any:
    """The value in every lane."""
    return _emit_broadcast(builder, value)


@define_intrinsic(FLOAT_LANES, WORD_LANES)
def convert_to_floats(builder: Any, words: Any) -> Any:
    """Integers below 2**31 as floats."""
    return builder.sitofp(words, FLOAT_VECTOR)


@define_intrinsic(lambda values, _: values, ANY, types.intp)
def keep_first(builder: Any, values: Any, count: Any) -> Any:
    """The first `count` lanes, and zeros in the rest."""
    limit = _emit_broadcast(builder, builder.trunc(count, WORD))
    mask = builder.icmp_signed("<", WORD_VECTOR(list(range(LANES))), limit)
    return builder.select(mask, values, values.type(None))


@define_intrinsic(lambda _, if_true, if_false: if_true, WORD_LANES, ANY, ANY)
def where(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true` in the lanes where the condition is not 0."""
    mask = builder.icmp_unsigned("!=", condition, WORD_VECTOR(None))
    return builder.select(mask, if_true, if_false)


@define_intrinsic(types.boolean, WORD_LANES)
def any_lane(builder: Any, condition: Any) -> Any:
    """Whether some lane is not 0."""
    return builder.icmp_unsigned("!=", _emit_bit_mask(builder, condition), ir.IntType(LANES)(0))


@define_intrinsic(types.intp, WORD_LANES)
def to_bit_mask(builder: Any, condition: Any) -> Any:
    """An integer with bit `lane` set where the condition is not 0."""
    return builder.zext(_emit_bit_mask(builder, condition), cgutils.intp_t)


def _define_reduction(combine: _Combine) -> Any:
    @define_intrinsic(types.float32, FLOAT_LANES)
    def reduce_lanes(builder: Any, values: Any) -> Any:
        while values.type.count > 1:
            values = combine(builder, *emit_halves(builder, values))
        return builder.extract_element(values, WORD(0))

    return reduce_lanes


def _create_selector(comparison: str) -> _Combine:
    """If either operand is NaN, the result is the second."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _create_comparator(compare: Any, comparison: str) -> _Combine:
    return lambda builder, a, b: builder.zext(compare(builder, comparison, a, b), WORD_VECTOR)


def _define_operator(symbol: Any, combines: dict[Any, _Combine], result: Any = None) -> None:
    def get_lanes_type(*operands: Any) -> Any:
        numba_types = {operand for operand in operands if not isinstance(operand, types.Number)}
        return (
            numba_types.pop() if len(numba_types) == 1 and numba_types <= combines.keys() else None
        )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numba_type = get_lanes_type(*signature.args)
        operands = [
            arg
            if arg_type == numba_type
            else _emit_broadcast(builder, context.cast(builder, arg, arg_type, numba_type.dtype))
            for arg, arg_type in zip(args, signature.args, strict=True)
        ]
        return combines[numba_type](builder, *operands)

    type_callable(symbol)(
        lambda context: lambda a, b: get_lanes_type(a, b) and (result or get_lanes_type(a, b))
    )
    for pair in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(symbol, *pair)(generate)


_define_elementwise = define_intrinsic(FLOAT_LANES, FLOAT_LANES, FLOAT_LANES)
maximum = _define_elementwise(_create_selector(">"))
minimum = _define_elementwise(_create_selector("<"))
reduce_sum = _define_reduction(ir.IRBuilder.fadd)
reduce_min = _define_reduction(_create_selector("<"))

_define_operator(operator.add, {FLOAT_LANES: ir.IRBuilder.fadd, WORD_LANES: ir.IRBuilder.add})
_define_operator(operator.sub, {FLOAT_LANES: ir.IRBuilder.fsub, WORD_LANES: ir.IRBuilder.sub})
_define_operator(operator.mul, {FLOAT_LANES: ir.IRBuilder.fmul})
_define_operator(operator.truediv, {FLOAT_LANES: ir.IRBuilder.fdiv})
_define_operator(operator.and_, {WORD_LANES: ir.IRBuilder.and_})
_define_operator(operator.rshift, {WORD_LANES: ir.IRBuilder.lshr})
for _symbol, _sign in (
    (operator.gt, ">"),
    (operator.ge, ">="),
    (operator.eq, "=="),
    (operator.ne, "!="),
):
    _of_floats = _create_comparator(ir.IRBuilder.fcmp_ordered, _sign)
    _of_words = _create_comparator(ir.IRBuilder.icmp_unsigned, _sign)
    _define_operator(_symbol, {FLOAT_LANES: _of_floats, WORD_LANES: _of_words}, WORD_LANES)
