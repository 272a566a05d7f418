"""An episode's kind, from the features that responded and from the course of its residuals.

Most faults excite several features, so the residuals decide: whether the onset is a jump, whether
they keep one sign, whether they grow, and whether they are large but uncorrelated.
"""

from streamrrcf._typing import StructScalar
from streamrrcf.core.observations import (
    CORRELATION,
    DRIFT,
    FLATLINE,
    KIND_COUNT,
    PATTERN,
    SHIFT,
    SPIKE,
    VARIANCE,
)
from streamrrcf.jit.decorators import inlined

_ONSET_LENGTH = 2
_EARLY_LENGTH, _BASELINE_LENGTH = 8, 32
_MAX_SPIKE_LENGTH = 5
_MAX_UNIVARIATE_DEVIATION, _MIN_FLATLINE_DEVIATION = 1.4, 0.7
# In standard deviations:
_MIN_JUMP, _MIN_HELD_SIZE, _MAX_DRIFT_ONSET, _MIN_GROWTH, _MAX_ERROR = 4.0, 2.5, 4.5, 1.0, 4.0


@inlined
def update_statistics(
    statistics: StructScalar,
    observation: StructScalar,
    residual: float,
    sigma: float,
    is_onset: bool,
) -> None:
    """Add a sample of an open episode, anomalous or not."""
    scale = 1 / max(sigma, 1e-100)
    error = (observation.value - observation.forecast) * scale
    if is_onset:
        statistics.count = statistics.held_count = 0
        statistics.jump = statistics.residual_sum = statistics.absolute_sum = 0.0
        statistics.error_squares = statistics.error_products = statistics.growth = 0.0
        statistics.univariate_peak = 0.0
        statistics.last_error, statistics.sign = 0.0, 1.0 if observation.is_above else -1.0
        statistics.kind_sums[:] = 0.0
    statistics.count += 1
    count = statistics.count
    if count <= _ONSET_LENGTH:
        statistics.jump = max(statistics.jump, min(abs(error), max(abs(residual), _MIN_JUMP + 1)))
    else:
        error = min(max(error, -_MAX_ERROR), _MAX_ERROR)
        statistics.error_squares += error * error
        statistics.error_products += error * statistics.last_error
        statistics.last_error = error
    statistics.held_count += statistics.sign * residual > max(statistics.jump / 2, _MIN_HELD_SIZE)
    statistics.residual_sum += statistics.sign * residual
    statistics.absolute_sum += abs(residual)
    if count <= _EARLY_LENGTH:
        statistics.early_size = statistics.absolute_sum / count
    if count <= _BASELINE_LENGTH:
        previous = statistics.baseline if count > 1 else 0.0
        statistics.baseline = statistics.level = previous + (observation.value - previous) / count
    else:
        statistics.level += 2 / _BASELINE_LENGTH * (observation.value - statistics.level)
        growth = statistics.sign * (statistics.level - statistics.baseline) * scale
        statistics.growth = max(statistics.growth, growth)
    deviations = observation.kind_deviations
    statistics.univariate_peak = max(
        statistics.univariate_peak, deviations[SPIKE], deviations[SHIFT]
    )
    for kind in range(KIND_COUNT):
        statistics.kind_sums[kind] += deviations[kind]


@inlined
def classify_episode(statistics: StructScalar, observation: StructScalar, previous: int) -> int:
    count, sums = statistics.count, statistics.kind_sums
    flatline_limit = max(min(observation.deviation, 1.0), _MIN_FLATLINE_DEVIATION)
    if previous == FLATLINE or observation.kind_deviations[FLATLINE] >= flatline_limit:
        return FLATLINE
    is_jump = statistics.jump > _MIN_JUMP
    bias = statistics.residual_sum / statistics.absolute_sum if statistics.absolute_sum else 0.0
    error_count = max(count - _ONSET_LENGTH, _EARLY_LENGTH)
    is_noisier = statistics.error_squares > 2.5 * error_count
    is_noisier &= statistics.error_products < 0.25 * statistics.error_squares and abs(bias) < 0.6
    is_quieter = statistics.error_squares < 0.3 * error_count and sums[VARIANCE] > 0.7 * count

    # The channel's own features must have stayed within their limits.
    univariate_sum = max(sums[SPIKE], sums[SHIFT], sums[VARIANCE], sums[PATTERN])
    if (
        sums[CORRELATION] > univariate_sum
        and statistics.univariate_peak < _MAX_UNIVARIATE_DEVIATION
    ):
        return CORRELATION
    if is_noisier or (is_quieter and not is_jump):
        return VARIANCE
    if is_jump and statistics.held_count <= _MAX_SPIKE_LENGTH:
        return SPIKE
    # On a cycle, a shifted reading can match another phase, so the residual's sign is no guide.
    has_moved = sums[SHIFT] > 0.5 * count and (bias > 0.55 or sums[DRIFT] > 0.35 * count)
    early_size = statistics.early_size
    if is_jump and early_size > _MIN_HELD_SIZE and (has_moved or bias > 0.8):
        return SHIFT
    if has_moved and early_size > _MAX_DRIFT_ONSET and statistics.growth < 2 * early_size:
        return SHIFT
    if bias > 0.6 and max(sums[SHIFT], sums[DRIFT]) > sums[PATTERN] / 3 + 0.5 * count:
        is_flat = count > 2 * _BASELINE_LENGTH and statistics.growth < _MIN_GROWTH
        return SHIFT if is_flat and sums[SHIFT] > 1.5 * sums[DRIFT] else DRIFT
    if bias > 0.6 and early_size < _MAX_DRIFT_ONSET and count > _EARLY_LENGTH:
        return DRIFT
    leading = PATTERN
    for kind in (SPIKE, SHIFT, DRIFT, VARIANCE):
        leading = kind if sums[kind] > sums[leading] else leading
    return leading
