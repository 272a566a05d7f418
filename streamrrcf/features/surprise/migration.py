"""From the default features of saved-state format 1, by replaying each channel's history."""

import numpy as np

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.features.moments import MAX_VALUE
from streamrrcf.features.surprise.extraction import compute_features
from streamrrcf.features.surprise.learning import update_features
from streamrrcf.features.surprise.pooling import (
    POINT_NAMES,
    POOLED_SIZE,
    compute_point,
    update_pooling,
)
from streamrrcf.features.surprise.serialization import (
    configure_features,
    create_channel_states,
    create_stream_state,
    get_feature_state,
)
from streamrrcf.features.surprise.state import EVIDENCE
from streamrrcf.jit.decorators import kernel
from streamrrcf.persistence.state_reader import State, StateReader

# The layout of format 1.
_HISTORY_LENGTH, _PADDING, _INIT_COUNT, _FEATURE_COUNT = 2048, 16, 32, 10
_MASKED_VALUE = 1e38
_STDS_PER_SPREAD = 3.5


def migrate_feature_state(reader: StateReader, count: int, window: int, end_time: float) -> State:
    """Convert the "encoder" group. The replay ends at `end_time`, which counts samples."""
    tracks = reader.read_group("tracks")
    channels, stream = create_channel_states(count), create_stream_state()
    configure_features(channels, stream, window, True, np.zeros(count, bool))
    rows, scratch = _read_history(tracks, count), np.zeros(POOLED_SIZE + len(POINT_NAMES))
    _replay(channels, stream, rows, float(end_time), np.zeros(count, EVIDENCE), scratch)

    # The saved spread covers more than the history. It applies if there was only one state.
    spreads = tracks.read_array("spreads", np.float64, (count, _FEATURE_COUNT))[:, 0]
    variances = (spreads.clip(0, MAX_VALUE) / _STDS_PER_SPREAD) ** 2
    states, homes = channels["tracker"]["states"], (np.arange(count), channels["tracker"]["home"])
    is_only_state = states["occupancy"][homes] > 0.9 * states["occupancy"].sum(axis=1)
    states["variance"][homes] = np.maximum(states["variance"][homes], variances * is_only_state)
    return get_feature_state(channels, stream)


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
def _replay(
    channels: StructArray,
    stream_state: StructArray,
    rows: FloatArray,
    end_time: float,
    evidence: StructArray,
    scratch: FloatArray,
) -> None:
    stream = stream_state[0]
    for row in range(len(rows)):
        time = end_time - (len(rows) - 1 - row)
        compute_features(channels, stream, rows[row], time, evidence)
        compute_point(stream, evidence, scratch, scratch[POOLED_SIZE:])
        update_pooling(stream, scratch)
        update_features(channels, stream, rows[row], time, evidence, LearningAction.LEARN)
