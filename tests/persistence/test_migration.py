"""Format 1. The files in `v1_features` were saved by release 0.1.0 during a fault."""

import json

import numpy as np
import pytest

from scripts.generate_state_fixtures import FIXTURE_DIRECTORY, generate_rows, score_rows
from streamrrcf import load
from streamrrcf.loading import from_bytes

DIRECTORY = FIXTURE_DIRECTORY / "v1_features"
RECORDED = json.loads((DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("features", ["stats", "raw"])
def test_window_features_give_the_scores_of_release_0_1_0(features):
    expected, migrated = RECORDED["expected"][features], load(DIRECTORY / f"{features}.npz")
    untrained = migrated.clone()
    untrained.process_many(generate_rows()[0])
    for detector in from_bytes(migrated.to_bytes()), migrated, untrained:
        actual = score_rows(detector, RECORDED["rows"])
        assert actual["scores"] == pytest.approx(expected["scores"], rel=1e-4)
        assert actual["flags"] == expected["flags"]


def test_default_features_are_ready_and_continue_the_open_incident():
    detector = load(FIXTURE_DIRECTORY / "v1" / "StreamRRCF.npz")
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
