"""From readings to points by the default features: filtering, observations and the learning delay.

The functions that take an encoder are kernel implementations; `features/encoder.py` selects them.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.core.calibration import LEARNING_DELAY, MIN_SUPPRESSED_DEVIATION
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.observations import (
    FLATLINE,
    INDEPENDENT_DEVIATION,
    KIND_COUNT,
    OBSERVATION,
    VARIANCE,
)
from streamrrcf.core.point_buffer import (
    DELAYED,
    DUE,
    PointBuffer,
    append_row,
    create_buffer,
    find_oldest,
    set_tag,
)
from streamrrcf.features.deviation_filter import exceeds_bounds, is_context
from streamrrcf.features.encoder_header import is_stride_end
from streamrrcf.features.moments import clip_value
from streamrrcf.features.surprise.learning import start_calendar, update_features
from streamrrcf.features.surprise.models.matrix_profile import needs_resizing
from streamrrcf.features.surprise.parameters import (
    INIT_SAMPLE_COUNT,
    MIN_ANOMALOUS_DEVIATION,
    Z_LIMIT,
)
from streamrrcf.features.surprise.pooling import (
    FITTED_WEIGHTS,
    POOLING,
    compute_evidence,
    compute_pooling,
    compute_score_offset,
    pool_channels,
)
from streamrrcf.features.surprise.state import Features, create_features, load_features
from streamrrcf.features.surprise.statistics import compute_deviations, compute_difference
from streamrrcf.features.surprise.table import FEATURE_COUNT, FEATURE_NAMES, INDEX, KINDS
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.channels import MAX_CHANNELS


class SurpriseEncoder(NamedTuple):
    header: StructArray
    bounds: FloatArray
    observations: StructArray
    point: FloatArray  # by feature, its size pooled over the channels
    buffer: PointBuffer
    features: Features
    mask: BoolArray  # (channels, features): the deviations that are not filtered or dismissed
    deviations: FloatArray  # by feature, the fourth power of its pooled deviation
    pooled: StructArray  # the stream's POOLING after the next sample
    weights: StructArray

    @classmethod
    def create(cls, header: StructArray, features: str) -> SurpriseEncoder:
        header["uses_time"] = True
        return _assemble(header, create_buffer(FEATURE_COUNT), create_features())

    def apply_parameters(self) -> None:
        stream, is_context = self.features.stream, np.isinf(self.bounds).all(axis=1)
        stream["window"] = self.header["window"]
        stream["log_channel_count"] = math.log(max(int((~is_context).sum()), 1))
        self.features.regressions["is_context"] = is_context

    def with_channels(self, retained: IntArray, new_values: FloatArray) -> SurpriseEncoder:
        header = self.header.copy()
        header["needs_capacity"] = False
        return _assemble(
            header, self.buffer, self.features.with_channels(retained, len(new_values))
        )

    def get_init_sample_count(self) -> int:
        return INIT_SAMPLE_COUNT

    def get_max_channels(self, max_dimensions: int) -> int:
        return MAX_CHANNELS

    def select_dimensions(self, retained: IntArray) -> IntArray:
        return np.arange(FEATURE_COUNT)

    def get_dimension_names(self, channel_names: Sequence[Hashable]) -> Sequence[Hashable]:
        return FEATURE_NAMES

    def sum_by_channel(self, attribution: FloatArray) -> FloatArray:
        """Divide each dimension's attribution among the channels that it pools."""
        powers = np.where(self.mask, self.features.evidence["size"], 0.0) ** 4
        totals = powers.sum(axis=0)
        return np.asarray(powers / np.where(totals > 0, totals, 1) @ attribution)

    def get_state(self) -> State:
        return self.features.get_state()

    def load_state(self, reader: StateReader, channel_count: int) -> SurpriseEncoder:
        return _assemble(self.header, self.buffer, load_features(reader, channel_count))


def _assemble(header: StructArray, buffer: PointBuffer, features: Features) -> SurpriseEncoder:
    count = len(features.channels)
    return SurpriseEncoder(
        header,
        np.zeros((count, 2)),
        OBSERVATION.create(count),
        np.zeros(FEATURE_COUNT),
        buffer,
        features,
        np.ones((count, FEATURE_COUNT), bool),
        np.zeros(FEATURE_COUNT),
        POOLING.create(),
        FITTED_WEIGHTS,
    )


