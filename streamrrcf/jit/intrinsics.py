"""Operations for kernels that are written as LLVM IR."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ANY = None  # as a parameter type: the argument's own type


class ArrayValue:
    """An array argument of an intrinsic. `fields` has its LLVM `data`, `shape` and `nitems`."""

    def __init__(self, builder: Any, numba_type: Any, value: Any) -> None:
        self.numba_type, self.dtype, self._builder = numba_type, numba_type.dtype, builder
        self.fields = builder.context.make_array(numba_type)(builder.context, builder, value)

    def check_bounds(self, index: Any) -> None:
        """Emit a check of an index into the flattened array, if bounds checks are enabled."""
        context = self._builder.context
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, self._builder, index, self.fields.nitems)

    def emit_address(self, index: Any, pointee: Any = None, is_checked: bool = True) -> Any:
        """Emit the address of `array.flat[index]`, as a pointer to `pointee` if that is given."""
        index = self._builder.zext(index, cgutils.intp_t)
        if is_checked:
            self.check_bounds(index)
        address = self._builder.gep(self.fields.data, [index])
        return address if pointee is None else self._builder.bitcast(address, pointee.as_pointer())


def define_intrinsic(result: Any, *parameter_types: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *arguments)` into a function that kernels call with the arguments.

    `result` is a numba type, or a function of the argument types that returns one. `emit` receives
    arrays as `ArrayValue`. Its builder also has numba's `context` and the `result_type`.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            builder.context, builder.result_type = context, signature.return_type
            arguments = [
                ArrayValue(builder, type_, value) if isinstance(type_, types.Array) else value
                for type_, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *arguments)

        @functools.wraps(emit)  # numba takes the parameter names from it
        def resolve_types(_: Any, *argument_types: Any) -> Any:
            pairs = zip(parameter_types, argument_types, strict=True)
            result_type = result if isinstance(result, types.Type) else result(*argument_types)
            return result_type(*(declared or actual for declared, actual in pairs)), generate

        function: Any = intrinsic(resolve_types)
        function.__wrapped__ = emit  # the kernel cache follows it
        return function

    return decorate
