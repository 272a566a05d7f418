"""The parameters of `StreamRRCF`: each one's default, range, help text and mutability."""

# ruff: noqa: RUF009 (`_declare` returns a dataclass field)

import dataclasses
import difflib
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from streamrrcf.core import calibration
from streamrrcf.core.validation import (
    MAX_SAMPLES,
    check_bool,
    check_choice,
    check_duration,
    check_integer,
    check_number,
    check_seed,
)
from streamrrcf.features.deviation_filter import DIRECTIONS, fold_case
from streamrrcf.features.window.normalizers import NORMALIZATIONS
from streamrrcf.features.window.ring_buffer import MAX_WINDOW
from streamrrcf.forest.trees import MAX_POINTS, MAX_TREE_SIZE, MAX_TREES, SCORINGS
from streamrrcf.thresholds.rolling import FIXED, KSIGMA, QUANTILE, ThresholdRule

MAX_ACCEPT_AFTER = 100_000

type Check = Callable[[str, Any], Any]


def _declare(default: Any, check: Check, help: str, *, is_mutable: bool = False) -> Any:
    metadata = {"check": check, "help": help, "is_mutable": is_mutable}
    return dataclasses.field(default=default, metadata=metadata)


def _allow_none(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _allow_mapping(check: Check) -> Check:
    def check_mapping(name: str, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return check(name, value)
        return frozendict({key: check(f"{name}[{key!r}]", item) for key, item in value.items()})

    return check_mapping


def _check_threshold(name: str, value: Any) -> str | float:
    if not isinstance(value, str):
        return check_number(name, value)
    if value not in ("auto", "quantile", "ksigma"):
        raise ValueError(f"{name} must be 'auto', 'quantile', 'ksigma' or a number, not {value!r}")
    return str(value)


def _check_channel_names(name: str, value: Any) -> tuple[Hashable, ...] | None:
    names = [value] if isinstance(value, str | int) else value
    if isinstance(names, Iterable) and not isinstance(names, Mapping):
        names = sorted(names, key=repr) if isinstance(names, set | frozenset) else list(names)
        if all(isinstance(channel, Hashable) for channel in names):
            return tuple(dict.fromkeys(names)) or None
    raise ValueError(f"{name} must be a list of channel names, not {value!r}")


@dataclasses.dataclass(frozen=True)
class DetectorConfig:
    """Validated parameters. `StreamRRCF`, the command line, the fleet and Spark all use these.

    Examples
    --------
    >>> DetectorConfig(window=8).resolve_changes({"window": 8, "threshold": 0.8}, "pump.npz")
    {'threshold': 0.8}
    """

    window: int = _declare(
        16,
        partial(check_integer, low=1, high=MAX_WINDOW),
        'How many of the latest samples the features describe. For `"surprise"` it sets the time '
        "scales.",
    )
    stride: int = _declare(
        1,
        partial(check_integer, low=1, high=MAX_SAMPLES),
        "Only every this many samples is scored and learned. Those between repeat the last score.",
    )
    features: str = _declare(
        "surprise",
        partial(check_choice, choices=("surprise", "stats", "raw")),
        '`"surprise"` measures how each channel departs from its past. `"stats"` is eight '
        'statistics of the window, and `"raw"` is the window itself.',
    )
    normalization: str = _declare(
        "zscore",
        partial(check_choice, choices=NORMALIZATIONS),
        '`"zscore"`, `"range"` or `"off"`, for `"stats"` and `"raw"`. '
        '`"surprise"` learns its own limits.',
    )
    n_trees: int = _declare(
        16, partial(check_integer, low=1, high=MAX_TREES), "The number of trees."
    )
    tree_size: int = _declare(
        128, partial(check_integer, low=2, high=MAX_TREE_SIZE), "The number of points in each tree."
    )
    scoring: str = _declare(
        "depth",
        partial(check_choice, choices=SCORINGS),
        '`"depth"`, from 0 to 1, or `"codisp"` or `"codisp_average"`, from 0 to `tree_size`.',
    )
    sampling: str = _declare(
        "decay",
        partial(check_choice, choices=("decay", "window")),
        '`"decay"` keeps a random sample that favors recent points, and `"window"` the last ones.',
    )
    time_decay: float | None = _declare(
        1e-4,
        _allow_none(partial(check_number, low=0, high=1)),
        "The rate per sample at which the forest forgets points.",
    )
    threshold: str | float = _declare(
        "auto",
        _check_threshold,
        '`"quantile"`, `"ksigma"` or a fixed number. `"auto"` is a high quantile within bounds '
        "that suit the score; if `k` or `q` is given, it is that rule.",
        is_mutable=True,
    )
    k: float | None = _declare(
        None,
        _allow_none(partial(check_number, low=0, high=1e6)),
        'Standard deviations above the mean score, for `"ksigma"`. None means 3.',
        is_mutable=True,
    )
    q: float | None = _declare(
        None,
        _allow_none(partial(check_number, low=0, high=1, exclusive=True)),
        'The quantile of the scores, for `"quantile"`. None means 0.9995.',
        is_mutable=True,
    )
    threshold_window: int = _declare(
        4096,
        partial(check_integer, low=2, high=MAX_SAMPLES),
        "How many of the latest scores the threshold is computed from.",
    )
    warm_up: int | timedelta = _declare(
        64, check_duration, "The number of samples, or the duration, before any is anomalous."
    )
    protect_detector: bool = _declare(
        True, check_bool, "Exclude anomalous samples from the forest and the normalizer."
    )
    accept_after: int | timedelta | None = _declare(
        256,
        _allow_none(partial(check_duration, high=MAX_ACCEPT_AFTER)),
        "The number of anomalous samples, or the duration, after which a change is learned as "
        "normal. With None it stays anomalous.",
        is_mutable=True,
    )
    quiet_period: int | timedelta = _declare(
        40,
        check_duration,
        "The number of normal samples, or the duration, that closes an incident. Each incident "
        "has one alarm.",
        is_mutable=True,
    )
    direction: str | Mapping[Any, str] = _declare(
        "both",
        _allow_mapping(partial(check_choice, choices=DIRECTIONS)),
        '`"both"`, `"up"` or `"down"`: the deviations that count, for all channels or by channel.',
        is_mutable=True,
    )
    min_deviation: float | Mapping[Any, float] = _declare(
        0.0,
        _allow_mapping(partial(check_number, low=0)),
        "The smallest deviation that counts, in a channel's own units, for all or by channel.",
        is_mutable=True,
    )
    seed: int | None = _declare(
        None, lambda _, seed: check_seed(seed), "Makes the results repeatable."
    )
    context: Sequence[Any] | None = _declare(
        None,
        _allow_none(_check_channel_names),
        "Channels that explain the others, such as a set point, and never raise an alarm.",
        is_mutable=True,
    )

    def __post_init__(self) -> None:
        values = vars(self)
        for name, metadata in PARAMETERS.items():
            values[name] = metadata["check"](name, values[name])
        check_integer("n_trees * tree_size", self.n_trees * self.tree_size, 2, MAX_POINTS)
        if self.threshold == "auto" and self.k is not None and self.q is not None:
            raise ValueError("with both k and q, threshold must be 'ksigma' or 'quantile'")
        max_score = 1 if self.scoring == "depth" else self.tree_size
        if not isinstance(self.threshold, str) and self.threshold > max_score:
            raise ValueError(
                f"threshold must be at most {max_score}, the highest score with "
                f"scoring={self.scoring!r}, not {self.threshold:g}: no sample could exceed it"
            )

    def to_params(self) -> dict[str, Any]:
        """Return the keyword arguments for `StreamRRCF`."""
        return dict(vars(self))

    def resolve_changes(
        self, requested_params: Mapping[str, Any], source: object
    ) -> dict[str, Any]:
        """Return the requested parameters that differ from these, for `mutate`.

        Raises ValueError if one is unknown, invalid or immutable. `source` names the saved state.
        """
        changes = {}
        for name, value in requested_params.items():
            check_choice("a parameter's name", name, PARAMETERS)
            value, current = PARAMETERS[name]["check"](name, value), getattr(self, name)
            if value == current:
                continue
            if not PARAMETERS[name]["is_mutable"]:
                verb = "created" if source is None else "saved"
                raise ValueError(
                    f"{name} cannot change on a trained detector: {source or 'it'} was {verb} with "
                    f"{name}={current!r}, not {value!r}. Omit it, or start a new state"
                )
            changes[name] = value
        dataclasses.replace(self, **changes)  # validates the combination
        return changes

    def describe_unknown_channels(self, channel_names: Sequence[Hashable]) -> str | None:
        """Return a message if a parameter names a channel that is not in `channel_names`."""
        for parameter in "direction", "min_deviation", "context":
            setting = getattr(self, parameter)
            if isinstance(setting, Mapping | tuple):
                known = set(map(fold_case, channel_names))
                for name in (name for name in setting if fold_case(name) not in known):
                    by_text = {str(channel): channel for channel in channel_names}
                    closest = difflib.get_close_matches(str(name), by_text, 1, 0)
                    hint = f"; the closest is {by_text[closest[0]]!r}" if closest else ""
                    return f"{parameter} names {name!r}, which is not a channel{hint}"
        return None

    @property
    def is_calibrated(self) -> bool:
        """Whether the score is capped by the deviations, and so has an absolute scale."""
        return self.features == "surprise" and self.scoring == "depth"

    def create_threshold_rule(self, init_sample_count: int) -> ThresholdRule:
        """`init_sample_count` is the number of samples before the forest learns its first point."""
        rule = ThresholdRule(FIXED, 0.0, self.threshold_window)
        if isinstance(self.warm_up, timedelta):
            rule = rule._replace(warm_up_seconds=self.warm_up.total_seconds())
        else:
            rule = rule._replace(warm_up_count=self.warm_up)
        if not isinstance(self.threshold, str):
            return rule._replace(floor=self.threshold)
        q = calibration.DEFAULT_Q if self.q is None else self.q
        if self.threshold == "auto" and self.k is None and self.q is None:
            floor, ceiling = calibration.UNCALIBRATED_FLOOR, calibration.UNCALIBRATED_CEILING
            if self.is_calibrated:
                q = calibration.AUTO_QUANTILE
                floor, ceiling = calibration.SCORE_FLOOR, calibration.SCORE_CEILING
            elif self.scoring != "depth":
                floor, ceiling = self.tree_size / 4, math.inf
            return rule._replace(method=QUANTILE, parameter=q, floor=floor, ceiling=ceiling)

        # The zero scores of an empty forest must not enter a threshold that has no floor.
        rule = rule._replace(warm_up_count=max(rule.warm_up_count, init_sample_count))
        if self.threshold == "ksigma" or (self.threshold == "auto" and self.k is not None):
            k = calibration.DEFAULT_K if self.k is None else self.k
            return rule._replace(method=KSIGMA, parameter=k)
        return rule._replace(method=QUANTILE, parameter=q)


# By parameter name: "check", "help" and "is_mutable".
PARAMETERS = frozendict(
    {field.name: field.metadata for field in dataclasses.fields(DetectorConfig)}
)
MUTABLE_PARAMETERS = frozenset(name for name in PARAMETERS if PARAMETERS[name]["is_mutable"])
