"""Table input for a fitted detector, whose channels are fixed."""

from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.samples.channels import Channels
from streamrrcf.samples.tables import read_table, read_timed_table


def read_matching(table: Any, channels: Channels) -> FloatArray:
    """The (rows, channels) values of a table that has these channels, no more and no fewer.

    A stream imputes an absent channel and adds a new one. Here both raise ValueError.

    Examples
    --------
    >>> read_matching([1, 2], Channels(["flow"])).tolist()
    [[1.0], [2.0]]
    """
    actual, rows, _ = read_timed_table(
        table, Channels(time_name=channels.time_name), value_names=channels.names
    )
    if actual.names == channels.names or (
        len(actual.names) == len(channels.names) == 1
        and (channels.names == (0,) or np.ndim(table) == 1)
    ):
        return rows
    if actual.names == tuple(range(len(actual.names))):
        return read_table(rows, channels)[1]
    columns = {name: column for column, name in enumerate(actual.names)}
    order = [columns.pop(name, None) for name in channels.names]
    absent = [name for name, column in zip(channels.names, order, strict=True) if column is None]
    if absent or columns:
        problems = {"missing": absent, "unknown": list(columns)}
        raise ValueError(
            f"expected the {len(order)} channels that were learned, but got {len(actual.names)}; "
            + "; ".join(f"{word}: {names!r:.200}" for word, names in problems.items() if names)
        )
    return rows.take([column for column in order if column is not None], axis=1)
