"""The default features of all channels for the next sample. Nothing here changes any state."""

import math

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.features.surprise.matrix_profile import compute_matches, search_older_history
from streamrrcf.features.surprise.normalization import MAX_DEVIATION, compute_deviations
from streamrrcf.features.surprise.operating_states import (
    compute_level_features,
    compute_level_std,
    compute_noise,
    is_recurring_state,
)
from streamrrcf.features.surprise.regression import compute_residuals, suppress_induced_residuals
from streamrrcf.features.surprise.sampling import (
    GAP_STEPS,
    compute_flatline,
    compute_sampling,
    count_skipped_samples,
)
from streamrrcf.features.surprise.schedules import BY_RETURN, OFF_SCHEDULE, is_explained
from streamrrcf.features.surprise.seasonal_profile import compute_seasonal_residual
from streamrrcf.features.surprise.state import GROUP_SIZE, INIT_SAMPLE_COUNT
from streamrrcf.features.surprise.table import (
    DRIFT,
    FEATURE_COUNT,
    INNOVATION,
    LEVEL,
    LONG_MATCH,
    LONG_MEAN,
    SCHEDULE,
    SHORT_MATCH,
    SHORT_MEAN,
    Z_LIMIT,
)
from streamrrcf.features.surprise.transitions import (
    compute_explanation,
    compute_innovation,
    is_context_jump,
)
from streamrrcf.jit.decorators import inlined

_MAX_SCHEDULE_DEVIATION = 3.0
_FIRST_CHANGE_DEVIATION = 3.0
_FAMILIAR_DEVIATION, _EXPLAINED_DEVIATION = 0.7, 0.6
_MIN_SEARCHED_DEVIATION = 0.5
_MIN_HEAVY_LIMIT = 6.0  # in standard deviations
_SEASONAL_Z_LIMIT = 8.0


@inlined
def compute_features(
    channels: StructArray,
    stream: StructScalar,
    values: FloatArray,
    time: float,
    evidence: StructArray,
) -> None:
    has_context_jump = stream.context_jump_age > 0
    for index in range(len(channels)):
        channel, own = channels[index], evidence[index]
        own.is_present = own.is_jump = False
        own.reading, own.sigma, own.rarity = channel.sampling.last_value, 0.0, 0.0
        own.context_z_score = own.seasonal_z_score = math.inf
        if math.isfinite(values[index]):
            compute_sampling(channel.sampling, values[index], time, own)
            own.is_present = channel.sampling.count >= INIT_SAMPLE_COUNT
        for feature in range(FEATURE_COUNT):
            own.statistic[feature], own.expected[feature] = math.nan, own.reading
            own.deviation[feature] = own.difference[feature] = own.min_limit[feature] = 0.0
        if own.is_present:
            own.level_std = compute_level_std(
                channel.tracker.states[channel.tracker.home], own.min_noise
            )
            compute_innovation(channel, own)
            has_context_jump |= is_context_jump(channel, own)
    for start in range(0, len(channels), GROUP_SIZE):
        group, group_evidence = (
            channels[start : start + GROUP_SIZE],
            evidence[start : start + GROUP_SIZE],
        )
        if len(group) > 1:
            compute_residuals(group, stream.window, group_evidence)
        for index in range(len(group)):
            if group_evidence[index].is_present:
                _compute_statistics(
                    group[index], stream, time, has_context_jump, group_evidence[index]
                )
                compute_deviations(
                    group[index].normalizer, stream.log_channel_count, group_evidence[index]
                )
                _discount_deviations(group[index], stream, group_evidence[index])
        if len(group) > 1:
            suppress_induced_residuals(group, group_evidence)


