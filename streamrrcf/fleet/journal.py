"""An append-only redo log of what a fleet did since its checkpoint.

A plain file rather than an SQLite table: an append of 100 bytes survives SIGKILL at once, and
reaches the disk with the next group `sync`, whereas each SQLite commit writes whole pages.

A frame is a marker, the body's length and CRC-32, and the body in MessagePack. A segment file is
named after the sequence number of its first record.
"""

import contextlib
import io
import logging
import mmap
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from streamrrcf.fleet.checkpoint_store import delete_file
from streamrrcf.persistence.atomic_write import fsync_descriptor, fsync_directory

logger = logging.getLogger(__name__)

# The key, the sample, its time as (seconds, zone), and whether it is a maintenance sample.
type JournalSample = tuple[str, Any, tuple[float, float] | None, bool]
# The name of a `Router.execute_command` command, the key, and further arguments.
type JournalCommand = tuple[str, str, Sequence[Any]]

_MARKER = b"\xc1J"  # 0xC1 is unused in MessagePack and in UTF-8
_FRAME_HEADER = struct.Struct("<2sII")
_SEGMENT_PATTERN = "[0-9]" * 16 + ".log"
# This bounds the time that deleting one segment takes.
_MAX_SEGMENT_BYTES = 2**24


class SyncError(OSError):
    """The journal could not be synced. A retry could succeed although the data is lost."""


class JournalRecord(msgspec.Struct, array_like=True, gc=False):
    """One atomic unit. The fleet replays the samples and commands, and `watch` the annotation."""

    sequence: int
    samples: Sequence[JournalSample]
    commands: Sequence[JournalCommand]
    annotation: msgspec.Raw


_ENCODER = msgspec.msgpack.Encoder()
_DECODER = msgspec.msgpack.Decoder(JournalRecord)


class Journal:
    """The segment files in `directory`. Appends always go to a new segment.

    Attributes
    ----------
    sequence
        The number of the last record.
    nbytes
        The size of the records since the last `rotate`, those of earlier runs included.
    """

    def __init__(self, directory: Path, sequence: int) -> None:
        self.sequence = sequence
        self._directory = directory
        self.nbytes = sum(path.stat().st_size for path in self._list_segments())
        self._file: io.FileIO | None = None
        self._offset = 0
        self._is_synced = True

    def read_records(self, after: int, log_damage: bool = False) -> Iterator[JournalRecord]:
        """Yield the valid records whose sequence number exceeds `after`, in order."""
        for path in self._list_segments():
            for record in _read_segment(path, log_damage):
                if record.sequence > after:
                    after = record.sequence
                    yield record

    def append(
        self, samples: Sequence[JournalSample], commands: Sequence[JournalCommand], annotation: Any
    ) -> None:
        """Write one record. After an OSError nothing was appended, and the call can be repeated."""
        encoded_annotation = msgspec.Raw(_ENCODER.encode(annotation))
        body = _ENCODER.encode((self.sequence + 1, samples, commands, encoded_annotation))
        frame = memoryview(_FRAME_HEADER.pack(_MARKER, len(body), zlib.crc32(body)) + body)
        if self._file and self._offset >= _MAX_SEGMENT_BYTES:
            self.sync()
            self.close()
        file = self._file or self._create_segment()
        try:
            written = 0
            while written < len(frame):
                written += file.write(frame[written:])
        except OSError as error:
            file.seek(self._offset)  # the next frame overwrites the partial one
            with contextlib.suppress(OSError):
                file.truncate()
            raise OSError(error.errno, error.strerror, str(self._directory)) from error
        self.sequence += 1
        self._offset += len(frame)
        self.nbytes += len(frame)
        self._is_synced = False

    def sync(self) -> None:
        """Block until every appended record is on the disk."""
        if self._file and not self._is_synced:
            try:
                fsync_descriptor(self._file.fileno())
            except OSError as error:
                raise SyncError(error.errno, error.strerror, str(self._directory)) from error
        self._is_synced = True

    def rotate(self) -> None:
        """End the current segment, so that a checkpoint of this moment can delete it."""
        self.sync()
        self.close()
        self.nbytes = 0

    def delete_oldest_segment(self, sequence: int) -> bool:
        """Delete one segment that ended by `sequence`. Returns False if there is none."""
        for path in self._list_segments()[:1]:
            if int(path.stem) <= sequence:
                delete_file(path)
                return not path.exists()
        return False

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _list_segments(self) -> list[Path]:
        return sorted(self._directory.glob(_SEGMENT_PATTERN))

    def _create_segment(self) -> io.FileIO:
        self._directory.mkdir(exist_ok=True)
        # A file of this name holds no valid record, or `sequence` would be higher.
        path = self._directory / f"{self.sequence + 1:016}.log"
        path.touch()
        fsync_directory(self._directory)
        fsync_directory(self._directory.parent)
        self._file, self._offset = io.FileIO(path, "w"), 0
        return self._file


def _read_segment(path: Path, log_damage: bool) -> Iterator[JournalRecord]:
    """Yield the frames that pass their checksum, resuming at the next marker after one fails."""
    if not path.stat().st_size:
        return
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # A killed process may not have synced records that are about to be acknowledged.
        fsync_descriptor(file.fileno())
        offset = valid_bytes = 0
        while 0 <= offset <= len(data) - _FRAME_HEADER.size:
            marker, length, checksum = _FRAME_HEADER.unpack_from(data, offset)
            start = offset + _FRAME_HEADER.size
            body = data[start : start + length] if marker == _MARKER else b""
            if body and zlib.crc32(body) == checksum:
                yield _DECODER.decode(body)
                valid_bytes += _FRAME_HEADER.size + length
                offset = start + length
            else:
                offset = data.find(_MARKER, offset + 1)
        if log_damage and valid_bytes < len(data):
            logger.warning(
                "skipped %d bytes of incomplete or damaged records in %s",
                len(data) - valid_bytes,
                path,
            )
