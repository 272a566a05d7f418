"""The records that join the models, the bins and the limits of a channel and of a stream."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from streamrrcf._typing import Float32Array, FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.features.surprise.conditioning import BIN, select_bins
from streamrrcf.features.surprise.limits import HISTOGRAM, LIMIT
from streamrrcf.features.surprise.models.lagged_regression import (
    DIFFERENCE_COUNT,
    LAGGED_REGRESSION,
)
from streamrrcf.features.surprise.models.levels import LEVELS
from streamrrcf.features.surprise.models.matrix_profile import (
    MATRIX_PROFILE,
    History,
    compute_history_shapes,
    resize_history,
)
from streamrrcf.features.surprise.models.regression import GROUP_SIZE, REGRESSION
from streamrrcf.features.surprise.models.sampling import SAMPLING
from streamrrcf.features.surprise.models.transition_log import ENVELOPE, TRANSITION
from streamrrcf.features.surprise.models.transitions import TRANSITIONS
from streamrrcf.features.surprise.models.trend import TREND
from streamrrcf.features.surprise.pooling import POOLING
from streamrrcf.features.surprise.table import (
    BIN_COUNTS,
    BIN_OFFSETS,
    CONDITION_COUNT,
    CONDITIONS,
    FEATURE_COUNT,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record
from streamrrcf.persistence.state_reader import State, StateReader

# Limits are by side: above the center, and below it.
CHANNEL = Record(
    sampling=SAMPLING,
    levels=LEVELS,
    matrix_profile=MATRIX_PROFILE,
    lagged_regression=LAGGED_REGRESSION,
    noise=Float(0),  # the scale of the innovation
    movement=Float(0),  # the mean distance to the readings that are too recent to be a match
    mean_distance=Float(0),
    is_state_expected=Flag(),  # whether an expected transition led to the operating state
    stay_length=Int(),  # samples since the latest expected transition
    settling_count=Int(),  # samples for which the slow features still hold a rare transition
    anomalous_count=Float(0),  # the length of the anomalous run
    anomalous_share=Float(0, 1),
    means=Float()[FEATURE_COUNT],  # of the features that are running means
    pooled_scales=Float(0)[FEATURE_COUNT],  # the mean scale of each feature's bins
    limits=LIMIT[FEATURE_COUNT, 2],
    trend=TREND,
    transitions=TRANSITIONS,
    bins=BIN[int(BIN_OFFSETS[-1])],
    histograms=Record(counts=HISTOGRAM)[FEATURE_COUNT, 2],
)
STREAM = Record(
    count=Int(),
    has_calendar=Flag(),
    context_jump_count=Int(),  # samples for which a jump of a context channel explains others
    first_change_count=Float(0),  # of constant channels that have changed lately
    deferred_count=Float(0),
    pooling=POOLING,
    # Parameters:
    window=Int(1, initial=1),
    log_channel_count=Float(0),
)
# What the scoring half finds about one channel in one sample. It is never saved.
EVIDENCE = Record(
    is_present=Flag(),
    reading=Float(),
    step=Float(),  # in mean intervals
    min_noise=Float(),
    spread=Float(),  # of the level in the operating state
    forecast=Float(),
    change=Float(),  # that the trend expects since the previous reading
    sigma=Float(),  # of the forecast error
    inflation=Float(),  # `sigma` over that of one interval
    is_jump=Flag(),
    is_onset=Flag(),  # of a transition
    is_return=Flag(),  # to where the channel was before the transition
    is_expected=Flag(),  # part of a transition that is normal
    transition=TRANSITION,  # that begins, or that is absent
    envelope=ENVELOPE,
    regressor=Float(),  # the reading, or what the other channels predict for a missing one
    lagged_input=Float(),
    context_z_score=Float(),  # of the residual given the context channels alone
    bin_indices=Int()[CONDITION_COUNT],
    neighbor_indices=Int()[CONDITION_COUNT],
    # By feature:
    statistic=Float()[FEATURE_COUNT],  # NaN for no evidence
    min_scale=Float()[FEATURE_COUNT],
    difference=Float()[FEATURE_COUNT],  # from the bin's center
    scale=Float()[FEATURE_COUNT],
    z_score=Float()[FEATURE_COUNT],
    deviation=Float()[FEATURE_COUNT],  # |z_score| over its limit
    size=Float()[FEATURE_COUNT],  # |z_score| over its median peak
)

_HISTORY_VALUE = Record(value=Float(dtype=np.float32))  # as records, its zeros are not saved


class Features(NamedTuple):
    stream: StructArray  # one STREAM
    channels: StructArray
    regressions: StructArray  # one REGRESSION per channel
    history: History
    evidence: StructArray
    row: FloatArray  # scratch for a group of regressions
    differences: Float32Array  # scratch for a search of lags

    def with_channels(self, retained: IntArray, new_count: int) -> Features:
        """Return a copy with the `retained` channels and new ones, and with room in its history."""
        count = len(retained) + new_count
        channels = CHANNEL.select(self.channels, retained, count)
        regressions = REGRESSION.select(self.regressions, retained, count)
        if new_count or count != len(self.channels):  # relations start anew
            regressions = REGRESSION.create(
                count, mean=regressions["mean"], value=regressions["value"]
            )
            channels["lagged_regression"] = LAGGED_REGRESSION.create()
        history = resize_history(self.history, retained, channels["matrix_profile"]["count"])
        return _assemble_features(self.stream.copy(), channels, regressions, history)

    def get_state(self) -> State:
        history, counts = self.history, self.channels["matrix_profile"]["count"]
        if history.values.shape != compute_history_shapes(counts)[0]:  # it is due to grow
            history = resize_history(history, np.arange(len(counts)), counts)
        return {
            "stream": STREAM.get_state(self.stream),
            "channels": CHANNEL.get_state(self.channels),
            "regressions": REGRESSION.get_state(self.regressions),
            "history": _HISTORY_VALUE.get_state(
                np.concatenate([array.ravel() for array in history])
            ),
        }


def create_features() -> Features:
    history = History(
        *(np.zeros(shape, np.float32) for shape in compute_history_shapes(np.zeros(0, int)))
    )
    return _assemble_features(STREAM.create(), CHANNEL.create(0), REGRESSION.create(0), history)


def load_features(reader: StateReader, channel_count: int) -> Features:
    channels = CHANNEL.load(reader, "channels", channel_count)
    shapes = compute_history_shapes(channels["matrix_profile"]["count"])
    *starts, size = itertools.accumulate(map(math.prod, shapes))
    arrays = np.split(_HISTORY_VALUE.load(reader, "history", size)["value"], starts)
    history = History(*map(np.reshape, arrays, shapes, strict=True))
    is_valid = all((distances >= 0).all() for distances in history[1:])
    reader.require(is_valid, "history", "has a negative distance")
    regressions = REGRESSION.load(reader, "regressions", channel_count)
    return _assemble_features(STREAM.load(reader, "stream"), channels, regressions, history)


def _assemble_features(
    stream: StructArray, channels: StructArray, regressions: StructArray, history: History
) -> Features:
    scratch = np.zeros(GROUP_SIZE), np.zeros((3, DIFFERENCE_COUNT), np.float32)
    return Features(
        stream, channels, regressions, history, EVIDENCE.create(len(channels)), *scratch
    )


@inlined
def set_condition(evidence: StructScalar, condition: int, position: float) -> None:
    index, neighbor_index = select_bins(position, BIN_COUNTS[condition])
    evidence.bin_indices[condition], evidence.neighbor_indices[condition] = index, neighbor_index


@inlined
def get_bin(channel: StructScalar, evidence: StructScalar, feature: int) -> StructScalar:
    return channel.bins[BIN_OFFSETS[feature] + evidence.bin_indices[CONDITIONS[feature]]]


@inlined
def get_neighbor(channel: StructScalar, evidence: StructScalar, feature: int) -> StructScalar:
    return channel.bins[BIN_OFFSETS[feature] + evidence.neighbor_indices[CONDITIONS[feature]]]


@inlined
def set_statistic(evidence: StructScalar, feature: int, value: float, min_scale: float) -> None:
    evidence.statistic[feature], evidence.min_scale[feature] = value, min_scale
