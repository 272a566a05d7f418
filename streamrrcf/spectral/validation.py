"""From a recorded series to finite numbers."""

from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.imputation import fill_missing
from streamrrcf.samples.tables import read_table


def read_channels(series: Any, min_length: int, reason: str) -> FloatArray:
    """The series as (channels, samples). A missing reading repeats the one before it."""
    rows = read_table(series, Channels())[1]
    if len(rows) < min_length:
        raise ValueError(f"the series has {len(rows):,} samples, but {reason} needs {min_length:,}")
    return np.ascontiguousarray(fill_missing(rows).T)


def read_channel(series: Any, min_length: int, reason: str) -> FloatArray:
    """Like `read_channels`, for a series that must have one channel."""
    channels = read_channels(series, min_length, reason)
    if len(channels) != 1:
        raise ValueError(f"expected one channel but got {len(channels):,}: pass each on its own")
    return channels
