"""The gateway's durable state, and its encoding in checkpoints and journal records."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from streamrrcf.fleet.journal import JournalSample
from streamrrcf.fleet.journaled import JournaledFleet
from streamrrcf.gateway.arrivals import ArrivalLog
from streamrrcf.gateway.durable import Change, DurableState
from streamrrcf.gateway.mqtt.session import SessionState
from streamrrcf.gateway.outbox import Outbox


class _Annotation(NamedTuple):
    arrival_time: float | None
    is_backlog: bool
    changes: Sequence[Sequence[Change]]  # for each component


class GatewayState:
    """The outbox, the MQTT session and the arrival log, recovered from the fleet's directory."""

    def __init__(self, fleet: JournaledFleet) -> None:
        self.outbox, self.session, self.arrivals = Outbox(), SessionState(), ArrivalLog()
        self._components: tuple[DurableState, ...] = self.outbox, self.session, self.arrivals
        self._fleet = fleet
        snapshot, records = fleet.read_gateway_state()
        if snapshot:
            self._apply_changes(msgspec.msgpack.decode(snapshot))
        for samples, encoded in records:
            annotation = _Annotation(*msgspec.msgpack.decode(encoded))
            self._apply_changes(annotation.changes)
            self._add_arrivals(samples, annotation)
            self.arrivals.alive_time = annotation.arrival_time

    @property
    def has_unsaved_changes(self) -> bool:
        return any(component.unsaved_changes for component in self._components)

    def append_record(
        self, samples: Sequence[JournalSample] = (), is_backlog: bool = False
    ) -> None:
        """Journal these samples with every unsaved change. A failed call can be repeated."""
        changes = [component.unsaved_changes for component in self._components]
        annotation = _Annotation(self.arrivals.alive_time, is_backlog, changes)
        self._fleet.append_record(samples, annotation)
        for component in self._components:
            component.unsaved_changes = []
        self._add_arrivals(samples, annotation)

    def begin_checkpoint(self) -> None:
        if self.has_unsaved_changes:
            self.append_record()
        snapshot = [component.get_snapshot() for component in self._components]
        self._fleet.begin_checkpoint(msgspec.msgpack.encode(snapshot))

    def write_checkpoint(self) -> None:
        """Write a whole checkpoint, which leaves the journal empty."""
        self.begin_checkpoint()
        while not self._fleet.advance_checkpoint(device_count=256):
            pass

    def _apply_changes(self, changes: Sequence[Sequence[Change]]) -> None:
        for component, component_changes in zip(self._components, changes, strict=True):
            for change in component_changes:
                component.apply_change(*change)

    def _add_arrivals(self, samples: Sequence[JournalSample], annotation: _Annotation) -> None:
        if samples and annotation.arrival_time is not None:
            last_times = {key: t for key, _, t, _ in samples}
            self.arrivals.add_arrivals(
                last_times, annotation.arrival_time, not annotation.is_backlog
            )
