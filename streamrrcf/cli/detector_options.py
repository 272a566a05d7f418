"""The parameters of `DetectorConfig` as command-line options."""

import argparse
import contextlib
import re
from datetime import timedelta
from typing import Any

from streamrrcf.pipeline.config import PARAMETERS, DetectorConfig

_WORDS = {"none": None, "true": True, "false": False}
_CHANNEL_VALUE = re.compile(r"(.+?)=([^,=]*)(?:,|$)")
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|min|h|d)")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86_400}
_PREFIX = "detector_"


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    """Add one option for each of the detector's parameters."""
    group = parser.add_argument_group(
        "detector settings",
        "Where a setting can differ by channel, write CHANNEL=VALUE and repeat the option. "
        "A duration is a number of samples, or has a unit: 30s, 10min, 2h, 1d.",
    )
    for name, metadata in PARAMETERS.items():
        default = getattr(DetectorConfig, name)
        text = f"{metadata['help'].replace('`', '')} (default: {default})"
        options: dict[str, Any] = {"action": _StoreValue, "metavar": "VALUE"}
        if isinstance(default, bool):
            options = {"action": argparse.BooleanOptionalAction}
        elif name == "context":
            options = {"action": _StoreNames, "metavar": "CHANNELS"}
        group.add_argument(
            format_option(name),
            dest=_PREFIX + name,
            default=argparse.SUPPRESS,
            help=text.replace("%", "%%"),
            **options,
        )


def get_detector_params(args: argparse.Namespace) -> dict[str, Any]:
    """Return the parameters whose options were given, for `StreamRRCF(**params)`."""
    return {
        name.removeprefix(_PREFIX): value
        for name, value in vars(args).items()
        if name.startswith(_PREFIX)
    }


def format_option(name: str) -> str:
    return "--" + name.replace("_", "-")


class _StoreValue(argparse.Action):
    """Stores a value, or gathers CHANNEL=VALUE pairs in a dict. The detector checks them."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option_string: Any = None) -> None:
        by_channel = "=" in text
        previous = getattr(namespace, self.dest, {} if by_channel else None)
        if isinstance(previous, dict) != by_channel:
            raise argparse.ArgumentError(self, "give one value for all channels, or CHANNEL=VALUE")
        if not by_channel:
            setattr(namespace, self.dest, parse_value(text))
        elif _CHANNEL_VALUE.sub("", text):
            raise argparse.ArgumentError(self, f"expected CHANNEL=VALUE, not {text!r}")
        else:
            pairs = {
                name.strip(): parse_value(value) for name, value in _CHANNEL_VALUE.findall(text)
            }
            setattr(namespace, self.dest, {**(previous or {}), **pairs})


class _StoreNames(argparse.Action):
    """Gathers comma-separated channel names."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option_string: Any = None) -> None:
        names = [name for name in map(str.strip, text.split(",")) if name]
        names = [*(getattr(namespace, self.dest, None) or ()), *names]
        setattr(namespace, self.dest, None if text.lower() == "none" else names)


def parse_value(text: str) -> Any:
    for cls in (int, float):
        with contextlib.suppress(ValueError):
            return cls(text)
    if match := _DURATION.fullmatch(text.strip()):
        with contextlib.suppress(OverflowError):
            return timedelta(seconds=float(match[1]) * _UNIT_SECONDS[match[2]])
    return _WORDS.get(text.strip().lower(), text.strip())
