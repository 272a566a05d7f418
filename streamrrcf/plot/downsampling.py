"""Downsampling of lines and markers, which bounds the drawing time and the file size."""

import numpy as np

from streamrrcf._typing import FloatArray, IntArray

# Both are finer than the pixels of a figure.
LINE_BUCKET_COUNT = 2000
MARKER_GRID_SIZE = 500


def select_extrema(values: FloatArray) -> IntArray:
    """Return the indices of the minimum and maximum of each bucket, which retains every spike.

    An all-NaN bucket yields the index of a NaN, which retains the gap.
    """
    bucket_size = -(-len(values) // LINE_BUCKET_COUNT)
    if bucket_size <= 2:
        return np.arange(len(values))
    padded = np.pad(values, (0, -len(values) % bucket_size), constant_values=np.nan)
    buckets = padded.reshape(-1, bucket_size)
    is_missing = np.isnan(buckets)
    starts = np.arange(0, len(values), bucket_size)
    minima = starts + np.where(is_missing, np.inf, buckets).argmin(axis=1)
    maxima = starts + np.where(is_missing, -np.inf, buckets).argmax(axis=1)
    return np.unique(np.concatenate(([0, len(values) - 1], minima, maxima)))


def select_distinct_markers(
    x: FloatArray | IntArray, y: FloatArray, candidates: IntArray
) -> IntArray:
    """Return one of `candidates` per occupied grid cell, which retains every isolated point."""
    candidates = candidates[np.isfinite(x[candidates]) & np.isfinite(y[candidates])]
    if len(candidates) <= 4 * MARKER_GRID_SIZE:
        return candidates
    columns, rows = (
        np.interp(v, (v.min(), v.max()), (0, MARKER_GRID_SIZE - 1)).astype(np.intp)
        for v in (x[candidates], y[candidates])
    )
    cell_indices = np.full((MARKER_GRID_SIZE, MARKER_GRID_SIZE), -1)
    cell_indices[columns, rows] = candidates
    return cell_indices[cell_indices >= 0]


def sample_indices(candidates: IntArray, count: int, seed: int | None = 0) -> IntArray:
    """Return a sorted random sample of at most `count` of `candidates`."""
    if len(candidates) <= count:
        return candidates
    return np.sort(np.random.default_rng(seed).choice(candidates, count, replace=False))
