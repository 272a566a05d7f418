"""Terminal output: results on standard output, log records and progress on standard error."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from numba.core import event
lazy from tqdm import tqdm

logger = logging.getLogger(__name__)

_progress_bars: list[Any] = []


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        message = escape_control_characters(" ".join(record.getMessage().splitlines()))
        with contextlib.suppress(OSError):  # a log on a full disk must not stop the scoring
            for progress_bar in _progress_bars:
                progress_bar.clear()
            print(f"streamrrcf: {level}{message}", file=sys.stderr, flush=True)


def escape_control_characters(text: str) -> str:
    r"""Escape unprintable characters, so that input text cannot control a terminal.

    Examples
    --------
    >>> print(escape_control_characters("\x1b[2J°C"))
    \x1b[2J°C
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the package's log records of level INFO and above, one line each."""
    package_logger, handler = logging.getLogger("streamrrcf"), _StderrHandler()
    previous_level = package_logger.level
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)


def log_compilation() -> AbstractContextManager[object]:
    """Within this context, log the first miss in numba's cache."""
    context: AbstractContextManager[object]
    context = event.install_listener("numba:compile", _CompilationListener())
    return context


class _CompilationListener(event.Listener):
    has_logged = False

    def on_start(self, event: object) -> None:
        if not self.has_logged:
            self.has_logged = True
            logger.info("compiling for this machine; later runs load the cached result")

    def on_end(self, event: object) -> None:
        pass


@contextlib.contextmanager
def show_progress(task: str, total: int, unit: str) -> Iterator[Callable[[float], object]]:
    """Show a bar if standard error is a terminal. Yields a setter for the completed amount."""
    if not sys.stderr.isatty():
        yield lambda completed: None
        return
    with tqdm(desc=task, total=total, unit=unit, unit_scale=True, leave=False) as progress_bar:
        _progress_bars.append(progress_bar)
        try:
            yield lambda completed: progress_bar.update(completed - progress_bar.n)
        finally:
            _progress_bars.remove(progress_bar)


def write_results(data: bytes) -> None:
    """Write to standard output, which may be the terminal that shows a progress bar."""
    if sys.stdout.isatty():
        for progress_bar in _progress_bars:
            progress_bar.clear()
        lines = data.decode().split("\n")
        data = "\n".join(map(escape_control_characters, lines)).encode()
    unwritten = memoryview(data)
    while unwritten:  # under `python -u`, a write may be partial
        unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
    sys.stdout.buffer.flush()
