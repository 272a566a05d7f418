"""Thresholds on scores: rolling filters for streams, rules for batches.

Examples
--------
>>> from streamrrcf import thresholds
>>> thresholds.from_scores([0.2, 0.5, 0.4], "max", 2)
1.0
"""

from streamrrcf.thresholds.rules import METHODS, from_scores

__all__ = ["METHODS", "from_scores"]
