"""Kinds of input on which detectors fail their users, with default settings."""

import math

import numpy as np
import pytest

from streamrrcf import StreamRRCF

pytestmark = pytest.mark.parametrize("seed", range(3))

TRAINING_LENGTH = 2000
LONGEST_WINDOW = 64


def make_noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def run_detector(seed, readings, **params):
    return StreamRRCF(seed=seed, **params).process_many(readings)


def assert_few_alarms(results, start=0):
    assert results.alarm[start:].sum() <= (len(results.alarm) - start) / 3000


@pytest.mark.parametrize("channel_count", [1, 8])
def test_gaussian_noise_has_few_alarms(seed, channel_count):
    results = run_detector(seed, make_noise(seed, 30_000, channel_count))
    assert_few_alarms(results)
    assert results.ready[256:].all()
    assert results.is_anomaly[:500].sum() <= 1


@pytest.mark.parametrize("channel_count", [1, 50])
def test_spike_is_anomalous_at_once_with_one_alarm(seed, channel_count):
    readings = make_noise(seed, TRAINING_LENGTH + 200, channel_count)
    readings[TRAINING_LENGTH, -1] = 8
    results = run_detector(seed, readings)
    assert (
        results.alarm[TRAINING_LENGTH]
        and results.alarm[TRAINING_LENGTH : TRAINING_LENGTH + LONGEST_WINDOW].sum() == 1
    )
    assert not results.is_anomaly[TRAINING_LENGTH + 16 : TRAINING_LENGTH + LONGEST_WINDOW].any()


def test_adjacent_spikes_are_both_anomalous(seed):
    readings = make_noise(seed, TRAINING_LENGTH + 10)
    readings[[TRAINING_LENGTH, TRAINING_LENGTH + 2]] = 8
    assert run_detector(seed, readings).is_anomaly[[TRAINING_LENGTH, TRAINING_LENGTH + 2]].all()


@pytest.mark.parametrize(
    ("training_length", "shift"), [(TRAINING_LENGTH, 10), (TRAINING_LENGTH, -1e4), (30_000, 10)]
)
def test_level_shift_is_accepted(seed, training_length, shift):
    readings = make_noise(seed, training_length + 2000)
    readings[training_length:] += shift
    readings[training_length + 1500] += 10
    results = run_detector(seed, readings)
    assert (
        results.alarm[training_length]
        and results.alarm[training_length : training_length + 1000].sum() == 1
    )
    assert results.is_anomaly[training_length + 900 : training_length + 1500].sum() <= 2
    assert results.is_anomaly[training_length + 1500]


def test_irregularly_repeated_spike_stays_anomalous(seed):
    spikes = TRAINING_LENGTH + np.random.default_rng(seed).integers(150, 900, 10).cumsum()
    readings = make_noise(seed, spikes[-1] + 1)
    readings[spikes] += 8
    assert run_detector(seed, readings).is_anomaly[spikes].all()


@pytest.mark.parametrize(
    "sample", [{"a": math.nan}, {"a": None}, {"a": math.inf}, {"a": -math.inf}, {}]
)
def test_missing_value_is_counted_and_does_not_reduce_sensitivity(seed, sample):
    detector, readings = StreamRRCF(seed=seed), make_noise(seed, TRAINING_LENGTH + 300)
    detector.process_many({"a": readings[:TRAINING_LENGTH]})
    gap = detector.process_one(sample)
    assert gap.missing == 1 and math.isfinite(gap.score) and not gap.is_anomaly
    readings[-1] = 8
    after = detector.process_many({"a": readings[TRAINING_LENGTH:]})
    assert np.isfinite(after.score).all() and after.is_anomaly[-1] and not after.missing.any()


@pytest.mark.parametrize("outlier", [1e30, 1e300, -9999])
@pytest.mark.parametrize("index", [0, 20, 33, 60, TRAINING_LENGTH])
def test_spike_is_detected_after_extreme_outlier(seed, outlier, index):
    readings = make_noise(seed, index + 1001)
    readings[index], readings[-1] = outlier, 8
    results = run_detector(seed, readings)
    assert np.isfinite(results.score).all()
    assert results.is_anomaly[index] == results.ready[index]
    assert results.is_anomaly[-1]


def test_text_value_is_rejected_without_state_change(seed):
    detector = StreamRRCF(seed=seed)
    detector.process_many(dict(zip("ab", make_noise(seed, 2, 200), strict=True)))
    before = detector.to_bytes()
    for call in (detector.score_one, detector.learn_one, detector.process_one):
        with pytest.raises(ValueError, match="channel 'b'"):
            call({"a": 1.0, "b": "high", "new": 2.0})
    assert detector.to_bytes() == before


