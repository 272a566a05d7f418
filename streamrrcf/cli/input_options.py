"""The options that control parsing, shared by `detect`, `watch` and `evaluate`."""

import argparse
import dataclasses
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamrrcf.cli.detector_options import format_option, get_detector_params
from streamrrcf.io.options import InputOptions

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group(
        "columns",
        "Names match in any letter case. Separate them with commas, or repeat the option.",
    ).add_argument
    for option, help_text in {
        "--columns": "score only these (default: all numbers except times, ids and labels)",
        "--exclude": "do not score these",
        "--keep": "copy these to the output of detect; they are scored only with --columns",
        "--time-column": "the time, a date and a time of day, or year to second",
        "--tag-column": "in a long table, the name of each row's series (default: inferred)",
    }.items():
        add_argument(option, action="append", default=[], metavar="NAMES", help=help_text)
    for option, help_text in {
        "--key-column": "one detector for each value of this column (MQTT default: the topic)",
        "--value-column": "in a long table, the value (default: inferred)",
        "--quality-column": "a bad quality in this column makes the row's values missing",
    }.items():
        add_argument(option, metavar="NAME", help=help_text)
    add_argument(
        "--join-tags",
        action="store_true",
        help="make the tags of a long table the channels of one detector, joined by time",
    )
    add_argument(
        "--maintenance",
        type=Path,
        metavar="FILE",
        help="CSV of start, end and an optional key: samples in these intervals are not learned "
        "and open no incident",
    )

    add_argument = parser.add_argument_group(
        "input format", "Needed only where a message asks for them. Lines count from 1."
    ).add_argument
    add_argument(
        "--format",
        choices=["auto", "csv", "jsonl"],
        default="auto",
        help="jsonl also covers line protocol (default: auto)",
    )
    add_argument("--sheet", metavar="NAME", help="of a workbook (default: the longest)")
    add_argument("--encoding", type=_parse_encoding, default="utf-8", help="default: utf-8")
    add_argument(
        "--delimiter",
        type=_parse_delimiter,
        metavar="CHARACTER",
        help="one character, tab or space",
    )
    add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add_argument("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/03")
    for option, help_text in {
        "--header-line": "the line of column names; 0 if there is none",
        "--first-line": "the first data line",
        "--last-line": "the last data line",
    }.items():
        add_argument(option, type=_parse_line_number, metavar="N", help=help_text)
    for option, help_text in {
        "--missing": "a cell that means a missing value, such as -9999; may be repeated",
        "--good-quality": "a quality code that means good; may be repeated (default: inferred)",
    }.items():
        add_argument(option, action="append", default=[], metavar="TEXT", help=help_text)
    add_argument(
        "--lenient",
        action="store_true",
        help="count malformed numbers, and the absent cells of a short row, as missing values",
    )


def get_input_options(args: argparse.Namespace) -> InputOptions:
    names = {field.name for field in dataclasses.fields(InputOptions)}
    values = {name: value for name, value in vars(args).items() if name in names}
    return InputOptions(**values, channel_references=_list_channels(get_detector_params(args)))


def _list_channels(detector_params: Mapping[str, Any]) -> list[tuple[str, str]]:
    """List the option and the name of each channel that a detector parameter refers to."""
    return [
        (format_option(parameter), channel)
        for parameter, value in detector_params.items()
        if isinstance(value, Mapping | list | tuple)
        for channel in value
        if isinstance(channel, str) and not channel.isdecimal()
    ]


def _parse_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    return name


def _parse_delimiter(text: str) -> str:
    character = _DELIMITER_NAMES.get(text.lower(), text)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one ASCII character or tab, got {text!r}")
    return character


def _parse_line_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a line number, got {text!r}")
    return int(text)
