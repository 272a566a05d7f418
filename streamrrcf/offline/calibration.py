"""Threshold rules as they apply to the scores of windows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.core.validation import check_choice, check_number
from streamrrcf.thresholds.rules import METHODS, Method, Rule

AUTO = "auto"
# Normal scores have a long upper tail. These margins cover the part that training has not seen.
_AUTO_QUANTILES, _AUTO_FACTORS = (0.99, 0.999), (3, 1.75)
# Scores saturate, so the margin is at most this fraction of the way to the highest possible score.
_AUTO_MAX_MARGIN = 0.3


def create_window_rule(
    method: Method, parameter: Any, options: Mapping[str, Any], current: Rule | None = None
) -> Rule:
    """Create a validated rule. The `current` one keeps the options that are not given.

    `"auto"` has no options. With any, it means `"ksigma"`.
    """
    if isinstance(parameter, Mapping):
        parameter, options = None, {**parameter, **options}
    if isinstance(method, str):
        check_choice("the threshold method", method, (AUTO, *METHODS))
    if method == AUTO:
        if parameter is None and not options:
            return Rule(AUTO, {})
        method = "ksigma"
    # The training series are normal, so far fewer of their windows are flagged than of a table.
    defaults: dict[str, Mapping[str, Any]] = {"contamination": {"fraction": 0.01}}
    if current is not None:
        defaults[current.method] = current.options
    rule = Rule.from_params(method, parameter, options, defaults)
    if rule.options.get("fraction", 0) >= 0.5:
        raise ValueError(f"fraction must be below 0.5, not {rule.options['fraction']!r}")
    if rule.method == "manual":
        check_number("a manual threshold", rule.options["value"], 0, exclusive=True)
    return rule


def compute_window_threshold(
    rule: Rule, scores: FloatArray, spacing: int, stride: int, max_score: float
) -> float:
    """The threshold for windows `stride` apart, from the scores of windows `spacing` apart."""
    if rule.method == AUTO:
        quantiles = np.quantile(scores, _AUTO_QUANTILES)
        ceiling = quantiles[-1] + _AUTO_MAX_MARGIN * max(max_score - quantiles[-1], 0)
        return float(min((quantiles * _AUTO_FACTORS).max(), ceiling))
    if rule.method == "budget":  # users count in samples, and the rule in scores
        step = max(1, stride // spacing)
        quiet_period = math.ceil(rule.options["quiet_period"] / (step * spacing))
        window_options = {"per": rule.options["per"] / stride, "quiet_period": quiet_period}
        rule, scores = Rule("budget", rule.options | window_options), scores[::step]
    return check_number(
        f"the threshold from the {rule.method!r} rule", rule.compute_threshold(scores), 0
    )
