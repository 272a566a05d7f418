"""The channel and score panels of time series figures."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamrrcf._typing import BoolArray, FloatArray, IntArray
from streamrrcf.core.validation import check_integer
from streamrrcf.plot.downsampling import select_distinct_markers
from streamrrcf.plot.inputs import Table, to_bool_array, to_vector
from streamrrcf.plot.style import (
    ANOMALY_STYLE,
    BLUE,
    PLAIN_TEXT,
    THRESHOLD_STYLE,
    create_figure,
    format_label,
)
from streamrrcf.plot.timeline import Timeline

DEFAULT_PANEL_COUNT = 8
MAX_PANEL_COUNT = 64


class ScoreSeries(NamedTuple):
    """Arrays of one length. A threshold is NaN where there is none."""

    scores: FloatArray
    thresholds: FloatArray
    anomaly_mask: BoolArray

    @classmethod
    def from_arguments(
        cls, scores: Any, threshold: Any, is_anomaly: Any, length: int | None = None
    ) -> ScoreSeries:
        scores = to_vector("scores", scores, length)
        if np.ndim(threshold) == 0:
            thresholds = to_vector("threshold", [threshold]).repeat(len(scores))
        else:
            thresholds = to_vector("threshold", threshold, len(scores))
        if is_anomaly is None:
            return cls(scores, thresholds, scores > thresholds)
        return cls(scores, thresholds, to_bool_array("is_anomaly", is_anomaly, len(scores)))


def create_channel_figure(
    table: Table,
    timeline: Timeline,
    channel_indices: Sequence[int],
    title: str | None,
    has_score_panel: bool,
    line_label: str = "signal",
) -> tuple[Figure, list[Axes]]:
    """Return a figure with each channel drawn in a panel, and an empty last one for the score."""
    check_integer("the number of channels", len(channel_indices), 1, MAX_PANEL_COUNT)
    panel_count = len(channel_indices) + has_score_panel
    figure, panels = create_figure(panel_count, 1, (11, 2.2 + 1.3 * panel_count), sharex=True)
    for ax, index in zip(panels, channel_indices, strict=False):
        timeline.draw_line(ax, table.rows[:, index], color=BLUE, linewidth=0.8, label=line_label)
        ax.set_ylabel(textwrap.fill(format_label(table.get_label(index)), 18), **PLAIN_TEXT)
        ax.ticklabel_format(axis="y", scilimits=(-5, 9), useOffset=False)
    headings = [] if title is None else textwrap.wrap(format_label(title, 220), 105)
    if len(channel_indices) < len(table.names):
        headings.append(f"{len(channel_indices)} of {len(table.names):,} channels")
    if headings:
        figure.suptitle("\n".join(headings), **PLAIN_TEXT)
    figure.align_ylabels()
    return figure, panels


def draw_scores(ax: Axes, timeline: Timeline, series: ScoreSeries, rows: IntArray) -> None:
    """Draw the scores, which belong to `rows`, with their threshold and the warm-up."""
    timeline.draw_line(ax, series.scores, rows, color="0.45", linewidth=0.8, label="score")
    is_ready = np.isfinite(series.thresholds)
    if is_ready.any():
        timeline.draw_line(ax, series.thresholds, rows, label="threshold", **THRESHOLD_STYLE)
        if not is_ready[0]:
            start, end = timeline.x[rows[0]], timeline.x[rows[is_ready.argmax()]]
            ax.axvspan(start, end, color="0.9", zorder=0, label="warm-up")
    ax.set_ylabel("score")


def draw_markers(
    ax: Axes, x: FloatArray, y: FloatArray, rows: IntArray, label: str = "anomaly"
) -> None:
    if len(rows):
        selected = select_distinct_markers(x, y, rows)
        x, y = x[selected], y[selected]
        # A white outline separates markers from a dense line. It lies below all markers.
        ax.scatter(x, y, s=5.5**2, c="white", marker="D", linewidths=0, zorder=2.05)
        ax.plot(x, y, markersize=4.5, label=label, zorder=2.1, **ANOMALY_STYLE)
