"""Learning the sample whose evidence `compute_deviations` has left."""

import math

from streamrrcf._typing import FloatArray, StructScalar
from streamrrcf.core.learning_action import RUN_COUNT_DECREMENT, LearningAction
from streamrrcf.features.surprise.conditioning import update_bin
from streamrrcf.features.surprise.jumps import is_context_jump
from streamrrcf.features.surprise.limits import BLOCK_LENGTH, accept_peaks, close_block, start_limit
from streamrrcf.features.surprise.models.levels import enter_state, update_levels
from streamrrcf.features.surprise.models.matrix_profile import (
    History,
    append_history,
    get_reading,
    move_origin,
    update_matches,
)
from streamrrcf.features.surprise.models.sampling import (
    count_equal_readings,
    count_omitted_samples,
    update_sampling,
)
from streamrrcf.features.surprise.models.schedule import update_schedule
from streamrrcf.features.surprise.models.transitions import update_transition
from streamrrcf.features.surprise.models.trend import (
    get_slow_slope,
    move_trend,
    start_trend,
    update_trend,
)
from streamrrcf.features.surprise.parameters import (
    CONSTANT_RUN_LENGTH,
    DAY,
    GAP_STEPS,
    INIT_SAMPLE_COUNT,
    LONG_HORIZON,
    MAX_ACCEPTED_GROWTH,
    MIN_ANOMALOUS_DEVIATION,
    MIN_MASKED_DEVIATION,
    MIN_SCALE,
    MIN_STATE_SHARE,
    SEASONAL_HORIZON,
    SETTLING_COUNT,
    SHORT_HORIZON,
    WEEK,
    Z_INLIER,
    Z_LIMIT,
)
from streamrrcf.features.surprise.relations import record_regressor, update_relations
from streamrrcf.features.surprise.state import Features, get_bin
from streamrrcf.features.surprise.statistics import compute_max_differences
from streamrrcf.features.surprise.table import (
    BIN_COUNTS,
    BY_HOUR,
    BY_LEVEL,
    CONDITIONS,
    FEATURE_COUNT,
    INDEX,
    IS_FORECAST_ERROR,
    IS_ONE_SIDED,
    IS_STANDARDIZED,
    SOURCES,
    SPANS,
)
from streamrrcf.jit.decorators import inlined

_MAX_ORIGIN_SPREADS = 1000  # beyond this, the float32 history loses precision
_RARE_STAY_SPANS = 3
_FAST_FORGETTING = 3
_MOVEMENT_LAGS = 32, 41  # two, so that no one period makes both small


@inlined
def update_features(features: Features, values: FloatArray, time: float, action: int) -> None:
    channels, stream = features.channels, features.stream[0]
    is_deferred = action == LearningAction.DEFER
    if action == LearningAction.DISCARD_DEFERRED:
        stream.deferred_count = 0.0
    elif action != LearningAction.ACCEPT_DEFERRED:
        stream.deferred_count = _count_run(stream.deferred_count, is_deferred)
    stream.context_jump_count = max(stream.context_jump_count - 1, 0)
    stream.count += 1
    stream.first_change_count *= 1 - 2 / min(stream.count + 1, LONG_HORIZON)
    has_started = False
    for index in range(len(channels)):
        channel, evidence = channels[index], features.evidence[index]
        sampling, regression = channel.sampling, features.regressions[index]
        if evidence.is_present:
            has_started = True
            if not regression.is_context:
                stream.first_change_count += evidence.statistic[INDEX.first_change] > 0
            elif is_context_jump(channel, evidence):
                stream.context_jump_count = SETTLING_COUNT
            record_regressor(channel, regression, evidence)
            _update_channel(
                features,
                index,
                time,
                LearningAction.LEARN.value if regression.is_context else action,
            )
        elif not math.isfinite(values[index]):
            if regression.residual_std and time - sampling.last_time > 2 * sampling.interval:
                regression.value = evidence.regressor  # a slow channel holds its value instead
            continue
        else:
            channel.trend.init_buffer[sampling.count] = evidence.reading
            if sampling.count == INIT_SAMPLE_COUNT - 1:
                _start_channel(channel, regression, time)
        update_sampling(sampling, evidence.reading, time)
    if has_started and len(channels) > 1 and not is_deferred:
        update_relations(features)


