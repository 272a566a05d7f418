"""Which trees sample a new point, and which member each evicts for it."""

import math

from streamrrcf._typing import FloatArray, IntArray, StructArray, StructScalar
from streamrrcf.forest.boxes import write_row
from streamrrcf.forest.capacity import has_capacity, link_free_nodes
from streamrrcf.forest.coordinates import (
    INIT_BUFFER,
    INIT_SAMPLE_COUNT,
    LAST_VALUES,
    choose_origin,
    update_last_values,
)
from streamrrcf.forest.paths import (
    FOR_DELETION,
    FOR_INSERTION,
    compute_cut_probabilities,
    descend_trees,
)
from streamrrcf.forest.trees import (
    LEFT,
    NAN_ROW,
    POINT_ROWS,
    Forest,
    allocate_rows,
    attach_child,
    release_point,
)
from streamrrcf.forest.updates import delete_leaf, insert_leaf, refresh_ancestors
from streamrrcf.forest.workspace import Workspace, allocate_workspace, pad_to_lanes, write_point
from streamrrcf.jit.decorators import batch_kernel, inlined, kernel
from streamrrcf.jit.memory import free_memory
from streamrrcf.jit.rng import draw_uniform


@inlined
def _compute_replacement_probability(time_decay: float, tree_size: int, n_learned: int) -> float:
    """The probability that a tree samples a point, by Chao's weighted reservoir sampling.

    A point of age a is then in a tree with probability proportional to exp(-time_decay * a).
    Above 1, the decay is faster than replacing a random member at every step can achieve.
    """
    if n_learned <= tree_size:
        return 1.0
    if time_decay == 0:
        return tree_size / n_learned
    return tree_size * math.expm1(-time_decay) / math.expm1(-time_decay * n_learned)


@inlined
def _select_trees(trees: StructArray, probability: float, selected_trees: IntArray) -> int:
    """Select each tree with `probability`, by drawing geometric skips. Return the count."""
    if probability >= 1:
        for index in range(len(trees)):
            selected_trees[index] = index
        return len(trees)
    count, index, scale = 0, 0, 1 / math.log1p(-probability)
    while index < len(trees):
        skip = math.log(1 - draw_uniform(trees[0])) * scale
        if skip >= len(trees) - index:
            break
        selected_trees[count] = index + int(skip)
        count, index = count + 1, index + int(skip) + 1
    return count


@inlined
def _select_position(tree: StructScalar, tree_size: int, random_probability: float) -> int:
    """Return a random position in `members` with `random_probability`, or else the oldest."""
    if draw_uniform(tree) < random_probability:
        return int(draw_uniform(tree) * tree_size)
    position = int(tree.oldest)
    tree.oldest = (position + 1) % tree_size
    return position


@inlined
def _evict_points(
    forest: Forest, workspace: Workspace, slot_count: int, random_probability: float
) -> None:
    tree_size, width = forest.members.shape[1], pad_to_lanes(slot_count)
    for slot in range(slot_count):
        index = workspace.parents[slot]
        position = _select_position(forest.trees[index], tree_size, random_probability)
        workspace.positions[slot] = position
        workspace.point_rows[slot] = forest.members[index, position]
    descend_trees(forest.nodes, forest.rows, workspace, slot_count, FOR_DELETION)
    for slot in range(slot_count):
        workspace.queue[slot] = delete_leaf(forest, workspace, width, slot)
        release_point(forest.header[0], forest.ref_counts, workspace.point_rows[slot])
    for slot in range(slot_count):
        refresh_ancestors(forest, workspace.parents, width, workspace.queue[slot], True)


@inlined
def _insert_into_trees(forest: Forest, workspace: Workspace, slot_count: int, row: int) -> None:
    is_first, width = forest.header[0].n_learned == 1, pad_to_lanes(slot_count)
    if not is_first:
        descend_trees(forest.nodes, forest.rows, workspace, slot_count, FOR_INSERTION)
        compute_cut_probabilities(forest.nodes, forest.rows, workspace, slot_count)
    for slot in range(slot_count):
        index = workspace.parents[slot]
        if is_first:
            attach_child(forest.nodes[index], LEFT, row, 1, True)
            workspace.leaf_rows[slot] = row
        else:
            step = insert_leaf(forest, workspace, width, slot, row)
            refresh_ancestors(forest, workspace.parents, width, step, False)
        forest.members[index, workspace.positions[slot]] = workspace.leaf_rows[slot]
        forest.ref_counts[workspace.leaf_rows[slot]] += 1


@inlined
def _update_trees(forest: Forest, workspace: Workspace, values: FloatArray) -> None:
    header, tree_size = forest.header[0], forest.members.shape[1]
    header.n_learned += 1
    update_last_values(values, forest.frame)
    probability = _compute_replacement_probability(header.time_decay, tree_size, header.n_learned)
    slot_count = _select_trees(forest.trees, probability, workspace.parents)
    if slot_count == 0:
        return
    if header.n_learned > tree_size:
        random_probability = 0.0 if math.isinf(header.time_decay) else 1 / probability
        _evict_points(forest, workspace, slot_count, random_probability)
    else:
        for slot in range(slot_count):
            workspace.positions[slot] = header.n_learned - 1
    row = allocate_rows(header, forest.ref_counts, POINT_ROWS)
    forest.ref_counts[row] = 1
    write_point(values, forest.frame, forest.rows, workspace.point)
    write_row(forest.rows, row, workspace.point)
    _insert_into_trees(forest, workspace, slot_count, row)
    release_point(header, forest.ref_counts, row)


@inlined
def _clear_trees(forest: Forest) -> None:
    for tree in forest.trees:
        tree.free_node = tree.oldest = 0
    link_free_nodes(forest.trees, forest.nodes, 1, len(forest.nodes) // len(forest.trees))
    header = forest.header[0]
    header.n_learned = header.free_rows[0] = header.free_rows[1] = 0
    header.row_count = NAN_ROW + 1


@kernel
def insert_point(forest: Forest, values: FloatArray) -> bool:
    """Let each tree sample a point. Without capacity, change nothing and return False."""
    if not has_capacity(forest):
        return False
    header, frame = forest.header[0], forest.frame
    workspace = allocate_workspace(len(forest.trees), forest.members.shape[1], frame.shape[1])
    # If the first points choose a nonzero origin, they are inserted again relative to it.
    is_replaying = False
    while True:
        _update_trees(forest, workspace, values)
        if header.n_learned <= INIT_SAMPLE_COUNT and not is_replaying:
            for dimension in range(frame.shape[1]):
                frame[INIT_BUFFER + header.n_learned - 1, dimension] = frame[LAST_VALUES, dimension]
            is_replaying = header.n_learned == INIT_SAMPLE_COUNT and choose_origin(frame)
            if is_replaying:
                _clear_trees(forest)
        if not is_replaying or header.n_learned == INIT_SAMPLE_COUNT:
            break
        values = frame[INIT_BUFFER + header.n_learned]
    free_memory(workspace.address)
    return True


@batch_kernel
def insert_points(forest: Forest, table: FloatArray) -> int:
    """Insert rows until capacity runs out, and return how many."""
    count = 0
    while count < len(table) and insert_point(forest, table[count]):
        count += 1
    return count
