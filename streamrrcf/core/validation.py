"""Parameter validation. Each function returns a plain Python value or raises ValueError."""

import math
from collections.abc import Collection
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamrrcf._typing import IntArray

MAX_SAMPLES = 10_000_000  # the upper limit of parameters that count samples
MAX_DURATION = timedelta(days=3660)


def check_integer(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    raise ValueError(f"{name} must be an integer from {low:,} to {high:,}, not {value!r}")


def check_number(
    name: str,
    value: object,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    exclusive: bool = False,
) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (low < number < high if exclusive else low <= number <= high):
            return number
    above, below = ("above", "below") if exclusive else ("at least", "at most")
    bounds = [f" {word} {x:g}" for word, x in ((above, low), (below, high)) if math.isfinite(x)]
    raise ValueError(f"{name} must be a finite number{' and'.join(bounds)}, not {value!r}")


def check_duration(name: str, value: object, high: int = MAX_SAMPLES) -> int | timedelta:
    """Validate a number of samples or a timedelta."""
    if isinstance(value, np.timedelta64):
        value = value.astype("m8[us]").item()
    if isinstance(value, timedelta) and timedelta() <= value <= MAX_DURATION:
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) <= high:
        return int(value)
    raise ValueError(
        f"{name} must be an integer from 0 to {high:,} or a timedelta from 0 to "
        f"{MAX_DURATION.days:,} days, not {value!r}"
    )


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_bool(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise ValueError(f"{name} must be True or False, not {value!r}")


def check_seed(seed: object) -> int | None:
    return None if seed is None else check_integer("seed", seed, 0, 2**64 - 1)


def check_row_indices(name: str, rows: Any, row_count: int) -> IntArray:
    """Validate a row index, a sequence of them, or a boolean mask, which may select no row."""
    indices = np.atleast_1d(rows)
    if indices.dtype == np.bool_ and indices.shape == (row_count,):
        return np.flatnonzero(indices)
    is_integer_vector = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
    if is_integer_vector and indices.min() >= 0 and indices.max() < row_count:
        return np.asarray(indices, np.intp)
    raise ValueError(
        f"{name} must be one or more numbers from 0 to {row_count - 1:,}, or a flag for each row, "
        f"not {rows!r:.60}"
    )


def check_detector(detector: Any) -> Any:
    if not isinstance(detector, type) and all(
        hasattr(detector, m) for m in ("score_one", "learn_one")
    ):
        return detector
    raise ValueError(f"detector must have score_one and learn_one methods, unlike {detector!r}")
