"""The forest's interface: arrays in, no river.

`Forest` is opaque to callers. `score_point`, `insert_point`, `has_capacity` and
`compute_attribution` are kernels that Python and other kernels can call. They check nothing:
`values` must be contiguous float64, with at least one element per dimension.
"""

import math

from streamrrcf.forest.capacity import (
    add_dimensions,
    create_forest,
    get_max_dimensions,
    grow_capacity,
    has_capacity,
)
from streamrrcf.forest.sampling import insert_point
from streamrrcf.forest.scoring import compute_attribution, score_point
from streamrrcf.forest.trees import Forest

__all__ = [
    "Forest",
    "add_dimensions",
    "compute_attribution",
    "compute_decay",
    "create_forest",
    "get_dimension_count",
    "get_learned_count",
    "get_max_dimensions",
    "get_nbytes",
    "grow_capacity",
    "has_capacity",
    "insert_point",
    "score_point",
]


def compute_decay(sampling: str, time_decay: float | None, tree_size: int) -> float:
    """Return the `time_decay` of `create_forest` for a detector's parameters."""
    if sampling == "window":
        return math.inf
    return 1 / (10 * tree_size) if time_decay is None else time_decay


def get_dimension_count(forest: Forest) -> int:
    return int(forest.frame.shape[1])


def get_learned_count(forest: Forest) -> int:
    return int(forest.header["n_learned"][0])


def get_nbytes(forest: Forest) -> int:
    return sum(int(array.nbytes) for array in forest)