@inlined
def start_calendar(features: Features, time: float) -> None:
    """After the first sample with a time, forget what was measured in sample counts."""
    features.stream[0].has_calendar = True
    for channel in features.channels:
        transitions = channel.transitions
        channel.sampling.interval, channel.sampling.last_time = 0.0, time
        transitions.log.start_time = transitions.current.time = time
        for entry in transitions.log.entries:
            entry.time, entry.stay, entry.period = time, 0.0, 0.0


@inlined
def _start_channel(channel: StructScalar, regression: StructScalar, time: float) -> None:
    level, channel.noise = start_trend(channel.trend)
    channel.levels.level = channel.matrix_profile.origin = level
    regression.mean = regression.value = level
    channel.transitions.log.start_time = time
    for feature in range(FEATURE_COUNT):
        for side in range(2):
            start_limit(channel.limits[feature, side])


@inlined
def _count_run(count: float, is_anomalous: bool) -> float:
    return max(count + (1.0 if is_anomalous else -RUN_COUNT_DECREMENT), 0.0)


@inlined
def _update_channel(features: Features, index: int, time: float, action: int) -> None:
    channel, stream, evidence = (
        features.channels[index],
        features.stream[0],
        features.evidence[index],
    )
    max_deviation = 0.0
    for feature in range(FEATURE_COUNT):
        max_deviation = max(max_deviation, evidence.deviation[feature])
    is_accepted = action == LearningAction.ACCEPT_DEFERRED
    is_anomalous = is_accepted or action == LearningAction.DEFER
    is_anomalous &= max_deviation > MIN_ANOMALOUS_DEVIATION
    channel.anomalous_count = _count_run(channel.anomalous_count, is_anomalous)
    rate = 1 / min(channel.sampling.count + SHORT_HORIZON, LONG_HORIZON)
    channel.anomalous_share += rate * (is_anomalous - channel.anomalous_share)
    # Accept a channel only after its own anomalous run is about as long as the stream's.
    is_accepted &= 2 * channel.anomalous_count > stream.deferred_count
    is_accepted = is_accepted and not _is_growing(channel, evidence)
    is_learned = is_accepted or not is_anomalous

    _update_bins(channel, stream.window, evidence, is_learned)
    _update_limits(channel, stream, evidence, is_learned)
    _update_history(
        channel,
        features.history,
        index,
        stream.window,
        evidence,
        is_learned or max_deviation < MIN_MASKED_DEVIATION,
    )
    has_moved = _update_models(channel, time, evidence, is_learned)
    levels, transitions, is_gap = channel.levels, channel.transitions, evidence.step > GAP_STEPS
    if has_moved and channel.anomalous_count > transitions.current.duration + SETTLING_COUNT:
        # It has left an anomalous level. A return there is not normal, and the means are stale.
        transitions.previous_stay, state = 0.0, channel.bins[levels.state]
        if abs(levels.level - state.center) < Z_INLIER * state.scale:
            channel.means[:] = 0.0
    if is_accepted or is_gap or (has_moved and is_learned):
        is_new_state = enter_state(levels, channel.bins, evidence.sigma, channel.sampling.count)
        channel.is_state_expected = (
            evidence.is_expected if is_new_state else channel.is_state_expected
        )
        if is_new_state or is_gap or evidence.is_expected:
            _restart_memory(channel, features.history, index, stream.window, is_gap or is_accepted)
        if is_accepted:
            _accept_change(channel, is_new_state)


@inlined
def _is_growing(channel: StructScalar, evidence: StructScalar) -> bool:
    offset = channel.levels.level - channel.bins[channel.levels.state].center
    growth = get_slow_slope(channel.trend) * math.copysign(SHORT_HORIZON, offset)
    min_growth = max(MAX_ACCEPTED_GROWTH * abs(offset), Z_INLIER * channel.noise)
    return bool(growth > min_growth and evidence.deviation[INDEX.level] > 1)


