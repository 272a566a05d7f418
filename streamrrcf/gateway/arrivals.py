"""How often each device's messages arrive, and when the gateway could not receive any."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from streamrrcf.core.times import NO_TIME
from streamrrcf.gateway.durable import Change, DurableState

# A device is overdue after this multiple of its longest normal gap, and never sooner than this.
_GAP_MULTIPLE = 4.0
_MIN_SILENCE_SECONDS = 5.0
# Until a device has had this many gaps, all of them are normal.
MIN_GAP_COUNT = 16
_DAY_SECONDS = 86_400.0
_GAP_HALF_LIFE_SECONDS = 30 * _DAY_SECONDS
_PHASE_SECONDS = 4000.0  # more than the hour of daylight saving time
_DURATION_TOLERANCE = 1.5
# A long gap is frequent if another starts within this multiple of its duration.
_FREQUENT_GAP_MULTIPLE = 3.0
_MAX_LONG_GAP_COUNT = 8
_MAX_OUTAGE_COUNT = 64


class DeviceArrivals(msgspec.Struct, array_like=True, gc=False):
    """All values are in seconds.

    Attributes
    ----------
    long_gaps
        The start and duration of the latest gaps far above `longest_gap`. Each is normal again a
        day and a week later, and at any time if it recurs soon, as with uploads in batches.
    clock_offset
        The smallest difference between a message's arrival time and its own time.
    zone
        That of the latest message's time, as `read_time` returns it.
    """

    last_arrival: float
    gap_count: int = 0
    longest_gap: float = 0.0
    long_gaps: Sequence[tuple[float, float]] = ()
    clock_offset: float | None = None
    zone: float = NO_TIME

    @property
    def timeout(self) -> float:
        """The wait since the last arrival after which the device is overdue."""
        timeout = max(_GAP_MULTIPLE * self.longest_gap, _MIN_SILENCE_SECONDS)
        for start, duration in self.long_gaps:
            if _is_scheduled(self.last_arrival - start):
                timeout = max(timeout, _DURATION_TOLERANCE * duration)
        return timeout

    def add_gap(self, gap: float) -> None:
        """Learn the gap that started at the last arrival."""
        if self.gap_count >= MIN_GAP_COUNT and gap > _GAP_MULTIPLE * self.longest_gap > 0:
            is_frequent = any(
                self.last_arrival - start < _FREQUENT_GAP_MULTIPLE * duration
                and not _is_whole_days(self.last_arrival - start)
                and gap < _DURATION_TOLERANCE * duration
                for start, duration in self.long_gaps
            )
            if gap > _MIN_SILENCE_SECONDS and not is_frequent:
                self.long_gaps = [*self.long_gaps, (self.last_arrival, gap)][-_MAX_LONG_GAP_COUNT:]
                return
        self.gap_count += 1
        self.longest_gap = max(gap, self.longest_gap * 0.5 ** (gap / _GAP_HALF_LIFE_SECONDS))


def _is_whole_days(lag: float) -> bool:
    return lag > _DAY_SECONDS / 2 and abs(math.remainder(lag, _DAY_SECONDS)) < _PHASE_SECONDS


def _is_scheduled(lag: float) -> bool:
    return _is_whole_days(lag) and round(lag / _DAY_SECONDS) in (1, 7)


class ArrivalLog(DurableState):
    """Arrival statistics by key. They are rebuilt from the journal's samples, not from changes.

    Attributes
    ----------
    outages
        The start and end of the latest intervals in which no message could be received.
    alive_time
        The last time at which a message could be received, or None before the first run.
    """

    def __init__(self) -> None:
        super().__init__()
        self.devices: dict[str, DeviceArrivals] = {}
        self.outages: deque[tuple[float, float]] = deque(maxlen=_MAX_OUTAGE_COUNT)
        self.alive_time: float | None = None

    @property
    def resume_time(self) -> float:
        return self.outages[-1][1] if self.outages else 0.0

    def add_arrivals(
        self, last_times: Mapping[str, tuple[float, float] | None], now: float, learn: bool
    ) -> None:
        """Record a message of each key, with its own time. `learn` is False in a backlog."""
        resume_time = self.resume_time
        for key, last_time in last_times.items():
            if (device := self.devices.get(key)) is None:
                device = self.devices[key] = DeviceArrivals(now)
            elif learn and resume_time <= device.last_arrival < now:
                device.add_gap(now - device.last_arrival)
            device.last_arrival = now
            if last_time is not None:
                seconds, device.zone = last_time
                offset = now - seconds
                if device.clock_offset is None or offset < device.clock_offset:
                    device.clock_offset = offset

    def add_outage(self, start: float, end: float) -> None:
        self.record_change("outage", start, end)

    def remove_device(self, key: str) -> None:
        self.record_change("remove", key)

    def compute_outage_overlap(self, start: float, end: float) -> float:
        return sum(max(min(end, last) - max(start, first), 0.0) for first, last in self.outages)

    def get_snapshot(self) -> list[Change]:
        outages: list[Change] = [("outage", *outage) for outage in self.outages]
        return [("devices", self.devices, self.alive_time), *outages]

    def apply_change(self, name: str, *values: Any) -> None:
        match name, values:
            case "outage", (start, end):
                self.outages.append((start, end))
            case "remove", (key,):
                self.devices.pop(key, None)
            case "devices", (devices, alive_time):
                self.devices = {key: DeviceArrivals(*fields) for key, fields in devices.items()}
                self.alive_time = alive_time
