"""Growing isolation trees and following rows down them.

Nodes are the records of `forest/trees.py`. A leaf is a record too: both of its children are itself,
and its `cut` holds the path length of a row that ends there. So every row can take the same number
of steps, with no test for the end of its path.

No cut lies outside the training range. A value that does is isolated at depth 1 with probability
gap / (gap + range), which is that of a cut through the extended range falling in the gap.
"""

from typing import NamedTuple

import numpy as np

from streamrrcf._typing import Float32Array, FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.forest.coordinates import write_coordinates
from streamrrcf.forest.serialization import partition_members
from streamrrcf.forest.trees import LEFT, RIGHT, compute_average_depth, get_side
from streamrrcf.jit.decorators import batch_kernel, inlined, kernel, to_float32, to_uint32
from streamrrcf.jit.rng import draw_uniform

LOW, HIGH, RANGE = range(3)  # the rows of `bounds`

TREE_DTYPE = np.dtype([("stream", np.uint64), ("root_index", np.uint32)], align=True)
# A node that is being grown: its points are `order[start:end]`.
SPAN_DTYPE = np.dtype([("start", np.uint32), ("end", np.uint32), ("depth", np.uint32)])


class TreeArrays(NamedTuple):
    roots: IntArray
    nodes: StructArray
    height: int  # the depth limit
    frame: FloatArray  # see `forest/coordinates.py`
    bounds: FloatArray  # the training range, relative to the origin


@inlined
def _draw_item(tree: StructScalar, items: IntArray, n_drawn: int) -> int:
    """One step of a Fisher-Yates shuffle: draw from `items` without replacement."""
    drawn_index = to_uint32(n_drawn + int(draw_uniform(tree) * (len(items) - n_drawn)))
    items[n_drawn], items[drawn_index] = items[drawn_index], items[n_drawn]
    item: int = items[n_drawn]
    return item


@inlined
def _choose_cut(
    tree: StructScalar,
    node: StructScalar,
    points: Float32Array,
    rows: IntArray,
    dimensions: IntArray,
) -> bool:
    """Cut uniformly in a dimension in which the points differ. False if they are all equal."""
    for n_tried in range(len(dimensions)):
        dimension = _draw_item(tree, dimensions, n_tried)
        low = high = points[rows[0], dimension]
        for row in rows:
            low, high = min(low, points[row, dimension]), max(high, points[row, dimension])
        if low < high:
            cut = to_float32(low + draw_uniform(tree) * (high - low))
            node.dimension, node.cut = dimension, cut if cut < high else low
            return True
    return False


@batch_kernel
def grow_trees(
    trees: StructArray,
    nodes: StructArray,
    points: Float32Array,
    tree_size: int,
    height: int,
    order: IntArray,
    dimensions: IntArray,
    spans: StructArray,
) -> int:
    """Grow each tree, breadth first, on `tree_size` of the points. Return the node count.

    `order` lists the points and `dimensions` the dimensions. `spans` is scratch for one tree.
    """
    n_nodes = 0
    for tree in trees:
        for n_drawn in range(tree_size):
            _draw_item(tree, order, n_drawn)
        tree.root_index = root = index = n_nodes
        spans[0].start, spans[0].end, spans[0].depth = 0, tree_size, 0
        n_nodes += 1
        while index < n_nodes:
            node, span = nodes[index], spans[index - root]
            rows = order[span.start : span.end]
            may_cut = span.depth < height and len(rows) > 1
            if may_cut and _choose_cut(tree, node, points, rows, dimensions):
                dimension, cut = node.dimension, node.cut
                middle = partition_members(points, order, span.start, span.end, dimension, cut)
                left, right = spans[n_nodes - root], spans[n_nodes - root + 1]
                left.start, left.end, left.depth = span.start, middle, span.depth + 1
                right.start, right.end, right.depth = middle, span.end, span.depth + 1
                node.child[LEFT], node.child[RIGHT] = n_nodes, n_nodes + 1
                node.count[LEFT], node.count[RIGHT] = middle - span.start, span.end - middle
                n_nodes += 2
            else:
                node.child[LEFT] = node.child[RIGHT] = index
                node.cut = span.depth + compute_average_depth(float(len(rows)))
            index += 1
    return n_nodes


