"""Scoring many points, one tree at a time, with the results of `score_point` to the last bit.

A slot is a point here, not a tree. Each box that the points reach is expanded once into its two
corners and the sum of its sides, and it stays in the cache until the next tree.
"""

from typing import NamedTuple

import numpy as np

from streamrrcf._parallel import run_in_chunks
from streamrrcf._typing import Float32Array, FloatArray, IntArray
from streamrrcf.forest.boxes import get_box_rows, get_offsets, load_bounds
from streamrrcf.forest.paths import (
    FOR_BATCH,
    MIN_CUT_PROBABILITY,
    descend_trees,
    differs_from_row,
)
from streamrrcf.forest.scoring import compute_slot_scores, convert_total_to_score
from streamrrcf.forest.trees import DEPTH, Forest, compute_average_depth
from streamrrcf.forest.workspace import Workspace, allocate_workspace, write_point
from streamrrcf.jit.decorators import batch_kernel, inlined, to_float32
from streamrrcf.jit.memory import free_memory
from streamrrcf.jit.simd import (
    LANES,
    allocate_aligned,
    broadcast,
    keep_first,
    load,
    maximum,
    minimum,
    reduce_sum,
    store_all,
)

_SLOT_COUNT = 4 * LANES
_MAX_BLOCK_ROWS = 4096  # Python handles Ctrl-C only between blocks
_MAX_BLOCK_COORDINATES = 2**19


class _Buffers(NamedTuple):
    """Dimensions are padded with zeros to a multiple of `LANES`."""

    points: Float32Array  # (rows, dimensions)
    box_indices: IntArray  # by node: its index in the next two arrays, or 0 if not expanded
    corners: Float32Array  # (tree_size, 2 * dimensions): low and high, alternating every `LANES`
    side_sums: Float32Array  # (tree_size,)
    tree_scores: Float32Array  # (rows, LANES): the scores of the current `LANES` trees
    duplicate_depths: FloatArray  # (rows,)


def score_points(forest: Forest, table: FloatArray, n_jobs: int = 1) -> FloatArray:
    """Return the score of each row of a contiguous `table`, computed on `n_jobs` threads."""
    scores = np.zeros(len(table))
    run_in_chunks(lambda rows: _score_chunk(forest, table[rows], scores[rows]), len(table), n_jobs)
    return scores


def _score_chunk(forest: Forest, table: FloatArray, scores: FloatArray) -> None:
    if not forest.header["n_learned"][0]:
        return
    tree_size, width = forest.members.shape[1], -(-forest.rows.shape[1] // LANES) * LANES
    block_rows = min(max(_MAX_BLOCK_COORDINATES // width, _SLOT_COUNT), _MAX_BLOCK_ROWS)
    corners = allocate_aligned(tree_size * 2 * width, np.float32).reshape(tree_size, -1)
    for start in range(0, len(table), block_rows):
        block = table[start : start + block_rows]
        buffers = _Buffers(
            allocate_aligned(len(block) * width, np.float32).reshape(-1, width),
            np.zeros(len(forest.nodes), np.uint16),
            corners,
            np.empty(tree_size, np.float32),
            np.zeros((len(block), LANES), np.float32),
            np.zeros(len(block)),
        )
        _score_block(forest, buffers, block, scores[start : start + block_rows])


@inlined
def _expand_box(forest: Forest, node_index: int, corners: Float32Array) -> float:
    """Write a node's corners, and return the sum of its sides."""
    rows, sides = forest.rows, broadcast(0)
    offsets = get_offsets(rows, get_box_rows(forest.nodes[node_index]))
    for start in range(0, rows.shape[1], LANES):
        low, high = load_bounds(rows, offsets, start)
        low, high = keep_first(low, rows.shape[1] - start), keep_first(high, rows.shape[1] - start)
        store_all(corners, 2 * start, low)
        store_all(corners, 2 * start + LANES, high)
        sides = sides + (high - low)
    return to_float32(reduce_sum(sides))


@inlined
def _ascend_path(
    forest: Forest, buffers: _Buffers, workspace: Workspace, step: int, row: int, box_count: int
) -> int:
    """Fill in the cut probabilities above a leaf's `step`. Return the new count of boxes."""
    point = buffers.points[row]
    while step >= _SLOT_COUNT:
        node_index = workspace.parents[step]
        if buffers.box_indices[node_index] == 0:
            buffers.box_indices[node_index] = box_count = box_count + 1
            sides = _expand_box(forest, node_index, buffers.corners[box_count])
            buffers.side_sums[box_count] = sides
        box_index, gaps = buffers.box_indices[node_index], broadcast(0)
        corners = buffers.corners[box_index]
        for start in range(0, len(point), LANES):
            low, high = load(corners, 2 * start), load(corners, 2 * start + LANES)
            gaps = gaps + (maximum(low, load(point, start)) - minimum(high, load(point, start)))
        gap = reduce_sum(gaps)
        if gap == 0:
            break
        step -= _SLOT_COUNT
        ratio = gap / (gap + buffers.side_sums[box_index])
        workspace.cut_probabilities[step] = max(ratio, to_float32(MIN_CUT_PROBABILITY))
    return box_count


@inlined
def _score_tree(forest: Forest, buffers: _Buffers, workspace: Workspace, tree: int) -> None:
    points, scoring, box_count = buffers.points, forest.header[0].scoring, 0
    for first_row in range(0, len(points), _SLOT_COUNT):
        slot_count = min(_SLOT_COUNT, len(points) - first_row)
        for slot in range(_SLOT_COUNT):
            workspace.parents[slot] = tree
            workspace.point_rows[slot] = first_row + min(slot, slot_count - 1)
        descend_trees(forest.nodes, points, workspace, _SLOT_COUNT, FOR_BATCH)
        for slot in range(slot_count):
            row, step = first_row + slot, workspace.depths[slot] * _SLOT_COUNT + slot
            if differs_from_row(forest.rows, workspace.leaf_rows[slot], points[row]):
                workspace.cut_probabilities[step] = 1
                box_count = _ascend_path(forest, buffers, workspace, step, row, box_count)
            elif scoring == DEPTH:
                buffers.duplicate_depths[row] += compute_average_depth(workspace.counts[step] + 1.0)
        scores = workspace.queue_probabilities
        for slot in range(0, slot_count, LANES):
            store_all(scores, slot, compute_slot_scores(workspace, _SLOT_COUNT, slot, scoring))
        for slot in range(slot_count):
            buffers.tree_scores[first_row + slot, tree % LANES] = scores[slot]


@batch_kernel
def _score_block(forest: Forest, buffers: _Buffers, table: FloatArray, scores: FloatArray) -> None:
    n_trees, tree_size = forest.members.shape
    workspace = allocate_workspace(_SLOT_COUNT, tree_size, 0)
    for row in range(len(table)):
        write_point(table[row], forest.frame, forest.rows, buffers.points[row])
    for first_tree in range(0, n_trees, LANES):
        for tree in range(first_tree, min(first_tree + LANES, n_trees)):
            _score_tree(forest, buffers, workspace, tree)
        for row in range(len(table)):
            tree_scores = keep_first(load(buffers.tree_scores[row], 0), n_trees - first_tree)
            scores[row] += reduce_sum(tree_scores)
    for row in range(len(table)):
        scores[row] = convert_total_to_score(forest, scores[row] + buffers.duplicate_depths[row])
    free_memory(workspace.address)
