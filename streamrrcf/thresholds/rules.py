"""Rules that turn a batch of scores into one threshold."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrrcf._typing import FloatArray
from streamrrcf.core.validation import check_choice, check_integer, check_number
from streamrrcf.thresholds import batch

type Method = str | float | Callable[[FloatArray], float]


class _Definition(NamedTuple):
    formula: Callable[..., Any]
    defaults: dict[str, float | None]  # None marks an option that must be given
    min_scores: int = 1


_DEFINITIONS = {
    "ksigma": _Definition(batch.compute_k_sigma, {"k": 3}),
    "zscore": _Definition(batch.compute_k_sigma, {"k": 2}),
    "contamination": _Definition(
        lambda scores, fraction: np.quantile(scores, 1 - fraction), {"fraction": 0.05}
    ),
    "quantile": _Definition(np.quantile, {"q": 0.95}),
    "max": _Definition(lambda scores, k: k * scores.max(), {"k": 1}),
    "mean": _Definition(lambda scores, k: k * batch.compute_mean(scores), {"k": 1}),
    "median": _Definition(lambda scores, k: k * np.median(scores), {"k": 1}),
    "iqr": _Definition(batch.compute_upper_fence, {"k": 1.5}),
    "mad": _Definition(batch.compute_mad_threshold, {"k": 3}),
    "kde_weighted": _Definition(batch.compute_kde_threshold, {"k": 3}, min_scores=3),
    "mtt": _Definition(
        batch.compute_thompson_tau_threshold, {"alpha": 0.05, "rounds": 30}, min_scores=3
    ),
    "budget": _Definition(
        batch.compute_budget_threshold, {"alarms": None, "per": None, "quiet_period": 0}
    ),
    "manual": _Definition(lambda scores, value: value, {"value": None}, min_scores=0),
    "custom": _Definition(lambda scores, function: function(scores.copy()), {"function": None}),
}

METHODS = tuple(_DEFINITIONS)


def from_scores(
    scores: ArrayLike, method: Method = "ksigma", parameter: Any = None, **options: Any
) -> float:
    """One threshold from a batch of scores. A score above it, not equal to it, is an anomaly.

    Parameters
    ----------
    scores
        Finite numbers, in one dimension. Only `"budget"` depends on their order.
    method
        A rule below, with its options and their defaults. A number is short for `"manual"` and
        a function for `"custom"`. Quantiles interpolate linearly, and sd divides by n - 1.

        - `"ksigma"` (k=3), `"zscore"` (k=2): mean + k sd.
        - `"contamination"` (fraction=0.05): the quantile at 1 - fraction.
        - `"quantile"` (q=0.95): the quantile at q.
        - `"max"`, `"mean"`, `"median"` (k=1): k times that statistic.
        - `"iqr"` (k=1.5): the upper quartile + k interquartile ranges.
        - `"mad"` (k=3): median + k * 1.4826 * median absolute deviation.
        - `"kde_weighted"` (k=3): the mean, weighted by the scores' density, + k sd.
        - `"mtt"` (alpha=0.05, rounds=30): mean + 3 sd of the scores that survive the modified
          Thompson tau test, which removes at most one a round.
        - `"budget"` (alarms, per, quiet_period=0): as low as it can go while these scores raise
          at most `alarms` alarms per `per` scores. A flag is an alarm if none of the
          `quiet_period` scores before it is flagged.
        - `"manual"` (value): that value.
        - `"custom"` (function): `function(scores)`.
    parameter
        The rule's first option, without its name.
    **options
        The rule's options by name.

    Examples
    --------
    >>> from streamrrcf import thresholds
    >>> scores = [0.50, 0.51, 0.52, 0.53, 0.54, 0.55, 0.56, 0.57, 0.58, 0.90]
    >>> round(thresholds.from_scores(scores, "iqr"), 3)
    0.635
    >>> round(thresholds.from_scores(scores, "ksigma", k=2), 3)
    0.809
    >>> thresholds.from_scores(scores, "budget", alarms=1, per=5)
    0.57
    """
    return Rule.from_params(method, parameter, options).compute_threshold(scores)


class Rule(NamedTuple):
    """A rule's name and all of its options, so that both can be checked before there are scores."""

    method: str
    options: dict[str, Any]

    @classmethod
    def from_params(
        cls,
        method: Method,
        parameter: Any,
        options: Mapping[str, Any],
        defaults: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Rule:
        """Validate the arguments of `from_scores`. `defaults` has default options by rule."""
        if callable(method) or isinstance(method, Real):
            if parameter is not None:
                raise ValueError("a number or a function is a whole rule and takes no parameter")
            method, parameter = "custom" if callable(method) else "manual", method
        name = check_choice("the threshold method", method, METHODS)
        default_options = {**_DEFINITIONS[name].defaults, **(defaults or {}).get(name, {})}
        if parameter is not None:
            first = next(iter(default_options))
            if first in options:
                raise ValueError(f"{first} was given twice, by name and as the parameter")
            options = {first: parameter, **options}
        for option in options:
            check_choice(f"an option of the {name!r} rule", option, default_options)
        merged_options = {**default_options, **options}
        if missing := [option for option, value in merged_options.items() if value is None]:
            raise ValueError(f"the {name!r} rule needs {' and '.join(missing)}")
        return cls(name, {key: _CHECKS[key](key, value) for key, value in merged_options.items()})

    def compute_threshold(self, scores: ArrayLike) -> float:
        formula, _, min_scores = _DEFINITIONS[self.method]
        values = _read_scores(scores) if min_scores else np.empty(0)
        if len(values) < min_scores:
            raise ValueError(
                f"the {self.method!r} rule needs {min_scores} or more scores, not {len(values)}"
            )
        with np.errstate(over="ignore"):
            threshold = formula(values, **self.options)
        return check_number(f"the threshold from the {self.method!r} rule", threshold)


def _read_scores(scores: ArrayLike) -> FloatArray:
    values = np.asarray(scores)
    if values.ndim != 1 or values.dtype.kind not in "fiub":
        raise ValueError(
            "scores must be numbers in one dimension, "
            f"not {values.dtype.name} values of shape {values.shape}"
        )
    is_finite = np.isfinite(values)
    if not is_finite.all():
        index = is_finite.argmin()
        raise ValueError(f"scores must be finite, but score {index} is {values[index]}")
    return values.astype(np.float64, copy=False)


def _check_fraction(name: str, value: object) -> float:
    fraction = check_number(name, value, 0, 1)
    if fraction == 1:
        raise ValueError(f"{name} must be below 1: not every score can be an anomaly")
    return fraction


def _check_function(name: str, value: object) -> object:
    if not callable(value):
        raise ValueError(f"{name} must take scores and return a threshold, not be {value!r}")
    return value


_CHECKS: dict[str, Callable[[str, object], object]] = {
    "k": partial(check_number, low=0),
    "fraction": _check_fraction,
    "q": partial(check_number, low=0, high=1, exclusive=True),
    "alpha": partial(check_number, low=0, high=1, exclusive=True),
    "rounds": partial(check_integer, low=1, high=10_000),
    "alarms": partial(check_number, low=0),
    "per": partial(check_number, low=0, exclusive=True),
    "quiet_period": partial(check_integer, low=0, high=10**9),
    "value": check_number,
    "function": _check_function,
}
