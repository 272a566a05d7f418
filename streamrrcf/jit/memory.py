"""Temporary memory inside kernels, which have no reference counting and must free it themselves."""

from typing import Any

from numba import types

from streamrrcf.jit.intrinsics import ANY, define_intrinsic

# Python's raw allocator is thread-safe and needs no GIL. A failed allocation has address 0.
allocate_memory: Any = types.ExternalFunction("PyMem_RawMalloc", types.intp(types.intp))
free_memory: Any = types.ExternalFunction("PyMem_RawFree", types.void(types.intp))


@define_intrinsic(lambda *args: types.Array(args[2].dtype, 1, "C"), types.intp, types.intp, ANY)
def view_memory(builder: Any, address: Any, length: Any, dtype: Any) -> Any:
    """An array of `length` elements of `dtype` at `address`."""
    context, array_type = builder.context, builder.result_type
    array = context.make_array(array_type)(context, builder)
    data = builder.inttoptr(address, array.data.type)
    size = length.type(array_type.dtype.bitwidth // 8)
    context.populate_array(
        array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None
    )
    return array._getvalue()
