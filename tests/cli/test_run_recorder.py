import dataclasses
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamrrcf import Incident, Results
from streamrrcf.cli import main, run_recorder
from streamrrcf.cli.run_recorder import RunRecorder
from streamrrcf.core.intervals import Intervals
from streamrrcf.core.times import read_times
from tests.plot.figure_helpers import get_points, get_spans, get_tick_labels

pytest.importorskip("matplotlib", reason="plots need the 'plot' extra")

ROW_COUNT, BATCH_SIZE, SPIKE_ROW = 1_000_000, 20_000, 600_001


@pytest.fixture
def draw_figure(monkeypatch):
    """Return a function that records a run with one spike, and returns its figure."""

    def draw(times=None, start_index=0, incident_id=None):
        figures, rng = [], np.random.default_rng(0)
        monkeypatch.setattr(run_recorder, "save_figure", lambda figure, _: figures.append(figure))
        recorder = RunRecorder(["flow"], start_index, incident_id)
        for start in range(0, ROW_COUNT, BATCH_SIZE):
            rows = np.arange(BATCH_SIZE)
            is_spike = start + rows == SPIKE_ROW
            flow = np.where(is_spike, 50, rng.normal(size=BATCH_SIZE))
            if is_spike.any():
                index = start_index + SPIKE_ROW
                recorder.record_incident(
                    Incident(
                        7, "flow", ("flow",), "spike", index, index, None, None, False, 50, 50, 0
                    )
                )
            ones = np.ones(BATCH_SIZE)
            results = Results(abs(flow) / 60, ones / 2, is_spike, is_spike, ones > 0, 0 * rows)
            results = dataclasses.replace(
                results, channels=("flow",), expected=0 * ones[:, None], expected_std=ones[:, None]
            )
            batch_times = read_times(
                np.nan * ones if times is None else times[start + rows], BATCH_SIZE
            )
            recorder.add_rows({"flow": flow}, batch_times, results, rows)
        recorder.save("unused.png", "title", Intervals())
        return figures[0]

    return draw


def test_overview_retains_spike_in_bounded_memory(draw_figure):
    draw_figure()  # imports matplotlib
    tracemalloc.start()
    try:
        axes = draw_figure(start_index=500).axes[0]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 16 * ROW_COUNT  # all rows would take 56 bytes each
    assert [SPIKE_ROW + 500, 50] in get_points(axes, "signal").tolist()
    assert get_spans(axes) == [(SPIKE_ROW + 500, SPIKE_ROW + 500)]


def test_incident_is_drawn_at_full_resolution(draw_figure):
    axes = draw_figure(incident_id=7).axes[0]
    rows = np.arange(SPIKE_ROW - 100, SPIKE_ROW + 101)
    assert_array_equal(get_points(axes, "observed")[:, 0], rows)
    assert_array_equal(get_points(axes, "expected")[1:].T, [rows, 0 * rows])


def test_unknown_incident_id_raises(draw_figure):
    with pytest.raises(ValueError, match="no incident 8; its ids are 7 to 7"):
        draw_figure(incident_id=8)


def test_unordered_row_and_gap_are_drawn_on_date_axis(draw_figure):
    times = np.datetime64("2021-01-01") + np.arange(ROW_COUNT).astype("m8[m]")
    times[300_000:] += np.timedelta64(540, "D")
    times[1234] -= np.timedelta64(1, "h")
    times[777_777] = np.datetime64("1970-01-01")
    figure = draw_figure(times)
    assert {"2021", "2024"} <= set(get_tick_labels(figure))
    assert np.isnan(get_points(figure.axes[0], "signal")[:, 1]).sum() == 1


@pytest.mark.parametrize("command", ["detect", "evaluate"])
@pytest.mark.parametrize("time_format", ["{}", "{}+09:00", None])
def test_command_shades_fault_log(command, time_format, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(run_recorder, "save_figure", lambda figure, _: figures.append(figure))
    monkeypatch.chdir(tmp_path)
    dates = np.datetime64("2024-01-01T00:00:00") + 60 * np.arange(400).astype("m8[s]")
    times = [time_format.format(date) for date in dates] if time_format else range(400)
    lines = [f"{time},{int(row == 300)}" for row, time in enumerate(times)]
    Path("in.csv").write_text("\n".join([f"{'time' if time_format else 'id'},valve", *lines]))
    Path("faults.csv").write_text(f"start,end\n{times[298]},{times[305]}\n")
    assert main([command, "in.csv", "--faults=faults.csv", "--plot=run.png"]) == 0
    axes = figures[0].axes[0]
    x, (fault,) = get_points(axes, "signal")[:, 0], axes.patches
    assert (fault.get_x(), fault.get_x() + fault.get_width()) == pytest.approx(x[[298, 305]], 1e-12)
    assert get_spans(axes)[0][0] == x[300]
