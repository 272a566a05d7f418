"""The temporary arrays of one kernel call. No call shares them, so threads need no coordination."""

from typing import NamedTuple

import numpy as np

from streamrrcf._typing import Float32Array, FloatArray, IntArray
from streamrrcf.forest.coordinates import write_coordinates
from streamrrcf.forest.rows import truncate_lanes
from streamrrcf.forest.trees import RowPool
from streamrrcf.jit.decorators import inlined, to_uint32
from streamrrcf.jit.memory import allocate_memory, view_memory
from streamrrcf.jit.simd import LANES, broadcast, load, store_all

_CACHE_LINE_BYTES = 64


class Workspace(NamedTuple):
    """Each tree that takes part has a *slot*, and a point has one path in each.

    *Step* `depth * width + slot` describes the node at that depth on the slot's path, where
    `width` is the slot count padded to a multiple of `LANES`.
    """

    address: int  # for `free_memory`
    # By step
    parents: IntArray  # the index of the node's parent
    counts: IntArray  # in scoring: the points at or below the node
    sides: IntArray  # in an update, in the same memory: the node's side of its parent
    cut_probabilities: Float32Array  # that a random cut separates the point from the node's box
    # By slot
    depths: IntArray  # of the leaf
    leaf_rows: IntArray
    positions: IntArray  # in an update: the position in the tree's `members` that changes
    point_rows: IntArray  # the point to delete or, in a batch, to score
    # By position in the queue
    queue: IntArray  # the steps whose parents are processed next
    queue_probabilities: Float32Array
    box_offsets: IntArray  # 4 each, and `LANES` more for prefetching
    partial_sums: Float32Array  # 8 each
    # By dimension
    point: Float32Array
    nearest: Float32Array


@inlined
def pad_to_lanes(count: int) -> int:
    return to_uint32((count + LANES - 1) & -LANES)


@inlined
def allocate_workspace(n_trees: int, tree_size: int, n_dimensions: int) -> Workspace:
    """Allocate for the deepest possible trees. Pages that are never touched take no memory."""
    slots, dimensions = pad_to_lanes(n_trees), pad_to_lanes(n_dimensions)
    steps = slots * (tree_size + 1)
    address = allocate_memory(4 * (3 * steps + 19 * slots + 2 * dimensions) + _CACHE_LINE_BYTES)
    if address == 0:
        raise MemoryError
    by_step = (address + _CACHE_LINE_BYTES - 1) & -_CACHE_LINE_BYTES
    by_slot = by_step + 4 * 3 * steps
    by_dimension = by_slot + 4 * 19 * slots
    counts = view_memory(by_step + 4 * steps, steps, np.uint32)
    return Workspace(
        address,
        view_memory(by_step, steps, np.uint32),
        counts,
        counts,
        view_memory(by_step + 8 * steps, steps, np.float32),
        view_memory(by_slot, slots, np.uint32),
        view_memory(by_slot + 4 * slots, slots, np.uint32),
        view_memory(by_slot + 8 * slots, slots, np.uint32),
        view_memory(by_slot + 12 * slots, slots, np.uint32),
        view_memory(by_slot + 16 * slots, slots, np.uint32),
        view_memory(by_slot + 20 * slots, slots, np.float32),
        view_memory(by_slot + 24 * slots, 5 * slots, np.uint32),
        view_memory(by_slot + 44 * slots, 8 * slots, np.float32),
        view_memory(by_dimension, dimensions, np.float32),
        view_memory(by_dimension + 4 * dimensions, dimensions, np.float32),
    )


@inlined
def write_point(values: FloatArray, frame: FloatArray, rows: RowPool, point: Float32Array) -> None:
    """Convert `values` to a point with the precision of `rows`, padded with zeros."""
    store_all(point, len(point) - LANES, broadcast(0))
    write_coordinates(values, frame, point)
    for start in range(0, len(point), LANES):
        store_all(point, start, truncate_lanes(rows, load(point, start)))
