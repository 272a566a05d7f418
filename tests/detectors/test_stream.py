"""`StreamRRCF` gives the same results by every route and for every parameter."""

import copy
import math
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from streamrrcf import Results, StreamRRCF
from streamrrcf.loading import from_bytes
from tests.detector_helpers import assert_same_results

PARAMS = [
    {},
    {"stride": 3, "normalization": "range"},
    {"normalization": "off", "protect_detector": False},
    {"direction": {"a": "up"}, "min_deviation": 0.5, "accept_after": None},
    {"features": "stats", "threshold": "ksigma", "accept_after": 40},
    {"features": "stats", "scoring": "codisp", "direction": "down"},
    {"features": "raw", "window": 4, "threshold": "quantile", "q": 0.99, "sampling": "window"},
    {"features": "raw", "stride": 2, "threshold": 0.6, "normalization": "off"},
]


def make_frame_with_anomalies():
    readings = np.random.default_rng(0).normal(size=(900, 3))
    readings[:, 1] = 2 * readings[:, 0] + readings[:, 1] / 5
    readings[[5, 350], 0] = 30
    readings[[0, 100, 101, 400], 1] = np.nan
    readings[500:, :2] -= 12
    readings[:200, 2] = np.nan
    return pd.DataFrame(readings, columns=["a", "b", "c"])


def concatenate_results(chunks):
    return Results(*map(np.concatenate, zip(*chunks, strict=True)))


def make_small_detector(**params):
    return StreamRRCF(**{"n_trees": 10, "seed": 1, **params})


@pytest.mark.parametrize("params", PARAMS)
def test_single_calls_match_process_many(params):
    frame = make_frame_with_anomalies()
    expected = make_small_detector(**params).process_many(frame)
    assert expected.alarm.any() and np.isfinite(expected.score).all()
    samples = frame.to_dict("records")

    detector = make_small_detector(**params)
    assert_same_results(zip(*map(detector.process_one, samples), strict=True), expected)

    detector = make_small_detector(**params)
    for x, score, is_anomaly in zip(samples, expected.score, expected.is_anomaly, strict=True):
        detector.score_one({"a": 99.0, "other": 1.0})
        assert detector.score_one(dict(reversed(x.items()))) == score
        assert detector.classify(score) == is_anomaly
        detector.learn_one(x)


@pytest.mark.parametrize("params", PARAMS)
def test_copies_continue_exactly_in_any_chunking(params):
    frame, detector, chunks = make_frame_with_anomalies(), make_small_detector(**params), []
    copiers = [
        copy.deepcopy,
        lambda d: pickle.loads(pickle.dumps(d)),
        lambda d: from_bytes(d.to_bytes()),
    ]
    edges = [0, 0, 1, 7, 31, 32, 40, 210, 351, 520, 750, 760, 900]
    for index, start in enumerate(edges[:-1]):
        chunks.append(detector.process_many(frame[start : edges[index + 1]]))
        detector = copiers[index % 3](detector)
    assert_same_results(
        concatenate_results(chunks), make_small_detector(**params).process_many(frame)
    )


