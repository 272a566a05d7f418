import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamrrcf import spectral

PEAK = [1, 2, 3, 4, 5, 100, 5, 4, 3, 2, 1]


def apply_trailing(statistic, values, window):
    return np.array([statistic(values[max(0, i + 1 - window) : i + 1]) for i in range(len(values))])


def compute_reference_saliency(x, spec_window=3):
    spectrum = np.fft.fft(x)
    mean_log = apply_trailing(np.mean, np.log(np.abs(spectrum)), spec_window)
    return np.abs(np.fft.ifft(spectrum * np.exp(-mean_log)))


def compute_reference_score(x, score_window, spec_window, m):
    estimate = x[-m] + sum((x[-1] - x[-1 - i]) / i for i in range(1, m + 1))
    saliency = compute_reference_saliency(np.append(x, [estimate] * m), spec_window)
    mean = apply_trailing(np.mean, saliency, score_window)
    return (np.abs(saliency - mean) / mean)[: len(x)]


def test_known_values_of_r_package():
    rising = [0.008133, 0.002205, 0.014745, 0.024350, 0.023928]
    assert_allclose(spectral.saliency_map(PEAK), [*rising, 0.982835, *rising[::-1]], atol=5e-7)
    before = [0, 0.14799, 0.21184, 0.17963, 0.21628]
    after = [0.76386, 0.80830, 0.18806, 0.16523, 0.23823]
    assert_allclose(spectral.anomaly_score(PEAK, 3), [*before, 1.56837, *after], atol=5e-6)
    assert spectral.extrapolate([10, 9.5, 10, 9, 14, 11]) == pytest.approx(8.408, abs=5e-4)
    assert spectral.extrapolate([10, 9.5, 10, 9, 14, 11], 2) == 12


@pytest.mark.parametrize("seed", range(30))
def test_scores_match_reference(seed):
    random = np.random.default_rng(seed)
    x = random.normal(random.normal(0, 20), 3, random.integers(7, 200))
    score_window, spec_window, m = random.integers([1, 1, 0], [250, 12, 7])
    assert_allclose(
        spectral.saliency_map(x, spec_window), compute_reference_saliency(x, spec_window), 1e-7
    )
    assert_allclose(
        spectral.anomaly_score(x, score_window, spec_window, m),
        compute_reference_score(x, score_window, spec_window, m),
        atol=1e-8,
    )


@pytest.mark.parametrize("unit", [1e-300, 1e-12, -1, 1e12, 1e307])
def test_scores_are_scale_invariant(unit):
    x = np.random.default_rng(0).normal(1, 3, 100)
    assert_allclose(spectral.anomaly_score(x * unit, 20), spectral.anomaly_score(x, 20), atol=1e-9)


def test_small_spike_is_detected_at_large_offset():
    x = 1e12 + np.random.default_rng(0).normal(size=500)
    x[200] += 12
    assert spectral.anomaly_score(x, 100).argmax() == 200


@pytest.mark.parametrize("level", [0.0, 0.1, -7.3, 1e9 / 3, 1.7e308, 5e-324, np.nan])
@pytest.mark.parametrize("length", [6, 101, 4096])
def test_constant_series_score_zero_and_give_no_flag(level, length):
    x = np.full(length, level)
    assert np.isfinite(spectral.saliency_map(x)).all()
    scores = spectral.anomaly_score(x, 10)
    assert_array_equal(scores, 0)
    assert not spectral.anomaly_flags(scores).any()


@pytest.mark.parametrize("x", [[0, 1] * 50, [0] * 50 + [1] + [0] * 49, [-1.7e308, 1.7e308] * 9])
@pytest.mark.parametrize("extrapolation", [0, 5])
def test_empty_frequency_bins_give_finite_scores(x, extrapolation):
    scores = spectral.anomaly_score(x, 10, extrapolation=extrapolation)
    assert ((scores >= 0) & (scores < 10)).all()


def test_missing_values_are_forward_filled():
    with_missing = [None, 2, np.nan, 4, np.inf, 9, 1, None]
    assert_array_equal(
        spectral.anomaly_score(with_missing, 3), spectral.anomaly_score([2, 2, 2, 4, 4, 9, 1, 1], 3)
    )


def test_input_types_are_accepted_and_not_modified():
    read_only = np.array(PEAK, float)
    read_only.flags.writeable = False
    for x in (
        read_only,
        pd.Series(PEAK),
        pd.DataFrame({"flow": PEAK}),
        np.repeat(read_only, 2)[::2],
    ):
        assert_array_equal(spectral.saliency_map(x), spectral.saliency_map(PEAK))
        assert_array_equal(np.ravel(x), PEAK)


def test_anomaly_flags_selects_top_percent():
    scores = np.random.default_rng(0).permutation(1000)
    assert_array_equal(spectral.anomaly_flags(scores), scores >= 990)


@pytest.mark.parametrize("count", [0, 1, 7, 29])
def test_injection_changes_count_samples_except_first(count):
    x = np.random.default_rng(0).normal(10, 1, 30)
    original = x.copy()
    values, is_anomaly = spectral.inject_anomalies(x, count, 6, seed=count)
    assert_array_equal(x, original)
    assert_array_equal(values != x, is_anomaly)
    assert is_anomaly.sum() == count and not is_anomaly[0]
    assert_array_equal(values, spectral.inject_anomalies(x, count, 6, seed=count).values)


@pytest.mark.parametrize("cap", [3, 1000])
def test_injected_magnitudes_match_formula(cap):
    x = np.random.default_rng(0).normal(10, 2, 8000)
    values, _ = spectral.inject_anomalies(x, len(x) - 1, 6, 4, variance_cap=(cap, cap), seed=0)
    variance = apply_trailing(lambda v: v.var(ddof=1) if len(v) > 1 else 0, x, 4)
    size = (apply_trailing(np.mean, x, 6) + apply_trailing(np.mean, x, 4)) * np.minimum(
        1 + variance, cap
    )
    draws = ((values - x) / size)[1:]
    assert abs(draws.mean()) < 0.04 and draws.std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spectral.saliency_map([]), "has 0 samples"),
        (lambda: spectral.saliency_map(PEAK, 0), "spec_window"),
        (lambda: spectral.saliency_map([1, "two", 3]), "needs a number"),
        (lambda: spectral.saliency_map(np.ones((9, 2))), "one channel but got 2"),
        (lambda: spectral.anomaly_score(PEAK[:5], 3), "5 samples, but extrapolation=5 needs 6"),
        (lambda: spectral.anomaly_score(PEAK, 2.5), "score_window"),
        (lambda: spectral.extrapolate([1, 2], 2), "needs 3"),
        (lambda: spectral.anomaly_flags(PEAK, 1.5), "q must"),
        (lambda: spectral.inject_anomalies(PEAK, 11, 3), "count=11 needs 12"),
        (lambda: spectral.inject_anomalies(PEAK, 1, 3, 1), "spec_window"),
        (lambda: spectral.inject_anomalies(PEAK, 1, 3, variance_cap=(9, 5)), "variance_cap"),
        (lambda: spectral.inject_anomalies(PEAK, 1, 3, variance_cap=9), "pair"),
    ],
)
def test_invalid_input_names_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
