"""Building a forest from a whole sample at once, top down.

The trees have the distribution that insertions would give them (Guha et al., 2016), at a small
fraction of the cost.
"""

import numpy as np

from streamrrcf._typing import Float32Array, FloatArray, IntArray, StructArray
from streamrrcf.forest.capacity import add_dimensions
from streamrrcf.forest.coordinates import (
    INIT_BUFFER,
    INIT_SAMPLE_COUNT,
    LAST_VALUES,
    choose_origin,
    write_points,
)
from streamrrcf.forest.serialization import fill_trees, partition_members
from streamrrcf.forest.trees import Forest
from streamrrcf.forest.updates import choose_cut
from streamrrcf.jit.decorators import batch_kernel
from streamrrcf.jit.rng import draw_uniform


def build_forest(empty: Forest, table: FloatArray, members: IntArray, n_learned: int) -> Forest:
    """Fill a float32 forest from `create_forest`, so that tree t holds `table[members[t]]`.

    `table` is finite, and was sampled from `n_learned` points. `members` has min(n_learned,
    tree_size) columns, and uses every row of `table`.
    """
    forest = add_dimensions(empty, np.zeros(table.shape[1]))
    forest.frame[LAST_VALUES] = table[-1]
    forest.frame[INIT_BUFFER:] = table.take(range(INIT_SAMPLE_COUNT), axis=0, mode="clip")
    choose_origin(forest.frame)
    forest.header["n_learned"] = n_learned
    points = np.empty(table.shape, np.float32)
    write_points(table, forest.frame, points)
    points += 0  # -0.0 becomes 0.0, so that equal points have equal bytes
    keys = points.view(np.dtype((np.void, points.strides[0]))).ravel()
    _, first_rows, point_indices = np.unique(keys, return_index=True, return_inverse=True)
    points, members = points[first_rows], point_indices[members].astype(forest.members.dtype)

    cuts, dimensions = np.empty(members.size, np.float32), np.empty(members.size, np.uint16)
    stack, box = (
        np.empty((members.shape[1] + 1, 2), np.intp),
        np.empty_like(points, shape=(2, table.shape[1])),
    )
    count = _draw_cuts(forest.trees, points, members.copy(), stack, box, cuts, dimensions)
    filled = fill_trees(forest, points, members, cuts[:count], dimensions[:count])
    assert filled is not None
    return filled


@batch_kernel
def _draw_cuts(
    trees: StructArray,
    points: Float32Array,
    members: IntArray,
    stack: IntArray,
    box: Float32Array,
    cuts: Float32Array,
    dimensions: IntArray,
) -> int:
    """Draw the cuts of all trees in preorder, reordering `members`. Return their count."""
    low, high, count = box[0], box[1], 0
    for tree in range(len(trees)):
        stack[0, 0], stack[0, 1], height = 0, members.shape[1], 1
        while height:
            height -= 1
            start, end = stack[height, 0], stack[height, 1]
            if end - start == 1:
                continue
            low[:], high[:] = np.inf, -np.inf
            for position in range(start, end):
                point = points[members[tree, position]]
                for dimension in range(len(point)):
                    low[dimension] = min(low[dimension], point[dimension])
                    high[dimension] = max(high[dimension], point[dimension])
            side_sum = 0.0
            for dimension in range(len(low)):
                side_sum += np.float64(high[dimension]) - low[dimension]
            if side_sum == 0:
                continue
            dimension, cut = choose_cut(high, low, draw_uniform(trees[tree]) * side_sum)
            cuts[count], dimensions[count], count = cut, dimension, count + 1
            middle = partition_members(points, members[tree], start, end, dimension, cut)
            stack[height, 0], stack[height + 1, 0], stack[height + 1, 1] = middle, start, middle
            height += 2
    return count
