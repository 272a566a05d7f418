"""Imports of optional dependencies."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra provides it and how to install that."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, from streamrrcf's '{extra}' extra; "
            f'in a checkout of streamrrcf, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
