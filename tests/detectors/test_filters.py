"""The rolling thresholds and their protection."""

import math

import numpy as np
import pytest
from river import anomaly, base, compose, preprocessing

from streamrrcf import KSigmaFilter, QuantileFilter, RobustRandomCutForest, WindowedDetector

FILTERS = [QuantileFilter, KSigmaFilter]


class Echo(base.AnomalyDetector):
    """Scores a sample by its value, and lists what it learns."""

    def __init__(self):
        self.learned = []

    def score_one(self, x):
        return x["v"]

    def learn_one(self, x):
        self.learned.append(x["v"])


def classify_stream(model, values):
    classifier = model[-1] if isinstance(model, compose.Pipeline) else model
    anomaly_mask = []
    for value in values:
        anomaly_mask.append(classifier.classify(model.score_one({"v": value})))
        model.learn_one({"v": value})
    return np.array(anomaly_mask)


@pytest.mark.parametrize("floor", [-math.inf, 0.5, 2.0])
@pytest.mark.parametrize("q", [0.1, 0.5, 0.97])
def test_rolling_quantile_matches_numpy(q, floor):
    scores = np.random.default_rng(0).normal(size=300).round(1)
    model = QuantileFilter(Echo(), q, 17, False, 0, None if floor == -math.inf else floor)
    for end, score in enumerate(scores.tolist(), 1):
        latest = scores[max(end - 17, 0) : end].clip(floor)
        model.learn_one({"v": score})
        if end >= min(round(1 / (1 - q)), 17):
            assert model.threshold == pytest.approx(np.quantile(latest, q))


@pytest.mark.parametrize("floor", [None, 2.0])
def test_high_quantile_of_a_long_window_matches_numpy(floor):
    scores = np.random.default_rng(0).normal(size=3000) + np.sin(np.arange(3000) / 200)
    model = QuantileFilter(Echo(), 0.99, 500, False, 0, floor)
    for end, score in enumerate(scores.tolist(), 1):
        model.learn_one({"v": score})
        if end >= 100:
            assert model.threshold == pytest.approx(
                np.quantile(scores[max(end - 500, 0) : end].clip(floor), 0.99)
            )


def test_ksigma_is_exact_after_a_huge_score_leaves():
    scores = np.random.default_rng(0).normal(size=100)
    scores[30] = 1e60
    model = KSigmaFilter(Echo(), 2.5, 20, protect_detector=False, warm_up=0)
    scores = scores[:55]
    classify_stream(model, scores.tolist())
    assert model.threshold == pytest.approx(scores[-20:].mean() + 2.5 * scores[-20:].std(ddof=1))


@pytest.mark.parametrize("cls", FILTERS)
def test_warm_up_scores_are_not_anomalous_or_counted(cls):
    model = cls(Echo(), warm_up=10)
    assert not classify_stream(model, [1e6] * 10 + [1.0] * 300).any()
    assert model.threshold == 1


@pytest.mark.parametrize("protect", [True, False])
@pytest.mark.parametrize("q", [0.8, 0.99])
def test_anomaly_rate_equals_one_minus_q(q, protect):
    model = QuantileFilter(Echo(), q, 1000, protect)
    anomaly_mask = classify_stream(model, np.random.default_rng(0).normal(size=20_000).tolist())
    assert anomaly_mask[2000:].mean() == pytest.approx(1 - q, rel=0.2)


@pytest.mark.parametrize("cls", FILTERS)
def test_excursion_is_not_learned_and_does_not_raise_the_threshold(cls):
    model, baseline = cls(Echo()), np.random.default_rng(0).random(1000).tolist()
    anomaly_mask = classify_stream(model, [*baseline, *[50.0] * 100, *baseline[:500], 3.0])
    assert anomaly_mask[1000:1100].all() and anomaly_mask[-1]
    assert max(model.detector.learned) < 1


