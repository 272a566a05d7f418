"""When to sync the journal and acknowledge a group of messages."""

import math

MAX_DELAY_SECONDS = 0.5
_BURST_SECONDS = 0.1
# Below the smallest default window of common brokers: mosquitto allows 20 in flight.
_DEFAULT_BURST_SIZE = 16
_BURST_SIZE_LIFETIME_SECONDS = 10.0


class GroupCommitPolicy:
    """Each sync writes at least a page, so steady traffic is synced only twice a second.

    A broker sends nothing further while its in-flight window is full, so a burst that may have
    filled the window is acknowledged at once. A burst followed by a stall shows a smaller window.
    """

    def __init__(self) -> None:
        self._count = 0
        self._first_time = self._last_time = self._commit_time = -math.inf
        self._burst_size = _DEFAULT_BURST_SIZE
        self._burst_size_expiry = 0.0

    def add_messages(self, count: int, now: float) -> None:
        if not self._count:
            self._first_time = now
            if now - self._commit_time > _BURST_SECONDS or now > self._burst_size_expiry:
                self._burst_size = _DEFAULT_BURST_SIZE
        self._count += count
        self._last_time = now

    def is_due(self, now: float) -> bool:
        if not self._count:
            return False
        if self._count >= self._burst_size and self._is_burst():
            return True
        return now - self._first_time >= MAX_DELAY_SECONDS

    def record_commit(self, now: float) -> None:
        if 0 < self._count < self._burst_size and self._is_burst():
            self._burst_size = self._count
            self._burst_size_expiry = now + _BURST_SIZE_LIFETIME_SECONDS
        self._count, self._commit_time = 0, now

    def _is_burst(self) -> bool:
        return self._last_time - self._first_time <= _BURST_SECONDS
