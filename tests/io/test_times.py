import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamrrcf.core.times import NAIVE_TIME, NO_TIME, NUMERIC_TIME
from tests.io.helpers import feed_stream, list_file_rows, parse_stream, read_table

SECONDS = dt.datetime(2025, 3, 14, 13, 5, tzinfo=dt.UTC).timestamp()


@pytest.mark.parametrize(
    ("header", "cells", "seconds", "zone"),
    [
        ("time", "2025-03-14T15:35+02:30", SECONDS, 9000),
        ("time", "2025-03-14 12:05:00 -0100", SECONDS, -3600),
        ("time", "2025-03-14 14:05:00+01", SECONDS, 3600),
        ("time", "2025-03-14T13:05:00.250000999Z", SECONDS + 0.25, 0),
        ("time", "14.03.2025 13:05:00,25", SECONDS + 0.25, NAIVE_TIME),
        ("time", "Fri, 14 Mar 2025 14:05:00 GMT+0100", SECONDS, 3600),
        ("time", "3/14/2025 1:05 PM", SECONDS, NAIVE_TIME),
        ("time", "2025-03-14 13:05:00 CET", SECONDS, NAIVE_TIME),
        ("time", "20250314T130500Z", SECONDS, 0),
        ("time", "20250314130500", SECONDS, NAIVE_TIME),
        ("date;time", "20250314;13:05", SECONDS, NAIVE_TIME),
        ("time;date", "13.05.00;14/03/2025", SECONDS, NAIVE_TIME),
        ("date;hour", "2025-03-14;13", SECONDS - 300, NAIVE_TIME),
        ("year;month;day", "2025;3;14", SECONDS - 47_100, NAIVE_TIME),
        ("YY;MM;DD;hh;mm", "25;03;14;13;05", SECONDS, NAIVE_TIME),
        *[("ts", int(SECONDS) * 1000**power, SECONDS, NUMERIC_TIME) for power in range(4)],
        ("t", int(SECONDS), SECONDS, NUMERIC_TIME),
        ("time", "12,5", 12.5, NUMERIC_TIME),
        ("time", "13:05", None, NO_TIME),
        ("time", "2025-02-30 10:00", None, NO_TIME),
    ],
)
def test_file_and_stream_parse_time(open_content, header, cells, seconds, zone):
    text = f"{header};x\n{cells};7\n"
    assert list_file_rows(open_content(text)) == [("", seconds, zone, {"x": 7})]
    assert [(s.time, s.zone, s.values) for s in parse_stream(text)] == [(seconds, zone, {"x": 7})]


def test_offsets_keep_times_ascending_across_daylight_saving(open_content):
    text = "time,x\n2025-10-26T02:30:00+02:00,1\n2025-10-26T02:00:00+01:00,2\n"
    table = read_table(open_content(text))
    assert (np.diff(table.times).tolist(), table.zones.tolist()) == ([1800], [7200, 3600])


def test_date_order_is_inferred_from_a_later_block(open_content):
    text = "time,x\n" + "01/02/1970,1\n" * 70_000 + "01/13/1970,1\n"
    assert read_table(open_content(text)).times[0] == 86_400


def test_stream_rejects_ambiguous_dates_until_one_shows_the_order():
    text = "time,x\n01/02/1970,1\n01/13/1970,2\n02/01/1970,3\n"
    (_, error), *outcomes = feed_stream(text, chunk_size=1)
    assert "--date-order" in str(error)
    assert [sample.time / 86_400 for _, sample in outcomes] == [12, 31]


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2025-03-14", periods=3, freq="h"),
        pd.timedelta_range(0, periods=3, freq="h"),
        pd.date_range("2025-03-14", periods=3, freq="h", tz="Europe/Berlin"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_pandas_index_is_the_time_and_is_not_scored(open_content, index):
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, pd.MultiIndex.from_arrays([[7, 8, 9], index]))
    file = open_content(pa.Table.from_pandas(frame.rename_axis(["batch", "when"])))
    assert file.channels == ["x"]
    assert np.diff(read_table(file).times).tolist() == [3600, 3600]
