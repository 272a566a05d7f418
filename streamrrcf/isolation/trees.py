"""A grown isolation forest: its arrays, and wrappers that call its kernels."""

from typing import Any

import numpy as np

from streamrrcf._parallel import run_in_chunks
from streamrrcf._typing import Float32Array, FloatArray, IntArray, StructArray
from streamrrcf.forest.coordinates import MAX_COORDINATE, ORIGIN, write_points
from streamrrcf.forest.trees import LEFT, RIGHT, compute_average_depth, create_node_dtype
from streamrrcf.isolation import kernels
from streamrrcf.jit.entry_points import call_kernel
from streamrrcf.jit.rng import create_rng_states
from streamrrcf.persistence.state_reader import State, StateReader

_BACKGROUND_ROWS = 512
_BLOCK_ROWS = 256
_ROUNDING = 1e-9  # the least range, relative to the median, so that rounding is no anomaly


class IsolationTrees:
    """Trees that never change. Rows are float64, and channels after `n_channels` are ignored.

    `background` is a random sample of the training rows. Its medians replace missing readings
    and are the origin, so that float32 is precise enough for readings far from zero. `extremes`
    are each channel's minimum and maximum in training, relative to the origin.
    """

    def __init__(
        self,
        roots: IntArray,
        nodes: StructArray,
        size: int,
        frame: FloatArray,
        background: FloatArray,
        extremes: Float32Array,
    ) -> None:
        low, high = extremes.astype(np.float64)
        ranges = np.maximum(high - low, _ROUNDING * np.abs(frame[ORIGIN]))
        bounds = np.array([low, high, ranges])
        self._arrays = kernels.TreeArrays(roots, nodes, _get_height(size), frame, bounds)
        self._size, self._extremes, self.n_channels = size, extremes, frame.shape[1]
        self.background = self.fill_missing(background)
        self._average_depth: float = compute_average_depth.py_func(size)  # type: ignore[attr-defined]
        self._point = np.empty(self.n_channels, np.float32)
        self._node_indices = np.empty_like(roots)

    @classmethod
    def grow(
        cls, table: FloatArray, n_trees: int, tree_size: int, rng: np.random.Generator
    ) -> IsolationTrees:
        """Needs two rows or more. O(rows * channels + n_trees * tree_size * log(tree_size))."""
        n_rows, n_channels = table.shape
        size = min(tree_size, n_rows)
        background = table[rng.choice(n_rows, min(n_rows, _BACKGROUND_ROWS), replace=False)]
        frame = np.tile(_compute_medians(background, table), (2, 1))
        trees = np.zeros(n_trees, kernels.TREE_DTYPE)
        trees["stream"] = create_rng_states(int(rng.integers(2**63)), n_trees)
        nodes = _allocate_nodes(n_trees * 2 * size, n_trees * 2 * size)
        scratch = np.arange(n_rows, dtype=np.uint32), np.arange(n_channels, dtype=np.uint32)
        spans = np.empty(2 * size, kernels.SPAN_DTYPE)
        points = _convert_to_points(table, frame)
        extremes = np.array([points.min(axis=0), points.max(axis=0)])
        for channel in np.flatnonzero(~np.isfinite(background).any(axis=0)):
            if not np.isfinite(table[:, channel]).any():
                extremes[:, channel] = -MAX_COORDINATE, MAX_COORDINATE
        node_count = kernels.grow_trees(
            trees, nodes, points, size, _get_height(size), *scratch, spans
        )
        return cls(
            trees["root_index"].copy(), nodes[:node_count].copy(), size, frame, background, extremes
        )

    def fill_missing(self, table: FloatArray) -> FloatArray:
        table = table[:, : self.n_channels]
        return np.where(np.isfinite(table), table, self._arrays.frame[ORIGIN])

    def compute_depth(self, values: FloatArray) -> float:
        """`values` must be contiguous."""
        arguments = self._arrays, values, self._point, self._node_indices
        return call_kernel(kernels.compute_mean_depth, self._arrays.nodes.dtype, *arguments)

    def compute_depths(self, table: FloatArray, n_jobs: int = 1) -> FloatArray:
        depths = np.zeros(len(table))

        def compute_chunk(rows: slice) -> None:
            points = np.empty((_BLOCK_ROWS, self.n_channels), np.float32)
            indices = np.empty(_BLOCK_ROWS, np.uint32)
            kernels.compute_mean_depths(self._arrays, table[rows], points, indices, depths[rows])

        run_in_chunks(compute_chunk, len(table), n_jobs)
        return depths

    def compute_scores(self, table: FloatArray, n_jobs: int = 1) -> FloatArray:
        return np.asarray(self.convert_to_scores(self.compute_depths(table, n_jobs)))

    def convert_to_scores(self, depths: Any) -> Any:
        """One function for one depth and for many, so that both give the same last bit."""
        return np.exp2(depths / -self._average_depth)

    def compute_path_credit(self, table: FloatArray, max_trees: int | None) -> FloatArray:
        credit = np.zeros(table.shape)
        points = _convert_to_points(table, self._arrays.frame)
        arrays = self._arrays._replace(roots=self._arrays.roots[:max_trees])
        kernels.add_path_credit(arrays, points, credit)
        return credit

    def get_state(self) -> State:
        return {
            "size": self._size,
            "medians": self._arrays.frame[ORIGIN],
            "typical": self.background,
            "extremes": self._extremes,
            "roots": self._arrays.roots,
            "cuts": self._arrays.nodes["cut"].copy(),
            "dimensions": self._arrays.nodes["dimension"].copy(),
            "left_children": self._arrays.nodes["child"][:, LEFT].astype(np.uint32),
            "counts": self._arrays.nodes["count"].astype(np.uint32),
        }

    @classmethod
    def from_state(
        cls, reader: StateReader, n_trees: int, tree_size: int, max_channels: int
    ) -> IsolationTrees:
        size = reader.read_int("size", 2, tree_size)
        medians = reader.read_array("medians", np.float64, (None,))
        reader.require(len(medians) <= max_channels, "medians", f"exceed {max_channels} channels")
        background = reader.read_array("typical", np.float64, (None, len(medians)))
        reader.require(len(background), "typical", "is empty")
        extremes = reader.read_array("extremes", np.float32, (2, len(medians)))
        reader.require((extremes[0] <= extremes[1]).all(), "extremes", "must be in ascending order")
        cuts, max_node_count = reader.read_array("cuts", np.float32, (None,)), n_trees * 2 * size
        reader.require(len(cuts) <= max_node_count, "cuts", f"must number at most {max_node_count}")
        roots = reader.read_indices("roots", np.uint32, (n_trees,), len(cuts))
        dimensions = reader.read_indices("dimensions", np.uint16, cuts.shape, len(medians))
        left = reader.read_array("left_children", np.uint32, cuts.shape).astype(np.int64)
        right = left + (left != np.arange(len(cuts)))
        reader.require((right < len(cuts)).all(), "left_children", f"must be below {len(cuts)}")
        leaves = roots
        for _ in range(_get_height(size)):
            leaves = np.union1d(left[leaves], right[leaves])
        reader.require((left[leaves] == leaves).all(), "left_children", "exceed the depth limit")
        reader.require((cuts[leaves] >= 0).all(), "cuts", "must not be negative at a leaf")

        nodes = _allocate_nodes(len(cuts), max_node_count)
        nodes["cut"], nodes["dimension"] = cuts, dimensions
        nodes["count"] = reader.read_array("counts", np.uint32, (len(cuts), 2))
        nodes["child"][:, LEFT], nodes["child"][:, RIGHT] = left, right
        return cls(roots, nodes, size, np.tile(medians, (2, 1)), background, extremes)


def _get_height(size: int) -> int:
    return (size - 1).bit_length()  # log2, rounded up


def _allocate_nodes(count: int, max_count: int) -> StructArray:
    return np.zeros(count, create_node_dtype(np.uint16 if max_count <= 2**16 else np.uint32))


def _convert_to_points(table: FloatArray, frame: FloatArray) -> Float32Array:
    points = np.empty((len(table), frame.shape[1]), np.float32)
    write_points(table, frame, points)
    return points


def _compute_medians(sample: FloatArray, table: FloatArray) -> FloatArray:
    """A middle reading of each channel: of the sample or, if that has gaps, of the table."""
    medians: FloatArray = np.sort(sample, axis=0)[len(sample) // 2]
    for channel in np.flatnonzero(~np.isfinite(sample).all(axis=0)):
        finite_values = np.sort(table[np.isfinite(table[:, channel]), channel])
        medians[channel] = finite_values[len(finite_values) // 2] if len(finite_values) else 0.0
    return medians
