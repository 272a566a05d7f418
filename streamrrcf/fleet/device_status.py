"""The summary of a detector that stays available while the detector is on disk."""

import json
from typing import NamedTuple

import msgspec

from streamrrcf.detectors.stream import StreamRRCF


class OpenIncident(NamedTuple):
    id: int
    kind: str
    channel: str


class DeviceStatus(NamedTuple):
    """What `Fleet.get_status` returns. Times are in seconds, and None for a stream without times.

    Attributes
    ----------
    silence_deadline
        The earliest time at which `check_silence` can open an incident.
    """

    sample_count: int
    last_time: float | None
    is_ready: bool
    channels: tuple[str, ...]
    open_incidents: tuple[OpenIncident, ...]
    silence_deadline: float | None

    @classmethod
    def from_detector(cls, detector: StreamRRCF) -> DeviceStatus:
        open_incidents = tuple(
            OpenIncident(item.id, item.kind, str(item.channel))
            for item in detector.get_incidents()
            if item.is_open
        )
        return cls(
            detector.n_seen,
            detector.last_time,
            detector.is_ready,
            tuple(map(str, detector.channels)),
            open_incidents,
            detector.get_silence_deadline(),
        )

    @classmethod
    def from_json(cls, text: str) -> DeviceStatus:
        return msgspec.convert(json.loads(text), cls)

    def to_json(self) -> str:
        return json.dumps(self)
