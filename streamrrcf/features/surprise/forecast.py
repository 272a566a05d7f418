"""The next reading, by the best of a bank of Kalman filters and an autoregressive model."""

import math

import numpy as np

from streamrrcf._typing import FloatArray, StructScalar
from streamrrcf.features.surprise.sampling import GAP_STEPS
from streamrrcf.features.surprise.state import AR_ORDER, INIT_SAMPLE_COUNT, KALMAN_COUNT
from streamrrcf.features.surprise.table import Z_LIMIT
from streamrrcf.jit.decorators import inlined

# Local linear trend models, by the variances per step of level, slope and observation: five from
# white noise to a random walk, a random walk with drift, and six ever more flexible trends.
_LEVEL_NOISE = np.array([1e-5, 1e-3, 0.03, 0.5, 1, 1, 0, 0, 0, 0, 0, 0])
_SLOPE_NOISE = np.array([0, 0, 0, 0, 0, 1e-5, 1e-9, 1e-7, 1e-5, 1e-3, 0.03, 1])
_OBSERVATION_NOISE = np.array([1, 1, 1, 1, 1e-6, 1e-6, 1, 1, 1, 1, 1, 1])
_LOSS_PENALTY = np.where(_SLOPE_NOISE > 0, 1.02, 1.0)

_RANDOM_WALK, _FLEXIBLE_TREND, _AUTOREGRESSION = 4, 9, KALMAN_COUNT  # values of `best_index`
_LOSS_HORIZON = 256
_AR_LOSS_PENALTY = 1.5  # it must be clearly better, since a spike disturbs it for longer
_AR_DECAY = 1 - 1 / 2048
_AR_REFIT_INTERVAL = 64
_MAX_AR_STEP = 1.5


def _compute_steady_variances() -> FloatArray:
    """Each model's steady-state innovation variance at a unit step; approximate for trends."""
    level_only = (
        _LEVEL_NOISE + np.sqrt(_LEVEL_NOISE * (_LEVEL_NOISE + 4 * _OBSERVATION_NOISE))
    ) / 2
    return np.asarray((level_only + _OBSERVATION_NOISE) * np.exp(np.sqrt(2) * _SLOPE_NOISE**0.25))


_STEADY_VARIANCE = _compute_steady_variances()


@inlined
def initialize_forecaster(
    forecaster: StructScalar, level: float, trend_level: float, slope: float
) -> None:
    for index in range(KALMAN_COUNT):
        has_trend = _SLOPE_NOISE[index] > 0
        forecaster.level[index] = trend_level if has_trend or _LEVEL_NOISE[index] > 0.1 else level
        forecaster.slope[index] = slope * has_trend
        forecaster.level_variance[index] = 0.5
        forecaster.slope_variance[index] = 0.02 * has_trend
    forecaster.ar_level, forecaster.best_index = trend_level, _FLEXIBLE_TREND


@inlined
def _predict_level_variance(forecaster: StructScalar, index: int, step: float) -> float:
    growth = forecaster.slope_variance[index] + step * _SLOPE_NOISE[index] * (1 / 3)
    growth = 2 * forecaster.covariance[index] + _LEVEL_NOISE[index] + step * growth
    return float(forecaster.level_variance[index] + step * growth)


@inlined
def compute_forecast(
    forecaster: StructScalar, step: float, max_inflation: float
) -> tuple[float, float]:
    """The forecast `step` intervals ahead, and its standard deviation over that of one interval.

    The second is `max_inflation` while omitted samples misalign the autoregression's lags.
    """
    index = forecaster.best_index
    if index == _AUTOREGRESSION:
        is_stale = forecaster.stale_lag_count > 0 or step > _MAX_AR_STEP
        return forecaster.ar_level + forecaster.ar_change, max(1.0, max_inflation * is_stale)
    variance = _predict_level_variance(forecaster, index, step) + _OBSERVATION_NOISE[index]
    inflation = math.sqrt(max(1.0, variance / _STEADY_VARIANCE[index]))
    return forecaster.level[index] + step * forecaster.slope[index], inflation


@inlined
def shift_forecaster(forecaster: StructScalar, offset: float) -> None:
    """Move every model by a jump, so that none learns the jump as dynamics."""
    for index in range(KALMAN_COUNT):
        forecaster.level[index] += offset
        forecaster.level_variance[index] += 0.25
    forecaster.ar_level += offset


