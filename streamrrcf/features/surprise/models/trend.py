"""The next reading, by the best of a bank of Kalman filters and an autoregressive model."""

import math

import numpy as np

from streamrrcf._typing import FloatArray, StructScalar
from streamrrcf.features.moments import clip_value
from streamrrcf.features.surprise.parameters import (
    INIT_SAMPLE_COUNT,
    MIN_SCALE,
    SHORT_HORIZON,
    Z_LIMIT,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Float, Int, Record

# Local linear trend models (Harvey, 1989), by the variances per step of level, slope and
# observation: from white noise to a random walk, that with a drift, and ever less smooth trends.
_TINY = 1e-6
_LEVEL_NOISE = np.array([1e-5, 1e-3, 0.03, 0.5, 1, 1, 0, 0, 0, 0, 0, 0])
_SLOPE_NOISE = np.array([0, 0, 0, 0, 0, 1e-5, 1e-9, 1e-7, 1e-5, 1e-3, 0.03, 1])
_OBSERVATION_NOISE = np.where(_LEVEL_NOISE == 1, _TINY, 1.0)
_KALMAN_COUNT = _AUTOREGRESSION = len(_LEVEL_NOISE)
_RANDOM_WALK, _SLOW_TREND, _FAST_TREND = 4, 7, 8
_LOSS_PENALTY = np.where(_SLOPE_NOISE > 0, 1.02, 1.0)

_AR_ORDER = 16
_AR_LOSS_PENALTY = 1.5  # it must be clearly better, since a spike disturbs it for longer
_AR_DECAY = 1 - 1 / 2048
_AR_REFIT_INTERVAL = 64

TREND = Record(
    count=Int(),
    init_buffer=Float()[INIT_SAMPLE_COUNT],
    best_index=Int(0, _AUTOREGRESSION),
    level=Float()[_KALMAN_COUNT],
    slope=Float()[_KALMAN_COUNT],
    level_variance=Float()[_KALMAN_COUNT],
    covariance=Float()[_KALMAN_COUNT],
    slope_variance=Float()[_KALMAN_COUNT],
    loss=Float(0)[_KALMAN_COUNT],
    ar_level=Float(),
    ar_change=Float(),
    ar_loss=Float(0),
    stale_lag_count=Int(0, _AR_ORDER),  # lags from before an omitted sample
    lags=Float()[_AR_ORDER],
    weights=Float()[_AR_ORDER],
    cross_moments=Float()[_AR_ORDER],
    solution=Float()[_AR_ORDER],  # scratch
    moments=Float()[_AR_ORDER, _AR_ORDER],
)


def _compute_steady_variances() -> FloatArray:
    """Each model's steady-state innovation variance at a unit step; approximate for trends."""
    noise = _LEVEL_NOISE
    level_only = (noise + np.sqrt(noise * (noise + 4 * _OBSERVATION_NOISE))) / 2
    return np.asarray((level_only + _OBSERVATION_NOISE) * np.exp(np.sqrt(2 * _SLOPE_NOISE**0.5)))


_STEADY_VARIANCE = _compute_steady_variances()


@inlined
def _predict_level_variance(trend: StructScalar, index: int, step: float) -> float:
    growth = trend.slope_variance[index] + step * _SLOPE_NOISE[index] * (1 / 3)
    growth = 2 * trend.covariance[index] + _LEVEL_NOISE[index] + step * growth
    return float(trend.level_variance[index] + step * growth)


@inlined
def predict_trend(trend: StructScalar, step: float) -> tuple[float, float, float]:
    """Return the forecast `step` intervals ahead, its change from the present level, and its
    standard deviation over that of one interval, which is infinite if that is unknown.
    """
    index = trend.best_index
    if index == _AUTOREGRESSION:
        is_aligned = not trend.stale_lag_count and round(step) <= 1
        return trend.ar_level + trend.ar_change, trend.ar_change, 1.0 if is_aligned else math.inf
    variance = _predict_level_variance(trend, index, step) + _OBSERVATION_NOISE[index]
    change = step * trend.slope[index]
    return (
        trend.level[index] + change,
        change,
        math.sqrt(max(1.0, variance / _STEADY_VARIANCE[index])),
    )


@inlined
def get_slope(trend: StructScalar) -> float:
    return float(trend.slope[_FAST_TREND])


@inlined
def get_slow_slope(trend: StructScalar) -> float:
    return float(trend.slope[_SLOW_TREND])


@inlined
def _compute_median(values: FloatArray, count: int) -> float:
    """Sort the first `count` values in place, and return their median."""
    for end in range(1, count):
        for index in range(end, 0, -1):
            if values[index - 1] > values[index]:
                values[index - 1], values[index] = values[index], values[index - 1]
    return float(values[count // 2])


@inlined
def start_trend(trend: StructScalar) -> tuple[float, float]:
    """Fit `init_buffer` by medians, since a reading may be invalid. Return the level and noise."""
    values, scratch, half = trend.init_buffer, trend.solution, INIT_SAMPLE_COUNT // 2
    for index in range(half):
        scratch[index] = (values[index + half] - values[index]) / half
    slope = _compute_median(scratch, half)
    for index in range(INIT_SAMPLE_COUNT - 1):
        scratch[index] = abs(values[index + 1] - values[index] - slope)
    noise = _compute_median(scratch, INIT_SAMPLE_COUNT - 1) * math.sqrt(2)
    for index in range(half - 1):
        scratch[index] = values[INIT_SAMPLE_COUNT - 1 - index] + slope * index
    level = _compute_median(scratch, half - 1)
    for index in range(_KALMAN_COUNT):
        has_slope = _SLOPE_NOISE[index] > 0
        trend.slope[index], trend.slope_variance[index] = slope * has_slope, has_slope / half**2
    move_trend(trend, level)
    trend.best_index = _FAST_TREND + 1
    return level, noise


@inlined
def move_trend(trend: StructScalar, level: float) -> None:
    """Restart every model at `level`, with its slope, so that none learns a jump as dynamics."""
    for index in range(_KALMAN_COUNT):
        trend.level[index], trend.level_variance[index] = level, _OBSERVATION_NOISE[index]
        trend.covariance[index] = 0.0
    trend.ar_level = level


@inlined
def update_trend(
    trend: StructScalar,
    reading: float,
    step: float,
    sigma: float,
    weight: float,
    is_steady: bool,
    has_slope: bool,
) -> None:
    """Advance by `step` intervals. With a `weight` of 0, the models only extrapolate.

    Unless the channel `is_steady`, the slow slopes and the choice of model are not learned.
    """
    trend.count += 1
    rate = is_steady * weight * 2 / min(trend.count + 1, SHORT_HORIZON)
    precision, max_loss = 1 / sigma**2, (2 * Z_LIMIT) ** 2
    radius = 2 * Z_LIMIT * sigma * max(step, 1.0)
    for index in range(_KALMAN_COUNT):
        level_variance = _predict_level_variance(trend, index, step)
        slope_noise = step * _SLOPE_NOISE[index]
        slope_variance = trend.slope_variance[index] + slope_noise
        covariance = trend.covariance[index] + step * (slope_variance - slope_noise / 2)
        level = trend.level[index] + step * trend.slope[index]
        error, gain = reading - level, weight / (level_variance + _OBSERVATION_NOISE[index])
        trend.loss[index] += rate * (min(error * error * precision, max_loss) - trend.loss[index])
        trend.level[index] = level + gain * level_variance * error
        slope_gain = gain * covariance * (has_slope or index > _FAST_TREND)
        trend.slope[index] += slope_gain * min(max(error, -radius), radius)
        trend.level_variance[index] = level_variance * (1 - gain * level_variance)
        trend.covariance[index] = covariance * (1 - gain * level_variance)
        trend.slope_variance[index] = slope_variance - gain * covariance * covariance

    error = reading - trend.ar_level - trend.ar_change
    is_aligned = round(step) <= 1 and not trend.stale_lag_count
    trend.stale_lag_count = _AR_ORDER if round(step) > 1 else max(trend.stale_lag_count - 1, 0)
    # A model that is seldom aligned, as with irregular sampling, must not be selected.
    loss = min(error * error * precision, max_loss) if is_aligned else trend.loss[_RANDOM_WALK]
    trend.ar_loss += rate * (loss - trend.ar_loss)
    change = trend.ar_change + weight * min(max(error, -radius), radius)
    _update_autoregression(trend, change, rate > 0 and is_aligned)
    trend.ar_level = reading
    best_loss = _AR_LOSS_PENALTY * trend.ar_loss + _TINY
    trend.best_index = _AUTOREGRESSION
    for index in range(_KALMAN_COUNT):
        if _LOSS_PENALTY[index] * trend.loss[index] < best_loss:
            trend.best_index, best_loss = index, _LOSS_PENALTY[index] * trend.loss[index]


@inlined
def _update_autoregression(trend: StructScalar, change: float, is_observed: bool) -> None:
    """Least squares on first differences, with exponential forgetting."""
    lags, moments = trend.lags, trend.moments
    if is_observed:
        for row in range(_AR_ORDER):
            lag = lags[row]
            trend.cross_moments[row] = _AR_DECAY * trend.cross_moments[row] + lag * change
            for column in range(_AR_ORDER):
                moments[row, column] = _AR_DECAY * moments[row, column] + lag * lags[column]
    if trend.count % _AR_REFIT_INTERVAL == 0 and moments[0, 0] > MIN_SCALE**2:
        _solve_normal_equations(trend)
    for row in range(_AR_ORDER - 1, 0, -1):
        lags[row] = lags[row - 1]
    lags[0], prediction = change, 0.0
    for row in range(_AR_ORDER):
        prediction += trend.weights[row] * lags[row]
    trend.ar_change = clip_value(prediction)


@inlined
def _solve_normal_equations(trend: StructScalar) -> None:
    """By LDL decomposition. The moments are the upper triangle; the lower one is scratch for L."""
    matrix, weights = trend.moments, trend.weights  # `weights` holds D until the substitution
    for row in range(_AR_ORDER):
        for column in range(row + 1):
            total = matrix[column, row]
            for inner in range(column):
                total -= matrix[row, inner] * matrix[column, inner] * weights[inner]
            if column < row:
                matrix[row, column] = total / weights[column]
            else:
                weights[row] = max(total, 0.0) + 1e-8 * matrix[0, 0]
    for row in range(_AR_ORDER):
        total = trend.cross_moments[row]
        for column in range(row):
            total -= matrix[row, column] * trend.solution[column]
        trend.solution[row] = total
    for row in range(_AR_ORDER - 1, -1, -1):
        total = trend.solution[row] / weights[row]
        for column in range(row + 1, _AR_ORDER):
            total -= matrix[column, row] * weights[column]
        weights[row] = total if abs(total) < 1 / _TINY else 0.0
    for row in range(_AR_ORDER):  # the scratch is saved, and overflows if the moments are singular
        trend.solution[row] = 0.0
        matrix[row, :row] = 0.0
