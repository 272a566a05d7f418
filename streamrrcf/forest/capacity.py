"""Creating a forest, and resizing its pools. Kernels cannot, so Python does it between calls.

Each function returns a new `Forest`, which shares arrays with the old one and replaces it.
"""

import math

import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from streamrrcf._typing import FloatArray, StructArray
from streamrrcf.forest.coordinates import INIT_BUFFER, INIT_SAMPLE_COUNT, MAX_COORDINATE, ORIGIN
from streamrrcf.forest.trees import (
    HEADER,
    MAX_COORDINATES,
    MAX_DIMENSIONS,
    NAN_ROW,
    SCORINGS,
    TREE,
    Forest,
    RowPool,
    create_node_dtype,
    release_node,
)
from streamrrcf.jit.decorators import kernel
from streamrrcf.jit.rng import create_rng_states
from streamrrcf.jit.simd import LANES, allocate_aligned

_ROW_GROWTH_DIVISOR = 16
_MIN_ROW_GROWTH = 64


def create_forest(
    n_trees: int,
    tree_size: int,
    scoring: str,
    time_decay: float,
    seed: int | None,
    *,
    is_compact: bool = False,
) -> Forest:
    """Create a forest with no points and no dimensions. An infinite `time_decay` is a window.

    A compact forest truncates coordinates to bfloat16, which suits normalized features only.
    """
    index_dtype = np.uint16 if _get_max_row_count(n_trees, tree_size) < 2**16 else np.uint32
    header = HEADER.create(time_decay=time_decay, scoring=SCORINGS[scoring])
    trees = TREE.create(n_trees, stream=create_rng_states(seed, n_trees))
    sentinels = np.zeros(n_trees, create_node_dtype(index_dtype))
    sentinels["cut"] = np.inf  # every point goes left
    sentinels["box_row_count"] = 1  # so that node 0 can substitute for any leaf
    return Forest(
        header,
        trees,
        sentinels,
        np.zeros((n_trees, tree_size), index_dtype),
        _allocate_rows(1, 0, np.uint16 if is_compact else np.float32),
        np.zeros(1, index_dtype),
        np.zeros((INIT_BUFFER + INIT_SAMPLE_COUNT, 0)),
    )


def add_dimensions(forest: Forest, new_values: FloatArray) -> Forest:
    """Append dimensions in which every stored point has `new_values`, so all cuts stay valid."""
    old_count, capacity = forest.rows.shape[1], len(forest.ref_counts)
    check_dimensions(forest.members.size, old_count + len(new_values))
    new_values = np.where(np.isfinite(new_values), new_values, 0.0)
    frame = np.hstack((forest.frame, np.tile(new_values, (len(forest.frame), 1))))
    frame[ORIGIN, old_count:] = 0
    rows = _allocate_rows(capacity, frame.shape[1], forest.rows.dtype)
    rows[:capacity, :old_count] = forest.rows[:capacity]
    coordinates = new_values.clip(-MAX_COORDINATE, MAX_COORDINATE)
    rows[NAN_ROW + 1 : capacity, old_count:] = _encode_coordinates(coordinates, rows.dtype)
    return forest._replace(rows=rows, frame=frame)


