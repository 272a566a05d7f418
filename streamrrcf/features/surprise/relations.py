"""The statistics that relate a channel to the others, and the learning of those relations."""

import math

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.features.surprise.models.lagged_regression import (
    DIFFERENCE_COUNT,
    SEARCH_INTERVAL,
    predict_lagged,
    read_differences,
    search_lag,
    update_lagged,
)
from streamrrcf.features.surprise.models.matrix_profile import get_reading
from streamrrcf.features.surprise.models.regression import (
    GROUP_SIZE,
    predict_regression,
    update_regression,
)
from streamrrcf.features.surprise.parameters import (
    BINS_PER_STD,
    RELATION_TOLERANCE,
    Z_INLIER,
    Z_LIMIT,
)
from streamrrcf.features.surprise.state import Features, get_bin, set_condition, set_statistic
from streamrrcf.features.surprise.table import BY_PREDICTION, INDEX, LEVEL_BIN_COUNT
from streamrrcf.jit.decorators import inlined

_OPTIMISM, _MAX_OPTIMISM = 8.0, 3.0
_ERROR_WEIGHT = 0.3
_MAX_TRANSITION_SPREADS = 500  # an envelope after a gap or a context jump is unbounded


@inlined
def compute_relations(features: Features) -> None:
    channels, evidence = features.channels, features.evidence
    for start in range(0, len(channels) - 1, GROUP_SIZE):
        end = start + GROUP_SIZE
        group = features.regressions[start:end]
        _center_row(group, evidence[start:end], features.row)
        _compute_residuals(channels[start:end], group, evidence[start:end], features.row)
    for index in range(len(channels)):
        model, channel_evidence = channels[index].lagged_regression, evidence[index]
        if model.lag and channel_evidence.is_present:
            other = (index + model.offset) % len(channels)
            profile = channels[other].matrix_profile
            input_value = get_reading(profile, features.history.values[other], model.lag)
            channel_evidence.lagged_input = input_value
            residual = channel_evidence.reading - predict_lagged(
                model, input_value, features.regressions[index].residual_std or math.inf
            )
            min_scale = channel_evidence.min_noise + RELATION_TOLERANCE * math.sqrt(model.variance)
            set_statistic(channel_evidence, INDEX.lagged_residual, residual, min_scale)


@inlined
def _center_row(group: StructArray, evidence: StructArray, row: FloatArray) -> None:
    for index in range(len(group)):
        value = evidence[index].reading if evidence[index].is_present else group[index].value
        row[index] = value - group[index].mean
    # A missing channel takes its conditional mean, so that it breaks no relation.
    for index in range(len(group)):
        model = group[index]
        if model.residual_std and not evidence[index].is_present:
            radius = 2 * Z_LIMIT * math.sqrt(abs(model.covariance[index]))
            prediction = predict_regression(model.weights, row, len(group))
            row[index] = min(max(prediction, -radius), radius)
        evidence[index].regressor = model.mean + row[index]


@inlined
def _compute_residuals(
    channels: StructArray, group: StructArray, evidence: StructArray, row: FloatArray
) -> None:
    source, source_rank, has_transition = -1, 0.0, False
    for index in range(len(group)):
        model, own = group[index], evidence[index]
        has_transition |= own.is_expected != 0
        if own.is_present and model.context_std:
            residual = row[index] - predict_regression(model.context_weights, row, len(group))
            own.context_z_score = abs(residual) / max(model.context_std, own.min_noise)
        if own.is_present and model.residual_std:
            prediction = predict_regression(model.weights, row, len(group))
            position = BINS_PER_STD * prediction / math.sqrt(abs(model.covariance[index]))
            set_condition(own, BY_PREDICTION, LEVEL_BIN_COUNT / 2 + position)
            min_scale = own.min_noise + RELATION_TOLERANCE * abs(prediction)
            # Slow channels have few independent samples, so their fit is optimistic.
            correlation_time = (model.residual_std / own.sigma) ** 2
            optimism = min(
                _OPTIMISM * len(group) * correlation_time / (model.count + 1), _MAX_OPTIMISM
            )
            scale = max(
                get_bin(channels[index], own, INDEX.local_residual).scale, model.residual_std
            )
            min_scale += optimism * scale
            set_statistic(own, INDEX.residual, row[index] - prediction, min_scale)
            z_score = abs(row[index] - prediction) / max(scale, min_scale)
            if z_score > Z_INLIER and not model.is_context:
                # The residuals of two related channels are equal, so their own errors decide.
                error = abs(own.reading - own.forecast) / (Z_LIMIT * own.sigma)
                rank = z_score * (1 + _ERROR_WEIGHT * math.log1p(error))
                source, source_rank = (index, rank) if rank > source_rank else (source, source_rank)
    if source >= 0 or has_transition:
        for index in range(len(group)):
            _remove_induced_residual(group[index].weights, evidence, index, source)
    for own in evidence:
        residual, min_scale = own.statistic[INDEX.residual], own.min_scale[INDEX.residual]
        set_statistic(own, INDEX.local_residual, residual, min_scale)


@inlined
def _remove_induced_residual(
    weights: FloatArray, evidence: StructArray, index: int, source: int
) -> None:
    """A fault or a transition of one channel also shows in those that it predicts."""
    own, feature = evidence[index], INDEX.residual
    if source not in (-1, index):
        corrected = own.statistic[feature] + weights[source] * evidence[source].statistic[feature]
        if abs(corrected) < abs(own.statistic[feature]):
            own.statistic[feature] = corrected
    for other in range(len(evidence)):
        if evidence[other].is_expected:
            envelope, spread = evidence[other].envelope, evidence[other].spread
            size = min(envelope.high - envelope.low, _MAX_TRANSITION_SPREADS * spread)
            own.min_scale[feature] += abs(weights[other]) * size / Z_LIMIT


@inlined
def record_regressor(channel: StructScalar, model: StructScalar, evidence: StructScalar) -> None:
    """An outlier that is not flagged, as during warm-up, must not dominate the covariance."""
    levels, value = channel.levels, evidence.reading
    baseline = channel.bins[levels.state] if channel.is_state_expected else levels.baseline
    if not (evidence.is_expected or (model.is_context and not evidence.is_jump)):
        center = baseline.center if baseline.count else model.value
        radius = 2 * Z_LIMIT * max(baseline.scale, evidence.spread)
        value = min(max(value, center - radius), center + radius)
    model.value, model.resolution = value, channel.sampling.resolution


@inlined
def update_relations(features: Features) -> None:
    """Learn a normal sample, once every channel has recorded it."""
    channels, evidence = features.channels, features.evidence
    for start in range(0, len(channels) - 1, GROUP_SIZE):
        group = features.regressions[start : start + GROUP_SIZE]
        for index in range(len(group)):
            features.row[index] = group[index].value - group[index].mean
        update_regression(group, features.row)
    for index in range(len(channels)):
        model, count = channels[index].lagged_regression, channels[index].sampling.count
        if not evidence[index].is_present:
            continue
        if model.lag:
            value = features.regressions[index].value
            update_lagged(model, value, evidence[index].lagged_input)
        if count > DIFFERENCE_COUNT and (count + index) % SEARCH_INTERVAL == 0:
            offset = 1 + count // SEARCH_INTERVAL % min(len(channels) - 1, GROUP_SIZE)
            for row, other in enumerate((index, (index + offset) % len(channels))):
                profile, history = channels[other].matrix_profile, features.history.values[other]
                read_differences(profile, history, features.differences[row])
            search_lag(model, offset, features.differences)
