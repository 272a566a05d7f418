"""Scheduling of incremental checkpoints between batches."""

import logging
import time

from streamrrcf.fleet.journal import SyncError
from streamrrcf.fleet.journaled import JournaledFleet
from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.state import GatewayState

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 6 * 3600

_MAX_RETRY_SECONDS = 10.0
_SIZE_CHECK_SECONDS = 1.0


class Checkpointer:
    """Starts a checkpoint when `interval` has passed or the journal is full, and advances it.

    Attributes
    ----------
    last_checkpoint_time
        When the last checkpoint was completed, or the process started, by `time.monotonic`.
    """

    def __init__(
        self, fleet: JournaledFleet, state: GatewayState, counters: Counters, interval: float
    ) -> None:
        self.last_checkpoint_time = time.monotonic()
        self._fleet = fleet
        self._state = state
        self._counters = counters
        self._interval = interval
        self._is_in_progress = self._has_failed = self._has_reported_eviction = False
        self._next_time = 0.0

    def run_step(self) -> bool:
        """Do a bounded amount of work, if any is due. Returns whether more is due at once."""
        now = time.monotonic()
        if now < self._next_time:
            return False
        try:
            if not self._is_in_progress:
                self._next_time = now + min(self._interval, _SIZE_CHECK_SECONDS)
                self._report_eviction()
                if not self._is_due(now):
                    return False
                self._state.begin_checkpoint()
                self._is_in_progress, self._next_time = True, now
            elif self._fleet.advance_checkpoint():
                self._is_in_progress = self._has_failed = False
                self.last_checkpoint_time = time.monotonic()
                logger.info("checkpoint written; %s", self._counters)
        except SyncError, ChildProcessError:
            raise
        except OSError as error:
            if not self._has_failed:
                logger.error("checkpoint failed, and the journal is retained: %s; retrying", error)
            self._has_failed = True
            self._next_time = now + min(max(self._interval, 0.1), _MAX_RETRY_SECONDS)
            return False
        return self._is_in_progress

    def _is_due(self, now: float) -> bool:
        if not self._fleet.get_journal_bytes():
            return False
        return now - self.last_checkpoint_time >= self._interval or self._fleet.is_journal_full()

    def _report_eviction(self) -> None:
        if not self._has_reported_eviction and self._fleet.get_eviction_count():
            self._has_reported_eviction = True
            logger.warning(
                "%d devices exceed --memory-budget; evicting them to disk costs time and writes",
                len(self._fleet),
            )
