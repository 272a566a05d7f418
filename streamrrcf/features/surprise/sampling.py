"""How a channel is sampled: its interval, its resolution and its runs of equal values."""

import math

from streamrrcf._typing import StructScalar
from streamrrcf.features.moments import ROUNDING, clip_value
from streamrrcf.features.surprise.table import FLATLINE, MIN_STATE_FRACTION
from streamrrcf.jit.decorators import inlined

GAP_STEPS = 8.0  # a step of more than this many mean intervals is a gap

_MAX_STEP = 1e4
_HORIZON = 1024
_RATE_CHANGE_COUNT = 6  # consecutive steps far from the mean interval that replace it
_MAX_REGULAR_JITTER = 0.1  # in intervals
_MIN_CONSTANT_LENGTH = 16
_RUN_FACTOR, _RUN_PRIOR_COUNT = 3.0, 32.0
_MIN_RESTING_LENGTH = 6.0
_ROUNDING_STEPS = 2.5
_MIN_COLLINEAR_RATE, _MIN_SEGMENT_COUNT = 0.5, 8


@inlined
def compute_sampling(
    sampling: StructScalar, value: float, time: float, evidence: StructScalar
) -> None:
    """Set the reading, the time step in mean intervals, and the least noise that is resolved."""
    reading = clip_value(value)
    change = abs(reading - sampling.last_value)
    if change <= ROUNDING * abs(reading):
        reading, change = sampling.last_value, 0.0
    elapsed = time - sampling.last_time
    has_step = elapsed > 0 and sampling.interval > 0
    evidence.reading = reading
    evidence.step = min(elapsed / sampling.interval, _MAX_STEP) if has_step else 1.0
    # A change far below all earlier ones shows that those were not the resolution.
    resolution = 0.0 if 0 < change < sampling.resolution / 2 else sampling.resolution
    evidence.is_resting = not change and sampling.run_length >= _MIN_CONSTANT_LENGTH
    is_unscaled = change > 0 and resolution == 0
    evidence.is_first_change = is_unscaled and sampling.run_length >= _MIN_CONSTANT_LENGTH
    if is_interpolated(sampling):
        resolution = max(sampling.resolution, _get_segment_height(sampling))
        evidence.is_first_change = False
    evidence.min_noise = max(resolution / 2, ROUNDING * abs(sampling.last_value), 1e-100)


@inlined
def is_interpolated(sampling: StructScalar) -> bool:
    """Whether most changes lie on straight lines, as between the values that a historian stores.

    The resolution of such a channel is the usual change from one stored value to the next.
    """
    return bool(sampling.collinear_rate > _MIN_COLLINEAR_RATE)


@inlined
def _get_segment_height(sampling: StructScalar) -> float:
    if sampling.segment_count >= _MIN_SEGMENT_COUNT:
        return float(sampling.segment_height)
    return float(max(sampling.segment_height, abs(sampling.last_value - sampling.segment_start)))


@inlined
def count_skipped_samples(sampling: StructScalar, step: float) -> int:
    """How many samples a regularly sampled channel omitted before this one."""
    return int(step - 0.5) if step > 1.5 and sampling.irregularity < _MAX_REGULAR_JITTER else 0


@inlined
def _compute_run_limit(state: StructScalar) -> float:
    factor = _RUN_FACTOR + (_RUN_PRIOR_COUNT / (state.run_count + 0.1)) ** 2
    return float(factor * max(state.longest_run, 1.0) + 8)


@inlined
def compute_flatline(sampling: StructScalar, state: StructScalar, evidence: StructScalar) -> None:
    """The current run of equal values against the longest normal run in this operating state."""
    if evidence.reading != sampling.last_value:
        return
    if sampling.is_flatline_accepted:
        evidence.rarity = 1.0
        return
    limit = _compute_run_limit(state)
    # A value at which the channel rests much of the time, such as 0 at night, has its own limit.
    is_recurring = state.rest_total > max(
        1.2 * state.longest_rest, MIN_STATE_FRACTION * sampling.count
    )
    if is_recurring and evidence.reading == state.rest_value:
        limit = max(limit, _RUN_FACTOR * state.longest_rest)
    if is_interpolated(sampling):
        limit = max(limit, _RUN_FACTOR**2 * sampling.longest_segment)
    ratio = (sampling.run_length + 1) / limit
    # A channel whose whole range is a step or two, such as a switch, rests by its nature.
    max_deviation = 0.3 * (evidence.level_std / evidence.min_noise) ** 2
    evidence.statistic[FLATLINE] = min(math.log2(1 + ratio), ratio * ratio, max_deviation)


