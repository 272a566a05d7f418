import csv
import io
import tracemalloc

import numpy as np
import pytest

from streamrrcf import Fleet, Result, RobustRandomCutForest, StreamRRCF, load
from streamrrcf.cli import main
from streamrrcf.io import text_reader
from streamrrcf.io.file_reader import SensorFile
from streamrrcf.io.options import InputOptions

PARAMS = {"seed": 5, "n_trees": 20}
SPIKE = 900


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(text_reader, "BLOCK_BYTES", 1)  # leaves the minimum for each column
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    flow, level = random.normal(10, 1, 1000), random.normal(500, 20, 1000)
    level[SPIKE], flow[40] = -900, np.nan
    time = (np.datetime64("2024-01-01T00:00") + np.arange(1000)).astype(str)
    return {"timestamp": time, "level": level, "flow": flow}


@pytest.fixture
def detect(tmp_path, capsys):
    def run(table, *options, status=0):
        with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
        assert main(["detect", "in.csv", "--seed=5", "--n-trees=20", *options]) == status
        out, log = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(out))), log

    return run


def slice_table(table, rows):
    return {name: column[rows] for name, column in table.items()}


def assert_equal_to_library(rows, table, **params):
    readings = {name: table[name] for name in ("flow", "level")}
    expected = StreamRRCF(**PARAMS, **params).process_many(
        readings, t=table["timestamp"].astype("M8[s]")
    )
    words = {"true": 1, "false": 0}
    for name in Result._fields:
        actual = [float(words.get(row[name], row[name])) for row in rows]
        assert actual == getattr(expected, name).tolist(), name


def test_results_equal_process_many_exactly(detect, table):
    rows, log = detect(table)
    assert_equal_to_library(rows, table)
    assert [row["timestamp"] for row in rows] == table["timestamp"].tolist()
    assert "scoring 'level', 'flow'; time: 'timestamp'" in log
    assert "warning" not in log


def test_each_alarm_names_its_leading_channel(detect, table):
    rows, _ = detect(table)
    assert (rows[SPIKE]["leading_channel"], rows[SPIKE]["direction"]) == ("level", "down")
    assert float(rows[SPIKE]["expected"]) == pytest.approx(500, abs=100)
    assert all(bool(row["leading_channel"]) == (row["alarm"] == "true") for row in rows)


def test_letter_case_changes_no_score(detect, table):
    rows, _ = detect(
        {"TIMESTAMP": table["timestamp"], "Level": table["level"], "flow": table["flow"]}
    )
    assert_equal_to_library(rows, table)


def test_channel_parameter_ignores_case_and_rejects_unknown_names(detect, table):
    rows, _ = detect(table, "--direction", "LEVEL=up")
    assert_equal_to_library(rows, table, direction={"level": "up"})
    assert "'levle' is not among" in detect(table, "--direction", "levle=up", status=1)[1]


def test_passthrough_column_is_copied_and_not_scored(detect, table):
    rows, _ = detect({**table, "alarm": np.arange(1000) % 2}, "--keep", "alarm")
    assert_equal_to_library(rows, table)
    assert [row["input_alarm"] for row in rows[:2]] == ["0", "1"]


def test_copied_text_stays_text_in_a_spreadsheet(detect, table):
    notes = ["=1+1", "+a", "-a", "@a", "\t=a", 'a,"b"\nc', "-1.5", "ü"] * 125
    text_table = {"time": table["timestamp"], "=level": table["level"], "@note": notes}
    rows, _ = detect(text_table, "--keep", "@note")
    actual = [row["'@note"] for row in rows[:8]]
    assert actual == ["'=1+1", "'+a", "'-a", "'@a", "'=a", 'a,"b"\nc', "-1.5", "ü"]
    assert rows[SPIKE]["leading_channel"] == "'=level"


def test_rows_out_of_order_are_reported_and_scored_as_they_come(detect, table):
    table["timestamp"][[700, 800, 801]] = "2023-01-01T00:00", "", table["timestamp"][799]
    rows, log = detect(table)
    assert_equal_to_library(rows, table)
    assert "out of time order: 1, the first on line 702" in log
    assert "no time, or an impossible one: 1, the first on line 802" in log
    assert "same time as the row before: 1, the first on line 803" in log


