"""Releasing the GIL for part of a kernel.

`nogil=True` releases it on every call. Beside a busy thread, each short call would then wait
a whole switch interval to get it back.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from streamrrcf.jit.intrinsics import define_intrinsic


@define_intrinsic(types.intp)
def release_gil(builder: Any) -> Any:
    """Return a non-zero thread state, which `acquire_gil` must get before any return."""
    return builder.ptrtoint(builder.context.get_python_api(builder).save_thread(), cgutils.intp_t)


@define_intrinsic(types.void, types.intp)
def acquire_gil(builder: Any, thread_state: Any) -> None:
    api = builder.context.get_python_api(builder)
    api.restore_thread(builder.inttoptr(thread_state, api.voidptr))
