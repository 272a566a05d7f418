"""The calibrator: the limit on one side of one feature, from the peaks of its z-score.

A peak is the maximum of a block of samples that neither adjacent block exceeds, so an excursion
has one peak (declustering, as in peaks over threshold). From the bulk of the peaks, the tail moves
up as long as it has further peaks within reach. Then

    limit = tail + TAIL_MARGIN * (tail - median)

A heavy tail has peaks of every size, so the limit passes them all. Faults lie beyond a gap, so they
do not move the limit, whenever they began and however often they recur.
"""

import math

import numpy as np

from streamrrcf._typing import IntArray, StructScalar
from streamrrcf.features.surprise import parameters
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record

BLOCK_LENGTH = 16

_BINS_PER_OCTAVE, _BIN_COUNT = 8, 112
_EDGES = 2 ** (np.arange(_BIN_COUNT + 1) / _BINS_PER_OCTAVE)
_UNIT = 32  # the count of a new peak, so that integer counts can decay
_MAX_TOTAL, _DECAY = parameters.PEAK_HORIZON * _UNIT, 0.875
_RECENT_BLOCKS = 8
_RIPPLE_SHARE = 0.7  # a high peak is not over until a block falls below this share of it
_ACCEPTED_SHARE = 0.9  # of the learned limit; a lower recent peak ends an accepted change

HISTOGRAM = Int(dtype=np.uint16)[_BIN_COUNT]
LIMIT = Record(
    limit=Float(0, dtype=np.float32),
    median=Float(0, dtype=np.float32),  # of the peaks
    block_peak=Float(0, dtype=np.float32),
    previous_peak=Float(0, dtype=np.float32),  # of the previous block
    learned_limit=Float(0, dtype=np.float32),  # without an accepted change
    recent_peak=Float(0, dtype=np.float32),  # of up to _RECENT_BLOCKS blocks
    earlier_peak=Float(0, dtype=np.float32),  # of the _RECENT_BLOCKS before them
    is_rising=Flag(dtype=np.uint16),
    is_accepted=Flag(dtype=np.uint16),
)


@inlined
def start_limit(limit: StructScalar) -> None:
    """Until then a record is all zeros, so that it takes no room in a file."""
    limit.limit = limit.learned_limit = 2 * parameters.Z_LIMIT
    limit.median = 2.0


@inlined
def close_block(
    limit: StructScalar,
    counts: IntArray,
    block_index: int,
    is_deferred: bool,
    log_channel_count: float,
) -> None:
    """End a block. An anomalous run has one peak, and so has a drift with ripples on it."""
    peak, previous = limit.block_peak, limit.previous_peak
    is_high = limit.is_rising and previous > parameters.Z_INLIER and peak > _RIPPLE_SHARE * previous
    if is_deferred or (is_high and not limit.is_accepted):
        limit.is_rising, limit.previous_peak = True, max(peak, previous)
    else:
        if limit.is_rising and peak <= previous and not limit.is_accepted:
            _add_peak(counts, previous)
            _fit_limit(limit, counts, log_channel_count)
        # Equal blocks alternate, so that a feature that is always 0 has peaks too.
        limit.is_rising = peak > previous or (peak == previous and not limit.is_rising)
        limit.previous_peak = peak
    if block_index % _RECENT_BLOCKS == 0:
        limit.earlier_peak, limit.recent_peak = limit.recent_peak, 0.0
    limit.recent_peak, limit.block_peak = max(limit.recent_peak, peak), 0.0
    limit.limit = limit.learned_limit
    if limit.is_accepted:
        accept_peaks(limit)


@inlined
def accept_peaks(limit: StructScalar) -> None:
    """Keep the limit above the latest peaks, until they are within the learned one again."""
    peak = max(limit.block_peak, limit.recent_peak, limit.earlier_peak)
    limit.is_accepted = peak > _ACCEPTED_SHARE * limit.learned_limit
    limit.limit = parameters.ACCEPTANCE_MARGIN * peak if limit.is_accepted else limit.learned_limit


@inlined
def _add_peak(counts: IntArray, peak: float) -> None:
    index = min(int(_BINS_PER_OCTAVE * math.log2(max(peak, 1.0))), _BIN_COUNT - 1)
    counts[index] = min(counts[index], _MAX_TOTAL) + _UNIT
    if _sum_counts(counts) > _MAX_TOTAL:
        for index in range(_BIN_COUNT):
            counts[index] = counts[index] * _DECAY


@inlined
def _sum_counts(counts: IntArray) -> int:
    total = 0
    for index in range(_BIN_COUNT):
        total += counts[index]
    return total


@inlined
def _fit_limit(limit: StructScalar, counts: IntArray, log_channel_count: float) -> None:
    total, end, cumulative, median = _sum_counts(counts), 0, 0, 0.0
    while cumulative < parameters.BULK_QUANTILE * total:
        cumulative, end = cumulative + counts[end], end + 1
        median = _EDGES[end] if not median and 2 * cumulative >= total else median
    peak_count, tail = total / _UNIT, _EDGES[end]
    prior = parameters.MIN_LIMIT_PRIOR * (1 + log_channel_count)
    min_limit = parameters.MIN_LIMIT + prior / (peak_count + 1)
    reach = max(min_limit, parameters.MIN_REACH * tail)
    # The last bin has no upper edge, so its peaks stay outliers.
    while end < _BIN_COUNT - 1 and _EDGES[end] < reach:
        while end < _BIN_COUNT - 1 and _EDGES[end] < reach:
            cumulative, end = cumulative + counts[end], end + 1
        rank = min(parameters.TAIL_RANK * _UNIT, parameters.MAX_TAIL_SHARE * cumulative)
        tail = _find_tail(counts, end, rank)
        ratio = _find_tail(counts, end, (1 - parameters.HIGH_QUANTILE) * cumulative) / median
        heaviness = max(ratio / parameters.GAUSSIAN_TAIL_RATIO, 1.0) ** parameters.REACH_EXPONENT
        reach = max(reach, parameters.MIN_REACH * heaviness * tail)
    margin = parameters.TAIL_MARGIN + parameters.TAIL_MARGIN_GROWTH * log_channel_count
    margin += parameters.TAIL_MARGIN_PRIOR / (peak_count + parameters.PRIOR_COUNT)
    # Where most peaks have one size, the limit still needs a distance from them.
    width = max(tail - median, tail / parameters.Z_LIMIT)
    limit.learned_limit, limit.median = max(min_limit, tail + margin * width), median


@inlined
def _find_tail(counts: IntArray, end: int, rank: float) -> float:
    """Return the value that has `rank` counts between it and the bin `end`."""
    index = end - 1
    while rank > counts[index] and index:
        rank, index = rank - counts[index], index - 1
    width = _EDGES[index + 1] - _EDGES[index]
    return float(_EDGES[index + 1] - width * min(rank / counts[index], 1.0))