@pytest.mark.parametrize("cls", FILTERS)
def test_accepted_change_is_learned_from_its_start(cls):
    model, baseline = cls(Echo(), accept_after=50), np.random.default_rng(0).random(1000)
    anomaly_mask = classify_stream(model, [*baseline, *(baseline + 50)])
    assert anomaly_mask[1000:1050].all() and anomaly_mask[1500:].mean() < 0.05
    assert baseline[0] + 50 in model.detector.learned


@pytest.mark.parametrize("cls", FILTERS)
def test_change_stays_anomalous_without_acceptance(cls):
    baseline = np.random.default_rng(0).random(1000)
    assert classify_stream(cls(Echo(), accept_after=None), [*baseline, *(baseline + 50)])[
        1000:
    ].all()


@pytest.mark.parametrize("cls", FILTERS)
def test_without_protection_everything_is_learned(cls):
    model = cls(Echo(), protect_detector=False)
    assert classify_stream(model, [1.0] * 300 + [9.0])[-1]
    assert model.detector.learned[-1] == 9


def test_threshold_is_clamped_to_floor_and_ceiling():
    model = QuantileFilter(Echo(), 0.5, 10, False, warm_up=0, floor=2, ceiling=5)
    for score, threshold in ((0.0, 2), (3.0, 3), (9.0, 5)):
        classify_stream(model, [score] * 10)
        assert model.threshold == threshold


@pytest.mark.parametrize("cls", FILTERS)
def test_anomaly_advances_the_window_in_a_pipeline_without_training(cls):
    class Last(Echo):
        def score_one(self, x):
            self.window = list(x.values())
            return self.window[-1]

        def learn_one(self, x):
            self.learned.extend(x.values())

    last, scaler = Last(), preprocessing.MaxAbsScaler()
    model = cls(scaler | WindowedDetector(last, 2, features="raw", normalization="off"))
    assert classify_stream(model, [2.0] * 300 + [80.0])[-1]
    model.score_one({"v": 2.0})
    assert last.window == [40, 1] and max(last.learned) == 1


@pytest.mark.parametrize("cls", FILTERS)
@pytest.mark.parametrize(
    "detector",
    [
        lambda: RobustRandomCutForest(20, seed=0),
        lambda: preprocessing.StandardScaler() | RobustRandomCutForest(20, seed=0),
        lambda: anomaly.HalfSpaceTrees(limits={"v": (-10, 10)}, window_size=50, seed=0),
    ],
)
def test_filter_wraps_forests_and_river_detectors(cls, detector):
    values = [*np.random.default_rng(0).normal(0, 0.3, 1200), 9.0]
    anomaly_mask = classify_stream(cls(detector(), window_size=500), values)
    assert anomaly_mask[-1] and anomaly_mask.mean() < 0.06


@pytest.mark.parametrize(
    ("create_model", "name"),
    [
        (lambda: QuantileFilter(Echo(), q=1), "q"),
        (lambda: QuantileFilter(Echo(), window_size=1), "window_size"),
        (lambda: QuantileFilter(Echo(), floor=2, ceiling=1), "ceiling"),
        (lambda: KSigmaFilter(Echo(), k=-1), "k"),
        (lambda: KSigmaFilter(Echo), "detector"),
        (lambda: KSigmaFilter(Echo(), protect_detector="yes"), "protect_detector"),
    ],
)
def test_invalid_parameter_is_named(create_model, name):
    with pytest.raises(ValueError, match=f"^{name} must"):
        create_model()


@pytest.mark.parametrize("cls", FILTERS)
def test_filter_defers_anomalies_and_skips_maintenance_in_a_custom_detector(cls):
    class Clocked(Echo):
        def skip_one(self, x):
            self.learned.append("skipped")

    class Deferring(Clocked):
        def defer_one(self, x):
            self.learned.append("deferred")

    for detector, expected in (Clocked(), [1.0, "skipped"]), (Deferring(), ["deferred", "skipped"]):
        model = cls(detector)
        classify_stream(model, [1.0] * 300 + [9.0])
        model.skip_one({"v": 1.0}, t=5.0)
        assert detector.learned[-3:] == [1.0, *expected]
