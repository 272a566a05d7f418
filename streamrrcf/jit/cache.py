"""A disk cache for compiled kernels, which replaces numba's.

numba's cache misses changes to callees in other files, and raises on an empty file or a full disk.
Here the file name covers all code that a kernel uses, and any failure is a cache miss.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime.nrt import rtsys

from streamrrcf.jit import intrinsics

_CONSTANT_TYPES = (int, float, str, tuple, np.generic, np.dtype, np.ndarray)


class KernelCache(caching.NullCache):
    """One file per kernel and signature, with a checksum. There is no index file."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Outside `suppress`, since this also resolves the lazy imports that compilation needs.
        key = self._compute_key(signature, context.codegen())
        with contextlib.suppress(Exception):
            payload = pickle.loads(zlib.decompress(self._get_path(key).read_bytes()))
            rtsys.initialize(context)
            return self._implementation.rebuild(context, payload)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # RuntimeError: no cache directory is writable.
        with contextlib.suppress(OSError, RuntimeError):
            if not self._implementation.check_cachable(result):
                return
            path = self._get_path(self._compute_key(signature, result.codegen))
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
            payload = serialize.dumps(self._implementation.reduce(result))
            try:
                temporary_path.write_bytes(zlib.compress(payload, 1))
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    @functools.cached_property
    def _implementation(self) -> Any:
        return caching.CompileResultCacheImpl(self._function)

    def _get_path(self, key: str) -> Path:
        directory = Path(self._implementation.locator.get_cache_path())
        return directory / f"{self._implementation.filename_base}-{key}.nbc"

    def _compute_key(self, signature: Any, codegen: Any) -> str:
        config: Any = numba.config
        parts = (
            numba.__version__,
            np.__version__,
            config.BOUNDSCHECK,
            _hash_module(intrinsics.__name__),  # intrinsics use it without naming it
            codegen.magic_tuple(),
            _describe_type(numba.types.Tuple(getattr(signature, "args", signature))),
            sorted(set(_describe_dependencies(self._function, set()))),
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _describe_type(numba_type: Any) -> object:
    """The type's name and, for named tuples, the field names that the name omits."""
    members = [_describe_type(member) for member in getattr(numba_type, "types", ())]
    return str(numba_type), list(getattr(numba_type, "fields", ())), members


def _describe_dependencies(function: FunctionType, visited: set[object]) -> Iterator[str]:
    """Checksums of the source files and constants that `function` uses, transitively."""
    if function in visited:
        return
    visited.add(function)
    yield _hash_module(function.__module__)
    # An upgrade can replace the source file after the import, so the loaded code counts too.
    for code in _walk_code(function.__code__):
        numbers = [value for value in code.co_consts if isinstance(value, int | float)]
        yield repr((code.co_qualname, code.co_code, code.co_names, numbers))
    for name, value in _resolve_globals(function):
        value = getattr(value, "__wrapped__", value)  # a dispatcher's or intrinsic's function
        if isinstance(value, _CONSTANT_TYPES):
            contents = value.tobytes() if isinstance(value, np.ndarray) else value
            yield f"{function.__module__}.{name}={contents!r}"
        elif not _is_same_package(getattr(value, "__module__", None), function):
            continue
        elif isinstance(value, FunctionType):
            yield from _describe_dependencies(value, visited)
        else:
            yield _hash_module(value.__module__)


def _resolve_globals(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals and module attributes that `function` names. This triggers lazy imports."""
    names = {name for code in _walk_code(function.__code__) for name in code.co_names}
    modules = [sys.modules[function.__module__]]
    for module in modules:
        for name in names & vars(module).keys():
            value = getattr(module, name)
            if not isinstance(value, ModuleType):
                yield name, value
            elif value not in modules and _is_same_package(value.__name__, function):
                modules.append(value)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _is_same_package(module_name: str | None, function: FunctionType) -> bool:
    return str(module_name).partition(".")[0] == function.__module__.partition(".")[0]


@functools.cache
def _hash_module(module_name: str) -> str:
    try:
        return hashlib.sha256(
            Path(sys.modules[module_name].__file__ or "").read_bytes()
        ).hexdigest()
    except AttributeError, OSError:  # without a source file, nothing may be reused
        return uuid.uuid4().hex
