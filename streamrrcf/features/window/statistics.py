"""Features of the latest window alone: `"stats"` and `"raw"`.

The statistics take amortized constant time. The window is the end of the previous lap of a ring
buffer and the start of this one. Summaries of every such end are made once a lap, and the start's
grows with each sample.
"""

import math

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.features.moments import (
    MOMENT_COUNT,
    ROUNDING,
    compute_std,
    create_single_moments,
    merge_moments,
    read_moments,
    write_moments,
)
from streamrrcf.jit.decorators import inlined, kernel

STATS_NAMES = ("mean", "sd", "min", "max", "rms", "skewness", "kurtosis", "slope")
SD, MINIMUM, MAXIMUM = 1, 2, 3


def get_lag_names(window: int) -> tuple[str, ...]:
    return tuple(f"lag_{lag}" for lag in reversed(range(window)))


def create_moments(rows: FloatArray, sample_count: int) -> FloatArray:
    """Summarize a (window, channels) ring that has received `sample_count` samples."""
    summaries = np.zeros((len(rows) + 1, rows.shape[1], MOMENT_COUNT))
    if rows.size:
        _summarize(summaries, rows, sample_count % len(rows))
    return summaries


# In `summaries`, row 0 is this lap's start, and row i > 0 is the ring from position i to its end.


@inlined
def _add_to_start(summaries: FloatArray, rows: FloatArray, position: int) -> None:
    for channel in range(rows.shape[1]):
        start = summaries[0, channel]
        write_moments(
            start,
            merge_moments(read_moments(start), create_single_moments(rows[position, channel])),
        )


@kernel
def update_moments(summaries: FloatArray, rows: FloatArray, sample_count: int) -> None:
    """Add the sample that was just written to the ring."""
    if sample_count % len(rows):
        _add_to_start(summaries, rows, sample_count % len(rows) - 1)
    else:
        summaries[0] = 0.0
        _summarize(summaries, rows, 0)


@kernel
def _summarize(summaries: FloatArray, rows: FloatArray, next_position: int) -> None:
    for position in range(next_position):
        _add_to_start(summaries, rows, position)
    for position in range(len(rows) - 1, next_position, -1):
        for channel in range(rows.shape[1]):
            later = read_moments(summaries[position + 1, channel])
            end = merge_moments(create_single_moments(rows[position, channel]), later)
            write_moments(summaries[position, channel], end)


@kernel
def compute_stats(
    summaries: FloatArray, position: int, values: FloatArray, features: FloatArray
) -> None:
    """Write the (channels, statistics) of the window that ends with `values` at ring `position`.

    `sd` divides by n - 1, `kurtosis` is the excess over 3, and `slope` is by least squares, per
    sample.
    """
    for channel in range(len(values)):
        start = merge_moments(
            read_moments(summaries[0, channel]), create_single_moments(values[channel])
        )
        window = merge_moments(read_moments(summaries[position + 1, channel]), start)
        n, variance, row = window.n, window.squares / window.n, features[channel]
        row[0], row[2], row[3] = window.mean, window.low, window.high
        row[4] = math.sqrt(window.mean**2 + variance)
        if window.high - window.low <= ROUNDING * abs(window.mean) or variance**2 == 0:
            row[1] = row[5] = row[6] = row[7] = 0.0
        else:
            row[1] = compute_std(window)
            row[5] = window.cubes / n / variance**1.5
            row[6] = window.fourths / n / variance**2 - 3
            row[7] = window.trend * 12 / (n * (n * n - 1))
