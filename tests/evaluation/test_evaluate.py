from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import average_precision_score

from streamrrcf import StreamRRCF, evaluate
from streamrrcf.evaluation.report import ThresholdRow

ROW_COUNT = 2000
TIMES = pd.date_range("2025-03-01", periods=ROW_COUNT, freq="min")
# The first fault shows 3 rows late, the second not at all, and the spike at 1700 is not logged.
FAULT_ROWS = [(597, 609), (1200, 1210)]
FLOW = np.random.default_rng(0).normal(100, 1, ROW_COUNT)
FLOW[600:610] -= 40
FLOW[1700] += 20
LABELS = np.isin(np.arange(ROW_COUNT), np.r_[597:610, 1200:1211])
FAULT_TIMES = [(TIMES[start], TIMES[end]) for start, end in FAULT_ROWS]
FRAME = pd.DataFrame({"flow": FLOW}, index=TIMES)


def get_figures(report):
    return ThresholdRow._make(getattr(report, name) for name in ThresholdRow._fields)


@pytest.fixture(scope="module")
def report():
    return evaluate(FRAME, LABELS)


def test_report_matches_direct_run(report):
    results = StreamRRCF(seed=0).process_many(FRAME)
    assert_array_equal(report.results.score, results.score)
    assert report.events == [(597, 609, 600), (1200, 1210, None)]
    assert (report.detected_count, report.event_count, report.false_alarms) == (1, 2, [1700])
    assert (report.delays, report.delay_seconds, report.f1) == ([3], [180], 0.5)
    normal_row_count = results.ready.sum() - (13 + 25) - (11 + 25)
    assert report.false_alarms_per_10k == pytest.approx(1e4 / normal_row_count)
    assert report.false_alarms_per_day == pytest.approx(1440 / normal_row_count)
    expected_auc = average_precision_score(LABELS[results.ready], results.score[results.ready])
    assert report.auc_pr == pytest.approx(expected_auc)
    assert "1 of 2" in str(report) and "median 3 min" in str(report)


@pytest.mark.parametrize(
    ("X", "labels"),
    [
        (FRAME, LABELS.astype(int).tolist()),
        (FRAME.assign(label=LABELS), "label"),
        (FRAME.assign(label=LABELS), LABELS),
        (FRAME.assign(leak=LABELS), "leak"),
        (FRAME.assign(leak=LABELS), pd.Series(LABELS, name="leak")),
        (FRAME, pd.Series(LABELS, name="flow")),
        (FRAME, [{"start": start, "end": end} for start, end in FAULT_TIMES]),
        (pa.table({"time": TIMES, "flow": FLOW, "label": LABELS}), "label"),
        ({"time": TIMES, "flow": FLOW, "label": LABELS}, "label"),
        (FRAME.assign(label=LABELS).reset_index(names="time").to_dict("records"), "label"),
        (FRAME, FAULT_TIMES),
        (FRAME, iter(FAULT_TIMES)),
        (FRAME, np.array(FAULT_TIMES, "M8[ns]")),
        (FRAME, [(str(start), str(end)) for start, end in FAULT_TIMES]),
        (FRAME, [(start.timestamp(), end.timestamp()) for start, end in FAULT_TIMES]),
        (
            FRAME,
            pd.DataFrame(FAULT_TIMES, columns=["Start", "End"]).assign(vendor="x").iloc[:, ::-1],
        ),
        (FRAME.tz_localize("Asia/Tokyo"), FAULT_TIMES),
        (
            FRAME.tz_localize(UTC),
            [[t.tz_localize(UTC).tz_convert("Asia/Tokyo") for t in pair] for pair in FAULT_TIMES],
        ),
    ],
)
def test_label_forms_give_same_report(X, labels, report):
    actual = evaluate(X, labels)
    assert actual.results.channels == ("flow",)
    assert actual.events == report.events
    assert actual.false_alarms == report.false_alarms


def test_fault_log_without_times_holds_row_indices(report):
    actual = evaluate(FLOW, FAULT_ROWS)
    assert actual.events == report.events
    assert actual.delay_seconds is None and actual.false_alarms_per_day is None
    assert "3 rows" in actual.format_thresholds()


