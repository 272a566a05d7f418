"""Declare an incident normal, so that similar excursions of that device no longer alarm. This also
works while watch is running."""

import argparse
import logging
from pathlib import Path

from streamrrcf.gateway.control import Request, send_request

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="the value of --state")
    parser.add_argument("key", metavar="KEY", help='the device; "" for input without keys')
    parser.add_argument("id", type=int, metavar="ID", help="the id of the incident or its alarm")


def run(args: argparse.Namespace) -> int:
    send_request(args.directory, Request("dismiss", args.key, args.id))
    logger.info("dismissed incident %d of device %r", args.id, args.key)
    return 0
