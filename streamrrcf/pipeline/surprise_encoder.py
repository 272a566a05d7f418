"""From readings to points by the default features: filtering, pooling and the learning delay.

The functions that take an encoder are kernel implementations; `encoder.py` selects them.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.results import INCIDENT_KINDS
from streamrrcf.features.deviation_filter import exceeds_bounds, is_context
from streamrrcf.features.moments import clip_value
from streamrrcf.features.surprise import extraction, pooling, serialization
from streamrrcf.features.surprise.learning import start_calendar, update_features
from streamrrcf.features.surprise.state import EVIDENCE
from streamrrcf.features.surprise.table import FEATURE_COUNT, FEATURES, INNOVATION, LEVEL
from streamrrcf.incidents.records import KIND_COUNT, OBSERVATION
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline.calibration import (
    LEARNING_DELAY,
    MAX_LEARNED_COORDINATE,
    MIN_WITHHELD_DEVIATION,
    SCORE_FLOOR,
)
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.encoder_header import is_stride_end
from streamrrcf.pipeline.point_buffer import (
    DELAYED,
    DUE,
    PointBuffer,
    append_row,
    create_buffer,
    find_oldest,
    load_buffer,
    set_tag,
)

# The last dimension spreads learned points over a unit length. Without it, a forest of nearly
# equal points would score the smallest difference as high as the largest.
DIMENSION_NAMES = (*pooling.POINT_NAMES, "ruler")
REFERENCE_DIMENSION = len(pooling.POINT_NAMES)
POINT_SIZE = REFERENCE_DIMENSION + 1
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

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
    unfiltered_deviations: FloatArray  # (channels, features)
    pooled: FloatArray

    def with_config(self, config: DetectorConfig) -> SurpriseEncoder:
        """Configure the features in place: the arrays must not be in use yet."""
        serialization.configure_features(
            self.channel_states,
            self.stream_state,
            config.window,
            config.accept_after is not None,
            np.isinf(self.bounds).all(axis=1),
        )
        return self

    def with_channels(self, retained: IntArray, new_values: FloatArray) -> SurpriseEncoder:
        """Return a copy with the `retained` channels, and a new one for each of `new_values`."""
        states = serialization.select_channels(
            self.channel_states, self.stream_state, retained, len(new_values)
        )
        return _assemble(self.header, self.buffer, *states)

    def select_dimensions(self, retained: IntArray) -> IntArray:
        return np.arange(POINT_SIZE)

    def get_dimension_names(self, channel_names: Sequence[Hashable]) -> Sequence[Hashable]:
        return DIMENSION_NAMES

    def sum_by_channel(self, attribution: FloatArray) -> FloatArray:
        """Give each pooled dimension's attribution to the channels that lead it."""
        deviations = self.evidence["deviation"]
        is_leading = (deviations == deviations.max(axis=0)) & (deviations > 0)
        weights = is_leading / np.maximum(is_leading.sum(axis=0), 1)
        return np.asarray(weights @ attribution[:FEATURE_COUNT])

    def get_state(self) -> State:
        features = serialization.get_feature_state(self.channel_states, self.stream_state)
        return {"features": features, "buffer": self.buffer.get_state()}

    def load_state(self, reader: StateReader, channel_count: int) -> SurpriseEncoder:
        states = serialization.load_feature_state(reader.read_group("features"), channel_count)
        return _assemble(self.header, load_buffer(reader.read_group("buffer"), POINT_SIZE), *states)


def create_neutral_points(count: int) -> FloatArray:
    """Return points of samples with no deviation, for a forest that must be ready at once."""
    points = np.zeros((count, POINT_SIZE))
    points[:, REFERENCE_DIMENSION] = np.arange(count) * _GOLDEN_RATIO % 1
    return points


def create_surprise_encoder(header: StructArray) -> SurpriseEncoder:
    states = serialization.create_channel_states(0), serialization.create_stream_state()
    return _assemble(header, create_buffer(POINT_SIZE), *states)


