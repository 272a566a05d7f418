"""The detectors of one process: in memory up to a budget, and otherwise in files.

Statements are ordered so that an exception between any two, such as KeyboardInterrupt, leaves each
device with its latest state in the first of these that has it: memory, a swap file, a device file.
"""

import contextlib
import itertools
import logging
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.fleet.checkpoint_store import DeviceRecord, delete_file, generate_file_name
from streamrrcf.fleet.device_params import DeviceParams
from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.fleet.memory import WORKING_COPY_COUNT, HeapTrimmer, estimate_resident_bytes
from streamrrcf.fleet.state_file import load_stream_detector
from streamrrcf.fleet.swap import MAX_SWAP_FILE_COUNT, SwapFile
from streamrrcf.persistence.atomic_write import fsync_file
from streamrrcf.persistence.state_reader import StateError
from streamrrcf.pipeline.config import MUTABLE_PARAMETERS

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class CacheEntry:
    """A detector in memory. If `is_dirty`, its key must be in `uncommitted_keys`."""

    detector: StreamRRCF
    last_access: int
    channels: frozenset[Any] = frozenset()
    nbytes: int = 0
    next_size_update: int = 0  # a sample count
    is_dirty: bool = False


class DetectorCache:
    """Loads, evicts and saves detectors. `records` are the devices of the last checkpoint."""

    def __init__(
        self,
        records: dict[str, DeviceRecord],
        directory: Path,
        params: DeviceParams,
        default_seed: int,
        memory_budget: int,
    ) -> None:
        self.entries: dict[str, CacheEntry] = {}
        self.records = records
        self.uncommitted_keys: set[str] = set()
        self.nbytes = self.eviction_count = 0
        self._directory = directory
        self._params = params
        self._default_seed = default_seed
        self._budget = memory_budget
        self._trimmer = HeapTrimmer(memory_budget)
        self._indexed_keys = set(records)  # keys that the index may contain
        self._private_files: set[str] = set()  # files that the index cannot reference
        self._swap_files: dict[str, SwapFile] = {}
        self._clock = itertools.count(1)
        self._evicted_last_access: dict[str, int] = {}
        self._transient_key: str | None = None
        self._random = random.Random(0)

    def get_or_load(self, key: str) -> CacheEntry:
        """The key's entry, created if the key is new. An OSError leaves every device unchanged."""
        entry = self.entries.get(key)
        if entry is None:
            entry = CacheEntry(self._load_detector(key), 0, is_dirty=key in self._swap_files)
            self._free_memory(key, estimate_resident_bytes(entry.detector))
            self.entries[key] = entry
            self._close_swap_file(key)
            self.update_size(entry)
        elif self.nbytes + WORKING_COPY_COUNT * entry.nbytes > self._budget:
            self._free_memory(key, entry.nbytes)
        entry.last_access = next(self._clock)
        return entry

    def __contains__(self, key: str) -> bool:
        return key in self.entries or key in self._swap_files or key in self.records

    def get_dirty_entry(self, key: str) -> CacheEntry:
        """`get_or_load` for a detector that is about to change."""
        entry = self.get_or_load(key)
        if not entry.is_dirty:
            self.uncommitted_keys.add(key)
            entry.is_dirty = True
        return entry

    def get_usage(self) -> tuple[int, int]:
        """The resident bytes and the number of evictions."""
        return self.nbytes, self.eviction_count

    def update_size(self, entry: CacheEntry) -> None:
        detector = entry.detector
        nbytes = estimate_resident_bytes(detector)
        self.nbytes, entry.nbytes = self.nbytes + nbytes - entry.nbytes, nbytes
        entry.channels = frozenset(detector.channels)
        # A new detector grows quickly, so it is measured more often.
        entry.next_size_update = detector.n_seen + min(detector.n_seen // 8 + 1, 256)

    def get_status(self, key: str) -> DeviceStatus:
        stored = self._swap_files.get(key) or self.records.get(key)
        if key not in self.entries and stored and stored.status:
            return stored.status
        return DeviceStatus.from_detector(self.get_or_load(key).detector)

    def set_params(self, params: DeviceParams) -> None:
        """Apply changed parameters now to the detectors in memory, and on loading to the others."""
        self._params = params
        for key, entry in self.entries.items():
            if changes := self._find_param_changes(key, entry.detector):
                self.uncommitted_keys.add(key)
                entry.is_dirty = True
                entry.detector.mutate(changes)

    def remove(self, key: str) -> None:
        self.uncommitted_keys.add(key)
        self._replace_record(key, None)
        self._close_swap_file(key)
        if entry := self.entries.pop(key, None):
            self.nbytes -= entry.nbytes
        self._evicted_last_access.pop(key, None)
        if key not in self._indexed_keys:
            self.uncommitted_keys.discard(key)

    def get_uncommitted_keys(self) -> list[str]:
        return list(self.uncommitted_keys)

    def flush(self, keys: Iterable[str]) -> dict[str, DeviceRecord | None]:
        """Write and sync these devices' files for a commit. None stands for a removed device."""
        keys = [key for key in keys if key in self.uncommitted_keys]
        for key in keys:
            self._save_detector(key)
        changes = {key: self.records.get(key) for key in keys}
        for key, record in changes.items():
            if record:
                self._indexed_keys.add(key)
                self._private_files.discard(record.file_name)
                with contextlib.suppress(FileNotFoundError):  # reported when the device is loaded
                    fsync_file(self._directory / record.file_name)
        return changes

    def mark_committed(self, keys: Iterable[str]) -> None:
        self.uncommitted_keys.difference_update(keys)

    def close(self) -> None:
        for key in list(self._swap_files):
            self._close_swap_file(key)

    def _free_memory(self, key: str, nbytes: int) -> None:
        """Evict other devices until `key`, which takes `nbytes`, fits in the budget."""
        is_resident = key in self.entries
        added_bytes = 0 if is_resident else nbytes
        limit = self._budget - added_bytes - WORKING_COPY_COUNT * nbytes
        while self.nbytes > limit and len(self.entries) > is_resident:
            try:
                self._evict(self._select_victim(key))
            except OSError:
                if self.nbytes + added_bytes > self._budget:
                    raise
                return

    def _select_victim(self, key: str) -> str:
        """Choose the device to evict for `key`.

        LRU misses on every access of a cycle that exceeds the budget. Here, `key` replaces a random
        device only if that one was idle since before the previous access of `key`. Otherwise `key`
        replaces the last such transient device, so the miss rate equals the excess over the budget.
        """
        candidates = list(self.entries)
        if key in self.entries:
            candidates.remove(key)
            return self._random.choice(candidates)
        candidate = self._random.choice(candidates)
        if self.entries[candidate].last_access < self._evicted_last_access.get(key, 0):
            return candidate
        transient_key, self._transient_key = self._transient_key, key
        return transient_key if transient_key in self.entries else candidate

    def _evict(self, key: str) -> None:
        entry = self.entries[key]
        self._close_swap_file(key)
        if entry.is_dirty and len(self._swap_files) < MAX_SWAP_FILE_COUNT:
            self._swap_files[key] = SwapFile(entry.detector, self._directory.parent)
        else:
            self._save_detector(key)
        del self.entries[key]
        self.nbytes -= entry.nbytes
        self._evicted_last_access[key] = entry.last_access
        self.eviction_count += 1
        self._trimmer.record_free(entry.nbytes)

    def _load_detector(self, key: str) -> StreamRRCF:
        if key in self._swap_files:
            detector = self._swap_files[key].load_detector()
        elif key in self.records:
            path = self._directory / self.records[key].file_name
            try:
                detector = load_stream_detector(path)
            except (StateError, FileNotFoundError) as error:
                if isinstance(error.__cause__, MemoryError):
                    raise MemoryError(str(error)) from error
                return self._quarantine_file(key, path, error)
        else:
            return self._create_detector(key)
        if changes := self._find_param_changes(key, detector):
            detector.mutate(changes)
        return detector

    def _create_detector(self, key: str) -> StreamRRCF:
        params = self._params.resolve(key)
        if params["seed"] is None:  # replaying the journal must create the same detector
            params["seed"] = self._default_seed
        detector = StreamRRCF(**params)
        detector.requires_named_channels = False  # a parameter may name another device's channel
        return detector

    def _find_param_changes(self, key: str, detector: StreamRRCF) -> Mapping[str, Any]:
        params = self._params.resolve(key)
        return {
            name: params[name]
            for name in MUTABLE_PARAMETERS
            if getattr(detector, name) != params[name]
        }

    def _quarantine_file(self, key: str, path: Path, error: Exception) -> StreamRRCF:
        """Move a damaged file to `damaged/`, and replace it with that of a new detector."""
        detector = self._create_detector(key)
        record = self._write_file(detector)
        self.uncommitted_keys.add(key)
        cause = f"{path} is missing"
        if path.exists():
            target = self._directory.with_name("damaged") / path.name
            target.parent.mkdir(exist_ok=True)
            cause = f"{error}; moved the file to {path.replace(target)}"
        self._replace_record(key, record)
        logger.error("device %.200r restarts with a new detector: %s", key, cause)
        return detector

    def _save_detector(self, key: str) -> None:
        entry = self.entries.get(key)
        if entry and entry.is_dirty:
            self._replace_record(key, self._write_file(entry.detector))
            entry.is_dirty = False
        elif not entry and key in self._swap_files:
            self._replace_record(key, self._write_file(self._swap_files[key].load_detector()))
        self._close_swap_file(key)

    def _close_swap_file(self, key: str) -> None:
        if swap_file := self._swap_files.pop(key, None):
            swap_file.close()

    def _write_file(self, detector: StreamRRCF) -> DeviceRecord:
        path = self._directory / generate_file_name()
        try:
            path.write_bytes(detector.to_bytes())
        except OSError as error:
            delete_file(path)
            raise OSError(error.errno, error.strerror, str(self._directory)) from error
        self._private_files.add(path.name)
        return DeviceRecord(path.name, DeviceStatus.from_detector(detector))

    def _replace_record(self, key: str, record: DeviceRecord | None) -> None:
        previous = self.records.get(key)
        if record:
            self.records[key] = record
        elif previous:
            del self.records[key]
        if previous and previous.file_name in self._private_files:
            self._private_files.remove(previous.file_name)
            delete_file(self._directory / previous.file_name)
