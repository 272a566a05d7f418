"""The decorators that turn functions into numba kernels."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from streamrrcf.jit.cache import KernelCache
from streamrrcf.jit.helper_compiler import HelperCompiler
from streamrrcf.jit.intrinsics import define_intrinsic

# Kernels allocate no arrays, so they need no reference counting.
_njit = functools.partial(
    cast(Any, numba.njit), error_model="numpy", _nrt=False, no_cfunc_wrapper=True
)

# Casts for kernels. numba checks a signed index for wrap-around, and promotes float32 to float64.
to_uint32 = cast(Callable[[Any], int], np.uint32)
to_float32 = cast(Callable[[Any], float], np.float32)


@define_intrinsic(numba.uint32, numba.boolean, numba.uint32, numba.uint32)
def _select(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false` for indices, without a branch instruction."""
    result = builder.select(condition, if_true, if_false)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


select = cast(Callable[[Any, int, int], int], _select)


def kernel[Function](function: Function) -> Function:
    """Compile a function that Python calls once per sample. It holds the GIL."""
    return _compile_with_cache(function, nogil=False)


def batch_kernel[Function](function: Function) -> Function:
    """Compile a long-running function that releases the GIL."""
    return _compile_with_cache(function, nogil=True)


def inlined[Function](function: Function) -> Function:
    """Compile a helper that only kernels call."""
    decorate = _njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=HelperCompiler)
    return cast(Function, decorate(function))


def _compile_with_cache[Function](function: Function, nogil: bool) -> Function:
    dispatcher = _njit(nogil=nogil)(function)
    dispatcher._cache = KernelCache(cast(Any, function))
    return cast(Function, dispatcher)
