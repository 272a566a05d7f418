"""Kernel calls without numba's type dispatch, which is slow for structured arrays."""

from collections.abc import Callable
from typing import Any

import numba

_entry_points: dict[tuple[object, object], Callable[..., Any]] = {}


def get_entry_point(kernel: Any, variant: object, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """Return the kernel's machine code for the types of `arguments`. It checks no types.

    `variant` must differ whenever those types do.
    """
    key = kernel, variant
    if key not in _entry_points:
        _entry_points[key] = kernel.compile(tuple(map(numba.typeof, arguments)))
    return _entry_points[key]


def call_kernel[Result](kernel: Callable[..., Result], variant: object, *arguments: Any) -> Result:
    run = _entry_points.get((kernel, variant)) or get_entry_point(kernel, variant, arguments)
    result: Result = run(*arguments)
    return result
