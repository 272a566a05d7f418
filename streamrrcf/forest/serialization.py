"""A forest as plain arrays that do not depend on its memory layout.

Only the points and the cuts are saved. Loading partitions each tree's points by its cuts again,
so any state that is accepted is a valid tree, with the correct counts and boxes.
"""

import numpy as np

from streamrrcf._typing import Float32Array, IntArray, StructArray
from streamrrcf.forest.boxes import refresh_box
from streamrrcf.forest.capacity import (
    add_dimensions,
    decode_coordinates,
    fit_rows,
    resize_nodes,
    resize_rows,
)
from streamrrcf.forest.coordinates import INIT_BUFFER, INIT_SAMPLE_COUNT, MAX_COORDINATE
from streamrrcf.forest.rows import read_coordinate
from streamrrcf.forest.trees import (
    BOX_ROWS,
    LEFT,
    RIGHT,
    Forest,
    RowPool,
    allocate_node,
    attach_child,
    is_leaf,
)
from streamrrcf.jit.decorators import inlined, kernel, to_uint32
from streamrrcf.persistence.state_reader import State, StateError, StateReader


def get_forest_state(forest: Forest) -> State:
    """Return a copy of what the forest has learned."""
    n_learned = int(forest.header["n_learned"][0])
    return {
        "frame": forest.frame[:INIT_BUFFER].copy(),
        "first_points": forest.frame[INIT_BUFFER:][: _get_init_count(n_learned)].copy(),
        "n_learned": n_learned,
        "trees": _get_trees_state(forest, min(n_learned, forest.members.shape[1])),
    }


def load_forest_state(empty: Forest, reader: StateReader) -> Forest:
    """Fill a forest from `create_forest`. The state decides whether the result is compact."""
    frame = reader.read_array("frame", np.float64, (INIT_BUFFER, None))
    n_dimensions = frame.shape[1]
    n_learned = reader.read_int("n_learned", high=2**62 if n_dimensions else 0)
    init_shape = _get_init_count(n_learned), n_dimensions
    frame = np.vstack((frame, reader.read_array("first_points", np.float64, init_shape)))
    size = min(n_learned, empty.members.shape[1])
    forest = _load_trees_state(empty, reader.read_group("trees"), n_dimensions, size)
    forest.frame[: len(frame)] = frame
    forest.header["n_learned"] = n_learned
    return forest


def _get_init_count(n_learned: int) -> int:
    return n_learned if n_learned < INIT_SAMPLE_COUNT else 0


def _get_trees_state(forest: Forest, size: int) -> State:
    """Points are numbered by first use, and cuts are in preorder, tree by tree."""
    members = forest.members[:, :size].copy()
    point_rows = np.empty(len(forest.ref_counts), np.intp)
    point_count = _number_points(members.reshape(-1), point_rows, np.zeros_like(forest.ref_counts))
    cuts, dimensions = np.empty(members.size, np.float32), np.empty(members.size, np.uint16)
    stack, n_trees = np.empty(size + 1, np.uint32), len(forest.trees) if size else 0
    cut_count = _list_cuts(forest.nodes, n_trees, stack, cuts, dimensions)
    return {
        "points": forest.rows.take(point_rows[:point_count], axis=0),
        "members": members,
        "cuts": cuts[:cut_count],
        "dimensions": dimensions[:cut_count],
        "streams": forest.trees["stream"].copy(),
        "oldest": forest.trees["oldest"].copy(),
    }


def _load_trees_state(empty: Forest, reader: StateReader, n_dimensions: int, size: int) -> Forest:
    n_trees, tree_size = empty.members.shape
    is_compact = reader.read_value("points", np.ndarray).dtype.kind == "u"
    dtype = np.uint16 if is_compact else np.float32
    points = reader.read_array("points", dtype, (None, n_dimensions))
    members = reader.read_indices("members", empty.members.dtype, (n_trees, size), len(points))
    cuts = reader.read_array("cuts", np.float32, (None,))
    dimensions = reader.read_indices("dimensions", np.uint16, cuts.shape, n_dimensions)
    is_in_range = np.abs(decode_coordinates(points)).max(initial=0) <= np.float32(MAX_COORDINATE)
    reader.require(is_in_range, "points", f"must be at most {MAX_COORDINATE:g} in magnitude")
    ref_counts = np.bincount(members.ravel(), minlength=len(points))
    reader.require(ref_counts.all(), "points", "must each belong to a tree")
    reader.require(size or not len(cuts), "cuts", "must be empty in an empty forest")

    forest = add_dimensions(empty._replace(rows=empty.rows.astype(dtype)), np.zeros(n_dimensions))
    forest.trees["stream"] = reader.read_array("streams", np.uint64, (n_trees,))
    forest.trees["oldest"] = reader.read_indices("oldest", np.uint32, (n_trees,), tree_size)
    if not size:
        return forest
    filled = fill_trees(forest, points, members, cuts, dimensions)
    if filled is None:
        raise StateError(f"{reader.path}.cuts do not partition the points of the trees")
    return filled


