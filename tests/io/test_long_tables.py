import uuid

import numpy as np
import pyarrow as pa
import pytest

from streamrrcf.io import text_reader
from tests.io.helpers import list_file_rows, list_sample_rows, parse_stream, read_values

NAN = float("nan")


def get_series(rows):
    series = {}
    for key, _, _, values in rows:
        series.setdefault(key, []).append(next(iter(values.values()), None))
    return series


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("time,TagName,Value\n1,a,5\n1,b,6\n2,a,7\n", {}, {"a": [5, 7], "b": [6]}),
        ("time,entity_id,state\n1,a,5\n1,b,1.2.3\n", {}, {"a": [5], "b": [None]}),
        ("VarName;TimeString;VarValue\na;13.03.2025 01:00;5,5\n", {}, {"a": [5.5]}),
        ("time,tag_id,val\n1,10,5\n2,11,6\n", {}, {"10": [5], "11": [6]}),
        ("time,site,name,value\n1,n,a,5\n1,s,a,6\n", {}, {"n/a": [5], "s/a": [6]}),
        ("Zeit,Stelle,Wert\n1,a,5\n1,b,6\n2,a,7\n2,b,8\n", {}, {"a": [5, 7], "b": [6, 8]}),
        (
            "time,what,amount,ok\n1,a,5,Good\n2,b,6,Bad\n",
            {"tag_column": ["what"], "value_column": "amount", "quality_column": "ok"},
            {"a": [5], "b": [None]},
        ),
        ("cpu,core=0 load=5i 1\ncpu,core=1 load=6 1\n", {}, {"cpu,core=0": [5], "cpu,core=1": [6]}),
        ("cpu,core=0 load=5i 1\n", {"key_column": "tags.core"}, {"0": [5]}),
    ],
)
def test_each_tag_is_one_series(open_content, text, options, expected):
    assert get_series(list_file_rows(open_content(text, **options))) == expected
    assert get_series(list_sample_rows(parse_stream(text, **options))) == expected


@pytest.mark.parametrize(
    ("codes", "options", "is_good"),
    [
        ([0, 0, 192, 216, 64], {}, [0, 0, 1, 1, 0]),
        ([0, 0, 2**31, 0, 2**30], {}, [1, 1, 0, 1, 0]),
        ([100, 100, 0, 87], {}, [1, 1, 0, 1]),
        (["Good", "Bad_NotConnected", "Uncertain", ""], {}, [1, 0, 0, 1]),
        (["true", "false"], {}, [1, 0]),
        ([3, 3, 7], {"good_quality": ["7"]}, [0, 0, 1]),
    ],
)
def test_bad_quality_is_a_missing_value(open_content, codes, options, is_good):
    text = "time,tag,value,quality\n" + "".join(f"{n},a,5,{q}\n" for n, q in enumerate(codes))
    expected = {"a": [5 if flag else None for flag in is_good]}
    assert get_series(list_file_rows(open_content(text, **options))) == expected
    assert get_series(list_sample_rows(parse_stream(text, **options))) == expected


@pytest.mark.parametrize("is_sorted_by_tag", [False, True])
def test_join_tags_gives_one_row_for_each_time(open_content, monkeypatch, is_sorted_by_tag):
    monkeypatch.setattr(text_reader, "BLOCK_BYTES", 1)
    rows = [(time, tag) for time in range(3000) for tag in "abc" if tag != "c" or time % 3 == 0]
    lines = [f"{time},{tag},{time}.5\n" for time, tag in rows]
    text = "time,tag,value\n" + "".join(lines)
    expected = list_sample_rows(parse_stream(text, join_tags=True))
    if is_sorted_by_tag:
        text = "time,tag,value\n" + "".join(sorted(lines, key=lambda line: line.split(",")[1]))
    assert list_file_rows(open_content(text, join_tags=True)) == expected
    assert len(expected) == 3000
    assert [row[3] for row in expected[:2]] == [dict.fromkeys("abc", 0.5), dict.fromkeys("ab", 1.5)]


@pytest.mark.parametrize(
    ("data_type", "expected"),
    [(pa.uuid(), str(uuid.UUID(int=1))), (pa.binary(), "0x" + "0" * 31 + "1")],
    ids=str,
)
def test_parquet_binary_keys_are_distinct_text(open_content, data_type, expected):
    keys = pa.array([uuid.UUID(int=n).bytes for n in (1, 2, 1)], data_type)
    file = open_content(pa.table({"unit": keys, "x": [1.0, 2.0, 3.0]}), key_column="unit")
    assert len(file.keys) == 2
    assert get_series(list_file_rows(file))[expected] == [1, 3]


def test_missing_number_is_compared_in_the_column_type(open_content):
    table = pa.table({"x": pa.array([1.5, -999.9], pa.float32())})
    np.testing.assert_equal(read_values(open_content(table, missing=["-999.9"])), {"x": [1.5, NAN]})
