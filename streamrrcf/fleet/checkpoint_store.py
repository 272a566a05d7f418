"""A fleet's state directory: one immutable file per device, and an index of the current files.

A new state gets a new file name, so a checkpoint is one transaction on the index, and a file that
the index does not reference can be deleted. The index is stored twice, so that either copy can be
rebuilt from the other.
"""

import contextlib
import io
import json
import logging
import re
import secrets
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.persistence.archive import pack, unpack
from streamrrcf.persistence.atomic_write import fsync_directory
from streamrrcf.persistence.state_reader import StateError

logger = logging.getLogger(__name__)

INDEX_FILE_NAMES = ("index.sqlite", "index-mirror.sqlite")

_DEVICE_FILE_NAME = re.compile(r"[0-9a-f]{32}\.npz")
# Long enough for `streamrrcf status` to finish, so that it cannot make `watch` fail to start.
_LOCK_TIMEOUT_SECONDS = 1.0
_PRAGMAS = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;"
# Format 1 has the first two tables. SQLite has no checksums, and the header has its own.
_SCHEMA = (
    "fleet (only INTEGER PRIMARY KEY, header BLOB NOT NULL)",
    "devices (key TEXT PRIMARY KEY, file TEXT NOT NULL)",
    "summaries (key TEXT PRIMARY KEY, sequence INTEGER, status TEXT, crc INTEGER) WITHOUT ROWID",
    "gateway (only INTEGER PRIMARY KEY, state BLOB NOT NULL, crc INTEGER)",
)


class DeviceRecord(NamedTuple):
    """A device's row in the index. The file includes the journal records up to `sequence`."""

    file_name: str
    status: DeviceStatus | None
    sequence: int = 0


class _IndexContents(NamedTuple):
    generation: int = 0
    header: Any = None
    records: Mapping[str, DeviceRecord] = frozendict()
    gateway_state: bytes | None = None


def generate_file_name() -> str:
    return f"{secrets.token_hex(16)}.npz"


def delete_file(path: Path) -> None:
    """Delete an unreferenced file. On failure it is deleted when the directory is next opened."""
    with contextlib.suppress(OSError):
        path.unlink()


def acquire_lock(path: Path, timeout: float = _LOCK_TIMEOUT_SECONDS) -> FileLock:
    """Lock `path` with flock, which, unlike a POSIX lock, survives closing another descriptor."""
    lock = FileLock(path, timeout, thread_local=False, preserve_lock_file=True)
    try:
        lock.acquire()
    except Timeout:
        raise _create_in_use_error(path.parent) from None
    return lock


class CheckpointStore:
    """The last checkpoint of a fleet, locked against other processes until `close`.

    Attributes
    ----------
    header
        The fleet's own data at that checkpoint, or None in a new directory.
    records
        The index row of each key.
    gateway_state
        Opaque data that `watch` committed, or None.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.device_directory = self.path / "devices"
        self.device_directory.mkdir(parents=True, exist_ok=True)
        self._lock = acquire_lock(self.path / "lock")
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._generation, self.header, records, self.gateway_state = self._load_index()
            self.records = dict(records)
            self._delete_orphan_files()
            for directory in (self.path, self.path.parent):
                with contextlib.suppress(PermissionError):  # the parent may not be readable
                    fsync_directory(directory)
            on_failure.pop_all()

    def commit(
        self,
        header: object,
        changes: Mapping[str, DeviceRecord | None],
        gateway_state: bytes | None = None,
    ) -> None:
        """Make these synced files current; None removes a key. A failed call can be repeated."""
        packed_header = pack(header)
        fsync_directory(self.device_directory)
        self._generation += 1
        for name in INDEX_FILE_NAMES:
            with self._connect(name) as index, index:
                index.execute("BEGIN IMMEDIATE")
                index.execute(f"PRAGMA user_version = {self._generation}")
                _write_index(index, packed_header, changes, gateway_state)
        self.header, self.gateway_state = header, gateway_state or self.gateway_state
        for key, record in changes.items():
            previous = self.records.pop(key, None)
            if record:
                self.records[key] = record
            if previous and not (record and record.file_name == previous.file_name):
                delete_file(self.device_directory / previous.file_name)

    def close(self) -> None:
        self._lock.release()

    def _load_index(self) -> _IndexContents:
        """Read the newer valid copy of the index, and overwrite the other if it differs."""
        copies: dict[str, _IndexContents] = {}
        errors: dict[str, StateError] = {}
        for name in INDEX_FILE_NAMES:
            try:
                with self._connect(name) as index:
                    copies[name] = _read_index(index, f"the fleet in {self.path}")
            except StateError as error:
                errors[name] = error
        copies = {name: copy for name, copy in copies.items() if isinstance(copy.header, dict)}
        if not copies:
            if errors:
                raise next(iter(errors.values()))
            if self._list_device_files():
                raise StateError(
                    f"the index of {self.path} is damaged: it is missing or empty, "
                    "although device files exist"
                )
            return _IndexContents()
        source_name = max(copies, key=lambda name: copies[name].generation)
        contents = copies[source_name]
        for name in INDEX_FILE_NAMES:
            if copies.get(name) != contents and name != source_name:
                if name not in copies and contents.generation > 1:
                    cause = errors.get(name, f"{self.path / name} is missing or empty")
                    logger.warning("%s; restoring it from %s", cause, source_name)
                if name in errors:
                    (self.path / name).unlink()
                with self._connect(source_name) as source, self._connect(name) as target:
                    source.backup(target)
        return contents

    def _list_device_files(self) -> set[str]:
        names = (path.name for path in self.device_directory.iterdir())
        return set(filter(_DEVICE_FILE_NAME.fullmatch, names))

    def _delete_orphan_files(self) -> None:
        referenced = {record.file_name for record in self.records.values()}
        for name in self._list_device_files() - referenced:
            delete_file(self.device_directory / name)

    @contextlib.contextmanager
    def _connect(self, name: str) -> Iterator[sqlite3.Connection]:
        """Open a copy of the index, and translate SQLite's exceptions."""
        path = self.path / name
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=0)) as index:
                index.executescript(_PRAGMAS)
                yield index
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise _create_in_use_error(self.path) from error
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                raise OSError(f"cannot access the index {path}: {error}") from error
            raise StateError(f"the index {path} is damaged: {error}") from error