@inlined
def _update_bins(
    channel: StructScalar, window: int, evidence: StructScalar, is_learned: bool
) -> None:
    sampling, transitions = channel.sampling, channel.transitions
    is_moving = evidence.is_jump or transitions.is_active
    # A constant run, and the errors in a transition's direction, say nothing of the noise.
    is_noise = count_equal_readings(sampling, evidence.reading) < 2 * CONSTANT_RUN_LENGTH
    if transitions.is_active:
        is_noise &= (evidence.reading - evidence.forecast) * transitions.current.sign <= 0
    # Short anomalous runs that hold a large share of the time are part of the channel's behavior.
    is_recurring = channel.anomalous_share > MIN_STATE_SHARE
    is_recurring &= 2 * channel.anomalous_count < SHORT_HORIZON
    pooling_rate = 1 / min(sampling.count - INIT_SAMPLE_COUNT + 1, 2 * SHORT_HORIZON)
    for feature in range(FEATURE_COUNT):
        statistic, condition = evidence.statistic[feature], CONDITIONS[feature]
        if math.isnan(statistic) or IS_STANDARDIZED[feature] or evidence.is_expected:
            continue
        if SOURCES[feature] >= 0 or feature == INDEX.variance:
            channel.means[feature] = statistic
        bin_, is_error = get_bin(channel, evidence, feature), IS_FORECAST_ERROR[feature]
        # A level's bin has few consecutive samples, so those are more nearly independent.
        weight = 1 / (1 + SPANS[feature] * window / (8 if condition == BY_LEVEL else 2))
        horizon = SHORT_HORIZON if is_error else weight * LONG_HORIZON
        if condition == BY_LEVEL and not is_error:
            # Matches are far off until a whole cycle has passed, so forget that soon.
            horizon = min(horizon, weight + bin_.count / _FAST_FORGETTING)
        is_initializing = bin_.count < INIT_SAMPLE_COUNT
        is_included = (
            is_initializing or is_recurring or (is_learned and evidence.deviation[feature] < 1)
        )
        if SOURCES[feature] == INDEX.level:  # a drift must not widen its own scale as it grows
            is_included &= (
                is_initializing or is_recurring or abs(evidence.z_score[feature]) < Z_INLIER
            )
        if feature == INDEX.level:
            is_included &= not is_moving and (is_learned or is_initializing)
        if is_error:
            is_included &= is_noise and not (evidence.is_onset and is_initializing)
        elif condition >= BY_HOUR:
            # A visit is one observation. What recurs at a time of day is normal, even if flagged.
            bin_seconds = (DAY if condition == BY_HOUR else WEEK) / BIN_COUNTS[condition]
            weight = min(sampling.interval / bin_seconds, 1.0) + MIN_SCALE
            horizon, is_included = SEASONAL_HORIZON, True
        if is_included and (bin_.count or is_error or not is_moving):
            pooled_scale = channel.pooled_scales[feature]
            pooled_scale += pooling_rate * (bin_.scale - pooled_scale)
            channel.pooled_scales[feature] = pooled_scale
            min_scale = evidence.min_scale[feature]
            update_bin(
                bin_,
                statistic,
                min_scale,
                pooled_scale,
                weight,
                horizon,
                not is_error and SOURCES[feature] < 0,
            )
    bin_ = get_bin(channel, evidence, INDEX.innovation)
    channel.noise = bin_.scale if bin_.count >= SETTLING_COUNT else channel.noise


@inlined
def _update_limits(
    channel: StructScalar, stream: StructScalar, evidence: StructScalar, is_learned: bool
) -> None:
    for feature in range(FEATURE_COUNT):
        z_score = evidence.z_score[feature]
        limit = channel.limits[feature, int(z_score < 0)]
        limit.block_peak = max(limit.block_peak, abs(z_score))
    block_index, block_row = divmod(channel.sampling.count, BLOCK_LENGTH)
    if block_row or not channel.sampling.resolution:
        return
    for feature in range(FEATURE_COUNT):
        if get_bin(channel, evidence, feature).count < 2:  # also for a standardized statistic
            continue
        for side in range(1 if IS_ONE_SIDED[feature] else 2):
            limit, counts = channel.limits[feature, side], channel.histograms[feature, side].counts
            close_block(limit, counts, block_index, not is_learned, stream.log_channel_count)


