"""Detection of devices that have stopped sending, and of the gateway's own outages."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from streamrrcf.core.intervals import Intervals
from streamrrcf.core.results import Incident
from streamrrcf.core.times import read_time
from streamrrcf.fleet.journaled import JournaledFleet
from streamrrcf.gateway.arrivals import MIN_GAP_COUNT, ArrivalLog, DeviceArrivals
from streamrrcf.gateway.records import create_outage_record

logger = logging.getLogger(__name__)

type KeyedIncident = tuple[str, Incident]

_MIN_OUTAGE_SECONDS = 2.0
# Each of these devices may have to be loaded, so this bounds the pause of one check.
_MAX_INCIDENTS_PER_CHECK = 100


class SilenceMonitor:
    """Opens a silence incident when a device is overdue by the arrival clock.

    For a device whose messages have times, its detector must also agree, with the device's clock
    extrapolated from its last message. The wait restarts at the end of an outage.
    """

    def __init__(
        self, fleet: JournaledFleet, arrivals: ArrivalLog, maintenance: Intervals, now: float
    ) -> None:
        self._fleet = fleet
        self._arrivals = arrivals
        self._maintenance = maintenance
        self._outage_cause = "watch"
        # By key: its last arrival, and the wait at which it is next examined.
        self._next_checks: dict[str, tuple[float, float]] = {}
        self._maintenance_ends: dict[str, float] = {}
        # `detect`, `remove` or Python may have changed the directory since the last run.
        arrivals.devices = {key: arrivals.devices.get(key) or DeviceArrivals(now) for key in fleet}

    @property
    def is_down(self) -> bool:
        return bool(self._outage_cause)

    def record_downtime(self, cause: str) -> None:
        """Record why no message can be received now."""
        if not self._outage_cause:
            self._outage_cause = cause

    def record_uptime(self, now: float) -> dict[str, Any] | None:
        """Record that messages can be received. Returns the record of a notable outage."""
        arrivals = self._arrivals
        start, arrivals.alive_time = arrivals.alive_time, now
        # With no recorded cause, the process was suspended or the clock was set.
        cause, self._outage_cause = self._outage_cause or "watch", ""
        if start is None or now - start < _MIN_OUTAGE_SECONDS:
            return None
        arrivals.add_outage(start, now)
        duration = now - start
        if not any(  # no device became overdue
            device.timeout < duration and self._compute_timeout(key, device) < duration
            for key, device in arrivals.devices.items()
        ):
            return None
        logger.warning("no message could be received for %.0f s: %s outage", duration, cause)
        return create_outage_record(cause, start, now)

    def find_overdue_keys(self, now: float) -> list[str]:
        keys, resume_time = [], self._arrivals.resume_time
        for key, device in self._arrivals.devices.items():
            wait = now - max(device.last_arrival, resume_time)
            if wait <= device.timeout:
                continue
            device_time = now - (device.clock_offset or 0.0)
            if self._maintenance.select_key(key).contains(device_time, device.zone):
                self._maintenance_ends[key] = now
            wait = min(wait, now - self._maintenance_ends.get(key, 0.0))
            last_arrival, timeout = self._next_checks.get(key, (None, 0.0))
            if last_arrival != device.last_arrival:
                timeout = self._compute_timeout(key, device)
                self._next_checks[key] = device.last_arrival, timeout
            if wait > timeout:
                keys.append(key)
        return keys[:_MAX_INCIDENTS_PER_CHECK]

    def open_incidents(self, key: str, now: float) -> list[Incident]:
        """Open the silence incidents of an overdue device."""
        fleet, device = self._fleet, self._arrivals.devices[key]
        elapsed, last_time = now - device.last_arrival, fleet.get_status(key).last_time
        if last_time is None:
            severity = elapsed / max(device.longest_gap, 1e-3)
            incident = fleet.execute_command(
                "open_silence", key, device.last_arrival, now, severity
            )
            self._next_checks[key] = device.last_arrival, math.inf
            return [incident] if incident else []
        incidents = list(fleet.execute_command("check_silence", key, last_time + elapsed))
        self._next_checks[key] = device.last_arrival, self._compute_timeout(key, device)
        return incidents

    def remove_excused_gaps(self, events: Sequence[KeyedIncident]) -> list[KeyedIncident]:
        """Drop the events of gaps in message times that an outage or maintenance explains.

        Such a gap is found when the next message arrives, so it opens and closes in one batch.
        """
        opened = {(key, item.id) for key, item in events if item.is_open}
        excused = {
            (key, item.id)
            for key, item in events
            if (key, item.id) in opened and not item.is_open and self._is_excused(key, item)
        }
        return [(key, item) for key, item in events if (key, item.id) not in excused]

    def _is_excused(self, key: str, incident: Incident) -> bool:
        if incident.kind != "silence" or incident.start_time is None or incident.end_time is None:
            return False
        (start, zone), (end, _) = read_time(incident.start_time), read_time(incident.end_time)
        if self._maintenance.select_key(key).contains((start + end) / 2, zone):
            return True
        device = self._arrivals.devices.get(key)
        offset = (device and device.clock_offset) or 0.0
        # Half, since devices also take time to reconnect.
        overlap = self._arrivals.compute_outage_overlap(start + offset, end + offset)
        return overlap >= (end - start) / 2

    def _compute_timeout(self, key: str, device: DeviceArrivals) -> float:
        """The wait after which the device is silent, or infinity if no incident can open."""
        try:
            status = self._fleet.get_status(key)
        except OSError:  # a device saved in format 1 must be loaded, which can need an eviction
            return math.inf
        if status.last_time is None:
            return math.inf if device.gap_count < MIN_GAP_COUNT else device.timeout
        if status.silence_deadline is None:
            return math.inf
        return max(device.timeout, status.silence_deadline - status.last_time)
