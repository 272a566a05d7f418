"""The left matrix profile: the distance from the latest readings to their best earlier match.

For every lag, the distance between the stream and the stream that long ago is an exponentially
weighted mean of absolute differences, so a sample costs O(lags) whatever the length of a match.
The long match searches eight times as many lags, on every fourth sample.
"""

import math
from typing import Any

from streamrrcf._typing import Float32Array, StructScalar
from streamrrcf.features.surprise.state import (
    HISTORY_LENGTH,
    RECENT_HISTORY_LENGTH,
    RESTORABLE_LENGTH,
)
from streamrrcf.features.surprise.table import (
    LEVEL,
    LONG_MATCH,
    MEDIUM_MATCH,
    SHORT_MATCH,
    SPANS,
    Z_LIMIT,
)
from streamrrcf.jit.decorators import inlined, to_float32
from streamrrcf.jit.simd import LANES, broadcast, load, maximum, minimum, reduce_min, store_all

MAX_RELATIVE_VALUE = 1e30

_SHORT_RATE = 0.6
_LONG_STRIDE = 4
_SEARCH_BLOCK = 16 * LANES
_MAX_LEVEL_STDS, _MAX_LIMITS = 7.0, 12.0  # bounds on one sample's difference
_HABITUAL_MASK_RATE = 0.01  # above this many masked runs per sample, they are no longer masked
_MIN_RELATIVE_LIMIT = 0.25  # of the mean distance


@inlined
def get_position(profile: StructScalar, lag: int) -> int:
    """The index in `history` of the reading that is `lag` samples older than the next one."""
    return int((lag - profile.count) & (HISTORY_LENGTH - 1))


@inlined
def to_relative(origin: float, reading: float) -> float:
    return to_float32(min(max(reading - origin, -MAX_RELATIVE_VALUE), MAX_RELATIVE_VALUE))


