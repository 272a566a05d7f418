"""River's own checks, and its pipelines."""

import gc
from types import FunctionType, ModuleType

import numpy as np
import pytest
from river import anomaly, checks, compose, datasets, preprocessing

from streamrrcf import (
    KSigmaFilter,
    QuantileFilter,
    RobustRandomCutForest,
    StreamRRCF,
    WindowedDetector,
)
from tests.detector_helpers import RecordingRegressor


def create_forest():
    return RobustRandomCutForest(10, 32, seed=0)


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: StreamRRCF(seed=0),
        lambda: StreamRRCF(features="stats", n_trees=10, tree_size=32, seed=0),
        create_forest,
        lambda: WindowedDetector(create_forest()),
        lambda: WindowedDetector(create_forest(), features="surprise"),
        lambda: QuantileFilter(create_forest(), window_size=100),
        lambda: KSigmaFilter(create_forest(), window_size=100),
    ],
)
def test_check_estimator(create_model, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # the one that needs no download
    checks.check_estimator(create_model())


def test_memory_traversal_does_not_reach_numba():
    detector = StreamRRCF(seed=0)
    detector.process_many(np.random.default_rng(0).normal(size=1000))
    visited, pending = set(), [detector]
    while pending:  # as river traverses
        item = pending.pop()
        if id(item) not in visited and not isinstance(item, type | ModuleType | FunctionType):
            assert not type(item).__module__.startswith("numba")
            visited.add(id(item))
            pending += gc.get_referents(item)


def test_pipeline_matches_process_many():
    readings = np.append(np.random.default_rng(0).normal(size=400), 30)
    expected = StreamRRCF(seed=0).process_many(readings)
    model = compose.Select("v") | StreamRRCF(seed=0)
    for value, score, is_anomaly in zip(readings, expected.score, expected.is_anomaly, strict=True):
        x = {"v": value, "site": "north"}
        assert model.score_one(x) == score and model[-1].classify(score) == is_anomaly
        model.learn_one(x)
    assert is_anomaly


@pytest.mark.parametrize("has_time", [False, True])
@pytest.mark.parametrize(
    "create_filter",
    [
        lambda: StreamRRCF(seed=0),
        lambda: StreamRRCF(q=0.95, seed=0),
        lambda: QuantileFilter(create_forest(), q=0.95, window_size=100),
        lambda: KSigmaFilter(WindowedDetector(create_forest(), 4), window_size=100),
    ],
)
def test_pipeline_filters_out_exactly_the_anomalous_samples(create_filter, has_time):
    readings = 10 * np.sin(np.arange(2000) / 8) + np.random.default_rng(0).normal(0, 0.3, 2000)
    readings[[700, 1100]] += 25
    readings[1500:1600] = readings[1499]
    reference, regressor, expected, x = create_filter(), RecordingRegressor(), [], {}
    pipeline = compose.Pipeline(create_filter(), regressor)
    for index, reading in enumerate(readings):
        x["v"] = reading  # one object, which also repeats its value
        time = {"t": 60.0 * index} if has_time else {}
        if not reference.classify(reference.score_one(x, **time)):
            expected.append(index)
        reference.learn_one(x, **time)
        pipeline.learn_one(x, index, **time)
    assert regressor.targets == expected
    assert 700 not in expected and len(expected) > 1500


def test_repeated_object_is_scored_as_the_next_sample():
    readings = np.append(np.random.default_rng(0).normal(size=400), [0.5] * 100)
    detector, scores, x = StreamRRCF(seed=0), [], {}
    for x["v"] in readings:
        scores.append(detector.score_one(x))
        detector.learn_one(x)
    assert scores == StreamRRCF(seed=0).process_many(readings).score.tolist()


@pytest.mark.parametrize("features", ["surprise", "stats", "raw"])
def test_windowed_detector_wraps_a_river_pipeline(features):
    inner = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(window_size=100, seed=0)
    model, scores = WindowedDetector(inner, 4, features=features), []
    for value in [*np.random.default_rng(0).normal(size=600), 50, 50, 50]:
        scores.append(model.score_one({"v": value}))
        model.learn_one({"v": value})
    assert scores[-1] > np.quantile(scores[300:600], 0.95)


def test_clone_keeps_parameters_and_no_state():
    detector = StreamRRCF(window=5, direction={"a": "up"}, threshold=0.7, seed=3)
    untrained = detector.to_bytes()
    detector.process_many({"a": range(100)})
    assert detector.clone().to_bytes() == untrained
    assert "window=5" in repr(detector)


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: StreamRRCF(n_trees=10),
        lambda: RobustRandomCutForest(10, 32),
        lambda: KSigmaFilter(WindowedDetector(RobustRandomCutForest(10, 32))),
    ],
)
def test_clone_with_attributes_is_an_independent_exact_copy(create_model):
    model, readings = create_model(), np.random.default_rng(0).normal(size=400)
    for reading in readings[:300]:
        model.learn_one(reading)
    clone = model.clone(include_attributes=True)
    for each in clone, model:
        for reading in readings[300:]:
            each.learn_one(reading)
    assert clone.to_bytes() == model.to_bytes()


def test_channel_that_a_scaler_turns_to_nan_is_silent():
    model = preprocessing.StandardScaler() | StreamRRCF(n_trees=10, seed=0)
    for index, reading in enumerate(np.random.default_rng(0).normal(size=400)):
        model.learn_one({"v": np.nan if index == 300 else reading})
    assert [incident.kind for incident in model[-1].get_incidents()] == ["silence"]
