import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import stats

from streamrrcf import (
    StateError,
    StreamRRCF,
    TimeSeriesDetector,
    load,
    thresholds,
)
from streamrrcf.offline import windows as windows_module
from streamrrcf.offline.windows import compute_feature_blocks
from tests.detector_helpers import make_noise
from tests.forest.reference_forest import compute_tree_score, read_trees


def make_sensor_series(length, seed=0):
    """Two channels of unlike scale, whose names are not in alphabetical order."""
    wave = np.sin(np.arange(length) / 5) + 0.1 * make_noise(length, seed=seed)
    return pd.DataFrame(
        {"speed": 1500 + 200 * wave, "flow": 0.01 * make_noise(length, seed=seed + 99)}
    )


@pytest.fixture(scope="module")
def trained():
    return TimeSeriesDetector(n_trees=40, seed=0).fit(make_sensor_series(2100))


@pytest.fixture
def detector(trained):
    return copy.deepcopy(trained)


def compute_reference_features(rows, features, window, stride):
    windows = sliding_window_view(rows, window, axis=0)[::stride]
    if features == "stats":
        time = np.arange(window) - (window - 1) / 2
        columns = [
            windows.mean(axis=2),
            windows.std(axis=2, ddof=1),
            windows.min(axis=2),
            windows.max(axis=2),
            np.sqrt((windows**2).mean(axis=2)),
            stats.skew(windows, axis=2),
            stats.kurtosis(windows, axis=2),
            windows @ time / (time @ time),
        ]
        windows = np.stack(columns, axis=2)
    return windows.reshape(len(windows), -1)


@pytest.mark.parametrize("features", ["stats", "raw"])
@pytest.mark.parametrize(("window", "stride"), [(2, 1), (7, 1), (7, 3), (7, 7), (7, 20), (101, 1)])
@pytest.mark.parametrize("block_size", [1, 50, 2**15])
def test_window_features_match_reference(features, window, stride, block_size, monkeypatch):
    monkeypatch.setattr(windows_module, "_BLOCK_VALUE_COUNT", block_size)
    rows = make_noise(101, 2)
    result = np.concatenate(list(compute_feature_blocks(rows, features, window, stride)))
    assert len(result) == (101 - window) // stride + 1
    assert result == pytest.approx(
        compute_reference_features(rows, features, window, stride), abs=1e-9
    )


@pytest.mark.parametrize("scoring", ["codisp", "codisp_average"])
@pytest.mark.parametrize("normalization", ["zscore", "range", "off"])
@pytest.mark.parametrize("features", ["stats", "raw"])
def test_scores_match_reference_pipeline(features, normalization, scoring):
    normal, new = (
        [make_noise(60, 2) * [1, 9], make_noise(45, 2, seed=1) + 4],
        make_noise(50, 2, seed=2) * 3,
    )
    windows = np.concatenate([compute_reference_features(rows, features, 5, 2) for rows in normal])
    basis = windows if features == "stats" else np.repeat(np.concatenate(normal), 5, axis=1)
    center, scale = {
        "zscore": (basis.mean(axis=0), basis.std(axis=0, ddof=1)),
        "range": (basis.min(axis=0), np.ptp(basis, axis=0)),
        "off": (0, 1),
    }[normalization]
    new_windows = compute_reference_features(new, features, 5, 1)[[*range(0, 46, 4), 45]]

    detector = TimeSeriesDetector(5, 4, 2, features, normalization, 9, 16, scoring, seed=3)
    result = detector.fit(normal).detect(new)
    assert len(detector.normal_scores) == len(windows)
    assert result.start.tolist() == [*range(0, 46, 4), 45]
    roots = read_trees(detector._fit.model._forest)
    points = (windows - center) / scale
    for root in roots:
        distances = np.abs(root.points[:, np.newaxis] - points).max(axis=2)
        assert distances.min(axis=1).max() < 1e-4
        assert len(set(distances.argmin(axis=1))) == 16
    expected = [
        np.mean([compute_tree_score(root, point, scoring) for root in roots])
        for point in np.float32((new_windows - center) / scale)
    ]
    assert result.score == pytest.approx(expected, rel=1e-5)


def test_detect_finds_faults_and_preserves_state(detector):
    faulty = make_sensor_series(1005, seed=1)
    faulty.loc[333, "flow"] = 0.15
    faulty.loc[700:709, "speed"] += 1000
    before = pickle.dumps(detector)
    result = detector.detect(faulty)
    assert result.start.tolist() == [*range(0, 1000, 10), 995]
    assert set(result.start[np.argsort(result.score)[-2:]]) == {330, 700}
    assert result.is_anomaly.tolist() == (result.score > detector.threshold).tolist()
    assert result.start[result.is_anomaly].tolist() == [330, 700]
    assert pickle.dumps(detector) == before


