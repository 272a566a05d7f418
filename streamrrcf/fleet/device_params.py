"""The detector parameters of each device: the fleet's, with overrides by key or topic pattern."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from streamrrcf.pipeline.config import DetectorConfig

type Params = Mapping[str, Any]

_TOPIC_FILTER = re.compile(r"((\+|[^+#/\0]*)/)*(\+|#|[^+#/\0]*)")


def is_topic_filter(text: str) -> bool:
    """Whether each `+` is a whole level, and a `#` the whole last level."""
    return bool(text and _TOPIC_FILTER.fullmatch(text))


def compile_topic_filter(text: str) -> re.Pattern[str]:
    """A regular expression for an MQTT topic filter. Any other text matches only itself.

    Examples
    --------
    >>> pattern = compile_topic_filter("plant/+/pump/#")
    >>> [bool(pattern.fullmatch(key)) for key in ("plant/a/pump", "plant/a/pump/1", "plant/pump")]
    [True, True, False]
    """
    if not is_topic_filter(text):
        return re.compile(re.escape(text))
    levels = text.split("/")
    suffix = ""
    if levels[-1] == "#":
        levels.pop()
        suffix = "(/.*)?" if levels else ".*"
    prefix = "/".join("[^/]*" if level == "+" else re.escape(level) for level in levels)
    return re.compile(prefix + suffix, re.DOTALL)


class DeviceParams:
    """Resolves a key's parameters: `defaults`, each matching pattern in order, then the key itself.

    Examples
    --------
    >>> params = DeviceParams({}, {"fan/1": {"threshold": 0.9}, "fan/+": {"threshold": 0.8}})
    >>> [params.resolve(key)["threshold"] for key in ("fan/1", "fan/2", "pump")]
    [0.9, 0.8, 'auto']
    """

    def __init__(self, defaults: Params, overrides: Mapping[str, Params]) -> None:
        # Every default is stored, since a later release may have other defaults.
        self.defaults = DetectorConfig(**defaults).to_params()
        self.overrides: dict[str, dict[str, Any]] = {}
        for pattern, params in overrides.items():
            try:
                if not (isinstance(pattern, str) and isinstance(params, Mapping)):
                    raise ValueError(f"expected a mapping of parameters, got {params!r:.60}")
                if unknown := sorted(params.keys() - self.defaults.keys()):
                    raise ValueError(f"{unknown[0]!r} is not a parameter of StreamRRCF")
                validated = DetectorConfig(**{**self.defaults, **params}).to_params()
            except ValueError as error:
                raise ValueError(f"invalid parameters for {pattern!r}: {error}") from error
            self.overrides[pattern] = {name: validated[name] for name in params}
        self._patterns = {
            text: compile_topic_filter(text) for text in overrides if "+" in text or "#" in text
        }

    def resolve(self, key: str) -> dict[str, Any]:
        params = dict(self.defaults)
        for pattern in self._find_patterns(key):
            params |= self.overrides[pattern]
        return params

    def check_update(self, updated: DeviceParams, keys: Iterable[str], source: object) -> None:
        """Raise ValueError if `updated` changes an immutable parameter of one of these devices."""
        # Keys that match the same patterns have the same parameters.
        examples = {(self._find_patterns(key), updated._find_patterns(key)): key for key in keys}
        for key in examples.values():
            config = DetectorConfig(**self.resolve(key))
            config.resolve_changes(updated.resolve(key), f"device {key!r:.60} of {source}")

    def _find_patterns(self, key: str) -> tuple[str, ...]:
        matches = tuple(text for text, pattern in self._patterns.items() if pattern.fullmatch(key))
        return (*matches, key) if key in self.overrides else matches
