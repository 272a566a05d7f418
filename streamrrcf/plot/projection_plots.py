"""Rows of many channels, projected to a plane."""

import math
import warnings
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from streamrrcf._optional import import_extra
from streamrrcf._typing import BoolArray, FloatArray
from streamrrcf.core.validation import check_choice, check_number, check_seed
from streamrrcf.plot.downsampling import sample_indices
from streamrrcf.plot.inputs import Table, to_table, to_vector
from streamrrcf.plot.scatter_plots import draw_points
from streamrrcf.plot.style import add_legend, create_figure, get_or_create_axes
lazy from streamrrcf.thresholds import from_scores

MAX_NORMAL_ROWS = {"pca": 20_000, "umap": 3000}
UMAP_NEIGHBOR_COUNT = 15

type _Embedding = tuple[FloatArray, str, str]  # the points, and the labels of both axes


def projection(
    X: Any,
    scores: Any,
    threshold: float | str = "mad",
    *,
    method: str = "pca",
    sample_rate: float = 0.05,
    seed: int | None = 0,
    ax: Axes | None = None,
) -> Axes:
    """Project the rows to a plane, after downsampling the normal ones and standardizing.

    Parameters
    ----------
    X
        An array (rows x channels), a data frame, or a dict from name to column. A missing value
        counts as its channel's mean.
    scores
        One per row.
    threshold
        A number, or the name of a rule of `thresholds.from_scores`.
    method
        `"pca"`, or `"umap"`, which needs the `umap` extra.
    sample_rate
        Every anomaly is drawn. Normal rows are sampled until anomalies make up this fraction of the
        points, and to at most 20,000 (for UMAP, which is slow, 3,000).
    seed
        Seeds the sampling and UMAP.
    ax
        The axes to draw on. By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from streamrrcf import plot
    >>> X = np.random.default_rng(0).normal(size=(1000, 5))
    >>> X[:3] += 8
    >>> axes = plot.projection(X, np.abs(X).max(axis=1), threshold=6)
    >>> [text.get_text() for text in axes.get_legend().get_texts()]
    ['normal (57)', 'anomaly (3)']
    """
    check_choice("method", method, ("pca", "umap"))
    rows, anomaly_mask = _downsample_rows(
        X, scores, threshold, sample_rate, seed, MAX_NORMAL_ROWS[method]
    )
    embedding = _compute_pca(rows) if method == "pca" else _compute_umap(rows, seed)
    return _draw_embedding(get_or_create_axes(ax), embedding, anomaly_mask)


def projections(
    X: Any,
    scores: Any,
    threshold: float | str = "mtt",
    *,
    sample_rate: float = 0.05,
    seed: int | None = 0,
) -> Figure:
    """Draw PCA and UMAP of the same rows side by side. The parameters are those of `projection`.

    Examples
    --------
    UMAP has a long compilation on first use, so this only defines a function.

    >>> from streamrrcf import plot
    >>> def save_projections(forest, X, path):
    ...     plot.projections(X, forest.score_many(X)).savefig(path)
    """
    rows, anomaly_mask = _downsample_rows(
        X, scores, threshold, sample_rate, seed, MAX_NORMAL_ROWS["umap"]
    )
    embeddings = _compute_pca(rows), _compute_umap(rows, seed)
    figure, panels = create_figure(1, 2, (12, 5))
    for ax, embedding in zip(panels, embeddings, strict=True):
        _draw_embedding(ax, embedding, anomaly_mask)
    return figure


def _downsample_rows(
    X: Any,
    scores: Any,
    threshold: float | str,
    sample_rate: float,
    seed: int | None,
    max_normal_count: int,
) -> tuple[FloatArray, BoolArray]:
    table = to_table(X)
    if min(table.rows.shape) < 2:
        raise ValueError(f"a projection needs two rows and two channels, not {table.rows.shape}")
    values = to_vector("scores", scores, len(table.rows))
    check_number("sample_rate", sample_rate, 0, 1, exclusive=True)
    if isinstance(threshold, str):
        threshold = from_scores(values[np.isfinite(values)], threshold)
    anomaly_mask = values > check_number("threshold", threshold)
    anomalous_rows = np.flatnonzero(anomaly_mask)
    normal_count = (
        math.ceil(len(anomalous_rows) / sample_rate) - len(anomalous_rows) or max_normal_count
    )
    normal_rows = sample_indices(
        np.flatnonzero(~anomaly_mask), min(normal_count, max_normal_count), check_seed(seed)
    )
    selected = np.union1d(normal_rows, anomalous_rows)
    rows = Table(table.names, table.rows[selected]).standardize()
    return np.nan_to_num(rows), anomaly_mask[selected]


def _compute_pca(rows: FloatArray) -> _Embedding:
    left_vectors, singular_values, _ = np.linalg.svd(rows, full_matrices=False)
    first_ratio, second_ratio = singular_values[:2] ** 2 / ((singular_values**2).sum() or 1)
    labels = f"PC 1 ({first_ratio:.1%} of variance)", f"PC 2 ({second_ratio:.1%} of variance)"
    return left_vectors[:, :2] * singular_values[:2], *labels


def _compute_umap(rows: FloatArray, seed: int | None) -> _Embedding:
    if len(rows) < 4:
        raise ValueError(f"UMAP needs at least 4 rows, but downsampling left {len(rows)}")
    reducer = import_extra("umap", "umap").UMAP(
        n_neighbors=min(UMAP_NEIGHBOR_COUNT, len(rows) - 1),
        min_dist=0.1,
        random_state=None if seed is None else seed % 2**32,
        n_jobs=1,
    )
    with warnings.catch_warnings():
        # UMAP warns of a new default layout, which the caller cannot configure.
        warnings.filterwarnings("ignore", "compatibility_layout", FutureWarning)
        return reducer.fit_transform(rows), "UMAP 1", "UMAP 2"


def _draw_embedding(ax: Axes, embedding: _Embedding, anomaly_mask: BoolArray) -> Axes:
    points, x_label, y_label = embedding
    draw_points(ax, points[:, 0], points[:, 1], anomaly_mask)
    ax.set(xlabel=x_label, ylabel=y_label)
    add_legend(ax)
    return ax
