"""How a channel is sampled: its interval, its resolution and its runs of equal readings."""

from streamrrcf._typing import StructScalar
from streamrrcf.features.moments import ROUNDING, clip_value
from streamrrcf.features.surprise.parameters import (
    CONSTANT_RUN_LENGTH,
    GAP_STEPS,
    LONG_HORIZON,
    MIN_SCALE,
    PRIOR_COUNT,
    SHORT_HORIZON,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Float, Int, Record

_MAX_REGULAR_JITTER = 0.1  # in intervals
_SEGMENT_HORIZON = 32
_ROUNDING_STEPS = 2.5  # the most that rounding adds to a second difference
_MIN_CURVATURE = 1e-3  # a smaller relative change of slope is rounding

SAMPLING = Record(
    count=Int(),
    last_time=Float(),
    interval=Float(0),
    irregularity=Float(0, 1),  # the mean of |step - 1|
    off_rate_count=Int(),  # consecutive steps far from the interval
    last_value=Float(),
    last_change=Float(),  # the latest nonzero one
    change_count=Int(),
    resolution=Float(0),  # 0 until the first change
    low=Float(),
    high=Float(),
    run_length=Int(),  # of equal readings
    # The values of the most frequent constant runs, by the counters of Misra and Gries (1982).
    idle_values=Float()[2],
    idle_counts=Int()[2],
    # A historian stores a few values, and interpolates straight segments between them.
    collinear_rate=Float(0, 1),
    segment_start=Float(),
    segment_height=Float(0),
    segment_count=Int(),
)


@inlined
def round_reading(sampling: StructScalar, value: float) -> float:
    """Return the previous reading if `value` differs from it only by floating-point rounding."""
    reading = clip_value(value)
    is_equal = abs(reading - sampling.last_value) <= ROUNDING * abs(reading)
    return float(sampling.last_value if is_equal else reading)


@inlined
def compute_step(sampling: StructScalar, time: float) -> float:
    """Return the time since the previous reading, in mean intervals."""
    elapsed = time - sampling.last_time
    has_step = elapsed > 0 and sampling.interval > 0
    return float(min(elapsed / sampling.interval, LONG_HORIZON)) if has_step else 1.0


@inlined
def count_omitted_samples(sampling: StructScalar, step: float) -> int:
    """How many samples a regularly sampled channel omitted before this one."""
    return max(round(step) - 1, 0) if sampling.irregularity < _MAX_REGULAR_JITTER else 0


@inlined
def count_equal_readings(sampling: StructScalar, reading: float) -> int:
    return int(sampling.run_length) if reading == sampling.last_value else 0


@inlined
def compute_mean_run(sampling: StructScalar) -> float:
    """The mean number of samples from one measured change to the next."""
    is_interpolated = 2 * sampling.collinear_rate > 1
    return float(
        sampling.count
        / (1 + (sampling.segment_count if is_interpolated else sampling.change_count))
    )


@inlined
def is_idle_value(sampling: StructScalar, reading: float) -> bool:
    """Whether the channel has rested at this value repeatedly, as at 0 or at saturation."""
    slot = int(reading != sampling.idle_values[0])
    return bool(reading == sampling.idle_values[slot] and sampling.idle_counts[slot] > 1)


@inlined
def is_binary(sampling: StructScalar, reading: float) -> bool:
    """Whether the channel's whole range is one step, and the reading is within it."""
    is_one_step = sampling.high - sampling.low < 2 * sampling.resolution
    return bool(is_one_step and sampling.low <= reading <= sampling.high)


@inlined
def compute_min_noise(sampling: StructScalar, reading: float) -> float:
    """Return the least noise that the channel resolves: half of its quantization step."""
    # A change far below all earlier ones shows that those were not the resolution.
    change, resolution = abs(reading - sampling.last_value), sampling.resolution
    resolution = change if 0 < change < resolution else resolution
    if 2 * sampling.collinear_rate > 1:
        resolution = max(resolution, sampling.segment_height)
        if sampling.segment_count < PRIOR_COUNT:
            resolution = max(resolution, abs(sampling.last_value - sampling.segment_start))
    return float(max(resolution / 2, ROUNDING * abs(sampling.last_value), MIN_SCALE))


@inlined
def update_sampling(sampling: StructScalar, reading: float, time: float) -> None:
    if not sampling.count:
        sampling.segment_start = sampling.low = sampling.high = reading
    elif time > sampling.last_time:
        _update_interval(sampling, time)
    if sampling.count and reading != sampling.last_value:
        _update_segment(sampling, reading - sampling.last_value)
        _update_resolution(sampling, reading)
        if sampling.run_length >= CONSTANT_RUN_LENGTH:
            _count_idle_value(sampling, sampling.last_value)
        sampling.run_length = 0
    sampling.run_length += 1
    sampling.count += 1
    sampling.last_time, sampling.last_value = time, reading


@inlined
def _update_interval(sampling: StructScalar, time: float) -> None:
    step, rate = compute_step(sampling, time), 1 / min(sampling.count, SHORT_HORIZON)
    is_off_rate = 2 * max(step, 1 / step) > GAP_STEPS
    sampling.off_rate_count = sampling.off_rate_count + 1 if is_off_rate else 0
    if not sampling.interval or sampling.off_rate_count > GAP_STEPS * (1 + sampling.irregularity):
        sampling.interval, sampling.off_rate_count = time - sampling.last_time, 0
        return
    if not count_omitted_samples(sampling, step):
        sampling.interval *= 1 + rate * (min(step, GAP_STEPS) - 1)
    sampling.irregularity += rate * (min(abs(step - 1), 1.0) - sampling.irregularity)


@inlined
def _update_resolution(sampling: StructScalar, reading: float) -> None:
    change = reading - sampling.last_value
    if not 0 < sampling.resolution <= abs(change):
        sampling.resolution = abs(change)
    # On a ramp every change is mostly slope, so the second difference also bounds the resolution.
    second_difference = abs(abs(change) - abs(sampling.last_change))
    if second_difference > _MIN_CURVATURE**2 * abs(change) + ROUNDING * abs(reading):
        sampling.resolution = min(sampling.resolution, second_difference)
    sampling.low, sampling.high = min(sampling.low, reading), max(sampling.high, reading)
    sampling.last_change = change


@inlined
def _count_idle_value(sampling: StructScalar, value: float) -> None:
    values, counts = sampling.idle_values, sampling.idle_counts
    slot = int(value != values[0])
    if value == values[slot]:
        counts[slot] = min(counts[slot] + 1, CONSTANT_RUN_LENGTH)
        return
    slot = int(counts[1] < counts[0])
    if counts[slot] > 1:
        counts[slot] -= 1
    else:
        values[slot], counts[slot] = value, 1


@inlined
def _update_segment(sampling: StructScalar, change: float) -> None:
    """Follow the straight line that the latest readings lie on, up to rounding."""
    previous = sampling.last_change if sampling.run_length == 1 else 0.0
    tolerance = max(_ROUNDING_STEPS * sampling.resolution, _MIN_CURVATURE * abs(change))
    is_collinear = abs(change - previous) <= min(tolerance, abs(change) / 4)
    sampling.change_count += 1
    rate = 1 / min(sampling.change_count, SHORT_HORIZON)
    sampling.collinear_rate += rate * (is_collinear - sampling.collinear_rate)
    if is_collinear:
        return
    height = abs(sampling.last_value - sampling.segment_start)
    if height > abs(sampling.last_change):
        sampling.segment_count += 1
        height = min(height, 3 * sampling.segment_height or height)
        rate = 1 / min(sampling.segment_count, _SEGMENT_HORIZON)
        sampling.segment_height += rate * (height - sampling.segment_height)
    sampling.segment_start = sampling.last_value
