"""The isolation forest, for tables and as a river detector."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from river import base

from streamrrcf._typing import FloatArray
from streamrrcf.core.validation import check_choice, check_integer, check_row_indices, check_seed
from streamrrcf.features.window.ring_buffer import MAX_WINDOW, RingBuffer
from streamrrcf.forest.trees import MAX_POINTS, MAX_TREE_SIZE, MAX_TREES
from streamrrcf.isolation import attribution
from streamrrcf.isolation.results import Contributions, RowDetections
from streamrrcf.isolation.trees import IsolationTrees
from streamrrcf.jit.rng import create_rng_states
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.channels import Channels, Sample
from streamrrcf.samples.matching import read_matching
from streamrrcf.samples.tables import read_table, read_timed_runs
from streamrrcf.thresholds.rules import Method, Rule


class IsolationForest(SerializableMixin, base.AnomalyDetector):
    """Scores a row by how few random cuts isolate it, as Liu, Ting and Zhou (2008) define it.

    The score is 2 ** (-mean depth / c(tree size)): near 1 for anomalies, 0.5 or less for ordinary
    rows. Channels need no scaling. A reading outside its channel's training range scores
    higher the farther out it is, so any change in a constant channel is an anomaly. A missing
    reading is scored as the channel's median.

    `fit` grows the trees on a table. `learn_one` instead keeps the latest rows and regrows the
    trees on them every so often, which is also how a fitted forest goes on.

    Parameters
    ----------
    n_trees
        The number of trees, up to 10,000.
    tree_size
        The rows that each tree draws, up to 65,536. `n_trees * tree_size` is at most 8,388,608.
    window_size
        How many of the latest rows `learn_one` keeps, up to 100,000.
    refit_every
        The rows between refits. At the start they come sooner: after 2, 4, 8, ... rows.
    seed
        Makes the results repeatable.

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(1000, 2))
    >>> rows[500] = 7, -7
    >>> forest = IsolationForest(seed=0).fit(rows)
    >>> int(forest.score_many(rows).argmax())
    500
    >>> forest.score_one([0, 0]) < 0.5 < forest.score_one([4, 4])
    True
    """

    def __init__(
        self,
        n_trees: int = 100,
        tree_size: int = 256,
        window_size: int = 2048,
        refit_every: int = 256,
        seed: int | None = None,
    ) -> None:
        self.n_trees = check_integer("n_trees", n_trees, 1, MAX_TREES)
        self.tree_size = check_integer("tree_size", tree_size, 2, MAX_TREE_SIZE)
        check_integer("n_trees * tree_size", self.n_trees * self.tree_size, 2, MAX_POINTS)
        self.window_size = check_integer("window_size", window_size, 2, MAX_WINDOW)
        self.refit_every = check_integer("refit_every", refit_every, 1, 10**15)
        self.seed = check_seed(seed)
        self._entropy = create_rng_states(self.seed, 1)
        self._channels = Channels()
        self._window = RingBuffer(self.window_size)
        self._next_refit = 2
        self._trees: IsolationTrees | None = None

    @property
    def channels(self) -> tuple[Hashable, ...]:
        """The names of the channels."""
        return self._channels.names

    @property
    def is_fitted(self) -> bool:
        """Whether there are trees."""
        return self._trees is not None

    def fit(self, X: Any) -> Self:
        """Grow the trees on an array or data frame, in place of all that was learned before."""
        channels, table = read_table(X, Channels())
        if len(table) < 2:
            raise ValueError(f"an isolation forest needs 2 or more rows, not {len(table)}")
        trees = IsolationTrees.grow(table, self.n_trees, self.tree_size, self._create_rng(0))
        window = RingBuffer(self.window_size)
        for values in trees.fill_missing(table[-self.window_size :]):
            window.append(values)
        self._channels, self._trees, self._window = channels, trees, window
        self._next_refit = window.count + self.refit_every
        return self

    def score_one(self, x: Sample) -> float:
        """The score of one row, or 0 while there are no trees. Nothing changes."""
        values, trees = self._channels.read(x)[1], self._trees
        return 0.0 if trees is None else float(trees.convert_to_scores(trees.compute_depth(values)))

    def learn_one(self, x: Sample) -> None:
        """Add a row to the window, and refit if that is due."""
        self._channels, values = self._channels.read(x)
        self._learn_rows(values[np.newaxis])

    def learn_many(self, X: Any) -> None:
        """`learn_one` for each row, without the refits that a later one would replace."""
        for channels, table, _ in read_timed_runs(X, self._channels):
            if len(table):
                self._channels = channels
                self._learn_rows(table)

    def score_many(self, X: Any, n_jobs: int = 1) -> FloatArray:
        """The score of each row of an array or data frame, on `n_jobs` cores (-1 for all)."""
        return self._get_trees().compute_scores(read_matching(X, self._channels), n_jobs)

    def mean_depths(self, X: Any, n_jobs: int = 1) -> FloatArray:
        """Each row's path length, with c(size of its leaf) added, averaged over the trees."""
        return self._get_trees().compute_depths(read_matching(X, self._channels), n_jobs)

    def detect(
        self, X: Any, method: Method = "contamination", parameter: Any = None, **options: Any
    ) -> RowDetections:
        """Score the rows and flag those above a threshold that a rule draws from these scores.

        The rule is given as in `thresholds.from_scores`. The default flags the top 5%.
        """
        rule = Rule.from_params(method, parameter, options)
        depths = self._get_trees().compute_depths(self._read_nonempty_table(X))
        scores = self._get_trees().convert_to_scores(depths)
        threshold = rule.compute_threshold(scores)
        return RowDetections(scores, depths, scores > threshold, threshold, rule.method)

    def contributions(
        self,
        X: Any,
        rows: Any = None,
        method: str = "path",
        *,
        max_trees: int | None = None,
        n_draws: int = 15,
    ) -> Contributions:
        """Each channel's share in the scores of some rows.

        Parameters
        ----------
        X
            An array or data frame.
        rows
            A row number counted from 0, several, or a flag for each row. None is the top 5%.
        method
            `"path"` measures how much a channel's cuts shorten the row's paths, and
            `"permutation"` how far the score moves when the channel takes training values.
        max_trees
            How many trees `"path"` follows. None is all.
        n_draws
            How many values `"permutation"` tries, up to 10,000.
        """
        check_choice("method", method, ("path", "permutation"))
        check_integer("n_draws", n_draws, 1, 10_000)
        if max_trees is not None:
            check_integer("max_trees", max_trees, 1, MAX_TREES)
        trees, table = self._get_trees(), self._read_nonempty_table(X)
        if rows is None:
            rows = attribution.select_top_rows(trees.compute_scores(table))
        if not np.size(rows) or not len(rows := check_row_indices("rows", rows, len(table))):
            raise ValueError("rows selects no row, so there is nothing to explain")
        if method == "path":
            weights = attribution.compute_path_weights(trees, table, rows, max_trees)
        else:
            weights = attribution.compute_permutation_weights(
                trees, table[rows], n_draws, self._create_rng(1)
            )
        by_channel = dict(zip(self.channels, attribution.normalize_weights(weights).T, strict=True))
        return Contributions(rows, trees.compute_scores(table[rows]), by_channel)

    def _get_trees(self) -> IsolationTrees:
        if self._trees is None:
            raise ValueError("the forest is not fitted: call fit, or learn 2 rows, first")
        return self._trees

    def _read_nonempty_table(self, X: Any) -> FloatArray:
        table = read_matching(X, self._channels)
        if not len(table):
            raise ValueError("the table has no rows")
        return table

    def _create_rng(self, stream_id: int) -> np.random.Generator:
        """A refit's `stream_id` is its row count, so skipping earlier refits changes nothing."""
        return np.random.default_rng([int(self._entropy[0]), stream_id])

    def _learn_rows(self, table: FloatArray) -> None:
        if not table.shape[1]:
            return
        window, final_count = self._window, self._window.count + len(table)
        for row in range(len(table)):
            window.append(table[row])
            if window.count == self._next_refit:
                self._next_refit += min(self.refit_every, window.count)
                if self._next_refit > final_count:
                    rows, random = window.rows[: window.count], self._create_rng(window.count)
                    self._trees = IsolationTrees.grow(rows, self.n_trees, self.tree_size, random)

    def get_state(self) -> State:
        return {
            "entropy": self._entropy,
            "channels": self._channels.get_state(),
            "latest": self._window.get_state(),
            "next_refit": self._next_refit,
            "trees": None if self._trees is None else self._trees.get_state(),
        }

    def load_state(self, reader: StateReader) -> None:
        self._entropy = reader.read_array("entropy", np.uint64, (1,))
        self._channels = self._channels.with_state(reader.read_group("channels"))
        self._window.load_state(reader.read_group("latest"), len(self.channels))
        self._next_refit = reader.read_int("next_refit", max(2, self._window.count + 1))
        if reader.read_value("trees", object) is not None:
            self._trees = IsolationTrees.from_state(
                reader.read_group("trees"), self.n_trees, self.tree_size, len(self.channels)
            )
