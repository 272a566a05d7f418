import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from streamrrcf.thresholds import METHODS, from_scores

SCORES = [0.50, 0.51, 0.52, 0.53, 0.54, 0.55, 0.56, 0.57, 0.58, 0.90]
WITH_DEFAULTS = [method for method in METHODS if method not in ("budget", "manual", "custom")]


@pytest.mark.parametrize(
    ("method", "expected", "tolerance"),
    [
        ("contamination", 0.756, 1e-12),
        ("quantile", 0.756, 1e-12),
        ("iqr", 0.635, 1e-12),
        ("zscore", 0.80947, 5e-6),
        ("ksigma", 0.92620, 1e-5),
        ("mad", 0.656195, 1e-12),
        ("mtt", 0.62216, 5e-6),
        ("kde_weighted", 0.900, 0.002),
        ("max", 0.9, 0),
        ("mean", 0.576, 1e-12),
        ("median", 0.545, 1e-12),
    ],
)
def test_known_values(method, expected, tolerance):
    for scores in (SCORES, np.array(SCORES)[::-1], pd.Series(SCORES, index=range(5, 15))):
        threshold = from_scores(scores, method)
        assert type(threshold) is float
        assert threshold == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("method", "name", "value", "expected"),
    [
        ("ksigma", "k", 0, 0.576),
        ("contamination", "fraction", 0, 0.9),
        ("quantile", "q", 0.5, 0.545),
        ("max", "k", 2, 1.8),
        ("mean", "k", 2, 1.152),
        ("median", "k", 2, 1.09),
        ("iqr", "k", 3, 0.7025),
        ("mad", "k", 1, 0.582065),
        ("manual", "value", 0.7, 0.7),
        ("custom", "function", np.min, 0.5),
    ],
)
def test_first_option_by_name_or_position(method, name, value, expected):
    assert from_scores(SCORES, method, value) == pytest.approx(expected)
    assert from_scores(SCORES, method, **{name: value}) == pytest.approx(expected)


def test_number_or_function_is_accepted_as_method():
    scores = np.array([3.0, 1.0, 2.0])
    assert from_scores([], 0.7) == 0.7
    assert from_scores(scores, lambda values: values.sort() or values[1]) == 2
    assert scores.tolist() == [3, 1, 2]


@pytest.mark.parametrize("method", WITH_DEFAULTS)
def test_equal_scores_are_never_flagged(method):
    for value in (0.0, 0.1, 0.7, 1 / 3, 1e-200, 1e200):
        for count in (3, 10, 1001):
            assert from_scores(np.full(count, value), method) == value


@pytest.mark.parametrize(("margin", "removed"), [(1e-5, True), (-1e-5, False)])
def test_thompson_tau_of_ten_scores(margin, removed):
    # Solves (outlier - mean) / sd = tau for nine values with mean 0 and sum of squares 60.
    tau = 2.28995 + margin
    scores = np.append(np.arange(-4.0, 5), tau * np.sqrt(60 / 9 / (0.81 - tau**2 / 10)))
    for signed in (scores, -scores):
        retained = signed[:-1] if removed else signed
        assert from_scores(signed, "mtt") == pytest.approx(from_scores(retained, "ksigma"))


def test_thompson_tau_stops_at_round_or_score_limit():
    scores = [*np.linspace(0, 1, 50), 10, 100, 1000]
    assert from_scores(scores, "mtt", rounds=2) == pytest.approx(from_scores(scores[:-2]))
    assert from_scores(scores, "mtt") == pytest.approx(from_scores(scores[:-3]))
    assert from_scores([1, 1, 50], "mtt") == 1


