"""Evaluation of `StreamRRCF` against labels or a fault log."""

from streamrrcf.evaluation.report import Evaluation
from streamrrcf.evaluation.runner import evaluate

__all__ = ["Evaluation", "evaluate"]
