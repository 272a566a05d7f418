"""Normalization of a feature by the moments of its last `horizon` to `2 * horizon` values."""

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.features.moments import (
    MAX_VALUE,
    ROUNDING,
    Moments,
    clip_value,
    compute_std,
    create_single_moments,
    merge_moments,
)
from streamrrcf.jit.decorators import inlined

ZSCORE, RANGE, OFF = range(3)
NORMALIZATIONS = {"zscore": ZSCORE, "range": RANGE, "off": OFF}

# The normalized value of a change in a feature that has never varied.
MAX_NORMALIZED_VALUE = 1e6

# A feature's *summary* is two blocks of five numbers. A full recent block replaces the earlier one.
_EARLIER, _RECENT = 0, 5
SUMMARY_SIZE = 10
HORIZON = 4096  # the size of a block

# The ranges of a block's count, mean, sum of squares, minimum and maximum.
_LOWS = np.tile([0, -2 * MAX_VALUE, 0, -MAX_VALUE, -MAX_VALUE], 2)
_HIGHS = np.tile([2.0**53, 2 * MAX_VALUE, MAX_VALUE**3, MAX_VALUE, MAX_VALUE], 2)


def is_valid_summary(summaries: FloatArray) -> bool:
    return bool(((summaries >= _LOWS) & (summaries <= _HIGHS)).all())


@inlined
def _read_block(summary: FloatArray, offset: int) -> Moments:
    n, mean, squares = summary[offset], summary[offset + 1], summary[offset + 2]
    return Moments(n, mean, squares, 0.0, 0.0, 0.0, summary[offset + 3], summary[offset + 4])


@inlined
def _write_block(summary: FloatArray, offset: int, moments: Moments) -> None:
    summary[offset], summary[offset + 1], summary[offset + 2] = (
        moments.n,
        moments.mean,
        moments.squares,
    )
    summary[offset + 3], summary[offset + 4] = moments.low, moments.high


@inlined
def read_summary(summary: FloatArray) -> Moments:
    return merge_moments(_read_block(summary, _EARLIER), _read_block(summary, _RECENT))


@inlined
def add_to_summary(summary: FloatArray, horizon: int, value: float) -> None:
    recent = _read_block(summary, _RECENT)
    if recent.n >= horizon:
        _write_block(summary, _EARLIER, recent)
        _write_block(summary, _RECENT, create_single_moments(value))
    else:
        _write_block(summary, _RECENT, merge_moments(recent, create_single_moments(value)))


@inlined
def normalize_value(summary: FloatArray, method: int, value: float) -> float:
    """Return (x - mean) / sd, (x - min) / (max - min), or x. An empty summary gives 0."""
    if method == OFF:
        return value
    moments = read_summary(summary)
    deviation = clip_value(value) - (moments.mean if method == ZSCORE else moments.low)
    rounding = ROUNDING * abs(moments.mean)
    if moments.n == 0 or abs(deviation) <= rounding:
        return 0.0
    scale = compute_std(moments) if method == ZSCORE else moments.high - moments.low
    return deviation / max(scale, rounding, abs(deviation) / MAX_NORMALIZED_VALUE)
