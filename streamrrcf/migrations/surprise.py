"""The default features of formats 1 and 2. Those of format 1 are rebuilt by a replay."""

import math
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.detectors.forest import RobustRandomCutForest
from streamrrcf.features.encoder import compute_features, compute_point
from streamrrcf.features.moments import MAX_VALUE
from streamrrcf.features.surprise.encoder import (
    DIMENSION_NAMES,
    GOLDEN_RATIO,
    REFERENCE_DIMENSION,
    SurpriseEncoder,
)
from streamrrcf.features.surprise.learning import update_features
from streamrrcf.features.surprise.pooling import update_pooling
from streamrrcf.forest.serialization import get_forest_state
from streamrrcf.jit.decorators import kernel
from streamrrcf.persistence.layout import pack_records, parse_layout
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.pipeline.state import build_forest, create_frontend

# Format 1.
_HISTORY_LENGTH, _PADDING, _INIT_COUNT, _FEATURE_COUNT = 2048, 16, 32, 10
_MASKED_VALUE = 1e38
_STDS_PER_SPREAD = 3.5

# Format 2 has a memory image of the channels' records and then the stream's, without zero pages.
_PAGE_WORDS = 16
_CHANNEL_LAYOUT = (
    "is_context:i8 sampling{last_time interval irregularity last_value last_change resolution "
    "change_rate missing_rate collinear_rate segment_start segment_height longest_segment count:i8"
    " missing_count:i8 off_rate_count:i8 run_length:i8 is_flatline_accepted:i8 segment_length:i8 "
    "segment_count:i8 change_count:i8 init_buffer[16]} forecaster{ar_level ar_change ar_loss "
    "best_index:i8 stale_lag_count:i8 level[12] slope[12] level_variance[12] covariance[12] "
    "slope_variance[12] loss[12] lags[16] weights[16] cross_moments[16] pivots[16] moments[16,16]}"
    " tracker{offset last_error transition_noise recent_level recent_error short_mean long_mean "
    "slow_level baseline baseline_std current:i8 home:i8 previous_home:i8 is_home_accepted:i8 "
    "visit_length:i8 unflagged_count:i8 is_in_transition:i8 settled_count:i8 transition{time start"
    " first_step peak end tolerance period due_time sign:i8 duration:i8 is_scheduled:i8} "
    "explanation{low high end tolerance cause:i8 duration:i8} states[8]{mean variance noise count "
    "occupancy reference reference_variance reference_count longest_run run_count rest_value "
    "longest_rest rest_total}} normalizer{anomalous_count block_index:i8 block_length:i8 "
    "block_row:i8 features[11]{mean variance std count inflation exceedance_rate accepted_limit "
    "recent_peak is_exceeding:i8 has_outlier:i8 clean_count:i8 limit[2] block_peak[2] tail[2] "
    "tail_ratio[2] margin[2] block_peaks[2,32]:f4}} regression{mean value residual_std context_std"
    " residual_mean covariance[64] weights[64] context_weights[64]} schedules{next_due_time "
    "expected_level kept_count missed_count transition_count:i8 violation_rows_left:i8 "
    "transitions[32]{time start first_step peak end tolerance period due_time sign:i8 duration:i8 "
    "is_scheduled:i8} daily_events[48]{occurred_days:i8 observed_days:i8 has_occurred:i8 "
    "transition{time start first_step peak end tolerance period due_time sign:i8 duration:i8 "
    "is_scheduled:i8}}} seasonal_profile{origin residual_mean seasons[2]{total loss level "
    "level_loss count bin_index:i8 sample_count:i8} bins[432,3]:f4} matrix_profile{origin "
    "long_distance mask_rate count:i8 masked_count:i8 best_lag:i8 mask_lag:i8 muted_count:i8 "
    "short_distances[2048]:f4 medium_distances[2048]:f4 long_distances[16384]:f4 history[16400]:f4"
    " unmasked_history[512]:f4}"
)
_STREAM_LAYOUT = (
    "log_channel_count first_change_count deferred_count window:i8 can_accept:i8 has_calendar:i8 "
    "regression_count:i8 context_jump_age:i8 pooling{mean_evidence memory tail_factor count:i8 "
    "background[14] block_peaks[32]:f4}"
)


def upgrade_state(version: int, parameters: State, learned: State) -> None:
    """Convert both dicts in place. All but the default features are in format 3 already."""
    reader = StateReader(learned, "state.learned")
    encoder = reader.read_group("encoder")
    count = len(reader.read_group("channels").read_value("names", list))
    if version == 2:
        channels, stream = _read_version_2(encoder.read_group("features"), count)
        learned["encoder"]["channel_states"] = pack_records(channels, _CHANNEL_LAYOUT)
        learned["encoder"]["stream_state"] = pack_records(stream, _STREAM_LAYOUT)
        return
    end_time = encoder.read_group("counters").read_int("sample_count") - 1.0
    tracks = encoder.read_group("tracks")
    learned["encoder"] |= _replay_version_1(tracks, count, parameters["window"], end_time)
    # The forest has learned points with the dimensions of other features.
    if "detector" in parameters:
        parameters["detector"] = _retrain_detector(parameters["detector"])
    else:
        config = DetectorConfig(**parameters)
        forest = build_forest(config, _create_neutral_points(config.tree_size))
        learned["forest"] = get_forest_state(forest)


