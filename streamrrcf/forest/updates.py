"""Inserting a point into a tree and deleting one, after Guha et al. (2016).

Both work along the path that `descend_trees` has left in the tree's slot.
"""

import numpy as np

from streamrrcf._typing import Float32Array, IntArray, StructArray
from streamrrcf.forest.boxes import (
    extend_box,
    find_nearest,
    get_child_box_rows,
    refresh_box,
    release_box,
)
from streamrrcf.forest.trees import (
    MAX_BOX_ROWS,
    OWNS_BOX,
    Forest,
    allocate_node,
    attach_child,
    get_side,
    is_leaf,
    release_node,
)
from streamrrcf.forest.workspace import Workspace
from streamrrcf.jit.decorators import inlined, select, to_float32, to_uint32
from streamrrcf.jit.rng import draw_uniform


@inlined
def choose_cut(point: Float32Array, nearest: Float32Array, offset: float) -> tuple[int, float]:
    """Return the dimension and cut at `offset` along the concatenated gaps between two points."""
    gap_sum = 0.0
    for dimension in range(len(point)):
        gap = abs(np.float64(point[dimension]) - nearest[dimension])
        if gap_sum + gap > offset:
            break
        gap_sum += gap
    low, high = min(point[dimension], nearest[dimension]), max(point[dimension], nearest[dimension])
    cut = to_float32(low + (offset - gap_sum))
    return dimension, cut if cut < high else low  # rounding must not reach the upper side


@inlined
def _append_box_row(nodes: StructArray, parents: IntArray, width: int, step: int, row: int) -> int:
    """Add a new leaf's row to the box rows from the step's parent upward, reading no sibling.

    Return the step whose parent has no free entry, or 0 at an owned box, which is already extended.
    """
    while step >= width:
        node = nodes[parents[step]]
        if node.box_row_count >= MAX_BOX_ROWS:
            return select(node.box_row_count == OWNS_BOX, 0, step)
        node.box_rows[node.box_row_count] = row
        node.box_row_count += 1
        step = to_uint32(step - width)
    return to_uint32(0)


@inlined
def insert_leaf(forest: Forest, workspace: Workspace, width: int, slot: int, row: int) -> int:
    """Insert `workspace.point`, which is stored in `row`, and update the slot's `leaf_rows`.

    Return the step from which to refresh the boxes, or 0 if none needs it.
    """
    nodes, parents, point = forest.nodes, workspace.parents, workspace.point
    tree = forest.trees[parents[slot]]

    # The paper draws a cut at every node. One random number gives the same distribution of depths.
    step, leaf_step = to_uint32(slot), to_uint32(workspace.depths[slot] * width + slot)
    probability, reach_probability, uniform = to_float32(0), 1.0, draw_uniform(tree)
    while True:
        parent, side = nodes[parents[step]], workspace.sides[step]
        parent.count[side] += 1
        if (probability > 0) & (parent.box_row_count == OWNS_BOX):
            extend_box(forest.rows, parent, point)
        probability = workspace.cut_probabilities[step]
        reach_probability *= 1.0 - probability
        if reach_probability <= uniform:
            break
        if step == leaf_step:
            return to_uint32(0)
        step = to_uint32(step + width)

    index = allocate_node(tree, nodes)
    node = nodes[index]
    box_rows, node.box_row_count = get_child_box_rows(nodes, parent, side)
    node.box_rows[0], node.box_rows[1], node.box_rows[2], node.box_rows[3] = box_rows
    distance = find_nearest(forest.rows, box_rows, point, workspace.nearest)
    node.dimension, node.cut = choose_cut(point, workspace.nearest, draw_uniform(tree) * distance)
    leaf_side, count = get_side(node, point), parent.count[side]
    sibling_side = to_uint32(leaf_side ^ 1)
    attach_child(node, leaf_side, row, 1, True)
    attach_child(node, sibling_side, parent.child[side], count - 1, is_leaf(parent, side))
    attach_child(parent, side, index, count, False)
    parents[step + width], workspace.leaf_rows[slot] = index, row
    return _append_box_row(nodes, parents, width, to_uint32(step + width), row)


@inlined
def delete_leaf(forest: Forest, workspace: Workspace, width: int, slot: int) -> int:
    """Delete one copy of the slot's evicted point from a tree that holds at least two points.

    Return the step from which to refresh the boxes, or 0 if the leaf has other copies.
    """
    nodes, parents = forest.nodes, workspace.parents
    step, leaf_step = to_uint32(slot), to_uint32(workspace.depths[slot] * width + slot)
    while step <= leaf_step:
        parent, side = nodes[parents[step]], workspace.sides[step]
        parent.count[side] -= 1
        step = to_uint32(step + width)
    if parent.count[side] > 0:
        return to_uint32(0)

    sibling_side, parent_step = to_uint32(side ^ 1), to_uint32(leaf_step - width)
    attach_child(
        nodes[parents[parent_step]],
        workspace.sides[parent_step],
        parent.child[sibling_side],
        parent.count[sibling_side],
        is_leaf(parent, sibling_side),
    )
    release_box(forest.header[0], forest.ref_counts, parent)
    release_node(forest.trees[parents[slot]], nodes, parents[leaf_step])
    return parent_step


@inlined
def refresh_ancestors(
    forest: Forest, parents: IntArray, width: int, step: int, may_shrink: bool
) -> None:
    """Refresh the boxes from the step's parent upward, for as long as they change."""
    header, nodes = forest.header[0], forest.nodes
    while step >= width:
        node = nodes[parents[step]]
        if not refresh_box(header, nodes, forest.rows, forest.ref_counts, node, may_shrink):
            return
        step = to_uint32(step - width)
