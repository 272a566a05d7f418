"""Detection quality of one series: AUC-PR, event counts, and the Numenta benchmark's points."""

import math

import numpy as np

from streamrrcf.metrics import compute_average_precision, match_events

FALSE_ALARM_COST = 0.11  # in the standard profile, where a miss costs 1 and a detection earns 1


def compute_metrics(scores, alarms, labels):
    """Return AUC-PR or NaN, F1's numerator and denominator, and NAB's points and maximum.

    The first 15% of the series, or 750 rows at most, is not evaluated.
    """
    first_row = min(int(0.15 * len(labels)), 750)
    precision = math.nan
    if labels[first_row:].any():
        precision = compute_average_precision(labels[first_row:], scores[first_row:])
    events = match_events(labels, alarms, np.arange(len(labels)) >= first_row)
    f1_denominator = events.detected_count + events.false_alarm_count + events.event_count
    points = compute_nab_points(alarms, labels, first_row)
    return precision, 2 * events.detected_count, f1_denominator, *points


def compute_nab_points(alarms, labels, first_row):
    """Return the points above those of a detector without alarms, and the maximum."""
    bounds = np.flatnonzero(np.diff(labels.astype(int), prepend=0, append=0))
    faults = [range(start, end) for start, end in bounds.reshape(-1, 2)]
    points, detected = 0.0, set()
    for row in first_row + np.flatnonzero(alarms[first_row:]):
        fault = next((fault for fault in reversed(faults) if fault.start <= row), None)
        if fault is None:
            points -= FALSE_ALARM_COST
        elif row not in fault:
            relative_delay = (row - fault.stop + 1) / max(len(fault) - 1, 1)
            points -= FALSE_ALARM_COST * (
                compute_sigmoid(relative_delay) if relative_delay <= 3 else 1
            )
        elif fault not in detected:
            detected.add(fault)
            points += 1 + compute_sigmoid((fault.stop - row) / len(fault)) / compute_sigmoid(1)
    return points, sum(2 if fault.stop > first_row else 1 for fault in faults)


def compute_sigmoid(distance):
    return 2 / (1 + math.exp(-5 * distance)) - 1
