import numpy as np
import pandas as pd
import pytest

from streamrrcf.core.intervals import Intervals
from streamrrcf.core.times import read_times

# At 01:00 UTC the clock goes back from 03:00 to 02:00, so rows 12 to 17 and 18 to 23 read alike.
TIMES = read_times(pd.date_range("2026-10-25", periods=36, freq="10min", tz="Europe/Berlin"), 36)


@pytest.mark.parametrize(
    ("start", "end", "expected_rows"),
    [
        ("01:00", "01:20", [6, 7, 8]),
        ("01:50", "03:00", list(range(11, 25))),
        ("02:10", "02:20", [13, 14, 19, 20]),
        ("03:10", "03:20", [25, 26]),
        ("02:10+01:00", "02:20+01:00", [19, 20]),
        ("00:10Z", "00:20Z", [13, 14]),
    ],
)
def test_intervals_follow_the_clock_across_an_offset_change(start, end, expected_rows):
    intervals = Intervals([(f"2026-10-25 {start}", f"2026-10-25 {end}")])
    assert np.flatnonzero(intervals.compute_mask(TIMES)).tolist() == expected_rows
    assert np.flatnonzero([*map(intervals.contains, *TIMES, strict=True)]).tolist() == expected_rows
    expected_bounds = TIMES.seconds[[expected_rows[0], expected_rows[-1]]]
    assert intervals.convert_bounds(TIMES).tolist() == [expected_bounds.tolist()]


def test_empty_intervals_contain_nothing():
    assert not Intervals().compute_mask(TIMES).any()
    assert not Intervals().contains(TIMES.seconds[0], TIMES.zones[0])
