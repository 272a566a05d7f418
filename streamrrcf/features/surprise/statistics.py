"""Each feature's statistic, z-score and deviation for the next sample. No state changes here."""

import math

from streamrrcf._typing import FloatArray, StructScalar
from streamrrcf.core.observations import CORRELATION, FLATLINE, SPIKE, VARIANCE
from streamrrcf.features.surprise.conditioning import standardize
from streamrrcf.features.surprise.jumps import compute_forecast, is_context_jump, judge_transition
from streamrrcf.features.surprise.models.levels import find_other_state, is_high
from streamrrcf.features.surprise.models.matrix_profile import History, get_reading, predict_matches
from streamrrcf.features.surprise.models.sampling import (
    compute_mean_run,
    count_equal_readings,
    count_omitted_samples,
    is_binary,
    is_idle_value,
    round_reading,
)
from streamrrcf.features.surprise.models.schedule import find_absence, find_period
from streamrrcf.features.surprise.models.trend import get_slope
from streamrrcf.features.surprise.parameters import (
    BINARY_WEIGHT,
    DAY,
    FIRST_CHANGE_Z_SCORE,
    GAP_STEPS,
    INIT_SAMPLE_COUNT,
    MATCH_SCALE_FACTOR,
    MAX_MATCH_RATIO,
    MEAN_ABSOLUTE_TO_STD,
    MIN_RELATIVE_SCALE,
    MIN_RUN_SCALE,
    SETTLING_COUNT,
    WEEK,
    Z_INLIER,
    Z_LIMIT,
)
from streamrrcf.features.surprise.relations import compute_relations
from streamrrcf.features.surprise.state import (
    Features,
    get_bin,
    get_neighbor,
    set_condition,
    set_statistic,
)
from streamrrcf.features.surprise.table import (
    BIN_COUNTS,
    BY_HOUR,
    BY_SIDE,
    BY_STATE,
    BY_WEEKDAY,
    CAN_ALARM,
    FEATURE_COUNT,
    INDEX,
    IS_FORECAST_ERROR,
    IS_ONE_SIDED,
    IS_STANDARDIZED,
    KINDS,
    SOURCES,
    SPANS,
)
from streamrrcf.jit.decorators import inlined

_MAX_Z_SCORE = 1e6
_FLOAT32_PRECISION = 1e-6
_SLOPE_NOISE, _SLOPE_RESOLUTION = 0.005, 0.02  # what a unit of each does to the estimated slope
_MAX_DISTANCE_SCALES = 55


@inlined
def compute_deviations(features: Features, values: FloatArray, time: float) -> None:
    channels, stream, evidence = features.channels, features.stream[0], features.evidence
    has_context_jump, jump_count = stream.context_jump_count > 0, 0
    for index in range(len(channels)):
        _read_value(channels[index], values[index], evidence[index])
        if evidence[index].is_present:
            compute_forecast(channels[index], time, evidence[index])
            jump_count += evidence[index].is_jump
            if features.regressions[index].is_context:
                has_context_jump |= is_context_jump(channels[index], evidence[index])
    for index in range(len(channels)):
        if evidence[index].is_present:
            judge_transition(
                channels[index], stream, time, jump_count, has_context_jump, evidence[index]
            )
    if len(channels) > 1:
        compute_relations(features)
    for index in range(len(channels)):
        channel, own = channels[index], evidence[index]
        if not own.is_present:
            continue
        if channel.sampling.resolution:
            _compute_level_statistics(channel, own)
            _compute_error_statistics(channel, stream.window, own)
            _compute_match_statistics(channel, features.history, index, stream.window, own)
            _compute_time_statistics(channel, stream, time, own)
        elif own.reading != channel.sampling.last_value:
            # It has no scale. It is less of a surprise if other constant channels have changed too.
            z_score = FIRST_CHANGE_Z_SCORE / (1 + stream.first_change_count)
            set_statistic(own, INDEX.first_change, z_score, 1.0)
        _standardize_statistics(channel, stream.window, own)


