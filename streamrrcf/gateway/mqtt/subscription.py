"""Messages from MQTT topics. The broker retains each until it is acknowledged."""

import logging
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from streamrrcf.fleet.device_params import compile_topic_filter, is_topic_filter
from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.interfaces import Batch
from streamrrcf.gateway.mqtt.connection import Connection
from streamrrcf.gateway.mqtt.session import SessionState
from streamrrcf.gateway.mqtt.topic_filters import merge_overlapping_filters, strip_share_prefix
from streamrrcf.io.messages import MessageParser
from streamrrcf.io.options import MAX_MESSAGE_BYTES

logger = logging.getLogger(__name__)

_MAX_BATCH_MESSAGES = 500
_MAX_BATCH_BYTES = 2**19
# Some brokers ignore the Receive Maximum, and send their whole backlog.
_MAX_INBOX_MESSAGES = 10_000
_MAX_INBOX_BYTES = 2**25
_MAX_SUBSCRIPTION_ID = 2**28 - 1
_DO_NOT_SEND_RETAINED = 2


class _Delivery(NamedTuple):
    connection_number: int
    session_number: int
    packet_id: int  # 0 for QoS 0
    is_dup: bool
    subscription_id: int
    topic: str
    payload: bytes | None  # None if the message is only to be acknowledged