@inlined
def _update_history(
    channel: StructScalar,
    history: History,
    index: int,
    window: int,
    evidence: StructScalar,
    is_normal: bool,
) -> None:
    profile, values, reading = channel.matrix_profile, history.values[index], evidence.reading
    # Omitted samples repeat the best match, so that lags stay aligned in time.
    omitted_count = count_omitted_samples(channel.sampling, evidence.step)
    for _ in range(min(omitted_count, len(values) // 4)):
        append_history(profile, values, reading, True)
    if channel.sampling.resolution and not channel.settling_count:
        recent, long = history.recent_distances[index], history.long_distances[index]
        max_differences = compute_max_differences(channel, evidence)
        update_matches(profile, values, recent, long, reading, window, max_differences)
    if is_normal:
        movement = 0.0
        for lag in _MOVEMENT_LAGS:
            movement = max(movement, abs(reading - get_reading(profile, values, lag)))
        rate = max(_FAST_FORGETTING / (profile.count + _FAST_FORGETTING), 1 / LONG_HORIZON)
        channel.mean_distance += rate * (profile.long_distance - channel.mean_distance)
        channel.movement += rate * (min(movement, 2 * Z_LIMIT * evidence.spread) - channel.movement)
    append_history(profile, values, reading, not is_normal)
    is_far = abs(channel.levels.level - profile.origin) > _MAX_ORIGIN_SPREADS * evidence.spread
    if is_far and is_normal and channel.sampling.count % SHORT_HORIZON == 2 * INIT_SAMPLE_COUNT:
        move_origin(profile, values, channel.levels.level)


@inlined
def _update_models(
    channel: StructScalar, time: float, evidence: StructScalar, is_learned: bool
) -> bool:
    """Return whether a transition has ended at a new level."""
    trend, transitions, reading = channel.trend, channel.transitions, evidence.reading
    if evidence.is_return:
        move_trend(trend, evidence.forecast - evidence.change)
    is_steady = not (evidence.is_expected or evidence.step > GAP_STEPS)
    noise, weight = evidence.sigma / evidence.inflation, 0.0 if evidence.is_onset else 1.0
    update_trend(
        trend,
        reading,
        evidence.step,
        noise,
        weight,
        is_steady,
        is_steady and not (channel.settling_count or transitions.is_active),
    )
    if evidence.is_jump:
        move_trend(trend, reading)
    # The baseline learns short anomalous runs too, so that it comes to span all operating states.
    has_baseline = channel.sampling.resolution and (
        is_learned or 2 * channel.anomalous_count < SHORT_HORIZON
    )
    min_scale = max(evidence.min_noise, channel.noise) if has_baseline else 0.0
    update_levels(channel.levels, reading, evidence.is_jump or evidence.is_return, min_scale)
    channel.stay_length += 1
    channel.settling_count = max(channel.settling_count - 1, 0)

    if evidence.is_onset:
        transitions.is_active, transitions.current = True, evidence.transition
        transitions.extrapolation = evidence.forecast
    elif transitions.is_active:
        transitions.extrapolation += evidence.change
    else:
        update_schedule(transitions.log, time, channel.sampling.interval, evidence.transition)
        return False
    transitions.envelope, level = evidence.envelope, channel.levels.level
    return update_transition(
        transitions, reading, level, evidence.is_jump != 0, evidence.is_return != 0
    )


@inlined
def _restart_memory(
    channel: StructScalar, history: History, index: int, window: int, is_rare: bool
) -> None:
    """Drop a normal transition from the slow features. Frequent ones are part of the pattern."""
    channel.means[:] = 0.0
    span = int(SPANS[INDEX.long_match] * window)
    if is_rare or channel.stay_length > _RARE_STAY_SPANS * span:
        channel.settling_count, channel.matrix_profile.long_distance = span, 0.0
        history.recent_distances[index] = history.long_distances[index] = 0.0
    channel.stay_length = 0


@inlined
def _accept_change(channel: StructScalar, is_new_state: bool) -> None:
    """A new state covers a change of level. The other features get limits that cover theirs."""
    for feature in range(FEATURE_COUNT):
        if not (is_new_state and INDEX.level in (feature, SOURCES[feature])):
            for side in range(2):
                accept_peaks(channel.limits[feature, side])
