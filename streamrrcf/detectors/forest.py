"""The robust random cut forest, as a river detector."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from river import base

from streamrrcf._typing import FloatArray
from streamrrcf.core.point_buffer import DUE, PointBuffer, pop_due_row
from streamrrcf.core.validation import check_choice, check_integer, check_number, check_seed
from streamrrcf.forest import model, trees
from streamrrcf.forest.batch_scoring import score_points
from streamrrcf.forest.sampling import insert_points
from streamrrcf.forest.serialization import get_forest_state, load_forest_state
from streamrrcf.jit.decorators import kernel
from streamrrcf.jit.entry_points import call_kernel, get_entry_point
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.state_reader import State, StateReader
from streamrrcf.samples.channels import Channels, Sample
from streamrrcf.samples.tables import read_table, read_timed_runs

_FLOAT64 = np.dtype(np.float64)
_ROWS_PER_CALL = 4096  # Python handles Ctrl-C only between kernel calls


class RobustRandomCutForest(SerializableMixin, base.AnomalyDetector):
    """Scores a point by how easily random cuts separate it from a sample of earlier points.

    This is the dynamic forest of Guha et al. (2016): trees insert and delete single points and
    are never rebuilt. Both scoring and learning take O(n_trees * dimensions * depth), where depth
    is about log(tree_size). Cuts favor wide dimensions, so give channels comparable scales, or
    use `StreamRRCF`, which does. A missing value is replaced by the channel's last one.
    Several threads may use one forest.

    Parameters
    ----------
    n_trees
        The number of trees, up to 10,000.
    tree_size
        The points that each tree holds, up to 65,536. `n_trees * tree_size` is at most 8,388,608.
    scoring
        `"codisp"` is the paper's collusive displacement, from 0 to `tree_size`: the largest ratio
        of sibling to own size on the way up from the point. `"codisp_average"` is the mean ratio.
        `"depth"` is 2 ** (-expected depth / c(size + 1)), from 0 to 1, as in an isolation forest.
    sampling
        With `"decay"`, each tree keeps a random sample that favors recent points. With
        `"window"`, each keeps the last `tree_size` points.
    time_decay
        A point's probability of being in a tree falls by exp(-time_decay) a step. None
        means 1 / (10 * tree_size) and 0 is a uniform reservoir. Above 1 / tree_size, the sample
        tends toward the window.
    seed
        Makes the results repeatable.

    Examples
    --------
    >>> forest = RobustRandomCutForest(seed=0)
    >>> for step in range(100):
    ...     forest.learn_one({"x": step % 10, "y": step // 10})
    >>> forest.score_one({"x": 4.5, "y": 4.5}) < 10 < 50 < forest.score_one({"x": 40, "y": 4.5})
    True
    """

    def __init__(
        self,
        n_trees: int = 100,
        tree_size: int = 256,
        scoring: str = "codisp",
        sampling: str = "decay",
        time_decay: float | None = None,
        seed: int | None = None,
    ) -> None:
        self.n_trees = check_integer("n_trees", n_trees, 1, trees.MAX_TREES)
        self.tree_size = check_integer("tree_size", tree_size, 2, trees.MAX_TREE_SIZE)
        check_integer("n_trees * tree_size", self.n_trees * self.tree_size, 2, trees.MAX_POINTS)
        self.scoring = check_choice("scoring", scoring, trees.SCORINGS)
        self.sampling = check_choice("sampling", sampling, ("decay", "window"))
        self.time_decay = (
            None if time_decay is None else check_number("time_decay", time_decay, 0, 1)
        )
        self.seed = check_seed(seed)

        decay = model.compute_decay(self.sampling, self.time_decay, self.tree_size)
        forest = model.create_forest(self.n_trees, self.tree_size, scoring, decay, self.seed)
        self._lock = threading.RLock()
        self._bound = _BoundForest(forest, Channels(limit=trees.MAX_DIMENSIONS))

    def score_one(self, x: Sample) -> float:
        """Return the score that `x` would get if it were inserted. Nothing changes."""
        with self._lock:
            bound = self._bound
            return bound.score(bound.channels.read(x)[1])

    def learn_one(self, x: Sample) -> None:
        """Let each tree sample `x`. A full tree that does evicts another point."""
        with self._lock:
            bound = self._bound
            channels, values = bound.channels.read(x)
            if channels is not bound.channels or not bound.insert(values):
                self._insert_with_growth(channels, values, values)

    def score_many(self, X: Any, n_jobs: int = 1) -> FloatArray:
        """`score_one` for each row of an array or data frame, on `n_jobs` cores (-1 for all)."""
        with self._lock:
            return score_points(self._bound.forest, read_table(X, self._bound.channels)[1], n_jobs)

    def learn_many(self, X: Any) -> None:
        """`learn_one` for each row of an array or data frame."""
        with self._lock:
            for channels, table, _ in read_timed_runs(X, self._bound.channels):
                while table.size:
                    if channels is self._bound.channels:
                        count = insert_points(self._bound.forest, table[:_ROWS_PER_CALL])
                    else:
                        count = 0
                    if count == 0:
                        self._insert_with_growth(channels, table[0], table[0])
                    table = table[max(count, 1) :]

    def score_values(self, values: FloatArray) -> float:
        """`score_one` for a float64 array in the dimensions' order; earlier stages call it."""
        with self._lock:
            return self._bound.score(self._convert_values(values))

    def learn_values(self, values: FloatArray) -> None:
        """`learn_one` for such an array. If it is longer than before, old points are 0 there."""
        with self._lock:
            bound, values = self._bound, self._convert_values(values)
            if len(values) > len(bound.channels.names):
                channels = bound.channels.with_channels(range(len(values)))
                self._insert_with_growth(channels, values, np.zeros(len(values)))
            elif not bound.insert(values):
                self._insert_with_growth(bound.channels, values, values)

    def learn_due_points(self, buffer: PointBuffer) -> None:
        """Move a buffer's due rows into the forest in one step, until it needs more capacity."""
        with self._lock:
            call_kernel(_insert_due_points, self._bound.variant, self._bound.forest, buffer)

    def compute_attribution(self, values: FloatArray) -> FloatArray:
        """By dimension, the expected points per tree that a cut there separates from `values`."""
        attribution = np.zeros(len(values))
        with self._lock:
            if len(values) >= len(self._bound.channels.names):
                values = self._convert_values(values)
                model.compute_attribution(self._bound.forest, values, attribution)
        return attribution

    @property
    def n_seen(self) -> int:
        """The number of points learned so far."""
        return self._bound.learned_count[0]

    @property
    def max_dimensions(self) -> int:
        """The most dimensions that a forest of this size accepts."""
        return model.get_max_dimensions(self.n_trees * self.tree_size)

    @property
    def nbytes(self) -> int:
        """The size of the forest's arrays."""
        return model.get_nbytes(self._bound.forest)

    def get_state(self) -> State:
        with self._lock:
            bound = self._bound
            return {"channels": bound.channels.get_state(), **get_forest_state(bound.forest)}

    def load_state(self, reader: StateReader) -> None:
        channels = self._bound.channels.with_state(reader.read_group("channels"))
        forest = load_forest_state(self._bound.forest, reader)
        is_consistent = model.get_dimension_count(forest) == len(channels.names)
        reader.require(is_consistent, "frame", f"must have {len(channels.names)} columns")
        self._bound = _BoundForest(forest, channels)

    def _convert_values(self, values: FloatArray) -> FloatArray:
        count = len(self._bound.channels.names)
        if len(values) < count:
            raise ValueError(f"expected {count} values, not {len(values)}")
        if values.dtype is _FLOAT64 and values.strides == (8,):
            return values
        return np.array(values, np.float64).reshape(len(values))

    def _insert_with_growth(
        self, channels: Channels, values: FloatArray, fill_values: FloatArray
    ) -> None:
        """Add new channels and capacity, then insert. Old points take `fill_values` in those."""
        forest, old_count = self._bound.forest, len(self._bound.channels.names)
        if not channels.names:
            return
        if len(channels.names) > old_count:
            forest = model.add_dimensions(forest, fill_values[old_count:])
        self._bound = _BoundForest(model.grow_capacity(forest), channels)
        self._bound.insert(values)


class _BoundForest:
    """A forest, its channels and its entry points, so that one assignment replaces them all.

    `score` and `insert` check nothing: they need contiguous float64, one per channel at least.
    """

    def __init__(self, forest: model.Forest, channels: Channels) -> None:
        self.forest, self.channels = forest, channels
        self.variant = forest.members.dtype, forest.rows.dtype
        self.learned_count: Sequence[int] = forest.header["n_learned"].data

    @functools.cached_property
    def score(self) -> Callable[[FloatArray], float]:
        return self._bind(model.score_point)

    @functools.cached_property
    def insert(self) -> Callable[[FloatArray], bool]:
        return self._bind(model.insert_point)

    def _bind(self, function: Any) -> Callable[[FloatArray], Any]:
        forest = self.forest
        entry_point = get_entry_point(function, self.variant, (forest, np.zeros(1)))
        # river measures a model's memory through every object but functions, including numba's.
        return lambda values: entry_point(forest, values)


@kernel
def _insert_due_points(forest: model.Forest, buffer: PointBuffer) -> None:
    if forest.frame.shape[1] == buffer.rows.shape[1]:
        while buffer.counts[DUE] and model.has_capacity(forest):
            model.insert_point(forest, buffer.rows[pop_due_row(buffer)])
