"""Histograms and ROC curves of scores."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from streamrrcf._typing import FloatArray
from streamrrcf.core.validation import check_integer, check_number
from streamrrcf.metrics import compute_roc_curve
from streamrrcf.plot.downsampling import LINE_BUCKET_COUNT
from streamrrcf.plot.inputs import to_bool_array, to_vector
from streamrrcf.plot.style import (
    PALETTE,
    THRESHOLD_STYLE,
    add_legend,
    format_legend_label,
    get_or_create_axes,
)


def histogram(
    scores: Any, threshold: float | None = None, *, bins: int = 50, ax: Axes | None = None
) -> Axes:
    """Draw the distribution of one or more sets of scores, with the threshold.

    Counts are on a logarithmic axis, so that one anomaly shows beside a million normal scores.

    Parameters
    ----------
    scores
        An array, or a dict from label to array. The sets share their bins.
    threshold
        Where to draw a vertical line.
    bins
        The number of bins, up to 10,000.
    ax
        The axes to draw on. By default, those of a new figure.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> axes = plot.histogram({"training": [0.1, 0.2, 0.2], "today": [0.2, 0.9]}, 0.5)
    >>> [text.get_text() for text in axes.get_legend().get_texts()]
    ['training', 'today', 'threshold 0.5']
    """
    score_sets = [(name, values[np.isfinite(values)]) for name, values in _to_score_sets(scores)]
    all_scores = np.concatenate([values for _, values in score_sets])
    if not len(all_scores):
        raise ValueError("there is nothing to plot: no score is finite")
    check_integer("bins", bins, 1, 10_000)
    if threshold is not None:
        threshold = check_number("threshold", threshold)
    low, high = all_scores.min(), all_scores.max()
    if high - low <= 1e-9 * abs(high):  # the range is too narrow for distinct bin edges
        low, high = low - max(abs(low), 1) / 2, high + max(abs(high), 1) / 2

    ax = get_or_create_axes(ax, (8, 4.5))
    for (name, values), color in zip(score_sets, cycle(PALETTE)):
        counts, edges = np.histogram(values, bins, (low, high))
        ax.stairs(counts, edges, fill=True, facecolor=(color, 0.45), label=name)
        ax.stairs(counts, edges, color=color)
    if threshold is not None:
        ax.axvline(threshold, label=f"threshold {threshold:.4g}", **THRESHOLD_STYLE)
    ax.set(xlabel="score", ylabel="count", yscale="log")
    ax.set_ylim(0.5, max(10, ax.get_ylim()[1]))
    add_legend(ax, column_count=3)
    return ax


def roc(labels: Any, scores: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the ROC curve of one or more detectors. The legend gives the area under each.

    Parameters
    ----------
    labels
        True (or 1) for each row that is really anomalous.
    scores
        An array of finite scores, or a dict from label to such an array.
    ax
        The axes to draw on. By default, those of a new figure.

    Examples
    --------
    >>> from streamrrcf import plot
    >>> axes = plot.roc([0, 0, 1, 1], {"forest": [0.1, 0.6, 0.4, 0.9]})
    >>> axes.get_legend().get_texts()[0].get_text()
    'forest (AUC 0.750)'
    """
    label_mask = to_bool_array("labels", labels, None)
    score_sets = _to_score_sets(scores, len(label_mask))
    if any(np.isnan(values).any() for _, values in score_sets):
        raise ValueError("a ROC curve needs a finite score for every label")
    curves = [(name, compute_roc_curve(label_mask, values)) for name, values in score_sets]

    ax = get_or_create_axes(ax, (6.5, 6))
    for (name, curve), color, line_style in zip(curves, cycle(PALETTE), cycle(("-", "--", "-."))):
        x, y, area = curve
        selected = _select_curve_vertices(x + y)
        ax.plot(x[selected], y[selected], line_style, color=color, label=f"{name} (AUC {area:.3f})")
    ax.plot([0, 1], [0, 1], ":", color="0.5", label="chance")
    ax.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    add_legend(ax, column_count=2)
    return ax


def _to_score_sets(scores: Any, length: int | None = None) -> list[tuple[str, FloatArray]]:
    score_sets = scores if isinstance(scores, Mapping) else {"scores": scores}
    if not score_sets:
        raise ValueError("there is nothing to plot: scores is empty")
    return [
        (format_legend_label(n), to_vector(str(n), values, length))
        for n, values in score_sets.items()
    ]


def _select_curve_vertices(path_length: FloatArray) -> np.ndarray:
    """Return both ends of each step at which `path_length` enters another bucket."""
    steps = np.flatnonzero(np.diff(np.floor(path_length * LINE_BUCKET_COUNT)))
    return np.union1d(steps, steps + 1)
