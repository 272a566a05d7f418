"""Earlier formats. Releases 0.1.0 and 0.2.0 saved `v1_features` and `v2_features` in a fault."""

import json

import numpy as np
import pytest

from scripts.generate_state_fixtures import FIXTURE_DIRECTORY, generate_rows, score_rows
from streamrrcf import load
from streamrrcf.loading import from_bytes

DIRECTORY = FIXTURE_DIRECTORY / "v1_features"
RECORDED = json.loads((DIRECTORY / "expected.json").read_text())
V2_DIRECTORY = FIXTURE_DIRECTORY / "v2_features"
V2_RECORDED = json.loads((V2_DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("features", ["stats", "raw"])
def test_window_features_give_the_scores_of_release_0_1_0(features):
    expected, migrated = RECORDED["expected"][features], load(DIRECTORY / f"{features}.npz")
    untrained = migrated.clone()
    untrained.process_many(generate_rows()[0])
    for detector in from_bytes(migrated.to_bytes()), migrated, untrained:
        actual = score_rows(detector, RECORDED["rows"])
        assert actual["scores"] == pytest.approx(expected["scores"], rel=1e-4)
        assert actual["flags"] == expected["flags"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_default_features_are_ready_and_continue_the_open_incident(version):
    detector = load(FIXTURE_DIRECTORY / version / "StreamRRCF.npz")
    assert (detector.n_seen, detector.channels, detector.n_trees) == (400, (0, 1), 4)
    rows = np.vstack(
        (RECORDED["rows"], np.random.default_rng(1).normal([20, 5], [1, 0.2], (500, 2)))
    )
    rows[150, 1] += 3
    results = from_bytes(detector.to_bytes()).process_many(rows)
    assert results.ready.all() and results.is_anomaly[:3].all()
    assert np.flatnonzero(results.alarm).tolist() == [150]


def test_windowed_default_features_rank_the_fault_highest():
    scores = score_rows(load(DIRECTORY / "windowed_surprise.npz"), RECORDED["rows"])["scores"]
    assert min(scores[:3]) > max(scores[30:])


def load_version_2(name):
    """Return the detector after a conversion and a save in the present format."""
    return from_bytes(load(V2_DIRECTORY / f"{name}.npz").to_bytes())


@pytest.mark.parametrize("features", ["surprise", "stats", "raw"])
def test_format_2_keeps_counts_times_and_incidents(features):
    detector = load_version_2(features)
    assert (detector.n_seen, detector.channels) == (V2_RECORDED["sample_count"], (0, 1))
    assert detector.is_ready and detector.last_time == V2_RECORDED["times"][0] - 900
    incidents = detector.get_incidents()
    assert json.loads(json.dumps(incidents)) == V2_RECORDED["incidents"][features]
    assert [incident.is_open for incident in incidents[-2:]] == [False, True]


@pytest.mark.parametrize("features", ["stats", "raw"])
def test_window_features_give_the_scores_of_release_0_2_0(features):
    results = load_version_2(features).process_many(V2_RECORDED["rows"], t=V2_RECORDED["times"])
    assert results.score == pytest.approx(V2_RECORDED["expected"][features]["scores"], rel=1e-4)
    assert results.is_anomaly.tolist() == V2_RECORDED["expected"][features]["flags"]


def test_format_2_keeps_the_open_incident_and_the_daily_job():
    results = load_version_2("surprise").process_many(V2_RECORDED["rows"], t=V2_RECORDED["times"])
    assert results.incident_id[:3].tolist() == [V2_RECORDED["incidents"]["surprise"][-1][0]] * 3
    assert not results.alarm.any()  # the rows hold two runs of the job


@pytest.mark.parametrize(("size", "is_alarm"), [(14, False), (-14, True)])
def test_format_2_keeps_the_dismissal(size, is_alarm):
    rows = np.array(V2_RECORDED["rows"])
    rows[110, 0] += size  # a spike of +14 in this channel was dismissed
    results = load_version_2("surprise").process_many(rows, t=V2_RECORDED["times"])
    assert results.alarm[110] == is_alarm


def test_format_2_windowed_detector_keeps_its_acceptance_setting():
    detector = load_version_2("windowed_surprise")  # saved with accept_jumps=False
    assert (detector.n_seen, detector.config.accept_after) == (500, None)
    scores = []
    for row, t in zip(V2_RECORDED["rows"][:50], V2_RECORDED["times"], strict=False):
        scores.append(detector.score_one(row, t))
        detector.learn_one(row, t)
    assert min(scores[:3]) > max(scores[30:])
