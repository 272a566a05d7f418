"""The expected score of a point if it were inserted, in closed form: nothing is changed or drawn.

Insertion stops at a node with that node's cut probability, unless it has stopped at an ancestor.
The score is the sum, over the path, of the probability of stopping times the score there. Only
a duplicate passes its leaf.
"""

from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.forest.boxes import find_nearest, get_box_rows
from streamrrcf.forest.paths import FOR_SCORING, compute_cut_probabilities, descend_trees
from streamrrcf.forest.trees import CODISP, CODISP_AVERAGE, DEPTH, Forest, compute_average_depth
from streamrrcf.forest.workspace import Workspace, allocate_workspace, pad_to_lanes, write_point
from streamrrcf.jit.decorators import inlined, kernel
from streamrrcf.jit.memory import free_memory
from streamrrcf.jit.simd import (
    LANES,
    any_lane,
    broadcast,
    convert_to_floats,
    keep_first,
    load,
    maximum,
    reduce_sum,
)


@inlined
def _trace_paths(forest: Forest, values: FloatArray) -> tuple[Workspace, bool]:
    """Return a new workspace with the paths of `values`, and whether any leaf is a duplicate."""
    n_trees, tree_size = forest.members.shape
    workspace = allocate_workspace(n_trees, tree_size, forest.rows.shape[1])
    write_point(values, forest.frame, forest.rows, workspace.point)
    for slot in range(n_trees):
        workspace.parents[slot] = slot
    descend_trees(forest.nodes, forest.rows, workspace, n_trees, FOR_SCORING)
    return workspace, compute_cut_probabilities(forest.nodes, forest.rows, workspace, n_trees)


@inlined
def compute_slot_scores(workspace: Workspace, width: int, slot: int, scoring: int) -> Any:
    """Return the expected scores of the `LANES` slots from `slot` on."""
    leaf_depths = load(workspace.depths, slot)
    parent_count = convert_to_floats(load(workspace.counts, slot))
    expected, reach_probability = broadcast(0), broadcast(1)
    ratios = broadcast(0)  # the running maximum or sum of sibling count over own count
    depth = 0
    while any_lane(leaf_depths >= depth):
        step = depth * width + slot
        if scoring == DEPTH:
            score = broadcast(depth + 1)
        else:
            count = convert_to_floats(load(workspace.counts, step))
            ratio, parent_count = (parent_count - count) / (count + 1), count
            ratios = maximum(ratios, ratio) if scoring == CODISP else ratios + ratio
            score = maximum(ratios, count) if scoring == CODISP else (ratios + count) / (depth + 1)
        probability = load(workspace.cut_probabilities, step)
        expected = expected + reach_probability * probability * score
        reach_probability = reach_probability * (1 - probability)
        depth += 1

    depths = convert_to_floats(leaf_depths)
    if scoring == CODISP_AVERAGE:
        ratios = ratios / maximum(depths, broadcast(1))
    return expected + reach_probability * (depths if scoring == DEPTH else ratios)


@inlined
def _sum_duplicate_depths(workspace: Workspace, width: int, n_trees: int) -> float:
    """Return the depth that an isolation forest adds for the leaves that equal the point."""
    total, last_count, last_depth = 0.0, 0.0, 0.0
    for slot in range(n_trees):
        step = workspace.depths[slot] * width + slot
        if workspace.cut_probabilities[step] == 0:
            count = workspace.counts[step] + 1.0
            if count != last_count:
                last_count, last_depth = count, compute_average_depth(count)
            total += last_depth
    return total


@inlined
def convert_total_to_score(forest: Forest, total: float) -> float:
    """Convert the sum of the trees' scores to the forest's."""
    header, (n_trees, tree_size) = forest.header[0], forest.members.shape
    if header.scoring != DEPTH:
        return float(total / n_trees)
    average_depth = compute_average_depth(min(header.n_learned, tree_size) + 1.0)
    return float(np.exp2(-total / n_trees / average_depth))


@kernel
def score_point(forest: Forest, values: FloatArray) -> float:
    """Return the expected score of `values` if it were inserted, or 0 if the forest is empty."""
    header, n_trees = forest.header[0], len(forest.trees)
    if header.n_learned == 0:
        return 0.0
    workspace, has_duplicate = _trace_paths(forest, values)
    total, width, scoring = 0.0, pad_to_lanes(n_trees), header.scoring
    for slot in range(0, n_trees, LANES):
        scores = compute_slot_scores(workspace, width, slot, scoring)
        total += reduce_sum(keep_first(scores, n_trees - slot))
    if scoring == DEPTH and has_duplicate:
        total += _sum_duplicate_depths(workspace, width, n_trees)
    free_memory(workspace.address)
    return convert_total_to_score(forest, total)


@kernel
def compute_attribution(forest: Forest, values: FloatArray, attribution: FloatArray) -> None:
    """Write, by dimension, the expected points per tree that a cut separates from `values`."""
    n_trees, n_dimensions = len(forest.trees), forest.rows.shape[1]
    for dimension in range(n_dimensions):
        attribution[dimension] = 0
    if forest.header[0].n_learned == 0:
        return
    workspace, width = _trace_paths(forest, values)[0], pad_to_lanes(n_trees)
    point, nearest = workspace.point, workspace.nearest
    for slot in range(n_trees):
        reach_probability, leaf_row = 1.0, workspace.leaf_rows[slot]
        for depth in range(workspace.depths[slot] + 1):
            step = depth * width + slot
            probability = workspace.cut_probabilities[step]
            if probability == 0:
                continue
            if depth < workspace.depths[slot]:
                box_rows = get_box_rows(forest.nodes[workspace.parents[step + width]])
            else:
                box_rows = (leaf_row, leaf_row, leaf_row, leaf_row)
            distance = find_nearest(forest.rows, box_rows, point, nearest)
            weight = reach_probability * probability * workspace.counts[step] / distance
            for dimension in range(n_dimensions):
                attribution[dimension] += abs(point[dimension] - nearest[dimension]) * weight
            reach_probability *= 1.0 - probability
    free_memory(workspace.address)
    for dimension in range(n_dimensions):
        attribution[dimension] /= n_trees