def test_malformed_cell_fails_before_any_output(detect, table, tmp_path):
    rows, log = detect({**table, "flow": [*table["flow"][:-1], "1.2.3"]}, "--state=s", status=1)
    assert "in.csv: line 1001, column 'flow': '1.2.3' is not a number" in log
    assert not rows
    assert not (tmp_path / "s").exists()


def test_resumed_run_equals_one_run(detect, table):
    first, _ = detect(slice_table(table, slice(600)), "--state=s")
    rest = {name.upper(): column for name, column in slice_table(table, slice(600, None)).items()}
    second, _ = detect(rest, "--state=s")
    assert_equal_to_library(first + second, table)
    assert second[SPIKE - 600]["leading_channel"] == "LEVEL"
    assert load("s").n_seen == 1000


def test_incompatible_state_is_rejected_and_unchanged(detect, table, tmp_path):
    detect(slice_table(table, slice(9)), "--state=s")
    saved = (tmp_path / "s").read_bytes()
    assert "seed=5, not 6" in detect(table, "--state=s", "--seed=6", status=1)[1]
    assert "has the channels 'flow', 'level'" in detect({"rpm": [1]}, "--state=s", status=1)[1]
    assert (tmp_path / "s").read_bytes() == saved
    assert "cannot load" in detect(table, "--state=in.csv", status=1)[1]
    RobustRandomCutForest().save("other")
    assert "not a StreamRRCF" in detect(table, "--state=other", status=1)[1]


def test_each_key_has_its_own_detector_across_runs(detect, table):
    keys = np.random.default_rng(1).choice(["007", "7", "NA"], 1000)
    keyed = {**table, "unit": keys}
    options = "--key-column=unit", "--state=fleet", "--memory-budget=1M"
    rows = [
        row
        for s in (slice(500), slice(500, None))
        for row in detect(slice_table(keyed, s), *options)[0]
    ]
    assert [row["unit"] for row in rows] == keys.tolist()
    for key in set(keys):
        assert_equal_to_library(
            [r for r in rows if r["unit"] == key], slice_table(table, keys == key)
        )


def test_interrupted_keyed_run_leaves_state_unchanged(detect, table, monkeypatch):
    def interrupt(data):
        if data.count(b"\n") > 1:  # after the header, when rows have been scored
            raise KeyboardInterrupt

    keyed = {**table, "unit": np.arange(1000) % 20}
    options = "--key-column=unit", "--state=fleet", "--memory-budget=1M"
    detect(slice_table(keyed, slice(40)), *options)
    monkeypatch.setattr("streamrrcf.cli.detect.write_results", interrupt)
    detect(keyed, *options, status=130)
    with Fleet("fleet") as fleet:
        assert [fleet.detector(key).n_seen for key in fleet] == [2] * 20


@pytest.mark.parametrize("options", [[], ["--key-column=unit"]])
def test_rows_at_or_before_the_saved_time_are_not_learned_again(detect, table, options):
    keyed = {**table, "unit": np.array(["a"] * 1000)}
    first, _ = detect(slice_table(keyed, slice(600)), "--state=s", *options)
    second, log = detect(keyed, "--state=s", *options)
    assert "skipped 600 rows" in log
    assert_equal_to_library(first + second, table)
    rows, log = detect(keyed, "--state=s", *options)
    assert rows == []
    assert "skipped 1000 rows" in log


@pytest.mark.parametrize("options", [[], ["--key-column=unit"]])
def test_changed_mutable_parameter_is_applied_and_logged(detect, table, options):
    keyed = {**table, "unit": np.array(["a"] * 1000)}
    detect(slice_table(keyed, slice(600)), "--state=s", *options)
    rows, log = detect(keyed, "--state=s", "--threshold=0.875", *options)
    assert {row["threshold"] for row in rows} == {"0.875"}
    assert "0.875" in log


def test_newest_first_file_is_scored_oldest_first(detect, table):
    rows, log = detect(slice_table(table, slice(None, None, -1)))
    assert_equal_to_library(rows[::-1], table)
    assert [row["timestamp"] for row in rows[::-1]] == table["timestamp"].tolist()
    assert "warning" not in log