def _create_in_use_error(directory: Path) -> BlockingIOError:
    return BlockingIOError(f"the state directory {directory} is in use by another process or fleet")


def _write_index(
    index: sqlite3.Connection,
    header: bytes,
    changes: Mapping[str, DeviceRecord | None],
    gateway_state: bytes | None,
) -> None:
    for table in _SCHEMA:
        index.execute(f"CREATE TABLE IF NOT EXISTS {table}")
    index.execute("REPLACE INTO fleet VALUES (0, ?)", (header,))
    if gateway_state is not None:
        checksum = zlib.crc32(gateway_state)
        index.execute("REPLACE INTO gateway VALUES (0, ?, ?)", (gateway_state, checksum))
    for key, record in changes.items():
        if record is None:
            index.execute("DELETE FROM devices WHERE key = ?", (key,))
            index.execute("DELETE FROM summaries WHERE key = ?", (key,))
            continue
        status = record.status and record.status.to_json()
        index.execute(
            "INSERT INTO devices VALUES (?, ?) ON CONFLICT DO UPDATE SET file = excluded.file",
            (key, record.file_name),
        )
        summary = key, record.sequence, status
        checksum = _compute_checksum(record.file_name, *summary)
        index.execute("REPLACE INTO summaries VALUES (?, ?, ?, ?)", (*summary, checksum))


def _compute_checksum(*values: object) -> int:
    return zlib.crc32(json.dumps(values).encode())


def _read_index(index: sqlite3.Connection, source: str) -> _IndexContents:
    # Files that the index does not reference are deleted, so it is validated first.
    (integrity,) = index.execute("PRAGMA integrity_check(1)").fetchone()
    if integrity != "ok":
        raise sqlite3.DatabaseError(integrity)
    tables = {name for (name,) in index.execute("SELECT name FROM sqlite_schema")}
    if not tables:
        return _IndexContents()
    (generation,) = index.execute("PRAGMA user_version").fetchone()
    header = gateway_state = None
    for (data,) in index.execute("SELECT CAST(header AS BLOB) FROM fleet"):
        header = unpack(io.BytesIO(data), source)
    query = "SELECT key, file, NULL, NULL, NULL FROM devices"
    if generation:
        query = "SELECT key, file, sequence, status, crc FROM devices NATURAL LEFT JOIN summaries"
        if index.execute("SELECT key FROM summaries EXCEPT SELECT key FROM devices").fetchall():
            raise sqlite3.DatabaseError("a summary has no device")
        for gateway_state, checksum in index.execute(
            "SELECT CAST(state AS BLOB), crc FROM gateway"
        ):
            if zlib.crc32(gateway_state) != checksum:
                raise sqlite3.DatabaseError("the checksum of the gateway's state does not match")
    records = {}
    for key, file_name, sequence, status, checksum in index.execute(query):
        try:
            if not (isinstance(key, str) and _DEVICE_FILE_NAME.fullmatch(file_name)):
                raise ValueError(f"invalid file name {file_name!r:.60}")
            if checksum not in (None, _compute_checksum(file_name, key, sequence, status)):
                raise ValueError("the checksum does not match")
            status = status and DeviceStatus.from_json(status)
            records[key] = DeviceRecord(file_name, status, int(sequence or 0))
        except (ValueError, TypeError) as error:
            raise sqlite3.DatabaseError(f"invalid row for key {key!r:.60}: {error}") from error
    return _IndexContents(generation, header, records, gateway_state)
