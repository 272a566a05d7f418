"""The windows of a recorded series, and their features."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.features.window.statistics import (
    STATS_NAMES,
    compute_stats,
    create_moments,
    update_moments,
)
from streamrrcf.jit.decorators import batch_kernel

FEATURES = ("stats", "raw")

_BLOCK_VALUE_COUNT = 2**21


def get_window_starts(n_samples: int, window: int, stride: int) -> IntArray:
    return np.arange(0, n_samples - window + 1, stride)


def count_features(features: str, window: int) -> int:
    return window if features == "raw" else len(STATS_NAMES)


def compute_feature_blocks(
    rows: FloatArray, features: str, window: int, stride: int
) -> Iterator[FloatArray]:
    """Yield each window's features, in (windows, channels * features) blocks of bounded size."""
    rows = np.ascontiguousarray(rows)
    windows = sliding_window_view(rows, window, axis=0)[::stride]
    shape = rows.shape[1], count_features(features, window)
    group_size = 1 if features == "raw" else math.ceil(window / stride)
    block_size = group_size * math.ceil(_BLOCK_VALUE_COUNT / (group_size * math.prod(shape)))
    for first in range(0, len(windows), block_size):
        block = np.empty((min(block_size, len(windows) - first), *shape))
        if features == "raw":
            block[:] = windows[first : first + block_size]
        else:
            ring = np.zeros((window, rows.shape[1]))
            summaries = create_moments(ring, 0)
            _compute_window_stats(rows[first * stride :], stride, ring, summaries, block)
        yield block.reshape(len(block), -1)


@batch_kernel
def _compute_window_stats(
    rows: FloatArray, stride: int, ring: FloatArray, summaries: FloatArray, features: FloatArray
) -> None:
    """Write the (windows, channels, statistics) `features`. `ring` and `summaries` are scratch."""
    window, origin, count = len(ring), 0, 0
    for index in range(len(features)):
        start = index * stride
        # Restarting with each group of overlapping windows skips the rows that are in no window.
        if start >= origin + window:
            summaries[0] = 0.0
            origin, count = start, 0
        while origin + count < start + window - 1:
            for channel in range(rows.shape[1]):
                ring[count % window, channel] = rows[origin + count, channel]
            count += 1
            update_moments(summaries, ring, count)
        compute_stats(summaries, count % window, rows[origin + count], features[index])
