"""Detection quality of one series: AUC-PR, event counts, and the Numenta benchmark's points."""

import math

import numpy as np

from streamrrcf.metrics import compute_average_precision, find_segments

FALSE_ALARM_COST = 0.11  # in the standard profile, where a miss costs 1 and a detection earns 1
EVENT_ROWS_BEFORE, EVENT_ROWS_AFTER = 5, 20


def count_warm_up_rows(row_count):
    """The first 15% of a series, or 750 rows at most, are not evaluated."""
    return min(int(0.15 * row_count), 750)


def mask_events(labels):
    """An event is a labelled segment with a margin, so that an alarm may be early or late."""
    mask = np.zeros(len(labels), bool)
    for start, end in find_segments(labels):
        mask[max(start - EVENT_ROWS_BEFORE, 0) : end + EVENT_ROWS_AFTER] = True
    return mask


def compute_metrics(scores, alarms, labels):
    """Return the numbers of one series that `summarize_metrics` takes."""
    first_row, precision = count_warm_up_rows(len(labels)), math.nan
    if labels[first_row:].any():
        precision = compute_average_precision(labels[first_row:], scores[first_row:])
    is_event, evaluated = mask_events(labels)[first_row:], alarms[first_row:]
    is_detected = [evaluated[start:end].any() for start, end in find_segments(is_event)]
    counts = sum(is_detected), len(is_detected), (evaluated & ~is_event).sum(), (~is_event).sum()
    return precision, *counts, *compute_nab_points(alarms, labels, first_row)


def summarize_metrics(metrics):
    """Return a collection's mean AUC-PR, event F1, NAB score and false alarms per 10,000 rows."""
    metrics = np.array(metrics)
    detected, events, false, normal_rows, points, max_points = metrics[:, 1:].sum(axis=0)
    f1 = 2 * detected / (detected + false + events)
    return np.nanmean(metrics[:, 0]), f1, 100 * points / max_points, 1e4 * false / normal_rows


def format_figures(figures):
    return "{:.3f} / {:.3f} / {:.1f} / {:.1f}".format(*figures)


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