@pytest.mark.parametrize("count", [3, 10, 200, 1500])
@pytest.mark.parametrize("shape", ["skewed", "two modes", "mostly equal"])
def test_kde_weighted_matches_direct_sum(count, shape):
    random = np.random.default_rng(count)
    scores = {
        "skewed": random.lognormal(size=count),
        "two modes": random.normal(size=count) + 9 * (np.arange(count) % 3 == 0),
        "mostly equal": np.where(np.arange(count) % 10, 0, random.normal(size=count)),
    }[shape]
    scaled, grid = (scores - scores.min()) / np.ptp(scores), np.linspace(0, 1, count)
    scale = min(scaled.std(ddof=1), stats.iqr(scaled) / 1.34) or scaled.std(ddof=1)
    density = stats.norm.pdf(grid[:, None], scaled, 0.9 * scale * count**-0.2).sum(axis=1)
    center = np.average(scores, weights=np.interp(scaled, grid, density))
    expected = center + 3 * scores.std(ddof=1)
    assert from_scores(scores, "kde_weighted") == pytest.approx(expected, rel=1e-6)


def count_alarms(scores, threshold, quiet_period):
    flagged = np.flatnonzero(scores > threshold)
    return int(np.sum(np.diff(flagged, prepend=-np.inf) > quiet_period))


@pytest.mark.parametrize("quiet_period", [0, 1, 5, 12])
@pytest.mark.parametrize("seed", range(4))
def test_budget_gives_lowest_threshold_within_limit(seed, quiet_period):
    scores = np.convolve(np.random.default_rng(seed).normal(size=603), np.ones(4), "valid").round(1)
    threshold = from_scores(scores, "budget", alarms=1, per=100, quiet_period=quiet_period)
    candidates = np.unique(scores)
    assert all(
        count_alarms(scores, t, quiet_period) <= 6 for t in candidates[candidates >= threshold]
    )
    assert count_alarms(scores, candidates[candidates < threshold][-1], quiet_period) > 6


def test_budget_edge_cases():
    scores = np.random.default_rng(0).normal(size=1000)
    assert from_scores(scores, "budget", alarms=1, per=5000) == scores.max()
    assert from_scores(scores, "budget", alarms=0, per=10) == scores.max()
    assert from_scores([2, 2, 2], "budget", alarms=1, per=2) == 2
    # No threshold can spend this budget, and the lowest would make one endless incident.
    threshold = from_scores(scores, "budget", alarms=1, per=10, quiet_period=50)
    assert 0 < np.mean(scores > threshold) < 0.1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((SCORES, "sigma"), {}, "must be one of 'ksigma', .* not 'sigma'"),
        ((SCORES, True), {}, "value must be a finite number"),
        ((SCORES, "ksigma"), {"q": 0.9}, "option of the 'ksigma' rule must be one of 'k', not 'q'"),
        ((SCORES, "ksigma", 2), {"k": 3}, "k was given twice"),
        ((SCORES, "ksigma", -1), {}, "k must be a finite number at least 0"),
        ((SCORES, "quantile", 95), {}, "q must be .* below 1"),
        ((SCORES, "contamination", 1), {}, "fraction must be below 1"),
        ((SCORES, "mtt"), {"rounds": 0.5}, "rounds must be an integer"),
        ((SCORES, "manual"), {}, "needs value"),
        ((SCORES, 0.5, 2), {}, "takes no parameter"),
        ((SCORES, "budget"), {}, "needs alarms and per"),
        ((SCORES, "budget", 1), {"per": 0}, "per must be .* above 0"),
        ((SCORES, "custom", 3), {}, "function must take scores"),
        ((SCORES, np.sort), {}, "threshold from the 'custom' rule must be a finite number"),
        (([],), {}, "needs 1 or more scores, not 0"),
        (([1, 2], "mtt"), {}, "needs 3 or more scores, not 2"),
        (([1, np.nan],), {}, "score 1 is nan"),
        (([[1, 2]],), {}, r"one dimension.*\(1, 2\)"),
        ((["1", "2"],), {}, "must be numbers"),
    ],
)
def test_invalid_input_names_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        from_scores(*arguments, **options)


def test_import_loads_neither_scipy_nor_numba():
    code = "import sys, streamrrcf.thresholds; print({'scipy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
