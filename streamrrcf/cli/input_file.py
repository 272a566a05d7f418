"""The input file of `detect` and `evaluate`: opening it, and checking its times."""

import argparse
import contextlib
import logging
import shutil
import sys
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamrrcf._typing import BoolArray
from streamrrcf.cli.console import show_progress
from streamrrcf.core.intervals import Intervals
from streamrrcf.io.batches import Batch
from streamrrcf.io.file_reader import SensorFile
from streamrrcf.io.intervals import read_interval_file
from streamrrcf.io.options import InputOptions, format_names

logger = logging.getLogger(__name__)

_ORDER_WARNINGS = {
    "earlier": "out of time order: {}. Rows are scored as they come, so sort the file first",
    "repeated": "with the same time as the row before: {}. For several series, see --key-column "
    "and --tag-column",
    "unknown": "with no time, or an impossible one: {}",
}


def add_file_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="CSV, JSON Lines or line protocol, gzipped or not; Parquet; a workbook; - for a pipe",
    )


def get_file_title(file_name: str) -> str:
    return "standard input" if file_name == "-" else Path(file_name).name


@contextlib.contextmanager
def open_sensor_file(file_name: str, options: InputOptions) -> Iterator[SensorFile]:
    """Validate the file and log its schema. A pipe is first copied to a temporary file."""
    with contextlib.ExitStack() as stack:
        path = Path(file_name)
        if file_name == "-" or not path.is_file():
            pipe = sys.stdin.buffer if file_name == "-" else stack.enter_context(path.open("rb"))
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamrrcf-"))
            with (path := Path(directory, "input")).open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        size = path.stat().st_size
        try:
            with show_progress("checking", size, "B") as set_progress:
                file = SensorFile(path, options, lambda fraction: set_progress(fraction * size))
        except ValueError as error:
            raise ValueError(f"{get_file_title(file_name)}: {error}") from error
        _log_schema(file)
        yield file


def _log_schema(file: SensorFile) -> None:
    time_names = format_names(file.schema.time_columns)
    time = f"; time: {time_names}" if time_names else ""
    key = f"; one detector for each {format_names(file.key_columns)}" if file.key_columns else ""
    logger.info("scoring %s%s%s", format_names(file.channels, 100), time, key)
    if time_names and not file.schema.time_kind:
        logger.warning("%s has no dates or numbers, so rows are scored without a time", time_names)
    if file.is_newest_first:
        logger.info("the file is newest first, so it is scored from its last row")
    folded_keys: dict[str, str] = {}
    for key in file.keys:
        folded = "".join(unicodedata.normalize("NFKC", key).casefold().split())
        if (other := folded_keys.setdefault("".join(filter(str.isprintable, folded)), key)) != key:
            logger.warning("the keys %a and %a look alike, but are scored separately", other, key)
            break


def read_file_intervals(path: Path | None, file: SensorFile) -> Intervals:
    """Read intervals for `file`, and warn of keys that it lacks."""
    intervals = read_interval_file(path, file.options) if path else Intervals()
    if unknown_keys := [key for key in intervals.by_key if key not in file.keys]:
        logger.warning("%s has keys that the input lacks: %s", path, format_names(unknown_keys))
    return intervals


def read_maintenance(path: Path | None, file: SensorFile) -> Intervals:
    if path and not file.schema.time_kind:
        raise ValueError("--maintenance needs a time column (see --time-column)")
    return read_file_intervals(path, file)


def compute_interval_mask(intervals: Intervals, batch: Batch, file: SensorFile) -> BoolArray:
    """Return which rows lie in an interval of their key."""
    times = batch.get_times()
    mask = intervals.compute_mask(times)
    for key, key_intervals in intervals.by_key.items():
        rows = np.flatnonzero(batch.key_codes == file.keys.get(key, -1))
        mask[rows] = key_intervals.compute_mask(times.take(rows))
    return mask


class TimeOrderCheck:
    """Counts the rows whose time is earlier than their key's previous one, equal, or unknown."""

    def __init__(self, file: SensorFile) -> None:
        self._file, self._last_times = file, np.full(len(file.keys), np.nan)
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}
        self.end_time = -np.inf

    def add_batch(self, batch: Batch) -> None:
        steps = batch.compute_time_steps(self._last_times)
        self.end_time = float(np.fmax.reduce(self._last_times))
        masks = {"earlier": steps < 0, "repeated": steps == 0, "unknown": np.isnan(batch.times)}
        for kind, mask in masks.items():
            if self._file.schema.time_kind and mask.any():
                self._counts[kind] += int(mask.sum())
                self._first_lines.setdefault(kind, batch.lines[mask.argmax()])

    def log_warnings(self) -> None:
        for kind, count in self._counts.items():
            location = self._file.format_location(self._first_lines[kind])
            logger.warning(
                "rows %s", _ORDER_WARNINGS[kind].format(f"{count:,}, the first on {location}")
            )
