import datetime
import importlib.util
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, metrics, preprocessing

from streamrrcf import Contribution, plot, thresholds
from tests.plot.figure_helpers import get_legend_labels, get_points, render_svg

pyplot = pytest.importorskip("matplotlib.pyplot", reason="plots need the 'plot' extra")

X = np.random.default_rng(0).normal(size=(400, 3))
X[[100, 300], 1] += 12
SCORES = np.abs(X).max(axis=1)
ANOMALY_MASK = SCORES > 8
# As mathtext the first would fail to parse, and a legend would hide the second.
NAMES = [r"cost $\nope^$", "_flow", "level"]
FRAME = pd.DataFrame(X, columns=NAMES)

# Each takes a table and its scores.
PLOT_FUNCTIONS = {
    "run": lambda table, s: plot.run(table, s, 8, title=NAMES[0]),
    "signal": lambda table, s: plot.signal(table, s > 8),
    "scores": lambda table, s: plot.scores(s, 8),
    "histogram": lambda table, s: plot.histogram(dict.fromkeys(NAMES, s), 8),
    "roc": lambda table, s: plot.roc(np.arange(len(s)) % 2, dict.fromkeys(NAMES, s)),
    "heatmap": lambda table, s: plot.heatmap(table, lambda grid: np.asarray(grid)[:, 0]),
    "scatter": plot.scatter,
    "contributions": lambda table, s: plot.contributions(dict.fromkeys(NAMES, 1 / 3)),
    "boxplot": lambda table, s: plot.boxplot(table, [100, 300]),
    "boxplot_faceted": lambda table, s: plot.boxplot_faceted(table, 100),
    "projection": plot.projection,
}
parametrize_plots = pytest.mark.parametrize("name", PLOT_FUNCTIONS)


@parametrize_plots
def test_axes_are_labelled_and_names_are_literal_text(name):
    figure = PLOT_FUNCTIONS[name](FRAME, SCORES).figure
    with pyplot.rc_context({"svg.fonttype": "none"}):
        assert (NAMES[0] in render_svg(figure)) == (name not in ("scores", "projection"))
    assert all(axes.get_ylabel() for axes in figure.axes)
    assert name == "boxplot_faceted" or any(axes.get_xlabel() for axes in figure.axes)
    assert name == "contributions" or get_legend_labels(figure.axes[0])


@parametrize_plots
@pytest.mark.filterwarnings("error")
def test_constant_and_missing_data_render_without_warnings(name):
    table = np.zeros((400, 3))
    table[5, 0], table[6, 1], table[:, 2] = np.nan, np.inf, np.nan
    assert "<svg" in render_svg(PLOT_FUNCTIONS[name](table, np.full(400, 0.5)))


@parametrize_plots
def test_file_size_is_bounded_for_a_million_rows(name):
    table = np.random.default_rng(0).normal(size=(1_000_000, 2))
    assert len(render_svg(PLOT_FUNCTIONS[name](table, np.abs(table[:, 0])))) < 3_000_000


def test_downsampling_retains_spikes_gaps_and_isolated_anomalies():
    series = np.random.default_rng(0).normal(size=1_000_003)
    spikes = [0, 123_457, 700_001, 1_000_002]
    series[spikes] = 50, -60, 70, 80
    series[400_000:410_000] = np.nan
    anomaly_mask = np.abs(series) > 10
    anomaly_mask[800_000:900_000] = True
    axes = plot.signal(series, anomaly_mask).axes[0]
    line, markers = get_points(axes, "signal"), get_points(axes, "anomaly")
    assert len(line) < 5000 and len(markers) < 5000
    assert line[np.abs(line[:, 1]) > 10, 0].tolist() == spikes
    assert set(spikes) <= set(markers[:, 0])
    assert np.isnan(line[(line[:, 0] > 401_000) & (line[:, 0] < 409_000), 1]).all()


def test_run_positions_anomalies_warm_up_and_faults():
    threshold = np.where(np.arange(400) < 150, np.inf, 8)
    *channels, scores = plot.run(FRAME, SCORES, threshold, faults=[(290, 310)]).axes
    assert [axes.get_ylabel() for axes in channels] == NAMES
    assert get_points(channels[1], "anomaly").tolist() == [[300, X[300, 1]]]
    assert get_points(scores, "anomaly").tolist() == [[300, SCORES[300]]]
    spans = {patch.get_label(): (patch.get_x(), patch.get_width()) for patch in scores.patches}
    assert spans == {"warm-up": (0, 150), "known fault": (290, 20)}
    assert set(get_legend_labels(channels[0])) == {
        "signal",
        "anomaly",
        "score",
        "threshold",
        *spans,
    }


