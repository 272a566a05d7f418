"""The window features, normalizer and forest of a stream, trained once and then frozen."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, IntArray
from streamrrcf.features.window.normalizers import (
    NORMALIZATIONS,
    OFF,
    SUMMARY_SIZE,
    add_to_summary,
    is_valid_summary,
    normalize_value,
)
from streamrrcf.forest.batch_scoring import score_points
from streamrrcf.forest.capacity import check_dimensions
from streamrrcf.forest.construction import build_forest
from streamrrcf.forest.model import Forest, create_forest, get_dimension_count, get_learned_count
from streamrrcf.forest.serialization import get_forest_state, load_forest_state
from streamrrcf.forest.trees import compute_average_depth
from streamrrcf.jit.decorators import kernel
from streamrrcf.offline.windows import compute_feature_blocks, count_features, get_window_starts
from streamrrcf.persistence.state_reader import State, StateReader

_UNLIMITED_HORIZON = 2**62
_FOLD_COUNT = 5
# From this many training windows per point of a tree, membership hardly lowers a window's score.
_MIN_WINDOWS_PER_MEMBER = 8


class WindowDetections(NamedTuple):
    """The score and classification of each window of a series.

    Attributes
    ----------
    start
        The index of the window's first sample, counted from 0.
    score
        Higher is more anomalous.
    is_anomaly
        Whether the score exceeds the threshold.

    Examples
    --------
    >>> from streamrrcf import TimeSeriesDetector
    >>> result = TimeSeriesDetector().fit([5.0] * 50).detect([5.0] * 23 + [7.0] * 2)
    >>> result.start.tolist(), result.is_anomaly.tolist()
    ([0, 10, 15], [False, False, True])
    """

    start: IntArray
    score: FloatArray
    is_anomaly: BoolArray


class ModelConfig(NamedTuple):
    window: int
    features: str
    normalization: str
    n_trees: int
    tree_size: int
    scoring: str
    seed: int | None


class WindowModel:
    """Scores windows. Statistics are normalized by feature, and raw readings by channel."""

    def __init__(self, config: ModelConfig, n_channels: int) -> None:
        self._config = config
        self._n_dimensions = n_channels * count_features(config.features, config.window)
        check_dimensions(config.n_trees * config.tree_size, self._n_dimensions)
        column_count = n_channels if config.features == "raw" else self._n_dimensions
        self._summaries = np.zeros((column_count, SUMMARY_SIZE))
        self._forest = self._create_forest()

    def train(self, tables: list[FloatArray], stride: int, n_jobs: int) -> FloatArray:
        """Learn the windows, and return the scores that new windows like them would get."""
        config, rng = self._config, np.random.default_rng(self._config.seed)
        for rows in tables:
            blocks = [rows] if config.features == "raw" else self._extract(rows, stride)
            for block in blocks:
                _update_summaries(self._summaries, block)
        count = sum(len(get_window_starts(len(rows), config.window, stride)) for rows in tables)

        def compute_blocks() -> Iterator[FloatArray]:
            return (block for rows in tables for block in self._compute_points(rows, stride))

        if count >= _MIN_WINDOWS_PER_MEMBER * config.tree_size:
            self._forest = self._build_forest(compute_blocks(), count, rng)
            return _score_blocks(self._forest, compute_blocks(), n_jobs)
        points = np.concatenate(list(compute_blocks()))
        self._forest = self._build_forest([points], count, rng)
        scores = score_points(self._forest, points, n_jobs)
        return np.asarray(np.maximum(scores, self._cross_validate(points, stride, rng, n_jobs)))

    def score_windows(self, rows: FloatArray, stride: int, n_jobs: int = 1) -> FloatArray:
        return _score_blocks(self._forest, self._compute_points(rows, stride), n_jobs)

    def get_max_score(self) -> float:
        """Return the score of a window that the first cut of every tree isolates."""
        size = min(get_learned_count(self._forest), self._config.tree_size)
        if self._config.scoring != "depth":
            return size
        return float(2 ** (-1 / cast(Any, compute_average_depth).py_func(size + 1)))

    def get_state(self) -> State:
        normalizer = {"summaries": self._summaries}
        return {"normalizer": normalizer, "forest": get_forest_state(self._forest)}

    def load_state(self, reader: StateReader) -> None:
        normalizer = reader.read_group("normalizer")
        self._summaries = normalizer.read_array("summaries", np.float64, self._summaries.shape)
        normalizer.require(is_valid_summary(self._summaries), "summaries", "are out of range")
        self._forest = load_forest_state(self._forest, reader.read_group("forest"))
        is_consistent = get_dimension_count(self._forest) == self._n_dimensions
        reader.require(is_consistent, "forest", f"must have {self._n_dimensions} dimensions")

    def _create_forest(self) -> Forest:
        config = self._config
        return create_forest(config.n_trees, config.tree_size, config.scoring, 0, config.seed)

    def _build_forest(
        self, blocks: Iterable[FloatArray], count: int, rng: np.random.Generator
    ) -> Forest:
        """Give each tree its own uniform sample of the `count` points in `blocks`."""
        size = min(self._config.tree_size, count)
        samples = [rng.choice(count, size, replace=False) for _ in range(self._config.n_trees)]
        indices, members = np.unique(samples, return_inverse=True)
        points, start = [], 0
        for block in blocks:
            first, end = indices.searchsorted([start, start + len(block)])
            points.append(block[indices[first:end] - start])
            start += len(block)
        return build_forest(self._create_forest(), np.concatenate(points), members, count)

    def _cross_validate(
        self, points: FloatArray, stride: int, rng: np.random.Generator, n_jobs: int
    ) -> FloatArray:
        """Return each point's score in a forest without it. A tree that holds it scores it low.

        Overlapping windows are similar, so they are held out together, in short runs.
        """
        run_length = min(
            2 * math.ceil(self._config.window / stride), math.ceil(len(points) / (2 * _FOLD_COUNT))
        )
        runs = np.arange(len(points)) // run_length
        folds = rng.permutation(runs[-1] + 1)[runs] % _FOLD_COUNT
        scores = np.empty(len(points))
        for fold in np.unique(folds):
            training_points = points[folds != fold]
            forest = self._build_forest([training_points], len(training_points), rng)
            scores[folds == fold] = score_points(forest, points[folds == fold], n_jobs)
        return scores

    def _compute_points(self, rows: FloatArray, stride: int) -> Iterator[FloatArray]:
        if self._config.features == "raw":
            return self._extract(self._normalize(rows), stride)
        return map(self._normalize, self._extract(rows, stride))

    def _extract(self, rows: FloatArray, stride: int) -> Iterator[FloatArray]:
        return compute_feature_blocks(rows, self._config.features, self._config.window, stride)

    def _normalize(self, rows: FloatArray) -> FloatArray:
        method, normalized = NORMALIZATIONS[self._config.normalization], np.array(rows, order="C")
        if method != OFF:
            _normalize_rows(self._summaries, method, normalized)
        return normalized


def _score_blocks(forest: Forest, blocks: Iterable[FloatArray], n_jobs: int) -> FloatArray:
    return np.concatenate([score_points(forest, points, n_jobs) for points in blocks])


@kernel
def _update_summaries(summaries: FloatArray, rows: FloatArray) -> None:
    for values in rows:
        for column in range(len(values)):
            add_to_summary(summaries[column], _UNLIMITED_HORIZON, values[column])


@kernel
def _normalize_rows(summaries: FloatArray, method: int, rows: FloatArray) -> None:
    for values in rows:
        for column in range(len(values)):
            values[column] = normalize_value(summaries[column], method, values[column])
