"""Delivery of the outbox, and of the gateway's status, to MQTT topics."""

import logging
from collections import deque
from typing import Any

from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.mqtt.connection import Connection
from streamrrcf.gateway.mqtt.topics import OutputTopics
from streamrrcf.gateway.outbox import Outbox
from streamrrcf.gateway.records import OutputRecord, encode_record, get_record_key

logger = logging.getLogger(__name__)

_MAX_IN_FLIGHT = 100
# The fixed header, the topic's length, the packet id and the length of the properties.
_PUBLISH_OVERHEAD_BYTES = 10
# MQTT 3.1.1 reports an exceeded limit only by closing the connection. After this many connections
# that confirm no result, results are shortened to the size below.
_MAX_FAILED_CONNECTIONS = 3
_FALLBACK_PACKET_BYTES = 512
_TOPIC_DENIAL_REASONS = "Not authorized", "Topic name invalid"


class Publisher:
    """A sink that publishes each record until the broker has confirmed it."""

    def __init__(
        self, connection: Connection, topics: OutputTopics, outbox: Outbox, counters: Counters
    ) -> None:
        self._connection = connection
        self._topics = topics
        self._outbox = outbox
        self._counters = counters
        self._in_flight: deque[int] = deque()  # the packet ids of the outbox's first records
        self._replies: dict[int, str] = {}  # by packet id: the reason for a denial, or ""
        self._status_packet_id = 0
        self._failed_connection_count = 0
        self._local_id = 0  # negative ids stand for records that were too large to send
        connection.connect_callbacks.append(self._handle_connect)
        if topics.status:
            connection.will = topics.status, b"offline"

    def send(self) -> None:
        connection = self._connection
        if self._in_flight:
            connection.poll(0)
        self._collect_replies()
        # One slot is reserved for the status message.
        window = max(min(_MAX_IN_FLIGHT, connection.limits.receive_maximum - 1), 1)
        if self._status_packet_id and connection.limits.receive_maximum == 1:
            return
        for record in self._outbox.get_records(len(self._in_flight), window):
            if not connection.is_connected:
                break
            self._in_flight.append(self._publish_record(record))

    def wait(self, timeout: float) -> None:
        self._connection.poll(0 if self._replies else timeout)

    def close(self) -> None:
        # An orderly disconnection discards the will.
        if self._topics.status and self._connection.is_connected:
            self._publish_status(b"offline", qos=0)

    def _publish_record(self, record: OutputRecord) -> int:
        limits = self._connection.limits
        topic = self._topics.get_result_topic(get_record_key(record))
        overhead = len(topic.encode()) + _PUBLISH_OVERHEAD_BYTES
        max_bytes = limits.max_packet_bytes
        if self._failed_connection_count >= _MAX_FAILED_CONNECTIONS:
            max_bytes = min(max_bytes, _FALLBACK_PACKET_BYTES)
        payload = encode_record(record, max_bytes - overhead)
        if overhead + len(payload) > limits.max_packet_bytes:
            self._local_id -= 1
            self._replies[self._local_id] = (
                f"{overhead + len(payload):,} bytes exceed its maximum packet size of "
                f"{limits.max_packet_bytes:,}"
            )
            return self._local_id
        packet_id: int = self._connection.client.publish(topic, payload, limits.max_qos).mid
        return packet_id

    def _collect_replies(self) -> None:
        delivered_count = 0
        while self._in_flight and self._in_flight[0] in self._replies:
            if reason := self._replies.pop(self._in_flight.popleft()):
                self._outbox.mark_delivered(delivered_count)
                delivered_count = 0
                self._handle_denial(reason)
            else:
                delivered_count += 1
        self._outbox.mark_delivered(delivered_count)

    def _handle_denial(self, reason: str) -> None:
        (record,) = self._outbox.get_records(0, 1)
        topic = self._topics.get_result_topic(get_record_key(record))
        message = f"the broker rejected a result for {topic!r:.200}: {reason}"
        if not self._topics.is_per_key and reason in _TOPIC_DENIAL_REASONS:
            raise ConnectionError(message)  # no result can be delivered
        self._outbox.defer_first()  # one device's result must not block the others
        self._counters.record_denial(topic, message)

    def _publish_status(self, payload: bytes, qos: int) -> int:
        retain = self._connection.limits.supports_retain
        packet_id: int = self._connection.client.publish(
            self._topics.status, payload, qos, retain
        ).mid
        return packet_id

    def _handle_connect(self, session_present: bool) -> None:
        connection = self._connection
        connection.client.on_publish = self._handle_puback
        if self._in_flight and not connection.is_v5:
            self._failed_connection_count += 1
        # The records that were in flight are still in the outbox, and are sent again.
        self._in_flight.clear()
        self._replies.clear()
        if self._topics.status:
            qos = connection.limits.max_qos if connection.is_v5 else 0
            self._status_packet_id = self._publish_status(b"online", qos)

    def _handle_puback(self, client: Any, _: Any, packet_id: int, reason: Any, *rest: Any) -> None:
        self._connection.packet_count += 1
        if packet_id != self._status_packet_id:
            self._replies[packet_id] = str(reason) if reason.is_failure else ""
            self._failed_connection_count = 0
            return
        self._status_packet_id = 0
        if reason.is_failure:
            logger.warning("the broker rejected --status-topic %r: %s", self._topics.status, reason)
