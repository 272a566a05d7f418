"""A connection to an MQTT broker that reconnects. Network I/O happens only in its method calls."""

import contextlib
import logging
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from streamrrcf._optional import import_extra

logger = logging.getLogger(__name__)

RECEIVE_MAXIMUM = 1000

_KEEPALIVE_SECONDS = 30
_CONNECT_TIMEOUT_SECONDS = 3.0
_DISCONNECT_TIMEOUT_SECONDS = 2.0
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 10.0
# A shorter connection does not reset the backoff.
_STABLE_CONNECTION_SECONDS = 30.0
_SESSION_EXPIRY_SECONDS = {True: 7 * 24 * 3600, False: 3600}  # by `Login.is_resumable`
# The broker drops a larger packet silently, so this is well above the limit on messages.
_MAX_PACKET_BYTES = 2**24
_MAX_PACKETS_PER_POLL = 500
_FATAL_LOGIN_REASONS = (
    "Bad user name or password",
    "Not authorized",
    "Unsupported protocol version",
)


@dataclass(frozen=True)
class Login:
    """The broker's address and the credentials. `is_resumable`: later runs use this client id."""

    host: str
    port: int
    client_id: str
    is_resumable: bool
    version: str = "5"
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)


@dataclass
class BrokerLimits:
    """What the broker announced in CONNACK. MQTT 3.1.1 announces nothing."""

    max_qos: int = 1
    max_packet_bytes: int = 2**28
    receive_maximum: int = 65_535
    supports_retain: bool = True
    supports_subscription_ids: bool = False