def test_anomalous_windows_mark_all_their_samples():
    channel, scores = plot.run(X[:30, 0], [1, 9, 9, 1], 5, start=[0, 5, 10, 20], window=10).axes
    assert get_points(channel, "anomaly")[:, 0].tolist() == list(range(5, 20))
    assert get_points(scores, "score")[:, 0].tolist() == [5, 10, 15, 25]


@pytest.mark.parametrize("convert", [pd.Series, list, lambda time: time.tz_localize(None).values])
def test_tick_labels_use_input_time_zone(convert):
    time = convert(pd.date_range("2024-05-01 07:00", periods=400, freq="min", tz="Asia/Tokyo"))
    figure = plot.run(X, SCORES, 8, time=time, faults=[(time[90], time[110])])
    figure.canvas.draw()
    labels = [label.get_text() for label in figure.axes[-1].get_xticklabels()]
    assert labels[0] == "07:00" and "13:00" in labels


def test_signal_selects_deviating_channels():
    wide_table = np.random.default_rng(0).normal(size=(400, 30))
    wide_table[ANOMALY_MASK, 27] += 9
    figure = plot.signal(wide_table, ANOMALY_MASK)
    assert "channel 27" in [axes.get_ylabel() for axes in figure.axes]
    assert figure.get_suptitle() == "8 of 30 channels"
    assert [a.get_ylabel() for a in plot.signal(FRAME, channels=["level"]).axes] == ["level"]


def test_isolated_values_have_markers():
    (line,) = plot.signal([1, None, 2, None, 3, 4]).axes[0].lines
    assert line.get_markevery().tolist() == [True, False, True, False, False, False]


def test_histograms_count_every_score():
    axes = plot.histogram({"_a": SCORES[:100], "b": SCORES}, 8, bins=7)
    assert [patch.get_data().values.sum() for patch in axes.patches[::2]] == [100, 400]
    assert get_legend_labels(axes) == ["_a", "b", "threshold 8"]


@pytest.mark.parametrize("decimals", [0, 9])
def test_roc_agrees_with_scikit_learn(decimals):
    labels, scores = X[:, 0] > 0.5, (X[:, 0] + X[:, 2]).round(decimals)
    axes = plot.roc(labels, scores)
    expected = metrics.roc_curve(labels, scores, drop_intermediate=False)[:2]
    assert_allclose(get_points(axes, "scores").T, expected)
    assert get_legend_labels(axes)[0] == f"scores (AUC {metrics.roc_auc_score(labels, scores):.3f})"


@pytest.mark.parametrize("table", [FRAME, dict(FRAME), FRAME.assign(time=range(400))])
def test_heatmap_grid_has_input_columns(table):
    def score(grid):
        assert list(grid) == NAMES and (grid[NAMES[0]] == np.median(X[:, 0])).all()
        return grid["level"]

    axes = plot.heatmap(table, score, is_anomaly=ANOMALY_MASK, channels=["level", "_flow"])
    colors = axes.collections[0].get_array()
    assert (np.diff(colors, axis=1) > 0).all() and (np.diff(colors, axis=0) == 0).all()
    assert_array_equal(get_points(axes, "anomaly"), X[ANOMALY_MASK][:, [2, 1]])


def test_scatter_marks_the_top_five_percent_on_the_given_axes():
    axes = pyplot.subplots()[1]
    assert plot.scatter(X, SCORES, ax=axes) is axes and len(pyplot.get_fignums()) == 1
    assert_array_equal(get_points(axes, "anomaly"), X[np.sort(SCORES.argsort()[-20:]), :2])


def test_contributions_are_sorted_and_show_expected_value():
    shares = {"a": Contribution(0.25, "up", 1.0), "b": Contribution(0.75, "down", 40.5)}
    axes = plot.contributions(shares)
    assert [bar.get_width() for bar in axes.patches] == [75, 25]
    assert axes.texts[0].get_text() == "75% (down, expected 40.5)"


