"""A CSV file of time intervals, such as maintenance windows or a fault log."""

import re
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

from streamrrcf.core.intervals import Intervals, select_bound_names
from streamrrcf.core.times import read_time, restore_time
from streamrrcf.io.columns import NUMBER_KINDS, Column
from streamrrcf.io.lines import LineDecoder
from streamrrcf.io.options import MAX_MESSAGE_BYTES, InputOptions
from streamrrcf.io.times import match_datetime
from streamrrcf.samples.column_roles import DEVICE_NAME

_KEY_NAME = re.compile(r"(?i)key|topic|(tag|sensor|entity)[ _]?(name|id)?")


def read_interval_file(path: Path, options: InputOptions) -> Intervals:
    """Read rows of start, end and an optional key."""
    try:
        text = path.read_text(options.encoding).removeprefix("\ufeff")
        return _parse_intervals(text.split("\n"), options) if text.strip() else Intervals()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _parse_intervals(lines: list[str], options: InputOptions) -> Intervals:
    decoder = LineDecoder(lines, InputOptions(lenient=True), MAX_MESSAGE_BYTES)
    records = dict(decoder.decode_rows(lines, 1))
    decoder.check_last_row()
    names = decoder.names or list(next(iter(records.values()), ()))
    bounds = select_bound_names(names, allows_extra_columns=True)
    key_names = [name for name in names if name.lower() == (options.key_column or "").lower()]
    key_names += [name for name in names[2:] if name.startswith("column ")]
    key_names += [n for n in names if _KEY_NAME.fullmatch(n) or DEVICE_NAME.fullmatch(n)]
    column = Column("/".join(bounds), options)
    for line_number, name in product(records, bounds):
        column.add_cell(records[line_number].get(name), f"line {line_number}")
    by_key: dict[str, list[Any]] = {}
    for line_number, record in records.items():
        texts = [str(record.get(name)) for name in bounds]
        pair = [_parse_bound(text, column) for text in texts]
        try:
            Intervals([pair])
        except ValueError as error:
            raise ValueError(
                f"line {line_number}: expected a start and a later end, both with a time zone or "
                f"neither, got {texts!r:.150}"
            ) from error
        key = str(record.get(key_names[0]) or "") if key_names else ""
        by_key.setdefault(key, []).append(pair)
    return Intervals(by_key.pop("", ()), by_key)


def _parse_bound(text: str, column: Column) -> Any:
    if column.get_fraction(*NUMBER_KINDS) > 0.5:
        return restore_time(*read_time(column.parse_number(text)))
    bound, match = restore_time(*column.parse_datetime(text)), match_datetime(text)
    return bound.date() if isinstance(bound, datetime) and match and not match["clock"] else bound