class Subscription:
    """A source of parsed MQTT messages, each of which is delivered once."""

    def __init__(
        self,
        connection: Connection,
        filters: Sequence[str],
        session: SessionState,
        parser: MessageParser,
        is_own_topic: Callable[[str], bool],
        counters: Counters,
    ) -> None:
        self._requested_filters = list(dict.fromkeys(filters))
        self._connection = connection
        self._session = session
        self._parser = parser
        self._is_own_topic = is_own_topic
        self._counters = counters
        login = connection.login
        self._address = f"{login.client_id}@{login.host}:{login.port}/{login.version}"
        self._is_confirmed = session.confirmed_address == self._address
        self._previous_filters = list(session.filters)
        self._filters: list[str] = []
        self._is_unrequested: Callable[[str], bool] = lambda topic: False
        self._pending_subscriptions: dict[int, str] = {}
        self._inbox: deque[_Delivery] = deque()
        self._inbox_bytes = 0
        self._unacknowledged: list[_Delivery] = []
        self._session_number = self._registered_session_number = 0
        self._is_stopped = self._has_overflowed = False
        # Journaled before connecting, so that a crash cannot leave an unrecorded subscription.
        self._select_filters(supports_subscription_ids=connection.is_v5)
        self._is_confirmed &= self._filters == self._previous_filters
        session.set_filters(list(dict.fromkeys(session.filters + self._filters)), "")
        connection.connect_callbacks.append(self._subscribe)

    @property
    def backlog_count(self) -> int:
        return len(self._inbox)

    @property
    def is_receiving(self) -> bool:
        return self._connection.is_connected

    def confirm_liveness(self, since: float) -> bool:
        if self._connection.last_packet_time < since:
            self._connection.send_probe()
            return False
        return True

    def receive(self, timeout: float) -> Batch | None:
        if not self._inbox:
            if self._is_stopped:
                return None
            if self._has_overflowed and not self._unacknowledged:
                # On a new connection the broker resends the messages that were not stored.
                self._connection.disconnect(end_session=False)
                self._has_overflowed = False
            self._connection.poll(timeout)
            if not self._connection.is_open:
                # The next login may create an empty session, and a crash may follow it.
                self._session.set_filters(self._session.filters, "")
        batch, batch_bytes, message_count = Batch([], []), 0, 0
        while (
            self._inbox and message_count < _MAX_BATCH_MESSAGES and batch_bytes < _MAX_BATCH_BYTES
        ):
            delivery = self._inbox.popleft()
            message_count += 1
            if delivery.packet_id:
                self._unacknowledged.append(delivery)
            if delivery.payload is not None:
                batch_bytes += len(delivery.topic) + len(delivery.payload)
                self._parse_delivery(delivery, delivery.payload, batch)
        self._inbox_bytes -= batch_bytes
        return batch._replace(message_count=message_count)

    def acknowledge(self) -> None:
        connection = self._connection
        for delivery in self._unacknowledged:
            if delivery.connection_number == connection.attempt_count and connection.is_open:
                connection.client.ack(delivery.packet_id, 1)
        self._unacknowledged = []

    def stop(self) -> None:
        self._is_stopped = True

    def _parse_delivery(self, delivery: _Delivery, payload: bytes, batch: Batch) -> None:
        if delivery.session_number != self._registered_session_number:
            self._registered_session_number = delivery.session_number
            self._session.clear_deliveries()
        topic = delivery.topic
        digest = int.from_bytes(blake2b(f"{topic}\0".encode() + payload, digest_size=8).digest())
        if self._session.register_delivery(
            delivery.packet_id, digest, delivery.is_dup, delivery.subscription_id
        ):
            try:
                samples = self._parser.parse(topic, payload)
            except ValueError as error:
                self._counters.record_rejection(topic, error)
            else:
                batch.samples.extend(samples)
                batch.origins.extend([topic] * len(samples))

    def _select_filters(self, supports_subscription_ids: bool) -> None:
        """Without subscription ids, copies from overlapping filters look like new messages."""
        self._filters = requested = self._requested_filters
        if supports_subscription_ids:
            return
        self._filters = merge_overlapping_filters(requested)
        if covers := [
            compile_topic_filter(text) for text in self._filters if text not in requested
        ]:
            previous = [text for text in self._previous_filters if text not in self._filters]
            accepted = [compile_topic_filter(strip_share_prefix(t)) for t in requested + previous]
            self._is_unrequested = lambda topic: (
                any(pattern.fullmatch(topic) for pattern in covers)
                and not any(pattern.fullmatch(topic) for pattern in accepted)
            )

    def _subscribe(self, session_present: bool) -> None:
        connection, client = self._connection, self._connection.client
        client.on_subscribe = self._handle_suback
        client.on_message = self._handle_message
        self._pending_subscriptions, self._has_overflowed = {}, False
        if not session_present:
            if self._is_confirmed:
                logger.warning(
                    "the broker has no session for client_id=%r; messages queued for it were lost",
                    connection.login.client_id,
                )
            self._session_number += 1
            self._is_confirmed = False
        self._select_filters(connection.limits.supports_subscription_ids)
        # Under MQTT 3.1.1, every SUBSCRIBE makes the broker queue all retained messages again.
        if self._is_confirmed and not connection.is_v5:
            self._confirm_filters()
            logger.info("still subscribed to %s", ", ".join(self._filters))
            return
        for text in self._filters:
            _, packet_id = client.subscribe(text, **self._create_subscribe_options(text))
            self._pending_subscriptions[packet_id] = text
        # After subscribing, so that no message falls between an old filter and a new one.
        for text in self._session.filters:
            if text not in self._filters:
                client.unsubscribe(text)
                logger.info("unsubscribed from %s", text)
        if set(self._session.filters) - set(self._filters):
            # The SUBACK of this repeated request shows that the broker has read the UNSUBSCRIBEs.
            text = self._filters[0]
            _, packet_id = client.subscribe(text, **self._create_subscribe_options(text))
            self._pending_subscriptions[packet_id] = text

    def _confirm_filters(self) -> None:
        self._is_confirmed = True
        # Under MQTT 3.1.1 only a SUBACK shows a maximum QoS of 0, so the next run needs one too.
        address = self._address if self._connection.limits.max_qos else ""
        self._session.set_filters(self._filters, address)

    def _create_subscribe_options(self, text: str) -> dict[str, Any]:
        connection = self._connection
        if not connection.is_v5:
            return {"qos": 1}
        options = connection.paho.SubscribeOptions(qos=1, retainHandling=_DO_NOT_SEND_RETAINED)
        if not connection.limits.supports_subscription_ids:
            return {"options": options}
        identifier = zlib.crc32(text.encode()) % _MAX_SUBSCRIPTION_ID + 1
        properties = connection.create_properties("SUBSCRIBE", SubscriptionIdentifier=identifier)
        return {"options": options, "properties": properties}

    def _handle_suback(self, client: Any, _: Any, packet_id: int, reasons: Any, *rest: Any) -> None:
        text = self._pending_subscriptions.pop(packet_id)
        if reasons[0].is_failure:
            raise ConnectionRefusedError(f"the broker rejected --topic {text!r}: {reasons[0]}")
        if not reasons[0].value:
            self._connection.limits.max_qos = 0
            logger.warning("the broker grants only QoS 0 for %s, so messages can be lost", text)
        if not self._pending_subscriptions:
            self._confirm_filters()
            logger.info("subscribed to %s", ", ".join(self._filters))

    def _handle_message(self, client: Any, _: Any, message: Any) -> None:
        connection = self._connection
        connection.packet_count += 1
        if self._is_stopped:
            return
        is_full = len(self._inbox) >= _MAX_INBOX_MESSAGES or self._inbox_bytes >= _MAX_INBOX_BYTES
        if message.qos and (is_full or self._has_overflowed):
            self._has_overflowed = True
            return
        topic, payload = message.topic, None
        # A retained message predates the subscription.
        if not (message.retain or self._is_own_topic(topic) or self._is_unrequested(topic)):
            if is_full:
                self._counters.record_rejection(topic, "QoS 0 message dropped: the inbox is full")
                return
            payload = message.payload[: MAX_MESSAGE_BYTES + 1]  # enough for it to be rejected
            self._inbox_bytes += len(topic) + len(payload)
        elif not message.qos:
            return
        subscription_id = min(getattr(message.properties, "SubscriptionIdentifier", (0,)))
        numbers = connection.attempt_count, self._session_number, message.mid if message.qos else 0
        self._inbox.append(_Delivery(*numbers, message.dup, subscription_id, topic, payload))


def validate_filters(filters: Sequence[str], is_own_topic: Callable[[str], bool]) -> None:
    for text in filters:
        if not is_topic_filter(text):
            raise ValueError(f"in --topic {text!r}, + must be a whole level and # the last")
        if is_own_topic(text):
            raise ValueError(f"--topic {text!r} matches only this program's own results")
