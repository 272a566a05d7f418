"""How a forest is stored: a few flat arrays, and no Python object per node.

Internal nodes are in one array, and all trees share a pool of rows. Node `t` is the *sentinel*
of tree `t`: its left child is the root, so that the root needs no special case. A leaf is not
stored: its parent has the index of the row that holds its point.

A node's bounding box is the box around up to four rows, its *box rows*. They are the box rows of
its children as long as those number four or fewer. Otherwise the node owns two adjacent rows, which
hold its low and its high corner. About one node in four does.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrrcf._typing import Float32Array, FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.jit.decorators import inlined, to_uint32
from streamrrcf.persistence.records import Float, Int, Record

MAX_TREES = 10_000
MAX_TREE_SIZE = 65_536
MAX_POINTS = 2**23  # n_trees * tree_size
MAX_DIMENSIONS = 65_535
MAX_COORDINATES = 2**31  # n_trees * tree_size * dimensions

CODISP, CODISP_AVERAGE, DEPTH = range(3)
SCORINGS = frozendict(codisp=CODISP, codisp_average=CODISP_AVERAGE, depth=DEPTH)

LEFT, RIGHT = 0, 1
MAX_BOX_ROWS = 4
OWNS_BOX = 8 + 2  # as `box_row_count`: two rows, and a flag that the node owns them
POINT_ROWS, BOX_ROWS = 1, 2
NAN_ROW = 0  # a row of NaN, which pads `box_rows`

type RowPool = NDArray[Any]  # see `rows.py`


@functools.cache
def create_node_dtype(index_dtype: type[np.unsignedinteger]) -> np.dtype[np.void]:
    """A cut and its two sides. With 16-bit indices it takes 24 bytes."""
    index = Int(dtype=index_dtype)
    return Record(
        cut=Float(dtype=np.float32),  # a point goes left if it is at or below the cut
        dimension=Int(dtype=np.uint16),
        leaves=Int(dtype=np.uint8),  # bit `side` is set if that child is a leaf
        box_row_count=Int(dtype=np.uint8),
        child=index[2],  # a node, or the row of a leaf's point
        count=index[2],  # the points on each side, duplicates included
        box_rows=index[MAX_BOX_ROWS],
    ).dtype


TREE = Record(
    stream=Int(0, 2**64 - 1, dtype=np.uint64),  # the random state
    free_node=Int(dtype=np.uint32),  # the head of a list that is linked through left children
    oldest=Int(dtype=np.uint32),  # a position in the tree's row of `members`
)
HEADER = Record(
    n_learned=Int(),
    time_decay=Float(),
    scoring=Int(),
    row_count=Int(initial=NAN_ROW + 1),  # the rows after these have never been used
    free_rows=Int()[2],  # the heads of two lists in `ref_counts`: of rows and of pairs
)


class Forest(NamedTuple):
    """The arrays of a forest."""

    header: StructArray  # (1,)
    trees: StructArray  # (n_trees,)
    nodes: StructArray  # (n_trees * nodes per tree,), which grows to n_trees * tree_size
    members: IntArray  # (n_trees, tree_size): the row of each point that a tree holds
    rows: RowPool  # (row capacity + padding, dimensions): points and the corners of boxes
    ref_counts: IntArray  # (row capacity,): a point's count in `members`; a free row's successor
    frame: FloatArray  # (INIT_BUFFER + INIT_SAMPLE_COUNT, dimensions): see `coordinates.py`


@inlined
def allocate_rows(header: StructScalar, ref_counts: IntArray, count: int) -> int:
    """Return the first of `count` adjacent rows: POINT_ROWS or BOX_ROWS."""
    row = to_uint32(header.free_rows[count - 1])
    if row == NAN_ROW:
        row = to_uint32(header.row_count)
        header.row_count += count
    else:
        header.free_rows[count - 1] = ref_counts[row]
    return row


@inlined
def release_rows(header: StructScalar, ref_counts: IntArray, row: int, count: int) -> None:
    ref_counts[row] = header.free_rows[count - 1]
    header.free_rows[count - 1] = row


@inlined
def release_point(header: StructScalar, ref_counts: IntArray, row: int) -> None:
    ref_counts[row] -= 1
    if ref_counts[row] == 0:
        release_rows(header, ref_counts, row, POINT_ROWS)


@inlined
def allocate_node(tree: StructScalar, nodes: StructArray) -> int:
    index = to_uint32(tree.free_node)
    tree.free_node = nodes[index].child[LEFT]
    nodes[index].box_row_count = MAX_BOX_ROWS
    return index


@inlined
def release_node(tree: StructScalar, nodes: StructArray, index: int) -> None:
    nodes[index].child[LEFT] = tree.free_node
    tree.free_node = index


@inlined
def is_leaf(node: StructScalar, side: int) -> bool:
    return bool((node.leaves >> side) & 1)


@inlined
def attach_child(node: StructScalar, side: int, child: int, count: int, as_leaf: bool) -> None:
    node.child[side] = child
    node.count[side] = count
    node.leaves = (node.leaves & (2 >> side)) | (as_leaf << side)


@inlined
def get_side(node: StructScalar, point: Float32Array) -> int:
    return to_uint32(point[node.dimension] > node.cut)


@inlined
def compute_average_depth(count: float) -> float:
    """c(n) of Liu et al.: the mean depth of a leaf in a random tree of `count` points."""
    if count <= 2:
        return max(count - 1.0, 0.0)
    return 2.0 * (math.log(count - 1.0) + np.euler_gamma) - 2.0 * (count - 1.0) / count