@inlined
def _read_value(channel: StructScalar, value: float, evidence: StructScalar) -> None:
    sampling, is_finite = channel.sampling, math.isfinite(value)
    evidence.reading = round_reading(sampling, value) if is_finite else sampling.last_value
    evidence.is_present = is_finite and sampling.count >= INIT_SAMPLE_COUNT
    evidence.forecast, evidence.sigma, evidence.context_z_score = evidence.reading, 0.0, math.inf
    evidence.is_jump = evidence.is_expected = evidence.transition.sign = 0
    for feature in range(FEATURE_COUNT):
        evidence.statistic[feature], evidence.scale[feature] = math.nan, math.inf
        evidence.z_score[feature] = evidence.deviation[feature] = evidence.size[feature] = 0.0


@inlined
def _compute_level_statistics(channel: StructScalar, evidence: StructScalar) -> None:
    sampling, levels, reading = channel.sampling, channel.levels, evidence.reading
    evidence.bin_indices[BY_STATE] = levels.state
    evidence.neighbor_indices[BY_STATE] = find_other_state(levels, channel.bins, reading)
    min_scale = max(evidence.min_noise, min(channel.noise, evidence.sigma))
    set_statistic(evidence, INDEX.level, reading, min_scale)
    min_scale = _SLOPE_NOISE * evidence.sigma + _SLOPE_RESOLUTION * evidence.min_noise
    set_statistic(evidence, INDEX.slope, get_slope(channel.trend), min_scale)
    if levels.baseline.count:
        scale = max(levels.baseline.scale, evidence.min_noise)
        set_statistic(evidence, INDEX.baseline, (reading - levels.baseline.center) / scale, 1.0)
    is_now_high = is_high(levels, reading)
    evidence.bin_indices[BY_SIDE] = evidence.neighbor_indices[BY_SIDE] = is_now_high
    dwell_time = levels.dwell_time if is_now_high == levels.is_high else 0
    set_statistic(evidence, INDEX.dwell_time, math.sqrt(dwell_time), 1.0)
    if not is_idle_value(sampling, reading):
        run_length = count_equal_readings(sampling, reading)
        set_statistic(
            evidence, INDEX.constant_run, run_length, max(compute_mean_run(sampling), MIN_RUN_SCALE)
        )


@inlined
def _compute_error_statistics(channel: StructScalar, window: int, evidence: StructScalar) -> None:
    error = (evidence.reading - evidence.forecast) / evidence.inflation
    set_statistic(evidence, INDEX.innovation, error, evidence.min_noise)
    set_statistic(evidence, INDEX.local_innovation, error, evidence.min_noise)
    if count_equal_readings(channel.sampling, evidence.reading) < SETTLING_COUNT:
        # The logarithm of the recent error over the usual one. `means` holds that ratio less 1.
        noise = get_bin(channel, evidence, INDEX.local_innovation).scale
        unresolved = MIN_RELATIVE_SCALE * evidence.sigma + evidence.min_noise / 3
        ratio = (MEAN_ABSOLUTE_TO_STD * abs(error) + unresolved) / (noise + unresolved)
        mean = math.exp(channel.means[INDEX.variance])
        mean += (min(ratio, Z_LIMIT) - mean) / window
        set_statistic(evidence, INDEX.variance, math.log(mean), 1 / math.sqrt(3 * window))


@inlined
def compute_max_differences(
    channel: StructScalar, evidence: StructScalar
) -> tuple[float, float, float]:
    """The most that one sample adds to each match's distance, so that a spike leaves no tail."""
    limit = 2 * Z_INLIER * evidence.spread
    medium = _compute_max_difference(channel, evidence, INDEX.medium_match)
    return (
        limit,
        min(medium, limit),
        min(_compute_max_difference(channel, evidence, INDEX.long_match), limit),
    )


@inlined
def _compute_max_difference(channel: StructScalar, evidence: StructScalar, feature: int) -> float:
    bin_ = get_bin(channel, evidence, feature)
    scale = max(bin_.scale, _compute_min_distance_scale(channel, evidence, feature))
    return (
        3 * bin_.center + _MAX_DISTANCE_SCALES * scale if bin_.count > SETTLING_COUNT else math.inf
    )


