"""The tracker and its closed incidents, seen from Python. Every change returns a new log."""

import collections
from collections.abc import Hashable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from streamrrcf._typing import BoolArray, IntArray, StructArray
from streamrrcf.core.observations import SILENCE
from streamrrcf.core.results import INCIDENT_KINDS, Incident
from streamrrcf.core.times import is_valid_time, restore_time
from streamrrcf.incidents.dismissal import MAX_DISMISSALS, add_dismissal
from streamrrcf.incidents.records import (
    ANOMALY_SLOT,
    CHANNEL,
    CLOSED,
    DISMISSED,
    EMPTY,
    EPISODE,
    HEADER,
    OPEN,
    SILENCE_SLOT,
    Tracker,
)
from streamrrcf.persistence.state_reader import State, StateReader

MAX_CLOSED_INCIDENTS = 256

_Episode = collections.namedtuple("_Episode", EPISODE.fields)  # type: ignore[misc]
_NO_EPISODES = EPISODE.create(0)

type Names = Sequence[Hashable]


class IncidentLog(NamedTuple):
    tracker: Tracker
    history: StructArray  # the episodes of the latest closed incidents, in order of closing
    history_names: tuple[Hashable, ...]  # their channels, which may have been removed since

    @property
    def next_id(self) -> int:
        return int(self.tracker.header["next_id"][0])

    def list_open(self, names: Names) -> list[Incident]:
        return _build_incidents(*self._select(self.tracker.episodes["status"] == OPEN, names))

    def list_closed(self) -> list[Incident]:
        return _build_incidents(self.history, self.history_names)

    def copy(self) -> IncidentLog:
        return self._replace(tracker=Tracker(*(array.copy() for array in self.tracker)))

    def with_quiet_period(self, quiet_period: int | timedelta) -> IncidentLog:
        header = self.tracker.header.copy()
        header["is_in_seconds"] = isinstance(quiet_period, timedelta)
        header["quiet_period"] = (
            quiet_period.total_seconds() if isinstance(quiet_period, timedelta) else quiet_period
        )
        return self._replace(tracker=self.tracker._replace(header=header))

    def with_channels(self, retained: IntArray, count: int) -> IncidentLog:
        """Keep the `retained` channels, and add new ones up to `count`."""
        previous = self.tracker
        channels = CHANNEL.select(previous.channels, retained, count)
        episodes = EPISODE.create((count, SILENCE_SLOT + 1))
        dismissals = EPISODE.create((count, previous.dismissals.shape[1]))
        episodes[: len(retained)] = previous.episodes[retained]
        dismissals[: len(retained)] = previous.dismissals[retained]
        tracker = Tracker(previous.header, channels, episodes, dismissals)
        return self._replace(tracker=_count_episodes(tracker))

    def with_device_silence(
        self, last_index: int, start: tuple[float, float], end: tuple[float, float], severity: float
    ) -> IncidentLog:
        """Open a silence on every reporting channel that has none. Times are (seconds, zone)."""
        log = self.copy()
        episodes = log.tracker.episodes[:, SILENCE_SLOT]
        mask = (episodes["status"] != OPEN) & (log.tracker.channels["reading_count"] > 0)
        episode = EPISODE.create(status=OPEN, incident_id=log.next_id, kind=SILENCE)
        episode["start"] = episode["end"] = last_index
        episode["start_seconds"], episode["start_zone"] = start
        episode["end_seconds"], episode["end_zone"] = end
        episode["severity"] = episode["rank"] = severity
        episodes[mask] = episode
        log.tracker.header["next_id"] += mask.any()
        return log

    def collect_closed(
        self, names: Names, incident_ids: Sequence[int] = ()
    ) -> tuple[IncidentLog, list[Incident]]:
        """Move the closed incidents, and the open ones in `incident_ids`, to the history."""
        episodes = self.tracker.episodes.copy()
        mask = episodes["status"] == CLOSED
        if len(incident_ids):
            mask |= (episodes["status"] == OPEN) & np.isin(episodes["incident_id"], incident_ids)
        closed, closed_names = self._select(mask, names)
        closed["status"], episodes["status"][mask] = CLOSED, EMPTY
        history = _concatenate(self.history, closed)
        ids, start = history["incident_id"], 0
        if len(history) > MAX_CLOSED_INCIDENTS:
            starts = np.flatnonzero(np.diff(ids, prepend=-1))
            start = starts[-MAX_CLOSED_INCIDENTS:][0]
        tracker = _count_episodes(self.tracker._replace(episodes=episodes))
        log = IncidentLog(tracker, history[start:], (*self.history_names, *closed_names)[start:])
        return log, _build_incidents(closed, closed_names)

    def dismiss(self, incident_id: int, names: Names) -> tuple[IncidentLog, Incident]:
        """Dismiss an incident and close it. Return it as it was."""
        episodes = self.tracker.episodes
        is_open = (episodes["status"] == OPEN) & (episodes["incident_id"] == incident_id)
        members, member_names = self._select(is_open, names)
        if not len(members):
            indices = np.flatnonzero(self.history["incident_id"] == incident_id)
            members, member_names = self.history[indices], [self.history_names[i] for i in indices]
        if not len(members):
            if 0 <= incident_id < self.next_id:
                raise ValueError(
                    f"incident {incident_id} is no longer stored: a detector keeps the latest "
                    f"{MAX_CLOSED_INCIDENTS} closed incidents"
                )
            raise ValueError(
                f"unknown incident id {incident_id}: the detector has had {self.next_id} "
                "incidents, numbered from 0"
            )
        tracker, indices_by_name = self.copy().tracker, {name: i for i, name in enumerate(names)}
        for episode, name in zip(members, member_names, strict=True):
            if name in indices_by_name:
                tracker = add_dismissal(tracker, indices_by_name[name], episode)
        log = self._replace(tracker=tracker)
        incident = _build_incidents(members, member_names)[0]
        if incident.kind == "silence" and incident.is_open:  # it closes when a reading arrives
            return log, incident
        return log.collect_closed(names, [incident_id])[0], incident

    def get_state(self) -> State:
        tracker, groups = self.tracker, []
        for episodes in tracker.episodes, tracker.dismissals:
            channels, slots = np.nonzero(episodes["status"])
            if len(channels):
                groups.append(episodes[channels, slots])
                groups[-1]["channel"] = channels
        episodes = _concatenate(self.history, *groups)
        episodes["channel"][: len(self.history)] = 0
        return {
            "next_id": self.next_id,
            "channels": CHANNEL.get_state(tracker.channels),
            "episodes": EPISODE.get_state(episodes) if len(episodes) else None,
            "history_names": list(self.history_names),
        }

    def _select(self, mask: BoolArray, names: Names) -> tuple[StructArray, Names]:
        """Return the tracker's episodes in `mask` and their channels' names, ordered by id."""
        channels, slots = np.nonzero(mask)
        episodes = self.tracker.episodes[channels, slots]
        order = np.argsort(episodes["incident_id"], kind="stable")
        return episodes[order], [names[index] for index in channels[order].tolist()]


