"""From readings to points by `"stats"` or `"raw"`: each channel's features are dimensions.

The functions that take an encoder are kernel implementations; `features/encoder.py` selects them.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.core.calibration import (
    MAX_DEFERRED_COUNT,
    MIN_SUPPRESSED_DEVIATION,
    NORMALIZER_WARM_UP,
    WINDOW_Z_LIMIT,
)
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.observations import OBSERVATION, SHIFT
from streamrrcf.core.point_buffer import (
    DEFERRED,
    DELAYED,
    DUE,
    LENGTH,
    PointBuffer,
    append_row,
    create_buffer,
    discard_deferred,
    get_slot,
    set_tag,
)
from streamrrcf.features.deviation_filter import exceeds_bounds, is_context
from streamrrcf.features.encoder_header import is_stride_end
from streamrrcf.features.moments import clip_value, compute_std
from streamrrcf.features.window.normalizers import (
    HORIZON,
    OFF,
    SUMMARY_SIZE,
    ZSCORE,
    add_to_summary,
    is_valid_summary,
    normalize_value,
    read_summary,
)
from streamrrcf.features.window.statistics import (
    MAXIMUM,
    MINIMUM,
    SD,
    STATS_NAMES,
    compute_stats,
    create_moments,
    get_lag_names,
    update_moments,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.channels import MAX_CHANNELS

MAX_WINDOW_VALUES = 2**22  # window * channels


class WindowEncoder(NamedTuple):
    header: StructArray
    bounds: FloatArray
    observations: StructArray
    point: FloatArray
    buffer: PointBuffer  # rows of features, normalized when they are due
    ring: FloatArray  # (window, channels): sample n is row n % window
    moments: FloatArray  # of the ring; no rows for "raw"
    summaries: FloatArray  # (channels, features, SUMMARY_SIZE): the normalizer
    readings: FloatArray  # the next sample, imputed
    features: FloatArray  # (channels, features) of the next sample

    @classmethod
    def create(cls, header: StructArray, features: str) -> WindowEncoder:
        window, is_stats = header["window"][0], features == "stats"
        summaries = np.zeros((0, len(STATS_NAMES) if is_stats else window, SUMMARY_SIZE))
        return _assemble(header, create_buffer(0), np.zeros((window, 0)), summaries, is_stats)

    def apply_parameters(self) -> None:
        """The kernels read the header and the bounds directly."""

    def with_channels(self, retained: IntArray, new_values: FloatArray) -> WindowEncoder:
        """A new channel's first reading fills its window."""
        count, feature_count = len(retained) + len(new_values), self.features.shape[1]
        ring = np.empty((len(self.ring), count))
        ring[:, : len(retained)] = self.ring[:, retained]
        ring[:, len(retained) :] = np.where(np.isfinite(new_values), new_values, 0.0)
        summaries = np.zeros((count, feature_count, SUMMARY_SIZE))
        summaries[: len(retained)] = self.summaries[retained]
        buffer = self.buffer.with_columns(self.select_dimensions(retained), count * feature_count)
        return _assemble(self.header.copy(), buffer, ring, summaries, len(self.moments) > 0)

    def get_init_sample_count(self) -> int:
        is_normalized = self.header["normalization"][0] != OFF
        return len(self.ring) - 1 + (NORMALIZER_WARM_UP if is_normalized else 1)

    def get_max_channels(self, max_dimensions: int) -> int:
        by_dimensions: int = max_dimensions // self.features.shape[1]
        return min(MAX_CHANNELS, MAX_WINDOW_VALUES // len(self.ring), by_dimensions)

    def select_dimensions(self, retained: IntArray) -> IntArray:
        return np.arange(self.features.size).reshape(self.features.shape)[retained].ravel()

    def get_dimension_names(self, channel_names: Sequence[Hashable]) -> Sequence[Hashable]:
        names = STATS_NAMES if len(self.moments) else get_lag_names(len(self.ring))
        return [f"{channel}_{name}" for channel in channel_names for name in names]

    def sum_by_channel(self, attribution: FloatArray) -> FloatArray:
        return np.asarray(attribution.reshape(self.features.shape).sum(axis=1))

    def get_state(self) -> State:
        return {"ring": self.ring.copy(), "summaries": self.summaries.copy()}

    def load_state(self, reader: StateReader, channel_count: int) -> WindowEncoder:
        shape = channel_count, self.features.shape[1]
        ring = reader.read_array("ring", np.float64, (len(self.ring), channel_count))
        summaries = reader.read_array("summaries", np.float64, (*shape, SUMMARY_SIZE))
        reader.require(is_valid_summary(summaries), "summaries", "are out of range")
        return _assemble(self.header, self.buffer, ring, summaries, len(self.moments) > 0)


def _assemble(
    header: StructArray,
    buffer: PointBuffer,
    ring: FloatArray,
    summaries: FloatArray,
    is_stats: bool,
) -> WindowEncoder:
    count, feature_count = summaries.shape[:2]
    sample_count = int(header["state"]["sample_count"][0])
    return WindowEncoder(
        header,
        np.zeros((count, 2)),
        OBSERVATION.create(count),
        np.zeros(count * feature_count),
        buffer,
        ring,
        create_moments(ring, sample_count) if is_stats else np.zeros((0, 0, 0)),
        summaries,
        np.zeros(count),
        np.zeros((count, feature_count)),
    )


@inlined
def _get_mean(encoder: WindowEncoder, channel: int, feature: int) -> float:
    """The feature's learned mean or, if nothing was learned, its present value."""
    moments = read_summary(encoder.summaries[channel, feature])
    return moments.mean if moments.n else float(encoder.features[channel, feature])


@inlined
def _compute_max_difference(encoder: WindowEncoder, channel: int) -> float:
    """The signed difference between the window's farthest reading and the learned level."""
    features, level = encoder.features[channel], _get_mean(encoder, channel, 0)
    if len(encoder.moments):
        low, high = features[MINIMUM], features[MAXIMUM]
    else:
        low = high = features[0]
        for value in features:
            low, high = min(low, value), max(high, value)
    return float(high - level if high - level > level - low else low - level)


@inlined
def _is_filtered(encoder: WindowEncoder, channel: int) -> bool:
    low, high = encoder.bounds[channel, 0], encoder.bounds[channel, 1]
    return low != high and not exceeds_bounds(_compute_max_difference(encoder, channel), low, high)


@inlined
def _learn_row(encoder: WindowEncoder, row: FloatArray) -> None:
    feature_count = encoder.features.shape[1]
    for channel in range(len(encoder.features)):
        for feature in range(feature_count):
            value = row[channel * feature_count + feature]
            if not math.isnan(value):  # NaN: the channel was added later
                add_to_summary(encoder.summaries[channel, feature], HORIZON, value)


@inlined
def _release_rows(encoder: WindowEncoder, tag: int) -> None:
    """Normalize the rows with this tag, and make them due."""
    buffer, feature_count = encoder.buffer, encoder.features.shape[1]
    method = encoder.header[0].normalization
    for position in range(buffer.counts[LENGTH]):
        slot = get_slot(buffer, position)
        if buffer.tags[slot] == tag:
            set_tag(buffer, slot, DUE)
            for channel in range(len(encoder.features)):
                for feature in range(feature_count):
                    dimension = channel * feature_count + feature
                    value = buffer.rows[slot, dimension]
                    value = _get_mean(encoder, channel, feature) if math.isnan(value) else value
                    summary = encoder.summaries[channel, feature]
                    buffer.rows[slot, dimension] = normalize_value(summary, method, value)


def compute_features(encoder: WindowEncoder, values: FloatArray, time: float) -> None:
    ring, readings, window = encoder.ring, encoder.readings, len(encoder.ring)
    position = encoder.header[0].state.sample_count % window
    encoder.header[0].is_suppressed = 0
    for channel in range(len(values)):
        is_present = math.isfinite(values[channel])
        readings[channel] = values[channel] if is_present else ring[position - 1, channel]
    if len(encoder.moments):
        compute_stats(encoder.moments, position, readings, encoder.features)
        return
    for channel in range(len(values)):
        for index in range(window - 1):
            encoder.features[channel, index] = ring[position + 1 + index - window, channel]
        encoder.features[channel, window - 1] = readings[channel]


def compute_observations(encoder: WindowEncoder, values: FloatArray) -> None:
    for channel in range(len(values)):
        observation, summaries = encoder.observations[channel], encoder.summaries[channel]
        max_z = 0.0
        if not _is_filtered(encoder, channel):
            for feature in range(len(summaries)):
                z = normalize_value(summaries[feature], ZSCORE, encoder.features[channel, feature])
                max_z = max(max_z, abs(z))
        is_eligible = not is_context(encoder.bounds[channel, 0], encoder.bounds[channel, 1])
        observation.kind_deviations[SHIFT] = max_z / WINDOW_Z_LIMIT
        observation.deviation = max_z / WINDOW_Z_LIMIT if is_eligible else -1.0
        observation.value = clip_value(encoder.readings[channel])
        observation.expected = observation.forecast = clip_value(_get_mean(encoder, channel, 0))
        observation.sigma = compute_std(read_summary(summaries[0]))
        if len(encoder.moments):
            observation.sigma = math.sqrt(
                observation.sigma**2 + read_summary(summaries[SD]).mean ** 2
            )
        observation.is_above = _compute_max_difference(encoder, channel) > 0


def compute_point(encoder: WindowEncoder) -> float:
    header, feature_count = encoder.header[0], encoder.features.shape[1]
    for channel in range(len(encoder.features)):
        observation = encoder.observations[channel]
        is_dismissed = observation.is_dismissed != 0
        header.is_suppressed |= is_dismissed and observation.deviation > MIN_SUPPRESSED_DEVIATION
        is_masked = is_dismissed or _is_filtered(encoder, channel)
        for feature in range(feature_count):
            value = encoder.features[channel, feature]
            value = _get_mean(encoder, channel, feature) if is_masked else value
            encoder.point[channel * feature_count + feature] = normalize_value(
                encoder.summaries[channel, feature], header.normalization, value
            )
    return math.inf


def update_encoder(
    encoder: WindowEncoder, values: FloatArray, now: StructScalar, action: LearningAction
) -> None:
    if action == LearningAction.SKIP:
        return
    header, buffer, ring = encoder.header[0], encoder.buffer, encoder.ring
    state, is_learned = header.state, is_stride_end(header)
    for channel in range(len(values)):
        ring[state.sample_count % len(ring), channel] = encoder.readings[channel]
    state.sample_count += 1
    if len(encoder.moments):
        update_moments(encoder.moments, ring, state.sample_count)

    if action == LearningAction.ACCEPT_DEFERRED:
        for position in range(buffer.counts[LENGTH]):
            if buffer.tags[get_slot(buffer, position)] == DEFERRED:
                _learn_row(encoder, buffer.rows[get_slot(buffer, position)])
        _release_rows(encoder, DEFERRED)
    elif action == LearningAction.DISCARD_DEFERRED:
        discard_deferred(buffer)
    is_deferred = action == LearningAction.DEFER
    if is_deferred:
        is_learned &= buffer.counts[DEFERRED] < MAX_DEFERRED_COUNT
    else:
        is_learned &= state.sample_count >= len(ring)
    if not is_learned:
        return
    row = buffer.rows[append_row(buffer, DEFERRED if is_deferred else DELAYED)]
    feature_count = encoder.features.shape[1]
    for channel in range(len(values)):
        for feature in range(feature_count):
            row[channel * feature_count + feature] = encoder.features[channel, feature]
    if not is_deferred:
        _learn_row(encoder, row)
        state.learned_count += 1
        if state.learned_count >= NORMALIZER_WARM_UP or header.normalization == OFF:
            _release_rows(encoder, DELAYED)