@inlined
def update_sampling(
    sampling: StructScalar, state: StructScalar, time: float, evidence: StructScalar
) -> None:
    reading = evidence.reading
    if sampling.count:
        rate = 1 / min(sampling.count, _HORIZON)
        _update_interval(sampling, time - sampling.last_time, evidence.step, rate)
        sampling.missing_rate += rate * (min(sampling.missing_count, 1) - sampling.missing_rate)
        change = abs(reading - sampling.last_value)
        sampling.change_rate += rate * ((change > 0) - sampling.change_rate)
        _update_segment(sampling, reading)
        if change > 0:
            _update_resolution(sampling, reading)
            _finish_run(sampling, state)
    sampling.run_length += 1
    sampling.last_time, sampling.last_value = time, reading
    sampling.count, sampling.missing_count = sampling.count + 1, 0


@inlined
def _update_interval(sampling: StructScalar, elapsed: float, step: float, rate: float) -> None:
    if elapsed <= 0:
        return
    sampling.off_rate_count = 0 if 0.25 < step < 4 else sampling.off_rate_count + 1
    is_rate_change = sampling.off_rate_count >= _RATE_CHANGE_COUNT * (1 + 4 * sampling.irregularity)
    if sampling.interval == 0 or is_rate_change:
        sampling.interval, sampling.off_rate_count = max(elapsed, 1e-9), 0
    else:
        is_omission = count_skipped_samples(sampling, step) > 0
        sampling.interval *= 1 + (0.0 if is_omission else rate * (min(step, GAP_STEPS) - 1))
        sampling.irregularity += max(rate, 1 / 128) * (
            min(abs(step - 1), 1.0) - sampling.irregularity
        )


@inlined
def _update_resolution(sampling: StructScalar, reading: float) -> None:
    change = reading - sampling.last_value
    if not 0 < sampling.resolution <= abs(change):
        sampling.resolution = abs(change)
    # On a ramp every change is mostly slope, so the second difference also bounds the resolution.
    second_difference = abs(abs(change) - abs(sampling.last_change))
    if second_difference > 1e-6 * abs(change) + ROUNDING * abs(reading):
        sampling.resolution = min(sampling.resolution, second_difference)
    sampling.last_change = change


@inlined
def _update_segment(sampling: StructScalar, reading: float) -> None:
    """Follow the straight line that the latest readings lie on, up to rounding."""
    change = reading - sampling.last_value
    previous = sampling.last_change if sampling.run_length == 1 else 0.0
    tolerance = min(max(_ROUNDING_STEPS * sampling.resolution, 1e-3 * abs(change)), abs(change) / 4)
    is_collinear = abs(change - previous) <= tolerance
    if change:
        sampling.change_count += 1
        sampling.collinear_rate += (is_collinear - sampling.collinear_rate) / min(
            sampling.change_count, 256
        )
    if not is_collinear or sampling.count == 1:
        height = abs(sampling.last_value - sampling.segment_start)
        if sampling.segment_length > 1 and height:
            sampling.segment_count += 1
            height = min(height, 3 * sampling.segment_height or height)
            sampling.segment_height += (height - sampling.segment_height) / min(
                sampling.segment_count, 32
            )
            sampling.longest_segment = max(0.99 * sampling.longest_segment, sampling.segment_length)
        sampling.segment_start, sampling.segment_length = sampling.last_value, 0
    sampling.segment_length += 1


@inlined
def _finish_run(sampling: StructScalar, state: StructScalar) -> None:
    length = float(sampling.run_length)
    # A channel that always changes learns little from a flatline. One that often rests learns it.
    if state.longest_run < _MIN_RESTING_LENGTH and length > _compute_run_limit(state):
        if sampling.last_value != state.rest_value and length > state.rest_total / 4:
            state.rest_value, state.longest_rest, state.rest_total = sampling.last_value, 0.0, 0.0
        if sampling.last_value == state.rest_value:
            state.longest_rest, state.rest_total = (
                max(state.longest_rest, length),
                state.rest_total + length,
            )
        length = state.longest_run + 0.25
    state.longest_run = max(state.longest_run * (1 - 1 / 4096), length)
    state.run_count += 1
    sampling.run_length, sampling.is_flatline_accepted = 0, False
