"""The output records that have not been delivered yet."""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any

from streamrrcf.gateway.durable import Change, DurableState
from streamrrcf.gateway.records import OutputRecord, is_event_record


class Outbox(DurableState):
    """A queue of numbered records.

    Attributes
    ----------
    deferred
        Alarms and incidents that the broker denied, retained for a later attempt.
    """

    def __init__(self) -> None:
        super().__init__()
        self.deferred: list[OutputRecord] = []
        self._queue: deque[tuple[int, OutputRecord]] = deque()
        self._next_number = 0

    def __len__(self) -> int:
        return len(self._queue)

    def add_records(self, records: Sequence[OutputRecord]) -> None:
        if records:
            self.record_change("add", self._next_number, records)

    def get_records(self, start: int, stop: int | None = None) -> list[OutputRecord]:
        return [record for _, record in itertools.islice(self._queue, start, stop)]

    def mark_delivered(self, count: int) -> None:
        """Remove the first `count` records."""
        if count:
            self.record_change("done", self._queue[count - 1][0])

    def defer_first(self) -> None:
        """Remove the first record, and retain it in `deferred` unless it is an ordinary result."""
        if is_event_record(record := self._queue[0][1]):
            self.record_change("defer", [record])
        self.mark_delivered(1)

    def requeue_deferred(self) -> None:
        if self.deferred:
            self.add_records(list(self.deferred))
            self.record_change("clear_deferred")

    def get_snapshot(self) -> list[Change]:
        first_number = self._next_number - len(self._queue)
        return [("add", first_number, self.get_records(0)), ("defer", self.deferred)]

    def apply_change(self, name: str, *values: Any) -> None:
        match name, values:
            case "add", (first_number, records):
                self._queue.extend(enumerate(records, first_number))
                self._next_number = first_number + len(records)
            case "done", (last_number,):
                queue = self._queue
                while queue and queue[0][0] <= last_number:
                    queue.popleft()
            case "defer", (records,):
                self.deferred += records
            case "clear_deferred", _:
                self.deferred = []
