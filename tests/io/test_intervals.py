import numpy as np
import pytest

from streamrrcf.core.times import NUMERIC_TIME, read_times
from streamrrcf.io.intervals import read_interval_file
from streamrrcf.io.options import InputOptions


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return read_interval_file(tmp_path / "log.csv", InputOptions(**options))

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("start,end\n", {}),
        ('start,end,cause\n60,120,"seal\n\nreplaced"\n130,140,\n', {"": [(60, 120), (130, 140)]}),
        ("60,120\n", {"": [(60, 120)]}),
        ("60,120,pump\n0,5\n", {"pump": [(0, 5), (60, 120)], "": [(0, 5)]}),
        ("1970-01-01 00:01,1970-01-01 00:02,pump\n", {"pump": [(60, 120)]}),
        (
            "\ufeffReason;End Time;Start Time\nseal;1970-01-01 00:02;1970-01-01 00:01\n",
            {"": [(60, 120)]},
        ),
        ("start,end,key\n60,120,pump\n0,5,\n", {"pump": [(0, 5), (60, 120)], "": [(0, 5)]}),
        ("start,end,unit\n60,120,007\n", {"007": [(60, 120)]}),
        ("from,to\n01/02/1970,01/13/1970\n", {"": [(86_400, 13 * 86_400 - 1e-6)]}),
        ("start,end\n1700000000000,1700000060000\n", {"": [(1.7e9, 1.7e9 + 60)]}),
    ],
)
def test_interval_layouts(read_text, text, expected):
    intervals = read_text(text, key_column="unit")
    by_key = {"": intervals, **intervals.by_key}.items()
    assert {key: [*map(tuple, each.bounds)] for key, each in by_key if each.pairs} == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start,end\n1,2\n5,4\n", "log.csv: line 3"),
        ("start,end\n1,2\nsoon,4\n5,6\n", "line 3"),
        ("start,end\n2025-01-01,\n2025-01-02,2025-01-03\n", "line 2"),
        ('start,end,cause\n1,2,\n3,4,"seal\n5,6,\n', "line 3 opens a quotation mark"),
        ("start\n1\n", "one 'start' and one 'end'"),
        ("2025-01-01 08:00,2025-01-01 09:00Z\n", "line 1"),
        ("2025-01-01,2025-01-02\n2025-01-03 08:00Z,2025-01-03 09:00Z\n", "with and without"),
        ("start,end\n01/02/2025,01/03/2025\n", "--date-order"),
    ],
)
def test_invalid_intervals_are_rejected(read_text, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_text(text)


def test_contains_handles_overlaps_and_keys(read_text):
    intervals = read_text("start,end,key\n10,50,\n20,30,\n60,70,pump\n")
    times = np.array([np.nan, 9, 10, 40, 50, 51, 65])
    for key, expected in ("fan", [10, 40, 50]), ("pump", [10, 40, 50, 65]):
        selected = intervals.select_key(key)
        assert [time for time in times if selected.contains(time, NUMERIC_TIME)] == expected
        assert times[selected.compute_mask(read_times(times, len(times)))].tolist() == expected
