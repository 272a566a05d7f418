import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river import checks, datasets, preprocessing

import streamrrcf
from streamrrcf import SRCNN, QuantileFilter, SpectralResidual, StateError, spectral

for_each_detector = pytest.mark.parametrize("detector_class", [SpectralResidual, SRCNN])


def score_stream(detector, samples):
    scores = []
    for x in samples:
        scores.append(detector.score_one(x))
        detector.learn_one(x)
    return np.array(scores)


def make_readings(*shape, seed=0):
    return np.random.default_rng(seed).normal(20, 1, shape)


@for_each_detector
def test_river_checks(detector_class, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    checks.check_estimator(detector_class())


@pytest.mark.parametrize("extrapolation", [0, 5])
def test_score_matches_last_anomaly_score_of_window(extrapolation):
    x = make_readings(80)
    scores = score_stream(SpectralResidual(20, 9, 4, extrapolation), x)
    windows = [x[end - 20 : end] for end in range(20, 81)]
    assert_array_equal(scores[:19], 0)
    assert_allclose(
        scores[19:], [spectral.anomaly_score(w, 9, 4, extrapolation)[-1] for w in windows]
    )


def compute_reference_errors(window, order=4):
    forward = backward = window - window.mean()
    for _ in range(order):
        forward_errors, backward_errors = forward[1:], backward[:-1]
        reflection = (
            2
            * forward_errors
            @ backward_errors
            / (forward_errors @ forward_errors + backward_errors @ backward_errors)
        )
        forward, backward = (
            forward_errors - reflection * backward_errors,
            backward_errors - reflection * forward_errors,
        )
    return np.concatenate([backward[:order], forward])


def test_srcnn_score_matches_network():
    x, network = make_readings(120), spectral.Network.default()
    errors = [np.roll(compute_reference_errors(x[end - 48 : end]), -1) for end in range(48, 121)]
    expected = [network.detect(window).score[-2] for window in errors]
    assert_allclose(score_stream(SRCNN(), x), [0] * 47 + expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "min_recall"),
    [
        (np.zeros_like, 0.8),
        (lambda t: 5 * np.sin(t / 9), 0.5),
        (lambda t: 10 * np.sin(t / 2), 0.45),
        (lambda t: t / 2, 0.45),
    ],
)
def test_srcnn_detects_spikes_with_few_false_positives(shape, min_recall):
    clean = shape(np.arange(10_000.0))
    assert score_stream(SRCNN(), clean[:500]).max() < 0.9
    x = clean + make_readings(len(clean))
    x[100::100] += 6
    is_anomaly = score_stream(SRCNN(), x) >= 0.9
    assert is_anomaly[100::100].mean() > min_recall
    assert is_anomaly.sum() - is_anomaly[100::100].sum() < 20


@for_each_detector
def test_score_is_maximum_over_channels(detector_class):
    X = make_readings(200, 3)
    X[150, 1] += 15
    scores = score_stream(detector_class(), [dict(zip("cab", row, strict=True)) for row in X])
    assert_allclose(
        scores, np.max([score_stream(detector_class(), column) for column in X.T], axis=0)
    )
    assert scores.argmax() == 150


@for_each_detector
@pytest.mark.parametrize("level", [0.0, 0.1, 1e9 / 3, None])
def test_constant_streams_score_zero(detector_class, level):
    assert_array_equal(score_stream(detector_class(), [{"a": level}] * 200), 0)


@for_each_detector
def test_extreme_values_give_finite_scores_and_expire(detector_class):
    x = make_readings(300)
    extreme_values = x.copy()
    extreme_values[100:103] = 1.7e308, -1.7e308, 5e-324
    scores = score_stream(detector_class(), extreme_values)
    assert np.isfinite(scores).all()
    assert_array_equal(scores[170:], score_stream(detector_class(), x)[170:])


@for_each_detector
@pytest.mark.parametrize("missing", [{}, {"a": None}, {"a": np.nan}, {"a": -np.inf}])
def test_missing_value_is_forward_filled(detector_class, missing):
    imputed = [{"a": value} for value in make_readings(150)]
    imputed[100] = imputed[99]
    with_missing = [*imputed[:100], missing, *imputed[101:]]
    assert_array_equal(
        score_stream(detector_class(), with_missing), score_stream(detector_class(), imputed)
    )


