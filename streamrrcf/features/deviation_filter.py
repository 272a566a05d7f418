"""Which deviations count, by channel: `direction`, `min_deviation` and `context`."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from streamrrcf._typing import FloatArray
from streamrrcf.jit.decorators import inlined

DIRECTIONS = ("both", "up", "down")


def compute_bounds(
    channel_names: Sequence[Hashable], direction: Any, min_deviation: Any, context: Any
) -> FloatArray:
    """Return (channels, 2) bounds: a deviation counts at or beyond one of them.

    Examples
    --------
    >>> compute_bounds(["flow", "level", "mode"], {"flow": "up"}, 2.0, ["mode"]).tolist()
    [[-inf, 2.0], [-2.0, 2.0], [-inf, inf]]
    """
    directions = _select_values(direction, channel_names, "both")
    minimums = _select_values(min_deviation, channel_names, 0.0)
    context_mask = _select_values(dict.fromkeys(context or (), True), channel_names, False)
    bounds = [
        (
            -math.inf if is_context or direction == "up" else -minimum,
            math.inf if is_context or direction == "down" else minimum,
        )
        for direction, minimum, is_context in zip(directions, minimums, context_mask, strict=True)
    ]
    return np.array(bounds, np.float64).reshape(-1, 2)


def fold_case(name: Hashable) -> Hashable:
    return name.casefold() if isinstance(name, str) else name


@inlined
def exceeds_bounds(deviation: float, low: float, high: float) -> bool:
    return deviation <= low or deviation >= high


@inlined
def is_context(low: float, high: float) -> bool:
    return low == -math.inf and high == math.inf


def _select_values(setting: Any, channel_names: Sequence[Hashable], default: Any) -> list[Any]:
    """A key that is no channel's name matches the channels that differ from it only in case."""
    if not isinstance(setting, Mapping):
        return [setting] * len(channel_names)
    inexact = {fold_case(key): setting[key] for key in setting.keys() - channel_names}
    return [setting.get(name, inexact.get(fold_case(name), default)) for name in channel_names]