@inlined
def _compute_unresolved(channel: StructScalar, evidence: StructScalar) -> float:
    distance = abs(evidence.reading - channel.matrix_profile.origin)
    return float(max(evidence.min_noise, _FLOAT32_PRECISION * distance))


@inlined
def _compute_min_distance_scale(
    channel: StructScalar, evidence: StructScalar, feature: int
) -> float:
    # A match says little if it is not much closer than the latest readings, as on a random walk.
    usual = get_bin(channel, evidence, feature).center
    ratio = min(channel.mean_distance / (channel.movement + evidence.min_noise), MAX_MATCH_RATIO)
    noise = max(_compute_unresolved(channel, evidence), channel.noise, usual / 2)
    return float(max(MIN_RELATIVE_SCALE * noise, MATCH_SCALE_FACTOR * ratio**2 * usual))


@inlined
def _compute_match_statistics(
    channel: StructScalar, history: History, index: int, window: int, evidence: StructScalar
) -> None:
    if evidence.step > GAP_STEPS or count_omitted_samples(channel.sampling, evidence.step):
        return
    error = abs(evidence.reading - evidence.forecast)
    short = medium = long = math.nan
    if not channel.settling_count:
        short, medium, long = predict_matches(
            channel.matrix_profile,
            history.values[index],
            history.recent_distances[index],
            evidence.reading,
            window,
            compute_max_differences(channel, evidence),
        )
    # A new value that was forecast, as on a random walk, is no surprise.
    short = max(error / 2 - evidence.sigma, 0.0) if math.isnan(short) else min(short, error)
    min_scale = max(evidence.min_noise, min(channel.noise, evidence.sigma)) / 2
    set_statistic(evidence, INDEX.short_match, short, min_scale)
    for feature, distance in ((INDEX.medium_match, medium), (INDEX.long_match, long)):
        set_statistic(
            evidence, feature, distance, _compute_min_distance_scale(channel, evidence, feature)
        )


@inlined
def _compute_time_statistics(
    channel: StructScalar, stream: StructScalar, time: float, evidence: StructScalar
) -> None:
    sampling, log, reading = channel.sampling, channel.transitions.log, evidence.reading
    absence, is_steady = (
        evidence.transition,
        not (evidence.is_onset or channel.transitions.is_active),
    )
    if is_steady and find_absence(log, time, reading, sampling, absence):
        is_usual = find_period(log, absence, sampling.interval, stream.has_calendar) > 0
        z_score = (
            0.0
            if is_usual
            else abs(reading - absence.peak) / max(evidence.sigma, evidence.spread / (2 * Z_INLIER))
        )
        set_statistic(evidence, INDEX.schedule, z_score, 1.0)
    if not stream.has_calendar:
        return
    set_condition(evidence, BY_HOUR, time % DAY * (BIN_COUNTS[BY_HOUR] / DAY) - 1 / 2)
    set_condition(evidence, BY_WEEKDAY, time % WEEK * (BIN_COUNTS[BY_WEEKDAY] / WEEK) - 1 / 2)
    set_statistic(
        evidence, INDEX.hourly_innovation, evidence.statistic[INDEX.innovation], evidence.min_noise
    )
    is_low = reading < channel.levels.baseline.center
    set_statistic(
        evidence, INDEX.idle_run, count_equal_readings(sampling, reading) * is_low, MIN_RUN_SCALE
    )
    # A schedule is learned sooner than a profile, and covers the levels that it leads to.
    latest = log.entries[log.latest_index]
    min_scale = max(evidence.min_noise, evidence.sigma / evidence.inflation / 3)
    min_scale = max(min_scale, abs(latest.end - latest.origin) * latest.is_scheduled)
    for feature in (INDEX.daily_residual, INDEX.weekly_residual):
        # Without a season, a narrow bin is one that has seen a single state by chance.
        scale = channel.pooled_scales[feature]
        ratio = min(scale / (channel.levels.baseline.scale + evidence.min_noise), 1.0)
        set_statistic(evidence, feature, reading, max(min_scale, scale * ratio**2))


