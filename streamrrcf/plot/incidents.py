"""Figures of a `StreamRRCF` run with its incidents, and of one incident."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.core.results import Incident, Results
from streamrrcf.core.validation import MAX_SAMPLES, check_integer
from streamrrcf.plot.panels import (
    DEFAULT_PANEL_COUNT,
    create_channel_figure,
    draw_markers,
    draw_scores,
)
from streamrrcf.plot.recording import Recording
from streamrrcf.plot.style import BAND_STYLE, EXPECTED_STYLE, INCIDENT_STYLE, VERMILION
from streamrrcf.plot.timeline import Faults, Timeline

BAND_HALF_WIDTH_IN_STD = 3
MIN_CONTEXT_ROWS, MAX_CONTEXT_ROWS = 100, 2000
MAX_LABELLED_INCIDENTS = 25
_BAND_LABEL = f"± {BAND_HALF_WIDTH_IN_STD} std"
_MIN_LABEL_DISTANCE = 0.025  # as a fraction of the axis


def draw_results(
    series: Any,
    results: Results,
    *,
    time: Any = None,
    faults: Faults = (),
    channels: Sequence[Hashable] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw a run: each channel with its own incidents as spans, above the score.

    Parameters
    ----------
    series
        What was passed to `process_many`.
    results
        What it returned.
    time
        One number or datetime per row. By default, the times in `series`, or the sample indices.
    faults
        Known faults to shade: (start, end) pairs or a table of them, in the units of `time`.
    channels
        The channels to draw, at most 64. By default, the 8 with the most severe incidents.
    title
        The figure's heading.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF, plot
    >>> series = {"valve": [0] * 200 + [1] + [0] * 99}
    >>> figure = plot.draw_results(series, StreamRRCF(seed=0).process_many(series))
    >>> [axes.get_ylabel() for axes in figure.axes]
    ['valve', 'score']
    """
    recording = Recording.from_results(series, results, time)
    return draw_overview(recording, results.incidents, faults, channels, title)


def draw_incident(
    series: Any,
    results: Results,
    incident: Incident,
    *,
    time: Any = None,
    faults: Faults = (),
    context_rows: int | None = None,
) -> Figure:
    """Draw one incident: its channels' observed values and expected band, the alarm and the score.

    Parameters
    ----------
    series, results, time, faults
        As in `draw_results`. The band follows every row of every channel if `process_many` was
        called with `record_expected=True`. Otherwise it is constant, from the incident's record.
    incident
        An incident that overlaps these rows. Its first 8 channels are drawn.
    context_rows
        The rows to draw on either side. By default, twice its length, from 100 to 2,000.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF, plot
    >>> series = {"valve": [0] * 200 + [1] + [0] * 99}
    >>> results = StreamRRCF(seed=0).process_many(series, record_expected=True)
    >>> plot.draw_incident(series, results, results.incidents[0]).axes[0].get_ylabel()
    'valve'
    """
    if not isinstance(incident, Incident):
        raise ValueError(f"incident must be an Incident, as in results.incidents, not {incident!r}")
    if context_rows is not None:
        context_rows = check_integer("context_rows", context_rows, 0, MAX_SAMPLES)
    recording = Recording.from_results(series, results, time)
    return draw_detail(recording, incident, faults, context_rows)


def draw_overview(
    recording: Recording,
    incidents: Sequence[Incident],
    faults: Faults = (),
    channels: Sequence[Hashable] | None = None,
    title: str | None = None,
) -> Figure:
    table, timeline = recording.table, Timeline(recording.time, faults)
    incidents = sorted(incidents, key=lambda incident: -incident.severity)
    ranked_names = dict.fromkeys(
        [
            *(incident.channel for incident in incidents),
            *(name for incident in incidents for name in incident.channels),
            *table.names,
        ]
    )
    default_names = [name for name in ranked_names if name in table.names][:DEFAULT_PANEL_COUNT]
    default_names.sort(key=table.names.index)
    indices = table.get_indices(default_names if channels is None else channels)
    figure, panels = create_channel_figure(table, timeline, indices, title, has_score_panel=True)
    for ax, index in zip(panels, indices, strict=False):
        name = table.names[index]
        channel_incidents = [incident for incident in incidents if name in incident.channels]
        _draw_spans(ax, timeline, recording.find_rows(channel_incidents))
        _draw_peaks(ax, timeline, recording, index, channel_incidents)
    draw_scores(panels[-1], timeline, recording.scores, np.arange(len(table.rows)))
    _draw_spans(panels[-1], timeline, recording.find_rows(incidents))
    timeline.decorate(panels, legend_column_count=9)
    _label_incidents(panels[-1], timeline.x[recording.find_rows(incidents)[:, 0]], incidents)
    return figure


