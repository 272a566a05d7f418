"""Downsampling of lines and markers, which bounds the drawing time and the file size."""

from collections.abc import Iterable, Sequence

import numpy as np

from streamrrcf._typing import FloatArray, IntArray

# Both are finer than the pixels of a figure.
LINE_BUCKET_COUNT = 2000
MARKER_GRID_SIZE = 500


def select_line_rows(curves: Sequence[FloatArray]) -> IntArray:
    """Return the rows that suffice to draw curves of equal length."""
    row_count = len(curves[0])
    bucket_size = -(-row_count // LINE_BUCKET_COUNT)
    if bucket_size <= 2:
        return np.arange(row_count)
    return select_extrema(curves, np.arange(row_count) // bucket_size)


def select_extrema(curves: Iterable[FloatArray], buckets: FloatArray | IntArray) -> IntArray:
    """Return the first and last row, and those of each curve's minimum and maximum in each bucket.

    `buckets` has each row's bucket, ascending. This retains every spike, and an all-NaN bucket
    retains a NaN, which shows as a gap.
    """
    starts = np.flatnonzero(np.diff(buckets, prepend=-1))
    sizes = np.diff(starts, append=len(buckets))
    retained = [np.array([0, len(buckets) - 1])]
    for values in curves:
        for reducer in (np.fmin, np.fmax):
            extrema = reducer.reduceat(values, starts).repeat(sizes)
            matches = np.flatnonzero((values == extrema) | np.isnan(extrema))
            retained.append(matches[matches.searchsorted(starts)])
    return np.unique(np.concatenate(retained))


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
