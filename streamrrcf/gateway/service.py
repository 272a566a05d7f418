"""The gateway's loop: receive, score, journal, deliver, and acknowledge in groups."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamrrcf.core.results import Incident
from streamrrcf.fleet.journal import JournalSample, SyncError
from streamrrcf.fleet.journaled import JournaledFleet
from streamrrcf.gateway.checkpointer import Checkpointer
from streamrrcf.gateway.control import ControlServer, Request, execute_request
from streamrrcf.gateway.group_commit import GroupCommitPolicy
from streamrrcf.gateway.interfaces import Batch, Sink, Source
from streamrrcf.gateway.mqtt.connection import Connection
from streamrrcf.gateway.scorer import Scorer
from streamrrcf.gateway.silence import SilenceMonitor
from streamrrcf.gateway.state import GatewayState

logger = logging.getLogger(__name__)

MAX_OUTBOX_RECORDS = 10_000
SHUTDOWN_TIMEOUT_SECONDS = 5.0

_POLL_SECONDS = 0.05
_DELIVERY_POLL_SECONDS = 0.005
# Without a sample to carry them, changes of the gateway's state are journaled after this long.
_CHANGE_DELAY_SECONDS = 0.02
_CONTROL_POLL_SECONDS = 0.1
_SILENCE_POLL_SECONDS = 0.5
_SILENCE_SCAN_RATE = 10_000  # devices per second, which takes about 1% of a core
_DISK_RETRY_SECONDS = 0.2
_DENIAL_RETRY_SECONDS = 60.0


@dataclass
class Service:
    """Runs until the source ends or `stop_event` is set.

    A sample is in the journal before its result is written, and on the disk before an alarm is
    written or its message is acknowledged. After an exception nothing further is saved, so the next
    run resumes from the journal.
    """

    fleet: JournaledFleet
    state: GatewayState
    source: Source
    sink: Sink
    scorer: Scorer
    silence: SilenceMonitor
    checkpointer: Checkpointer
    control: ControlServer | None
    connection: Connection | None
    stop_event: threading.Event
    _group_commit: GroupCommitPolicy = field(init=False, default_factory=GroupCommitPolicy)
    _timers: dict[str, float] = field(init=False, default_factory=dict)
    _is_disk_failing: bool = field(init=False, default=False)
    _overdue_since: float | None = field(init=False, default=None)

    def run(self) -> None:
        while self._run_iteration():
            pass
        self._shut_down()

    def _run_iteration(self) -> bool:
        if self.stop_event.is_set():
            self.source.stop()
        self._run_periodic_tasks()
        is_checkpointing = self.checkpointer.run_step()
        self.sink.send()
        outbox = self.state.outbox
        # Without a journal, only the broker retains a message whose result is undelivered.
        is_recoverable = self.fleet.is_persistent or not len(outbox)
        is_due = not self.fleet.is_persistent or self._group_commit.is_due(time.monotonic())
        if is_due and is_recoverable:
            self._acknowledge()
        is_blocked = len(outbox) + len(outbox.deferred) > MAX_OUTBOX_RECORDS or (
            self.connection is not None and not is_recoverable
        )
        if is_blocked and not self.stop_event.is_set():
            self.silence.record_downtime("output")
            self.sink.wait(_POLL_SECONDS)
            return True
        timeout = _DELIVERY_POLL_SECONDS if len(outbox) else _POLL_SECONDS
        try:
            batch = self.source.receive(0 if is_checkpointing else timeout)
        except ValueError:  # the input cannot be parsed, but earlier results are valid
            self._drain_outbox()
            raise
        if batch is None:
            return False
        self._process_batch(batch)
        return True

    def _process_batch(self, batch: Batch) -> None:
        now = time.time()
        if not (batch.samples or self.source.is_receiving):
            self.silence.record_downtime("broker")
        elif (outage := self.silence.record_uptime(now)) and self.scorer.selection.incidents:
            self.state.outbox.add_records([outage])
            if not batch.samples:  # otherwise their deliveries must not be journaled before them
                self._journal_changes(sync=True)
        if batch.message_count:
            self._group_commit.add_messages(batch.message_count, time.monotonic())
        if batch.samples:
            scored = self.scorer.score_batch(batch, now, self._wait_for_disk)
            events = scored.events and self.silence.remove_excused_gaps(scored.events)
            self.state.outbox.add_records(scored.records + self.scorer.report_incidents(events))
            self._journal_changes(scored.samples, sync=scored.has_alarm or bool(events))
            self.sink.send()

    def _run_periodic_tasks(self) -> None:
        if self.state.has_unsaved_changes and self._is_due("journal", _CHANGE_DELAY_SECONDS):
            self._journal_changes()
        if self._is_due("control", _CONTROL_POLL_SECONDS):
            if self.connection:
                self.connection.poll(0)  # keepalive, if the source is not this connection
            if self.control:
                self.control.serve_requests(self._execute_request)
        silence_interval = max(_SILENCE_POLL_SECONDS, len(self.fleet) / _SILENCE_SCAN_RATE)
        if self._is_due("silence", silence_interval):
            self._check_silence()
        if self._is_due("denial", _DENIAL_RETRY_SECONDS):
            self.state.outbox.requeue_deferred()

    def _check_silence(self) -> None:
        # The time of the last successful receive, which stops while the input is blocked.
        now = self.state.arrivals.alive_time
        if now is None or self.silence.is_down or self.source.backlog_count:
            return
        if not (keys := self.silence.find_overdue_keys(self._overdue_since or now)):
            self._overdue_since = None
            return
        # A connection that has failed undetected would make every device look silent.
        self._overdue_since = self._overdue_since or now
        if not self.source.confirm_liveness(self._overdue_since):
            return
        self._overdue_since = None
        for key in keys:
            for incident in self._retry_on_disk_error(self.silence.open_incidents, key, now):
                self._report_incident(key, incident)
        self._journal_changes(sync=True)

    def _report_incident(self, key: str, incident: Incident) -> None:
        self.state.outbox.add_records(self.scorer.report_incidents([(key, incident)]))

    def _execute_request(self, request: Request) -> Any:
        try:
            result = execute_request(self.fleet, request, self._report_incident)
        except OSError as error:  # the device could not be loaded, and is unchanged
            raise ValueError(f"watch cannot execute the request: {error}") from error
        if request.command != "status":
            if request.command == "remove":
                self.state.arrivals.remove_device(request.key)
            self._journal_changes(sync=True)
            logger.info("executed %s for device %.200r", request.command, request.key)
        return result

    def _journal_changes(self, samples: Sequence[JournalSample] = (), sync: bool = False) -> None:
        self._retry_on_disk_error(self.state.append_record, samples, self.source.backlog_count > 0)
        self._timers["journal"] = time.monotonic()
        if self._is_disk_failing:
            self._is_disk_failing = False
            logger.info("the state directory is writable again")
        if sync:
            self.fleet.sync_journal()

    def _acknowledge(self) -> None:
        if self.state.session.unsaved_changes:
            self._journal_changes()
        self.fleet.sync_journal()
        self.source.acknowledge()
        self._group_commit.record_commit(time.monotonic())

    def _retry_on_disk_error[T](self, action: Callable[..., T], *arguments: Any) -> T:
        while True:
            try:
                return action(*arguments)
            except SyncError, ChildProcessError:
                raise
            except OSError as error:
                self._wait_for_disk(error)

    def _wait_for_disk(self, error: OSError) -> None:
        """Apply backpressure for one retry interval, maintaining the connection."""
        if not self._is_disk_failing:
            logger.error("input is paused until the state can be written: %s", error)
        self._is_disk_failing = True
        self.silence.record_downtime("disk")
        deadline = time.monotonic() + _DISK_RETRY_SECONDS
        while time.monotonic() < deadline:
            if self.stop_event.is_set():
                raise OSError(f"stopped while the state could not be written: {error}")
            if self.connection:
                self.connection.poll(_POLL_SECONDS)
            else:
                time.sleep(_POLL_SECONDS)

    def _drain_outbox(self) -> None:
        """Wait for the sink: indefinitely at the end of the input, but briefly after a signal."""
        deadline = float("inf")
        self.sink.send()
        while len(self.state.outbox) and time.monotonic() < deadline:
            if self.stop_event.is_set():
                deadline = min(deadline, time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS)
            self.sink.wait(_POLL_SECONDS)
            self._run_periodic_tasks()
            self.sink.send()

    def _shut_down(self) -> None:
        self.silence.record_downtime("watch")
        if self.fleet.is_persistent:
            self._acknowledge()
        self._drain_outbox()
        undelivered_count = len(self.state.outbox) + len(self.state.outbox.deferred)
        if not self.fleet.is_persistent:
            if undelivered_count:
                raise OSError(f"stopped with {undelivered_count:,} results undelivered")
            self._acknowledge()
            return
        if undelivered_count:
            logger.warning("%d undelivered results are saved for the next run", undelivered_count)
        self.state.write_checkpoint()

    def _is_due(self, name: str, interval: float) -> bool:
        now = time.monotonic()
        if name in self._timers and now - self._timers[name] < interval:
            return False
        self._timers[name] = now
        return True
