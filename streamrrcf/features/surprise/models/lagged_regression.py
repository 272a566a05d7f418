"""A channel's expected reading given an earlier one of another channel, as after a pipe.

The other channel and the lag are those with the highest cross-correlation of differences.
"""

import math

from streamrrcf._typing import Float32Array, StructScalar
from streamrrcf.features.surprise.models.matrix_profile import get_position
from streamrrcf.features.surprise.parameters import (
    LONG_HORIZON,
    MAX_UNEXPLAINED_VARIANCE,
    SHORT_HORIZON,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Float, Int, Record

MAX_LAG = 128
SEARCH_INTERVAL = 128  # samples between searches, each of one other channel
_SEARCH_LENGTH, _DIFFERENCE_SPAN = 256, 4
_MAX_RESIDUAL_SHARE = 0.1  # of the variance, since two slow channels correlate by chance
DIFFERENCE_COUNT = _SEARCH_LENGTH + MAX_LAG

LAGGED_REGRESSION = Record(
    offset=Int(),  # from this channel's index to the other's, modulo the channel count
    lag=Int(0, MAX_LAG),  # 0 if there is no relation
    correlation=Float(0),  # squared, at the latest search
    count=Int(),
    mean=Float(),
    input_mean=Float(),
    variance=Float(0),
    input_variance=Float(0),
    covariance=Float(),
)


@inlined
def predict_lagged(model: StructScalar, input_value: float, max_std: float) -> float:
    """Return the expected reading, or NaN unless the residual is small and below `max_std`."""
    explained = model.covariance * (model.covariance / model.input_variance)
    max_variance = min(_MAX_RESIDUAL_SHARE * model.variance, MAX_UNEXPLAINED_VARIANCE * max_std**2)
    if not (model.count > SHORT_HORIZON and model.variance - explained < max_variance):
        return math.nan
    slope = model.covariance / model.input_variance
    return float(model.mean + slope * (input_value - model.input_mean))


@inlined
def update_lagged(model: StructScalar, reading: float, input_value: float) -> None:
    model.count += 1
    rate = 1 / min(model.count, LONG_HORIZON)
    difference, input_difference = reading - model.mean, input_value - model.input_mean
    model.mean += rate * difference
    model.input_mean += rate * input_difference
    model.variance = (1 - rate) * (model.variance + rate * difference**2)
    model.input_variance = (1 - rate) * (model.input_variance + rate * input_difference**2)
    model.covariance = (1 - rate) * (model.covariance + rate * difference * input_difference)


@inlined
def read_differences(
    profile: StructScalar, history: Float32Array, differences: Float32Array
) -> None:
    """Write the latest differences, newest first. They span a few samples, to average noise."""
    total = 0.0
    for index in range(len(differences)):
        earlier = history[get_position(profile, history, index + 1 + _DIFFERENCE_SPAN)]
        differences[index] = history[get_position(profile, history, index + 1)] - earlier
        total += differences[index]
    for index in range(len(differences)):
        differences[index] -= total / len(differences)


@inlined
def search_lag(model: StructScalar, offset: int, scratch: Float32Array) -> None:
    """Adopt the channel at `offset` if it leads this one better than the present choice does.

    `scratch` has the differences of this channel, those of the other, and a free row.
    """
    own, other, products = scratch[0], scratch[1], scratch[2]
    own_energy = other_energy = 0.0
    products[: MAX_LAG + 1] = 0
    for index in range(_SEARCH_LENGTH):
        own_energy += float(own[index]) ** 2
        difference, shifted = own[index], other[index:]
        for lag in range(MAX_LAG + 1):
            products[lag] += difference * shifted[lag]
    lag = 0
    for candidate in range(MAX_LAG + 1):
        lag = candidate if abs(products[candidate]) > abs(products[lag]) else lag
    for index in range(_SEARCH_LENGTH):
        other_energy += float(other[lag + index]) ** 2
    correlation = float(products[lag]) ** 2 / (own_energy * other_energy)
    # The regression without a lag covers a peak that is as high at 0.
    is_related = MAX_UNEXPLAINED_VARIANCE < correlation <= 1
    is_related &= 2 * abs(products[0]) < abs(products[lag])
    if model.lag and offset == model.offset and (lag == model.lag or not is_related):
        model.lag, model.correlation = (lag, correlation) if is_related else (0, 0.0)
    elif is_related and correlation > model.correlation:
        model.offset, model.lag, model.correlation, model.count = offset, lag, correlation, 0
