"""From readings to points by the default features: filtering, pooling and the learning delay.

The functions that take an encoder are kernel implementations; `features/encoder.py` selects them.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.core.calibration import (
    LEARNING_DELAY,
    MAX_LEARNED_COORDINATE,
    MIN_SUPPRESSED_DEVIATION,
    SCORE_FLOOR,
)
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.observations import KIND_COUNT, OBSERVATION
from streamrrcf.core.point_buffer import (
    DELAYED,
    DUE,
    PointBuffer,
    append_row,
    create_buffer,
    find_oldest,
    set_tag,
)
from streamrrcf.core.results import INCIDENT_KINDS
from streamrrcf.features.deviation_filter import exceeds_bounds, is_context
from streamrrcf.features.encoder_header import is_stride_end
from streamrrcf.features.moments import clip_value
from streamrrcf.features.surprise import extraction, pooling
from streamrrcf.features.surprise.learning import start_calendar, update_features
from streamrrcf.features.surprise.state import (
    CHANNEL_STATE,
    EVIDENCE,
    INIT_SAMPLE_COUNT,
    STREAM_STATE,
)
from streamrrcf.features.surprise.table import FEATURE_COUNT, FEATURES, INNOVATION, LEVEL
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.channels import MAX_CHANNELS

# The last dimension spreads learned points over a unit length. Without it, a forest of nearly
# equal points would score the smallest difference as high as the largest.
DIMENSION_NAMES = (*pooling.POINT_NAMES, "ruler")
REFERENCE_DIMENSION = len(pooling.POINT_NAMES)
POINT_SIZE = REFERENCE_DIMENSION + 1
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

_FAR_LEVEL_DEVIATION = 1.5
_HAS_DIRECTION = tuple(feature.has_direction for feature in FEATURES)
_KINDS = tuple(INCIDENT_KINDS.index(feature.kind) for feature in FEATURES)


class SurpriseEncoder(NamedTuple):
    header: StructArray
    bounds: FloatArray
    observations: StructArray
    point: FloatArray
    buffer: PointBuffer
    channel_states: StructArray
    stream_state: StructArray
    evidence: StructArray
    mask: BoolArray  # (channels, features): the deviations that are not filtered or dismissed
    pooled: FloatArray

    @classmethod
    def create(cls, header: StructArray, features: str) -> SurpriseEncoder:
        header["uses_time"] = True
        states = CHANNEL_STATE.create(0), STREAM_STATE.create()
        return _assemble(header, create_buffer(POINT_SIZE), *states)

    def apply_parameters(self) -> None:
        header, stream = self.header[0], self.stream_state
        is_context = np.isinf(self.bounds).all(axis=1)
        stream["window"], stream["can_accept"] = header["window"], header["can_accept"]
        stream["log_channel_count"] = math.log(max(int((~is_context).sum()), 1))
        self.channel_states["is_context"] = is_context

    def with_channels(self, retained: IntArray, new_values: FloatArray) -> SurpriseEncoder:
        count, stream = len(retained) + len(new_values), self.stream_state.copy()
        channels = CHANNEL_STATE.select(self.channel_states, retained, count)
        if count != len(self.channel_states) or len(new_values):  # the covariance starts anew
            for name in "covariance", "weights", "context_weights", "residual_std", "context_std":
                channels["regression"][name] = 0.0
            stream["regression_count"] = 0
        return _assemble(self.header.copy(), self.buffer, channels, stream)

    def get_init_sample_count(self) -> int:
        return INIT_SAMPLE_COUNT

    def get_max_channels(self, max_dimensions: int) -> int:
        return MAX_CHANNELS

    def select_dimensions(self, retained: IntArray) -> IntArray:
        return np.arange(POINT_SIZE)

    def get_dimension_names(self, channel_names: Sequence[Hashable]) -> Sequence[Hashable]:
        return DIMENSION_NAMES

    def sum_by_channel(self, attribution: FloatArray) -> FloatArray:
        """Give each pooled dimension's attribution to the channels that lead it."""
        deviations = np.where(self.mask, self.evidence["deviation"], 0.0)
        is_leading = (deviations == deviations.max(axis=0)) & (deviations > 0)
        weights = is_leading / np.maximum(is_leading.sum(axis=0), 1)
        return np.asarray(weights @ attribution[:FEATURE_COUNT])

    def get_state(self) -> State:
        return {
            "channel_states": CHANNEL_STATE.get_state(self.channel_states),
            "stream_state": STREAM_STATE.get_state(self.stream_state),
        }

    def load_state(self, reader: StateReader, channel_count: int) -> SurpriseEncoder:
        channels = CHANNEL_STATE.load(reader, "channel_states", channel_count)
        return _assemble(
            self.header, self.buffer, channels, STREAM_STATE.load(reader, "stream_state")
        )


def _assemble(
    header: StructArray, buffer: PointBuffer, channel_states: StructArray, stream_state: StructArray
) -> SurpriseEncoder:
    count = len(channel_states)
    return SurpriseEncoder(
        header,
        np.zeros((count, 2)),
        OBSERVATION.create(count),
        np.zeros(POINT_SIZE),
        buffer,
        channel_states,
        stream_state,
        EVIDENCE.create(count),
        np.ones((count, FEATURE_COUNT), bool),
        np.zeros(pooling.POOLED_SIZE),
    )