@pytest.mark.parametrize("shares", [[0.1, 0.7, 0.2], {"level": 0.2, "_flow": 0.7}])
def test_boxplots_mark_row_in_top_channels(shares):
    axes = plot.boxplot(FRAME, 100, contributions=shares, top=2)
    assert [label.get_text() for label in axes.get_xticklabels()] == ["_flow (70%)", "level (20%)"]
    assert_allclose(get_points(axes, "row 100")[:, 1], preprocessing.scale(X)[100, 1:])
    panels = plot.boxplot_faceted(FRAME, ANOMALY_MASK, contributions=shares, top=2).axes
    assert_array_equal([get_points(p, "2 selected")[:, 1] for p in panels], X[ANOMALY_MASK, 1:].T)


def test_pca_agrees_with_scikit_learn():
    pca = decomposition.PCA(2)
    expected = pca.fit_transform(preprocessing.scale(X))
    axes = plot.projection(X, SCORES, threshold=99)
    assert_allclose(np.abs(get_points(axes, "normal")), np.abs(expected), atol=1e-9)
    assert f"{pca.explained_variance_ratio_[0]:.1%}" in axes.get_xlabel()


def test_projection_retains_every_anomaly():
    count = (thresholds.from_scores(SCORES, "mad") < SCORES).sum()
    axes = plot.projection(X, SCORES, sample_rate=0.25)
    assert (len(get_points(axes, "anomaly")), len(get_points(axes, "normal"))) == (count, 3 * count)


def test_umap_separates_distant_cluster():
    if not importlib.util.find_spec("umap"):
        pytest.skip("UMAP needs the 'umap' extra")
    program = """
import numpy as np
from streamrrcf import plot
X = np.random.default_rng(0).normal(size=(40, 4))
X[:20] += 30
pca, umap = plot.projections(X, X[:, 0], 15).axes
assert pca.get_xlabel().startswith("PC 1") and umap.get_xlabel() == "UMAP 1"
normal, anomalies = (line.get_xydata() for line in umap.lines)
assert np.linalg.norm(normal.mean(0) - anomalies.mean(0)) > 3 * normal.std(0).max()
"""
    # For 40 rows, interpreting UMAP is far quicker than compiling it.
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)


def test_missing_extras_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install.*\[umap\]"):
        plot.projections(X, SCORES)
    for module in ("matplotlib", "matplotlib.pyplot"):
        monkeypatch.setitem(sys.modules, module, None)
    for draw in PLOT_FUNCTIONS.values():
        with pytest.raises(ModuleNotFoundError, match=r"pip install.*\[plot\]"):
            draw(X, SCORES)


def test_importing_needs_no_matplotlib():
    program = "import sys; sys.modules['matplotlib'] = None; import streamrrcf.plot"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.signal([]), "no rows"),
        (lambda: plot.signal({"a": [1, "x"]}), "channel 'a' needs a number"),
        (lambda: plot.signal(X, SCORES), "True or False"),
        (lambda: plot.signal(X, channels=["rain"]), "no channel 'rain'"),
        (lambda: plot.signal(X, time=["noon"] * 400), "not text"),
        (lambda: plot.signal(X, faults=[(datetime.date.min, 3)]), "pair of numbers"),
        (lambda: plot.signal(X, [True], start=[395], window=10), "start .* 0 to 390"),
        (lambda: plot.run(X, SCORES[1:], 8), "scores has 399 values, but 400"),
        (lambda: plot.scores(SCORES, [1, 2]), "threshold has 2 values"),
        (lambda: plot.histogram([np.nan]), "no score is finite"),
        (lambda: plot.histogram(SCORES, bins=0), "bins"),
        (lambda: plot.roc([1, 1], [0.1, 0.2]), "both normal and anomalous"),
        (lambda: plot.roc([0, 1], [0.1, np.nan]), "finite score"),
        (lambda: plot.scatter(X[:, 0], SCORES), "two different channels"),
        (lambda: plot.heatmap(X, lambda grid: [1.0]), "result of score has 1 values"),
        (lambda: plot.contributions({"a": -1}), "not negative"),
        (lambda: plot.boxplot(X, 400), "rows .* 0 to 399"),
        (lambda: plot.boxplot(X, 1, contributions=[1.0]), "contributions has 1 values"),
        (lambda: plot.projection(X, SCORES, method="tsne"), "method must be one of"),
        (lambda: plot.projection(X, SCORES, "unknown"), "unknown"),
        (lambda: plot.projection(X, SCORES, sample_rate=0), "sample_rate"),
    ],
)
def test_invalid_input_raises_before_creating_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not pyplot.get_fignums()
