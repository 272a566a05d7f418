"""How an isolation forest's score divides among the channels."""

import numpy as np

from streamrrcf._typing import FloatArray, IntArray
from streamrrcf.isolation.results import sort_by_score
from streamrrcf.isolation.trees import IsolationTrees

_BLOCK_VALUES = 2**20


def select_top_rows(scores: FloatArray) -> IntArray:
    """The highest-scoring 5% of the rows, and at least one."""
    return sort_by_score(scores, np.arange(len(scores)))[: -(-len(scores) // 20)]


def compute_path_weights(
    trees: IsolationTrees, table: FloatArray, rows: IntArray, max_trees: int | None
) -> FloatArray:
    """How much each channel's cuts shorten a row's paths or, if none do, how extreme its rank is.

    A count of cuts would be uninformative, since channels are drawn uniformly.
    """
    weights = np.maximum(trees.compute_path_credit(table[rows], max_trees), 0)
    has_no_credit = ~weights.any(axis=1)
    if has_no_credit.any():
        for channel, column in enumerate(trees.fill_missing(table).T):
            ordered, readings = np.sort(column), column[rows[has_no_credit]]
            ranks = ordered.searchsorted(readings, "left") + ordered.searchsorted(readings, "right")
            weights[has_no_credit, channel] = np.abs(ranks / len(column) - 1)
    return weights


def compute_permutation_weights(
    trees: IsolationTrees, table: FloatArray, n_draws: int, random: np.random.Generator
) -> FloatArray:
    """How far each row's score moves when a channel takes training values in place of its own.

    All rows get the same draws, so a row's weights do not depend on the rows beside it.
    """
    draws = trees.background[random.integers(len(trees.background), size=n_draws)]
    weights = np.zeros(table.shape)
    step = max(1, _BLOCK_VALUES // (n_draws * table.shape[1]))
    for first in range(0, len(table), step):
        block = table[first : first + step]
        original = trees.compute_scores(block)[:, np.newaxis]
        perturbed = np.repeat(block, n_draws, axis=0)
        by_row = perturbed.reshape(len(block), n_draws, -1)
        for channel in range(trees.n_channels):
            by_row[:, :, channel] = draws[:, channel]
            scores = trees.compute_scores(perturbed).reshape(len(block), n_draws)
            weights[first : first + step, channel] = np.abs((original - scores).mean(axis=1))
            by_row[:, :, channel] = block[:, [channel]]
    return weights


def normalize_weights(weights: FloatArray) -> FloatArray:
    weights = np.where(weights.any(axis=1, keepdims=True), weights, 1.0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
