"""The z-score of a statistic among its earlier values under like conditions.

A condition is a position on a row of bins. Each bin has a center and a scale by Huber's (1964)
clipped updates: outliers move them only once they hold about MIN_STATE_SHARE of the observations.
"""

import math

from streamrrcf._typing import StructScalar
from streamrrcf.features.surprise.parameters import (
    MEAN_ABSOLUTE_TO_STD,
    MIN_NEIGHBOR_SHARE,
    PRIOR_COUNT,
    Z_LIMIT,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Float, Record

BIN = Record(center=Float(), scale=Float(0), count=Float(0))  # of independent observations


@inlined
def select_bins(position: float, bin_count: int) -> tuple[int, int]:
    """Return the indices of the bin that is centered nearest to `position`, and of the next."""
    position = min(position, bin_count - 1.0) if position > 0 else 0.0  # NaN too
    index = round(position)
    return index, index + (position > index) - (position < index)


@inlined
def _compute_scale(bin_: StructScalar, min_scale: float, pooled_scale: float) -> float:
    """A bin with few observations is widened, by at least the scale of its row's other bins."""
    if bin_.count < 2:
        return math.inf
    scale, uncertainty = max(bin_.scale, min_scale), PRIOR_COUNT / bin_.count
    return float(scale * (1 + 2 / bin_.count) + max(scale, pooled_scale) * uncertainty**2)


@inlined
def standardize(
    bin_: StructScalar,
    neighbor: StructScalar,
    statistic: float,
    min_scale: float,
    pooled_scale: float,
) -> tuple[float, float]:
    """Return the difference from the center and the scale, of the bin that fits better."""
    difference, scale = statistic - bin_.center, _compute_scale(bin_, min_scale, pooled_scale)
    if neighbor.count >= max(MIN_NEIGHBOR_SHARE * bin_.count, 2.0) and neighbor.scale != bin_.scale:
        other_difference = statistic - neighbor.center
        other_scale = _compute_scale(neighbor, min_scale, pooled_scale)
        if abs(other_difference) * scale < abs(difference) * other_scale:
            return other_difference, other_scale
    return difference, scale


@inlined
def update_bin(
    bin_: StructScalar,
    statistic: float,
    min_scale: float,
    pooled_scale: float,
    weight: float,
    horizon: float,
    is_centered: bool,
) -> None:
    """Learn `weight` of an independent observation."""
    if not bin_.count:
        bin_.center, bin_.scale = statistic * is_centered, 0.0
    bin_.count += weight
    rate = weight / min(bin_.count, horizon)
    radius = Z_LIMIT * max(bin_.scale, min_scale, pooled_scale * rate)
    difference = min(max(statistic - bin_.center, -radius), radius)
    bin_.center += rate * difference * is_centered
    bin_.scale += rate * (MEAN_ABSOLUTE_TO_STD * abs(difference) - bin_.scale)
