import copy
import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets
from sklearn import ensemble, metrics

from streamrrcf import IsolationForest, StateError, load, thresholds
from streamrrcf.forest.trees import compute_average_depth
from tests.detector_helpers import make_noise

c = compute_average_depth.py_func


def trace_reference_path(trees, root, row):
    """The nodes of a saved tree that a row passes, from the root to its leaf."""
    point = (row - trees["medians"]).astype(np.float32)
    path = [int(root)]
    while trees["left_children"][node := path[-1]] != node:
        goes_right = point[trees["dimensions"][node]] > trees["cuts"][node]
        path.append(int(trees["left_children"][node]) + int(goes_right))
    return path


def test_known_values():
    assert c(256) == pytest.approx(10.24477, abs=5e-6)
    assert c(150) == pytest.approx(9.17566, abs=5e-6)
    assert [c(0), c(1), c(2)] == [0, 0, 1]
    trees = IsolationForest(seed=0).fit(make_noise(150, 2))._trees
    assert trees.convert_to_scores(7.85) == pytest.approx(0.553, abs=5e-4)


def test_expected_depths_of_three_points():
    # The first cut isolates 10 with probability 0.9. The constant channel is never cut.
    rows = [[0, 5], [1, 5], [10, 5]]
    forest = IsolationForest(n_trees=10_000, seed=0).fit(rows)
    assert forest.mean_depths(rows) == pytest.approx([1.9, 2, 1.1], abs=0.01)
    assert forest.score_many(rows) == pytest.approx(2 ** (-forest.mean_depths(rows) / c(3)))


@pytest.mark.parametrize("seed", range(6))
def test_kernels_match_reference(seed):
    random = np.random.default_rng(seed)
    n_rows, n_channels = random.integers(2, 70), random.integers(1, 5)
    adjacent_values = [0, 1, np.nextafter(np.float32(1), 2), 2, 3, 50]
    rows = random.choice(adjacent_values, (n_rows, n_channels))
    forest = IsolationForest(n_trees=7, seed=seed).fit(rows)
    trees, height = forest.get_state()["trees"], np.ceil(np.log2(n_rows))
    depths, credit = np.zeros(n_rows), np.zeros(rows.shape)
    for root in trees["roots"]:
        paths = [trace_reference_path(trees, root, row) for row in rows]
        sizes = Counter(node for path in paths for node in path)
        for index, path in enumerate(paths):
            steps, leaf_rows = len(path) - 1, rows[[other == path for other in paths]]
            assert steps == height or (steps < height and np.ptp(leaf_rows, axis=0).max() < 1e-6)
            depths[index] += (steps + c(len(leaf_rows))) / 7
            for node, child in pairwise(path):
                credit[index, trees["dimensions"][node]] += c(sizes[node]) - 1 - c(sizes[child])
    assert forest.mean_depths(rows) == pytest.approx(depths)
    assert copy.deepcopy(forest)._trees.compute_path_credit(rows, None) == pytest.approx(credit)
    assert credit.sum(axis=1) / 7 == pytest.approx(c(n_rows) - depths)


def test_agrees_with_scikit_learn_on_shuttle():
    samples, labels = zip(*datasets.Shuttle(), strict=True)
    rows = pd.DataFrame(samples).to_numpy()
    streamrrcf_scores = IsolationForest(seed=0).fit(rows).score_many(rows)
    sklearn_scores = -ensemble.IsolationForest(random_state=0).fit(rows).score_samples(rows)
    assert (
        metrics.roc_auc_score(labels, streamrrcf_scores)
        > metrics.roc_auc_score(labels, sklearn_scores) - 0.01
    )
    assert np.abs(streamrrcf_scores - sklearn_scores).mean() < 0.02


