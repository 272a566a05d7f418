"""Files in the layouts of real loggers and historians, through `detect` and `watch`."""

from pathlib import Path

import pytest

from streamrrcf import load

INPUTS = Path(__file__).parents[1] / "fixtures" / "inputs"
SPIKE_TIME = "2025-03-15 01:00:00"
OPTIONS = {"sentinel_minus_200.csv": ["--missing=-200"]}
# For each file: the key, the channel and the start time of every incident that has an alarm.
EXPECTED_ALARMS = {
    name: [(key, channel, SPIKE_TIME + suffix)]
    for name, key, channel, suffix in [
        ("grafana_units.csv", None, "Temperature", ""),
        ("hobo.csv", None, "Temp, °C (LGR S/N: 1)", ""),
        ("home_assistant_unavailable.csv", "sensor.shed_temperature", "state", "+00:00"),
        ("household_power.txt", None, "Power", ""),
        ("influx_annotated.csv", "temperature/air/r1", "_value", "+00:00"),
        ("label_column.csv", None, "temperature", ""),
        ("long_tag_table.csv", "TT101", "Value", ""),
        ("ndbc_realtime.txt", None, "ATMP", ""),
        ("newest_first.csv", None, "temperature", ""),
        ("sentinel_minus_200.csv", None, "T", ""),
        ("split_date_columns.csv", None, "temperature", ""),
        ("tasmota.jsonl", None, "PROBE.Temperature", ""),
        ("text_column.csv", None, "temperature", ""),
        ("thousands_points.csv", None, "pressure", ""),
        ("toa5.dat", None, "AirT_Avg", ""),
        ("usgs_rdb.txt", None, "1_00010", ""),
        ("workbook.xlsx", None, "temperature", ""),
    ]
} | {
    "influx_repeated_header.csv": [
        (key, "_value", SPIKE_TIME + "+00:00") for key in ("dew_point/air", "temperature/air")
    ],
    "labview.lvm": [(None, "Temp", "1.5")],
    "long_mixed_rates.csv": [("TT103", "Value", "2026-03-02 20:00:00")],
    "silent_sensor.csv": [],
    "tag_array.jsonl": [(None, "line.temp", "1742000400")],
    "time_gap.csv": [(None, "temperature", "2025-03-19 01:00:00")],
    "totals_row.csv": [],
}
STREAMABLE = sorted(
    {*EXPECTED_ALARMS, "frozen_sensor.csv"}
    - {"ndbc_realtime.txt", "newest_first.csv", "workbook.xlsx"}
)


@pytest.mark.parametrize("name", EXPECTED_ALARMS)
def test_detect_alarms_only_on_the_spike(run_detect, name):
    rows, _ = run_detect(INPUTS / name, "--incidents", *OPTIONS.get(name, []))
    alarms = [(r.get("key"), r["channel"], r["start_time"]) for r in rows if r["kind"] != "silence"]
    assert alarms == EXPECTED_ALARMS[name]


@pytest.mark.parametrize("name", STREAMABLE)
def test_watch_equals_detect(run_detect, run_watch, name):
    rows, _ = run_detect(INPUTS / name, *OPTIONS.get(name, []))
    records, _ = run_watch(INPUTS / name, *OPTIONS.get(name, []))
    assert [(r["score"], r["alarm"], r["missing"]) for r in records] == [
        (float(row["score"]), row["alarm"] == "true", int(row["missing"])) for row in rows
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("time_gap.csv", [(None, "temperature")]),
        ("silent_sensor.csv", [(None, "flow"), (None, "pressure")]),
        ("long_mixed_rates.csv", [("PT102", "Value")]),
    ],
)
def test_silences_are_reported(run_detect, name, expected):
    rows, _ = run_detect(INPUTS / name, "--incidents")
    assert [
        (row.get("key"), row["channel"]) for row in rows if row["kind"] == "silence"
    ] == expected


def test_frozen_sensor_is_one_flatline(run_detect):
    (row,), _ = run_detect(INPUTS / "frozen_sensor.csv", "--incidents")
    assert row["kind"] == "flatline"
    assert 1000 <= int(row["start"]) < 1050


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sentinel_minus_200.csv", "--missing=-200"),
        ("totals_row.csv", "skipped line 142"),
        ("text_column.csv", "'note'"),
        ("tasmota.jsonl", "'TempUnit'"),
    ],
)
def test_both_commands_log_one_message(run_detect, run_watch, name, message):
    for run in (run_detect, run_watch):
        assert run(INPUTS / name)[1].count(message) == 1


@pytest.mark.parametrize("name", ["text_column.csv", "long_tag_table.csv"])
@pytest.mark.parametrize("is_detect_first", [True, False])
def test_state_passes_between_the_commands(run_detect, run_watch, tmp_path, name, is_detect_first):
    header, *lines = (INPUTS / name).read_text().splitlines(keepends=True)
    runs = (
        [run_detect, run_watch, run_detect]
        if is_detect_first
        else [run_watch, run_detect, run_watch]
    )
    scores = []
    for run, part in zip(runs, [lines[:80], lines[80:140], lines[140:]], strict=True):
        (tmp_path / "part.csv").write_text(header + "".join(part))
        rows, _ = run(tmp_path / "part.csv", "--state", tmp_path / "state")
        scores += [float(row["score"]) for row in rows]
    assert scores == [float(row["score"]) for row in run_detect(INPUTS / name)[0]]


def test_format_1_state_file_is_resumed_and_stays_a_file(run_detect, tmp_path):
    state = (INPUTS.parent / "state" / "v1" / "StreamRRCF.npz").copy(tmp_path / "state")
    saved = load(state)
    row = ",".join(["1.5"] * len(saved.channels))
    (tmp_path / "in.csv").write_text(",".join(map(str, saved.channels)) + f"\n{row}\n{row}\n")
    rows, _ = run_detect(tmp_path / "in.csv", "--state", state, f"--seed={saved.seed}")
    assert [row["ready"] for row in rows] == ["true", "true"]
    assert load(state).n_seen == saved.n_seen + 2
