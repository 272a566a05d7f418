"""Each channel's residual given the other channels of its group, from their covariance.

A group is `GROUP_SIZE` consecutive channels, so time and memory per channel are bounded.
"""

import math

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.features.surprise.schedules import is_explained
from streamrrcf.features.surprise.table import (
    INNOVATION,
    LEVEL,
    RESIDUAL,
    RESIDUAL_MEAN,
    SPANS,
    Z_LIMIT,
)
from streamrrcf.jit.decorators import inlined

_HORIZON = 8192
_RIDGE = 1e-6  # relative to the variance
_QUANTIZATION_RIDGE = 0.02  # relative to the squared resolution
_MAX_UNEXPLAINED_VARIANCE = 0.5  # above this fraction, a residual would only repeat the level
_MAX_Z_SCORE = 6.0  # in the residual's mean
_MIN_SOURCE_DEVIATION = 0.8


@inlined
def _compute_dot(weights: FloatArray, values: FloatArray, count: int) -> float:
    first = second = third = fourth = 0.0  # independent sums do not wait for each other
    for index in range(0, count, 4):
        first += weights[index] * values[index]
        second += weights[index + 1] * values[index + 1]
        third += weights[index + 2] * values[index + 2]
        fourth += weights[index + 3] * values[index + 3]
    return (first + second) + (third + fourth)


@inlined
def compute_residuals(group: StructArray, window: int, evidence: StructArray) -> None:
    count, centered = len(group), evidence[0].scratch
    for index in range(count):
        regression = group[index].regression
        value = evidence[index].reading if evidence[index].is_present else regression.value
        centered[index] = value - regression.mean
    for index in range(count, count + -count % 4):
        centered[index] = 0.0
    # A missing channel takes its conditional mean, so that it breaks no relation.
    for index in range(count):
        regression = group[index].regression
        if not evidence[index].is_present and regression.residual_std:
            radius = 2 * Z_LIMIT * math.sqrt(regression.covariance[index])
            centered[index] = min(
                max(_compute_dot(regression.weights, centered, count), -radius), radius
            )
        evidence[index].regressor = regression.mean + centered[index]
    rate = 1 / (1 + SPANS[RESIDUAL_MEAN] * window)
    for index in range(count):
        regression, own = group[index].regression, evidence[index]
        if own.is_present and regression.residual_std:
            residual = centered[index] - _compute_dot(regression.weights, centered, count)
            z_score, mean = (
                residual / max(regression.residual_std, own.min_noise),
                regression.residual_mean,
            )
            own.statistic[RESIDUAL], own.min_limit[RESIDUAL] = z_score, Z_LIMIT
            own.statistic[RESIDUAL_MEAN] = mean + rate * (
                min(max(z_score, -_MAX_Z_SCORE), _MAX_Z_SCORE) - mean
            )
            own.min_limit[RESIDUAL_MEAN] = Z_LIMIT * math.sqrt(rate)
            own.expected[RESIDUAL] = own.expected[RESIDUAL_MEAN] = own.reading - residual
            own.difference[RESIDUAL] = residual
            own.difference[RESIDUAL_MEAN] = residual if residual * mean >= 0 else 0.0
        if own.is_present and regression.context_std:
            residual = centered[index] - _compute_dot(regression.context_weights, centered, count)
            own.context_z_score = abs(residual) / max(regression.context_std, own.min_noise)


@inlined
def suppress_induced_residuals(group: StructArray, evidence: StructArray) -> None:
    """A fault in one channel also shows in the residuals of the channels that it predicts."""
    source, source_rank = -1, 0.0
    for index in range(len(group)):
        own = evidence[index]
        deviation = max(own.deviation[RESIDUAL], own.deviation[RESIDUAL_MEAN])
        if deviation > _MIN_SOURCE_DEVIATION and not group[index].is_context:
            # The residuals of two related channels are equal, so their own evidence decides.
            own_deviation = max(own.deviation[LEVEL], own.deviation[INNOVATION])
            rank = abs(own.statistic[RESIDUAL]) * (1 + 0.3 * math.log1p(own_deviation))
            if rank > source_rank:
                source, source_rank = index, rank
    for index in range(len(group) if source >= 0 else 0):
        own, residual = evidence[index], evidence[index].difference[RESIDUAL]
        if index != source and residual:
            induced = (
                -group[index].regression.weights[source] * evidence[source].difference[RESIDUAL]
            )
            fraction = min(abs(1 - induced / residual), 1.0)
            own.deviation[RESIDUAL] *= fraction
            own.deviation[RESIDUAL_MEAN] *= fraction


