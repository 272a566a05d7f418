"""Starting a channel from its first readings, by medians, since some may be invalid."""

from streamrrcf._typing import FloatArray, StructScalar
from streamrrcf.features.surprise.forecast import initialize_forecaster
from streamrrcf.features.surprise.operating_states import PRIOR_COUNT
from streamrrcf.features.surprise.state import INIT_SAMPLE_COUNT
from streamrrcf.jit.decorators import inlined

_MEDIAN_ABSOLUTE_TO_STD = 1.5
_LATEST_COUNT = 5


@inlined
def _compute_median(values: FloatArray, count: int) -> float:
    """Sort the first `count` values in place, and return their median."""
    for end in range(1, count):
        for index in range(end, 0, -1):
            if values[index - 1] > values[index]:
                values[index - 1], values[index] = values[index], values[index - 1]
    return float(values[count // 2])


@inlined
def initialize_channel(channel: StructScalar, scratch: FloatArray) -> None:
    values, half = channel.sampling.init_buffer, INIT_SAMPLE_COUNT // 2
    for index in range(half):
        scratch[index] = (values[index + half] - values[index]) / half
    slope = _compute_median(scratch, half)
    for index in range(INIT_SAMPLE_COUNT - 1):
        scratch[index] = abs(values[index + 1] - values[index] - slope)
    noise = _MEDIAN_ABSOLUTE_TO_STD * _compute_median(scratch, INIT_SAMPLE_COUNT - 1)
    for index in range(_LATEST_COUNT):
        scratch[index] = values[INIT_SAMPLE_COUNT - 1 - index] + slope * index
    latest_level = _compute_median(scratch, _LATEST_COUNT)
    level = _compute_median(values, INIT_SAMPLE_COUNT)
    for index in range(INIT_SAMPLE_COUNT):
        scratch[index] = abs(values[index] - level)
    std = _MEDIAN_ABSOLUTE_TO_STD * _compute_median(scratch, INIT_SAMPLE_COUNT)

    initialize_forecaster(channel.forecaster, level, latest_level, slope)
    tracker, state = channel.tracker, channel.tracker.states[0]
    state.mean, state.variance, state.noise, state.count = level, std**2, noise, PRIOR_COUNT
    tracker.slow_level = tracker.recent_level = tracker.baseline = level
    tracker.recent_error, tracker.baseline_std = 1.0, std
    channel.matrix_profile.origin = channel.seasonal_profile.origin = level
    channel.regression.mean = channel.regression.value = level
