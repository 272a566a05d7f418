"""Score live samples from standard input or from MQTT topics, with one detector per device, and
write each result at once as a line of JSON."""

import argparse
import contextlib
import dataclasses
import logging
import secrets
import sys
import threading
import time
from pathlib import Path

from streamrrcf.cli.broker_options import add_broker_options, read_login
from streamrrcf.cli.config_file import read_config_file
from streamrrcf.cli.detector_options import add_detector_options, get_detector_params
from streamrrcf.cli.input_options import add_input_options, get_input_options
from streamrrcf.cli.memory_options import add_memory_option
from streamrrcf.core.intervals import Intervals
from streamrrcf.core.validation import check_integer, check_number
from streamrrcf.fleet.fleet import MAX_DEVICE_CHANNELS
from streamrrcf.fleet.journaled import JournaledFleet
from streamrrcf.gateway.checkpointer import CHECKPOINT_INTERVAL_SECONDS, Checkpointer
from streamrrcf.gateway.control import ControlServer
from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.interfaces import Sink, Source
from streamrrcf.gateway.mqtt.connection import Connection
from streamrrcf.gateway.mqtt.publisher import Publisher
from streamrrcf.gateway.mqtt.subscription import Subscription, validate_filters
from streamrrcf.gateway.mqtt.topics import OutputTopics, is_status_topic
from streamrrcf.gateway.process import catch_stop_signals, log_in_background
from streamrrcf.gateway.scorer import OutputSelection, Scorer
from streamrrcf.gateway.service import Service
from streamrrcf.gateway.silence import SilenceMonitor
from streamrrcf.gateway.state import GatewayState
from streamrrcf.gateway.stdin_source import StreamSource
from streamrrcf.gateway.stdout_sink import StreamSink
from streamrrcf.io.intervals import read_interval_file
from streamrrcf.io.messages import MessageParser
from streamrrcf.io.stream_parser import StreamParser
from streamrrcf.samples.channels import MAX_KEYS
lazy from streamrrcf.gateway.metrics import GatewayCollector, serve_metrics

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    add = parser.add_argument_group("output").add_argument
    add("--alarms-only", action="store_true", help="write only alarms, with their explanation")
    add(
        "--incidents",
        action="store_true",
        help="instead of results, write a record when an incident opens and when it closes",
    )
    add("--metrics-port", type=int, metavar="PORT", help="serve Prometheus metrics at /metrics")
    add("--metrics-host", default="127.0.0.1", metavar="ADDRESS", help="default: 127.0.0.1")

    limits = parser.add_argument_group("state and limits")
    add = limits.add_argument
    add("--state", metavar="DIRECTORY", help="keep the journal and checkpoints here, and resume")
    add("--config", type=Path, metavar="FILE", help="TOML detector settings by key or pattern")
    add(
        "--checkpoint-interval",
        type=float,
        default=CHECKPOINT_INTERVAL_SECONDS,
        metavar="SECONDS",
        help="the longest time between checkpoints, which shorten the journal (default: 21600)",
    )
    add_memory_option(limits)
    for option, default, description in (
        ("--max-keys", MAX_KEYS, "the maximum number of devices"),
        ("--max-channels", MAX_DEVICE_CHANNELS, "the maximum number of channels of a device"),
        ("--jobs", 1, "processes that share the devices; -1 for one per core"),
    ):
        help_text = f"{description} (default: {default})"
        add(option, type=int, default=default, metavar="N", help=help_text)
    add_broker_options(parser)
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    counters = Counters()
    with contextlib.ExitStack() as stack:
        stop_event = stack.enter_context(catch_stop_signals())
        stack.enter_context(log_in_background(stop_event))
        service = _create_service(args, counters, stop_event, stack)
        if args.metrics_port is not None:
            collector = GatewayCollector(service, counters)
            stack.enter_context(serve_metrics(collector, args.metrics_host, args.metrics_port))
        try:
            service.run()
        finally:
            logger.info("%s", counters)
    if counters.rejected_count and not counters.scored_count:
        raise ValueError(f"all {counters.rejected_count:,} messages were rejected")
    return 0


def _create_service(
    args: argparse.Namespace,
    counters: Counters,
    stop_event: threading.Event,
    stack: contextlib.ExitStack,
) -> Service:
    # Every option is validated before the state directory is touched.
    interval = check_number("--checkpoint-interval", args.checkpoint_interval, 0)
    check_integer("--metrics-port", args.metrics_port or 0, 0, 65_535)
    options, login = get_input_options(args), read_login(args)
    parser = MessageParser(options) if args.topic else StreamParser(options)
    topics = OutputTopics(args.publish, args.status_topic) if args.publish else None
    is_own_topic = topics.contains if topics else is_status_topic
    validate_filters(args.topic or (), is_own_topic)
    maintenance = read_interval_file(args.maintenance, options) if args.maintenance else Intervals()

    fleet = stack.enter_context(_open_fleet(args))
    control = None
    if fleet.is_persistent:
        control = stack.enter_context(contextlib.closing(ControlServer(fleet.directory)))
    state = GatewayState(fleet)
    connection = None
    if login:
        client_id = login.client_id or _get_client_id(fleet, state)
        connection = Connection(dataclasses.replace(login, client_id=client_id))
        stack.callback(connection.disconnect, end_session=True)
    sink: Sink
    if connection and topics:
        sink = Publisher(connection, topics, state.outbox, counters)
    else:
        sink = StreamSink(sys.stdout.buffer, state.outbox)
    stack.callback(sink.close)
    source: Source
    if isinstance(parser, StreamParser):
        source = StreamSource(sys.stdin.fileno(), parser, counters)
        logger.info("reading standard input")
    else:
        assert connection
        source = Subscription(connection, args.topic, state.session, parser, is_own_topic, counters)
    selection = OutputSelection(
        results=not (args.alarms_only or args.incidents),
        alarms=args.alarms_only or not args.incidents,
        incidents=args.incidents,
    )
    return Service(
        fleet,
        state,
        source,
        sink,
        Scorer(fleet, counters, selection, maintenance),
        SilenceMonitor(fleet, state.arrivals, maintenance, time.time()),
        Checkpointer(fleet, state, counters, interval),
        control,
        connection,
        stop_event,
    )


def _open_fleet(args: argparse.Namespace) -> JournaledFleet:
    params, device_params = read_config_file(args.config) if args.config else ({}, None)
    fleet = JournaledFleet(
        args.state,
        memory_budget=args.memory_budget,
        max_keys=args.max_keys,
        max_channels=args.max_channels,
        n_jobs=args.jobs,
        device_params=device_params,
        **params | get_detector_params(args),
    )
    if len(fleet):
        logger.info("resuming %s device(s) from %s", f"{len(fleet):,}", args.state)
    return fleet


def _get_client_id(fleet: JournaledFleet, state: GatewayState) -> str:
    """The id under which the broker queues messages, the same in every run on this directory."""
    if not state.session.client_id:
        note = fleet.note if isinstance(fleet.note, dict) else {}  # format 1 stores the id there
        state.session.set_client_id(str(note.get("client_id", f"streamrrcf{secrets.token_hex(6)}")))
        if fleet.is_persistent:
            state.write_checkpoint()  # into the mirrored index, not only the journal
    return state.session.client_id
