"""A point's paths through many trees, and its cut probability at each node on them.

Scoring and updates both start here. All trees advance together, a level at a time, so that their
cache misses overlap and few branches depend on the data.
"""

from typing import Any

from streamrrcf._typing import Float32Array, StructArray
from streamrrcf.forest.boxes import measure_box
from streamrrcf.forest.rows import (
    gather_coordinates,
    load_row,
    merge_lanes,
    prefetch,
    read_coordinate,
    store_offsets,
)
from streamrrcf.forest.trees import LEFT, MAX_BOX_ROWS, MAX_DIMENSIONS, RIGHT, RowPool
from streamrrcf.forest.workspace import Workspace, pad_to_lanes
from streamrrcf.jit.decorators import inlined, to_uint32
from streamrrcf.jit.simd import (
    LANES,
    any_lane,
    broadcast,
    keep_first,
    load,
    maximum,
    store_all,
    to_bit_mask,
    where,
)
from streamrrcf.jit.simd_gather import (
    finish_sums,
    gather,
    gather_records,
    permute,
    store_partial_sums,
)

FOR_SCORING, FOR_BATCH, FOR_INSERTION, FOR_DELETION = range(4)
_PREFETCH_DISTANCE = LANES  # in `box_offsets`: four boxes ahead
_PREFETCH_COLUMN = 5  # near the middle of a typical row
MIN_CUT_PROBABILITY = 1e-30  # underflow must not make a point seem to lie inside a box


@inlined
def descend_trees(
    nodes: StructArray, rows: RowPool, workspace: Workspace, slot_count: int, purpose: int
) -> None:
    """Follow a point down from each of the sentinels that lead `workspace.parents`.

    It is the slot's `point_rows` of `rows` for a batch or a deletion, and otherwise
    `workspace.point`. Padding slots repeat the last slot, and steps past a leaf repeat the leaf.
    """
    parents, point_rows, point = workspace.parents, workspace.point_rows, workspace.point
    width = pad_to_lanes(slot_count)
    for slot in range(0, width, LANES):
        store_all(workspace.depths, slot, broadcast(0) != 0)
    for slot in range(slot_count, width):
        parents[slot], point_rows[slot] = parents[slot - 1], point_rows[slot - 1]
    depth, is_unfinished = 0, True
    while is_unfinished:
        is_unfinished = False
        for slot in range(0, width, LANES):
            step, depths = depth * width + slot, load(workspace.depths, slot)
            if not any_lane(depths == depth):
                continue
            node = gather_records(nodes, parents, step)
            if purpose in (FOR_BATCH, FOR_DELETION):
                coordinates = gather_coordinates(rows, point_rows, slot, node.dimension)
            elif len(point) <= LANES:
                coordinates = permute(load(point, 0), node.dimension)
            else:
                coordinates = gather(point, node.dimension)
            side = coordinates > node.cut
            child = where(side, node.child[RIGHT], node.child[LEFT])
            is_internal = 1 - ((node.leaves >> side) & 1)
            store_all(parents, step + width, where(is_internal, child, load(parents, step)))
            if purpose in (FOR_SCORING, FOR_BATCH):
                store_all(workspace.counts, step, where(side, node.count[RIGHT], node.count[LEFT]))
            else:
                store_all(workspace.sides, step, side)
            store_all(workspace.cut_probabilities, step, broadcast(0))
            store_all(workspace.depths, slot, depths + is_internal)
            store_all(workspace.leaf_rows, slot, child)
            is_unfinished = True
        depth += 1


@inlined
def differs_from_row(rows: RowPool, row: int, point: Float32Array) -> bool:
    for start in range(0, rows.shape[1], LANES):
        mask = to_bit_mask(load_row(rows, row, start) != load(point, start))
        if mask & ((1 << min(rows.shape[1] - start, LANES)) - 1):
            return True
    return False


@inlined
def _mask_lanes(values: Any, count: int, min_count: int, max_count: int) -> Any:
    """Zero the lanes from `count` on. With constant bounds on it, LLVM masks only between them."""
    masked = merge_lanes(values, broadcast(0), count)
    return keep_first(where(keep_first(broadcast(1), min_count) > 0, values, masked), max_count)