@inlined
def update_forecaster(
    forecaster: StructScalar, reading: float, step: float, noise: float, count: int, weight: float
) -> None:
    """Advance by `step` intervals, and learn the reading if `weight` is 1 rather than 0."""
    rate = weight * (step < GAP_STEPS) * 2 / min(count - INIT_SAMPLE_COUNT + 2, 2 * _LOSS_HORIZON)
    precision, max_loss = 1 / noise**2, (2 * Z_LIMIT) ** 2
    for index in range(KALMAN_COUNT):
        level_variance = _predict_level_variance(forecaster, index, step)
        slope_noise = step * _SLOPE_NOISE[index]
        slope_variance = forecaster.slope_variance[index] + slope_noise
        covariance = forecaster.covariance[index] + step * (slope_variance - slope_noise / 2)
        level = forecaster.level[index] + step * forecaster.slope[index]
        error, gain = reading - level, weight / (level_variance + _OBSERVATION_NOISE[index])
        loss = min(error * error * precision, max_loss)
        forecaster.loss[index] += rate * (loss - forecaster.loss[index])
        forecaster.level[index] = level + gain * level_variance * error
        forecaster.slope[index] += gain * covariance * error
        forecaster.level_variance[index] = level_variance * (1 - gain * level_variance)
        forecaster.covariance[index] = covariance * (1 - gain * level_variance)
        forecaster.slope_variance[index] = slope_variance - gain * covariance * covariance

    error = reading - forecaster.ar_level - forecaster.ar_change
    is_aligned = step <= _MAX_AR_STEP and not forecaster.stale_lag_count
    forecaster.stale_lag_count = (
        AR_ORDER if step > _MAX_AR_STEP else max(forecaster.stale_lag_count - 1, 0)
    )
    # A model that is seldom aligned, as with irregular sampling, must not be selected.
    loss = min(error * error * precision, max_loss) if is_aligned else forecaster.loss[_RANDOM_WALK]
    forecaster.ar_loss += rate * (loss - forecaster.ar_loss)
    _update_autoregression(
        forecaster, forecaster.ar_change + weight * error, rate > 0 and is_aligned, count
    )
    if weight:
        forecaster.ar_level = reading
        best_index, best_loss = _AUTOREGRESSION, _AR_LOSS_PENALTY * forecaster.ar_loss + 1e-6
        for index in range(KALMAN_COUNT):
            loss = _LOSS_PENALTY[index] * forecaster.loss[index]
            if loss < best_loss:
                best_index, best_loss = index, loss
        forecaster.best_index = best_index


@inlined
def _update_autoregression(
    forecaster: StructScalar, change: float, is_observed: bool, count: int
) -> None:
    """Least squares on first differences, with exponential forgetting."""
    lags, moments = forecaster.lags, forecaster.moments
    if is_observed:
        for row in range(AR_ORDER):
            lag = lags[row]
            forecaster.cross_moments[row] = _AR_DECAY * forecaster.cross_moments[row] + lag * change
            for column in range(AR_ORDER):
                moments[row, column] = _AR_DECAY * moments[row, column] + lag * lags[column]
    if count % _AR_REFIT_INTERVAL == 0 and moments[0, 0] > 1e-200:
        _solve_normal_equations(forecaster)
    forecaster.ar_level += change
    for row in range(AR_ORDER - 1, 0, -1):
        lags[row] = lags[row - 1]
    lags[0], prediction = change, 0.0
    for row in range(AR_ORDER):
        prediction += forecaster.weights[row] * lags[row]
    forecaster.ar_change = min(max(prediction, -1e71), 1e71)


@inlined
def _solve_normal_equations(forecaster: StructScalar) -> None:
    """By LDL decomposition. The moments are the upper triangle; the lower one is scratch for L."""
    matrix, weights, pivots = forecaster.moments, forecaster.weights, forecaster.pivots
    ridge = 1e-8 * matrix[0, 0]
    for row in range(AR_ORDER):
        for column in range(row + 1):
            total = matrix[column, row]
            for inner in range(column):
                total -= matrix[row, inner] * matrix[column, inner] * pivots[inner]
            if column < row:
                matrix[row, column] = total / pivots[column]
            else:
                pivots[row] = max(total, 0.0) + ridge
    for row in range(AR_ORDER):
        total = forecaster.cross_moments[row]
        for column in range(row):
            total -= matrix[row, column] * weights[column]
        weights[row] = total
    for row in range(AR_ORDER - 1, -1, -1):
        total = weights[row] / pivots[row]
        for column in range(row + 1, AR_ORDER):
            total -= matrix[column, row] * weights[column]
        weights[row] = total if abs(total) < 1e6 else 0.0
