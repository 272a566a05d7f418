"""Each feature's limit, learned from its moments and from the peaks of blocks of samples.

Once a feature has had a long run without outliers, values far beyond its limit are censored, so
isolated faults do not raise the limit however often they recur. A heavy tail has been there from
the start, or has values of every size, and so raises the limit.
"""

import math

from streamrrcf._typing import Float32Array, StructScalar
from streamrrcf.features.surprise.state import BLOCK_COUNT
from streamrrcf.features.surprise.table import (
    CALIBRATED_COUNT,
    FEATURE_COUNT,
    INNOVATION,
    IS_ONE_SIDED,
    LEVEL,
    SPANS,
)
from streamrrcf.jit.decorators import inlined

MAX_DEVIATION = 1e6

_HORIZON = 8192  # samples
_FIRST_BLOCK_LENGTH, _MAX_BLOCK_LENGTH = 16, _HORIZON // BLOCK_COUNT
_STD_LIMIT = 5.0  # the limit is this many standard deviations, or
_TAIL_MARGIN = 1.4  # this multiple of
_TAIL_RANK = 3  # the third largest block peak, which two faults cannot raise
_PRIOR_COUNT, _PRIOR_SPANS = 48.0, 2.5  # a limit learned from this few is doubled

# The tail ratio is the tail over the median block peak. With many channels, some heavy tail
# exceeds any fixed margin, so the margin grows, and deviations beyond it are compressed.
_GAUSSIAN_TAIL_RATIO, _MAX_TAIL_RATIO = 1.25, 3.0
_MARGIN_EXPONENT, _COMPRESSION, _COMPRESSION_ONSET = 0.1, 0.7, 0.8
# On a trend only the innovation responds to a spike. In Gaussian noise it is evidence enough.
_GAUSSIAN_GAIN = 0.13  # divided by the channel count

_CENSORING_FACTOR, _MIN_CLEAN_COUNT = 1.5, 1024
_MIN_GAUSSIAN_COUNT = 200  # a start as calm as Gaussian noise counts as a clean run
_MAX_FAULT_RATE = 0.012  # more outliers per sample than this are not censored
_MAX_Z_SCORE = 1e12


@inlined
def _has_gaussian_tail(calibration: StructScalar, side: int, min_limit: float) -> bool:
    return bool(_TAIL_MARGIN * calibration.tail[side] < min_limit)


@inlined
def compute_deviations(
    normalizer: StructScalar, log_channel_count: float, evidence: StructScalar
) -> None:
    """Divide each statistic by its limit."""
    for feature in range(CALIBRATED_COUNT):
        calibration = normalizer.features[feature]
        difference = evidence.statistic[feature] - calibration.mean
        side = 0 if difference >= 0 or IS_ONE_SIDED[feature] else 1
        if (
            math.isnan(difference)
            or calibration.count < _FIRST_BLOCK_LENGTH
            or not calibration.inflation
        ):
            continue
        min_limit = evidence.min_limit[feature]
        limit = max(calibration.limit[side], min_limit) * calibration.inflation
        deviation = min(max(-difference if side else difference, 0.0) / limit, MAX_DEVIATION)
        if _has_gaussian_tail(calibration, side, min_limit):
            is_alone = feature == INNOVATION and evidence.deviation[LEVEL] < deviation / 2
            if is_alone and calibration.count > _MIN_CLEAN_COUNT:
                deviation *= 1 + _GAUSSIAN_GAIN * math.exp(-log_channel_count)
        elif deviation > _COMPRESSION_ONSET:
            excess = max(calibration.tail_ratio[side] - _GAUSSIAN_TAIL_RATIO, 0.0)
            exponent = 1 / (1 + _COMPRESSION * log_channel_count * excess)
            deviation = _COMPRESSION_ONSET * (deviation / _COMPRESSION_ONSET) ** exponent
        evidence.deviation[feature] = deviation
    for feature in range(CALIBRATED_COUNT, FEATURE_COUNT):
        deviation = abs(evidence.statistic[feature])
        evidence.deviation[feature] = min(deviation, MAX_DEVIATION) if deviation > 0 else 0.0


@inlined
def is_censored(calibration: StructScalar) -> bool:
    """Whether the latest value was an outlier of a feature that has few."""
    return bool(calibration.is_exceeding and calibration.clean_count >= _MIN_CLEAN_COUNT)