@inlined
def get_min_lag(window: int) -> int:
    """The exclusion zone, which keeps a subsequence from matching its own beginning."""
    return LANES * min(max(2 * window // LANES, 1), RECENT_HISTORY_LENGTH // (4 * LANES))


@inlined
def get_rate(feature: int, window: int) -> float:
    """The weight of the newest sample in a distance."""
    stride = _LONG_STRIDE if feature == LONG_MATCH else 1
    return _SHORT_RATE if feature == SHORT_MATCH else stride / (stride + SPANS[feature] * window)


@inlined
def _compute_difference(profile: StructScalar, lag: int, value: Any) -> Any:
    difference = value - load(profile.history, get_position(profile, lag))
    # The lower bound keeps a perfect match from decaying into slow subnormal numbers.
    return maximum(maximum(difference, broadcast(to_float32(1e-30))), 0 - difference)


@inlined
def _blend(distances: Float32Array, lag: int, difference: Any, rule: tuple[Any, Any]) -> Any:
    (rate, max_difference), distance = rule, load(distances, lag)
    return distance + (minimum(difference, max_difference) - distance) * rate


@inlined
def _get_rule(channel: StructScalar, feature: int, window: int, level_std: float) -> Any:
    """A match's rate, and the most that one sample adds: a spike must not leave a long tail."""
    max_difference, calibration = _MAX_LEVEL_STDS * level_std, channel.normalizer.features[feature]
    if feature != SHORT_MATCH and calibration.count >= 128:
        max_difference = min(
            max_difference, 3 * calibration.mean + _MAX_LIMITS * calibration.limit[0]
        )
    max_difference = min(max(max_difference, 1e-30), MAX_RELATIVE_VALUE)
    return broadcast(to_float32(get_rate(feature, window))), broadcast(to_float32(max_difference))


@inlined
def compute_matches(channel: StructScalar, window: int, evidence: StructScalar) -> None:
    profile, min_lag = channel.matrix_profile, get_min_lag(window)
    if profile.count < min_lag + 2 * LANES or not channel.sampling.resolution:
        return
    value = broadcast(to_relative(profile.origin, evidence.reading))
    short_rule = _get_rule(channel, SHORT_MATCH, window, evidence.level_std)
    medium_rule = _get_rule(channel, MEDIUM_MATCH, window, evidence.level_std)
    short = medium = broadcast(to_float32(math.inf))
    for lag in range(min_lag, min(profile.count, RECENT_HISTORY_LENGTH) - LANES + 1, LANES):
        difference = _compute_difference(profile, lag, value)
        short = minimum(short, _blend(profile.short_distances, lag, difference, short_rule))
        medium = minimum(medium, _blend(profile.medium_distances, lag, difference, medium_rule))
    evidence.short_distance = reduce_min(short)
    # A new value that was forecast, as on a random walk, is no surprise.
    evidence.statistic[SHORT_MATCH] = min(evidence.short_distance, abs(evidence.error))
    evidence.statistic[MEDIUM_MATCH] = reduce_min(medium)
    evidence.statistic[LONG_MATCH] = profile.long_distance

    tracker, calibrations = channel.tracker, channel.normalizer.features
    unresolved = max(2 * evidence.min_noise, 1e-6 * abs(evidence.reading - profile.origin), 1e-25)
    noise = tracker.states[tracker.home].noise
    # A channel that holds its value between updates moves by more than its mean error.
    step_noise = max(noise, min(noise / (channel.sampling.change_rate + 0.01), evidence.level_std))
    evidence.min_limit[SHORT_MATCH] = max(1.4 * unresolved, 2.5 * step_noise)
    evidence.expected[SHORT_MATCH] = evidence.reading - evidence.error
    evidence.difference[SHORT_MATCH] = evidence.error
    matched = profile.history[get_position(profile, profile.best_lag)]
    expected = profile.origin + matched if profile.best_lag else evidence.reading - evidence.error
    # Both readings are noisy, so a small difference has no direction.
    has_direction = abs(evidence.reading - expected) > 5 * evidence.sigma
    # A wandering channel has no match near the edge of its range; the level covers that case.
    z_score = abs(evidence.statistic[LEVEL])
    is_wandering = 3 * noise < evidence.level_std < 8 * calibrations[LONG_MATCH].mean
    is_wandering &= tracker.current == tracker.home
    edge_distance = (z_score - 1.5) * evidence.level_std if z_score < Z_LIMIT else 0.0
    for feature, divisor in ((MEDIUM_MATCH, 3), (LONG_MATCH, 6)):
        relative_limit = _MIN_RELATIVE_LIMIT * calibrations[feature].mean
        relative_limit = max(relative_limit, edge_distance * is_wandering)
        evidence.min_limit[feature] = max(unresolved / divisor, relative_limit, noise / 2)
        evidence.expected[feature] = expected
        evidence.difference[feature] = (evidence.reading - expected) * has_direction


@inlined
def search_older_history(profile: StructScalar, reading: float) -> float:
    """The short distance, over three samples, at the lags that `compute_matches` leaves out."""
    newest = broadcast(to_relative(profile.origin, reading))
    previous = broadcast(profile.unmasked_history[(profile.count - 1) % RESTORABLE_LENGTH])
    earlier = broadcast(profile.unmasked_history[(profile.count - 2) % RESTORABLE_LENGTH])
    smallest = broadcast(to_float32(math.inf))
    for lag in range(RECENT_HISTORY_LENGTH, min(profile.count, HISTORY_LENGTH) - LANES - 2, LANES):
        older = _SHORT_RATE * _compute_difference(profile, lag + 1, previous)
        older = older + (1 - _SHORT_RATE) * _compute_difference(profile, lag + 2, earlier)
        distance = (
            _SHORT_RATE * _compute_difference(profile, lag, newest) + (1 - _SHORT_RATE) * older
        )
        smallest = minimum(smallest, distance)
    return float(reduce_min(smallest))


@inlined
def update_matches(channel: StructScalar, window: int, evidence: StructScalar) -> None:
    profile, min_lag = channel.matrix_profile, get_min_lag(window)
    if not channel.sampling.resolution:
        return
    value = broadcast(to_relative(profile.origin, evidence.reading))
    short_rule = _get_rule(channel, SHORT_MATCH, window, evidence.level_std)
    medium_rule = _get_rule(channel, MEDIUM_MATCH, window, evidence.level_std)
    # Lags just beyond the history so far are updated too, so that they do not start from 0.
    end_lag = profile.count + _SEARCH_BLOCK
    for lag in range(min_lag, min(end_lag, RECENT_HISTORY_LENGTH), LANES):
        difference = _compute_difference(profile, lag, value)
        short = _blend(profile.short_distances, lag, difference, short_rule)
        medium = _blend(profile.medium_distances, lag, difference, medium_rule)
        store_all(profile.short_distances, lag, short)
        store_all(profile.medium_distances, lag, medium)
    if profile.count % _LONG_STRIDE:
        return
    rule = _get_rule(channel, LONG_MATCH, window, evidence.level_std)
    best_distance, best_lag, lag_count = to_float32(math.inf), 0, profile.count
    for start in range(min_lag, min(end_lag, HISTORY_LENGTH), _SEARCH_BLOCK):
        smallest = broadcast(to_float32(math.inf))
        for lag in range(start, min(start + _SEARCH_BLOCK, HISTORY_LENGTH), LANES):
            difference = _compute_difference(profile, lag, value)
            distance = _blend(profile.long_distances, lag, difference, rule)
            store_all(profile.long_distances, lag, distance)
            if lag < lag_count:
                smallest = minimum(smallest, distance)
        if reduce_min(smallest) < best_distance:
            best_distance, best_lag = reduce_min(smallest), start
    if best_lag:
        while profile.long_distances[best_lag] > best_distance and best_lag < HISTORY_LENGTH - 1:
            best_lag += 1
        profile.long_distance, profile.best_lag = best_distance, best_lag


@inlined
def _write_history(profile: StructScalar, position: int, value: float) -> None:
    profile.history[position] = value
    if position < LANES:  # vectors are loaded past the end of the ring
        profile.history[HISTORY_LENGTH + position] = value


@inlined
def append_history(
    profile: StructScalar, reading: float, is_anomalous: bool, can_accept: bool
) -> None:
    """An anomalous reading is masked, so that it is no match for the next one like it.

    Its place is taken by what followed the last normal match, so a long fault erases no pattern.
    """
    is_onset = is_anomalous and not profile.masked_count
    profile.mask_rate += (is_onset - profile.mask_rate) / RECENT_HISTORY_LENGTH
    profile.masked_count = profile.masked_count + 1 if is_anomalous else 0
    profile.mask_lag = profile.best_lag if is_onset else profile.mask_lag
    value = to_relative(profile.origin, reading)
    profile.unmasked_history[profile.count % RESTORABLE_LENGTH] = value
    if is_anomalous and not (can_accept and profile.mask_rate > _HABITUAL_MASK_RATE):
        value = profile.history[get_position(profile, max(profile.mask_lag, 1))]
    _write_history(profile, get_position(profile, 0), value)
    profile.count += 1


@inlined
def skip_history(profile: StructScalar, sample_count: int) -> None:
    """Keep the lags aligned in time across omitted samples, which repeat the best match."""
    for _ in range(sample_count):
        value = profile.history[get_position(profile, max(profile.best_lag, 1))]
        profile.unmasked_history[profile.count % RESTORABLE_LENGTH] = value
        _write_history(profile, get_position(profile, 0), value)
        profile.count += 1


@inlined
def unmask_history(profile: StructScalar, sample_count: int) -> None:
    for lag in range(1, min(sample_count, profile.count, RESTORABLE_LENGTH) + 1):
        value = profile.unmasked_history[(profile.count - lag) % RESTORABLE_LENGTH]
        _write_history(profile, get_position(profile, lag), value)


@inlined
def move_origin(profile: StructScalar, origin: float) -> None:
    """Keep the float32 history precise when the level has moved far from its origin."""
    shift = to_relative(profile.origin, origin)
    for values in (profile.history[:], profile.unmasked_history[:]):
        for position in range(len(values)):
            values[position] = to_relative(shift, values[position])
    profile.origin = origin if abs(shift) >= MAX_RELATIVE_VALUE else profile.origin + shift
