"""Parameters: validation, `mutate`, and the names of channels."""

import inspect
import math
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from streamrrcf import QuantileFilter, RobustRandomCutForest, StreamRRCF, WindowedDetector
from streamrrcf.loading import from_bytes
from streamrrcf.pipeline.config import PARAMETERS, DetectorConfig
from tests.detector_helpers import assert_same_results, list_alarms, make_detector, make_noise


def create_trained_detector(**params):
    detector = make_detector(**params)
    detector.process_many({"a": make_noise(1000), "b": make_noise(1000, seed=1)})
    return detector


def test_constructor_declares_the_config_s_parameters():
    parameters = inspect.signature(StreamRRCF).parameters
    assert {name: each.default for name, each in parameters.items()} == DetectorConfig().to_params()
    assert list(parameters) == list(PARAMETERS)
    assert all(f"\n{name}\n    " in StreamRRCF.__doc__ for name in PARAMETERS)


@pytest.mark.parametrize(
    "params",
    [
        {"window": 0},
        {"window": 10**9},
        {"stride": 1.5},
        {"features": "fft"},
        {"normalization": None},
        {"n_trees": 10**9},
        {"tree_size": 1},
        {"scoring": "max"},
        {"sampling": "all"},
        {"time_decay": -1},
        {"threshold": "high"},
        {"threshold": math.nan},
        {"threshold": 80},
        {"k": -1},
        {"q": 1},
        {"threshold_window": 0},
        {"warm_up": -1},
        {"warm_up": timedelta(seconds=-1)},
        {"protect_detector": 1},
        {"accept_after": -1},
        {"quiet_period": None},
        {"direction": "sideways"},
        {"direction": {"a": "rise"}},
        {"min_deviation": {"a": -1}},
        {"seed": "x"},
        {"context": 1.5},
    ],
)
def test_invalid_parameter_is_named(params):
    with pytest.raises(ValueError, match=rf"^{next(iter(params))}(\['a'\])? must be"):
        StreamRRCF(**params)


@pytest.mark.parametrize(
    "changes",
    [
        {"threshold": 0.99},
        {"direction": {"a": "down"}},
        {"min_deviation": 50},
        {"context": ["a"]},
        {"quiet_period": timedelta(seconds=500)},
        {"accept_after": 20},
    ],
)
def test_mutate_takes_effect_and_survives_a_save(changes):
    table = {"a": make_noise(400, seed=2), "b": make_noise(400, seed=3)}
    table["a"][[10, 100]] += 12
    table["a"][200:] += 12
    detector, unchanged = create_trained_detector(), create_trained_detector()
    detector.mutate(changes)
    loaded = from_bytes(detector.to_bytes())
    assert loaded.config == detector.config == make_detector(**changes).config
    results = detector.process_many(table)
    assert_same_results(loaded.process_many(table), results)
    assert results.ready.all()
    assert not all(
        map(np.array_equal, results[2:4], unchanged.process_many(table)[2:4], strict=True)
    )


@pytest.mark.parametrize("features", ["surprise", "stats"])
def test_mutate_and_back_loses_nothing(features):
    detector = create_trained_detector(features=features)
    before, params = detector.to_bytes(), detector.config.to_params()
    detector.mutate({"threshold": "ksigma", "direction": "up", "accept_after": None})
    detector.mutate(params)
    assert detector.to_bytes() == before


def test_mutated_rule_uses_the_earlier_scores():
    detector = make_detector(protect_detector=False)
    scores = detector.process_many(make_noise(1000)).score
    detector.q = 0.9
    assert detector.process_one(0.0).threshold == pytest.approx(np.quantile(scores[64:], 0.9))


def test_assignment_takes_effect():
    detector = create_trained_detector()
    detector.threshold = 0.99
    assert not detector.classify(0.98) and detector.classify(0.995)


@pytest.mark.parametrize("changes", [{"window": 5}, {"threshold": 0.8, "seed": 9}, {"size": 1}])
def test_immutable_parameter_is_named_and_nothing_changes(changes):
    detector = create_trained_detector()
    before = detector.to_bytes()
    with pytest.raises(ValueError, match=list(changes)[-1]):
        detector.mutate(changes)
    assert detector.to_bytes() == before


def test_assigning_an_adapter_s_fixed_parameter_raises():
    model = QuantileFilter(WindowedDetector(RobustRandomCutForest()))
    for name in "q", "threshold", "warm_up":
        with pytest.raises(AttributeError, match=name):
            setattr(model, name, 0.5)
    with pytest.raises(ValueError, match="window"):
        model.detector.window = 3


@pytest.mark.parametrize(
    "params", [{"direction": {"flwo": "up"}}, {"min_deviation": {"flwo": 1}}, {"context": ["flwo"]}]
)
def test_misspelled_channel_is_reported_with_the_closest_name(params):
    message = f"{next(iter(params))} names 'flwo'.*closest is 'flow'"
    detector, frame = make_detector(**params), pd.DataFrame({"flow": range(99), "level": 1})
    with pytest.raises(ValueError, match=message):
        detector.process_many(frame)
    assert detector.n_seen == 0
    with pytest.warns(UserWarning, match=message) as records:
        for sample in frame.to_dict("records"):
            detector.learn_one(sample)
    assert len(records) == 1


@pytest.mark.parametrize("name", ["value", "VALUE"])
def test_series_name_selects_its_setting(name):
    series = pd.Series(make_noise(600), name="value")
    series[[400, 500]] = 20, 40
    assert list_alarms(make_detector(min_deviation={name: 30}).process_many(series)) == [500]


@pytest.mark.parametrize("features", ["surprise", "stats", "raw"])
def test_context_channel_never_alarms(features):
    table = {"set_point": make_noise(1500), "flow": make_noise(1500, seed=1)}
    table["set_point"][1000], table["flow"][1400] = 80, 80
    results = make_detector(features=features, context=["set_point"]).process_many(table)
    assert not results.is_anomaly[1000:1020].any() and results.is_anomaly[1400]
    assert {name for incident in results.incidents for name in incident.channels} == {"flow"}
