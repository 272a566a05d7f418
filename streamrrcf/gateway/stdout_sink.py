"""Delivery of the outbox to standard output."""

import contextlib
import errno
import logging
import os
import queue
import select
import stat
import threading
import time
from typing import IO

from streamrrcf.gateway.outbox import Outbox
from streamrrcf.gateway.records import encode_lines, is_event_record

logger = logging.getLogger(__name__)

# A write of this size to a pipe is atomic, so SIGKILL cannot leave a partial line.
_ATOMIC_WRITE_BYTES = getattr(select, "PIPE_BUF", 4096)
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_RETRY_SECONDS = 0.25


class StreamSink:
    """A sink that writes JSON Lines. A thread does the writing, since the reader may stall."""

    def __init__(self, stream: IO[bytes], outbox: Outbox) -> None:
        # A thread that blocks in a buffered stream would hold its lock at exit.
        self._stream: IO[bytes] = getattr(stream, "raw", stream)
        self._outbox = outbox
        self._is_regular_file = False
        with contextlib.suppress(OSError):
            self._is_regular_file = stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
        self._chunks: queue.SimpleQueue[tuple[bytes, bool] | None] = queue.SimpleQueue()
        self._progress = threading.Event()
        self._error: OSError | None = None
        self._sent_count = self._written_count = self._confirmed_count = 0
        threading.Thread(target=self._write_chunks, daemon=True).start()

    def send(self) -> None:
        written_count = self._written_count
        self._outbox.mark_delivered(written_count - self._confirmed_count)
        self._confirmed_count = written_count
        if self._error:
            raise self._error
        in_flight_count = self._sent_count - written_count
        if len(self._outbox) > in_flight_count:
            records = self._outbox.get_records(in_flight_count)
            self._sent_count += len(records)
            needs_sync = self._is_regular_file and any(map(is_event_record, records))
            self._chunks.put((encode_lines(records), needs_sync))

    def wait(self, timeout: float) -> None:
        self._progress.wait(timeout)
        self._progress.clear()

    def close(self) -> None:
        self._chunks.put(None)

    def _write_chunks(self) -> None:
        try:
            for data, needs_sync in iter(self._chunks.get, None):
                start = 0
                while start < len(data):
                    stop = len(data)
                    if not self._is_regular_file:
                        stop = data.rfind(b"\n", start, start + _ATOMIC_WRITE_BYTES) + 1
                        stop = stop or data.index(b"\n", start) + 1
                    self._write_fully(memoryview(data)[start:stop])
                    if needs_sync:  # an alarm that counts as delivered must survive a power failure
                        os.fsync(self._stream.fileno())
                    self._written_count += data.count(b"\n", start, stop)
                    start = stop
                self._progress.set()
        except OSError as error:
            self._error = error
            self._progress.set()

    def _write_fully(self, data: memoryview) -> None:
        has_failed = False
        while data:
            try:
                written = self._stream.write(data)
            except OSError as error:
                if not (self._is_regular_file and error.errno in _DISK_FULL_ERRORS):
                    raise
                if not has_failed:
                    logger.error("cannot write to standard output: %s; retrying", error.strerror)
                has_failed, written = True, 0
            if written:
                data = data[written:]
            else:  # a non-blocking stream returns None
                time.sleep(_RETRY_SECONDS)