def compute_features(encoder: SurpriseEncoder, values: FloatArray, time: float) -> None:
    header, features = encoder.header[0], encoder.features
    compute_deviations(features, values, time)
    header.is_suppressed = 0
    for channel in range(len(values)):
        evidence, mask = features.evidence[channel], encoder.mask[channel]
        low, high = encoder.bounds[channel, 0], encoder.bounds[channel, 1]
        mask[:] = not is_context(low, high)
        if low == high or is_context(low, high):
            continue
        is_one_way = math.isinf(high - low)
        for feature in range(FEATURE_COUNT):
            difference = compute_difference(features, channel, feature)
            if feature in (INDEX.medium_match, INDEX.long_match):
                # Both readings are noisy, so a small difference has no direction.
                difference *= abs(difference) > Z_LIMIT * evidence.sigma
            has_direction = KINDS[feature] not in (VARIANCE, FLATLINE) and difference != 0
            if not exceeds_bounds(difference, low, high) or (is_one_way and not has_direction):
                is_opposite = has_direction and math.isinf(high if difference > 0 else low)
                is_large = evidence.deviation[feature] > MIN_SUPPRESSED_DEVIATION
                header.is_suppressed |= is_large and is_opposite
                mask[feature] = False


def compute_observations(encoder: SurpriseEncoder, values: FloatArray) -> None:
    weights = encoder.weights[0]
    channel_factor = 1 + weights.channel_growth * encoder.features.stream[0].log_channel_count
    for channel in range(len(values)):
        observation, evidence = encoder.observations[channel], encoder.features.evidence[channel]
        for kind in range(KIND_COUNT):
            observation.kind_deviations[kind] = 0.0
        difference, leading_deviation = (
            evidence.reading - evidence.forecast,
            MIN_ANOMALOUS_DEVIATION,
        )
        max_deviation = total = 0.0
        for feature in range(FEATURE_COUNT):
            deviation, kind = (
                evidence.deviation[feature] * encoder.mask[channel, feature],
                KINDS[feature],
            )
            observation.kind_deviations[kind] = max(observation.kind_deviations[kind], deviation)
            max_deviation = max(max_deviation, deviation)
            total += weights.features[feature] * compute_evidence(feature, deviation**4)
            if deviation > leading_deviation and kind not in (VARIANCE, FLATLINE):
                candidate = compute_difference(encoder.features, channel, feature)
                if candidate:
                    difference, leading_deviation = candidate, deviation
        # Forecasts and matches follow a gradual excursion, and then understate it.
        is_far = encoder.mask[channel, INDEX.level] and evidence.deviation[INDEX.level] > 1
        if is_far and 2 * abs(evidence.difference[INDEX.level]) > abs(difference):
            difference = evidence.difference[INDEX.level]
        is_present = math.isfinite(values[channel])
        is_eligible = not is_context(encoder.bounds[channel, 0], encoder.bounds[channel, 1])
        # A channel counts as independent only if it would be anomalous by itself.
        deviation = min(max_deviation, INDEPENDENT_DEVIATION * total / channel_factor)
        observation.deviation = deviation if is_present and is_eligible else -1.0
        observation.expected = evidence.reading - difference
        observation.forecast, observation.sigma = evidence.forecast, evidence.sigma
        observation.value = clip_value(values[channel]) if is_present else observation.expected
        observation.is_above = difference > 0


def compute_point(encoder: SurpriseEncoder) -> tuple[float, float]:
    evidence, point = encoder.features.evidence, encoder.point
    for channel in range(len(evidence)):
        if encoder.observations[channel].is_dismissed:
            for feature in range(FEATURE_COUNT):
                is_large = evidence[channel].deviation[feature] > MIN_SUPPRESSED_DEVIATION
                encoder.header[0].is_suppressed |= is_large and encoder.mask[channel, feature]
                encoder.mask[channel, feature] = False
    pool_channels(evidence, encoder.mask, encoder.deviations, point)
    stream, weights, pooled = encoder.features.stream[0], encoder.weights[0], encoder.pooled[0]
    compute_pooling(stream, weights, encoder.deviations, point, pooled)
    return compute_score_offset(pooled, weights, stream.log_channel_count), weights.forest


def update_encoder(
    encoder: SurpriseEncoder, values: FloatArray, now: StructScalar, action: int
) -> None:
    header, buffer, features = encoder.header[0], encoder.buffer, encoder.features
    state, stream = header.state, features.stream[0]
    # A skipped sample changes nothing, so the next one follows a gap.
    if action != LearningAction.SKIP:
        update_features(features, values, now.time, action)
        stream.pooling = encoder.pooled[0]
        # The features rescale an accepted change, so its deferred points are never needed.
        if action != LearningAction.DEFER and is_stride_end(header):
            state.learned_count += 1
            row = buffer.rows[append_row(buffer, DELAYED)]
            for feature in range(FEATURE_COUNT):
                row[feature] = encoder.point[feature]
            if buffer.counts[DELAYED] > min(LEARNING_DELAY, state.learned_count // 4):
                set_tag(buffer, find_oldest(buffer, DELAYED), DUE)
        state.sample_count += 1
        for channel in features.channels:
            header.needs_capacity |= needs_resizing(channel.matrix_profile, features.history)
    if now.has_time and not stream.has_calendar:
        start_calendar(features, now.time)