def test_all_input_forms_give_same_scores(detector):
    frame = make_sensor_series(200, seed=1)
    scores, rows = detector.detect(frame).score.tolist(), frame.to_numpy()
    forms = [rows, rows.tolist(), frame[["flow", "speed"]], frame.to_dict("list")]
    assert all(detector.detect(form).score.tolist() == scores for form in forms)
    for form in forms:
        assert [result.score.tolist() for result in detector.detect([form, frame])] == [scores] * 2
    assert detector.detect(frame, n_jobs=3).score.tolist() == scores

    single = TimeSeriesDetector(n_trees=5, seed=0).fit(rows[:, 0])
    forms = [rows[:, :1], rows[:, 0].tolist(), frame["speed"], frame[["speed"]]]
    assert len({tuple(single.detect(form).score) for form in forms}) == 1


def test_missing_value_is_forward_filled(detector):
    with_missing = make_sensor_series(100, seed=1)
    with_missing.loc[[0, 1, 40, 41, 99], "speed"], with_missing.loc[50, "flow"] = np.nan, np.inf
    imputed = with_missing.replace(np.inf, np.nan).ffill().bfill()
    assert detector.detect(with_missing).score.tolist() == detector.detect(imputed).score.tolist()


@pytest.mark.parametrize("features", ["stats", "raw"])
@pytest.mark.parametrize("normalization", ["zscore", "range", "off"])
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_only_a_change_in_constant_series_is_anomalous(features, normalization, value):
    constant = np.full(100, value)
    detector = TimeSeriesDetector(features=features, normalization=normalization, n_trees=5)
    result = detector.fit(constant).detect(constant)
    assert np.isfinite(result.score).all()
    assert not result.is_anomaly.any()
    assert detector.detect(constant + 1).is_anomaly.all()


def test_short_training_series_gives_few_false_positives():
    # Scored by trees that hold them, these training windows give a threshold that flags 19%.
    detectors = [
        TimeSeriesDetector(threshold_method="ksigma", seed=seed).fit(make_noise(265, seed=seed))
        for seed in range(5)
    ]
    assert np.mean([d.detect(make_noise(5000, seed=9)).is_anomaly for d in detectors]) < 0.08


@pytest.mark.parametrize("scoring", ["codisp", "codisp_average", "depth"])
@pytest.mark.parametrize("length", [1000, 3000])
def test_default_rule_has_few_false_positives_and_detects_spike(scoring, length):
    series = make_sensor_series(length + 9000, seed=length)
    detector = TimeSeriesDetector(scoring=scoring, seed=0).fit(series[:length])
    assert detector.detect(series[length:]).is_anomaly.mean() <= 0.002
    assert detector.to_stream().process_many(series[length:]).alarm.sum() <= 3
    series.loc[length + 55, "flow"] = 0.12
    assert detector.detect(series[length : length + 100]).is_anomaly[5]


def test_samples_after_last_whole_window_are_scored():
    series = make_noise(1009, seed=1)
    series[1005] = 1000
    result = TimeSeriesDetector(seed=0).fit(make_noise(2000)).detect(series)
    assert result.start[result.is_anomaly].tolist() == [999]


@pytest.mark.parametrize(
    "times", [np.arange(600.0), 1.7e9 + np.arange(600), pd.date_range("2024-01-01", periods=600)]
)
def test_time_column_is_not_scored(times):
    series = make_sensor_series(600)
    timed = series.assign(time=times)
    expected = TimeSeriesDetector(n_trees=5, seed=0).fit(series[:400])
    detector = TimeSeriesDetector(n_trees=5, seed=0).fit(timed[:400])
    assert detector.channels == expected.channels
    for new in (timed[400:], series[400:]):
        assert detector.detect(new).score.tolist() == expected.detect(series[400:]).score.tolist()
    stream = detector.to_stream()
    stream.process_one(timed.to_dict("records")[400])
    assert stream.channels == expected.channels


def test_max_never_flags_the_training_series():
    for seed in range(5):
        detector = TimeSeriesDetector(stride=1, n_trees=5, threshold_method="max", seed=seed)
        assert (
            not detector.fit(make_noise(900, seed=seed)).detect(make_noise(900, seed=seed))[2].any()
        )


