"""One detector per device, within a memory budget, on one core or several."""

import contextlib
import dataclasses
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from streamrrcf.core.results import Explanation, Incident, Result, Results
from streamrrcf.core.times import NO_TIME, read_time
from streamrrcf.core.validation import check_integer
from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.fleet.checkpoint_store import CheckpointStore, DeviceRecord
from streamrrcf.fleet.device_params import DeviceParams, Params
from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.fleet.header import FleetHeader
from streamrrcf.fleet.memory import MEMORY_BUDGET
from streamrrcf.fleet.partitioning import merge_outcomes, split_table
from streamrrcf.fleet.routing import Router, validate_key
from streamrrcf.fleet.shard import Outcome
from streamrrcf.fleet.state_file import convert_state_file
from streamrrcf.loading import from_bytes
from streamrrcf.persistence.atomic_write import PathLike
from streamrrcf.samples.channels import MAX_CHANNELS, MAX_KEYS, Sample
lazy from streamrrcf.fleet.journal import Journal
lazy from streamrrcf.fleet.replay import replay_journal

type IncidentCallback = Callable[[str, Incident], object]

MAX_DEVICE_CHANNELS = 256


class Fleet:
    """One `StreamRRCF` for each key, created with the key's first sample.

    Each device gets exactly the results of a separate `StreamRRCF(**detector_params)`, whatever the
    budget and the number of cores. Calls from several threads are serialized.

    Parameters
    ----------
    folder
        The state directory, resumed if it exists. One fleet can use it at a time. A saved
        `StreamRRCF` at this path is converted into a directory in which it has the key `""`.
        With None, devices are evicted to a temporary directory, and nothing persists.
    memory_budget
        Bytes for the detectors in memory. The others are evicted to the directory.
    max_keys
        Samples of further keys are rejected.
    max_channels
        A sample that would give its device more channels is rejected, unless absent ones expire.
    n_jobs
        The number of processes that share the devices and the budget, this one included; -1 for
        one per core. They speed up `process_many` and `process_samples`.
    device_params
        Parameters by key or by MQTT topic pattern, which override `detector_params`. Later
        patterns override earlier ones, and an exact key overrides all. None retains the saved ones.
    **detector_params
        Those of `StreamRRCF`. The directory stores them. On resuming, a changed mutable parameter
        is applied and logged, and a changed immutable one raises ValueError.

    Attributes
    ----------
    note
        Plain data that each checkpoint stores, such as an offset in the stream. If it is set, an
        exception leaves `with` without a checkpoint, so that it stays consistent with the devices.

    Examples
    --------
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with Fleet(directory, seed=0) as fleet:
    ...         _ = fleet.process_one("pump", {"flow": 3.2})
    ...         _ = fleet.process_many(["fan", "pump"], {"flow": [1.0, 3.3]})
    ...     with Fleet(directory) as fleet:
    ...         {key: fleet.detector(key).n_seen for key in sorted(fleet)}
    {'fan': 1, 'pump': 2}
    """

    def __init__(
        self,
        folder: PathLike | None = None,
        *,
        memory_budget: int = MEMORY_BUDGET,
        max_keys: int = MAX_KEYS,
        max_channels: int = MAX_DEVICE_CHANNELS,
        n_jobs: int = 1,
        device_params: Mapping[str, Params] | None = None,
        **detector_params: Any,
    ) -> None:
        self.memory_budget = check_integer("memory_budget", memory_budget, 1, 2**60)
        self.max_keys = check_integer("max_keys", max_keys, 1, 10**8)
        self.max_channels = check_integer("max_channels", max_channels, 1, MAX_CHANNELS)
        n_jobs = (os.process_cpu_count() or 1) if n_jobs == -1 else n_jobs
        self.n_jobs = check_integer("n_jobs", n_jobs, 1, 1024)
        self.is_persistent = folder is not None
        self._lock = threading.RLock()
        self._journal: Journal | None = None
        if folder is not None and not Path(folder).exists():
            DeviceParams(detector_params, device_params or {})  # raises before creating anything
        with contextlib.ExitStack() as resources:
            if folder is None:
                folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="streamrrcf-"))
            convert_state_file(Path(folder))
            self._store = store = CheckpointStore(Path(folder))
            resources.callback(store.close)
            if store.header is None:
                params = DeviceParams(detector_params, device_params or {})
                store.commit(FleetHeader(params, self.max_channels).get_state(), {})
            self._header = FleetHeader.from_state(store.header, f"the fleet in {store.path}")
            self.note = self._header.note
            self._router = Router(store, self._header, self.n_jobs, self.memory_budget)
            resources.callback(self._router.close)
            # The journal is replayed with the parameters that it was written with.
            self._replay_journal()
            self._apply_params(detector_params, device_params)
            self._release = weakref.finalize(self, resources.pop_all().close)

    def process_one(
        self,
        key: str,
        x: Sample,
        on_alarm: Callable[[Explanation], object] | None = None,
        *,
        t: Any = None,
        on_incident: IncidentCallback | None = None,
    ) -> Result:
        """`StreamRRCF.process_one` for this key's device. A rejected sample changes nothing.

        `on_incident` is called with the key and the incident when one opens or closes.

        Examples
        --------
        >>> with Fleet() as fleet:
        ...     fleet.process_one("pump", {"flow": None}).missing
        1
        """
        explain, router = on_alarm is not None, self._router
        events: list[Incident] = []
        with self._lock:
            if type(key) is str and router.shard_indices.get(key) == 0:
                outcome: Outcome = router.local_shard.process_one(key, x, t, explain, events)
            else:
                (outcome,) = self.process_samples(
                    [(key, x, t)], explain, on_incident=lambda _, event: events.append(event)
                )
        if isinstance(outcome, Exception):
            raise outcome
        result, _, explanation = outcome
        if on_alarm and explanation is not None:
            on_alarm(explanation)
        if on_incident:
            for incident in events:
                on_incident(key, incident)
        return result

    def skip_one(self, key: str, x: Sample, t: Any = None) -> None:
        """`StreamRRCF.skip_one` for this key's device: time advances, and `x` is never learned."""
        (outcome,) = self.process_samples([(key, x, t, True)])
        if isinstance(outcome, Exception):
            raise outcome

    def process_samples(
        self,
        samples: Sequence[tuple[Any, ...]],
        explain: bool = False,
        *,
        on_incident: IncidentCallback | None = None,
    ) -> list[Outcome]:
        """Process samples whose devices may have different channels.

        Parameters
        ----------
        samples
            Tuples `(key, x)`, `(key, x, t)` or `(key, x, t, skip)`.

        Returns
        -------
        list
            For each sample, either the exception that rejected it or a tuple: the `Result`, the
            device's sample count, and, with `explain`, the explanation of an alarm.

        Examples
        --------
        >>> with Fleet() as fleet:
        ...     valid, invalid = fleet.process_samples([("pump", {"flow": 3.2}), ("fan", "off")])
        >>> valid[1], type(invalid).__name__
        (1, 'ValueError')
        """
        with self._lock_open_fleet():
            outcomes, events = self._router.process_samples(samples, explain, self.max_keys)
        if on_incident:
            for key, incident in events:
                on_incident(key, incident)
        return outcomes

    def process_many(
        self,
        keys: Any,
        X: Any,
        on_alarm: Callable[[int, Explanation], object] | None = None,
        *,
        t: Any = None,
        skip: Any = None,
        on_incident: IncidentCallback | None = None,
    ) -> Results:
        """Process the rows of a table, each with the device of its key. Equals the loop.

        Each device is loaded at most once, so this is far faster than the loop when the devices do
        not fit in memory.

        Parameters
        ----------
        keys
            One key for each row.
        X, t, skip
            The table, its times and its maintenance mask, as in `StreamRRCF.process_many`.
        on_alarm
            Called with the row index and the explanation of each alarm, in the order of the rows.
        on_incident
            Called with the key and the incident when one opens or closes, device by device.

        Returns
        -------
        Results
            With `incident_keys`, the key of each item of `incidents`.

        Raises
        ------
        ValueError
            If the keys or the table are invalid. Nothing has changed.
        DeviceError
            If some devices rejected their rows. It holds the results of the others.

        Examples
        --------
        >>> with Fleet() as fleet:
        ...     fleet.process_many(["a", "b", "a"], [1.0, None, 2.0]).missing.tolist()
        [0, 1, 0]
        """
        partition = split_table(keys, X, t, skip, self.max_channels)
        with self._lock_open_fleet():
            if new_keys := [
                key for key in partition.tables if key not in self._router.shard_indices
            ]:
                self._router.check_capacity(new_keys[-1], len(new_keys), self.max_keys)
            outcomes = self._router.dispatch("process_tables", partition.tables, bool(on_alarm))
        return merge_outcomes(partition, outcomes, on_alarm, on_incident)

    def detector(self, key: str) -> StreamRRCF:
        """A copy of this key's detector.

        Examples
        --------
        >>> with Fleet() as fleet:
        ...     _ = fleet.process_one("pump", 3.2)
        ...     fleet.detector("pump").n_seen
        1
        """
        detector: StreamRRCF = from_bytes(self._call_device("query_detector", key, "to_bytes"))
        return detector

    def get_status(self, key: str) -> DeviceStatus:
        """A device's sample count, last time, readiness and open incidents, without loading it.

        Examples
        --------
        >>> with Fleet() as fleet:
        ...     _ = fleet.process_one("pump", 3.2, t=60.0)
        ...     fleet.get_status("pump")[:3]
        (1, 60.0, False)
        """
        status: DeviceStatus = self._call_device("get_status", key)
        return status

    def get_incidents(self, key: str) -> list[Incident]:
        """`StreamRRCF.get_incidents` for this key's device."""
        return list(self._call_device("query_detector", key, "get_incidents"))

    def dismiss_incident(self, key: str, id: int) -> Incident:
        """`StreamRRCF.dismiss_incident` for this key's device."""
        incident: Incident = self._execute_command("dismiss_incident", key, id)
        return incident

    def check_silence(self, now: Any) -> list[tuple[str, Incident]]:
        """Open the silence incidents that begin by `now`, and return them with their keys.

        Only devices whose silence deadline has passed are loaded.
        """
        seconds, zone = read_time(now)
        if zone == NO_TIME:
            raise ValueError(f"now must be a time, got {now!r}")
        incidents = []
        with self._lock_open_fleet():
            for key in self:
                deadline = self.get_status(key).silence_deadline
                if deadline is not None and deadline <= seconds:
                    opened = self._execute_command("check_silence", key, now)
                    incidents += [(key, incident) for incident in opened]
        return incidents

    def mutate(self, detector_params: Params) -> None:
        """Change mutable parameters of all devices, except where `device_params` overrides them."""
        with self._lock_open_fleet():
            self._apply_params(detector_params, None)

    def remove(self, key: str) -> None:
        """Delete a device. A further sample with its key starts a new detector.

        Examples
        --------
        >>> with Fleet() as fleet:
        ...     _ = fleet.process_one("pump", 3.2)
        ...     fleet.remove("pump")
        ...     "pump" in fleet
        False
        """
        self._execute_command("remove", key)

    def checkpoint(self) -> None:
        """Atomically make the current state of all devices the one that the directory resumes.

        If it fails, the previous checkpoint is intact and the fleet remains usable.

        Examples
        --------
        >>> with tempfile.TemporaryDirectory() as directory, Fleet(directory) as fleet:
        ...     fleet.note = {"offset": 1200}
        ...     fleet.checkpoint()
        """
        with self._lock_open_fleet():
            if self.is_persistent:
                self._commit(self._get_uncommitted_keys(), self._get_sequence())

    def close(self, checkpoint: bool = True) -> None:
        """Write a checkpoint, stop the workers and unlock the directory. `with` calls this.

        If the checkpoint fails outside `with`, the fleet stays open, and the call can be repeated.

        Examples
        --------
        >>> Fleet().close()
        """
        with self._lock:
            if checkpoint and self._release.alive and not self._router.is_broken:
                self.checkpoint()
            self._release()
            self._router.shard_indices.clear()

    @property
    def detector_params(self) -> dict[str, Any]:
        """The parameters of devices without overrides, defaults included."""
        return dict(self._header.params.defaults)

    @property
    def nbytes(self) -> int:
        """The bytes that the detectors in memory count against the budget."""
        with self._lock_open_fleet():
            return sum(nbytes for nbytes, _ in self._router.broadcast("get_usage"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        try:
            # After an exception the devices may be ahead of the offset in the note.
            self.close(checkpoint=error_type is None or self.note is None)
        finally:
            self.close(checkpoint=False)

    def __len__(self) -> int:
        return len(self._router.shard_indices)

    def __contains__(self, key: object) -> bool:
        return key in self._router.shard_indices

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._router.shard_indices))

    @contextlib.contextmanager
    def _lock_open_fleet(self) -> Iterator[None]:
        with self._lock:
            if not self._release.alive:
                raise ValueError("the fleet is closed")
            yield

    def _call_device(self, method: str, key: str, *arguments: Any) -> Any:
        with self._lock_open_fleet():
            return self._router.call_device(method, key, *arguments)

    def _replay_journal(self) -> None:
        """Apply what a `watch` process journaled after its last checkpoint."""
        directory, applied_sequence = self._store.path / "journal", self._header.applied_sequence
        if directory.exists() or self._store.gateway_state:
            self._journal = Journal(directory, applied_sequence)
            replay_journal(self._journal, applied_sequence, self._store.records, self._router)

    def _apply_params(self, params: Params, device_params: Mapping[str, Params] | None) -> None:
        header = self._header.with_params(params, device_params, self, str(self._store.path))
        self._header = dataclasses.replace(header, max_channels=self.max_channels)
        self._router.broadcast("configure", header.params, self.max_channels)

    def _execute_command(self, name: str, key: str, *arguments: Any) -> Any:
        with self._lock_open_fleet():
            return self._router.execute_command(name, validate_key(key), *arguments)

    def _get_sequence(self) -> int:
        return self._journal.sequence if self._journal else self._header.applied_sequence

    def _get_uncommitted_keys(self) -> list[str]:
        return [key for keys in self._router.broadcast("get_uncommitted_keys") for key in keys]

    def _commit(
        self, keys: Collection[str], applied_sequence: int, gateway_state: bytes | None = None
    ) -> None:
        """Save these devices and the header in one transaction."""
        changes: dict[str, DeviceRecord | None] = {}
        sequence = self._get_sequence()
        for shard_changes in self._router.broadcast("flush", keys):
            for key, record in shard_changes.items():
                # A key that was removed and added again can be reported by two shards.
                if record or key not in changes:
                    changes[key] = record and record._replace(sequence=sequence)
        header = dataclasses.replace(
            self._header, note=self.note, applied_sequence=applied_sequence
        )
        self._store.commit(header.get_state(), changes, gateway_state)
        self._header = header
        self._router.broadcast("mark_committed", keys)