class Connection:
    """A persistent session. A rejected first login raises; any other failure is retried.

    Attributes
    ----------
    client
        The paho client. Each attempt has a new one, so that paho resends nothing by itself.
    attempt_count
        Identifies the current network connection.
    connect_callbacks
        Called after each login with `session_present`. They register their paho callbacks.
    will
        The topic and payload of the last will.
    last_packet_time
        When the broker last showed that it was reachable, by `time.time`.
    """

    def __init__(self, login: Login) -> None:
        self.paho = import_extra("paho.mqtt.client", "mqtt")
        self.login = login
        self.is_v5 = login.version == "5"
        self.client: Any = None
        self.limits = BrokerLimits()
        self.attempt_count = self.packet_count = self._failed_login_count = 0
        self.connect_callbacks: list[Callable[[bool], None]] = []
        self.will: tuple[str, bytes] | None = None
        self.last_packet_time = 0.0
        self._name = f"the broker at {login.host}:{login.port}"
        self._has_connected = self._is_closing = False
        self._login_time: float | None = None
        self._rejection = self._last_warning = ""
        self._retry_time, self._retry_delay = 0.0, _MIN_RETRY_SECONDS
        self._is_unreachable = False
        self._probe_id: int | None = None

    @property
    def is_open(self) -> bool:
        return self.client is not None and self.client.socket() is not None

    @property
    def is_connected(self) -> bool:
        return self.is_open and self.client.is_connected()

    def poll(self, timeout: float) -> None:
        """Exchange the packets that are ready, waiting up to `timeout`; or reconnect if due."""
        if self.is_open:
            first_count = packet_count = self.packet_count
            self.client.loop(timeout)
            # `loop` reads one packet per `select`, so drain the socket without it.
            while packet_count < self.packet_count < first_count + _MAX_PACKETS_PER_POLL:
                packet_count = self.packet_count
                self.client.loop_read()
            if self.packet_count > first_count:
                self.last_packet_time = time.time()
        elif time.monotonic() < self._retry_time:
            time.sleep(timeout)
        else:
            self._connect()

    def send_probe(self) -> None:
        """Send a request without effect, whose reply advances `last_packet_time`."""
        if self.is_connected and self._probe_id is None:
            _, self._probe_id = self.client.unsubscribe(
                f"streamrrcf/{self.login.client_id.encode().hex()}"
            )

    def wait_for_round_trip(self) -> bool:
        """Block until the broker has read everything sent so far. Returns False on timeout."""
        self._probe_id = None
        self.send_probe()
        deadline = time.monotonic() + _DISCONNECT_TIMEOUT_SECONDS
        while self.is_connected and self._probe_id is not None and time.monotonic() < deadline:
            self.poll(0.05)
        return self.is_connected and self._probe_id is None

    def disconnect(self, end_session: bool) -> None:
        """Disconnect without triggering the will. A later `poll` reconnects."""
        # Closing with unread input resets the connection, which could discard the last PUBACKs.
        self.wait_for_round_trip()
        self._is_closing = True
        if self.is_open:
            expires = end_session and self.is_v5 and not self.login.is_resumable
            properties = self.create_properties("DISCONNECT", SessionExpiryInterval=0)
            self.client.disconnect(properties=properties if expires else None)
            with contextlib.suppress(OSError):
                self.client.loop(0.05)

    def create_properties(self, packet_type: str, **values: Any) -> Any:
        properties = self.paho.Properties(getattr(self.paho.PacketTypes, packet_type))
        for name, value in values.items():
            setattr(properties, name, value)
        return properties

    def _connect(self) -> None:
        self.attempt_count += 1
        if not self.is_v5:
            # A broker without retained messages just closes a login that has a retained will.
            self.limits.supports_retain = self._failed_login_count % 3 != 2
        self._is_closing, self._rejection = False, ""
        self._login_time = self._probe_id = None
        self.client = self._create_client()
        session = {}
        if self.is_v5:
            properties = self.create_properties(
                "CONNECT",
                SessionExpiryInterval=_SESSION_EXPIRY_SECONDS[self.login.is_resumable],
                ReceiveMaximum=RECEIVE_MAXIMUM,
                MaximumPacketSize=_MAX_PACKET_BYTES,
            )
            session = {"clean_start": False, "properties": properties}
        try:
            self.client.connect(self.login.host, self.login.port, _KEEPALIVE_SECONDS, **session)
        except OSError as error:
            if isinstance(error, ssl.SSLCertVerificationError) and not self._has_connected:
                raise ConnectionError(f"cannot trust {self._name}: {error}") from error
            self._is_unreachable = True
            self._schedule_retry(f"cannot reach {self._name}: {error}")

    def _create_client(self) -> Any:
        paho, login = self.paho, self.login
        client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            login.client_id,
            clean_session=None if self.is_v5 else False,
            protocol=paho.MQTTv5 if self.is_v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = _CONNECT_TIMEOUT_SECONDS
        client.max_inflight_messages = 0  # unlimited: the publisher applies the broker's limit
        client.on_connect = self._handle_connack
        client.on_disconnect = self._handle_disconnect
        client.on_unsubscribe = self._handle_unsuback
        client.on_socket_open = lambda _client, _data, opened_socket: opened_socket.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        if login.tls:
            client.tls_set_context(login.tls)
        if login.username is not None:
            client.username_pw_set(login.username, login.password)
        if self.will:
            # QoS 0, because a broker rejects a login whose will exceeds its maximum QoS.
            client.will_set(*self.will, qos=0, retain=self.limits.supports_retain)
        return client

    def _handle_connack(self, client: Any, _: Any, flags: Any, reason: Any, values: Any) -> None:
        if reason.is_failure:
            advice = "; see --mqtt-version" if "protocol" in str(reason) else ""
            self._rejection = f"{self._name} rejected the login: {reason}{advice}"
            if str(reason) in _FATAL_LOGIN_REASONS and not self._has_connected:
                raise ConnectionRefusedError(self._rejection)
            if str(reason) == "Retain not supported":
                self.limits.supports_retain = False
            return
        if self.is_v5:
            self.limits = BrokerLimits(
                getattr(values, "MaximumQoS", 1),
                getattr(values, "MaximumPacketSize", BrokerLimits.max_packet_bytes),
                getattr(values, "ReceiveMaximum", BrokerLimits.receive_maximum),
                bool(getattr(values, "RetainAvailable", True)),
                bool(getattr(values, "SubscriptionIdentifierAvailable", True)),
            )
        self._failed_login_count = 0
        logger.info("connected to %s", self._name)
        if self._is_unreachable:
            self._retry_delay = _MIN_RETRY_SECONDS
        self._has_connected, self._is_unreachable, self._last_warning = True, False, ""
        self._login_time, self.last_packet_time = time.monotonic(), time.time()
        for callback in self.connect_callbacks:
            callback(flags.session_present)

    def _handle_unsuback(self, client: Any, _: Any, packet_id: int, *details: Any) -> None:
        self.packet_count += 1
        if packet_id == self._probe_id:
            self._probe_id = None

    def _handle_disconnect(self, client: Any, _: Any, flags: Any, reason: Any, *rest: Any) -> None:
        if self._is_closing:
            return
        self._is_closing = True  # paho can report one disconnection twice
        if self._login_time is None:
            self._failed_login_count += 1
            self._schedule_retry(
                self._rejection
                or f"{self._name} closed the connection before the login; check the port and TLS"
            )
            return
        is_stable = time.monotonic() - self._login_time >= _STABLE_CONNECTION_SECONDS
        if is_stable:
            self._retry_delay = _MIN_RETRY_SECONDS
        cause = "the connection was closed" if str(reason) == "Unspecified error" else str(reason)
        if self._retry_delay > _MIN_RETRY_SECONDS:
            cause += (
                f" again; another client may be using the client id {self.login.client_id!r}, "
                "or a result may exceed the broker's maximum QoS or packet size"
            )
        self._schedule_retry(f"lost {self._name}: {cause}")

    def _schedule_retry(self, warning: str) -> None:
        if warning != self._last_warning:
            logger.warning("%s; retrying in %g s", warning, self._retry_delay)
        self._last_warning = warning
        self._retry_time = time.monotonic() + self._retry_delay
        self._retry_delay = min(2 * self._retry_delay, _MAX_RETRY_SECONDS)
