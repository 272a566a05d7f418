"""Prometheus metrics. No label depends on the input, so the number of series is bounded."""

import contextlib
import logging
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamrrcf.core.results import INCIDENT_KINDS
from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.service import Service

logger = logging.getLogger(__name__)


class GatewayCollector(Collector):
    """Runs in the server's thread, so it reads only counters and takes no lock."""

    def __init__(self, service: Service, counters: Counters) -> None:
        self._service = service
        self._counters = counters

    def collect(self) -> Iterator[Metric]:
        service, counters, outbox = self._service, self._counters, self._service.state.outbox
        for name, description, count in (
            ("messages_scored", "Samples scored.", counters.scored_count),
            ("messages_rejected", "Invalid messages.", counters.rejected_count),
            ("alarms", "Alarms raised.", counters.alarm_count),
            ("results_denied", "Results that the broker denied.", counters.denied_count),
        ):
            yield CounterMetricFamily(f"streamrrcf_{name}", description, count)
        incidents = CounterMetricFamily(
            "streamrrcf_incidents", "Incidents opened.", labels=["kind"]
        )
        for kind in INCIDENT_KINDS:
            incidents.add_metric([kind], counters.incident_counts[kind])
        yield incidents
        checkpoint_age = time.monotonic() - service.checkpointer.last_checkpoint_time
        is_connected = bool(service.connection and service.connection.is_connected)
        for name, description, value in (
            ("devices", "Devices in the fleet.", len(service.fleet)),
            ("backlog_messages", "Messages received, not scored.", service.source.backlog_count),
            ("backlog_results", "Results not delivered.", len(outbox) + len(outbox.deferred)),
            ("journal_bytes", "Journal since the checkpoint.", service.fleet.get_journal_bytes()),
            ("checkpoint_age_seconds", "Time since the checkpoint or the start.", checkpoint_age),
            ("broker_connected", "1 while connected to the broker.", is_connected),
            ("input_paused", "1 while a fault stops the input.", service.silence.is_down),
        ):
            yield GaugeMetricFamily(f"streamrrcf_{name}", description, value)


@contextlib.contextmanager
def serve_metrics(collector: GatewayCollector, host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise OSError(f"cannot serve metrics on {host}:{port}: {error}") from error
    logger.info("serving metrics at http://%s:%d/metrics", host, server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