@for_each_detector
@pytest.mark.parametrize("missing_rows", [slice(0, 100), slice(50, 100)])
@pytest.mark.parametrize("absent", [{}, {"b": None}])
def test_new_or_returning_channel_restarts_warm_up(detector_class, missing_rows, absent):
    x = make_readings(250)
    samples = [{"a": 1.0, "b": value} for value in x]
    samples[missing_rows] = [{"a": 1.0, **absent}] * len(samples[missing_rows])
    assert_array_equal(
        score_stream(detector_class(), samples)[100:], score_stream(detector_class(), x[100:])
    )


@for_each_detector
def test_scoring_and_invalid_samples_preserve_state(detector_class):
    detector = detector_class()
    score_stream(detector, make_readings(100, 2))
    before = pickle.dumps(detector)
    baseline = detector.score_one([20.0, 20.0])
    assert (
        detector.score_one([20.0, 99.0]) > baseline == detector.score_one({0: 20, 1: 20, "new": 3})
    )
    with pytest.raises(ValueError, match="channel 1 needs a number"):
        detector.learn_one([20.0, "high"])
    with pytest.raises(ValueError, match="expected 2 channels but got 3"):
        detector.learn_one([1.0, 2.0, 3.0])
    assert pickle.dumps(detector) == before


@for_each_detector
@pytest.mark.parametrize("sample_count", [0, 30, 100])
def test_copies_continue_identically(detector_class, sample_count, tmp_path):
    detector, X = detector_class(), make_readings(200, 2)
    X[:20, 1] = X[95:105, 0] = np.nan
    score_stream(detector, X[:sample_count])
    detector.save(tmp_path / "state")
    copies = [
        streamrrcf.load(tmp_path / "state"),
        pickle.loads(pickle.dumps(detector)),
        copy.deepcopy(detector),
    ]
    expected = score_stream(detector, X[sample_count:])
    for other in copies:
        assert_array_equal(score_stream(other, X[sample_count:]), expected)


def test_custom_network_is_saved_with_detector(tmp_path):
    spectral.Network(np.random.default_rng(0).normal(0, 0.3, 2256)).save(tmp_path / "network")
    detector = SRCNN(tmp_path / "network")
    (tmp_path / "network").unlink()
    detector.save(tmp_path / "state")
    copies = detector.clone(), streamrrcf.load(tmp_path / "state")
    expected = score_stream(detector, make_readings(30))
    assert np.count_nonzero(expected) == 19
    for other in copies:
        assert_array_equal(score_stream(other, make_readings(30)), expected)


@pytest.mark.parametrize("history", [np.zeros((3, 2), np.int64), np.full((2, 2), 64, np.int64)])
def test_corrupt_state_is_rejected(history):
    detector = SpectralResidual()
    score_stream(detector, make_readings(5, 2))
    state = detector.__getstate__()
    state["learned"]["history"] = history
    with pytest.raises(StateError, match="history"):
        SpectralResidual().__setstate__(state)


@for_each_detector
def test_window_advances_behind_protecting_filter(detector_class):
    x = make_readings(1200)
    x[600] += 15
    x[800:] += 30
    model = QuantileFilter(detector_class(), q=0.995)
    scores, is_anomaly = [], []
    for value in x:
        scores.append(model.score_one(value))
        is_anomaly.append(model.classify(scores[-1]))
        model.learn_one(value)
    assert_array_equal(scores, score_stream(detector_class(), x))
    assert is_anomaly[600] and is_anomaly[800]
    assert sum(is_anomaly[:600]) < 20 and sum(is_anomaly[900:]) < 10


@for_each_detector
def test_detects_spike_in_river_pipeline(detector_class):
    x = make_readings(300)
    x[250] += 15
    pipeline = preprocessing.StandardScaler() | detector_class()
    assert score_stream(pipeline, [{"a": value} for value in x])[100:].argmax() == 150


@pytest.mark.parametrize(
    "params",
    [
        {"window": 3},
        {"window": 10**9},
        {"score_window": 65},
        {"spec_window": 0},
        {"extrapolation": 64},
    ],
)
def test_invalid_parameter_is_named(params):
    with pytest.raises(ValueError, match=f"^{next(iter(params))} must be"):
        SpectralResidual(**params)


def test_channel_limit_is_enforced():
    with pytest.raises(ValueError, match="100 channels are more than the limit of 41"):
        SpectralResidual(100_000).learn_one(np.zeros(100))
