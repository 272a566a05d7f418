import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from streamrrcf import plot
from tests.plot.figure_helpers import get_points, get_tick_labels

dates = pytest.importorskip("matplotlib.dates", reason="plots need the 'plot' extra")


def make_times(row_count):
    return np.datetime64("2024-05-01T07:00") + np.arange(row_count).astype("m8[m]")


@pytest.mark.parametrize("row_count", [400, 100_003])
def test_line_breaks_at_time_gap(row_count):
    times, gap_end = make_times(row_count), row_count // 3
    times[gap_end:] += np.timedelta64(540, "D")
    points = get_points(plot.signal(np.ones(row_count), time=times).axes[0], "signal")
    (index,) = np.flatnonzero(np.isnan(points[:, 1]))
    expected = dates.date2num(times[[gap_end - 1, gap_end]])
    assert_array_equal(points[[index - 1, index + 1], 0], expected)


def test_irregular_sampling_does_not_break_line():
    times = np.random.default_rng(0).exponential(size=20_000).cumsum()
    points = get_points(plot.signal(np.ones(len(times)), time=times).axes[0], "signal")
    assert np.isfinite(points).all()


def test_unordered_rows_are_drawn_in_time_order():
    order = np.random.default_rng(0).permutation(400)
    figure = plot.signal(order, time=make_times(400)[order])
    assert_array_equal(get_points(figure.axes[0], "signal")[:, 1], np.arange(400))
    assert "13:00" in get_tick_labels(figure)


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(
    ("row", "invalid_time"), [(0, "NaT"), (9, "1970-01-01"), (9, "2099-01-01")]
)
def test_single_invalid_time_does_not_stretch_axis(row, invalid_time, time_zone):
    times = make_times(400)
    times[row] = invalid_time
    figure = plot.signal(np.ones(400), time=pd.DatetimeIndex(times).tz_localize(time_zone))
    assert {"08:00", "13:00"} <= set(get_tick_labels(figure))


def test_fault_outside_data_does_not_stretch_axis():
    (axes,) = plot.signal(np.ones(100), faults=[(90, 5000), (7000, 8000)]).axes
    assert len(axes.patches) == 1 and axes.get_xlim()[1] < 101
