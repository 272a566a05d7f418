"""Filling the gaps of a recorded series, as a stream fills them one by one."""

import numpy as np

from streamrrcf._typing import FloatArray


def fill_missing(rows: FloatArray) -> FloatArray:
    """A gap takes the reading before it, or else the first. A channel without any is 0.

    Examples
    --------
    >>> fill_missing(np.array([[np.nan, 1, np.inf, 2]]).T).ravel().tolist()
    [1.0, 1.0, 1.0, 2.0]
    """
    present = np.isfinite(rows)
    if present.all():
        return rows
    sources = np.where(present, np.arange(len(rows))[:, np.newaxis], present.argmax(axis=0))
    return np.take_along_axis(np.where(present, rows, 0.0), np.maximum.accumulate(sources), axis=0)
