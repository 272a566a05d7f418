"""Shards in other processes, since the work on a sample mostly holds the GIL.

Workers are plain subprocesses: unlike `multiprocessing`, they need no `__main__` guard in the
user's script and inherit no lock. Pickle is used only on the pipes to these child processes.
"""

import contextlib
import logging
import logging.handlers
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import IO, Any, cast

from streamrrcf.fleet.shard import Shard

_WORKER_CODE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve_requests()"


class WorkerError(ChildProcessError):
    """A worker process has exited, and its devices' uncommitted samples are lost."""


class WorkerPool:
    """Shard 0 in this process and each further shard in a worker, built from these arguments."""

    def __init__(self, shard_arguments: Sequence[tuple[Any, ...]]) -> None:
        self.local_shard = Shard(*shard_arguments[0])
        self._workers = dict(enumerate(map(_Worker, shard_arguments[1:]), start=1))

    @property
    def is_broken(self) -> bool:
        return any(worker.has_failed for worker in self._workers.values())

    def call_shards(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call a method of these shards in parallel. Raises a shard's exception after all end."""
        if self._workers and self.is_broken:
            raise WorkerError("a worker process has exited: reopen the fleet from its checkpoint")
        reply_queues = {
            index: self._workers[index].submit((method, shard_arguments))
            for index, shard_arguments in arguments.items()
            if index
        }
        replies = (
            {0: _call_method(self.local_shard, method, arguments[0])} if 0 in arguments else {}
        )
        for index, reply_queue in reply_queues.items():
            replies[index], log_records = reply_queue.get()
            for record in log_records:
                logging.getLogger(record.name).handle(record)
        for reply in replies.values():
            if isinstance(reply, Exception):
                raise reply
        return replies

    def broadcast(self, method: str, *arguments: Any) -> list[Any]:
        indices = range(len(self._workers) + 1)
        return list(self.call_shards(method, dict.fromkeys(indices, arguments)).values())

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
        self.local_shard.close()
        del self.local_shard


class _Worker:
    """A worker process. A thread does its I/O, so KeyboardInterrupt cannot split a message."""

    def __init__(self, shard_arguments: tuple[Any, ...]) -> None:
        self.has_failed = False
        self._process = subprocess.Popen(
            [sys.executable, "-c", _WORKER_CODE, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Only the parent handles Ctrl-C.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._requests: queue.SimpleQueue[tuple[bytes, queue.SimpleQueue[Any]] | None]
        self._requests = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._forward_requests, daemon=True)
        self._thread.start()
        self.submit(shard_arguments)

    def submit(self, request: object) -> queue.SimpleQueue[Any]:
        """Queue a request. The returned queue receives the reply and the worker's log records."""
        reply_queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._requests.put((pickle.dumps(request), reply_queue))
        return reply_queue

    def close(self) -> None:
        self._process.kill()  # all durable state has been flushed
        self._requests.put(None)
        self._thread.join()
        with contextlib.suppress(OSError), self._process:
            pass

    def _forward_requests(self) -> None:
        for request, reply_queue in iter(self._requests.get, None):
            try:
                _send_message(self._process.stdin, request)
                reply_queue.put(pickle.load(cast(IO[bytes], self._process.stdout)))
            except Exception as error:
                self.has_failed = True
                message = f"a worker process has exited ({error}): reopen the fleet"
                reply_queue.put((WorkerError(message), []))


def serve_requests() -> None:
    """The main function of a worker: answer requests until the parent closes the pipe."""
    # A service manager signals every process, and the parent needs its workers for a checkpoint.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # printed text must not enter the reply pipe
    log_queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
    logging.getLogger("streamrrcf").addHandler(logging.handlers.QueueHandler(log_queue))
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError), replies:
        shard, reply = Shard(*pickle.load(sys.stdin.buffer)), None
        while True:
            log_records = [log_queue.get() for _ in range(log_queue.qsize())]
            _send_message(replies, pickle.dumps((reply, log_records)))
            reply = _call_method(shard, *pickle.load(sys.stdin.buffer))


def _call_method(shard: Shard, method: str, arguments: tuple[Any, ...]) -> Any:
    """The method's result or exception."""
    try:
        return getattr(shard, method)(*arguments)
    except Exception as error:
        return error


def _send_message(pipe: Any, message: bytes) -> None:
    pipe.write(message)
    pipe.flush()
