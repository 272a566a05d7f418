"""A channel's long-term level, the time spent on one side of it, and its operating states."""

from streamrrcf._typing import StructArray, StructScalar
from streamrrcf.features.surprise.conditioning import BIN, update_bin
from streamrrcf.features.surprise.parameters import (
    LONG_HORIZON,
    MIN_STATE_SHARE,
    Z_INLIER,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record

STATE_COUNT = 8

# An operating state is a bin of the `level` feature, so functions receive those as `states`.
LEVELS = Record(
    level=Float(),  # the latest readings, smoothed
    baseline=BIN,
    is_high=Flag(),  # the side of the baseline, with hysteresis
    dwell_time=Int(),  # samples on that side
    state=Int(0, STATE_COUNT - 1),
    exit_counts=Int()[STATE_COUNT],  # by state, the sample count when it was left
)


@inlined
def is_high(levels: StructScalar, reading: float) -> bool:
    difference = reading - levels.baseline.center
    return bool(levels.is_high if 2 * abs(difference) <= levels.baseline.scale else difference > 0)


@inlined
def find_other_state(levels: StructScalar, states: StructArray, reading: float) -> int:
    """Return the nearest other state that holds a large share of the time, or the current one."""
    total, nearest = 0.0, levels.state
    for state in range(STATE_COUNT):
        total += states[state].count
    for state in range(STATE_COUNT):
        is_nearer = abs(reading - states[state].center) < abs(reading - states[nearest].center)
        if is_nearer and states[state].count > MIN_STATE_SHARE * total:
            nearest = state
    return int(nearest)


@inlined
def update_levels(levels: StructScalar, reading: float, is_step: bool, min_scale: float) -> None:
    """`is_step` means that the earlier readings say nothing of the present level.

    The baseline learns nothing if `min_scale` is 0.
    """
    is_now_high = is_high(levels, reading)
    levels.dwell_time = levels.dwell_time + 1 if is_now_high == levels.is_high else 0
    levels.is_high = is_now_high
    levels.level = reading if is_step else (levels.level + reading) / 2
    if min_scale and (levels.baseline.count or not is_step):
        update_bin(levels.baseline, reading, min_scale, 0.0, 1.0, 2 * LONG_HORIZON, True)


@inlined
def enter_state(levels: StructScalar, states: StructArray, noise: float, count: int) -> bool:
    """Select the state that holds the present level, or start one. Return whether it is another."""
    previous, nearest, min_z_score = levels.state, -1, Z_INLIER
    levels.exit_counts[previous] = count
    oldest = (previous + 1) % STATE_COUNT
    for state in range(STATE_COUNT):
        z_score = abs(levels.level - states[state].center) / max(states[state].scale, noise)
        if states[state].count and z_score < Z_INLIER and state == previous:
            return False
        if states[state].count and z_score < min_z_score:
            nearest, min_z_score = state, z_score
        if levels.exit_counts[state] < levels.exit_counts[oldest]:
            oldest = state
    if nearest < 0:
        nearest = oldest
        states[nearest].center, states[nearest].scale, states[nearest].count = levels.level, 0, 0
    levels.state = nearest
    return True