@inlined
def _measure_boxes(
    rows: RowPool, workspace: Workspace, box_count: int, min_dimensions: int, max_dimensions: int
) -> None:
    """Sum each box's gaps and sides. The bounds on the number of dimensions are constants."""
    point, offsets, n_dimensions = workspace.point, workspace.box_offsets, rows.shape[1]
    first_values, first_count = load(point, 0), min(n_dimensions, LANES)
    # Prefetching runs past the last box, and a wild address would cost a page walk.
    store_all(offsets, MAX_BOX_ROWS * box_count, keep_first(load(offsets, 0), 0))
    for position in range(box_count):
        first = MAX_BOX_ROWS * position
        prefetch(rows, offsets[first + _PREFETCH_DISTANCE] + _PREFETCH_COLUMN)
        prefetch(rows, offsets[first + _PREFETCH_DISTANCE + 1] + _PREFETCH_COLUMN)
        box = offsets[first], offsets[first + 1], offsets[first + 2], offsets[first + 3]
        gaps, sides = measure_box(rows, box, first_values, 0)
        gaps = _mask_lanes(gaps, first_count, min_dimensions, max_dimensions)
        sides = _mask_lanes(sides, first_count, min_dimensions, max_dimensions)
        start = LANES
        while start < min(n_dimensions, max_dimensions):
            next_gaps, next_sides = measure_box(rows, box, load(point, start), start)
            gaps = gaps + keep_first(next_gaps, n_dimensions - start)
            sides = sides + keep_first(next_sides, n_dimensions - start)
            start += LANES
        store_partial_sums(workspace.partial_sums, position, gaps, sides)


@inlined
def compute_cut_probabilities(
    nodes: StructArray, rows: RowPool, workspace: Workspace, slot_count: int
) -> bool:
    """Fill in `cut_probabilities` after a descent. Return whether any leaf equals the point.

    Each is the gap between point and box, over the sum of the sides of the box around both. The
    ascent from a leaf stops at the first box that contains the point, because its ancestors do.
    """
    point, queue, width = workspace.point, workspace.queue, pad_to_lanes(slot_count)
    offsets, partial_sums = workspace.box_offsets, workspace.partial_sums
    queue_length, has_duplicate = to_uint32(0), False
    for slot in range(slot_count):
        leaf_row = workspace.leaf_rows[slot]
        differs = read_coordinate(rows, leaf_row, 0) != point[0] or differs_from_row(
            rows, leaf_row, point
        )
        step = to_uint32(workspace.depths[slot] * width + slot)
        workspace.cut_probabilities[step], queue[queue_length] = differs, step
        queue_length = to_uint32(queue_length + (differs & (step >= width)))
        has_duplicate |= not differs

    # Several short loops keep more loads in flight than one long loop would.
    while queue_length:
        for position in range(queue_length):
            box_rows = nodes[workspace.parents[queue[position]]].box_rows
            store_offsets(offsets, position, rows, box_rows)
        if rows.shape[1] <= 8:
            _measure_boxes(rows, workspace, queue_length, 0, 8)
        elif rows.shape[1] <= 12:
            _measure_boxes(rows, workspace, queue_length, 8, 12)
        elif rows.shape[1] <= LANES:
            _measure_boxes(rows, workspace, queue_length, 8, LANES)
        else:
            _measure_boxes(rows, workspace, queue_length, LANES, MAX_DIMENSIONS)
        next_length = to_uint32(0)
        for start in range(0, queue_length, LANES):
            gaps, sides = finish_sums(partial_sums, start)
            ratios = maximum(gaps / (gaps + sides), broadcast(MIN_CUT_PROBABILITY))
            store_all(workspace.queue_probabilities, start, where(gaps > 0, ratios, broadcast(0)))
            # With the mask in a register, no store address has to wait for a load.
            mask = to_bit_mask((gaps > 0) & (load(queue, start) >= 2 * width))
            for position in range(to_uint32(start), to_uint32(min(start + LANES, queue_length))):
                queue[next_length] = step = to_uint32(queue[position] - width)
                workspace.cut_probabilities[step] = workspace.queue_probabilities[position]
                next_length, mask = to_uint32(next_length + (mask & 1)), mask >> 1
        queue_length = next_length
    return has_duplicate
