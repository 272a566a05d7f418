import numpy as np
import pytest

from streamrrcf import evaluate
from streamrrcf.cli import main

TIMES = np.datetime64("2024-01-01T00:00") + np.arange(1500)
FLOW = np.random.default_rng(0).normal(20, 1, 1500).round(3)
FLOW[[500, 900]] += 40
LABELS = np.isin(np.arange(1500), [500, 1200])


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(columns, *options, status=0):
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / "in.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        assert main(["evaluate", "in.csv", *options]) == status
        return capsys.readouterr()

    return run


def format_expected(**kwargs):
    report = evaluate({"flow": FLOW}, LABELS, **kwargs)
    assert (report.detected_count, report.event_count) == (1, 2)
    return f"{report}\n\n{report.format_thresholds()}\n"


@pytest.mark.parametrize(
    ("label_column", "options"),
    [("anomaly", []), ("Broken", ["--label-column=broken"]), ("label", ["--faults=faults.csv"])],
)
def test_report_equals_that_of_the_library(run_evaluate, tmp_path, label_column, options):
    (tmp_path / "faults.csv").write_text("".join(f"{time},{time}\n" for time in TIMES[LABELS]))
    output, _ = run_evaluate({"time": TIMES, "flow": FLOW, label_column: LABELS}, *options)
    assert output == format_expected(t=TIMES)


def test_fault_log_has_row_indices_without_times(run_evaluate, tmp_path):
    (tmp_path / "faults.csv").write_text("start,end\n500,500\n1200,1200\n")
    assert run_evaluate({"flow": FLOW}, "--faults=faults.csv").out == format_expected()


def test_each_key_has_a_report(run_evaluate):
    columns = {"time": TIMES.repeat(2), "flow": FLOW.repeat(2), "label": LABELS.repeat(2)}
    output, _ = run_evaluate(columns | {"unit": ["a", "b"] * 1500}, "--key-column=unit")
    report = format_expected(t=TIMES)
    assert output == f"key 'a'\n{report}\nkey 'b'\n{report}"


def test_threshold_from_the_table_reproduces_its_row(run_evaluate, run_detect, tmp_path):
    columns = {"time": TIMES, "flow": FLOW, "label": LABELS}
    table = run_evaluate(columns).out.split("\n\n")[-1].splitlines()[1:]
    expected_rows = evaluate({"flow": FLOW}, LABELS, t=TIMES).by_threshold
    assert len({row.false_alarm_count for row in expected_rows}) > 1
    for line, expected in zip(table, expected_rows, strict=True):
        option = f"--threshold={line.split()[0]}"
        rows, _ = run_detect(tmp_path / "in.csv", option)
        alarms = np.flatnonzero([row["alarm"] == "true" for row in rows])
        is_near_fault = [any(-5 <= row - fault <= 20 for fault in (500, 1200)) for row in alarms]
        assert is_near_fault.count(False) == expected.false_alarm_count


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [({}, [], "--label-column"), ({"state": ["fine"] * 1500}, ["--label-column=state"], "'fine'")],
)
def test_unusable_labels_are_an_error(run_evaluate, labels, options, cause):
    assert cause in run_evaluate({"flow": FLOW} | labels, *options, status=1).err