@inlined
def update_normalizer(
    normalizer: StructScalar,
    stream: StructScalar,
    evidence: StructScalar,
    is_normal: bool,
    is_home: bool,
) -> None:
    """Anomalous values count toward the tail, except the level of another state."""
    for feature in range(CALIBRATED_COUNT):
        calibration, value = normalizer.features[feature], evidence.statistic[feature]
        if math.isnan(value):
            continue
        difference, min_limit = value - calibration.mean, evidence.min_limit[feature]
        if not IS_ONE_SIDED[feature]:
            difference = min(max(difference, -_MAX_Z_SCORE), _MAX_Z_SCORE)
        side, size = 0 if difference >= 0 else 1, abs(difference)
        limit = max(calibration.limit[side], min_limit) * calibration.inflation
        is_young = calibration.count < _FIRST_BLOCK_LENGTH
        is_gaussian = calibration.count > _MIN_CLEAN_COUNT and not SPANS[feature]
        is_gaussian &= _has_gaussian_tail(calibration, side, min_limit)
        is_exceeding = size > (1.0 if is_gaussian else _CENSORING_FACTOR) * limit and not is_young
        is_onset = is_exceeding and not calibration.is_exceeding
        calibration.exceedance_rate += (is_onset - calibration.exceedance_rate) * (1 / 1024)
        calibration.is_exceeding = is_exceeding
        calibration.recent_peak = max(calibration.recent_peak * (1 - 1 / 64), size)
        if calibration.clean_count < _MIN_CLEAN_COUNT:
            calibration.clean_count = 0 if is_exceeding else calibration.clean_count + 1
            calibration.has_outlier |= size > 0.85 * min_limit and not is_young
            if calibration.count >= _MIN_GAUSSIAN_COUNT and not calibration.has_outlier:
                calibration.clean_count = _MIN_CLEAN_COUNT
        if is_censored(calibration) and calibration.exceedance_rate < _MAX_FAULT_RATE:
            continue
        if (is_home or feature != LEVEL) and (is_normal or stream.can_accept):
            calibration.block_peak[side] = max(calibration.block_peak[side], size)
        if is_normal:
            # Outliers are clipped, since the block peaks account for the tail.
            radius = min(limit, max(4 * calibration.std, min_limit))
            if is_young:
                radius = math.inf if IS_ONE_SIDED[feature] else min_limit
            _update_moments(calibration, min(max(difference, -radius), radius))
    normalizer.block_row += 1
    if normalizer.block_row % _FIRST_BLOCK_LENGTH == 0:
        if normalizer.block_row >= normalizer.block_length:
            _close_block(normalizer, stream.log_channel_count)
        for feature in range(CALIBRATED_COUNT):
            _update_limits(normalizer.features[feature], feature, stream)


@inlined
def _update_moments(calibration: StructScalar, difference: float) -> None:
    calibration.count += 1
    rate = 2 / min(calibration.count + 1, 2 * _HORIZON)
    calibration.mean += rate * difference
    calibration.variance = (1 - rate) * (calibration.variance + rate * difference**2)


@inlined
def _update_limits(calibration: StructScalar, feature: int, stream: StructScalar) -> None:
    count = max(calibration.count, 1.0)
    span_fraction = _PRIOR_SPANS * SPANS[feature] * stream.window / count
    calibration.inflation = 1 + _PRIOR_COUNT / count + span_fraction**2
    calibration.std = math.sqrt(calibration.variance)
    for side in range(2):
        tail_limit = _TAIL_MARGIN * calibration.tail[side] * calibration.margin[side]
        limit = max(_STD_LIMIT * calibration.std, tail_limit)
        calibration.limit[side] = max(limit, calibration.accepted_limit)


@inlined
def _close_block(normalizer: StructScalar, log_channel_count: float) -> None:
    """Blocks double in length until they span the horizon; then the newest replaces the oldest."""
    length, index = max(normalizer.block_length, _FIRST_BLOCK_LENGTH), normalizer.block_index
    is_doubling = index == BLOCK_COUNT - 1 and length < _MAX_BLOCK_LENGTH
    for calibration in normalizer.features:
        if (
            max(calibration.block_peak[0], calibration.block_peak[1])
            < calibration.accepted_limit / 2
        ):
            calibration.accepted_limit *= 0.5 ** (length / 32)
        for side in range(2):
            peaks = calibration.block_peaks[side]
            peaks[index], calibration.block_peak[side] = (
                min(calibration.block_peak[side], 1e30),
                0.0,
            )
            tail, median = select_tail_and_median(peaks)
            ratio = min(max(tail / median, 1.0), _MAX_TAIL_RATIO) if median else 1.0
            calibration.tail[side], calibration.tail_ratio[side] = tail, ratio
            calibration.margin[side] = ratio ** (_MARGIN_EXPONENT * log_channel_count)
            for pair in range(BLOCK_COUNT if is_doubling else 0):
                is_merged = pair < BLOCK_COUNT // 2
                peaks[pair] = max(peaks[2 * pair], peaks[2 * pair + 1]) if is_merged else 0.0
    normalizer.block_row, normalizer.block_length = 0, 2 * length if is_doubling else length
    normalizer.block_index = BLOCK_COUNT // 2 if is_doubling else (index + 1) % BLOCK_COUNT


@inlined
def select_tail_and_median(peaks: Float32Array) -> tuple[float, float]:
    """The `_TAIL_RANK`th largest and the median of the positive peaks."""
    count = 0
    for index in range(BLOCK_COUNT):
        count += peaks[index] > 0
    tail = median = math.inf if count else 0.0
    for index in range(BLOCK_COUNT if count else 0):
        peak, larger_count = peaks[index], 0
        for other in range(BLOCK_COUNT):
            larger_count += peaks[other] > peak
        tail = min(tail, peak) if larger_count < min(_TAIL_RANK, count) else tail
        median = min(median, peak) if larger_count <= count // 2 else median
    return tail, median


@inlined
def forget_peaks(calibration: StructScalar, size: float) -> None:
    """Drop the peaks that a scheduled transition left before its schedule was known."""
    for side in range(2):
        peaks = calibration.block_peaks[side]
        for index in range(BLOCK_COUNT):
            peaks[index] *= peaks[index] < size / 2


@inlined
def accept_deviation(calibration: StructScalar, min_limit: float) -> None:
    """Raise a limit that is still exceeded. It falls again once the behavior ends."""
    limit = max(min(calibration.limit[0], calibration.limit[1]), min_limit)
    if calibration.recent_peak > 0.8 * limit:
        calibration.accepted_limit = 1.5 * calibration.recent_peak
        for side in range(2):
            calibration.limit[side] = max(calibration.limit[side], calibration.accepted_limit)