@inlined
def _compute_statistics(
    channel: StructScalar,
    stream: StructScalar,
    time: float,
    has_context_jump: bool,
    evidence: StructScalar,
) -> None:
    tracker, statistic = channel.tracker, evidence.statistic
    compute_explanation(channel, stream, time, has_context_jump, evidence)
    compute_level_features(tracker, stream.window, evidence)
    compute_flatline(channel.sampling, tracker.states[tracker.current], evidence)
    is_gap = evidence.step > GAP_STEPS or count_skipped_samples(channel.sampling, evidence.step) > 0
    if not (is_gap or channel.matrix_profile.muted_count):
        compute_matches(channel, stream.window, evidence)
    if stream.has_calendar:
        compute_seasonal_residual(channel, stream.window, time, evidence)

    cause, home = evidence.explanation.cause, tracker.states[tracker.home]
    if channel.schedules.violation_rows_left or cause == OFF_SCHEDULE:
        expected = home.mean if cause == OFF_SCHEDULE else channel.schedules.expected_level
        difference = evidence.reading - expected
        evidence.expected[SCHEDULE], evidence.difference[SCHEDULE] = expected, difference
        limit = Z_LIMIT * compute_noise(home, evidence.min_noise / 4)
        statistic[SCHEDULE] = min(abs(difference) / limit, _MAX_SCHEDULE_DEVIATION)
    if is_explained(evidence.explanation) or evidence.is_first_change:
        # On its way back from an excursion, the level stays anomalous until it has arrived.
        is_returning = cause == BY_RETURN and tracker.current != tracker.home
        for feature in range(LEVEL + 1 if is_returning else LEVEL, FEATURE_COUNT):
            statistic[feature] = math.nan


@inlined
def _discount_deviations(
    channel: StructScalar, stream: StructScalar, evidence: StructScalar
) -> None:
    """Lower the deviations that another view of the channel accounts for."""
    tracker, deviation = channel.tracker, evidence.deviation
    if evidence.is_first_change and not is_explained(evidence.explanation):
        # It has no scale. It is less of a surprise if other constant channels have changed too.
        deviation[INNOVATION] = _FIRST_CHANGE_DEVIATION / (1 + stream.first_change_count)
        return
    if deviation[SHORT_MATCH] > _MIN_SEARCHED_DEVIATION:  # seldom, so the search costs little
        distance = search_older_history(channel.matrix_profile, evidence.reading)
        deviation[SHORT_MATCH] *= min(distance / evidence.statistic[SHORT_MATCH], 1.0)
        evidence.short_distance = min(evidence.short_distance, distance)
    # In a channel with a heavy tail, a large move counts less if the same one was seen before.
    if not math.isnan(evidence.statistic[SHORT_MATCH]):
        for feature in range(
            LEVEL if tracker.current == tracker.home else INNOVATION, INNOVATION + 1
        ):
            is_heavy = channel.normalizer.features[feature].limit[0] > _MIN_HEAVY_LIMIT
            if is_heavy and deviation[feature] > _FAMILIAR_DEVIATION:
                novelty = (
                    deviation[feature] * evidence.short_distance / abs(evidence.difference[feature])
                )
                novelty = 1.5 * min(novelty, deviation[SHORT_MATCH])
                deviation[feature] = min(deviation[feature], _FAMILIAR_DEVIATION + novelty)
    # A heavy tail accounts for brief outliers, but not for a stay in a rare state.
    is_staying = tracker.current != tracker.home and tracker.visit_length >= stream.window
    if is_staying and not is_recurring_state(tracker, tracker.current):
        for feature in (LEVEL, SHORT_MEAN):
            z_score = abs(evidence.statistic[feature])
            if z_score > 2 * Z_LIMIT:
                deviation[feature] = max(deviation[feature], min(z_score / Z_LIMIT, MAX_DEVIATION))
    # A level that the context or the time of day predicts is normal.
    by_context = min(evidence.context_z_score / Z_LIMIT, 1e100) ** 2
    by_either = min(
        by_context, _EXPLAINED_DEVIATION + evidence.seasonal_z_score / _SEASONAL_Z_LIMIT
    )
    if by_either < 1e100:
        for feature in (LEVEL, SHORT_MEAN, LONG_MEAN, DRIFT):
            deviation[feature] = min(deviation[feature], by_either)
        for feature in range(SHORT_MATCH, LONG_MATCH + 1):
            deviation[feature] = min(deviation[feature], by_context)
        evidence.rarity = min(evidence.rarity, by_either)