def draw_detail(
    recording: Recording, incident: Incident, faults: Faults = (), context_rows: int | None = None
) -> Figure:
    first_index, last_index = recording.sample_indices[[0, -1]]
    if incident.end < first_index or incident.start > last_index:
        raise ValueError(
            f"incident {incident.id} spans samples {incident.start:,} to {incident.end:,}, "
            f"but the results are those of samples {first_index:,} to {last_index:,}"
        )
    if context_rows is None:
        duration = incident.end - incident.start
        context_rows = min(max(2 * duration, MIN_CONTEXT_ROWS), MAX_CONTEXT_ROWS)
    recording = recording.select_range(incident.start - context_rows, incident.end + context_rows)
    table, timeline = recording.table, Timeline(recording.time, faults)
    names = [name for name in incident.channels if name in table.names] or table.names
    indices = table.get_indices(names[:DEFAULT_PANEL_COUNT])
    figure, panels = create_channel_figure(
        table, timeline, indices, str(incident), has_score_panel=True, line_label="observed"
    )
    span = recording.find_rows([incident])
    for ax, index in zip(panels, indices, strict=False):
        _draw_peaks(ax, timeline, recording, index, [incident])
        _draw_band(ax, timeline, *recording.get_expectation(index, incident))
    if incident.kind in ("shift", "drift") and names[0] == incident.channel:
        # The forecast follows a lasting change, which would hide the change's size.
        level = np.full(2, incident.expected)
        panels[0].plot(timeline.x[span[0]], level, ":", color="black", label="reference")
    draw_scores(panels[-1], timeline, recording.scores, np.arange(len(table.rows)))
    for ax in panels:
        _draw_spans(ax, timeline, span)
        if incident.kind != "silence" and incident.start >= first_index:
            ax.axvline(timeline.x[span[0, 0]], color=VERMILION, linewidth=1.2, label="alarm")
    timeline.decorate(panels, legend_column_count=9)
    return figure


def _draw_spans(ax: Axes, timeline: Timeline, spans: IntArray) -> None:
    if len(spans):
        starts, ends = timeline.x[spans.T]
        extents = list(zip(starts, ends - starts, strict=True))
        transform = ax.get_xaxis_transform()
        ax.broken_barh(extents, (0, 1), transform=transform, label="incident", **INCIDENT_STYLE)


def _draw_peaks(
    ax: Axes, timeline: Timeline, recording: Recording, index: int, incidents: Sequence[Incident]
) -> None:
    """Mark the observed and the expected value of each incident that column `index` leads."""
    name = recording.table.names[index]
    incidents = [each for each in incidents if each.channel == name and each.kind != "silence"]
    if incidents:
        observed, expected = np.array([(each.observed, each.expected) for each in incidents]).T
        values = np.nan_to_num(recording.table.rows[:, index], nan=np.inf)
        peak_rows = [
            first + np.abs(values[first : last + 1] - value).argmin()
            for (first, last), value in zip(recording.find_rows(incidents), observed, strict=True)
        ]
        x = timeline.x[peak_rows]
        draw_markers(ax, x, observed, np.arange(len(x)), "peak")
        ax.plot(x, expected, "_", markersize=9, mew=2, color="black", zorder=2.2, label="expected")


def _draw_band(ax: Axes, timeline: Timeline, expected: FloatArray, std: FloatArray) -> None:
    if not np.isfinite(expected).any():
        return
    half_width = BAND_HALF_WIDTH_IN_STD * std
    x, (center, lower, upper) = timeline.select_vertices(
        [expected, expected - half_width, expected + half_width], slice(None)
    )
    ax.plot(x, center, label="expected", **EXPECTED_STYLE)
    if np.isfinite(std).any():
        ax.fill_between(x, lower, upper, label=_BAND_LABEL, **BAND_STYLE)


def _label_incidents(ax: Axes, x: FloatArray, incidents: Sequence[Incident]) -> None:
    """Write the id and kind beside the first incidents, omitting labels that would overlap."""
    min_distance = _MIN_LABEL_DISTANCE * np.ptp(ax.get_xlim())
    labelled_x: list[float] = []
    for start, incident in zip(x, incidents, strict=True):
        if all(abs(start - other) > min_distance for other in labelled_x):
            labelled_x.append(start)
            ax.annotate(
                f"{incident.id} {incident.kind}",
                (start, 1),
                xycoords=ax.get_xaxis_transform(),
                xytext=(-2, 0),
                textcoords="offset points",
                rotation=90,
                ha="right",
                va="top",
                fontsize=8,
                color=VERMILION,
                bbox={"facecolor": ("white", 0.8), "linewidth": 0, "pad": 0.5},
            )
        if len(labelled_x) == MAX_LABELLED_INCIDENTS:
            break
