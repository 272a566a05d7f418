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
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANES = 16

FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
WORD_VECTOR = ir.VectorType(ir.IntType(32), LANES)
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
    return builder.shuffle_vector(
        left, right, ir.VectorType(ir.IntType(32), len(positions))(positions)
    )


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = LanesType(array_type.dtype).vector
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _emit_broadcast(builder: Any, value: Any) -> Any:
    scalar_vector = builder.insert_element(
        ir.VectorType(value.type, 1)(None), value, ir.IntType(32)(0)
    )
    return emit_shuffle(builder, scalar_vector, scalar_vector, [0] * LANES)


def _emit_lane_mask(builder: Any, count: Any) -> Any:
    limit = _emit_broadcast(builder, builder.trunc(count, ir.IntType(32)))
    return builder.icmp_signed("<", WORD_VECTOR(list(range(LANES))), limit)


def _load(_: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`. The memory must exist, even past the array's end."""
    numba_type = LanesType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            _emit_address(context, builder, array, *args), align=4, typ=numba_type.vector
        )

    return numba_type(array, types.intp), generate


def _store(_: Any, array: Any, start: Any, values: Any) -> Any:
    """Write the lanes to `array[start:]`, leaving out those past its end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        length = context.make_array(array)(context, builder, args[0]).nitems
        address = _emit_address(context, builder, array, args[0], args[1])
        operands = [
            args[2],
            address,
            ir.IntType(32)(4),
            _emit_lane_mask(builder, builder.sub(length, args[1])),
        ]
        numba_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        name = f"llvm.masked.store.v{LANES}f32.p0"
        builder.call(cgutils.get_or_insert_function(builder.module, numba_type, name), operands)

    return types.void(array, types.intp, FLOAT_LANES), generate


def _store_all(_: Any, array: Any, start: Any, values: Any) -> Any:
    """Write all lanes to `array[start:]`, without a mask, which is faster. All must fit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if context.enable_boundscheck:
            length = context.make_array(array)(context, builder, args[0]).nitems
            last = builder.add(args[1], args[1].type(LANES - 1))
            cgutils.do_boundscheck(context, builder, last, length)
        builder.store(args[2], _emit_address(context, builder, array, args[0], args[1]), align=4)

    return types.void(array, types.intp, LanesType(array.dtype)), generate


def _broadcast(_: Any, value: Any) -> Any:
    """The value in every lane."""
    return FLOAT_LANES(types.float32), lambda c, builder, s, args: _emit_broadcast(builder, args[0])


def _convert_to_floats(_: Any, words: Any) -> Any:
    """Integers below 2**31 as floats."""
    return FLOAT_LANES(WORD_LANES), lambda c, builder, s, args: builder.sitofp(*args, FLOAT_VECTOR)


def _keep_first(_: Any, values: Any, count: Any) -> Any:
    """The first `count` lanes, and zeros in the rest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_emit_lane_mask(builder, args[1]), args[0], values.vector(None))

    return values(values, types.intp), generate


def _where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true` in the lanes where the condition is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_unsigned("!=", args[0], WORD_VECTOR(None)), *args[1:])

    return if_true(WORD_LANES, if_true, if_true), generate


def _any_lane(_: Any, condition: Any) -> Any:
    """Whether some lane is not 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.icmp_unsigned("!=", args[0], WORD_VECTOR(None))
        bits = builder.bitcast(mask, ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(WORD_LANES), generate


def _define_elementwise(combine: _Combine) -> Any:
    def elementwise(_: Any, left: Any, right: Any) -> Any:
        signature = FLOAT_LANES(FLOAT_LANES, FLOAT_LANES)
        return signature, lambda c, builder, s, args: combine(builder, *args)

    return intrinsic(elementwise)


def _define_reduction(combine: _Combine) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[0]
        for half in (8, 4, 2, 1):
            low, high = (
                emit_shuffle(builder, values, values, range(offset, offset + half))
                for offset in (0, half)
            )
            values = combine(builder, low, high)
        return builder.extract_element(values, ir.IntType(32)(0))

    def reduction(_: Any, values: Any) -> Any:
        return types.float32(FLOAT_LANES), generate

    return intrinsic(reduction)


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


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
store_all: Any = intrinsic(_store_all)
broadcast: Any = intrinsic(_broadcast)
convert_to_floats: Any = intrinsic(_convert_to_floats)
keep_first: Any = intrinsic(_keep_first)
where: Any = intrinsic(_where)
any_lane: Any = intrinsic(_any_lane)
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
