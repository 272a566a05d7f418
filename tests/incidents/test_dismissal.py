"""Dismissal and maintenance."""

import numpy as np
import pandas as pd
import pytest

from streamrrcf import RobustRandomCutForest, WindowedDetector
from streamrrcf.loading import from_bytes
from tests.detector_helpers import assert_same_results, list_alarms, make_detector, make_noise


def run_excursion(detector, size, length, channel=0, seed=0):
    readings = make_noise(700 + 37 * (seed % 5), 2, seed=seed)
    readings[300 : 300 + length, channel] += size
    return detector.process_many(readings)


def create_dismissing_detector(length, seed, **params):
    detector = make_detector(**params)
    detector.process_many(make_noise(1500, 2, seed=100 + seed))
    results = run_excursion(detector, 12, length, seed=200 + seed)
    detector.dismiss_incident(int(results.incident_id[300]))
    return from_bytes(detector.to_bytes())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("length", [1, 60])
def test_only_a_similar_excursion_is_suppressed(length, seed):
    detector = create_dismissing_detector(length, seed)
    detector.process_many(make_noise(10_000, 2, seed=300 + seed))  # longer than the history
    for repeat in range(3):
        assert (
            not run_excursion(detector, 12, length, seed=repeat + 10 * seed)
            .is_anomaly[290:400]
            .any()
        )
    for size, run_length, channel in (
        (30, length, 0),
        (-12, length, 0),
        (12, length, 1),
        (12, 200, 0),
    ):
        results = run_excursion(detector.clone(include_attributes=True), size, run_length, channel)
        assert results.alarm[300:500].any()


@pytest.mark.parametrize("seed", range(4))
def test_dismissed_excursion_does_not_alarm_in_a_correlated_channel(seed):
    flow, noise = make_noise(2, 4000, seed=seed)
    table = {"flow": flow + noise / 20, "pressure": flow}
    # The noise has an occasional false alarm of its own, with or without the excursions.
    control_alarms = make_detector().process_many(pd.DataFrame(table)).alarm[2400:]
    for start in 2000, 2700, 3610:
        table["flow"][start : start + 3] -= 10
    frame, detector = pd.DataFrame(table), make_detector()
    detector.dismiss_incident(int(detector.process_many(frame[:2400]).incident_id[2000]))
    results = detector.process_many(frame[2400:])
    assert not results.is_anomaly[300:350].any() and not results.is_anomaly[1210:1260].any()
    assert not (results.alarm & ~control_alarms).any()


def test_dismissal_applies_to_window_features():
    detector = create_dismissing_detector(1, 0, features="stats")
    assert not run_excursion(detector, 12, 1).is_anomaly[300:320].any()
    assert run_excursion(detector, 40, 1).is_anomaly[300]


@pytest.mark.parametrize("accept_after", [256, None])
def test_dismissing_an_open_shift_makes_it_normal_at_once(accept_after):
    readings, detector = make_noise(3000), make_detector(accept_after=accept_after)
    readings[1500:] += 15
    readings[2900] += 40
    [incident] = detector.process_many(readings[:1550]).incidents
    assert detector.dismiss_incident(incident.id) == incident._replace(is_open=False)
    assert detector.get_incidents() == [incident._replace(is_open=False)]
    assert list_alarms(detector.process_many(readings[1550:])) == [2900 - 1550]


@pytest.mark.parametrize("incident_id", [0, -1, "0"])
def test_unknown_id_is_an_error(incident_id):
    with pytest.raises(ValueError, match="incident id"):
        make_detector().dismiss_incident(incident_id)


@pytest.mark.parametrize("features", ["surprise", "stats"])
def test_maintenance_is_never_learned_and_opens_no_incident(features):
    readings, seconds = make_noise(2500), 60.0 * np.arange(2500)
    skip = (seconds >= 60 * 1000) & (seconds < 60 * 1600)
    readings[skip], readings[1300:1400] = 40 + readings[skip], np.nan
    readings[1600:2000] -= 15  # a change that is accepted
    readings[2400] = 40
    detector = make_detector(features=features)
    results = detector.process_many(readings, t=seconds, skip=skip)
    assert not results.is_anomaly[skip].any() and results.is_anomaly[2400]
    assert not any(1000 <= incident.start < 1600 for incident in results.incidents)

    reference = make_detector(features=features)
    for reading, t, is_skipped in zip(readings, seconds, skip, strict=True):
        reference.skip_one(-7 * reading, t) if is_skipped else reference.learn_one(reading, t)
    assert (reference.n_seen, reference.last_time) == (2500, seconds[-1])
    probe = make_noise(200, seed=1)
    assert_same_results(detector.process_many(probe), reference.process_many(probe))


def test_windowed_detector_never_learns_maintenance():
    models = [WindowedDetector(RobustRandomCutForest(8, seed=0)) for _ in range(2)]
    for index, reading in enumerate(make_noise(300)):
        if index == 200:
            models[0].skip_one(1e6)
            models[0].settle_skipped(lasting=True)
        for model in models:
            model.learn_one(reading)
    assert models[0].score_one(1e6) == models[1].score_one(1e6)
