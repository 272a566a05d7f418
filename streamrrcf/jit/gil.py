"""Releasing the GIL for part of a kernel.

`nogil=True` releases it on every call. Beside a busy thread, each short call would then wait
a whole switch interval to get it back.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import intrinsic


def _release(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        thread_state = context.get_python_api(builder).save_thread()
        return builder.ptrtoint(thread_state, context.get_value_type(numba.intp))

    return numba.intp(), generate


def _acquire(_: Any, thread_state: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        api = context.get_python_api(builder)
        api.restore_thread(builder.inttoptr(args[0], api.voidptr))
        return context.get_dummy_value()

    return numba.void(numba.intp), generate


# `release_gil` returns a non-zero thread state, which `acquire_gil` must get before any return.
release_gil = cast(Callable[[], int], intrinsic(_release))
acquire_gil = cast(Callable[[int], None], intrinsic(_acquire))
