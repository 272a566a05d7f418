"""Summaries of runs of values that merge exactly, by the formulas of Pébay (2008).

Nothing is ever subtracted from a summary, so a huge value leaves no trace once its run is dropped.
"""

import math
from typing import NamedTuple

from streamrrcf._typing import FloatArray
from streamrrcf.jit.decorators import inlined

# Fourth powers of values up to this size, and sums of them, are finite.
MAX_VALUE = 1e70

# Differences below this fraction of a value's size are treated as floating-point rounding.
ROUNDING = 1e-13


class Moments(NamedTuple):
    n: float
    mean: float
    squares: float  # this and the next two are sums of powers of deviations from the mean
    cubes: float
    fourths: float
    trend: float  # the sum of deviation * (position - mean position)
    low: float
    high: float


MOMENT_COUNT = len(Moments._fields)


@inlined
def clip_value(value: float) -> float:
    return min(max(value, -MAX_VALUE), MAX_VALUE)


@inlined
def create_single_moments(value: float) -> Moments:
    value = clip_value(value)
    return Moments(1.0, value, 0.0, 0.0, 0.0, 0.0, value, value)


@inlined
def merge_moments(early: Moments, late: Moments) -> Moments:
    """Return the summary of one run followed by another. Either may be empty."""
    if early.n == 0 or late.n == 0:
        return late if early.n == 0 else early
    n = early.n + late.n
    a, b, step = early.n / n, late.n / n, late.mean - early.mean
    between = step * step * n * a * b
    return Moments(
        n,
        early.mean + step * b,
        early.squares + late.squares + between,
        early.cubes
        + late.cubes
        + step * (between * (a - b) + 3 * (a * late.squares - b * early.squares)),
        early.fourths
        + late.fourths
        + step * step * between * (a * a - a * b + b * b)
        + step * step * 6 * (a * a * late.squares + b * b * early.squares)
        + step * 4 * (a * late.cubes - b * early.cubes),
        early.trend + late.trend + step * early.n * late.n / 2,
        min(early.low, late.low),
        max(early.high, late.high),
    )


@inlined
def compute_std(moments: Moments) -> float:
    return math.sqrt(moments.squares / (moments.n - 1)) if moments.n > 1 else 0.0


@inlined
def read_moments(cells: FloatArray) -> Moments:
    return Moments(cells[0], cells[1], cells[2], cells[3], cells[4], cells[5], cells[6], cells[7])


@inlined
def write_moments(cells: FloatArray, moments: Moments) -> None:
    for position in range(MOMENT_COUNT):
        cells[position] = moments[position]
