from itertools import groupby

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streamrrcf.metrics import compute_average_precision, match_events


def match_events_reference(labels, alarms, is_evaluated, rows_before, rows_after):
    """Return (start, end, first alarm) of each event and the false alarms, row by row."""
    rows = range(len(labels))
    in_event = [labels[max(row - rows_after, 0) : row + rows_before + 1].any() for row in rows]
    events = []
    for is_event, group in groupby(rows, in_event.__getitem__):
        event_rows = list(group)
        label_rows = [row for row in event_rows if labels[row]]
        if is_event and is_evaluated[label_rows].any():
            first_alarm = next((row for row in event_rows if alarms[row] and is_evaluated[row]), -1)
            events.append((label_rows[0], label_rows[-1], first_alarm))
    return events, [row for row in rows if alarms[row] and is_evaluated[row] and not in_event[row]]


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_average_precision_matches_scikit_learn(decimals):
    signal, noise = np.random.default_rng(0).normal(size=(2, 500))
    labels, scores = signal > 1, (signal + noise).round(decimals)
    expected = average_precision_score(labels, scores)
    assert compute_average_precision(labels, scores) == pytest.approx(expected)


def test_average_precision_without_positive_labels_is_nan():
    assert np.isnan(compute_average_precision(np.zeros(3, bool), np.arange(3.0)))


def test_match_events_matches_reference():
    rng = np.random.default_rng(0)
    for _ in range(300):
        labels, alarms, is_evaluated = rng.random((3, 80)) < rng.random((3, 1)) ** [[4], [3], [0.3]]
        tolerances = rng.integers(0, 8, 2)
        match = match_events(labels, alarms, is_evaluated, *tolerances)
        events = list(zip(match.starts, match.ends, match.first_alarms, strict=True))
        expected = match_events_reference(labels, alarms, is_evaluated, *tolerances)
        assert (events, match.false_alarms.tolist()) == expected


def test_event_match_counts_and_delays():
    rows = np.arange(400)
    labels, alarms = np.isin(rows, [100, 101, 200, 300]), np.isin(rows, [5, 94, 95, 220, 321])
    match = match_events(labels, alarms, rows >= 10)
    assert (match.detected_count, match.event_count, match.false_alarm_count) == (2, 3, 2)
    assert match.delays.tolist() == [0, 20]
    assert match.normal_row_count == 390 - 27 - 26 - 26
    assert match.f1 == pytest.approx(4 / 7)
