"""Python access to the helpers that only kernels can call."""

import functools

from streamrrcf.jit.decorators import kernel


@functools.cache
def compile_helper(helper):
    """Return an `@inlined` function as a kernel. A record argument is passed by reference."""
    return kernel(helper.py_func)