@pytest.mark.parametrize("params", PARAMS)
@pytest.mark.filterwarnings("ignore:direction names")
def test_keys_may_appear_and_vanish(params):
    random, detector = np.random.default_rng(0), make_small_detector(**params)
    for step in range(700):
        x = {
            key: random.normal(40 * (step > 300))
            for key in range(step // 20 % 19)
            if random.random() < 0.9
        }
        assert sum(
            contribution.share for contribution in detector.explain_one(x).values()
        ) == pytest.approx(float(bool(x or detector.channels)))
        assert math.isfinite(detector.process_one(x).score)
    assert from_bytes(detector.to_bytes()).score_one(x) == detector.score_one(x)


@pytest.mark.parametrize("features", ["surprise", "stats", "raw"])
@pytest.mark.parametrize("normalization", ["zscore", "range", "off"])
def test_extreme_values_give_finite_scores_and_loadable_state(features, normalization):
    extreme_values = [0, 1, -1, 5e-324, 1e-300, 1e-40, 1e38, -1e300, 1.7e308, np.nan, np.inf]
    random = np.random.default_rng(0)
    readings = np.repeat(
        random.choice(extreme_values, (300, 2)), random.choice([1, 1, 1, 40], 300), axis=0
    )
    detector = make_small_detector(features=features, normalization=normalization, accept_after=20)
    assert np.isfinite(detector.process_many(readings).score).all()
    assert from_bytes(detector.to_bytes()).score_one([1, 2]) == detector.score_one([1, 2])


@pytest.mark.parametrize("features", ["surprise", "stats", "raw"])
@pytest.mark.parametrize("scoring", ["depth", "codisp", "codisp_average"])
@pytest.mark.parametrize("threshold", ["auto", "ksigma", "quantile"])
def test_every_parameter_combination_detects_a_large_spike(features, scoring, threshold):
    readings = np.append(np.random.default_rng(0).normal(size=3000), 40)
    detector = make_small_detector(
        features=features, scoring=scoring, threshold=threshold, n_trees=30
    )
    anomaly_mask = detector.process_many(readings).is_anomaly
    assert anomaly_mask[-1] and anomaly_mask.mean() < 0.1


def test_list_of_dicts_adds_a_channel_at_its_first_row():
    readings = np.random.default_rng(0).normal(size=(300, 2)).tolist()
    samples = [{"b": b, "a": a} if n > 150 else {"b": b} for n, (a, b) in enumerate(readings)]
    looped = map(make_small_detector(features="stats").process_one, samples)
    assert list(
        zip(*make_small_detector(features="stats").process_many(samples), strict=True)
    ) == list(looped)


def test_first_change_of_a_constant_is_detected_without_normalization():
    assert (
        make_small_detector(normalization="off").process_many([5.0] * 500 + [500.0]).is_anomaly[-1]
    )


def test_scoring_and_explaining_change_nothing():
    detector = make_small_detector()
    detector.process_many(make_frame_with_anomalies())
    before = pickle.dumps(detector)
    detector.score_one({"a": 50, "new": 1})
    detector.explain_one({"a": 50, "new": 1})
    assert pickle.dumps(detector) == before


def test_rejected_table_changes_nothing():
    detector = make_small_detector()
    with pytest.raises(ValueError, match="channel 1"):
        detector.process_many([[1, 2]] * 99 + [[1, "x"]])
    assert detector.to_bytes() == make_small_detector().to_bytes()


def test_samples_between_strides_repeat_the_last_score():
    scores = (
        make_small_detector(stride=4)
        .process_many(np.random.default_rng(0).normal(size=403))
        .score[299:]
    )
    assert (scores.reshape(-1, 4) == scores[::4, np.newaxis]).all() and len(set(scores)) > 20


@pytest.mark.parametrize("warm_up", [0, 50, 300])
def test_ready_follows_warm_up(warm_up):
    results = make_small_detector(warm_up=warm_up).process_many(np.arange(400.0) % 7)
    assert results.ready.tolist() == [step >= warm_up for step in range(400)]


@pytest.mark.parametrize(("quiet_period", "alarms"), [(20, [500, 600]), (200, [500])])
def test_incident_has_one_alarm(quiet_period, alarms):
    readings = np.random.default_rng(0).random(700)
    readings[[500, 510, 600]] = 9
    results = StreamRRCF(quiet_period=quiet_period, seed=0).process_many(readings)
    assert results.is_anomaly[[500, 510, 600]].all()
    assert np.flatnonzero(results.alarm).tolist() == alarms


def test_q_or_k_selects_the_rule():
    readings = np.random.default_rng(0).normal(size=4000)
    for rule, option in (("quantile", {"q": 0.95}), ("ksigma", {"k": 1.5})):
        implied = make_small_detector(**option).process_many(readings)
        assert_same_results(
            implied, make_small_detector(threshold=rule, **option).process_many(readings)
        )
        assert 0.02 < implied.is_anomaly.mean() < 0.1


def test_memory_is_bounded():
    detector, readings = make_small_detector(), np.random.default_rng(0).normal(size=(3, 10_000))
    tracemalloc.start()
    sizes = []
    for chunk in readings:
        detector.process_many(chunk)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 20_000


def test_too_many_dimensions_are_rejected_before_any_change():
    detector = make_small_detector(features="raw", window=1000)
    with pytest.raises(ValueError, match="limit of 65"):
        detector.learn_one(np.zeros(66))
    assert detector.n_seen == 0 and detector.channels == ()