@pytest.mark.parametrize("n_trees", [10, 300])  # 16-bit and 32-bit node indices
def test_all_input_forms_give_same_scores(n_trees, tmp_path):
    rows = make_noise(700, 3)
    rows[::9, 1] = np.nan
    frame = pd.DataFrame(rows, columns=["z", "a", "m"])
    forest = IsolationForest(n_trees, seed=1).fit(frame)
    scores = forest.score_many(frame).tolist()
    assert [forest.score_one(row) for row in frame.to_dict("records")] == scores
    assert [forest.score_one(row) for row in rows] == scores
    assert forest.score_many(rows, n_jobs=3).tolist() == scores
    assert forest.score_many(frame[["m", "z", "a"]]).tolist() == scores
    assert forest.fit(frame[["a", "m", "z"]]).score_many(frame).tolist() == scores
    forest.save(tmp_path / "forest")
    assert load(tmp_path / "forest").score_many(frame).tolist() == scores
    assert IsolationForest(n_trees, seed=2).fit(frame).score_many(frame).tolist() != scores


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (-4e12, 1e3)])
def test_scores_are_invariant_to_offset_and_scale(offset, scale):
    rows = make_noise(300, 2)
    transformed = rows * [scale, 1] + [offset, 0]
    expected = IsolationForest(seed=0).fit(rows).score_many(rows)
    assert IsolationForest(seed=0).fit(transformed).score_many(transformed) == pytest.approx(
        expected, abs=2e-3
    )


def test_missing_and_extreme_values():
    rows = make_noise(200, 3) + 100
    rows[:, 2], rows[5, 0], rows[6, 0], rows[7, 0], rows[8, 0] = np.nan, np.inf, 1e300, -1e308, None
    forest = IsolationForest(seed=0).fit(rows)
    scores = forest.score_many(rows)
    assert np.isfinite(scores).all()
    assert set(np.argsort(scores)[-2:]) == {6, 7}
    assert forest.score_one([None, None, None]) < np.median(scores)


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_rows_are_not_flagged(value):
    rows = np.full((300, 2), value)
    forest = IsolationForest(seed=0).fit(rows)
    assert forest.score_many(rows) == pytest.approx(0.5)
    for method in set(thresholds.METHODS) - {"budget", "manual", "custom"}:
        assert not forest.detect(rows, method).is_anomaly.any()
    for method in ("path", "permutation"):
        assert forest.contributions(rows, method=method).mean == {0: 0.5, 1: 0.5}


@pytest.mark.parametrize("channel_count", [2, 50])
@pytest.mark.parametrize("value", [0.0, 0.3])
def test_change_in_constant_channel_is_an_anomaly(channel_count, value):
    rows = make_noise(500, channel_count)
    rows[:, 1] = value
    forest = IsolationForest(seed=0).fit(rows)
    probes = np.zeros((4, channel_count))
    probes[:, 1] = value, np.nextafter(value, 1), 1e9, value - 0.01
    scores = forest.score_many(probes)
    assert scores.tolist() == [forest.score_one(probe) for probe in probes]
    assert scores[1] == pytest.approx(scores[0], abs=1e-6)
    assert scores[2:].min() > 0.9 > forest.score_many(rows).max()
    for method in ("path", "permutation"):
        assert next(iter(forest.contributions(probes, 2, method).mean)) == 1


def test_score_increases_continuously_beyond_training_range():
    rows = make_noise(500, 8)
    forest, probes = IsolationForest(seed=0).fit(rows), np.zeros((5, 8))
    probes[:, 3] = rows[:, 3].max() + np.array([0, 1e-3, 1, 10, 1000])
    scores = forest.score_many(probes)
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
    assert (np.diff(scores) > 0).all()
    assert scores[-1] > 0.9


def test_channel_without_training_values_has_no_range():
    forest = IsolationForest(seed=0).fit({"a": make_noise(100), "b": [None] * 100})
    assert forest.score_one({"a": 0, "b": 1e9}) == forest.score_one({"a": 0, "b": 0})


def test_detect_gives_a_table_and_a_summary():
    rows = make_noise(400, 2)
    rows[[30, 300]] = [[6, 6], [-12, 12]]
    forest = IsolationForest(seed=0).fit(rows)
    assert forest.detect(rows).is_anomaly.sum() == 20
    result = forest.detect(rows, "mad", k=10)
    assert result.threshold == thresholds.from_scores(forest.score_many(rows), "mad", 10)
    table = pd.DataFrame(result.flagged)
    assert table["row"].tolist() == [300, 30]
    assert table["depth"].tolist() == forest.mean_depths(rows[[300, 30]]).tolist()
    assert table["score"].tolist() == forest.score_many(rows[[300, 30]]).tolist()
    summary = result.summary
    assert (summary["method"], summary["n_flagged"], summary["n_rows"]) == ("mad", 2, 400)
    assert summary["score_sd"] == pytest.approx(result.score.std(ddof=1))