def _read_version_2(reader: StateReader, count: int) -> tuple[StructArray, StructArray]:
    """Return the records of the channels and of the stream."""
    channel_dtype, stream_dtype = parse_layout(_CHANNEL_LAYOUT), parse_layout(_STREAM_LAYOUT)
    stream_offset = count * channel_dtype.itemsize
    page_count = (stream_offset + stream_dtype.itemsize) // (8 * _PAGE_WORDS) + 1
    page_mask = reader.read_array("page_mask", np.uint8, (math.ceil(page_count / 8),))
    is_used = np.unpackbits(page_mask, count=page_count).astype(bool)
    pages = np.zeros((page_count, _PAGE_WORDS), np.int64)
    pages[is_used] = reader.read_array("pages", np.int64, (int(is_used.sum()), _PAGE_WORDS))
    return np.ndarray(count, channel_dtype, pages), np.ndarray(
        1, stream_dtype, pages, stream_offset
    )


def _create_neutral_points(count: int) -> FloatArray:
    """Return points of samples with no deviation, for a forest that must be ready at once."""
    points = np.zeros((count, len(DIMENSION_NAMES)))
    points[:, REFERENCE_DIMENSION] = np.arange(count) * GOLDEN_RATIO % 1
    return points


def _retrain_detector(detector: Any) -> Any:
    detector = detector.clone()
    for point in _create_neutral_points(getattr(detector, "tree_size", DetectorConfig.tree_size)):
        if isinstance(detector, RobustRandomCutForest):
            detector.learn_values(point)
        else:
            detector.learn_one(dict(zip(DIMENSION_NAMES, point.tolist(), strict=True)))
    return detector


def _replay_version_1(tracks: StateReader, count: int, window: int, end_time: float) -> State:
    """Return the encoder's state after the saved history. `end_time` counts samples."""
    frontend = create_frontend(DetectorConfig(window), len(DIMENSION_NAMES))
    frontend = frontend.with_channels(
        frontend.channels.with_channels(range(count)), np.zeros(count)
    )
    encoder = frontend.encoder
    assert isinstance(encoder, SurpriseEncoder)
    _replay(encoder, _read_history(tracks, count), end_time)
    channels = encoder.channel_states

    # The saved spread covers more than the history. It applies if there was only one state.
    spreads = tracks.read_array("spreads", np.float64, (count, _FEATURE_COUNT))[:, 0]
    variances = (spreads.clip(0, MAX_VALUE) / _STDS_PER_SPREAD) ** 2
    states, homes = channels["tracker"]["states"], (np.arange(count), channels["tracker"]["home"])
    is_only_state = states["occupancy"][homes] > 0.9 * states["occupancy"].sum(axis=1)
    states["variance"][homes] = np.maximum(states["variance"][homes], variances * is_only_state)
    return encoder.get_state()


def _read_history(tracks: StateReader, count: int) -> FloatArray:
    """Return (samples, channels) readings, oldest first, with NaN for anomalous and absent ones."""
    ring = tracks.read_array("trusted", np.float32, (count, _HISTORY_LENGTH + _PADDING))
    ages = tracks.read_array("age", np.int64, (count,))[:, np.newaxis]
    lags = np.arange(_HISTORY_LENGTH, 0, -1)
    relative = np.take_along_axis(ring, (lags - ages) % _HISTORY_LENGTH, axis=1)
    readings = relative + tracks.read_array("origin", np.float64, (count,))[:, np.newaxis]
    readings[(lags > ages) | (relative > _MASKED_VALUE)] = np.nan
    init_buffers = tracks.read_array("first", np.float64, (count, _INIT_COUNT))
    for index, init_count in enumerate(tracks.read_array("n_first", np.int64, (count,)).tolist()):
        if 0 < init_count < _INIT_COUNT:
            readings[index, -init_count:] = init_buffers[index, :init_count]
    return np.ascontiguousarray(readings.T)


@kernel
def _replay(encoder: SurpriseEncoder, rows: FloatArray, end_time: float) -> None:
    channels, stream = encoder.channel_states, encoder.stream_state[0]
    for row in range(len(rows)):
        time = end_time - (len(rows) - 1 - row)
        compute_features(encoder, rows[row], time)
        compute_point(encoder)
        update_pooling(stream, encoder.pooled)
        update_features(channels, stream, rows[row], time, encoder.evidence, LearningAction.LEARN)
