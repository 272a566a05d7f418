"""Bar charts and box plots that attribute a score to channels."""

import textwrap
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.core.validation import check_integer, check_row_indices
from streamrrcf.plot import style
from streamrrcf.plot.downsampling import sample_indices, select_distinct_markers
from streamrrcf.plot.inputs import Table, to_table, to_vector
from streamrrcf.plot.style import (
    PLAIN_TEXT,
    add_legend,
    create_figure,
    format_label,
    get_or_create_axes,
)

MAX_CHANNEL_COUNT = 64
MAX_JITTERED_ROWS = 600
TAIL_BIN_COUNT = 100


def contributions(shares: Any, *, top: int = 10, ax: Axes | None = None) -> Axes:
    """Draw each channel's share of a score as a bar, largest first.

    Parameters
    ----------
    shares
        What `explain_one` returns, a dict from channel to share, or one share per channel.
    top
        How many channels get a bar of their own, up to 64. The others share one.
    ax
        The axes to draw on. By default, those of a new figure.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> axes = plot.contributions({"flow": 0.2, "level": 0.7, "pressure": 0.1}, top=2)
    >>> [label.get_text() for label in axes.get_yticklabels()]
    ['level', 'flow', '1 other']
    """
    top = check_integer("top", top, 1, MAX_CHANNEL_COUNT)
    table = _to_share_table(shares)
    values = table.rows[0]
    order = np.argsort(-values, kind="stable").tolist()
    names = [format_label(table.get_label(index)) for index in order[:top]]
    widths = values[order[:top]].tolist()
    annotations = [
        _format_annotation(shares[table.names[index]]) if isinstance(shares, Mapping) else ""
        for index in order[:top]
    ]
    if remaining := order[top:]:
        names.append(f"{len(remaining):,} other{'s' * (len(remaining) > 1)}")
        widths.append(values[remaining].sum())
        annotations.append("")

    ax = get_or_create_axes(ax, (8, 1.3 + 0.35 * len(names)))
    colors = [style.BLUE if index < top else "0.6" for index in range(len(names))]
    bars = ax.barh(range(len(names)), 100 * np.array(widths), color=colors)
    ax.bar_label(
        bars, [f"{w:.0%}{note}" for w, note in zip(widths, annotations, strict=True)], padding=3
    )
    ax.set_yticks(range(len(names)), names, **PLAIN_TEXT)
    ax.set(xlabel="share of the score (%)", ylabel="channel", ylim=(len(names) - 0.4, -0.6))
    ax.margins(x=0.4 if any(annotations) else 0.1)
    return ax


def boxplot(
    X: Any, rows: Any, *, contributions: Any = None, top: int | None = None, ax: Axes | None = None
) -> Axes:
    """Show where some rows lie in each channel's distribution, on one standardized axis.

    Parameters
    ----------
    X
        An array (rows x channels), a data frame, or a dict from name to column.
    rows
        The rows to mark: one row index, several, or a boolean mask.
    contributions
        Shares, as for `plot.contributions`. They choose and order the channels, and label them.
    top
        How many channels to show, up to 64. By default 5 if there are contributions, otherwise as
        many as possible: those in which `rows` deviate most.
    ax
        The axes to draw on. By default, those of a new figure.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> X = {"flow": [3.0, 3.1, 2.9, 0.2], "level": [7.0, 7.2, 6.9, 7.1]}
    >>> axes = plot.boxplot(X, 3, contributions={"flow": 0.9, "level": 0.1})
    >>> [label.get_text() for label in axes.get_xticklabels()]
    ['flow (90%)', 'level (10%)']
    """
    if top is None:
        top = MAX_CHANNEL_COUNT if contributions is None else 5
    table, marked_rows, labels = _select_channels(X, rows, contributions, top)
    ax = get_or_create_axes(ax, (max(7, 2 + 0.3 * len(labels)), 5))
    for index, column in enumerate(table.standardize().T):
        _draw_box(ax, index, column, marked_rows)
    is_rotated = sum(map(len, labels)) > 55
    rotation: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(labels)), labels, **PLAIN_TEXT, **(rotation if is_rotated else {}))
    ax.set(xlabel="channel", ylabel="standard deviations from the mean")
    ax.set_xlim(-0.6, len(labels) - 0.4)
    add_legend(ax)
    return ax