@pytest.mark.parametrize("values", [(5.0,), (0.3, 0.1 + 0.2), (0.0,)])
def test_constant_channel_is_anomalous_only_on_change(seed, values):
    readings = np.append(np.random.default_rng(seed).choice(values, TRAINING_LENGTH), 500)
    assert np.flatnonzero(run_detector(seed, readings).is_anomaly).tolist() == [TRAINING_LENGTH]


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (-5e4, 1e3)])
def test_anomalies_are_invariant_to_offset_and_scale(seed, offset, scale):
    readings = make_noise(seed, TRAINING_LENGTH + 1000)
    readings[TRAINING_LENGTH] = 8
    original, transformed = (
        run_detector(seed, readings),
        run_detector(seed, offset + scale * readings),
    )
    assert transformed.is_anomaly[TRAINING_LENGTH]
    assert (original.is_anomaly != transformed.is_anomaly).sum() <= 1


def test_fault_in_small_scale_channel_is_detected_and_attributed(seed):
    detector = StreamRRCF(seed=seed)
    detector.process_many(
        {
            "big": 1000 * make_noise(seed, TRAINING_LENGTH),
            "small": make_noise(seed + 9, TRAINING_LENGTH) / 100,
        }
    )
    fault = {"big": 1500.0, "small": 0.08}
    assert next(iter(detector.explain_one(fault))) == "small"
    assert detector.process_one(fault).is_anomaly


def test_channel_added_later_is_scored(seed):
    detector = StreamRRCF(seed=seed)
    detector.process_many({"a": make_noise(seed, 1000)})
    added = 50 + make_noise(seed + 9, 2001)
    added[-1] = 58
    results = detector.process_many({"a": make_noise(seed + 5, 2001), "b": added})
    assert results.is_anomaly[-1] and not results.alarm[:200].any()


@pytest.mark.parametrize("slope", [0.001, 0.05, -3, 50, 1000])
def test_linear_trend_has_few_false_alarms_and_detects_spike(seed, slope):
    readings = slope * np.arange(15_000) + make_noise(seed, 15_000)
    readings[-1] += 8
    results = run_detector(seed, readings)
    assert results.is_anomaly[-1] and results.alarm[1000:-1].sum() <= 4


@pytest.mark.parametrize("period", [12.3, 100, 1440])
def test_sine_has_few_alarms(seed, period):
    readings = 10 * np.sin(2 * np.pi * np.arange(20_000) / period) + make_noise(seed, 20_000)
    assert_few_alarms(run_detector(seed, readings), start=max(500, round(3 * period)))


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("period", [20, 50, 200])
def test_frozen_sine_is_anomalous(seed, period, is_constant):
    readings = 10 * np.sin(2 * np.pi * np.arange(TRAINING_LENGTH + period) / period)
    readings[TRAINING_LENGTH:] = 0
    readings[: TRAINING_LENGTH if is_constant else None] += make_noise(
        seed, TRAINING_LENGTH + period
    )[: TRAINING_LENGTH if is_constant else None]
    assert run_detector(seed, readings).is_anomaly[TRAINING_LENGTH:].any()


@pytest.mark.parametrize("unrelated_count", [0, 6])
def test_broken_correlation_is_anomalous(seed, unrelated_count):
    readings = make_noise(seed, TRAINING_LENGTH + 1, 2 + unrelated_count)
    readings[:, -1] = 3 * readings[:, 0] + 0.3 * readings[:, -1]
    readings[TRAINING_LENGTH, [0, -1]] = 1.0, -3.0
    assert run_detector(seed, readings).is_anomaly[TRAINING_LENGTH]


def test_small_integers_have_few_alarms(seed):
    assert_few_alarms(run_detector(seed, np.random.default_rng(seed).integers(0, 5, 15_000)))


@pytest.mark.parametrize("noise_std", [0, 0.02])
def test_on_off_channel_becomes_normal(seed, noise_std):
    lengths = np.random.default_rng(seed).integers(200, 600, 50)
    states = np.repeat(np.arange(50) % 2, lengths)
    results = run_detector(seed, states + noise_std * make_noise(seed, len(states)))
    assert_few_alarms(results, start=lengths[:10].sum())


@pytest.mark.parametrize("factor", [4, 0.1, 0])
def test_variance_change_is_anomalous(seed, factor):
    readings = make_noise(seed, TRAINING_LENGTH + 64)
    readings[TRAINING_LENGTH:] *= factor
    assert run_detector(seed, readings).is_anomaly[TRAINING_LENGTH:].any()


def test_small_level_shift_is_anomalous(seed):
    readings = make_noise(seed, TRAINING_LENGTH + 64)
    readings[TRAINING_LENGTH:] += 1.5
    assert run_detector(seed, readings).is_anomaly[TRAINING_LENGTH:].any()
