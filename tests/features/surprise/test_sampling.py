import numpy as np
import pytest

from streamrrcf.features.surprise.models import sampling as model
from streamrrcf.features.surprise.parameters import CONSTANT_RUN_LENGTH, GAP_STEPS
from tests.features.surprise.helpers import compile_helper

compute_min_noise = compile_helper(model.compute_min_noise)
compute_step = compile_helper(model.compute_step)
count_omitted_samples = compile_helper(model.count_omitted_samples)
is_binary = compile_helper(model.is_binary)
is_idle_value = compile_helper(model.is_idle_value)
round_reading = compile_helper(model.round_reading)
update_sampling = compile_helper(model.update_sampling)


def train_sampling(readings=None, times=None):
    readings = np.zeros(len(times)) if readings is None else readings
    sampling = model.SAMPLING.create()[0]
    for reading, time in zip(
        readings, range(len(readings)) if times is None else times, strict=True
    ):
        update_sampling(sampling, float(reading), float(time))
    return sampling


def test_counts_and_range_equal_reference():
    readings = np.r_[np.random.default_rng(0).integers(3, 9, 500), 1, 2, 2, 2]
    sampling = train_sampling(readings)
    assert (sampling["count"], sampling["low"], sampling["high"]) == (504, 1, 8)
    assert sampling["change_count"] == np.count_nonzero(np.diff(readings))
    assert sampling["run_length"] == 3


def test_omitted_samples_leave_the_interval_unchanged():
    times = np.delete(60.0 * np.arange(2000), [700, 701, 1500, *range(900, 1000)])
    sampling = train_sampling(times=times)
    assert sampling["interval"] == pytest.approx(60)
    assert count_omitted_samples(sampling, compute_step(sampling, times[-1] + 240)) == 3


def test_irregular_sampling_has_its_mean_interval_and_omits_nothing():
    sampling = train_sampling(times=np.random.default_rng(0).exponential(60, 3000).cumsum())
    assert sampling["interval"] == pytest.approx(60, rel=0.15)
    assert count_omitted_samples(sampling, 4.0) == 0


@pytest.mark.parametrize("factor", [1 / 60, 1 / 2, 2, 3, 60])
def test_interval_follows_a_lasting_change_of_rate(factor):
    is_off_rate = max(factor, 1 / factor) > GAP_STEPS
    steps = np.repeat([60, 60 * factor], [1000, int(3 * GAP_STEPS) if is_off_rate else 3000])
    assert train_sampling(times=steps.cumsum())["interval"] == pytest.approx(60 * factor, rel=0.05)


@pytest.mark.parametrize("resolution", [1e-3, 0.1, 25])
@pytest.mark.parametrize("slope", [0, 40.3])
def test_min_noise_is_half_the_quantization_step(resolution, slope):
    levels = slope * np.arange(500) + np.random.default_rng(0).normal(0, 9, 500)
    readings = resolution * levels.round()
    sampling = train_sampling(readings)
    assert compute_min_noise(sampling, readings[-1]) == pytest.approx(resolution / 2)


def test_min_noise_of_interpolated_readings_is_half_a_segment():
    knots = np.random.default_rng(0).normal(size=100)
    readings = np.interp(np.arange(1980), 20 * np.arange(100), knots)
    min_noise = compute_min_noise(train_sampling(readings), readings[-1])
    assert min_noise == pytest.approx(abs(np.diff(knots)).mean() / 2, rel=0.4)


def test_rounding_error_is_no_change():
    sampling = train_sampling([0.3])
    assert (round_reading(sampling, 0.1 + 0.2), round_reading(sampling, 0.3001)) == (0.3, 0.3001)


def test_recurring_rest_values_are_idle_and_a_single_freeze_is_not():
    rests = [0, 100] * 4 + [37, 0, 100]
    sampling = train_sampling([*np.repeat(rests, CONSTANT_RUN_LENGTH), 1])
    assert [is_idle_value(sampling, value) for value in (0.0, 100.0, 37.0)] == [True, True, False]


def test_channel_is_binary_only_within_its_two_values():
    sampling = train_sampling([0, 5, 5, 0])
    assert is_binary(sampling, 5.0) and not is_binary(sampling, 10.0)
    assert not is_binary(train_sampling([0, 5, 10, 5]), 5.0)
