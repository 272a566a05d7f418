"""List the devices of a state directory, with their sample count, last time, readiness and open
incidents. This also works while watch is running."""

import argparse
import json
from datetime import UTC, datetime
from pathlib import Path

from streamrrcf.cli.console import escape_control_characters
from streamrrcf.core.times import MIN_UNIX_TIME
from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.gateway.control import Request, send_request

_HEADER = "key", "samples", "last time", "ready", "open incidents"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="the value of --state")
    parser.add_argument("--json", action="store_true", help="write one JSON object per device")


def run(args: argparse.Namespace) -> int:
    reply = send_request(args.directory, Request("status"))
    statuses = {key: DeviceStatus.from_json(text) for key, text in reply.items()}
    if args.json:
        for key, status in statuses.items():
            incidents = [incident._asdict() for incident in status.open_incidents]
            print(json.dumps({"key": key, **status._asdict(), "open_incidents": incidents}))
        return 0
    rows = [_HEADER, *(_format_row(key, status) for key, status in statuses.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
    return 0


def _format_row(key: str, status: DeviceStatus) -> tuple[str, ...]:
    incidents = ", ".join(
        f"{incident.id}: {incident.channel} {incident.kind}" for incident in status.open_incidents
    )
    return (
        escape_control_characters(key or '""'),
        str(status.sample_count),
        _format_time(status.last_time),
        "yes" if status.is_ready else "no",
        escape_control_characters(incidents or "-"),
    )


def _format_time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds <= MIN_UNIX_TIME:
        return f"{seconds:.15g}"
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
