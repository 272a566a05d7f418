import copy
import itertools
import pickle
import sys
import threading
import warnings

import numpy as np
import pytest

from streamrrcf import RobustRandomCutForest
from streamrrcf.forest import model as forest_model
from streamrrcf.forest.construction import build_forest
from streamrrcf.forest.serialization import get_forest_state, load_forest_state
from streamrrcf.persistence.state_reader import StateReader
from tests.forest.reference_forest import compute_forest_score, read_trees

SCORINGS = ("codisp", "codisp_average", "depth")


def make_edge_case_points(rng, count, dimensions):
    """Duplicates, adjacent floats, the smallest floats and huge ones."""
    one = np.float32(1)
    values = [0, 1e-45, -1e-45, one, np.nextafter(one, 2 * one), np.nextafter(one, -one), 3, 1e300]
    points = rng.choice(np.array(values, float), (count, dimensions))
    is_ordinary = rng.random(count) < 0.3
    points[is_ordinary] = rng.normal(size=(is_ordinary.sum(), dimensions))
    return points[rng.integers(count // 3, size=count)]


@pytest.mark.parametrize("tree_size", [2, 3, 7, 24])
@pytest.mark.parametrize("dimensions", [1, 2, 17])
@pytest.mark.parametrize("sampling", ["window", "decay"])
def test_invariants_hold_after_every_update(tree_size, dimensions, sampling):
    rng = np.random.default_rng([tree_size, dimensions])
    decay = 0.5 / tree_size
    model = RobustRandomCutForest(2, tree_size, sampling=sampling, time_decay=decay, seed=1)
    for count, point in enumerate(make_edge_case_points(rng, 150, dimensions), start=1):
        assert np.isfinite(model.score_one(point))
        model.learn_one(point)
        assert [len(root.points) for root in read_trees(model)] == [min(count, tree_size)] * 2


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("dimensions", [1, 3, 11, 16, 35])
def test_score_matches_reference(scoring, dimensions):
    rng = np.random.default_rng(dimensions)
    points = rng.normal(size=(60, dimensions)).round(1)[rng.integers(60, size=150)]
    model = RobustRandomCutForest(3, 20, scoring, seed=0)
    model.learn_one(points[0])
    for point in points:
        assert model.score_one(point) == pytest.approx(compute_forest_score(model, point), rel=1e-4)
        model.learn_one(point)


@pytest.mark.parametrize(
    ("scoring", "expected"), [("codisp", (1.1, 1.0, 1.9)), ("codisp_average", (0.875, 0.75, 1.875))]
)
def test_known_scores_are_independent_of_order_and_eviction(scoring, expected):
    for x, score in zip((0, 1, 10), expected, strict=True):
        for others in itertools.permutations({0, 1, 10} - {x}):
            for evicted in ([], [4]):
                model = RobustRandomCutForest(4000, 2, scoring, "window", seed=0)
                model.learn_many([*evicted, *others])
                assert model.score_one(x) == pytest.approx(score, abs=0.02)


def test_codisp_matches_rrcf_package():
    with warnings.catch_warnings(action="ignore"):
        rrcf = pytest.importorskip("rrcf")
    rng = np.random.default_rng(0)
    points = rng.standard_t(3, size=(600, 3)) * [1, 5, 0.2]
    n_trees, size = 1000, 24
    model = RobustRandomCutForest(n_trees, size, sampling="window", seed=0)
    model.learn_many(points)
    for probe in ([0, 0, 0], [2, -4, 0.1], [15, 3, 0]):
        window = np.vstack((points[-size:], probe))
        rrcf_scores = [rrcf.RCTree(window, random_state=s).codisp(size) for s in range(n_trees)]
        error = np.std(rrcf_scores) * np.sqrt(2 / n_trees)
        assert model.score_one(probe) == pytest.approx(np.mean(rrcf_scores), abs=4 * error)


def get_member_values(model):
    return np.concatenate([root.points[:, 0] for root in read_trees(model)])


def test_window_sampling_retains_last_points():
    model = RobustRandomCutForest(3, 16, sampling="window", seed=0)
    model.learn_many(np.arange(100))
    assert sorted(get_member_values(model)) == sorted(list(range(84, 100)) * 3)


@pytest.mark.parametrize(("time_decay", "mean_age"), [(0, 1000), (1 / 200, 200), (1, 8)])
def test_time_decay_sets_mean_age(time_decay, mean_age):
    model = RobustRandomCutForest(200, 16, time_decay=time_decay, seed=0)
    model.learn_many(np.arange(2000))
    assert np.mean(1999.5 - get_member_values(model)) == pytest.approx(mean_age, rel=0.08)


def test_trees_sample_independently():
    model = RobustRandomCutForest(2, 64, time_decay=0, seed=0)
    model.learn_many(np.arange(6400))
    assert len(set(get_member_values(model))) > 120


@pytest.mark.parametrize("n_trees", [3, 700])  # 16-bit and 32-bit indices
@pytest.mark.parametrize("split", [0, 3, 40, 150])
def test_pickled_forest_continues_identically(n_trees, split):
    points = make_edge_case_points(np.random.default_rng(0), 220, 3)
    model = RobustRandomCutForest(n_trees, 64, time_decay=0.01)
    model.learn_many(points[:split])
    restored = pickle.loads(pickle.dumps(model))
    for point in points[split:]:
        assert restored.score_one(point) == model.score_one(point)
        model.learn_one(point)
        restored.learn_one(point)
    if n_trees < 10:
        read_trees(restored)


def test_score_many_matches_score_one_and_preserves_state():
    points = np.random.default_rng(0).normal(size=(300, 4))
    model = RobustRandomCutForest(10, 32, seed=0)
    model.learn_many(points)
    before = pickle.dumps(model)
    one_by_one = [model.score_one(point) for point in points]
    assert model.score_many(points).tolist() == one_by_one
    assert model.score_many(points, n_jobs=3).tolist() == one_by_one
    assert pickle.dumps(model) == before


def test_origin_preserves_precision_and_ignores_outliers():
    noise = np.random.default_rng(0).normal(size=300)
    for start, offset in (([], 1e9), ([1e30], 0), ([-1e12] * 6, 0)):
        model = RobustRandomCutForest(30, 64, sampling="window", seed=0)
        model.learn_many([*start, *(noise + offset)])
        assert model.score_one(offset + 8) > 5 * model.score_one(offset)


def test_missing_and_new_channels():
    model = RobustRandomCutForest(20, 32, seed=0)
    for step in range(40):
        model.learn_one({"a": step % 7, "b": step % 5})
    for missing in ({"a": 1}, {"a": 1, "b": None}, {"a": 1, "b": np.inf}, {"b": np.nan, "a": 1}):
        assert model.score_one(missing) == model.score_one({"a": 1, "b": 4})
    baseline = model.score_one({"a": 3, "b": 2})
    model.learn_one({"a": 3, "b": 2, "c": 1000})
    read_trees(model)
    assert model.score_one({"a": 3, "b": 2, "c": 1000}) <= 2 * baseline
    assert model.score_one({"a": 3, "b": 2, "c": 2000}) > 25


def test_invalid_input_preserves_state():
    model = RobustRandomCutForest(3, 8, seed=0)
    model.learn_one({"a": 1, "b": 2})
    before = copy.deepcopy(model)
    for invalid, message in (
        ({"a": 1, "b": "2", "c": 3}, "'b'"),
        ([1], "'b'"),
        ([1, 2, 3], "2 channels"),
    ):
        with pytest.raises(ValueError, match=message):
            model.learn_one(invalid)
    with pytest.raises(ValueError, match="limit of 65,535"):
        model.learn_one(dict.fromkeys(range(70_000), 0.0))
    assert pickle.dumps(model) == pickle.dumps(before)


@pytest.mark.parametrize(
    "invalid",
    [
        {"n_trees": 0},
        {"n_trees": 2.5},
        {"tree_size": 10**9},
        {"n_trees": 10_000, "tree_size": 60_000},
        {"scoring": "mass"},
        {"sampling": None},
        {"time_decay": float("nan")},
        {"seed": -1},
    ],
)
def test_invalid_parameter_is_named(invalid):
    with pytest.raises(ValueError, match=f"{next(iter(invalid))}.* must be"):
        RobustRandomCutForest(**invalid)


def test_learn_many_matches_learn_one():
    points = make_edge_case_points(np.random.default_rng(0), 5000, 3)
    batched, looped = (RobustRandomCutForest(5, 40, seed=0) for _ in range(2))
    batched.learn_many(points)
    for point in points:
        looped.learn_one(point)
    assert batched.to_bytes() == looped.to_bytes()


def test_clone_with_attributes_is_an_independent_exact_copy():
    points = np.random.default_rng(0).normal(size=(200, 3))
    model = RobustRandomCutForest(5, 32)
    model.learn_many(points[:100])
    clone, before = model.clone(include_attributes=True), model.to_bytes()
    clone.learn_many(points[100:])
    assert model.to_bytes() == before
    model.learn_many(points[100:])
    assert model.to_bytes() == clone.to_bytes()


def test_scoring_during_learning_returns_single_threaded_scores():
    samples = [{"a": a, "b": b} for a, b in np.random.default_rng(0).normal(size=(3000, 2))]
    probe = {"a": 0.5, "b": 3.0}
    expected, model = (RobustRandomCutForest(8, 64, seed=0) for _ in range(2))
    expected_scores = {0.0}
    for sample in samples:
        expected.learn_one(sample)
        expected_scores.add(expected.score_one(probe))
    thread = threading.Thread(target=lambda: [model.learn_one(sample) for sample in samples])
    scores, interval = set(), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        thread.start()
        while not scores or thread.is_alive():
            scores |= {model.score_one(probe), *model.score_many([probe] * 2)}
    finally:
        thread.join()
        sys.setswitchinterval(interval)
    assert scores <= expected_scores
    assert model.to_bytes() == expected.to_bytes()


def test_interrupt_at_any_line_leaves_a_whole_number_of_samples():
    points = np.random.default_rng(0).normal(size=(12, 2))
    expected = RobustRandomCutForest(3, 16, seed=0)
    expected_scores = [0.0]
    for point in points:
        expected.learn_one(point)
        expected_scores.append(expected.score_one([9, 9]))

    def interrupt(frame, event, argument):
        nonlocal remaining_lines
        if "streamrrcf" not in frame.f_globals.get("__name__", ""):
            return None
        remaining_lines -= 1
        if remaining_lines == 0:
            raise KeyboardInterrupt
        return interrupt

    RobustRandomCutForest(3, 16).learn_many(points)  # compile before tracing
    for line_count in itertools.count(1):
        model, remaining_lines = RobustRandomCutForest(3, 16, seed=0), line_count
        previous_trace = sys.gettrace()
        sys.settrace(interrupt)
        try:
            model.learn_many(points)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(previous_trace)
        model = pickle.loads(pickle.dumps(model))
        model.learn_many(points[expected_scores.index(model.score_one([9, 9])) :])
        assert model.to_bytes() == expected.to_bytes()
    assert line_count > 50


@pytest.mark.parametrize("dimensions", [2, 14, 20])
def test_compact_forest_matches_float32_forest_on_truncated_points(dimensions):
    points = make_edge_case_points(np.random.default_rng(0), 300, dimensions).clip(-1e30, 1e30)
    truncated = (points.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
    expected = RobustRandomCutForest(20, 24, "depth", time_decay=0.01, seed=0)

    def create_compact_forest():
        return forest_model.create_forest(20, 24, "depth", 0.01, 0, is_compact=True)

    forest = forest_model.add_dimensions(create_compact_forest(), points[0])
    for index, point in enumerate(points):
        assert forest_model.score_point(forest, point) == expected.score_one(truncated[index])
        expected.learn_one(truncated[index])
        if not forest_model.has_capacity(forest):
            forest = forest_model.grow_capacity(forest)
        assert forest_model.insert_point(forest, point)
        if index % 100 == 10:
            reader = StateReader(get_forest_state(forest))
            forest = load_forest_state(create_compact_forest(), reader)
    read_trees(forest)
    assert forest.rows.itemsize == 2


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("dimensions", [1, 16, 35])
def test_score_many_matches_score_one_on_edge_cases(scoring, dimensions):
    points = make_edge_case_points(np.random.default_rng(0), 300, dimensions)
    model = RobustRandomCutForest(19, 24, scoring, seed=0)
    assert not model.score_many(points).any()
    model.learn_many(points[:200])
    assert model.score_many(points).tolist() == [model.score_one(point) for point in points]


def test_built_forest_is_distributed_like_inserted_forest():
    rng = np.random.default_rng(0)
    points = np.vstack((rng.standard_t(3, size=(20, 3)) * [1, 5, 0.2], [[0.0] * 3, [-0.0] * 3]))
    inserted = RobustRandomCutForest(2000, 22, "depth", seed=0)
    inserted.learn_many(points)
    empty = forest_model.create_forest(2000, 22, "depth", 0, 1)
    built = build_forest(empty, points, np.tile(np.arange(22), (2000, 1)), 22)
    read_trees(built)
    for probe in (*points, *rng.normal(size=(10, 3)) * 3):
        expected = inserted.score_one(probe)
        assert forest_model.score_point(built, probe) == pytest.approx(expected, abs=0.015)


def test_memory_of_young_forest_is_small():
    model = RobustRandomCutForest(32, 128, seed=0)
    model.learn_many(np.random.default_rng(0).normal(size=(3, 14)))
    assert model.nbytes < 25_000
