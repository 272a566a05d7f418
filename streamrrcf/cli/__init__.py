"""The command line. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from streamrrcf import __version__
lazy from streamrrcf.cli.console import log_compilation, log_to_stderr

logger = logging.getLogger(__name__)

COMMANDS = {
    "demo": "find the faults in a real water pipeline's flow, offline",
    "detect": "score a file and write its rows or its incidents as CSV",
    "evaluate": "compare the alarms on a file with its known faults",
    "watch": "score live samples from standard input or MQTT",
    "status": "list the devices of a state directory",
    "dismiss": "declare an incident of a device normal",
    "remove": "delete a device from a state directory",
}

# What a shell reports for a program that SIGINT or SIGPIPE ended.
_SIGINT_STATUS = 130
_SIGPIPE_STATUS = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status.

    Examples
    --------
    >>> main(["detect", "no-such-file.csv"])
    1
    """
    try:
        return _run_command(*_parse_arguments(sys.argv[1:] if argv is None else list(argv)))
    except KeyboardInterrupt:
        return _SIGINT_STATUS


def _run_command(command: ModuleType, args: argparse.Namespace) -> int:
    with log_to_stderr(), log_compilation():
        try:
            status: int = command.run(args)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes standard output again at exit, which would raise a second time.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _SIGPIPE_STATUS
        except (ValueError, OSError, ModuleNotFoundError) as error:
            logger.error("%s", _format_error(error))
            return 1
    return status


def _parse_arguments(argv: list[str]) -> tuple[ModuleType, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        prog="streamrrcf", description="Find anomalies in sensor data, one sample at a time."
    )
    parser.add_argument("--version", action="version", version=f"streamrrcf {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        # An abbreviation in a script would break when a new flag comes to share it.
        subparser = commands.add_parser(name, help=summary, allow_abbrev=False)
        if argv[:1] == [name]:  # import only the selected command
            command = importlib.import_module(f"{__name__}.{name}")
            subparser.description = command.__doc__
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    return command, args


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)
