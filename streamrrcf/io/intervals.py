"""A CSV file of time intervals, such as maintenance windows or a fault log."""

import bisect
import re
from itertools import accumulate, product
from pathlib import Path

from streamrrcf.core.times import NO_TIME, read_time
from streamrrcf.io.columns import NUMBER_KINDS, Column
from streamrrcf.io.lines import LineDecoder
from streamrrcf.io.options import MAX_MESSAGE_BYTES, InputOptions, format_names
from streamrrcf.io.times import match_datetime
from streamrrcf.samples.column_roles import DEVICE_NAME
from streamrrcf.samples.fault_log import BOUND_NAME_PATTERNS

_KEY_NAME = re.compile(r"(?i)key|topic|(tag|sensor|entity)[ _]?(name|id)?")


class Intervals:
    """Closed intervals in seconds. Those under the key `""` apply to every key."""

    def __init__(self, by_key: dict[str, list[tuple[float, float]]]) -> None:
        self.by_key = by_key
        self._bounds: dict[str, tuple[list[float], list[float]]] = {}

    def get_intervals(self, key: str) -> list[tuple[float, float]]:
        return sorted({*self.by_key.get("", ()), *self.by_key.get(key, ())})

    def get_bounds(self, key: str) -> tuple[list[float], list[float]]:
        """Return the key's sorted starts, and for each the latest end up to it."""
        key = key if key in self.by_key else ""
        if key not in self._bounds:
            intervals = self.get_intervals(key)
            ends = accumulate((end for _, end in intervals), max)
            self._bounds[key] = [start for start, _ in intervals], list(ends)
        return self._bounds[key]

    def contains(self, key: str, time: float | None) -> bool:
        starts, ends = self.get_bounds(key)
        return time is not None and (n := bisect.bisect(starts, time)) > 0 and time <= ends[n - 1]


def read_intervals(path: Path, options: InputOptions) -> Intervals:
    """Read rows of start, end and an optional key. An end date with no time includes its day."""
    try:
        text = path.read_text(options.encoding).removeprefix("\ufeff")
        return _parse_intervals(text.split("\n"), options) if text.strip() else Intervals({})
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _parse_intervals(lines: list[str], options: InputOptions) -> Intervals:
    decoder = LineDecoder(lines, InputOptions(lenient=True), MAX_MESSAGE_BYTES)
    records = {n: r for n, line in enumerate(lines, 1) for r in decoder.decode_line(line, n)}
    names = decoder.names or list(next(iter(records.values()), ()))
    bounds = [name for pattern in BOUND_NAME_PATTERNS for name in names if re.search(pattern, name)]
    if len(bounds := bounds or names[:2]) != 2:
        raise ValueError(f"expected one start and one end column among {format_names(names)}")
    key_names = [name for name in names if name.lower() == (options.key_column or "").lower()]
    key_names += [name for name in names[2:] if name.startswith("column ")]
    key_names += [n for n in names if _KEY_NAME.fullmatch(n) or DEVICE_NAME.fullmatch(n)]
    column = Column("/".join(bounds), options)
    for line_number, name in product(records, bounds):
        column.add_cell(records[line_number].get(name), f"line {line_number}")
    by_key: dict[str, list[tuple[float, float]]] = {}
    for line_number, record in records.items():
        texts = [str(record.get(name)) for name in bounds]
        is_numeric = column.get_fraction(*NUMBER_KINDS) > 0.5
        (start, start_zone), (end, end_zone) = (
            read_time(column.parse_number(text)) if is_numeric else column.parse_datetime(text)
            for text in texts
        )
        if not is_numeric and (match := match_datetime(texts[1])) and not match["clock"]:
            end += 86_400 - 1e-3
        if NO_TIME in (start_zone, end_zone) or end < start:
            raise ValueError(
                f"line {line_number}: expected a start and a later end, got {texts!r:.150}"
            )
        key = str(record.get(key_names[0]) or "") if key_names else ""
        by_key.setdefault(key, []).append((start, end))
    return Intervals(by_key)
