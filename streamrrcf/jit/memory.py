"""Temporary memory inside kernels, which have no reference counting and must free it themselves."""

from typing import Any

from numba import types
from numba.extending import intrinsic

# Python's raw allocator is thread-safe and needs no GIL. A failed allocation has address 0.
allocate_memory: Any = types.ExternalFunction("PyMem_RawMalloc", types.intp(types.intp))
free_memory: Any = types.ExternalFunction("PyMem_RawFree", types.void(types.intp))


def _view_memory(_: Any, address: Any, length: Any, dtype: Any) -> Any:
    """An array of `length` elements of `dtype` at `address`."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        data = builder.inttoptr(args[0], array.data.type)
        size = args[1].type(dtype.dtype.bitwidth // 8)
        context.populate_array(
            array, data=data, shape=[args[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return array_type(types.intp, types.intp, dtype), generate


view_memory: Any = intrinsic(_view_memory)