def create_log(channel_count: int = 0) -> IncidentLog:
    episodes = EPISODE.create((channel_count, SILENCE_SLOT + 1))
    dismissals = EPISODE.create((channel_count, 0))
    tracker = Tracker(HEADER.create(), CHANNEL.create(channel_count), episodes, dismissals)
    return IncidentLog(tracker, _NO_EPISODES, ())


def load_log(reader: StateReader, channel_count: int) -> IncidentLog:
    channels = CHANNEL.load(reader, "channels", channel_count)
    has_times = is_valid_time(channels["last_seconds"], channels["last_zone"])
    reader.require(has_times, "channels", "have a time out of range")
    tracker = create_log(channel_count).tracker._replace(channels=channels)
    tracker.header["next_id"] = next_id = reader.read_int("next_id")
    names = tuple(reader.read_value("history_names", list))
    if reader.read_value("episodes", object) is None and not names:
        return IncidentLog(tracker, _NO_EPISODES, ())

    episodes = EPISODE.load(reader, "episodes", None)
    history, live = episodes[: len(names)], episodes[len(names) :]
    is_valid = (
        len(history) == len(names)
        and all(isinstance(name, Hashable) for name in names)
        and (history["status"] == CLOSED).all()
        and ((live["status"] == OPEN) | (live["status"] == DISMISSED)).all()
        and (live["channel"] < channel_count).all()
        and (episodes["incident_id"] < next_id).all()
        and is_valid_time(episodes["start_seconds"], episodes["start_zone"])
        and is_valid_time(episodes["end_seconds"], episodes["end_zone"])
    )
    reader.require(is_valid, "episodes", "have an inconsistent status, channel, id or time")
    opened, dismissed = live[live["status"] == OPEN], live[live["status"] == DISMISSED]
    slots = np.where(opened["kind"] == SILENCE, SILENCE_SLOT, ANOMALY_SLOT)
    tracker.episodes[opened["channel"], slots] = opened
    if len(dismissed):
        indices = np.sort(dismissed["channel"])
        slots = np.arange(len(indices)) - np.searchsorted(indices, indices)
        reader.require(slots.max() < MAX_DISMISSALS, "episodes", "have too many dismissals")
        tracker = tracker._replace(dismissals=EPISODE.create((channel_count, slots.max() + 1)))
        tracker.dismissals[indices, slots] = dismissed
    return IncidentLog(_count_episodes(tracker), history, names)


def _count_episodes(tracker: Tracker) -> Tracker:
    header, statuses = tracker.header.copy(), tracker.episodes["status"]
    header["open_count"] = np.count_nonzero(statuses[:, ANOMALY_SLOT])
    header["closed_count"] = np.count_nonzero(statuses == CLOSED)
    return tracker._replace(header=header)


def _concatenate(*groups: StructArray) -> StructArray:
    """As `np.concatenate`, which is slow to promote structured types."""
    return np.concatenate([episodes.view(np.int64) for episodes in groups]).view(EPISODE.dtype)


def _build_incidents(episodes: StructArray, names: Names) -> list[Incident]:
    groups = collections.defaultdict(list)
    for fields, name in zip(episodes.tolist(), names, strict=True):
        episode: Any = _Episode._make(fields)
        groups[episode.incident_id].append((episode, name))
    incidents = []
    for incident_id, members in sorted(groups.items()):
        members.sort(key=lambda member: -member[0].rank)
        leading, leading_name = members[0]
        has_values = leading.kind != SILENCE
        incident = Incident(
            id=incident_id,
            channel=leading_name,
            channels=tuple(name for _, name in members),
            kind=INCIDENT_KINDS[leading.kind],
            start=leading.start,
            end=leading.end,
            start_time=restore_time(leading.start_seconds, leading.start_zone),
            end_time=restore_time(leading.end_seconds, leading.end_zone),
            is_open=leading.status == OPEN,
            severity=leading.severity,
            observed=leading.observed if has_values else None,
            expected=leading.expected if has_values else None,
        )
        incidents.append(incident)
    return incidents