@inlined
def update_regression(
    group: StructArray, row_count: int, evidence: StructArray, is_normal: bool
) -> None:
    """`row_count` is the number of normal rows, this one included."""
    count, centered = len(group), evidence[0].scratch
    for index in range(count):
        channel, own = group[index], evidence[index]
        regression, home = channel.regression, channel.tracker.states[channel.tracker.home]
        if not math.isnan(own.statistic[RESIDUAL_MEAN]):
            regression.residual_mean = own.statistic[RESIDUAL_MEAN]
        if own.is_present:
            # An outlier that was not flagged, as during warm-up, must not dominate the covariance.
            radius = 2 * Z_LIMIT * own.level_std
            clipped = min(max(own.reading, home.mean - radius), home.mean + radius)
            is_trusted = is_explained(own.explanation) or (channel.is_context and not own.is_jump)
            regression.value = own.reading if is_trusted else clipped
        elif regression.residual_std and channel.sampling.missing_rate < 0.5:
            regression.value = own.regressor  # a slow channel holds its value instead
        centered[index] = regression.value - regression.mean
    if not is_normal:
        return
    rate = max(1.5 / (row_count + 1), 1 / _HORIZON)
    for index in range(count):
        regression = group[index].regression
        regression.mean += rate * centered[index]
        weight, covariance = rate * centered[index], regression.covariance
        for column in range(count):
            covariance[column] = (1 - rate) * (covariance[column] + weight * centered[column])
    if row_count >= 64 + 3 * count and row_count % (32 if row_count < 1024 else 128) == 0:
        _fit_regressions(group)


@inlined
def _fit_regressions(group: StructArray) -> None:
    """Invert the covariance with the sweep operator, in the rows of `weights`."""
    count = len(group)
    for index in range(count):
        regression = group[index].regression
        for column in range(count):
            regression.weights[column] = regression.covariance[column]
        regression.weights[index] *= 1 + _RIDGE
        regression.weights[index] += _QUANTIZATION_RIDGE * group[index].sampling.resolution ** 2
    for is_context in (1, 0):
        for index in range(count):
            if group[index].is_context == is_context:
                _sweep(group, index)
        # Once the context channels are swept, the other rows hold the regressions on them alone.
        for index in range(count if is_context else 0):
            _read_context_regression(group, index)
    for index in range(count):
        regression = group[index].regression
        precision = -regression.weights[index]
        is_related = 1 < precision * regression.covariance[index] * _MAX_UNEXPLAINED_VARIANCE < 1e9
        regression.residual_std = 1 / math.sqrt(precision) if is_related else 0.0
        for column in range(count):
            is_used = is_related and column != index
            regression.weights[column] = (
                _sanitize(regression.weights[column] / precision) if is_used else 0.0
            )


@inlined
def _sanitize(weight: float) -> float:
    return weight if abs(weight) < 1e100 else 0.0


@inlined
def _read_context_regression(group: StructArray, index: int) -> None:
    regression: StructScalar = group[index].regression
    variance = regression.weights[index]
    is_related = 0 < variance < _MAX_UNEXPLAINED_VARIANCE * regression.covariance[index]
    regression.context_std = math.sqrt(variance) if is_related else 0.0
    for column in range(len(group)):
        is_used = is_related and group[column].is_context
        regression.context_weights[column] = (
            _sanitize(regression.weights[column]) if is_used else 0.0
        )


@inlined
def _sweep(group: StructArray, pivot_index: int) -> None:
    pivot_row, count = group[pivot_index].regression.weights, len(group)
    pivot = pivot_row[pivot_index]
    inverse = 1 / pivot if pivot > 1e-150 else 0.0  # a constant channel explains nothing
    for index in range(count):
        if index != pivot_index:
            row = group[index].regression.weights
            factor = row[pivot_index] * inverse
            for column in range(count):
                row[column] -= factor * pivot_row[column]
            row[pivot_index] = factor
    for column in range(count):
        pivot_row[column] *= inverse
    pivot_row[pivot_index] = -inverse
