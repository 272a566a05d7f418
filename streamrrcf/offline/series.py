"""From what users pass as recorded series to arrays without missing readings."""

from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.imputation import fill_missing
from streamrrcf.samples.matching import read_matching
from streamrrcf.samples.tables import read_table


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
    series_list = series if is_list else [series]
    for index, table in enumerate(series_list):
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
