"""Intervals without a time zone are read on the samples' clock, in Python and by every command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamrrcf import evaluate, plot
from streamrrcf.cli import main, run_recorder
from tests.plot.figure_helpers import get_points

ROW_COUNT, FIRST_ROW, LAST_ROW = 900, 698, 705
FLOW = np.random.default_rng(0).normal(20, 1, ROW_COUNT).round(3)
FLOW[700] += 40
IS_LOGGED = np.isin(np.arange(ROW_COUNT), np.arange(FIRST_ROW, LAST_ROW + 1))


@pytest.fixture(
    params=["2026-07-01", "2026-03-29", "2026-10-25"], ids=["summer", "spring", "autumn"]
)
def frame(request, tmp_path, monkeypatch):
    """Write the samples and a log without a zone. In spring and autumn, the offset changes."""
    monkeypatch.chdir(tmp_path)
    times = pd.date_range(request.param, periods=ROW_COUNT, freq="min", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": times, "flow": FLOW})
    frame.to_csv("in.csv", index=False)
    start, end = times[[FIRST_ROW, LAST_ROW]].tz_localize(None)
    Path("log.csv").write_text(f"start,end\n{start},{end}\n")
    return frame


def test_evaluate_command_equals_library(frame, capsys):
    report = evaluate(frame, pd.read_csv("log.csv"), thresholds=[0.8])
    assert report.events == [(FIRST_ROW, LAST_ROW, 700)]
    assert main(["evaluate", "in.csv", "--faults=log.csv", "--thresholds=0.8"]) == 0
    assert capsys.readouterr().out == f"{report}\n\n{report.format_thresholds()}\n"


@pytest.mark.parametrize("command", ["run_detect", "run_watch"])
def test_maintenance_skips_exactly_the_logged_rows(frame, command, request):
    rows, _ = request.getfixturevalue(command)(Path("in.csv"), "--maintenance=log.csv")
    is_skipped = np.array([float(row["score"]) == 0 for row in rows])
    assert is_skipped[600:].tolist() == IS_LOGGED[600:].tolist()
    assert not [row for row in rows if row["alarm"] in (True, "true")]


@pytest.mark.parametrize("command", [None, "detect", "evaluate"])
def test_plot_shades_the_logged_rows(frame, command, monkeypatch):
    pytest.importorskip("matplotlib", reason="plots need the 'plot' extra")
    figures = []
    if command:
        monkeypatch.setattr(run_recorder, "save_figure", lambda figure, _: figures.append(figure))
        assert main([command, "in.csv", "--faults=log.csv", "--plot=run.png"]) == 0
    else:
        figures.append(plot.signal(frame, faults=pd.read_csv("log.csv")))
    axes = figures[0].axes[0]
    x, (fault,) = get_points(axes, "signal")[:, 0], axes.patches
    span = fault.get_x(), fault.get_x() + fault.get_width()
    assert span == pytest.approx(x[[FIRST_ROW, LAST_ROW]], 1e-12)


@pytest.mark.parametrize(
    "arguments",
    [["detect", "--maintenance"], ["evaluate", "--maintenance"], ["evaluate", "--faults"]],
)
def test_log_with_zone_needs_samples_with_zone(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("time,flow,label\n2026-07-01 08:00,1,0\n2026-07-01 08:01,2,1\n")
    Path("log.csv").write_text("2026-07-01 08:00+02:00,2026-07-01 09:00+02:00\n")
    assert main([*arguments, "log.csv", "in.csv"]) == 1
    assert "has a time zone, but the samples' times have none" in capsys.readouterr().err
