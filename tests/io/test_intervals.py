import pytest

from streamrrcf.io.intervals import read_intervals
from streamrrcf.io.options import InputOptions


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8")
        return read_intervals(tmp_path / "log.csv", InputOptions(**options))

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("start,end\n", {}),
        ("60,120\n", {"": [(60, 120)]}),
        ("60,120,pump\n0,5\n", {"pump": [(60, 120)], "": [(0, 5)]}),
        ("1970-01-01 00:01,1970-01-01 00:02,pump\n", {"pump": [(60, 120)]}),
        (
            "\ufeffReason;End Time;Start Time\nseal;1970-01-01 00:02;1970-01-01 00:01\n",
            {"": [(60, 120)]},
        ),
        ("start,end,key\n60,120,pump\n0,5,\n", {"pump": [(60, 120)], "": [(0, 5)]}),
        ("start,end,unit\n60,120,007\n", {"007": [(60, 120)]}),
        ("from,to\n01/02/1970,01/13/1970\n", {"": [(86_400, 13 * 86_400 - 0.001)]}),
        ("start,end\n1700000000000,1700000060000\n", {"": [(1.7e9, 1.7e9 + 60)]}),
    ],
)
def test_interval_layouts(read_text, text, expected):
    assert read_text(text, key_column="unit").by_key == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start,end\n1,2\n5,4\n", "log.csv: line 3"),
        ("start,end\n1,2\nsoon,4\n5,6\n", "line 3"),
        ("start,end\n2025-01-01,\n2025-01-02,2025-01-03\n", "line 2"),
        ("start\n1\n", "one start and one end"),
        ("start,end\n01/02/2025,01/03/2025\n", "--date-order"),
    ],
)
def test_invalid_intervals_are_rejected(read_text, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_text(text)


def test_contains_handles_overlaps_and_keys(read_text):
    intervals = read_text("start,end,key\n10,50,\n20,30,\n60,70,pump\n")
    times = [None, 9, 10, 40, 50, 51, 65]
    assert [time for time in times if intervals.contains("fan", time)] == [10, 40, 50]
    assert [time for time in times if intervals.contains("pump", time)] == [10, 40, 50, 65]