def _assemble(
    header: StructArray, buffer: PointBuffer, channel_states: StructArray, stream_state: StructArray
) -> SurpriseEncoder:
    count = len(channel_states)
    return SurpriseEncoder(
        header,
        np.zeros((count, 2)),
        np.zeros(count, OBSERVATION),
        np.zeros(POINT_SIZE),
        buffer,
        channel_states,
        stream_state,
        np.zeros(count, EVIDENCE),
        np.zeros((count, FEATURE_COUNT)),
        np.zeros(pooling.POOLED_SIZE),
    )


def compute_features(encoder: SurpriseEncoder, values: FloatArray, time: float) -> None:
    header, evidence = encoder.header[0], encoder.evidence
    extraction.compute_features(
        encoder.channel_states, encoder.stream_state[0], values, time, evidence
    )
    header.is_withheld = 0
    for channel in range(len(values)):
        deviations = evidence[channel].deviation
        encoder.observations[channel].is_dismissed = 0
        for feature in range(FEATURE_COUNT):
            encoder.unfiltered_deviations[channel, feature] = deviations[feature]
        low, high = encoder.bounds[channel, 0], encoder.bounds[channel, 1]
        if low == high:
            continue
        is_one_way = math.isinf(high - low)
        for feature in range(FEATURE_COUNT):
            difference = evidence[channel].difference[feature]
            has_direction = _HAS_DIRECTION[feature] and difference != 0
            if not exceeds_bounds(difference, low, high) or (is_one_way and not has_direction):
                is_large = deviations[feature] > MIN_WITHHELD_DEVIATION
                is_opposite = has_direction and math.isinf(high if difference > 0 else low)
                header.is_withheld |= is_large and is_opposite and not is_context(low, high)
                deviations[feature] = 0.0


def compute_observations(encoder: SurpriseEncoder, values: FloatArray) -> None:
    for channel in range(len(values)):
        observation, evidence = encoder.observations[channel], encoder.evidence[channel]
        for kind in range(KIND_COUNT):
            observation.kind_deviations[kind] = 0.0
        leading_feature, leading_deviation, max_deviation = INNOVATION, 0.0, 0.0
        for feature in range(FEATURE_COUNT):
            deviation, kind = evidence.deviation[feature], _KINDS[feature]
            observation.kind_deviations[kind] = max(observation.kind_deviations[kind], deviation)
            max_deviation = max(max_deviation, deviation)
            if _HAS_DIRECTION[feature] and deviation > leading_deviation:
                leading_feature, leading_deviation = feature, deviation
        # Forecasts and matches follow a gradual excursion, and then understate it.
        level_difference = abs(evidence.difference[LEVEL])
        is_understated = level_difference > 2 * abs(
            values[channel] - evidence.expected[leading_feature]
        )
        if is_understated and evidence.deviation[LEVEL] > _FAR_LEVEL_DEVIATION:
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
                encoder.header[0].is_withheld |= deviations[feature] > MIN_WITHHELD_DEVIATION
                deviations[feature] = 0.0
    cap_factor = pooling.compute_point(
        encoder.stream_state[0], encoder.evidence, encoder.pooled, encoder.point
    )
    encoder.point[REFERENCE_DIMENSION] = 0.5
    return SCORE_FLOOR * cap_factor


def update_encoder(
    encoder: SurpriseEncoder, values: FloatArray, now: StructScalar, action: LearningAction
) -> None:
    header, buffer, evidence = encoder.header[0], encoder.buffer, encoder.evidence
    state, stream_state = header.state, encoder.stream_state[0]
    for channel in range(len(values)):
        for feature in range(FEATURE_COUNT):
            evidence[channel].deviation[feature] = encoder.unfiltered_deviations[channel, feature]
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
        row[REFERENCE_DIMENSION] = state.learned_count * _GOLDEN_RATIO % 1
        if buffer.counts[DELAYED] > min(LEARNING_DELAY, state.learned_count // 5):
            set_tag(buffer, find_oldest(buffer, DELAYED), DUE)
    state.sample_count += 1