def boxplot_faceted(X: Any, rows: Any, *, contributions: Any = None, top: int = 8) -> Figure:
    """Like `boxplot`, with a panel for each channel, in the channel's own units.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> X = {"flow": [3.0, 3.1, 2.9, 0.2], "level": [7.0, 7.2, 6.9, 7.1]}
    >>> [axes.get_ylabel() for axes in plot.boxplot_faceted(X, [2, 3]).axes]
    ['flow', 'level']
    """
    table, marked_rows, labels = _select_channels(X, rows, contributions, top)
    grid_height = -(-len(labels) // 2)
    figure, panels = create_figure(grid_height, min(2, len(labels)), (8, 0.8 + 2.1 * grid_height))
    for ax, column, label in zip(panels, table.rows.T, labels, strict=False):
        _draw_box(ax, 0, column, marked_rows)
        ax.set(xticks=[], xlim=(-0.6, 0.6))
        ax.set_ylabel(textwrap.fill(label, 22), **PLAIN_TEXT)
    for ax in panels[len(labels) :]:
        ax.remove()
    add_legend(panels[0])
    return figure


def _to_share_table(shares: Any) -> Table:
    """Return the shares as a table of one row."""
    if hasattr(shares, "keys"):
        names = tuple(shares.keys())
        values = to_vector("shares", [getattr(shares[n], "share", shares[n]) for n in names])
    else:
        values = to_vector("shares", shares)
        names = tuple(range(len(values)))
    if not (values >= 0).all():
        raise ValueError("shares must be finite and not negative")
    return Table(names, values[np.newaxis])


def _format_annotation(entry: Any) -> str:
    if not hasattr(entry, "direction"):
        return ""
    return f" ({entry.direction}, expected {entry.expected:.4g})"


def _select_channels(X: Any, rows: Any, shares: Any, top: int) -> tuple[Table, IntArray, list[str]]:
    """Return the columns to draw, the rows to mark, and the columns' labels."""
    top = check_integer("top", top, 1, MAX_CHANNEL_COUNT)
    table = to_table(X)
    marked_rows = check_row_indices("rows", rows, len(table.rows))
    if shares is None:
        indices = table.select_deviating_channels(marked_rows, top)
        labels = [format_label(table.get_label(index), 30) for index in indices]
    else:
        names, (values,) = _to_share_table(shares)
        if not hasattr(shares, "keys"):
            names, values = table.names, to_vector("contributions", values, len(table.names))
        order = np.argsort(-values, kind="stable")[:top]
        indices = table.get_indices([names[rank] for rank in order])
        labels = [
            f"{format_label(table.get_label(index), 30)} ({share:.0%})"
            for index, share in zip(indices, values[order], strict=True)
        ]
    selected: tuple[Hashable, ...] = tuple(table.names[index] for index in indices)
    return Table(selected, table.rows[:, indices]), marked_rows, labels


def _draw_box(ax: Axes, index: int, column: FloatArray, marked_rows: IntArray) -> None:
    finite_rows = np.flatnonzero(np.isfinite(column))
    if not len(finite_rows):
        return
    values = column[finite_rows]
    x = index + np.random.default_rng(0).uniform(-0.3, 0.3, len(column))
    point_rows = sample_indices(finite_rows, MAX_JITTERED_ROWS)
    if len(point_rows) < len(finite_rows):
        # Without the tails, a marked row would look rarer than it is.
        bins = np.interp(values, (values.min(), values.max()), (0, TAIL_BIN_COUNT)).astype(np.int8)
        point_rows = np.union1d(point_rows, finite_rows[np.unique(bins, return_index=True)[1]])
    ax.plot(
        x[point_rows],
        column[point_rows],
        ".",
        color=style.SKY_BLUE,
        markeredgewidth=0,
        label="data",
    )
    median_style = {"color": "black"}
    ax.boxplot(
        values, positions=[index], widths=0.7, showfliers=False, medianprops=median_style, zorder=3
    )
    if len(marked_rows) == 1:
        x[marked_rows] = index
    selected = select_distinct_markers(x, column, marked_rows)
    # Many markers go below the box, which they would hide.
    ax.plot(
        x[selected],
        column[selected],
        markersize=8 if len(marked_rows) <= 5 else 3.5,
        zorder=4 if len(marked_rows) <= MAX_JITTERED_ROWS else 2.5,
        rasterized=len(selected) > MAX_JITTERED_ROWS,
        label=f"row {marked_rows[0]:,}"
        if len(marked_rows) == 1
        else f"{len(marked_rows):,} selected rows",
        **style.ANOMALY_STYLE,
    )
