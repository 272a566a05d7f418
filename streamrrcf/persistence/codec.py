"""Conversion between state and JSON plus a list of arrays. docs/saved-state.md has the format."""

import functools
import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from streamrrcf.persistence.state_reader import StateError

# Creates a detector from its class name and state.
type DetectorFactory = Callable[[str, Any], Any]

# The only classes that a file can name, and the modules that have them.
DETECTORS = frozendict(
    IsolationForest="isolation.detector",
    KSigmaFilter="detectors.filters",
    QuantileFilter="detectors.filters",
    RobustRandomCutForest="detectors.forest",
    SRCNN="spectral",
    SpectralResidual="spectral",
    StreamRRCF="detectors.stream",
    TimeSeriesDetector="offline",
    WindowedDetector="detectors.windowed",
)

_NUMPY_SCALAR_TYPES = (np.bool_, np.integer, np.floating, np.str_)


@functools.lru_cache(256)
def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether an element is a number or a record of numbers."""
    if dtype.names:
        return all(is_numeric(dtype[name].base) for name in dtype.names)
    return dtype.kind in "biufc"


def encode(value: Any, arrays: list[np.ndarray], path: str) -> Any:
    """Return `value` as JSON data, and append its arrays to `arrays`. Errors name `path`."""
    if isinstance(value, _NUMPY_SCALAR_TYPES):
        value = value.item()
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, (list, tuple)):
        items = [encode(item, arrays, path) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.ndarray) and is_numeric(value.dtype):
        if not value.size and not value.dtype.names:  # common before warm-up ends
            return {"empty": [value.dtype.str, list(value.shape)]}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, Mapping):
        pairs = [
            [
                key if type(key) is str else encode(key, arrays, path),
                item if type(item) is int else encode(item, arrays, f"{path}.{key}"),
            ]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    if isinstance(value, timedelta):
        return {"timedelta": value // timedelta(microseconds=1)}
    cls = type(value)
    if cls.__name__ in DETECTORS and cls.__module__.startswith("streamrrcf."):
        return {"detector": [cls.__name__, encode(value.__getstate__(), arrays, cls.__name__)]}
    raise TypeError(
        f"cannot save {path}: its type is {cls.__module__}.{cls.__qualname__}, and a saved file "
        "holds only plain data and streamrrcf's own detectors. Use pickle for this one"
    )


def decode(data: Any, arrays: list[np.ndarray], create_detector: DetectorFactory | None) -> Any:
    """The inverse of `encode`. Without `create_detector`, a detector is an invalid value."""
    if type(data) is list:
        return [decode(item, arrays, create_detector) for item in data]
    if type(data) is not dict:
        return data
    match list(data.items()):
        case [("dict", list(pairs))]:
            return {
                decode(key, arrays, None): decode(item, arrays, create_detector)
                for key, item in pairs
            }
        case [("array", int(index))] if 0 <= index < len(arrays):
            return arrays[index]
        case [("empty", [str(dtype), list(shape)])] if 0 in shape and is_numeric(np.dtype(dtype)):
            return np.zeros(shape, dtype)
        case [("tuple", list(items))]:
            return tuple(decode(items, arrays, create_detector))
        case [("float", "inf" | "-inf" | "nan" as text)]:
            return float(text)
        case [("timedelta", int(microseconds))]:
            return timedelta(microseconds=microseconds)
        case [("detector", [str(name), state])] if create_detector:
            return create_detector(name, decode(state, arrays, create_detector))
    raise StateError(f"invalid tagged value {data!r:.60}")
