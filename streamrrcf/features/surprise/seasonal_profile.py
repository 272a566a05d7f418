"""Daily and weekly profiles: for each bin of time, its mean on each of the last three visits."""

import math

from streamrrcf._typing import Float32Array, StructScalar
from streamrrcf.features.surprise.matrix_profile import to_relative
from streamrrcf.features.surprise.schedules import DAY
from streamrrcf.features.surprise.state import DAILY_BIN_COUNT, WEEKLY_BIN_COUNT
from streamrrcf.features.surprise.table import SEASONAL_RESIDUAL, SPANS
from streamrrcf.jit.decorators import inlined

# By season: daily, then weekly.
_BIN_COUNTS = DAILY_BIN_COUNT, WEEKLY_BIN_COUNT
_BINS_PER_SECOND = DAILY_BIN_COUNT / DAY, WEEKLY_BIN_COUNT / (7 * DAY)

_MAX_RELATIVE_LOSS = 0.6  # a profile is used if its loss is below this fraction of a constant's
_WEEKLY_PREFERENCE = 1.1
_MAX_Z_SCORE, _MIN_LIMIT = 8.0, 2.5
_MAX_INTERPOLATED_BINS = 48
_VISITED_ZERO = 1e-37  # a bin of exactly 0 has not been visited


@inlined
def _get_row(season_index: int, bin_index: int) -> int:
    if season_index:
        return DAILY_BIN_COUNT + bin_index % WEEKLY_BIN_COUNT
    return bin_index % DAILY_BIN_COUNT


@inlined
def _compute_median(visits: Float32Array) -> float:
    """NaN before the second visit."""
    first, second, third = visits[0], visits[1], visits[2]
    if not third:
        return float(first + second) / 2 if second else math.nan
    return float(max(min(first, second), min(max(first, second), third)))


@inlined
def _compute_residual(profile: StructScalar, season_index: int, time: float, value: float) -> float:
    """The distance to the range of the two nearest bins, which is the tolerance in phase."""
    bin_index = math.floor(time * _BINS_PER_SECOND[season_index] - 0.5)
    before = _compute_median(profile.bins[_get_row(season_index, bin_index)])
    after = _compute_median(profile.bins[_get_row(season_index, bin_index + 1)])
    if math.isnan(before + after):
        return math.nan
    return value - min(max(value, min(before, after)), max(before, after))


@inlined
def compute_seasonal_residual(
    channel: StructScalar, window: int, time: float, evidence: StructScalar
) -> None:
    profile, residual, loss = channel.seasonal_profile, math.nan, math.inf
    for index in range(len(_BIN_COUNTS)):
        season = profile.seasons[index]
        value = _compute_residual(profile, index, time, evidence.reading - profile.origin)
        evidence.seasonal_residuals[index] = value
        is_useful = season.loss < min(
            _MAX_RELATIVE_LOSS * season.level_loss, _WEEKLY_PREFERENCE * loss
        )
        if is_useful and not math.isnan(value):
            residual, loss = value, season.loss
    if math.isnan(residual):
        return
    scale = max(loss, evidence.min_noise, channel.tracker.states[channel.tracker.home].noise)
    z_score = min(max(residual / scale, -_MAX_Z_SCORE), _MAX_Z_SCORE)
    rate, mean = 1 / (1 + SPANS[SEASONAL_RESIDUAL] * window), profile.residual_mean
    evidence.statistic[SEASONAL_RESIDUAL] = mean + rate * (z_score - mean)
    evidence.min_limit[SEASONAL_RESIDUAL] = _MIN_LIMIT
    evidence.expected[SEASONAL_RESIDUAL] = evidence.reading - residual
    evidence.difference[SEASONAL_RESIDUAL] = residual if residual * mean >= 0 else 0.0
    evidence.seasonal_z_score = abs(residual) / scale


@inlined
def update_seasonal_profile(channel: StructScalar, time: float, evidence: StructScalar) -> None:
    """Anomalous readings are learned too: the median ignores them unless they recur on time."""
    profile, statistic = channel.seasonal_profile, evidence.statistic[SEASONAL_RESIDUAL]
    profile.residual_mean = 0.0 if math.isnan(statistic) else statistic
    value = float(to_relative(profile.origin, evidence.reading))
    horizon = max(256.0, 3 * DAY / max(channel.sampling.interval, 1e-3))
    for index in range(len(_BIN_COUNTS)):
        season, residual = profile.seasons[index], abs(evidence.seasonal_residuals[index])
        if not math.isnan(residual):
            season.level = season.level if season.count else value
            season.count += 1
            rate = 1 / min(season.count, horizon)
            max_loss = 10 * max(evidence.level_std, season.level_loss)
            difference = min(max(value - season.level, -max_loss), max_loss)
            season.level += rate * difference
            season.loss += rate * (min(residual, max_loss) - season.loss)
            season.level_loss += rate * (abs(difference) - season.level_loss)
        bin_index = math.floor(time * _BINS_PER_SECOND[index])
        if bin_index != season.bin_index and season.sample_count:
            # With fewer samples than bins, the bins between two samples are interpolated.
            mean, distance = season.total / season.sample_count, bin_index - season.bin_index
            for offset in range(min(distance, _MAX_INTERPOLATED_BINS if evidence.step < 2 else 1)):
                visits = profile.bins[_get_row(index, season.bin_index + offset)]
                visits[2], visits[1] = visits[1], visits[0]
                visits[0] = mean + (value - mean) * offset / distance
                visits[0] = visits[0] or _VISITED_ZERO
            season.total, season.sample_count = 0.0, 0
        season.bin_index = bin_index
        season.total, season.sample_count = season.total + value, season.sample_count + 1
