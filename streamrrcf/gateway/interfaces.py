"""What the service requires of its input and its output."""

from typing import NamedTuple, Protocol

from streamrrcf.io.records import ParsedSample

type Origin = int | str  # a line number or a topic


class Batch(NamedTuple):
    """Parsed samples, the origin of each, and how many messages await acknowledgement with them."""

    samples: list[ParsedSample]
    origins: list[Origin]
    message_count: int = 0


class Source(Protocol):
    @property
    def backlog_count(self) -> int:
        """The messages that have arrived and that `receive` has not returned yet."""

    @property
    def is_receiving(self) -> bool:
        """Whether a device's message could arrive now."""

    def confirm_liveness(self, since: float) -> bool:
        """Whether the transport is known to have worked after `since`. If not, start a test."""

    def receive(self, timeout: float) -> Batch | None:
        """What has arrived, which may be nothing; None at the end of the input."""

    def acknowledge(self) -> None:
        """Confirm every message that `receive` has returned."""

    def stop(self) -> None:
        """Accept nothing further, and end after the messages that have already arrived."""


class Sink(Protocol):
    def send(self) -> None:
        """Remove the delivered records from the outbox and send others, without blocking."""

    def wait(self, timeout: float) -> None:
        """Block until `send` may make progress, for at most `timeout` seconds."""

    def close(self) -> None: ...
