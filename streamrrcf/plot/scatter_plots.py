"""Rows as points in the plane of two channels."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
lazy import narwhals
lazy from matplotlib.axes import Axes

from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.validation import check_number
from streamrrcf.plot.downsampling import sample_indices, select_distinct_markers
from streamrrcf.plot.inputs import Table, to_bool_array, to_table, to_vector
from streamrrcf.plot.style import (
    ANOMALY_STYLE,
    NORMAL_STYLE,
    PLAIN_TEXT,
    add_legend,
    format_label,
    get_or_create_axes,
)

GRID_SIZE = 100
MAX_OVERLAID_ROWS = 1000


def heatmap(
    X: Any,
    score: Callable[[Any], Any],
    *,
    is_anomaly: Any = None,
    channels: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Color the plane of two channels by score, and lay the data over it.

    Parameters
    ----------
    X
        An array (rows x channels) or a data frame. At most 1,000 normal rows are drawn, so that
        the map shows through.
    score
        Gives one score per row of a table like `X`, as a forest's `score_many` does. It is called
        once, on a grid of 100 x 100 rows in which further channels are at their medians.
    is_anomaly
        A boolean mask of the rows to mark.
    channels
        The two channels. By default, the first two.
    ax
        The axes to draw on. By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from streamrrcf import plot
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> plot.heatmap(X, lambda rows: np.hypot(*rows.T)).get_xlabel()
    'channel 0'
    """
    table = to_table(X)
    x_index, y_index = _select_channel_pair(table, channels)
    x, y = table.rows[:, x_index], table.rows[:, y_index]
    anomaly_mask = np.zeros(len(x), np.bool_)
    if is_anomaly is not None:
        anomaly_mask = to_bool_array("is_anomaly", is_anomaly, len(x))
    grid_x, grid_y = np.meshgrid(_compute_grid_axis(x), _compute_grid_axis(y))
    medians = [np.nanmedian(c) if np.isfinite(c).any() else 0.0 for c in table.rows.T]
    grid = np.tile(medians, (GRID_SIZE**2, 1))
    grid[:, x_index], grid[:, y_index] = grid_x.ravel(), grid_y.ravel()
    grid_table = _convert_like(X, Table(table.names, grid))
    scores = to_vector("the result of score", score(grid_table), len(grid))

    ax = get_or_create_axes(ax, (7.5, 5.5))
    mesh = ax.pcolormesh(
        grid_x, grid_y, scores.reshape(GRID_SIZE, GRID_SIZE), cmap="cividis", rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label="score")
    normal_rows = sample_indices(np.flatnonzero(~anomaly_mask), MAX_OVERLAID_ROWS)
    ax.plot(x[normal_rows], y[normal_rows], "wo", markersize=3, mec="black", mew=0.3, label="data")
    if anomaly_mask.any():
        selected = select_distinct_markers(x, y, np.flatnonzero(anomaly_mask))
        ax.plot(x[selected], y[selected], markersize=4.5, label="anomaly", **ANOMALY_STYLE)
    _label_axes(ax, table, x_index, y_index)
    return ax


def scatter(
    X: Any,
    scores: Any,
    threshold: float | None = None,
    *,
    channels: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows in the plane of two channels, marking those that score above `threshold`.

    By default that is the top 5%. `X`, `channels` and `ax` are as in `heatmap`.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> axes = plot.scatter([[0, 0], [0, 1], [1, 0], [9, 9]], [0.4, 0.4, 0.4, 0.8])
    >>> [text.get_text() for text in axes.get_legend().get_texts()]
    ['normal (3)', 'anomaly (1)']
    """
    table = to_table(X)
    x_index, y_index = _select_channel_pair(table, channels)
    values = to_vector("scores", scores, len(table.rows))
    if threshold is None:
        threshold = float(np.nanquantile(values, 0.95))
    anomaly_mask = values > check_number("threshold", threshold)
    ax = get_or_create_axes(ax)
    draw_points(ax, table.rows[:, x_index], table.rows[:, y_index], anomaly_mask)
    _label_axes(ax, table, x_index, y_index)
    return ax


def draw_points(ax: Axes, x: FloatArray, y: FloatArray, anomaly_mask: BoolArray) -> None:
    for name, mask, style in (
        ("normal", ~anomaly_mask, NORMAL_STYLE),
        ("anomaly", anomaly_mask, ANOMALY_STYLE),
    ):
        selected = select_distinct_markers(x, y, np.flatnonzero(mask))
        is_dense = len(selected) > 2000
        label = f"{name} ({mask.sum():,})"
        size = 3 if len(selected) > (300 if style is ANOMALY_STYLE else 2000) else 6
        ax.plot(
            x[selected], y[selected], markersize=size, rasterized=is_dense, label=label, **style
        )


def _select_channel_pair(table: Table, channels: Sequence[Hashable] | None) -> list[int]:
    indices = table.get_indices(table.names[:2] if channels is None else channels)
    if len(set(indices)) != 2 or len(indices) != 2:
        raise ValueError(f"this plot needs two different channels, not {len(set(indices))}")
    for index in indices:
        if np.isnan(table.rows[:, index]).all():
            raise ValueError(f"channel {table.names[index]!r} has no finite values")
    return indices


def _compute_grid_axis(values: FloatArray) -> FloatArray:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.1 * (high - low) or 1.0
    return np.linspace(low - margin, high + margin, GRID_SIZE, dtype=np.float64)


def _convert_like(original: Any, table: Table) -> Any:
    """Return `table` in the type of `original`, since a fitted detector matches columns by name."""
    columns: dict[Any, FloatArray] = dict(zip(table.names, table.rows.T, strict=True))
    if isinstance(original, dict):
        return columns
    frame = narwhals.from_native(original, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        return table.rows
    return narwhals.from_dict(columns, backend=frame.implementation).to_native()


def _label_axes(ax: Axes, table: Table, x_index: int, y_index: int) -> None:
    ax.set_xlabel(format_label(table.get_label(x_index)), **PLAIN_TEXT)
    ax.set_ylabel(format_label(table.get_label(y_index)), **PLAIN_TEXT)
    add_legend(ax)
