"""Plainly visible faults, added to real series. Their labels are exact, unlike published ones.

Each is sized from the `REFERENCE_ROWS` before it, in one varying channel.

spike    One row, 3 times the reference range beyond the reading.
shift    60 rows, offset by twice the reference range.
drift    A ramp over 200 rows to 3 times the reference range.
noise    60 rows of added noise, with a standard deviation of twice the largest reference step.
freeze   100 rows of one value, where the reference has no run of that value longer than 5 rows.
"""

import numpy as np

REFERENCE_ROWS = 600
DURATIONS = {"spike": 1, "shift": 60, "drift": 200, "noise": 60, "freeze": 100}


def add_fault(rng: np.random.Generator, column: np.ndarray, start: int, kind: str) -> bool:
    """Change `column` in place. Return False, and change nothing, if the fault would not be
    visible.
    """
    reference, rows = (
        column[start - REFERENCE_ROWS : start],
        column[start : start + DURATIONS[kind]],
    )
    if np.isnan(reference).any() or np.isnan(rows).any() or len(np.unique(reference)) < 10:
        return False
    size = np.ptp(reference) * rng.choice([-1, 1])
    if kind == "freeze":
        is_equal = np.lib.stride_tricks.sliding_window_view(reference == reference[-1], 6)
        if is_equal.all(axis=1).any() or len(np.unique(rows)) < 10:
            return False
        rows[:] = reference[-1]
    elif kind == "noise":
        rows += rng.normal(0, 2 * np.abs(np.diff(reference)).max(), len(rows))
    else:
        rows += {
            "spike": 3 * size,
            "shift": 2 * size,
            "drift": np.linspace(0, 3 * size, len(rows)),
        }[kind]
    return True


def inject_faults(
    values: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[slice]]:
    """Return a copy with faults at irregular intervals, and the detection window of each."""
    values, faults, start = values.copy(), [], 0
    max_duration = max(DURATIONS.values())
    while (start := start + int(rng.integers(1000, 4000))) < len(values) - max_duration:
        kind, channels = str(rng.choice(list(DURATIONS))), rng.permutation(values.shape[1])
        is_normal = not labels[start - REFERENCE_ROWS : start + max_duration].any()
        if is_normal and any(add_fault(rng, values[:, index], start, kind) for index in channels):
            faults.append(slice(start, start + DURATIONS[kind] + 2))
    return values, faults
