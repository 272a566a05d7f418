"""Each channel's expected reading given the other channels of its group, from their covariance.

A group is `GROUP_SIZE` consecutive channels, so time and memory per channel are bounded.
"""

import math

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.features.surprise.parameters import (
    LONG_HORIZON,
    MAX_UNEXPLAINED_VARIANCE,
    MIN_SCALE,
    RELATION_TOLERANCE,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record

GROUP_SIZE = 64

_RIDGE = 1e-6  # relative to the variance

# Functions take a group's records. Rows are centered: each reading less its channel's `mean`.
REGRESSION = Record(
    count=Int(),
    is_context=Flag(),
    mean=Float(),
    value=Float(),  # the latest reading, which stands in for a missing one
    resolution=Float(0),
    residual_std=Float(0),  # 0 if the other channels do not predict this one
    context_std=Float(0),  # the same for the context channels alone
    covariance=Float()[GROUP_SIZE],
    weights=Float()[GROUP_SIZE],
    context_weights=Float()[GROUP_SIZE],
)


@inlined
def predict_regression(weights: FloatArray, row: FloatArray, count: int) -> float:
    """The dot product. `weights` is 0 from `count` on, and `row` is finite."""
    even = odd = 0.0  # independent sums do not wait for each other
    for index in range(0, count, 2):
        even += weights[index] * row[index]
        odd += weights[index + 1] * row[index + 1]
    return even + odd


@inlined
def update_regression(group: StructArray, row: FloatArray) -> None:
    count, row_count = len(group), group[0].count + 1
    rate = 2 / min(row_count + 1, LONG_HORIZON)
    for index in range(count):
        group[index].count = row_count
        group[index].mean += rate * row[index]
        weight, covariance = rate * row[index], group[index].covariance
        for column in range(count):
            covariance[column] = (1 - rate) * (covariance[column] + weight * row[column])
    interval = 32 if row_count < 1024 else 128
    if row_count >= GROUP_SIZE + 3 * count and row_count % interval == 0:
        _fit_regressions(group)


@inlined
def _fit_regressions(group: StructArray) -> None:
    """Invert the covariance with the sweep operator (Goodnight, 1979), in the rows of `weights`."""
    count = len(group)
    for index in range(count):
        model = group[index]
        for column in range(count):
            model.weights[column] = model.covariance[column]
        model.weights[index] *= 1 + _RIDGE
        model.weights[index] += RELATION_TOLERANCE / 2 * model.resolution**2
    for is_context in (1, 0):
        for index in range(count):
            if group[index].is_context == is_context:
                _sweep(group, index)
        # Once the context channels are swept, the other rows hold the regressions on them alone.
        if is_context:
            _read_context_regressions(group)
    for index in range(count):
        model = group[index]
        precision = -model.weights[index]
        gain = precision * model.covariance[index] * MAX_UNEXPLAINED_VARIANCE
        is_related = 1 < gain < 1 / _RIDGE
        model.residual_std = 1 / math.sqrt(precision) if is_related else 0.0
        for column in range(count):
            is_used = is_related and column != index
            model.weights[column] = _sanitize(model.weights[column] / precision) * is_used


@inlined
def _read_context_regressions(group: StructArray) -> None:
    for index in range(len(group)):
        model = group[index]
        variance = model.weights[index]
        is_related = 0 < variance < MAX_UNEXPLAINED_VARIANCE * model.covariance[index]
        model.context_std = math.sqrt(variance) if is_related else 0.0
        for column in range(len(group)):
            is_used = is_related and group[column].is_context != 0
            model.context_weights[column] = _sanitize(model.weights[column]) * is_used


@inlined
def _sanitize(weight: float) -> float:
    return weight if abs(weight) < 1 / MIN_SCALE else 0.0


@inlined
def _sweep(group: StructArray, pivot_index: int) -> None:
    pivot_row, count = group[pivot_index].weights, len(group)
    pivot = pivot_row[pivot_index]
    inverse = 1 / pivot if pivot > MIN_SCALE else 0.0  # a constant channel explains nothing
    for index in range(count):
        if index != pivot_index:
            row = group[index].weights
            factor = row[pivot_index] * inverse
            for column in range(count):
                row[column] -= factor * pivot_row[column]
            row[pivot_index] = factor
    for column in range(count):
        pivot_row[column] *= inverse
    pivot_row[pivot_index] = -inverse