@pytest.mark.parametrize("method", ["path", "permutation"])
def test_contributions_name_the_faulty_channel(method):
    normal = pd.DataFrame(make_noise(1000, 4) * [1e3, 1, 1e-3, 1], columns=list("dcba"))
    faulty = normal.copy()
    faulty.loc[10, "b"], faulty.loc[20, "d"] = 8e-3, -8e3
    forest = IsolationForest(seed=0).fit(faulty)
    contributions = forest.contributions(faulty, method=method)
    assert contributions.score.tolist() == sorted(forest.score_many(faulty), reverse=True)[:50]
    assert sum(contributions.shares.values()) == pytest.approx(1)
    assert [next(iter(contributions.of_row(row))) for row in (10, 20)] == ["b", "d"]
    assert list(contributions.mean.values()) == sorted(
        map(np.mean, contributions.shares.values()), reverse=True
    )
    single_row = forest.contributions(faulty[10:11], method=method)
    assert single_row.of_row(0) == pytest.approx(contributions.of_row(10))
    assert forest.contributions(faulty, faulty["b"] > 7e-3, method).of_row(
        10
    ) == contributions.of_row(10)


def test_permutation_matches_reference():
    forest = IsolationForest(seed=0).fit(make_noise(100, 3))
    row, weights = np.array([3.0, -1.5, 0.0]), np.zeros(3)
    for channel in range(3):
        perturbed = np.tile(row, (100, 1))
        perturbed[:, channel] = make_noise(100, 3)[:, channel]
        weights[channel] = abs(forest.score_one(row) - forest.score_many(perturbed).mean())
    contributions = forest.contributions([row], method="permutation", n_draws=10_000)
    assert np.ravel(list(contributions.shares.values())) == pytest.approx(
        weights / weights.sum(), abs=0.01
    )


def test_path_follows_max_trees_and_falls_back_on_ranks():
    rows = make_noise(64, 5)
    rows[0] = 5
    small_forest = IsolationForest(n_trees=3, seed=0).fit(rows).contributions(rows, 0)
    assert (
        IsolationForest(seed=0).fit(rows).contributions(rows, 0, max_trees=3).mean
        == small_forest.mean
    )
    constant_forest = IsolationForest(seed=0).fit(np.full((9, 2), np.nan))
    contributions = constant_forest.contributions([[9, 3], [1, 1], [2, 2], [3, 4]], 0)
    assert contributions.of_row(0) == pytest.approx({0: 0.75, 1: 0.25})


def test_refits_on_the_latest_rows():
    forest = IsolationForest(window_size=200, refit_every=50, seed=0)
    assert (forest.score_one(3.0), forest.is_fitted) == (0, False)
    forest.fit(make_noise(500))
    before = forest.score_one(20.0)
    forest.learn_many(make_noise(49) + 20)
    assert forest.score_one(20.0) == before > 0.65
    forest.learn_one(20.0)
    assert forest.score_one(20.0) < before
    forest.learn_many(make_noise(150) + 20)
    assert forest.score_one(20.0) < 0.5 < 0.65 < forest.score_one(0.0)


@pytest.mark.parametrize("seed", [0, None])
def test_learn_many_and_copies_match_learn_one(seed, tmp_path):
    rows = pd.DataFrame(make_noise(400, 2), columns=["b", "a"])
    rows.loc[:99, "a"] = np.nan
    looped = IsolationForest(10, 32, window_size=90, refit_every=25, seed=seed)
    chunked = copy.deepcopy(looped)
    for start, end in [(0, 1), (1, 3), (3, 100), (100, 100), (100, 103), (103, 400)]:
        chunk = rows[start:end].dropna(axis=1)
        for row in chunk.to_dict("records"):
            looped.learn_one(row)
        chunked.learn_many(chunk)
        chunked.save(tmp_path / "forest")
        chunked = pickle.loads(pickle.dumps(load(tmp_path / "forest")))
        assert chunked.score_one({"a": 1, "b": 2}) == looped.score_one({"a": 1, "b": 2})
    assert looped.score_one({"a": 9, "b": 0}) > looped.score_one({"a": 0, "b": 0}) + 0.05


