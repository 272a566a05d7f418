"""Signals and scores against time."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamrrcf._typing import IntArray
from streamrrcf.core.validation import check_integer, check_row_indices
from streamrrcf.metrics import mask_segments
from streamrrcf.plot.inputs import Table, to_bool_array, to_timed_table
from streamrrcf.plot.panels import (
    DEFAULT_PANEL_COUNT,
    ScoreSeries,
    create_channel_figure,
    draw_markers,
    draw_scores,
)
from streamrrcf.plot.style import get_or_create_axes
from streamrrcf.plot.time_column import read_time_column
from streamrrcf.plot.timeline import Faults, Timeline


def run(
    series: Any,
    scores: Any,
    threshold: Any,
    *,
    is_anomaly: Any = None,
    time: Any = None,
    start: Any = None,
    window: int = 1,
    faults: Faults = (),
    channels: Sequence[Hashable] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw a whole run: each channel with its anomalies, above the scores and their threshold.

    Parameters
    ----------
    series
        An array (rows x channels), a data frame, or a dict from name to column.
    scores
        One per sample or, with `start`, one per window.
    threshold
        A number, one per score, or None. Leading infinite ones are shaded as warm-up.
    is_anomaly
        One boolean per score. By default, whether the score exceeds the threshold.
    time
        One number or datetime per sample. By default, the dates of a data frame, or else
        the sample indices.
    start, window
        Each scored window's first sample, and the windows' length. A window's score is drawn at
        its middle, and an anomalous window is marked on all its samples.
    faults
        Known faults to shade: (start, end) pairs or a table of them, in the units of `time`.
    channels
        The channels to draw, at most 64. By default the 8 that deviate most at the anomalies.
    title
        The figure's heading.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> series = {"flow": [3.0, 3.1, 0.2, 3.0], "level": [7.0, 7.0, 7.1, 7.0]}
    >>> figure = plot.run(series, [0.1, 0.2, 0.9, 0.2], 0.6, faults=[(1.5, 2.5)])
    >>> [axes.get_ylabel() for axes in figure.axes]
    ['flow', 'level', 'score']
    """
    table, time = to_timed_table(series, time)
    starts = _get_window_starts(start, window, len(table.rows))
    score_series = ScoreSeries.from_arguments(scores, threshold, is_anomaly, len(starts))
    anomalous_starts = starts[score_series.anomaly_mask]
    timeline = Timeline(time, faults)
    figure, panels = _draw_channels(
        table, timeline, anomalous_starts, window, channels, title, has_score_panel=True
    )
    _draw_score_panel(panels[-1], timeline, score_series, starts + window // 2)
    timeline.decorate(panels)
    return figure


def signal(
    series: Any,
    is_anomaly: Any = None,
    *,
    time: Any = None,
    start: Any = None,
    window: int = 1,
    faults: Faults = (),
    channels: Sequence[Hashable] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw each channel with its anomalies. The parameters are those of `run`.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> figure = plot.signal([3.0, 3.1, 0.2, 3.0], [False, False, True, False])
    >>> [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    ['signal', 'anomaly']
    """
    table, time = to_timed_table(series, time)
    starts = _get_window_starts(start, window, len(table.rows))
    if is_anomaly is None:
        anomalous_starts = starts[:0]
    else:
        anomalous_starts = starts[to_bool_array("is_anomaly", is_anomaly, len(starts))]
    timeline = Timeline(time, faults)
    figure, panels = _draw_channels(
        table, timeline, anomalous_starts, window, channels, title, has_score_panel=False
    )
    timeline.decorate(panels)
    return figure


def scores(
    scores: Any,
    threshold: Any = None,
    *,
    is_anomaly: Any = None,
    time: Any = None,
    faults: Faults = (),
    ax: Axes | None = None,
) -> Axes:
    """Draw scores with their threshold, on `ax` or a new figure.

    The parameters are those of `run`, except that `time` has one entry per score.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> axes = plot.scores([0.1, 0.2, 0.9, 0.2], 0.6)
    >>> [text.get_text() for text in axes.get_legend().get_texts()]
    ['score', 'threshold', 'anomaly']
    """
    score_series = ScoreSeries.from_arguments(scores, threshold, is_anomaly)
    timeline = Timeline(read_time_column(time, len(score_series.scores)), faults)
    ax = get_or_create_axes(ax, (11, 3.5))
    _draw_score_panel(ax, timeline, score_series, np.arange(len(timeline.x)))
    timeline.decorate([ax])
    return ax


def _get_window_starts(start: Any, window: int, row_count: int) -> IntArray:
    window = check_integer("window", window, 1, row_count)
    if start is None:
        return np.arange(row_count - window + 1)
    return check_row_indices("start", start, row_count - window + 1)


def _draw_channels(
    table: Table,
    timeline: Timeline,
    anomalous_starts: IntArray,
    window: int,
    channels: Sequence[Hashable] | None,
    title: str | None,
    has_score_panel: bool,
) -> tuple[Figure, list[Axes]]:
    anomaly_mask = mask_segments(anomalous_starts, anomalous_starts + window, len(table.rows))
    rows = np.flatnonzero(anomaly_mask)
    if channels is None:
        indices = table.select_deviating_channels(rows, DEFAULT_PANEL_COUNT)
    else:
        indices = table.get_indices(channels)
    figure, panels = create_channel_figure(table, timeline, indices, title, has_score_panel)
    for ax, index in zip(panels, indices, strict=False):
        values = table.rows[:, index]
        if np.fmin.reduce(values) < np.fmax.reduce(values):  # a constant channel is not the cause
            draw_markers(ax, timeline.x, values, rows)
    return figure, panels


def _draw_score_panel(ax: Axes, timeline: Timeline, series: ScoreSeries, rows: IntArray) -> None:
    draw_scores(ax, timeline, series, rows)
    draw_markers(ax, timeline.x[rows], series.scores, np.flatnonzero(series.anomaly_mask))
