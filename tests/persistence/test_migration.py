"""Earlier formats. Releases 0.1.0 and 0.2.0 saved `v1_features` and `v2_features` in a fault."""

import io
import json

import numpy as np
import pytest

from scripts.generate_state_fixtures import FIXTURE_DIRECTORY, generate_rows, score_rows
from streamrrcf import load
from streamrrcf.core.calibration import SCORE_FLOOR
from streamrrcf.features.surprise.table import BIN_OFFSETS, FEATURE_COUNT, INDEX
from streamrrcf.loading import from_bytes
from streamrrcf.migrations import surprise
from streamrrcf.migrations.surprise_records import read_version_2
from tests.persistence.test_state_corruption import build_archive, encode_array, read_members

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


def test_format_2_windowed_detector_ranks_the_fault_highest():
    detector = load_version_2("windowed_surprise")  # saved with accept_jumps=False
    assert detector.n_seen == 500
    scores = []
    for row, t in zip(V2_RECORDED["rows"][:50], V2_RECORDED["times"], strict=False):
        scores.append(detector.score_one(row, t))
        detector.learn_one(row, t)
    assert min(scores[:3]) > max(scores[30:])


def read_document(path):
    members = read_members(path.read_bytes())
    return members, json.loads(members["state.json"])


@pytest.mark.parametrize("is_omitted", [False, True])
def test_daily_job_is_carried_over_if_the_history_lacks_it(is_omitted, monkeypatch):
    rows, times = np.array(V2_RECORDED["rows"]), V2_RECORDED["times"]

    def read_without_job(encoder, count):
        return read_version_2(encoder, count)[0], list(rows[70:160].T)

    monkeypatch.setattr(surprise, "read_version_2", read_without_job)
    detector = load_version_2("surprise")
    if is_omitted:
        rows[160:164, 0] = 20  # the second run of the job
    alarms = np.flatnonzero(detector.process_many(rows, t=times).alarm)
    assert [160 < alarm <= 164 for alarm in alarms] == [True] * is_omitted


def test_seasonal_profile_is_carried_over_if_the_history_lacks_it(monkeypatch):
    def read_short_history(encoder, count):
        channels, histories = read_version_2(encoder, count)
        return channels, [history[:20] for history in histories]

    def get_daily_bins():
        bins = load_version_2("surprise")._snapshot.frontend.encoder.features.channels["bins"]
        return bins[:, BIN_OFFSETS[INDEX.daily_residual] : BIN_OFFSETS[INDEX.daily_residual + 1]]

    replayed = get_daily_bins()
    monkeypatch.setattr(surprise, "read_version_2", read_short_history)
    carried = get_daily_bins()
    assert (carried["count"] >= 3).all()
    assert np.median(abs(carried["center"] - replayed["center"]) / replayed["scale"]) < 0.5
    assert np.median(carried["scale"] / replayed["scale"]) == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("has_time", [False, True])
def test_histories_of_other_lengths_and_rates_keep_their_times(has_time):
    channels = np.rec.fromarrays([[1.0, 3.001], [100.0, 98.0]], names="interval,last_time")
    histories = [np.array([1.0, 2.0]), np.array([5.0, 6.0, 7.0])]
    times, rows = surprise._align_histories(channels, histories, {"has_time": has_time})
    readings = [
        {time: value for time, value in zip(times, column, strict=True) if not np.isnan(value)}
        for column in rows.T
    ]
    assert readings == [{100: 1, 99: 2}, {98: 5, 95: 6, 92: 7}]
    assert has_time or (np.diff(times) == 1).all()


@pytest.mark.parametrize("name", ["surprise", "windowed_surprise"])
def test_filter_gets_the_scores_of_the_present_features(name):
    members, document = read_document(V2_DIRECTORY / f"{name}.npz")
    outer = read_document(FIXTURE_DIRECTORY / "v2" / "KSigmaFilter.npz")[1]["state"]
    groups = dict(outer["detector"][1]["dict"])
    dict(groups["learned"]["dict"])["threshold"]["dict"][1] = [
        "scores",
        {"array": len(members) - 1},
    ]
    members[f"{len(members) - 1}.npy"] = encode_array(np.full(50, 1e3))
    groups["parameters"]["dict"][0] = ["detector", document["state"]]
    detector = from_bytes(
        build_archive(members | {"state.json": json.dumps(document | {"state": outer})})
    )
    threshold, scores = detector.threshold, score_rows(detector, V2_RECORDED["rows"][:40])["scores"]
    assert 0 < threshold < max(scores)


def test_old_scores_leave_the_threshold():
    members, document = read_document(FIXTURE_DIRECTORY / "v2" / "StreamRRCF.npz")
    groups = dict(document["state"]["detector"][1]["dict"])
    name = "{array}.npy".format(
        **dict(dict(groups["learned"]["dict"])["threshold"]["dict"])["scores"]
    )
    changed = encode_array(np.ones_like(np.load(io.BytesIO(members[name]))))
    expected = from_bytes(build_archive(members)).process_one([20, 5])
    assert from_bytes(build_archive(members | {name: changed})).process_one([20, 5]) == expected
    assert expected.threshold == SCORE_FLOOR


@pytest.mark.parametrize("path", [DIRECTORY, V2_DIRECTORY], ids=["v1", "v2"])
def test_wrapped_forest_holds_points_like_the_next_ones(path):
    detector = load(path / "windowed_surprise.npz")
    points = detector.detector.get_state()["trees"]["points"]
    assert points.shape[1] == FEATURE_COUNT and len(points) >= detector.detector.tree_size
    assert 0 < np.median(points.max(axis=1)) < 2  # a size of 1 is a feature's median peak
