"""Process-wide set-up for a long-running service: stop signals and non-blocking logging."""

import contextlib
import logging
import logging.handlers
import os
import queue
import signal
import sys
import threading
import warnings
from collections.abc import Iterator

_MAX_QUEUED_LOG_RECORDS = 10_000
_LOG_FLUSH_TIMEOUT_SECONDS = 5.0


@contextlib.contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """An event that signals set, so that the program stops between batches, not within one."""
    stop_event = threading.Event()
    signal_count = 0

    def handle_signal(signal_number: int, frame: object) -> None:
        nonlocal signal_count
        signal_count += 1  # `set` takes a lock, so a nested handler must not call it again
        if signal_count == 1:
            stop_event.set()
        elif signal_number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C exits at once

    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    signal_numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in signal_numbers
        if signal.getsignal(signal_number) != signal.SIG_IGN
    }
    try:
        yield stop_event
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


class _DroppingQueueHandler(logging.handlers.QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            super().enqueue(record)


@contextlib.contextmanager
def log_in_background(stop_event: threading.Event) -> Iterator[None]:
    """Emit the package's log records from a thread, so that a stalled reader blocks only that."""
    logger = logging.getLogger("streamrrcf")
    records: queue.Queue[logging.LogRecord] = queue.Queue(_MAX_QUEUED_LOG_RECORDS)
    handlers, logger.handlers = logger.handlers, [_DroppingQueueHandler(records)]
    listener = logging.handlers.QueueListener(records, *handlers)
    listener.start()

    def flush_records() -> None:
        records.join()
        listener.stop()

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *details: logger.warning("%s", message)
            yield
    finally:
        logger.handlers = handlers
        flusher = threading.Thread(target=flush_records, daemon=True)
        flusher.start()
        while flusher.is_alive():
            flusher.join(_LOG_FLUSH_TIMEOUT_SECONDS)
            if flusher.is_alive() and stop_event.is_set():
                # The blocked thread holds the lock that a normal exit needs.
                os._exit(1 if sys.exception() else 0)
