"""Samples from a pipe, a terminal or a file, as soon as their lines are complete."""

import os
import queue
import threading

from streamrrcf.gateway.counters import Counters
from streamrrcf.gateway.interfaces import Batch
from streamrrcf.io.stream_parser import StreamParser

_CHUNK_BYTES = 2**16


class StreamSource:
    """A source that reads a file descriptor, one chunk at a time and only on request."""

    backlog_count = 0
    is_receiving = True

    def __init__(self, descriptor: int, parser: StreamParser, counters: Counters) -> None:
        self._parser = parser
        self._counters = counters
        self._read_requests = threading.Semaphore(0)
        self._chunks: queue.SimpleQueue[bytes | OSError] = queue.SimpleQueue()
        self._is_reading = self._is_stopped = self._has_ended = False
        self._has_partial_line = False
        # A thread does the waiting, because Windows cannot poll a pipe.
        threading.Thread(target=self._read_chunks, args=(descriptor,), daemon=True).start()

    def confirm_liveness(self, since: float) -> bool:
        return True

    def receive(self, timeout: float) -> Batch | None:
        if self._has_ended:
            return None
        if not (self._is_reading or self._is_stopped):
            self._is_reading = True
            self._read_requests.release()
        try:
            chunk = self._chunks.get(timeout=timeout)
        except queue.Empty:
            if not self._is_stopped:
                return Batch([], [])
            if self._has_partial_line:  # "21.5" cut to "2" must not be scored
                return None
            chunk = b""
        self._is_reading = False
        if isinstance(chunk, OSError):
            raise chunk
        self._has_ended = not chunk
        self._has_partial_line = not chunk.rstrip(b"\0").endswith((b"\n", b"\r"))
        batch = Batch([], [])
        for line_number, item in self._parser.feed(chunk):
            if isinstance(item, ValueError):
                self._counters.record_rejection(line_number, item)
            else:
                batch.samples.append(item)
                batch.origins.append(line_number)
        return batch

    def acknowledge(self) -> None:
        """A pipe has no acknowledgements."""

    def stop(self) -> None:
        self._is_stopped = True

    def _read_chunks(self, descriptor: int) -> None:
        while self._read_requests.acquire():
            try:
                chunk = os.read(descriptor, _CHUNK_BYTES)
            except OSError as error:
                self._chunks.put(error)
                return
            self._chunks.put(chunk)
            if not chunk:
                return
