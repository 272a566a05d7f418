"""The results of an isolation forest for the rows of a table."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import BoolArray, FloatArray, IntArray
from streamrrcf.thresholds import batch


class RowDetections(NamedTuple):
    """The score and classification of each row of a table.

    Attributes
    ----------
    score, depth, is_anomaly
        For each row: its score, its mean depth, and whether the score exceeds the threshold.
    threshold, method
        The threshold and the name of the rule that gave it.

    Examples
    --------
    >>> from streamrrcf import IsolationForest
    >>> rows = [*range(20), 500]
    >>> result = IsolationForest(seed=0).fit(rows).detect(rows, "ksigma")
    >>> result.flagged["row"].tolist(), result.summary["n_flagged"]
    ([20], 1)
    """

    score: FloatArray
    depth: FloatArray
    is_anomaly: BoolArray
    threshold: float
    method: str

    @property
    def flagged(self) -> dict[str, np.ndarray]:
        """The columns `row` (counted from 0), `depth` and `score`, highest score first."""
        rows = sort_by_score(self.score, np.flatnonzero(self.is_anomaly))
        return {"row": rows, "depth": self.depth[rows], "score": self.score[rows]}

    @property
    def summary(self) -> dict[str, Any]:
        """The rule, the threshold, how many rows it flags, and statistics of all the scores."""
        return {
            "method": self.method,
            "threshold": self.threshold,
            "n_rows": len(self.score),
            "n_flagged": int(self.is_anomaly.sum()),
            "fraction_flagged": float(self.is_anomaly.mean()),
            "score_min": float(self.score.min()),
            "score_median": float(np.median(self.score)),
            "score_mean": batch.compute_mean(self.score),
            "score_max": float(self.score.max()),
            "score_sd": batch.compute_sd(self.score),
        }


class Contributions(NamedTuple):
    """Each channel's contribution to the scores of some rows.

    Attributes
    ----------
    row, score
        The rows that are explained, counted from 0, and their scores.
    shares
        For each channel, its share in each of those rows. The shares of a row sum to 1.

    Examples
    --------
    >>> from streamrrcf import IsolationForest
    >>> rows = np.random.default_rng(0).normal(size=(200, 3))
    >>> rows[7, 2] = 12
    >>> contributions = IsolationForest(seed=0).fit(rows).contributions(rows)
    >>> len(contributions.row), int(contributions.row[0]), next(iter(contributions.of_row(7)))
    (10, 7, 2)
    """

    row: IntArray
    score: FloatArray
    shares: dict[Hashable, FloatArray]

    @property
    def mean(self) -> dict[Hashable, float]:
        """Each channel's mean share over the explained rows, largest first."""
        return self._rank_channels(slice(None))

    def of_row(self, row: int) -> dict[Hashable, float]:
        """Each channel's share in that row of the table, largest first."""
        if row not in self.row:
            raise ValueError(f"row {row!r} is not among the explained rows: pass it in `rows`")
        return self._rank_channels(self.row == row)

    def _rank_channels(self, selection: slice | BoolArray) -> dict[Hashable, float]:
        means = [(name, float(shares[selection].mean())) for name, shares in self.shares.items()]
        return dict(sorted(means, key=lambda pair: -pair[1]))


def sort_by_score(scores: FloatArray, rows: IntArray) -> IntArray:
    return rows[np.argsort(-scores[rows], kind="stable")]
