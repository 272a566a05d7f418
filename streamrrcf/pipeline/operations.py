"""Operations on incidents between samples. Each returns a new snapshot or reads one."""

import math

import numpy as np

from streamrrcf.core.results import Incident
from streamrrcf.core.times import NO_TIME
from streamrrcf.incidents.records import OPEN, SILENCE, SILENCE_SLOT
from streamrrcf.incidents.silence import compute_deadline, find_silences
from streamrrcf.pipeline.clock import COMMITTED
from streamrrcf.pipeline.state import Snapshot


def get_last_time(snapshot: Snapshot) -> float | None:
    clock = snapshot.arrays.clock[COMMITTED]
    if not clock["has_time"]:
        return None
    return float(clock["seconds" if clock["is_provisional"] else "accepted_seconds"])


def get_silence_deadline(snapshot: Snapshot) -> float | None:
    clock = snapshot.arrays.clock[COMMITTED]
    deadline = compute_deadline(snapshot.log.tracker) if clock["has_time"] else math.inf
    if deadline == math.inf:
        return None
    # The margin keeps the deadline after the limit, whatever the rounding.
    return float(deadline + clock["origin"] - clock["shift"]) + 1e-4


def detect_silences(snapshot: Snapshot, seconds: float, zone: float) -> Snapshot:
    """Open the silences that have begun by this time."""
    now = snapshot.arrays.clock[: COMMITTED + 1].copy()[0]
    elapsed = seconds + now["shift"] - now["origin"]
    if not now["has_time"] or elapsed <= now["elapsed"]:
        return snapshot
    now["seconds"], now["elapsed"] = seconds, elapsed
    if now["zone"] == NO_TIME:  # otherwise the incident's times keep the form of the stream's
        now["zone"] = zone
    log = snapshot.log.copy()
    find_silences(log.tracker, now, int(now["sample_count"]))
    return snapshot.replace(log=log)


def open_silence(
    snapshot: Snapshot, start: tuple[float, float], end: tuple[float, float], severity: float
) -> Snapshot:
    """Open a silence on every reporting channel, unless the whole device has one."""
    log, last_index = snapshot.log.copy(), snapshot.arrays.clock["sample_count"][COMMITTED] - 1
    header, channels, episodes, _ = log.tracker
    mask = (episodes["status"][:, SILENCE_SLOT] != OPEN) & (channels["reading_count"] > 0)
    if not mask.any():
        return snapshot
    episode = np.zeros((), episodes.dtype)
    episode["status"], episode["incident_id"], episode["kind"] = OPEN, log.next_id, SILENCE
    episode["start"] = episode["end"] = last_index
    episode["start_seconds"], episode["start_zone"] = start
    episode["end_seconds"], episode["end_zone"] = end
    episode["severity"] = episode["rank"] = severity
    episodes[mask, SILENCE_SLOT] = episode
    header["next_id"] += 1
    return snapshot.replace(log=log)


def dismiss_incident(snapshot: Snapshot, incident_id: int) -> tuple[Snapshot, Incident]:
    """If the incident is a change that is still going on, the next sample accepts it."""
    names = snapshot.channels.names
    log, incident = snapshot.log.dismiss(incident_id, names)
    snapshot = snapshot.replace(log=log)
    is_lasting = incident.is_open and incident.kind not in ("spike", "silence")
    # Acceptance applies to all channels, so it must wait while another fault is open.
    if is_lasting and not log.tracker.header["open_count"][0]:
        snapshot = request_acceptance(snapshot)
    return snapshot, incident


def request_acceptance(snapshot: Snapshot) -> Snapshot:
    """Make the next sample accept the deferred ones."""
    policy = snapshot.arrays.policy.copy()
    policy["state"]["is_accept_requested"] = True
    return snapshot.replace(policy=policy)
