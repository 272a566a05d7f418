"""Conversion of a fault log, as pairs or a table, to (start, end) pairs."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

lazy import narwhals

from streamrrcf.samples.tables import is_list_of_dicts

# The names of the start column and of the end column.
BOUND_NAME_PATTERNS = r"(?i)start|begin|^from\b", r"(?i)(?:\b|_)end|stop|until|finish|^to\b"


def read_fault_log(faults: Any) -> list[tuple[Any, Any]]:
    """Return the (start, end) of each fault, with ISO 8601 text converted to datetimes.

    `faults` is an iterable of pairs, or a data frame, dict of columns or list of dicts. A table
    needs one column named like "start" and one like "end", unless it has only two columns.

    Examples
    --------
    >>> read_fault_log({"cause": ["leak"], "start_row": [40], "end_row": [55]})
    [(40, 55)]
    """
    frame = narwhals.from_native(faults, pass_through=True, eager_only=True)
    if isinstance(frame, narwhals.DataFrame):
        faults = frame.to_dict(as_series=False)
    if is_list_of_dicts(faults):
        faults = {name: [fault.get(name) for fault in faults] for name in faults[0]}
    if isinstance(faults, dict):
        faults = zip(*(faults[name] for name in _select_columns(list(faults))), strict=True)
    pairs = []
    for index, fault in enumerate(faults):
        try:
            start, end = fault
            pairs.append((_parse_bound(start, time.min), _parse_bound(end, time.max)))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"fault {index} must be a pair (start, end) of numbers, datetimes or ISO 8601 "
                f"text, not {fault!r}"
            ) from error
    return pairs


def _parse_bound(bound: Any, time_of_day: time) -> Any:
    """A date without a time gets `time_of_day`, so that an end date includes its day."""
    if isinstance(bound, str):
        with suppress(ValueError):
            return datetime.combine(date.fromisoformat(bound), time_of_day)
        return datetime.fromisoformat(bound)
    return datetime.combine(bound, time_of_day) if type(bound) is date else bound


def _select_columns(names: list[Any]) -> list[Any]:
    start_names, end_names = (
        [name for name in names if re.search(pattern, str(name))] for pattern in BOUND_NAME_PATTERNS
    )
    if len(start_names) == len(end_names) == 1:
        return start_names + end_names
    if len(names) == 2:
        return names
    raise ValueError(f"a fault log needs one 'start' and one 'end' column, not {names!r:.200}")
