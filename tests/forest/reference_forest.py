"""Reference implementations of the forest's kernels, and a check of the trees' invariants."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from streamrrcf.forest.capacity import decode_coordinates
from streamrrcf.forest.trees import NAN_ROW, OWNS_BOX, Forest


@dataclass
class Node:
    points: np.ndarray  # every point below, duplicates included
    dimension: int = -1
    cut: float = math.nan
    children: tuple = ()


def read_trees(model):
    """Return the trees of a detector or a `Forest` as linked nodes, asserting every invariant."""
    forest = model if isinstance(model, Forest) else model._bound.forest
    header, rows = forest.header[0], decode_coordinates(forest.rows)
    ref_counts, used_rows, used_nodes = Counter(), [], []

    def read_child(parent, side, leaves):
        child, count = int(parent["child"][side]), int(parent["count"][side])
        if parent["leaves"] >> side & 1:
            assert count >= 1
            assert child not in leaves
            leaves[child] = count
            return Node(np.tile(rows[child], (count, 1)))
        used_nodes.append(child)
        node = forest.nodes[child]
        left, right = (read_child(node, child_side, leaves) for child_side in (0, 1))
        points = np.vstack((left.points, right.points))
        dimension, cut = node["dimension"], node["cut"]
        assert len(points) == count
        assert left.points[:, dimension].max() <= cut < right.points[:, dimension].min()
        box_row_count = node["box_row_count"] % 8
        assert (node["box_rows"][box_row_count:] == NAN_ROW).all()
        box = rows[node["box_rows"][:box_row_count]]
        assert (box.min(axis=0) == points.min(axis=0)).all()
        assert (box.max(axis=0) == points.max(axis=0)).all()
        if node["box_row_count"] == OWNS_BOX:
            used_rows.extend(node["box_rows"][:2].tolist())
        return Node(points, dimension, cut, (left, right))

    assert np.isnan(rows[NAN_ROW]).all()
    roots = []
    for index, members in enumerate(forest.members):
        leaves = {}
        roots.append(read_child(forest.nodes[index], 0, leaves))
        assert leaves == Counter(members[: header["n_learned"]].tolist())
        ref_counts.update(leaves)
        used_nodes += read_free_list(forest.trees[index]["free_node"], forest.nodes["child"][:, 0])
    assert sorted(used_nodes) == list(range(len(roots), len(forest.nodes)))

    assert all(forest.ref_counts[row] == count for row, count in ref_counts.items())
    free_points, free_boxes = (
        read_free_list(row, forest.ref_counts) for row in header["free_rows"]
    )
    used_rows += [*ref_counts, *free_points, *free_boxes, *(row + 1 for row in free_boxes)]
    assert sorted(used_rows) == list(range(1, header["row_count"]))
    assert header["row_count"] <= len(forest.ref_counts)
    return roots


def read_free_list(head, successors):
    indices = [int(head)]
    while indices[-1]:
        indices.append(int(successors[indices[-1]]))
        assert len(indices) <= len(successors) + 1
    return indices[:-1]


def compute_average_depth(n):
    return n - 1 if n <= 2 else 2 * (math.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n


def compute_tree_score(node, x, scoring):
    """The expected score of inserting x, summed from the root down as the definition has it."""
    combine = {"codisp": max, "codisp_average": np.mean, "depth": len}[scoring]
    expected, reach_probability, ratios = 0.0, 1.0, []
    while True:
        points = node.points.astype(float)
        if not node.children and (points[0] == x).all():
            if scoring == "depth":
                return len(ratios) + compute_average_depth(len(points) + 1)
            return combine(ratios) if ratios else 0.0
        cut_probability = 1 - np.ptp(points, axis=0).sum() / np.ptp([*points, x], axis=0).sum()
        expected += reach_probability * cut_probability * combine([*ratios, len(points)])
        reach_probability *= 1 - cut_probability
        if not node.children:
            return expected
        node, sibling = node.children[:: -1 if x[node.dimension] > node.cut else 1]
        ratios.append(len(sibling.points) / (len(node.points) + 1))


def compute_forest_score(model, x):
    roots = read_trees(model)
    mean = np.mean([compute_tree_score(root, np.float32(x), model.scoring) for root in roots])
    if model.scoring == "depth":
        return 2 ** (-mean / compute_average_depth(len(roots[0].points) + 1))
    return mean
