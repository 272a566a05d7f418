"""From the deviations of all channels to one point for the forest.

The point has one dimension per feature for one channel or thousands, so a fault in one channel is
not diluted. Its coordinates sum to `POINT_SCALE` at the default threshold.

A further dimension holds weak evidence: small deviations that last, a recent anomaly, and a rare
level. It takes up a fraction of the distance that remains to the threshold, so it ranks samples
but cannot make one anomalous.
"""

import math

from streamrrcf._typing import BoolArray, FloatArray, StructArray, StructScalar
from streamrrcf.features.surprise.normalization import select_tail_and_median
from streamrrcf.features.surprise.table import (
    FEATURE_COUNT,
    FEATURES,
    LEVEL,
    RESIDUAL,
    SHORT_MATCH,
    WEIGHTS,
)
from streamrrcf.jit.decorators import inlined

POINT_NAMES = (*(feature.name for feature in FEATURES), "weak_evidence")
WEAK_EVIDENCE = FEATURE_COUNT
POINT_SCALE = 0.14

# `pooled` has each feature's squared deviation, and then these values of the sample.
_MEAN_EVIDENCE, _MEMORY, _COMBINED = range(FEATURE_COUNT, FEATURE_COUNT + 3)
POOLED_SIZE = FEATURE_COUNT + 3

_LIMIT, _LIMIT_GROWTH = 1.4, 0.025  # of the combined deviation; the second is per log(channels)
_BACKGROUND_FACTOR, _BACKGROUND_HORIZON = 1.6, 4096
_SUM_WEIGHT = 0.15  # of the sum of all deviations, as if it were one more feature

# A stream that often comes near the limit gets a higher one. Clear faults do not count toward it.
_BLOCK_LENGTH, _TAIL_MARGIN, _MAX_COUNTED = 512, 1.23, 1.5
_TAIL_EXPONENT, _TAIL_EXPONENT_GROWTH, _MAX_TAIL_FACTOR = 0.5, 0.07, 1.45

_EVIDENCE_RATE, _MEMORY_DECAY, _MAX_MEMORY = 1 / 8, 1 - 1 / 220, 1.2**2


@inlined
def _pool_channels(evidence: StructArray, mask: BoolArray, pooled: FloatArray) -> float:
    """Set each feature's squared 4-norm over the channels, and return the highest rarity."""
    rarity = 0.0
    for feature in range(FEATURE_COUNT):
        pooled[feature] = 0.0
    for channel in range(len(evidence)):
        own = evidence[channel]
        is_counted = (mask[channel, LEVEL] and own.deviation[LEVEL] != 0) or own.rarity == 1
        rarity = max(rarity, own.rarity if is_counted else 0.0)
        for feature in range(FEATURE_COUNT):
            deviation = own.deviation[feature] if mask[channel, feature] else 0.0
            deviation = 1 + math.log(deviation) if deviation > 1 else deviation
            pooled[feature] += (deviation * deviation) ** 2
    for feature in range(FEATURE_COUNT):
        pooled[feature] = math.sqrt(pooled[feature])
    return rarity


@inlined
def compute_point(
    stream: StructScalar,
    evidence: StructArray,
    mask: BoolArray,
    pooled: FloatArray,
    point: FloatArray,
) -> float:
    """Fill in `pooled` and the point, and return the score's cap as a multiple of the threshold.

    Only the deviations in the (channels, features) `mask` count.

    Depth varies with the seed and the forest's size, so the cap keeps a sample within the limit
    from being anomalous. There it is about the score of an average default forest.
    """
    pooling, rarity = stream.pooling, _pool_channels(evidence, mask, pooled)
    squares = total = precise_total = 0.0
    for feature in range(FEATURE_COUNT):
        square, background = pooled[feature], pooling.background[feature]
        point[feature] = WEIGHTS[feature] ** 2 * max(square - _BACKGROUND_FACTOR * background, 0.0)
        squares += point[feature]
        size = math.sqrt(min(max(square - background / 2, 0.0), 4.0))
        total += 3 * size if feature == RESIDUAL else size
        precise_total += size * (9 * (feature == RESIDUAL) + 3 * (feature == SHORT_MATCH))
    total /= 1 + 0.1 * stream.log_channel_count
    # These two features rank weak anomalies best.
    ranking_total = total + precise_total / (1 + 0.1 * stream.log_channel_count)
    mean_evidence = pooling.mean_evidence + _EVIDENCE_RATE * (total - pooling.mean_evidence)
    diffuse = _SUM_WEIGHT**2 * (total**2 + min(mean_evidence, 2 * total) ** 2)
    # With many channels, some limit is too low by chance, above all while samples are few.
    growth = _LIMIT_GROWTH + min((150 / (pooling.count + 1)) ** 2, 0.1)
    combined = math.sqrt(squares + diffuse) / (_LIMIT * (1 + growth * stream.log_channel_count))
    memory = max(_MEMORY_DECAY * pooling.memory, min(combined**2, _MAX_MEMORY))
    pooled[_MEAN_EVIDENCE], pooled[_MEMORY], pooled[_COMBINED] = mean_evidence, memory, combined

    # Depth falls with the logarithm of a distance, so high powers spread the scores evenly.
    odds = 0.08 * ranking_total + 0.25 * (mean_evidence + combined) + 1.5 * memory + 6 * rarity**4
    fraction = (odds / (1 + odds)) ** 3
    combined /= max(pooling.tail_factor, 1.0)
    strength = 1 + math.log(combined) if combined > 1 else combined**12
    for feature in range(FEATURE_COUNT):
        point[feature] *= POINT_SCALE * strength / squares if squares else 0.0
    weak = fraction * (1 - strength)
    if combined > 1:
        weak = min(4 * (combined - 1), 1.0) * (1.5 + 2 * (0.16 * ranking_total) ** 1.5)
    point[WEAK_EVIDENCE] = POINT_SCALE * weak
    return (1 + combined) / 2 if combined > 1 else float((strength + weak) ** (1 / 9))


@inlined
def update_pooling(stream: StructScalar, pooled: FloatArray) -> None:
    """The background is the usual squared deviation, which grows with the number of channels."""
    pooling, peaks = stream.pooling, stream.pooling.block_peaks
    block_index, block_row = divmod(pooling.count, _BLOCK_LENGTH)
    block_index %= len(peaks)
    pooling.count += 1
    rate = 2 / min(pooling.count + 1, 2 * _BACKGROUND_HORIZON)
    for feature in range(FEATURE_COUNT):
        background = pooling.background[feature]
        pooling.background[feature] += rate * (
            min(pooled[feature], 2 * background + 0.25) - background
        )
    pooling.mean_evidence, pooling.memory = pooled[_MEAN_EVIDENCE], pooled[_MEMORY]
    is_calm = 0 < pooling.tail_factor < 1
    max_counted = 1.0 if is_calm else _MAX_COUNTED * max(pooling.tail_factor, 1.0)
    is_counted = pooled[_COMBINED] < max_counted and pooling.count > 64
    peaks[block_index] = max(
        peaks[block_index] if block_row else 0.0, pooled[_COMBINED] * is_counted
    )
    if pooling.count % 128 == 0 and pooling.count > 2 * _BLOCK_LENGTH:
        exponent = _TAIL_EXPONENT + _TAIL_EXPONENT_GROWTH * stream.log_channel_count
        tail = _TAIL_MARGIN * select_tail_and_median(peaks)[0]
        pooling.tail_factor = min(tail**exponent, _MAX_TAIL_FACTOR)
