"""The default features' kernels against NumPy references, through a detector's own state."""

import numpy as np
import pytest

from streamrrcf import StateError, StreamRRCF
from streamrrcf.features.surprise import state, table
from streamrrcf.features.surprise.matrix_profile import get_rate
from streamrrcf.persistence.state_reader import StateReader

WINDOW = 16


def compute_evidence(rows, **params):
    """Return the evidence of the last row, and the channel states after the others."""
    detector = StreamRRCF(seed=0, protect_detector=False, **params)
    detector.process_many(rows[:-1])
    detector.score_one(rows[-1])
    encoder = detector._snapshot.frontend.encoder
    return encoder.evidence, encoder.channel_states


def compute_weighted_mean(values, rate):
    return np.sum(rate * (1 - rate) ** np.arange(values.shape[-1])[::-1] * values, axis=-1)


@pytest.mark.parametrize("length", [4001, 20_003])
def test_recent_matches_equal_exhaustive_search(length):
    readings = np.random.default_rng(length).random(length)
    windows = np.lib.stride_tricks.sliding_window_view(readings, 900)
    differences = np.abs(windows[-state.RECENT_HISTORY_LENGTH : -2 * WINDOW] - windows[-1])
    evidence = compute_evidence(readings)[0][0]
    actual = evidence["short_distance"], evidence["statistic"][table.MEDIUM_MATCH]
    expected = [
        compute_weighted_mean(differences, get_rate.py_func(feature, WINDOW)).min()
        for feature in (table.SHORT_MATCH, table.MEDIUM_MATCH)
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_long_match_finds_subsequence_beyond_recent_history():
    readings = np.random.default_rng(0).random(15_001)
    readings[-600:] = readings[-600 - 12_345 : -12_345]
    profile = compute_evidence(readings)[1][0]["matrix_profile"]
    assert profile["best_lag"] == 12_345 and profile["long_distance"] < 1e-3


@pytest.mark.parametrize(
    "transform",
    [
        lambda noise: noise,
        np.cumsum,
        lambda noise: noise + 5 * np.arange(len(noise)),
        lambda noise: noise + 100 * np.sin(np.arange(len(noise)) / 2),
    ],
    ids=["white", "walk", "ramp", "vibration"],
)
def test_forecast_error_is_near_innovation_std(transform):
    readings = transform(np.random.default_rng(0).normal(size=4000))
    assert 0.85 < compute_evidence(readings)[0][0]["sigma"] < 1.35


def test_autoregression_solves_its_normal_equations():
    readings = np.random.default_rng(0).normal(size=64 * 30 + 2).cumsum()
    forecaster = compute_evidence(readings)[1][0]["forecaster"]
    moments = np.triu(forecaster["moments"]) + np.triu(forecaster["moments"], 1).T
    expected = np.linalg.solve(moments, forecaster["cross_moments"])
    np.testing.assert_allclose(forecaster["weights"], expected, atol=1e-6)


@pytest.mark.parametrize("context", [None, [0, 2]])
def test_regression_weights_equal_conditional_means_of_covariance(context):
    rows = np.random.default_rng(0).normal(size=(state.INIT_SAMPLE_COUNT + 1024 + 1, 5))
    rows[:, 4] = 1e6 + 2 * rows[:, 0] - rows[:, 2] + rows[:, 4] / 10
    regression = compute_evidence(rows, context=context)[1]["regression"]
    covariance = regression["covariance"][:, :5]
    precision = np.linalg.inv(covariance)
    np.testing.assert_allclose(
        regression["weights"][4, :4], -precision[4, :4] / precision[4, 4], atol=1e-4
    )
    assert regression["residual_std"][4] == pytest.approx(0.1, rel=0.15)
    assert (regression["residual_std"] > 0).tolist() == [True, False, True, False, True]
    expected = [2, 0, -1, 0, 0] if context else [0] * 5
    np.testing.assert_allclose(regression["context_weights"][4, :5], expected, atol=0.02)


def test_relation_is_found_in_every_group():
    rows = np.random.default_rng(0).normal(size=(600, state.GROUP_SIZE + 3))
    rows[:, -1] = rows[:, -2] + rows[:, -1] / 20
    rows[-1, -2:] = 1, -1
    assert compute_evidence(rows)[0]["deviation"][-2:, table.RESIDUAL].max() > 3


def test_tail_is_third_largest_block_peak():
    readings = np.random.default_rng(0).standard_t(4, 12_000)
    calibration = compute_evidence(readings)[1][0]["normalizer"]["features"][table.INNOVATION]
    expected = np.sort(calibration["block_peaks"], axis=1)[:, -3]
    np.testing.assert_array_equal(calibration["tail"], expected)
    assert (calibration["limit"] > 1.5 * table.Z_LIMIT).all()


def test_young_channel_state_is_small():
    detector = StreamRRCF(seed=0)
    detector.process_one({"a": 1.0, "b": 2.0, "c": 3.0})
    assert len(detector.to_bytes()) < 10_000


@pytest.mark.parametrize(
    ("group", "field", "value"),
    [
        ("tracker", "home", state.OPERATING_STATE_COUNT),
        ("forecaster", "best_index", state.KALMAN_COUNT + 1),
        ("normalizer", "block_index", state.BLOCK_COUNT),
        ("sampling", "count", -1),
        ("sampling", "interval", np.nan),
        ("matrix_profile", "history", np.inf),
    ],
)
def test_out_of_range_field_is_rejected(group, field, value):
    channels = state.CHANNEL_STATE.create(2)
    channels[group][field][1] = value
    reader = StateReader({"channels": state.CHANNEL_STATE.get_state(channels)})
    with pytest.raises(StateError, match=rf"channels\.{group}\.{field} must be in"):
        state.CHANNEL_STATE.load(reader, "channels", 2)


@pytest.mark.parametrize("seed", range(4))
def test_extreme_values_and_times_give_finite_scores_and_loadable_state(seed):
    rng = np.random.default_rng(seed)
    scales = np.repeat(
        rng.choice([0, 1e-300, 1e-30, 1, 1e30, 1e300], (60, 3)), rng.integers(1, 200, 60), axis=0
    )
    rows = scales * np.where(rng.random(scales.shape) < 0.05, np.nan, rng.normal(size=scales.shape))
    seconds = np.repeat(rng.choice([0, 1e-6, 60, 4000, 1e6], 60), 200)[: len(rows)].cumsum()
    detector = StreamRRCF(seed=0, context=[0] if seed % 2 else None, accept_after=20)
    for start in range(0, len(rows), 500):
        results = detector.process_many(rows[start : start + 500], t=seconds[start : start + 500])
        assert np.isfinite(results.score).all()
        assert detector.clone(include_attributes=True).score_one(rows[0]) == detector.score_one(
            rows[0]
        )
