"""Delete a device and everything that it has learned. This also works while watch is running."""

import argparse
import logging
from pathlib import Path

from streamrrcf.gateway.control import Request, send_request

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="the value of --state")
    parser.add_argument("key", metavar="KEY", help='the device; "" for input without keys')


def run(args: argparse.Namespace) -> int:
    send_request(args.directory, Request("remove", args.key))
    logger.info("removed device %r", args.key)
    return 0
