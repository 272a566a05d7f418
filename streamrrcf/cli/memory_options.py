"""The `--memory-budget` option."""

import argparse
import re

from streamrrcf.fleet.memory import MEMORY_BUDGET

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMG])i?B?", re.IGNORECASE)


def add_memory_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--memory-budget",
        type=_parse_size,
        default=MEMORY_BUDGET,
        metavar="SIZE",
        help="for the detectors of all keys; the rest are evicted to disk "
        f"(default: {MEMORY_BUDGET // 2**20}M)",
    )


def _parse_size(text: str) -> int:
    if not (match := _SIZE.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"expected a size such as 200M or 1.5G, got {text!r}")
    return int(float(match[1]) * 2 ** {"K": 10, "M": 20, "G": 30}[match[2].upper()])
