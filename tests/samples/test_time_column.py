"""Python and the commands take the same column as the time."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from streamrrcf import Fleet, StreamRRCF, TimeSeriesDetector, evaluate, plot
from streamrrcf.cli import main
from streamrrcf.io.file_reader import SensorFile
from streamrrcf.io.options import InputOptions
from streamrrcf.loading import load
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.tables import read_timed_table
from tests.plot.figure_helpers import get_points

ROWS = np.arange(200)
FLOW = np.random.default_rng(0).normal(20, 1, len(ROWS))
DAYS = pd.date_range("2026-03-01", periods=len(ROWS), freq="D")
SECONDS = DAYS.as_unit("s").astype(int).to_numpy()
RISING = 20 + ROWS / 10


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"T": RISING}, None),
        ({"_T": RISING}, None),
        ({"t": FLOW}, None),
        ({"t": np.full(len(ROWS), 20)}, None),
        ({"count": SECONDS}, None),
        ({"delay_ts": RISING}, None),
        ({"modem.boot_ts": SECONDS}, None),
        ({"t": RISING}, "t"),
        ({"t": ROWS // 2}, "t"),
        ({"T": SECONDS}, "T"),
        ({"T": DAYS}, "T"),
        ({"T": RISING, "t": ROWS}, "t"),
        ({"t": RISING, "time": ROWS}, "time"),
        ({"minute_ts": SECONDS}, "minute_ts"),
        ({"minute_ts": np.where(ROWS == 5, 0, SECONDS)}, "minute_ts"),
        ({"boot_ts": SECONDS, "timestamp": SECONDS}, "timestamp"),
        ({"header.time": SECONDS}, "header.time"),
        ({"when": DAYS}, "when"),
        ({"when": DAYS.to_period()}, "when"),
        ({"elapsed": DAYS - DAYS[0]}, "elapsed"),
    ],
)
def test_frame_and_file_have_the_same_time_column(columns, expected, tmp_path):
    frame = pd.DataFrame(columns | {"flow": FLOW})
    frame.to_parquet(tmp_path / "in.parquet")
    schema = SensorFile(tmp_path / "in.parquet", InputOptions()).schema
    assert schema.time_columns == ([expected] if expected else [])
    channels, _, times = read_timed_table(frame, Channels())
    assert channels.time_name == expected
    assert (times is None) == (expected is None)


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ({"T": 21.5}, None),
        ({"t": 21.5}, None),
        ({"t": None}, None),
        ({"time": 12.5}, None),
        ({"time": None}, "time"),
        ({"T": SECONDS[0]}, "T"),
        ({"minute_ts": SECONDS[0]}, "minute_ts"),
        ({"boot_ts": SECONDS[0], "ts": SECONDS[0]}, "ts"),
        ({"when": DAYS[0].date()}, "when"),
        ({"when": DAYS[0].to_period("D")}, "when"),
        ({"elapsed": timedelta(seconds=5)}, "elapsed"),
    ],
)
def test_dict_has_the_time_of_a_one_row_table(sample, expected):
    sample = sample | {"flow": 1.0}
    assert Channels().read(sample)[0].time_name == expected
    assert read_timed_table([sample], Channels()).channels.time_name == expected


def test_rising_temperature_is_a_channel_of_every_interface(tmp_path):
    frame = pd.DataFrame({"T": RISING, "flow": FLOW})
    frame.to_csv(tmp_path / "in.csv", index=False)
    assert main(["detect", str(tmp_path / "in.csv"), f"--state={tmp_path / 'state'}"]) == 0
    assert set(load(tmp_path / "state").channels) == {"T", "flow"}
    assert set(StreamRRCF().process_many(frame).channels) == {"T", "flow"}
    assert set(TimeSeriesDetector(n_trees=4).fit(frame).channels) == {"T", "flow"}
    assert set(evaluate(frame, []).results.channels) == {"T", "flow"}
    with Fleet() as fleet:
        fleet.process_many(["a"] * len(frame), frame)
        assert set(fleet.get_status("a").channels) == {"T", "flow"}


def test_detect_scores_a_selected_column_that_is_named_like_a_time(tmp_path):
    path, state = tmp_path / "in.csv", tmp_path / "state"
    pd.DataFrame({"time": DAYS, "t": RISING, "flow": FLOW}).to_csv(path, index=False)
    assert main(["detect", str(path), "--columns=t,flow", f"--state={state}"]) == 0
    assert load(state).channels == ("flow", "t")


INDEX_CASES = {
    "periods": (DAYS.to_period(), SECONDS),
    "weeks": (pd.period_range("2026-03-02", periods=200, freq="W"), SECONDS[1] + ROWS * 604_800),
    "timedeltas": (DAYS - DAYS[0], SECONDS - SECONDS[0]),
    "dates": (pd.Index(DAYS.date), SECONDS),
    "objects": (DAYS.astype(object), SECONDS),
    "named numbers": (pd.Index(SECONDS, name="timestamp"), SECONDS),
    "first level": (pd.MultiIndex.from_arrays([DAYS, ROWS]), SECONDS),
    "aware level": (pd.MultiIndex.from_arrays([ROWS, DAYS.tz_localize("+02:00")]), SECONDS - 7200),
    "period level": (pd.MultiIndex.from_arrays([["a"] * 200, DAYS.to_period()]), SECONDS),
    "named level": (pd.MultiIndex.from_arrays([DAYS[::-1], DAYS], names=["due", "time"]), SECONDS),
}


@pytest.mark.parametrize("case", INDEX_CASES)
@pytest.mark.parametrize("is_series", [False, True])
def test_index_of_times_is_the_time(case, is_series):
    index, expected = INDEX_CASES[case]
    table = pd.Series(FLOW, index) if is_series else pd.DataFrame({"flow": FLOW}, index)
    assert read_timed_table(table, Channels()).times.seconds.tolist() == expected.tolist()
    detector = StreamRRCF()
    detector.process_many(table)
    assert detector.last_time == expected[-1]


@pytest.mark.parametrize("case", INDEX_CASES)
def test_index_of_times_is_the_plot_axis(case):
    pytest.importorskip("matplotlib", reason="plots need the 'plot' extra")
    index, seconds = INDEX_CASES[case]
    x = get_points(plot.signal(pd.DataFrame({"flow": FLOW}, index)).axes[0], "signal")[:, 0]
    unit = 1 if case in ("timedeltas", "named numbers") else 86_400
    assert x * unit == pytest.approx(seconds, 1e-12)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(200),
        pd.Index(SECONDS),
        pd.Index(RISING, name="T"),
        pd.Index(DAYS.astype(str), name="time"),
        pd.Index([(row, row) for row in ROWS], tupleize_cols=False),
        pd.MultiIndex.from_arrays([ROWS, ["a"] * 200]),
    ],
)
def test_other_index_is_not_the_time(index):
    assert read_timed_table(pd.DataFrame({"flow": FLOW}, index), Channels()).times is None


def test_index_of_dates_is_the_time_if_its_first_value_is_missing():
    frame = pd.DataFrame({"flow": FLOW}, pd.Index([np.nan, *DAYS.date[1:]]))
    seconds = read_timed_table(frame, Channels()).times.seconds
    assert np.isnan(seconds[0])
    assert seconds[1:].tolist() == [day.timestamp() for day in DAYS[1:]]


def test_time_column_precedes_an_index_of_durations():
    frame = pd.DataFrame({"when": DAYS, "flow": FLOW}, DAYS - DAYS[0])
    assert read_timed_table(frame, Channels()).times.seconds.tolist() == SECONDS.tolist()


@pytest.mark.parametrize("columns", [{"cycle": DAYS - DAYS[0]}, {"when": DAYS, "due": DAYS}])
def test_times_that_are_not_the_sample_time_are_rejected(columns):
    with pytest.raises(ValueError, match=f"channel '{list(columns)[-1]}' holds times"):
        read_timed_table(pd.DataFrame(columns | {"flow": FLOW}), Channels())
