"""The durable part of an MQTT session: its client id, subscriptions and recent deliveries."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from streamrrcf.gateway.durable import Change, DurableState

# More than can be unacknowledged, and far fewer than the 65,535 packet ids.
_MAX_RECENT_DELIVERIES = 12_000
# After a broker reuses a packet id early, this many deliveries are not deduplicated.
_ID_REUSE_WINDOW = 1000


class SessionState(DurableState):
    """Survives restarts through the journal.

    Attributes
    ----------
    client_id
        The generated client id, for runs without --client-id.
    filters
        Every filter that the broker may have for this session.
    confirmed_address
        The broker and client id for which exactly `filters` are known to be subscribed, or "".
    """

    def __init__(self) -> None:
        super().__init__()
        self.client_id = self.confirmed_address = ""
        self.filters: list[str] = []
        self._recent_digests: OrderedDict[int, int] = OrderedDict()
        self._id_reuse_countdown = 0
        self._last_digest = 0
        self._last_subscription_ids: set[int] = set()

    def set_client_id(self, client_id: str) -> None:
        self.record_change("client_id", client_id)

    def set_filters(self, filters: Sequence[str], confirmed_address: str) -> None:
        if (list(filters), confirmed_address) != (self.filters, self.confirmed_address):
            self.record_change("filters", list(filters), confirmed_address)

    def clear_deliveries(self) -> None:
        self.record_change("recent", [], 0, 0, [])

    def register_delivery(
        self, packet_id: int, digest: int, is_dup: bool, subscription_id: int
    ) -> bool:
        """Whether the message is new: neither a redelivery nor another subscription's copy.

        `packet_id` is 0 for QoS 0, and `digest` is a checksum of the topic and the payload.
        """
        # With a broker that reuses packet ids, a new but equal reading could look like a repeat.
        if (
            is_dup
            and not self._id_reuse_countdown
            and self._recent_digests.get(packet_id) == digest
        ):
            return False
        is_copy = digest == self._last_digest and subscription_id not in self._last_subscription_ids
        self.record_change("delivery", packet_id, digest, subscription_id)
        return not is_copy

    def get_snapshot(self) -> list[Change]:
        recent = list(self._recent_digests.items())
        last_delivery = self._last_digest, list(self._last_subscription_ids)
        return [
            ("client_id", self.client_id),
            ("filters", self.filters, self.confirmed_address),
            ("recent", recent, self._id_reuse_countdown, *last_delivery),
        ]

    def apply_change(self, name: str, *values: Any) -> None:
        match name:
            case "delivery":
                self._add_delivery(*values)
            case "client_id":
                (self.client_id,) = values
            case "filters":
                self.filters, self.confirmed_address = values
            case "recent":
                recent, self._id_reuse_countdown, self._last_digest, subscription_ids = values
                self._recent_digests = OrderedDict(recent)
                self._last_subscription_ids = set(subscription_ids)

    def _add_delivery(self, packet_id: int, digest: int, subscription_id: int) -> None:
        if digest != self._last_digest or subscription_id in self._last_subscription_ids:
            self._last_digest, self._last_subscription_ids = digest, set()
        self._last_subscription_ids.add(subscription_id)
        if not packet_id:
            return
        if self._recent_digests.pop(packet_id, None) is not None:
            self._id_reuse_countdown = _ID_REUSE_WINDOW
        elif self._id_reuse_countdown:
            self._id_reuse_countdown -= 1
        self._recent_digests[packet_id] = digest
        if len(self._recent_digests) > _MAX_RECENT_DELIVERIES:
            self._recent_digests.popitem(last=False)
