"""Input options, limits, and the matching of option values to column names."""

import functools
import logging
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from streamrrcf.io.numbers import BOOLEAN_WORDS, MISSING_WORDS, parse_number

MAX_MESSAGE_BYTES = 2**18
MAX_COLUMNS = 16_384  # the width of a spreadsheet
HEAD_ROW_COUNT = 300  # rows from which the layout is inferred


@dataclass(frozen=True)
class InputOptions:
    """Each field is the command-line option of the same name. Unset ones are inferred."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    keep: Sequence[str] = ()
    time_column: Sequence[str] = ()
    key_column: str | None = None
    tag_column: Sequence[str] = ()
    value_column: str | None = None
    quality_column: str | None = None
    good_quality: Sequence[str] = ()
    join_tags: bool = False
    format: str = "auto"
    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str = "utf-8"
    header_line: int | None = None
    first_line: int | None = None
    last_line: int | None = None
    missing: Sequence[str] = ()
    lenient: bool = False
    channel_references: Sequence[tuple[str, str]] = ()  # such as ("--direction", "flow")
    _logged: set[Hashable] = field(default_factory=set, compare=False)

    @functools.cached_property
    def missing_values(self) -> frozenset[str | float]:
        """The lowercase words, and the numbers, that stand for a missing value."""
        words = {text.strip().lower() for text in self.missing}
        numbers = {parse_number(word, self.decimal or ".") for word in words - {*BOOLEAN_WORDS}}
        return MISSING_WORDS | words | {number for number in numbers if number is not None}

    def log_once(self, subject: Hashable, message: str, level: int = logging.WARNING) -> None:
        """Log one message for each subject, for a bounded number of subjects."""
        if subject not in self._logged and len(self._logged) < 200:
            self._logged.add(subject)
            logging.getLogger(__name__).log(level, "%s", message)


def match_name(text: str, names: Collection[str]) -> str | None:
    """Return the only name that equals `text` except for letter case and outer spaces."""
    if text in names:
        return text
    matches = [name for name in names if name.strip().casefold() == text.strip().casefold()]
    return matches[0] if len(matches) == 1 else None


def match_names(requested: Sequence[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the names that an option's values select, and the values that select none."""
    matched, unmatched = [], []
    for text in requested:
        items = [text] if match_name(text, names) else filter(None, text.split(","))
        for item in items:
            if name := match_name(item, names):
                matched.append(name)
            elif members := [name for name in names if name.startswith(f"{item.strip()}.")]:
                matched += members
            else:
                unmatched.append(item)
    return list(dict.fromkeys(matched)), unmatched


def format_names(names: Iterable[object], max_count: int = 20) -> str:
    texts = [f"{name!r:.100}" for name in names]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def make_positional_name(position: int, column_count: int) -> str:
    """Name an unnamed column, counting from 1. Zero padding keeps the names in sorted order."""
    return f"column {position:0{len(str(column_count))}}"