def test_new_channel_contributes_nothing_before_refit():
    forest = IsolationForest(seed=0).fit({"a": make_noise(50)})
    forest.learn_one({"a": 0, "b": 1})
    for method in ("path", "permutation"):
        assert forest.contributions({"a": [5], "b": [5]}, method=method).mean == {"a": 1, "b": 0}


def test_river_checks(monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    checks.check_estimator(IsolationForest(n_trees=10, seed=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: IsolationForest(n_trees=0), "n_trees must be"),
        (lambda f: IsolationForest(tree_size=1), "tree_size must be"),
        (lambda f: IsolationForest(10_000, 65_536), r"n_trees \* tree_size"),
        (lambda f: IsolationForest(window_size=10**9), "window_size must be"),
        (lambda f: IsolationForest(refit_every=0), "refit_every must be"),
        (lambda f: IsolationForest().score_many([1, 2]), "not fitted"),
        (lambda f: IsolationForest().detect([1, 2]), "not fitted"),
        (lambda f: IsolationForest().contributions([1, 2]), "not fitted"),
        (lambda f: f.fit([[1, 2]]), "2 or more rows, not 1"),
        (lambda f: f.fit({"a": [1, 2], "kind": ["x", "y"]}), "channel 'kind' needs a number"),
        (lambda f: f.learn_one({"a": "x"}), "channel 'a' needs a number"),
        (lambda f: f.score_many(make_noise(5, 3)), "expected 2 channels but got 3"),
        (lambda f: f.score_many({"a": [1]}), r"missing: \['b'\]"),
        (lambda f: f.score_many({"a": [1], "b": [1], "c": [1]}), r"unknown: \['c'\]"),
        (lambda f: f.score_many(make_noise(5, 2), n_jobs=0), "n_jobs must be"),
        (lambda f: f.detect([]), "no rows"),
        (lambda f: f.detect(make_noise(5, 2), "best"), "not 'best'"),
        (lambda f: f.contributions(make_noise(5, 2), 5), "from 0 to 4"),
        (lambda f: f.contributions(make_noise(5, 2), [True]), "a flag for each row"),
        (lambda f: f.contributions(make_noise(5, 2), []), "selects no row"),
        (lambda f: f.contributions(make_noise(5, 2), method="shap"), "not 'shap'"),
        (lambda f: f.contributions(make_noise(5, 2), 1).of_row(2), "row 2 is not among"),
    ],
)
def test_invalid_input_names_cause_and_preserves_state(call, message):
    forest = IsolationForest(5, window_size=8, seed=0).fit(
        {"a": make_noise(20), "b": make_noise(20, seed=1)}
    )
    before = pickle.dumps(forest)
    with pytest.raises(ValueError, match=message):
        call(forest)
    assert pickle.dumps(forest) == before


@pytest.mark.parametrize(
    ("field", "corrupt"),
    [
        ("roots", lambda roots: roots + 10**6),
        ("dimensions", lambda dimensions: dimensions + 1),
        ("left_children", lambda children: children + 1),
        ("left_children", lambda children: np.uint32(np.arange(len(children)) == 0)),
        ("cuts", lambda cuts: -cuts),
        ("medians", lambda medians: np.zeros(3)),
        ("typical", lambda rows: rows[:0]),
        ("extremes", lambda extremes: extremes[::-1]),
        ("size", lambda size: 1),
    ],
)
def test_corrupt_state_is_rejected(field, corrupt):
    state = IsolationForest(5, seed=0).fit(make_noise(50, 2)).__getstate__()
    trees = state["learned"]["trees"]
    trees[field] = corrupt(trees[field])
    with pytest.raises(StateError, match=field):
        IsolationForest().__setstate__(state)
