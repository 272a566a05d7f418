"""The TOML file of `watch --config`: detector parameters for all devices, and by key or pattern."""

import tomllib
from pathlib import Path
from typing import Any

from streamrrcf.cli.detector_options import parse_value
from streamrrcf.pipeline.config import PARAMETERS


def read_config_file(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The parameters at the top level, and those of each table under `devices`."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        devices = document.pop("devices", {})
        if not (isinstance(devices, dict) and all(type(t) is dict for t in devices.values())):
            raise ValueError('each device needs its own table, such as [devices."plant/+/pump"]')
        return _parse_table(document, "at the top level"), {
            pattern: _parse_table(table, f"in [devices.{pattern!r}]")
            for pattern, table in devices.items()
        }
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _parse_table(table: dict[str, Any], location: str) -> dict[str, Any]:
    params = {}
    for text, value in table.items():
        name = text.replace("-", "_")
        if name not in PARAMETERS:
            raise ValueError(
                f"{text!r} {location} is not a detector parameter; expected a table such as "
                f'[devices."KEY"], or one of {", ".join(PARAMETERS)}'
            )
        # TOML has no null and no duration, so text is read as on the command line.
        value = parse_value(value) if isinstance(value, str) and name != "context" else value
        params[name] = PARAMETERS[name]["check"](f"{name} {location}", value)
    return params