def compute_features(encoder: SurpriseEncoder, values: FloatArray, time: float) -> None:
    header, evidence = encoder.header[0], encoder.evidence
    extraction.compute_features(
        encoder.channel_states, encoder.stream_state[0], values, time, evidence
    )
    header.is_suppressed = 0
    for channel in range(len(values)):
        deviations = evidence[channel].deviation
        for feature in range(FEATURE_COUNT):
            encoder.mask[channel, feature] = True
        low, high = encoder.bounds[channel, 0], encoder.bounds[channel, 1]
        if low == high:
            continue
        is_one_way = math.isinf(high - low)
        for feature in range(FEATURE_COUNT):
            difference = evidence[channel].difference[feature]
            has_direction = _HAS_DIRECTION[feature] and difference != 0
            if not exceeds_bounds(difference, low, high) or (is_one_way and not has_direction):
                is_large = deviations[feature] > MIN_SUPPRESSED_DEVIATION
                is_opposite = has_direction and math.isinf(high if difference > 0 else low)
                header.is_suppressed |= is_large and is_opposite and not is_context(low, high)
                encoder.mask[channel, feature] = False


def compute_observations(encoder: SurpriseEncoder, values: FloatArray) -> None:
    for channel in range(len(values)):
        observation, evidence = encoder.observations[channel], encoder.evidence[channel]
        for kind in range(KIND_COUNT):
            observation.kind_deviations[kind] = 0.0
        leading_feature, leading_deviation, max_deviation = INNOVATION, 0.0, 0.0
        for feature in range(FEATURE_COUNT):
            deviation = evidence.deviation[feature] if encoder.mask[channel, feature] else 0.0
            kind = _KINDS[feature]
            observation.kind_deviations[kind] = max(observation.kind_deviations[kind], deviation)
            max_deviation = max(max_deviation, deviation)
            if _HAS_DIRECTION[feature] and deviation > leading_deviation:
                leading_feature, leading_deviation = feature, deviation
        # Forecasts and matches follow a gradual excursion, and then understate it.
        level_difference = abs(evidence.difference[LEVEL])
        is_understated = level_difference > 2 * abs(
            values[channel] - evidence.expected[leading_feature]
        )
        is_far = encoder.mask[channel, LEVEL] and evidence.deviation[LEVEL] > _FAR_LEVEL_DEVIATION
        if is_understated and is_far:
            leading_feature = LEVEL
        is_present = math.isfinite(values[channel])
        is_eligible = not is_context(encoder.bounds[channel, 0], encoder.bounds[channel, 1])
        observation.deviation = max_deviation if is_present and is_eligible else -1.0
        observation.expected = evidence.expected[leading_feature]
        observation.forecast = evidence.expected[INNOVATION]
        observation.sigma = evidence.sigma
        observation.value = clip_value(values[channel]) if is_present else observation.expected
        observation.is_above = observation.value > observation.expected


def compute_point(encoder: SurpriseEncoder) -> float:
    for channel in range(len(encoder.evidence)):
        if encoder.observations[channel].is_dismissed:
            deviations = encoder.evidence[channel].deviation
            for feature in range(FEATURE_COUNT):
                is_large = deviations[feature] > MIN_SUPPRESSED_DEVIATION
                encoder.header[0].is_suppressed |= is_large and encoder.mask[channel, feature]
                encoder.mask[channel, feature] = False
    cap_factor = pooling.compute_point(
        encoder.stream_state[0], encoder.evidence, encoder.mask, encoder.pooled, encoder.point
    )
    encoder.point[REFERENCE_DIMENSION] = 0.5
    return SCORE_FLOOR * cap_factor


def update_encoder(
    encoder: SurpriseEncoder, values: FloatArray, now: StructScalar, action: LearningAction
) -> None:
    header, buffer, evidence = encoder.header[0], encoder.buffer, encoder.evidence
    state, stream_state = header.state, encoder.stream_state[0]
    update_features(encoder.channel_states, stream_state, values, now.time, evidence, action)
    if now.has_time and not stream_state.has_calendar:
        start_calendar(encoder.channel_states, stream_state, now.time)
    if action == LearningAction.SKIP:
        return
    pooling.update_pooling(stream_state, encoder.pooled)
    # The features rescale an accepted change, so its deferred points are never needed.
    if action != LearningAction.DEFER and is_stride_end(header):
        state.learned_count += 1
        row = buffer.rows[append_row(buffer, DELAYED)]
        for dimension in range(REFERENCE_DIMENSION):
            row[dimension] = min(encoder.point[dimension], MAX_LEARNED_COORDINATE)
        row[pooling.WEAK_EVIDENCE] = 0.0  # so that the score rises with it throughout
        row[REFERENCE_DIMENSION] = state.learned_count * GOLDEN_RATIO % 1
        if buffer.counts[DELAYED] > min(LEARNING_DELAY, state.learned_count // 5):
            set_tag(buffer, find_oldest(buffer, DELAYED), DUE)
    state.sample_count += 1