def get_max_dimensions(n_points: int) -> int:
    return min(MAX_DIMENSIONS, MAX_COORDINATES // n_points)


def check_dimensions(n_points: int, dimensions: int) -> None:
    limit = get_max_dimensions(n_points)
    if dimensions > limit:
        raise ValueError(
            f"points of {dimensions:,} dimensions exceed the limit of {limit:,} "
            "for a forest of this size"
        )


@register_jitable
def _get_required_capacity(
    n_trees: int, tree_size: int, n_learned: int, row_count: int
) -> tuple[int, int]:
    """Return the nodes per tree and the rows that must exist before an insertion."""
    required_rows = row_count + _get_rows_per_insertion(n_trees)
    return min(n_learned + 1, tree_size), min(required_rows, _get_max_row_count(n_trees, tree_size))


@kernel
def has_capacity(forest: Forest) -> bool:
    """Return whether the next `insert_point` will succeed."""
    header, (n_trees, tree_size) = forest.header[0], forest.members.shape
    nodes, rows = _get_required_capacity(n_trees, tree_size, header.n_learned, header.row_count)
    return len(forest.nodes) >= n_trees * nodes and len(forest.ref_counts) >= rows


def grow_capacity(forest: Forest) -> Forest:
    """Make capacity for one more insertion at least. Growth is geometric, so it is amortized."""
    header, (n_trees, tree_size) = forest.header[0], forest.members.shape
    n_learned, row_count = int(header["n_learned"]), int(header["row_count"])
    nodes, rows = _get_required_capacity(n_trees, tree_size, n_learned, row_count)
    if len(forest.nodes) < n_trees * nodes:
        forest = resize_nodes(forest, min(max(2 * nodes, 8), tree_size))
    if len(forest.ref_counts) < rows:
        forest = fit_rows(forest)
    return forest


def fit_rows(forest: Forest) -> Forest:
    """Resize the row pool to the rows in use, those of one insertion, and a margin for growth."""
    row_count = int(forest.header["row_count"][0])
    margin = max(row_count // _ROW_GROWTH_DIVISOR, _MIN_ROW_GROWTH)
    return resize_rows(forest, row_count + _get_rows_per_insertion(len(forest.trees)) + margin)


def resize_nodes(forest: Forest, nodes_per_tree: int) -> Forest:
    """Give each tree more nodes. Its new nodes are adjacent, which saves cache and TLB misses."""
    trees = forest.trees.copy()
    nodes = np.zeros(len(trees) * nodes_per_tree, forest.nodes.dtype)
    nodes.view(np.uint8)[: forest.nodes.nbytes] = forest.nodes.view(np.uint8)
    link_free_nodes(trees, nodes, len(forest.nodes) // len(trees), nodes_per_tree)
    return forest._replace(trees=trees, nodes=nodes)


@kernel
def link_free_nodes(trees: StructArray, nodes: StructArray, old_count: int, new_count: int) -> None:
    """Divide the nodes after the first `old_count` per tree among the free lists of the trees."""
    added_count = new_count - old_count
    for index in range(len(trees)):
        start = len(trees) * old_count + index * added_count
        for node_index in range(start + added_count - 1, start - 1, -1):
            release_node(trees[index], nodes, node_index)


def resize_rows(forest: Forest, capacity: int) -> Forest:
    """Resize the row pool, up to its maximum. `capacity` must be at least `row_count`."""
    capacity = min(capacity, _get_max_row_count(*forest.members.shape))
    row_count = forest.header["row_count"][0]
    rows = _allocate_rows(capacity, forest.rows.shape[1], forest.rows.dtype)
    ref_counts = np.zeros(capacity, forest.ref_counts.dtype)
    rows[:row_count], ref_counts[:row_count] = (
        forest.rows[:row_count],
        forest.ref_counts[:row_count],
    )
    return forest._replace(rows=rows, ref_counts=ref_counts)


@register_jitable
def _get_rows_per_insertion(n_trees: int) -> int:
    """The most rows that one point can take: its own, and a box in each tree.

    Borrowing whenever possible leaves a tree with the fewest boxes. After an insertion one more box
    would always do, and after a deletion none, so that is all they can add, at any stage.
    """
    return 1 + 2 * n_trees


@register_jitable
def _get_max_row_count(n_trees: int, tree_size: int) -> int:
    # An owned box replaces five box rows or more by two, so a tree has at most size / 3 of them.
    # The 2 is the NaN row and a spare; the saved dtype of `members` depends on this sum.
    return 2 + n_trees * (tree_size + 2 * (tree_size // 3)) + _get_rows_per_insertion(n_trees)


def _allocate_rows(capacity: int, dimensions: int, dtype: DTypeLike) -> RowPool:
    padding = math.ceil(LANES / max(dimensions, 1))  # lanes extend past the end of a row
    shape = capacity + padding, dimensions
    rows = allocate_aligned(math.prod(shape), dtype).reshape(shape)
    rows[NAN_ROW] = _encode_coordinates(np.array([np.nan]), rows.dtype)
    return rows


def _encode_coordinates(values: FloatArray, dtype: DTypeLike) -> RowPool:
    coordinates = values.astype(np.float32)
    return coordinates if dtype == np.float32 else (coordinates.view(np.uint32) >> 16).astype(dtype)


def decode_coordinates(rows: RowPool) -> RowPool:
    """Return stored coordinates as float32."""
    return rows if rows.dtype == np.float32 else (rows.astype(np.uint32) << 16).view(np.float32)
