import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamrrcf import StreamRRCF, plot
from tests.plot.figure_helpers import (
    get_legend_labels,
    get_points,
    get_spans,
    get_tick_labels,
    render_svg,
)

pyplot = pytest.importorskip("matplotlib.pyplot", reason="plots need the 'plot' extra")

TIMES = pd.date_range("2024-05-01 07:00", periods=1000, freq="min", tz="Asia/Tokyo")


def make_series():
    rng = np.random.default_rng(0)
    series = {
        "valve": np.ones(1000),
        "level": rng.normal(5, 1, 1000),
        "flow": rng.normal(9, 1, 1000),
    }
    series["level"][500:510] += 40
    series["flow"][800] -= 60
    return series


def get_band(axes):
    (band,) = (each for each in axes.collections if each.get_label().startswith("±"))
    return np.concatenate([path.vertices for path in band.get_paths()])


def test_results_mark_only_the_channels_of_each_incident():
    series = make_series()
    results = StreamRRCF(seed=0).process_many(series)
    level_incident, flow_incident = results.incidents
    figure = plot.draw_results(series, results, faults=[(495, 515)])
    valve, level, flow, score = figure.axes
    assert get_spans(valve) == [] and not len(get_points(valve, "peak"))
    assert get_spans(level) == [(500, level_incident.end)]
    assert sorted(get_spans(score)) == get_spans(level) + get_spans(flow)
    assert get_points(flow, "peak").tolist() == [[800, series["flow"][800]]]
    assert get_points(flow, "expected").tolist() == [[800, flow_incident.expected]]
    assert {"incident", "known fault", "score", "threshold"} <= set(get_legend_labels(valve))
    assert f"1 {flow_incident.kind}" in [text.get_text() for text in score.texts]


def test_incident_shows_recorded_band_and_alarm():
    series = make_series()
    results = StreamRRCF(seed=0).process_many(series, record_expected=True)
    figure = plot.draw_incident(series, results, results.incidents[0], context_rows=50)
    level, _ = figure.axes
    rows, column = np.arange(450, results.incidents[0].end + 51), results.channels.index("level")
    expected, std = results.expected[rows, column], results.expected_std[rows, column]
    assert_array_equal(get_points(level, "observed").T, [rows, series["level"][rows]])
    assert_allclose(get_points(level, "expected")[:, 1], [results.incidents[0].expected, *expected])
    band = get_band(level)
    assert_allclose(np.unique(band[band[:, 0] == 500, 1]), expected[50] + [-3, 3] * std[[50, 50]])
    assert get_points(level, "alarm")[0, 0] == 500
    assert get_points(level, "reference")[0].tolist() == [500, results.incidents[0].expected]
    assert figure.get_suptitle().startswith(str(results.incidents[0]))


def test_incident_without_recorded_band_uses_its_record():
    series = make_series()
    results = StreamRRCF(seed=0).process_many(series)
    band = get_band(plot.draw_incident(series, results, results.incidents[1]).axes[0])
    assert 4 < band[:, 1].min() < 8 and 10 < band[:, 1].max() < 14


def test_later_batch_is_drawn_at_its_sample_indices():
    detector, rows = StreamRRCF(seed=0), pd.DataFrame(make_series())
    detector.process_many(rows[:700])
    results = detector.process_many(rows[700:])
    assert get_spans(plot.draw_results(rows[700:], results).axes[2])[0][0] == 800
    with pytest.raises(ValueError, match="results are those of samples 700 to 999"):
        plot.draw_incident(rows[700:], results, detector.get_incidents()[0])


def test_silence_has_span_and_no_alarm():
    series = make_series()
    series["flow"][200:400] = np.nan
    results = StreamRRCF(seed=0).process_many(series)
    (silence,) = (incident for incident in results.incidents if incident.kind == "silence")
    axes = plot.draw_incident(series, results, silence).axes[0]
    assert (axes.get_ylabel(), get_spans(axes)) == ("flow", [(199, 400)])
    assert "alarm" not in get_legend_labels(axes)
    assert "silence" in [
        t.get_text()[2:] for t in plot.draw_results(series, results).axes[-1].texts
    ]


def test_wide_results_show_channels_with_incidents():
    rows = np.random.default_rng(0).normal(size=(600, 43))
    rows[500, 40] += 50
    figure = plot.draw_results(rows, StreamRRCF(seed=0).process_many(rows))
    assert "channel 40" in [axes.get_ylabel() for axes in figure.axes]
    assert figure.get_suptitle() == "8 of 43 channels"


def test_channel_name_in_title_is_literal_text():
    series = {r"cost $\nope^$": make_series()["flow"]}
    results = StreamRRCF(seed=0).process_many(series)
    with pyplot.rc_context({"svg.fonttype": "none"}):
        svg = render_svg(plot.draw_incident(series, results, results.incidents[0]))
    assert r"incident 0: cost $\nope^$" in svg


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(make_series(), index=TIMES),
        pd.DataFrame(make_series() | {"at": TIMES}),
        pa.table(make_series() | {"at": TIMES}),
        make_series() | {"at": list(TIMES)},
        pd.Series(make_series()["flow"], index=TIMES),
    ],
    ids=["index", "column", "arrow", "dict", "series"],
)
def test_times_of_table_are_used_in_their_time_zone(table):
    results = StreamRRCF(seed=0).process_many(table)
    faults = pd.DataFrame({"start": ["2024-05-01 07:00"], "end": ["2024-05-01 08:00"]})
    for figure in (
        plot.draw_results(table, results, faults=faults),
        plot.signal(table, faults=faults),
    ):
        assert "22:00" in get_tick_labels(figure)
        axes = figure.axes[0]
        assert axes.patches[0].get_x() == pytest.approx(get_points(axes, "signal")[0, 0], abs=1e-9)


def test_invalid_arguments_raise_before_creating_figure():
    series = make_series()
    results = StreamRRCF(seed=0).process_many(series)
    for call, message in [
        (lambda: plot.draw_results(series, results.score), "results must come from process_many"),
        (lambda: plot.draw_results(series["flow"][:9], results), "1,000 values, but 9"),
        (lambda: plot.draw_results({"rain": series["flow"]}, results), "but results has"),
        (lambda: plot.draw_incident(series, results, 0), "must be an Incident"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not pyplot.get_fignums()