@inlined
def _get_child(nodes: StructArray, index: int, point: Float32Array) -> int:
    node = nodes[index]
    child: int = node.child[get_side(node, point)]
    return child


@inlined
def _find_range_excess(point: Float32Array, bounds: FloatArray) -> tuple[float, int]:
    """Return the highest probability of isolation outside the training range, and its dimension."""
    max_probability, max_dimension = 0.0, 0
    for dimension in range(bounds.shape[1]):
        gap = max(
            bounds[LOW, dimension] - point[dimension], point[dimension] - bounds[HIGH, dimension]
        )
        if gap > 0:
            probability = gap / (gap + bounds[RANGE, dimension])
            if probability > max_probability:
                max_probability, max_dimension = probability, dimension
    return max_probability, max_dimension


@inlined
def _apply_range_excess(depth: float, point: Float32Array, bounds: FloatArray) -> float:
    return depth - _find_range_excess(point, bounds)[0] * (depth - 1)


@kernel
def compute_mean_depth(
    trees: TreeArrays, values: FloatArray, point: Float32Array, node_indices: IntArray
) -> float:
    """One row's mean path length. All trees advance together, so their loads overlap."""
    roots, nodes, height, frame, bounds = trees
    write_coordinates(values, frame, point)
    for tree in range(len(roots)):
        node_indices[tree] = roots[tree]
    for _ in range(height):
        for tree in range(len(roots)):
            node_indices[tree] = _get_child(nodes, node_indices[tree], point)
    total = 0.0
    for leaf in node_indices:
        total += nodes[leaf].cut
    return _apply_range_excess(total / len(roots), point, bounds)


@batch_kernel
def compute_mean_depths(
    trees: TreeArrays,
    table: FloatArray,
    points: Float32Array,
    node_indices: IntArray,
    depths: FloatArray,
) -> None:
    """Fill zeroed `depths`. A block of rows takes one tree at a time, which then stays in cache."""
    roots, nodes, height, frame, bounds = trees
    for first in range(0, len(table), len(points)):
        block = depths[first : first + len(points)]
        for row in range(len(block)):
            write_coordinates(table[first + row], frame, points[row])
        for root in roots:
            node_indices[:] = root
            for _ in range(height):
                for row in range(len(block)):
                    node_indices[row] = _get_child(nodes, node_indices[row], points[row])
            for row in range(len(block)):
                block[row] += nodes[node_indices[row]].cut
        for row in range(len(block)):
            block[row] = _apply_range_excess(block[row] / len(roots), points[row], bounds)


@batch_kernel
def add_path_credit(trees: TreeArrays, points: Float32Array, credit: FloatArray) -> None:
    """Add to `credit[row, dimension]` the expected steps that cuts there save on the row's paths.

    A cut from n points to m takes one step and leaves c(m) to go, where c(n) were expected. The
    steps saved outside the training range go to the dimension that is farthest outside.
    """
    roots, nodes, height, _, bounds = trees
    for row in range(len(points)):
        probability, excess_dimension = _find_range_excess(points[row], bounds)
        for root in roots:
            index = to_uint32(root)
            expected = compute_average_depth(
                float(nodes[index].count[LEFT] + nodes[index].count[RIGHT])
            )
            for _depth in range(height):
                node = nodes[index]
                side = get_side(node, points[row])
                if node.child[side] == index:
                    break
                remaining = compute_average_depth(float(node.count[side]))
                credit[row, node.dimension] += expected - 1 - remaining
                index, expected = to_uint32(node.child[side]), remaining
            credit[row, excess_dimension] += probability * (nodes[index].cut - 1)
