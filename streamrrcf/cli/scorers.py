"""The detectors behind `detect`: a single one with a state file, or a fleet with a directory."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamrrcf._typing import BoolArray, IntArray
from streamrrcf.core.results import Explanation, Incident, Results
from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.io.batches import Batch
from streamrrcf.io.options import format_names, match_name
from streamrrcf.loading import load
from streamrrcf.samples.channels import MAX_CHANNELS
lazy from streamrrcf.fleet.fleet import Fleet

logger = logging.getLogger(__name__)

type Explanations = dict[int, Explanation]  # by row, for each alarm


class Scorer:
    """Scores batches with one detector. It saves only on request, so a failed run is repeatable.

    Attributes
    ----------
    last_times, sample_counts
        By key code: the last time (or NaN) and the number of samples in the saved state.
    incidents
        By key and id: the run's incidents, with column names as their channels.
    """

    def __init__(self, columns: list[str], params: dict[str, Any], state_path: Path | None) -> None:
        self._state_path = state_path
        self.incidents: dict[tuple[str, int], Incident] = {}
        if state_path and state_path.exists():
            self._detector = detector = load(state_path)
            if not isinstance(detector, StreamRRCF):
                raise ValueError(f"{state_path} is a {type(detector).__name__}, not a StreamRRCF")
            logger.info("resuming %s after %d samples", state_path, detector.n_seen)
            changes = detector.config.resolve_changes(params, state_path)
            for name, value in changes.items():
                logger.info("changing %s from %r to %r", name, getattr(detector, name), value)
            detector.mutate(changes)
        else:
            self._detector = detector = StreamRRCF(**params)
        self._channels = _map_channels(columns, detector.channels, state_path)
        self.last_times = np.array([detector.last_time], float)
        self.sample_counts = [detector.n_seen]

    def score_batch(
        self, batch: Batch, skip: BoolArray, record_expected: bool = False
    ) -> tuple[Results, Explanations]:
        explanations: Explanations = {}
        table = {self._channels[name]: values for name, values in batch.values.items()}
        options = {"on_alarm": explanations.__setitem__, "t": batch.get_times(), "skip": skip}
        results = self._process_table(table, batch.key_codes, record_expected, options)
        channels = tuple(map(self.get_column_name, results.channels))
        return dataclasses.replace(results, channels=channels), explanations

    def record_open_incidents(self, end_time: float) -> None:
        """Update `incidents` with those that are open at `end_time`, the input's last time."""
        for incident in self._detector.get_incidents():
            if incident.is_open:
                self._record_incident("", incident)

    def get_column_name(self, channel: Hashable) -> str:
        if self._channels.get(str(channel)) == channel:
            return str(channel)
        return next((name for name, c in self._channels.items() if c == channel), str(channel))

    def save(self) -> None:
        if self._state_path:
            self._detector.save(self._state_path)

    def close(self) -> None:
        pass

    def _process_table(
        self, table: Any, key_codes: IntArray, record_expected: bool, options: dict[str, Any]
    ) -> Results:
        on_incident = functools.partial(self._record_incident, "")
        results: Results = self._detector.process_many(
            table, on_incident=on_incident, record_expected=record_expected, **options
        )
        return results

    def _record_incident(self, key: str, incident: Incident) -> None:
        names = tuple(map(self.get_column_name, incident.channels))
        channel = self.get_column_name(incident.channel)
        self.incidents[key, incident.id] = incident._replace(channel=channel, channels=names)


class FleetScorer(Scorer):
    """Scores batches with one detector for each of `keys`, which the key codes index."""

    def __init__(
        self,
        columns: list[str],
        params: dict[str, Any],
        state_path: Path | None,
        keys: list[str],
        memory_budget: int,
    ) -> None:
        if state_path and state_path.is_file():
            raise ValueError(
                f"{state_path} holds a single detector, but the input has keys: "
                "pass --join-tags for a long table, or start a new state"
            )
        self.incidents = {}
        self._fleet = fleet = Fleet(
            state_path, memory_budget=memory_budget, max_channels=MAX_CHANNELS, **params
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            if len(fleet):
                logger.info("resuming %d detector(s) from %s", len(fleet), state_path)
            self._has_keys = keys != [""]
            keys = list(fleet) if len(fleet) == 1 and not self._has_keys else keys
            statuses = [fleet.get_status(key) if key in fleet else None for key in keys]
            saved_channels = {c: None for status in statuses if status for c in status.channels}
            self._channels = _map_channels(columns, list(saved_channels), state_path)
            on_failure.pop_all()
        self._keys = np.array(keys, object)
        self.last_times = np.array([status and status.last_time for status in statuses], float)
        self.sample_counts = [status.sample_count if status else 0 for status in statuses]

    def record_open_incidents(self, end_time: float) -> None:
        for key in filter(self._fleet.__contains__, self._keys):
            status = self._fleet.get_status(key)
            is_silent = status.silence_deadline is not None and status.silence_deadline <= end_time
            if is_silent or status.open_incidents:
                # On a copy, since the key's later rows may be in a file that is yet to be scored.
                detector = self._fleet.detector(key)
                if is_silent:
                    detector.check_silence(end_time)
                for incident in detector.get_incidents():
                    if incident.is_open:
                        self._record_incident(key, incident)

    def save(self) -> None:
        self._fleet.checkpoint()

    def close(self) -> None:
        self._fleet.close(checkpoint=False)

    def _process_table(
        self, table: Any, key_codes: IntArray, record_expected: bool, options: dict[str, Any]
    ) -> Results:
        keys = self._keys[key_codes]
        return self._fleet.process_many(keys, table, on_incident=self._record_incident, **options)

    def _record_incident(self, key: str, incident: Incident) -> None:
        super()._record_incident(key if self._has_keys else "", incident)


def _map_channels(
    columns: list[str], saved_channels: Sequence[Hashable], state_path: Path | None
) -> dict[str, Hashable]:
    """Map each column to its channel. A saved detector's names are retained."""
    if tuple(saved_channels) == tuple(range(len(columns))):  # it was trained on arrays
        return dict(zip(columns, saved_channels, strict=True))
    unmatched = [name for name in saved_channels if isinstance(name, str) and name not in columns]
    channels: dict[str, Hashable] = {name: name for name in columns}
    for name in columns:
        if name not in saved_channels and (channel := match_name(name, unmatched)):
            unmatched.remove(channel)
            channels[name] = channel
    new_columns = [name for name, channel in channels.items() if channel not in saved_channels]
    if saved_channels and len(new_columns) == len(columns):
        raise ValueError(
            f"{state_path} has the channels {format_names(saved_channels)}, but the file has "
            f"{format_names(columns)}: rename the columns, or start a new state"
        )
    if saved_channels and new_columns:
        logger.warning("%s gains the channels %s", state_path, format_names(new_columns))
    if absent := [name for name in saved_channels if name not in channels.values()]:
        logger.warning("the file lacks %s, which will count as missing", format_names(absent))
    return channels
