"""A channel's operating states, each with its own level and noise, and the features of a level.

The *current* state is where the channel is, and the *home* state is where it is expected. They
differ from an unexplained transition until the channel returns or the change is accepted.
"""

import math

from streamrrcf._typing import StructScalar
from streamrrcf.features.surprise.state import OPERATING_STATE_COUNT
from streamrrcf.features.surprise.table import (
    DRIFT,
    LEVEL,
    LONG_MEAN,
    MIN_STATE_FRACTION,
    SHORT_MEAN,
    SPANS,
    VARIANCE,
    Z_LIMIT,
)
from streamrrcf.jit.decorators import inlined

MEAN_ABSOLUTE_TO_STD = math.sqrt(math.pi / 2)
PRIOR_COUNT = 16.0

_MEAN_CLIP = 3.5  # in standard deviations, so that a spike leaves no tail in a mean
_EXCURSION_CLIP = 25.0  # once the channel has settled in another state
_MIN_VISIT_LENGTH = 32
_NOISE_HORIZON, _LEVEL_HORIZON, _REFERENCE_HORIZON = 512, 16_384, 32_768
_MIN_REFERENCE_COUNT = 1000


@inlined
def compute_noise(state: StructScalar, min_noise: float) -> float:
    return float(max(state.noise * (1 + 12 / state.count), min_noise))


@inlined
def compute_level_std(state: StructScalar, min_noise: float) -> float:
    return float(max(math.sqrt(state.variance) * (1 + 12 / state.count), state.noise, min_noise))


@inlined
def find_state(tracker: StructScalar, level: float, size: float, min_noise: float) -> int:
    """The most occupied state that holds `level` after a jump of `size`, or -1."""
    match_index = -1
    for index in range(OPERATING_STATE_COUNT):
        state = tracker.states[index]
        if state.count:
            tolerance = max(_MEAN_CLIP * compute_level_std(state, min_noise), 0.1 * abs(size))
            if abs(level - state.mean) <= tolerance:
                if index == tracker.home:
                    return index
                if match_index < 0 or state.occupancy > tracker.states[match_index].occupancy:
                    match_index = index
    return match_index


@inlined
def create_state(tracker: StructScalar, level: float, noise: float) -> int:
    """Replace the least occupied state that is not in use, and return its index."""
    evicted_index = -1
    for index in range(OPERATING_STATE_COUNT):
        if (
            index != tracker.home
            and index != tracker.previous_home
            and (
                evicted_index < 0
                or tracker.states[index].occupancy < tracker.states[evicted_index].occupancy
            )
        ):
            evicted_index = index
    state = tracker.states[evicted_index]
    state.mean, state.variance, state.noise, state.count = level, noise**2, noise, PRIOR_COUNT
    state.occupancy = state.reference_count = state.longest_run = state.run_count = 0.0
    state.longest_rest = state.rest_total = 0.0
    return evicted_index


@inlined
def is_recurring_state(tracker: StructScalar, index: int) -> bool:
    total = 0.0
    for state in tracker.states:
        total += state.occupancy
    return bool(index >= 0 and tracker.states[index].occupancy > MIN_STATE_FRACTION * total)


@inlined
def enter_state(tracker: StructScalar, index: int) -> None:
    if index != tracker.current:
        # Occupancy decays by transition and not by sample, so it suits cycles of any length.
        for state in tracker.states:
            state.occupancy *= 0.9 if tracker.visit_length >= _MIN_VISIT_LENGTH else 1.0
        tracker.current, tracker.visit_length, tracker.unflagged_count = index, 0, 0
        if index == tracker.home:
            tracker.short_mean = tracker.long_mean = 0.0


@inlined
def make_current_state_home(tracker: StructScalar, is_accepted: bool) -> None:
    if tracker.current == tracker.home:
        return
    home, previous = tracker.states[tracker.home], tracker.states[tracker.previous_home]
    if not (is_accepted and tracker.is_home_accepted and previous.occupancy > home.occupancy):
        tracker.previous_home = tracker.home
    tracker.home, tracker.is_home_accepted = tracker.current, is_accepted
    tracker.short_mean = tracker.long_mean = 0.0
    tracker.slow_level = tracker.states[tracker.home].mean
    tracker.recent_error = 1.0


@inlined
def compute_level_features(tracker: StructScalar, window: int, evidence: StructScalar) -> None:
    statistic = evidence.statistic
    home, current = tracker.states[tracker.home], tracker.states[tracker.current]
    std, difference = evidence.level_std, evidence.reading - home.mean
    statistic[LEVEL], evidence.difference[LEVEL] = difference / std, difference
    evidence.min_limit[LEVEL] = Z_LIMIT
    evidence.expected[LEVEL] = evidence.expected[SHORT_MEAN] = evidence.expected[LONG_MEAN] = (
        home.mean
    )

    max_z_score = _MEAN_CLIP if tracker.current == tracker.home else _EXCURSION_CLIP
    clipped = min(max(statistic[LEVEL], -max_z_score), max_z_score)
    for feature, mean in ((SHORT_MEAN, tracker.short_mean), (LONG_MEAN, tracker.long_mean)):
        rate = 1 / (SPANS[feature] * window)
        statistic[feature] = mean + rate * (clipped - mean)
        evidence.min_limit[feature] = Z_LIMIT * math.sqrt(rate / (2 - rate))
        is_consistent = statistic[feature] * difference > 0
        evidence.difference[feature] = statistic[feature] * std if is_consistent else 0.0

    unresolved = 0.1 * current.noise + evidence.min_noise / 3
    error = MEAN_ABSOLUTE_TO_STD * abs(evidence.error) / evidence.inflation
    ratio = min((error + unresolved) / (current.noise + unresolved), 5.0)
    statistic[VARIANCE] = math.log(tracker.recent_error + (ratio - tracker.recent_error) / window)
    evidence.min_limit[VARIANCE], evidence.difference[VARIANCE] = 0.9, evidence.error
    evidence.expected[VARIANCE] = evidence.reading - evidence.error

    distance = abs(evidence.reading - tracker.baseline)
    evidence.rarity = distance / math.hypot(
        distance, 4 * max(tracker.baseline_std, evidence.min_noise)
    )

    if home.reference_count >= _MIN_REFERENCE_COUNT:
        noise = compute_noise(home, evidence.min_noise)
        evidence.difference[DRIFT] = tracker.slow_level - home.reference
        limit = max(6 * math.sqrt(home.reference_variance), 2 * noise)
        statistic[DRIFT], evidence.expected[DRIFT] = (
            evidence.difference[DRIFT] / limit,
            home.reference,
        )