def fill_trees(
    forest: Forest, points: RowPool, members: IntArray, cuts: Float32Array, dimensions: IntArray
) -> Forest | None:
    """Fill a forest that has dimensions but no points. Return None if the cuts do not fit."""
    end_row, size = 1 + len(points), members.shape[1]
    # A tree of n cuts owns at most n / 3 boxes.
    forest = resize_rows(resize_nodes(forest, size), end_row + BOX_ROWS * (len(cuts) // 3))
    forest.rows[1:end_row] = points
    forest.ref_counts[1:end_row] = np.bincount(members.ravel())
    forest.header["row_count"] = end_row
    forest.members[:, :size] = members = members + 1
    is_valid = _build_trees(forest, members, cuts, dimensions, np.empty((size + 1, 3), np.uint32))
    return fit_rows(forest) if is_valid else None


@kernel
def _number_points(members: IntArray, point_rows: IntArray, numbers: IntArray) -> int:
    """Replace each row in `members` by its index in `point_rows`, and return the point count."""
    count = 0
    for position in range(len(members)):
        row = members[position]
        is_new = numbers[row] == 0
        point_rows[count] = row
        count += is_new
        numbers[row] += count * is_new
        members[position] = numbers[row] - 1
    return count


@kernel
def _list_cuts(
    nodes: StructArray, n_trees: int, stack: IntArray, cuts: Float32Array, dimensions: IntArray
) -> int:
    count = 0
    for sentinel in range(n_trees):
        stack[0], height = nodes[sentinel].child[LEFT], 1 - is_leaf(nodes[sentinel], LEFT)
        while height:
            node = nodes[stack[height - 1]]
            cuts[count], dimensions[count] = node.cut, node.dimension
            count += 1
            stack[height - 1] = node.child[RIGHT]
            height -= is_leaf(node, RIGHT)
            stack[height] = node.child[LEFT]
            height += 1 - is_leaf(node, LEFT)
    return count


@inlined
def partition_members(
    rows: RowPool, members: IntArray, start: int, end: int, dimension: int, cut: float
) -> int:
    """Move the members that go left to the front of `members[start:end]`; return their end."""
    middle = start
    for position in range(start, end):
        row = members[position]
        members[position], members[middle] = members[middle], row
        middle = to_uint32(middle + (read_coordinate(rows, row, dimension) <= cut))
    return middle


@kernel
def _build_trees(
    forest: Forest, members: IntArray, cuts: Float32Array, dimensions: IntArray, stack: IntArray
) -> bool:
    """Build all trees, reordering `members`. Return whether the cuts match the members exactly.

    An entry of `stack` is (2 * parent + side, start, end): that range of members belongs there.
    """
    header, nodes, cut_count = forest.header[0], forest.nodes, 0
    for tree in range(len(members)):
        tree_members, first_node, first_cut = members[tree], forest.trees[tree].free_node, cut_count
        stack[0, 0], stack[0, 1], stack[0, 2] = 2 * tree, 0, len(tree_members)
        height = 1
        while height:
            height -= 1
            link, start, end = stack[height, 0], stack[height, 1], stack[height, 2]
            parent, side, equal_end = nodes[link >> 1], to_uint32(link & 1), start + 1
            while equal_end < end and tree_members[equal_end] == tree_members[start]:
                equal_end += 1
            if equal_end == end:
                attach_child(parent, side, tree_members[start], end - start, True)
                continue
            if cut_count == len(cuts):
                return False
            cut, dimension = cuts[cut_count], dimensions[cut_count]
            cut_count += 1
            middle = partition_members(forest.rows, tree_members, start, end, dimension, cut)
            if middle == start or middle == end:  # noqa: SIM109 (a tuple compiles slowly)
                return False
            index = allocate_node(forest.trees[tree], nodes)
            attach_child(parent, side, index, end - start, False)
            nodes[index].cut, nodes[index].dimension = cut, dimension
            stack[height, 0], stack[height, 1] = 2 * index + RIGHT, middle
            stack[height + 1, 0], stack[height + 1, 1] = 2 * index + LEFT, start
            stack[height + 1, 2] = middle
            height += 2
        # Nodes were allocated in preorder, so the reverse order visits children first.
        for child in range(first_node + cut_count - first_cut - 1, first_node - 1, -1):
            refresh_box(header, nodes, forest.rows, forest.ref_counts, nodes[child], True)
    return cut_count == len(cuts)