def test_update_threshold_keeps_the_forest_and_unstated_settings(detector):
    new, normal = make_sensor_series(500, seed=1), detector.normal_scores
    scores = detector.detect(new).score
    default = detector.threshold
    assert detector.update_threshold(k=5).threshold == thresholds.from_scores(normal, k=5)
    assert detector.update_threshold("auto").threshold == default
    assert detector.update_threshold("ksigma").threshold == pytest.approx(
        normal.mean() + 3 * normal.std(ddof=1)
    )
    assert detector.update_threshold("max").threshold == normal.max()
    assert detector.update_threshold("contamination").threshold == np.quantile(normal, 0.99)
    assert detector.update_threshold("mean", 2).threshold == 2 * normal.mean()
    assert detector.update_threshold(series=new).threshold == 2 * scores.mean()
    assert detector.update_threshold(parameter=3).threshold == 3 * scores.mean()
    assert detector.clone().threshold_parameter == {"k": 3}
    assert detector.update_threshold(np.median).threshold == np.median(scores)
    result = detector.update_threshold(7.5).detect(new)
    assert (detector.threshold_method, detector.threshold) == ("manual", 7.5)
    assert result.score.tolist() == scores.tolist()
    assert result.is_anomaly.tolist() == (scores > 7.5).tolist()


def test_budget_counts_in_samples(detector):
    normal = make_sensor_series(2100)
    detector.update_threshold("budget", alarms=1, per=300)
    assert detector.detect(normal).is_anomaly.sum() == 7
    result = detector.update_threshold(quiet_period=100, series=normal).detect(normal)
    assert np.sum(np.diff(result.start[result.is_anomaly], prepend=-1000) > 100) == 7


def test_fit_discards_previous_state(detector):
    untrained = TimeSeriesDetector(n_trees=40, seed=0)
    assert not untrained.is_fitted
    assert detector.fit(make_noise(50)).threshold == untrained.fit(make_noise(50)).threshold
    assert (untrained.is_fitted, detector.channels) == (True, (0,))


def test_loaded_detector_matches_original(detector, tmp_path):
    new = make_sensor_series(200, seed=1)
    detector.update_threshold("mtt", rounds=3, series=new).save(tmp_path / "detector")
    loaded = load(tmp_path / "detector")
    assert (loaded.threshold, repr(loaded)) == (detector.threshold, repr(detector))
    assert loaded.detect(new.to_numpy()).score.tolist() == detector.detect(new).score.tolist()
    assert loaded.update_threshold(alpha=0.2).threshold == (
        detector.update_threshold(alpha=0.2).threshold
    )
    assert loaded.to_stream().score_one([1, 2]) == detector.to_stream().score_one([1, 2])
    assert not copy.deepcopy(TimeSeriesDetector()).is_fitted

    state = detector.__getstate__()
    state["learned"]["fit"]["recent"] = np.zeros((5, 3))
    with pytest.raises(StateError, match="recent"):
        TimeSeriesDetector().__setstate__(state)


def test_stream_is_ready_at_first_sample(detector):
    later_samples = make_sensor_series(3100)[2100:]
    stream = detector.to_stream()
    assert isinstance(stream, StreamRRCF)
    first = copy.deepcopy(stream).process_one({"speed": 1500, "flow": 0.2})
    assert (first.ready, first.alarm, first.threshold) == (True, True, detector.threshold)
    results = stream.process_many(later_samples)
    assert results.ready.all()
    assert results.is_anomaly.mean() < 0.06


def test_stream_continues_learning(detector):
    shifted = make_sensor_series(2000, seed=1) + np.array([0, 0.2])
    is_anomaly = detector.to_stream().process_many(shifted).is_anomaly
    assert detector.detect(shifted).is_anomaly.all()
    assert is_anomaly[:50].all()
    assert is_anomaly[-500:].mean() < 0.2


def test_stream_is_trained_on_last_samples():
    normal = [make_noise(6000), make_noise(3000, seed=1)]
    stream = TimeSeriesDetector(n_trees=5, seed=0).fit(normal).to_stream()
    reference = stream.clone()
    reference.process_many(np.concatenate(normal)[-8202:])
    assert stream.score_one(1.5) == reference.score_one(1.5)


def test_to_stream_parameters(detector):
    assert detector.to_stream(quiet_period=7).threshold == detector.threshold
    for stream in (detector.to_stream(scoring="depth"), detector.to_stream(threshold="ksigma")):
        assert isinstance(stream.threshold, str)
        assert stream.process_one({"speed": 1500, "flow": 0.2}).is_anomaly
    for rule, setting in (("ksigma", {"k": 4}), ("quantile", {"q": 0.99})):
        x = {"speed": 1500, "flow": 0.2}
        implied = detector.to_stream(**setting).process_one(x)
        assert implied == detector.to_stream(threshold=rule, **setting).process_one(x)
    assert TimeSeriesDetector(seed=0).fit(make_noise(12)).to_stream().process_one(0.0).ready