@inlined
def _standardize_statistics(channel: StructScalar, window: int, evidence: StructScalar) -> None:
    weight = BINARY_WEIGHT if is_binary(channel.sampling, evidence.reading) else 1.0
    # A reading that the context predicts is normal, whatever the channel's own past says.
    max_deviation = (evidence.context_z_score / Z_LIMIT) ** 2
    for feature in range(FEATURE_COUNT):
        source = SOURCES[feature]
        if source >= 0 and evidence.scale[source] < math.inf:
            rate, mean = 1 / (1 + SPANS[feature] * window), channel.means[feature]
            mean += rate * (min(max(evidence.z_score[source], -Z_INLIER), Z_INLIER) - mean)
            set_statistic(evidence, feature, mean, math.sqrt(rate / 2))
        is_settling = channel.settling_count > 0 and feature == INDEX.slope
        if is_settling or (
            evidence.is_expected and feature not in (INDEX.innovation, INDEX.baseline)
        ):
            evidence.statistic[feature] = math.nan
        statistic = evidence.statistic[feature]
        if math.isnan(statistic):
            continue
        difference, scale = statistic, 1.0
        if not IS_STANDARDIZED[feature]:
            bin_, neighbor = (
                get_bin(channel, evidence, feature),
                get_neighbor(channel, evidence, feature),
            )
            min_scale, pooled_scale = evidence.min_scale[feature], channel.pooled_scales[feature]
            difference, scale = standardize(bin_, neighbor, statistic, min_scale, pooled_scale)
        z_score = min(
            max(difference / scale, 0.0 if IS_ONE_SIDED[feature] else -_MAX_Z_SCORE), _MAX_Z_SCORE
        )
        z_score = 0.0 if math.isnan(z_score) else z_score
        evidence.difference[feature], evidence.scale[feature] = difference, scale
        evidence.z_score[feature] = z_score
        if evidence.is_expected and CAN_ALARM[feature]:
            continue
        limit = channel.limits[feature, int(z_score < 0)]
        deviation = (
            weight * abs(z_score) / (Z_LIMIT if IS_STANDARDIZED[feature] else max(limit.limit, 1.0))
        )
        size = weight * abs(z_score) / max(limit.median, 1.0)
        if deviation > max_deviation and _is_explained_by_context(feature):
            deviation, size = max_deviation, size * max_deviation / deviation
        evidence.deviation[feature], evidence.size[feature] = deviation * CAN_ALARM[feature], size


@inlined
def _is_explained_by_context(feature: int) -> bool:
    """Context accounts for a level or a shape, but not for noise, a freeze or a relation."""
    is_own_noise = IS_FORECAST_ERROR[feature] or KINDS[feature] in (VARIANCE, FLATLINE)
    return not (is_own_noise or KINDS[feature] == CORRELATION)


@inlined
def compute_difference(features: Features, index: int, feature: int) -> float:
    """The reading less what a feature expects, for `direction`, `min_deviation` and incidents.

    It is 0 if the reading is not on the side that the feature has found.
    """
    channel, evidence = features.channels[index], features.evidence[index]
    if not evidence.size[feature] or KINDS[feature] == FLATLINE:
        return 0.0
    if feature in (INDEX.slope, INDEX.dwell_time):
        is_consistent = evidence.z_score[feature] * evidence.z_score[INDEX.level] > 0
        if feature == INDEX.slope and not is_consistent:
            return 0.0
        feature = INDEX.short_mean
    source = SOURCES[feature]
    if source >= 0:
        mean = evidence.statistic[feature] * evidence.scale[source]
        return float(mean) if mean * evidence.z_score[source] > 0 else 0.0
    if feature in (INDEX.medium_match, INDEX.long_match):
        profile, history = channel.matrix_profile, features.history.values[index]
        return float(evidence.reading - get_reading(profile, history, max(profile.best_lag, 1)))
    if feature == INDEX.schedule:
        return float(evidence.reading - evidence.transition.peak)
    if feature == INDEX.baseline:
        return float(evidence.reading - channel.levels.baseline.center)
    if KINDS[feature] in (SPIKE, VARIANCE):
        return float(evidence.reading - evidence.forecast)
    return float(evidence.difference[feature])
