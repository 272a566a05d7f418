"""Bounding boxes: the distance from a point to one, and keeping them current."""

from typing import Any

import numpy as np

from streamrrcf._typing import Float32Array, IntArray, StructArray, StructScalar
from streamrrcf.forest.rows import load_row, merge_lanes, store_row
from streamrrcf.forest.trees import (
    BOX_ROWS,
    LEFT,
    MAX_BOX_ROWS,
    NAN_ROW,
    OWNS_BOX,
    RIGHT,
    RowPool,
    allocate_rows,
    is_leaf,
    release_rows,
)
from streamrrcf.jit.decorators import inlined, select, to_uint32
from streamrrcf.jit.simd import LANES, load, maximum, minimum, store_all, to_bit_mask

type BoxRows = tuple[int, int, int, int]


@inlined
def get_box_rows(node: StructScalar) -> BoxRows:
    rows = node.box_rows
    return to_uint32(rows[0]), to_uint32(rows[1]), to_uint32(rows[2]), to_uint32(rows[3])


@inlined
def get_child_box_rows(nodes: StructArray, node: StructScalar, side: int) -> tuple[BoxRows, int]:
    """Return the box rows of a child, and their count."""
    child, child_is_leaf = node.child[side], is_leaf(node, side)
    child_node = nodes[select(child_is_leaf, 0, child)]
    a, b, c, d = get_box_rows(child_node)
    return (select(child_is_leaf, child, a), b, c, d), child_node.box_row_count % 8


@inlined
def get_offsets(rows: RowPool, box_rows: BoxRows) -> BoxRows:
    stride = rows.shape[1]
    return box_rows[0] * stride, box_rows[1] * stride, box_rows[2] * stride, box_rows[3] * stride


@inlined
def load_bounds(rows: RowPool, offsets: BoxRows, start: int) -> tuple[Any, Any]:
    a, b = load_row(rows, 0, offsets[0] + start), load_row(rows, 0, offsets[1] + start)
    c, d = load_row(rows, 0, offsets[2] + start), load_row(rows, 0, offsets[3] + start)
    # In this order the NaN row is never selected.
    return minimum(d, minimum(c, minimum(b, a))), maximum(d, maximum(c, maximum(b, a)))


@inlined
def measure_box(rows: RowPool, offsets: BoxRows, values: Any, start: int) -> tuple[Any, Any]:
    """Return the gaps between `values` and a box, and its sides, in the lanes from `start`.

    `offsets` are those of the box rows in the flattened pool. Lanes past a row are not masked.
    """
    low, high = load_bounds(rows, offsets, start)
    return maximum(low, values) - minimum(high, values), high - low


@inlined
def find_nearest(
    rows: RowPool, box_rows: BoxRows, point: Float32Array, nearest: Float32Array
) -> float:
    """Write the box's nearest point to `nearest`, and return its L1 distance from `point`."""
    for start in range(0, rows.shape[1], LANES):
        low, high = load_bounds(rows, get_offsets(rows, box_rows), start)
        store_all(nearest, start, minimum(maximum(load(point, start), low), high))
    distance = 0.0
    for dimension in range(rows.shape[1]):
        distance += abs(np.float64(point[dimension]) - nearest[dimension])
    return distance


@inlined
def write_row(rows: RowPool, row: int, point: Float32Array) -> None:
    for start in range(0, rows.shape[1], LANES):
        count, old_values = min(rows.shape[1] - start, LANES), load_row(rows, row, start)
        store_row(rows, row, start, merge_lanes(load(point, start), old_values, count))


@inlined
def _write_bounds(rows: RowPool, low_row: int, start: int, low: Any, high: Any) -> bool:
    """Write the lanes of an owned box that lie within its rows. Return whether any has changed."""
    old_low, old_high = load_row(rows, low_row, start), load_row(rows, low_row + 1, start)
    count = min(rows.shape[1] - start, LANES)
    store_row(rows, low_row, start, merge_lanes(low, old_low, count))
    store_row(rows, low_row + 1, start, merge_lanes(high, old_high, count))
    return bool((to_bit_mask(low != old_low) | to_bit_mask(high != old_high)) & ((1 << count) - 1))


@inlined
def extend_box(rows: RowPool, node: StructScalar, point: Float32Array) -> None:
    """Extend a box that the node owns to contain the point."""
    low_row = node.box_rows[0]
    for start in range(0, rows.shape[1], LANES):
        low = minimum(load_row(rows, low_row, start), load(point, start))
        high = maximum(load_row(rows, low_row + 1, start), load(point, start))
        _write_bounds(rows, low_row, start, low, high)


@inlined
def release_box(header: StructScalar, ref_counts: IntArray, node: StructScalar) -> None:
    if node.box_row_count == OWNS_BOX:
        release_rows(header, ref_counts, node.box_rows[0], BOX_ROWS)


@inlined
def refresh_box(
    header: StructScalar,
    nodes: StructArray,
    rows: RowPool,
    ref_counts: IntArray,
    node: StructScalar,
    may_shrink: bool,
) -> bool:
    """Make the node's box the union of its children's. False means that no ancestor is affected.

    Without `may_shrink`, a box that the node already owns is assumed to be correct.
    """
    left, left_count = get_child_box_rows(nodes, node, LEFT)
    right, right_count = get_child_box_rows(nodes, node, RIGHT)
    if left_count + right_count <= MAX_BOX_ROWS:
        release_box(header, ref_counts, node)
        node.box_row_count = left_count + right_count
        node.box_rows[0], node.box_rows[1] = left[0], right[0]
        node.box_rows[2] = select(left_count > 1, left[1], right[1])
        last_of_right = select(left_count > 1, right[1], right[2])
        node.box_rows[3] = select(left_count > 2, left[2], last_of_right)
        return True

    has_changed = bool(node.box_row_count != OWNS_BOX)
    if has_changed:
        node.box_row_count = OWNS_BOX
        node.box_rows[0] = allocate_rows(header, ref_counts, BOX_ROWS)
        node.box_rows[1] = node.box_rows[0] + 1
        node.box_rows[2] = node.box_rows[3] = NAN_ROW
    elif not may_shrink:
        return False
    for start in range(0, rows.shape[1], LANES):
        left_low, left_high = load_bounds(rows, get_offsets(rows, left), start)
        right_low, right_high = load_bounds(rows, get_offsets(rows, right), start)
        low, high = minimum(left_low, right_low), maximum(left_high, right_high)
        has_changed |= _write_bounds(rows, node.box_rows[0], start, low, high)
    return has_changed