def test_incidents_equal_those_of_the_library(detect, table):
    rows, _ = detect(table, "--incidents")
    values = {name: table[name] for name in ("flow", "level")}
    results = StreamRRCF(**PARAMS).process_many(values, t=table["timestamp"].astype("M8[s]"))
    assert SPIKE in [incident.start for incident in results.incidents]
    for row, incident in zip(rows, results.incidents, strict=True):
        assert list(row) == list(incident._fields)
        assert (row["channel"], row["kind"]) == (incident.channel, incident.kind)
        assert (row["start_time"], row["end"]) == (str(incident.start_time), str(incident.end))
        assert float(row["severity"]) == incident.severity


@pytest.mark.parametrize(("key", "expected_keys"), [("", set()), ("a", {"b"}), ("c", {"a", "b"})])
def test_maintenance_suppresses_incidents_of_its_key(detect, table, tmp_path, key, expected_keys):
    keyed = {name: column.repeat(2) for name, column in table.items()} | {"unit": ["a", "b"] * 1000}
    start, end = table["timestamp"][[SPIKE - 2, SPIKE]]
    (tmp_path / "stops.csv").write_text(f"start,end,key\n{start},{end},{key}\n")
    rows, log = detect(keyed, "--key-column=unit", "--incidents", "--maintenance=stops.csv")
    assert {row["key"] for row in rows if row["start"] == str(SPIKE)} == expected_keys
    assert ("keys that the input lacks" in log) == (key == "c")


@pytest.mark.parametrize("other", ["PUMP 1", "pump\N{NO-BREAK SPACE}1", "pump 1\0"])
def test_confusable_keys_are_separate_with_a_warning(detect, other):
    _, log = detect({"unit": ["pump 1", other], "x": [1, 2]}, "--key-column=unit")
    assert "look alike" in log


def test_order_is_checked_within_each_key(detect):
    table = {"time": [5, 1, 6, 2, 4], "unit": list("ababa"), "x": [1] * 5}
    assert "out of time order: 1, the first on line 6" in detect(table, "--key-column=unit")[1]


@pytest.mark.parametrize("options", [[], ["--key-column=unit", "--plot-key=b"]])
def test_plot(detect, table, tmp_path, options):
    pytest.importorskip("matplotlib")
    detect({**table, "unit": list("ab") * 500}, "--plot=run.svg", *options)
    drawing = (tmp_path / "run.svg").read_text(encoding="utf-8")
    assert all(word in drawing for word in ("level", "flow", "in.csv: b" if options else "in.csv"))


@pytest.mark.parametrize("options", [[], ["--key-column=unit"]])
def test_plot_incident(detect, table, tmp_path, options):
    keyed = {**table, "unit": ["a"] * 1000}
    rows, _ = detect(keyed, "--incidents", *options)
    (incident_id,) = [row["id"] for row in rows if row["start"] == str(SPIKE)]
    detect(keyed, "--plot=run.svg", f"--plot-incident={incident_id}", *options)
    assert f"incident {incident_id}: level" in (tmp_path / "run.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "message"), [("run.csv", ".png"), ("no/run.png", "does not exist")]
)
def test_invalid_plot_path_fails_before_scoring(detect, table, name, message):
    pytest.importorskip("matplotlib")
    rows, log = detect(table, "--plot", name, status=1)
    assert not rows
    assert message in log


def test_reader_memory_is_independent_of_row_count(tmp_path, monkeypatch):
    monkeypatch.setattr(text_reader, "BLOCK_BYTES", 2**17)
    (tmp_path / "short.csv").write_text("time,x\n1,2\n")
    SensorFile(tmp_path / "short.csv", InputOptions())  # lazy imports must not count
    peaks = []
    for count in (6000, 60_000):
        (tmp_path / "long.csv").write_text(
            "time,x,note\n" + f"1700000000,1.5,{'a' * 200}\n" * count
        )
        tracemalloc.start()
        file = SensorFile(tmp_path / "long.csv", InputOptions())
        assert sum(len(batch.lines) for batch in file.read_batches()) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("arguments", [["detect", "absent.csv"], ["watch"]])
def test_memory_budget_without_unit_is_rejected(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments, "--memory-budget=512"])
    assert "--memory-budget: expected a size such as 200M" in capsys.readouterr().err