def test_each_threshold_row_is_reproduced_by_a_run(report):
    rows = report.by_threshold
    assert len({row.threshold for row in rows}) == 8
    assert rows[0].false_alarm_count > rows[-1].false_alarm_count
    printed_thresholds = [line.split()[0] for line in report.format_thresholds().splitlines()[1:]]
    for row, text in zip(rows, printed_thresholds, strict=True):
        assert get_figures(evaluate(FRAME, LABELS, threshold=float(text))) == row


def test_by_threshold_ignores_later_changes_to_input():
    flow = FLOW.copy()
    report = evaluate(flow, LABELS, thresholds=[0.7], threshold=0.7)
    flow[:] = 0
    assert report.by_threshold == [get_figures(report)]


def test_tolerances_are_adjustable():
    report = evaluate(FLOW, [(590, 597), (1703, 1705)], rows_before=2, rows_after=2)
    assert (report.detected_count, report.false_alarms) == (0, [600, 1700])
    report = evaluate(FLOW, [(590, 597), (1703, 1705)], rows_before=3, rows_after=3)
    assert (report.delays, report.false_alarms) == ([10, 0], [])


def test_faults_in_warm_up_maintenance_or_outside_data_are_excluded():
    skip = np.isin(np.arange(ROW_COUNT), np.r_[1190:1220, 1690:1710])
    report = evaluate(FLOW, [(5, 9), *FAULT_ROWS, (9000, 9001)], skip=skip)
    assert (report.event_count, report.excluded_count, report.false_alarm_count) == (1, 3, 0)


@pytest.mark.parametrize("day", ["2025-03-02", date(2025, 3, 2)])
def test_end_date_without_time_includes_its_day(day):
    times = np.datetime64("2025-03-01T22:00") + np.arange(ROW_COUNT) * np.timedelta64(1, "m")
    (event,) = evaluate(FLOW, [(day, day)], t=times).events
    assert event[:2] == (120, 120 + 1439)


def test_fault_between_samples_labels_next_row():
    assert evaluate(FLOW, [(599.2, 599.4)]).events == [(600, 600, 600)]


def test_time_gap_does_not_dilute_false_alarm_rate():
    seconds = 60.0 * np.arange(ROW_COUNT)
    seconds[1000:] += 500 * 86_400
    report = evaluate(FLOW, [], t=seconds)
    assert report.false_alarm_count >= 2 and np.isnan(report.auc_pr)
    assert report.false_alarms_per_day == pytest.approx(report.false_alarms_per_10k * 0.144, 0.01)


@pytest.mark.parametrize(
    ("X", "labels", "options", "message"),
    [
        (FLOW, LABELS[1:], {}, "1,999 values for 2,000 rows"),
        (FLOW, np.where(LABELS, np.nan, 0), {}, "row 597 is nan"),
        (FLOW, ["ok"] * ROW_COUNT, {}, "row 0 is 'ok'"),
        (FLOW, None, {}, "labels must be"),
        (FRAME, "label", {}, "not a column"),
        (FLOW, [(9, 5)], {}, "fault 0 needs a start"),
        (FRAME, [(TIMES[0], pd.NaT)], {}, "fault 0 needs a start"),
        (FLOW, [(1, 2, 3)], {}, "fault 0 must be a pair"),
        (FRAME, [("1/2/2025", "1/3/2025")], {}, "ISO 8601"),
        (FLOW, {"a": [1], "b": [2], "c": [3]}, {}, "one 'start' and one 'end'"),
        (FLOW, FAULT_TIMES, {}, "pass t"),
        (FRAME, FAULT_ROWS, {}, "no fault overlaps the data, which runs from 2025-03-01"),
        (FRAME, [(datetime(2025, 3, 1, tzinfo=UTC),) * 2], {}, "has a time zone"),
        (FLOW[:10], LABELS[:10], {}, "warm-up"),
        ([], [], {}, "no rows"),
        (FLOW, LABELS, {"thresholds": [80]}, "threshold must be at most 1"),
        (FLOW, LABELS, {"rows_after": -1}, "rows_after"),
    ],
)
def test_invalid_input_names_cause(X, labels, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(X, labels, **options)