def test_threshold_above_highest_possible_score_converts_to_stream(detector):
    assert detector.update_threshold(1000).to_stream().threshold == detector.tree_size


@pytest.mark.parametrize("kind", ["all", "anomalies", "scores"])
def test_plot_uses_dates_of_frame(detector, kind):
    dates = pytest.importorskip("matplotlib.dates")
    times = pd.date_range("2024-01-01", periods=300, freq="h")
    series = make_sensor_series(300, seed=1)
    for frame in (series.set_axis(times), series.assign(when=times)):
        x = detector.plot(frame, kind).axes[-1].lines[0].get_xdata()
        assert [x[0], x[-1]] == pytest.approx(dates.date2num(times[[0, -1]]), abs=0.3)


def test_plots(detector):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    new = make_sensor_series(300, seed=1)
    labels = {
        "all": ["speed", "flow", "score"],
        "anomalies": ["speed", "flow"],
        "scores": ["score"],
    }
    for kind, expected in labels.items():
        for time in (None, pd.date_range("2024-01-01", periods=300, freq="min")):
            figure = detector.plot(new, kind, time=time)
            assert [axes.get_ylabel() for axes in figure.axes] == expected
    legend = detector.plot_histogram(other=[new, new]).get_legend().get_texts()
    assert [text.get_text().split()[0] for text in legend] == ["normal", "other", "threshold"]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: TimeSeriesDetector(window=0), "window must be"),
        (lambda d: TimeSeriesDetector(stride=0), "stride must be"),
        (lambda d: TimeSeriesDetector(training_stride=1.5), "training_stride must be"),
        (lambda d: TimeSeriesDetector(features=True), "features must be one of 'stats', 'raw'"),
        (lambda d: TimeSeriesDetector(normalization="z"), "normalization must be"),
        (lambda d: TimeSeriesDetector(tree_size=0), "tree_size must be"),
        (lambda d: TimeSeriesDetector(threshold_method="best"), "not 'best'"),
        (lambda d: TimeSeriesDetector().detect(make_noise(50)), "not fitted"),
        (lambda d: TimeSeriesDetector().update_threshold("max"), "not fitted"),
        (lambda d: TimeSeriesDetector().to_stream(), "not fitted"),
        (lambda d: TimeSeriesDetector().plot_histogram(), "not fitted"),
        (
            lambda d: TimeSeriesDetector(50_000, features="raw").fit(make_noise(50_002, 2)),
            "exceed the",
        ),
        (lambda d: d.fit([]), "0 samples, fewer than the window of 10"),
        (lambda d: d.fit(make_noise(11)), "3 or more windows, not 2"),
        (lambda d: d.fit([make_noise(50), make_noise(9)]), "series 1 of the list: .* 9 samples"),
        (
            lambda d: d.fit([make_noise(50), make_noise(50, 2)]),
            "series 1 .* expected 1 channels but got 2",
        ),
        (lambda d: d.fit({"a": [None] * 20}), "channel 'a' has no readings"),
        (lambda d: d.fit({"a": ["x"] * 20}), "channel 'a' needs a number"),
        (lambda d: d.detect(make_sensor_series(9)), "9 samples, fewer than the window of 10"),
        (lambda d: d.detect(make_noise(50)), "expected 2 channels but got 1"),
        (lambda d: d.detect(make_sensor_series(50)[["flow"]]), r"missing: \['speed'\]"),
        (lambda d: d.update_threshold("contamination", 0.5), "below 0.5"),
        (lambda d: d.update_threshold("manual"), "needs value"),
        (lambda d: d.update_threshold(-1), "manual threshold must be .* above 0"),
        (
            lambda d: d.update_threshold(lambda s: -1, series=make_sensor_series(50)),
            "at least 0, not -1",
        ),
        (lambda d: d.update_threshold(q=0.9), "option of the 'ksigma' rule"),
        (lambda d: d.plot(make_sensor_series(50), "both"), "kind must be"),
        (lambda d: d.plot([make_sensor_series(50)]), "one series"),
    ],
)
def test_invalid_input_names_cause_and_preserves_state(detector, call, message):
    before = pickle.dumps(detector)
    with pytest.raises(ValueError, match=message):
        call(detector)
    assert pickle.dumps(detector) == before
