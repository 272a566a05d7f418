"""From what users pass as recorded series to blocks of windows' features."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.features.window_features import RawFeatures, StatsFeatures
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.imputation import fill_missing
from streamrrcf.samples.matching import read_matching
from streamrrcf.samples.tables import read_table

FEATURES: dict[str, type[RawFeatures]] = {"stats": StatsFeatures, "raw": RawFeatures}

_BLOCK_READINGS = 2**18


def is_series_list(series: Any) -> bool:
    """Whether this is a list of series. A list of numbers, or of rows of numbers, is one series."""
    if not isinstance(series, list | tuple) or not series:
        return False
    first = series[0]
    if isinstance(first, list | tuple):
        return bool(first) and np.ndim(first[0]) > 0
    return isinstance(first, dict) or hasattr(first, "columns") or np.ndim(first) > 0


def read_series(
    series: Any, window: int, channels: Channels | None = None
) -> tuple[Channels, list[FloatArray]]:
    """Return each series as finite (samples, channels). The first can set the channels."""
    is_list, tables = is_series_list(series), []
    for index, table in enumerate(series if is_list else [series]):
        try:
            if channels is None:
                channels, rows = read_table(table, Channels())
            else:
                rows = read_matching(table, channels)
            if len(rows) < window:
                raise ValueError(
                    f"the series has {len(rows):,} samples, fewer than the window of {window:,}"
                )
            if not (has_readings := np.isfinite(rows).any(axis=0)).all():
                raise ValueError(
                    f"channel {channels.names[has_readings.argmin()]!r} has no readings"
                )
            tables.append(fill_missing(rows))
        except ValueError as error:
            if is_list:
                raise ValueError(f"series {index} of the list: {error}") from error
            raise
    assert channels is not None
    return channels, tables


def get_window_starts(n_samples: int, window: int, stride: int) -> np.ndarray:
    return np.arange(0, n_samples - window + 1, stride)


def compute_feature_blocks(
    rows: FloatArray, features: str, window: int, stride: int
) -> Iterator[FloatArray]:
    """The features of each window in order, as (windows, channels * features) blocks.

    The streaming stage takes many segments of the series side by side, as if they were channels,
    so one call from Python advances them all. Memory does not grow with the series.
    """
    starts = get_window_starts(len(rows), window, stride)
    n_features = len(FEATURES[features](window).names)
    # Enough windows to amortize filling the ring for a segment, without making blocks large.
    windows_per_segment = min(
        math.ceil(window / stride), math.ceil(8 * window / n_features), len(starts)
    )
    windows_per_block = windows_per_segment * math.ceil(_BLOCK_READINGS / (window * rows.shape[1]))
    for first in range(0, len(starts), windows_per_block):
        block_starts = starts[first : first + windows_per_block]
        segment_starts = block_starts[::windows_per_segment]
        stage, feature_rows = FEATURES[features](window), []
        for step in range(window + (windows_per_segment - 1) * stride):
            values = rows.take(segment_starts + step, axis=0, mode="clip").ravel()
            if step + 1 >= window and (step + 1 - window) % stride == 0:
                feature_rows.append(stage.compute_features(values).reshape(len(segment_starts), -1))
            stage.append_sample(values)
        yield np.stack(feature_rows, axis=1).reshape(-1, feature_rows[0].shape[1])[
            : len(block_starts)
        ]