@inlined
def update_level_features(
    tracker: StructScalar, window: int, evidence: StructScalar, is_normal: bool
) -> None:
    """Learn a reading that is not part of an explained transition."""
    reading, statistic = evidence.reading, evidence.statistic
    tracker.short_mean, tracker.long_mean = statistic[SHORT_MEAN], statistic[LONG_MEAN]
    tracker.recent_error = math.exp(statistic[VARIANCE])
    tracker.visit_length += 1
    home, state = tracker.states[tracker.home], tracker.states[tracker.current]
    state.occupancy += 1
    if tracker.current != tracker.home:
        if abs(statistic[LEVEL]) < 2.5 and not tracker.is_in_transition:
            enter_state(tracker, tracker.home)
            return
        # A change that is not flagged, as during warm-up, needs no acceptance.
        tracker.unflagged_count = tracker.unflagged_count + 1 if is_normal else 0
        if tracker.unflagged_count >= _MIN_VISIT_LENGTH:
            make_current_state_home(tracker, True)
    else:
        radius = Z_LIMIT * evidence.level_std
        change = min(max(reading - tracker.slow_level, -radius), radius)
        tracker.slow_level += change / (SPANS[DRIFT] * window)
        if not is_normal:
            return
        _update_reference(home, tracker.slow_level, evidence.min_noise)

    state.count += 1
    max_error = Z_LIMIT * compute_noise(state, 1e-100) + evidence.min_noise
    error = min(abs(evidence.error) / evidence.inflation, max_error)
    # A rest, as at night, says nothing of the noise when the channel moves again.
    if not (evidence.is_resting and state.run_count > PRIOR_COUNT):
        rate = 2 / min(state.count, 2 * _NOISE_HORIZON)
        state.noise += rate * (MEAN_ABSOLUTE_TO_STD * error - state.noise)
    if not (tracker.is_in_transition or evidence.is_jump):
        radius = 2 * Z_LIMIT * compute_level_std(state, evidence.min_noise)
        difference = min(max(reading - state.mean, -radius), radius)
        rate = max(1.5 / state.count, 1 / _LEVEL_HORIZON)
        state.mean += rate * difference
        state.variance = (1 - rate) * (state.variance + rate * difference**2)


@inlined
def update_baseline(tracker: StructScalar, count: int, evidence: StructScalar) -> None:
    """The long-term level and spread. Clipping makes them follow a far excursion only slowly."""
    radius = 3 * max(tracker.baseline_std, evidence.min_noise, tracker.states[tracker.home].noise)
    difference = min(max(evidence.reading - tracker.baseline, -radius), radius)
    rate = 1 / min(count, _REFERENCE_HORIZON)
    tracker.baseline += rate * difference
    tracker.baseline_std += rate * (MEAN_ABSOLUTE_TO_STD * abs(difference) - tracker.baseline_std)
    rate = 1.0 if evidence.is_jump or evidence.is_return else 1 / 8
    tracker.recent_level += rate * (evidence.reading - tracker.recent_level)


@inlined
def _update_reference(state: StructScalar, level: float, min_noise: float) -> None:
    """The reference of a stationary level stops following it once it departs, so drift adds up."""
    if not state.reference_count:
        state.reference, state.reference_variance = level, 0.0
    difference, std = level - state.reference, math.sqrt(state.reference_variance)
    is_stationary = state.reference_count >= _MIN_REFERENCE_COUNT and std < 0.5 * state.noise
    if not is_stationary or abs(difference) < 4 * std + min_noise:
        state.reference_count += 1
        rate = 1 / min(state.reference_count, _REFERENCE_HORIZON)
        state.reference += rate * difference
        state.reference_variance = (1 - rate) * (state.reference_variance + rate * difference**2)


@inlined
def accept_level(tracker: StructScalar, evidence: StructScalar) -> None:
    """Make the present level and noise the normal ones."""
    deviation, current = evidence.deviation, tracker.states[tracker.current]
    noise = max(current.noise, evidence.min_noise / 3) * tracker.recent_error
    if deviation[VARIANCE] > 0.7:
        current.noise, tracker.recent_error = noise, 1.0
        current.variance = max(current.variance, noise**2)
    has_moved = (
        max(deviation[LEVEL], deviation[SHORT_MEAN], deviation[LONG_MEAN], deviation[DRIFT]) > 0.8
    )
    if has_moved and tracker.current == tracker.home:
        variance = current.variance
        enter_state(tracker, create_state(tracker, tracker.recent_level, current.noise))
        tracker.states[tracker.current].variance = variance
    make_current_state_home(tracker, True)
