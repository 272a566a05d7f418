"""The syntax of dates and times of day."""

import contextlib
import functools
import re
from datetime import UTC, datetime

from streamrrcf.core.times import NAIVE_TIME, get_utc_offset, read_time

_FIELD = r"(?:[0-9]{1,2}|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_SEPARATOR = r"(?:[-/.]|[.,]? )"
_DATE = (
    rf"(?:[0-9]{{4}}|{_FIELD}){_SEPARATOR}{_FIELD}{_SEPARATOR}(?:[0-9]{{4}}|[0-9]{{1,2}})"
    r"|[12][0-9]{7}"
)
_SUFFIX = r" ?(?:[ap]m)? ?(?:z|utc|gmt|[a-z]{2,3}t)? ?(?:[-+][0-9]{1,2}:?(?:[0-9]{2})?)?"
# These patterns are valid for `re` and for RE2.
CLOCK_PATTERN = rf"(?i:[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:[.,][0-9]+)?)?{_SUFFIX})"
DATETIME_PATTERN = (
    rf"(?i:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})(?:(?:[t_-]|,? +)?"
    r"(?P<clock>[0-9]{1,2}(?:[:.][0-9]{1,2}){1,2}|[0-9]{6}|[0-9]{4})(?:[.,:](?P<fraction>[0-9]+))?"
    rf"(?P<suffix>{_SUFFIX}))?)"
)
DATE_ORDER_PATTERNS = {
    "dmy": r"(?:1[3-9]|[23][0-9])[-/. ]+[0-9]{1,2}[-/. ]",
    "mdy": r"[0-9]{1,2}[-/. ]+(?:1[3-9]|[23][0-9])[-/. ]",
    "ambiguous": r"[0-9]{1,2}[-/. ]+[0-9]{1,2}[-/. ]",
}
match_datetime = re.compile(DATETIME_PATTERN).fullmatch
_match_iso_prefix = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:").match


def parse_datetime(text: str, date_order: str | None) -> tuple[float, float]:
    """Return `(seconds, zone)`, like `read_time`. `date_order` applies to dates like 01/02/03."""
    if _match_iso_prefix(text):
        with contextlib.suppress(ValueError):
            return read_time(datetime.fromisoformat(text))
    if not (match := match_datetime(text)):
        return read_time(None)
    date, suffix = parse_date(match["date"], date_order), match["suffix"] or ""
    if date is None or (clock := parse_clock(f"{match['clock'] or ''} {suffix}")) is None:
        return read_time(None)
    microseconds = int((match["fraction"] or "").ljust(6, "0")[:6])
    return ((date + clock) * 1e6 + microseconds) / 1e6, parse_zone(suffix)


@functools.lru_cache(4096)
def parse_date(text: str, date_order: str | None) -> float | None:
    fields = [text[:4], text[4:6], text[6:]] if text.isdecimal() else re.split(r"\W+", text)
    if fields[0].isalpha():
        date_order = "mdy"
    elif len(fields[0]) == 4:
        date_order = "ymd"
    elif not date_order or (date_order == "mdy" and fields[1].isalpha()):
        date_order = "dmy"
    directives = [
        "%b" if field.isalpha() else "%Y" if len(field) == 4 else f"%{letter}"
        for letter, field in zip(date_order, fields, strict=True)
    ]
    normalized = " ".join(field[:3] if field.isalpha() else field for field in fields)
    try:
        return datetime.strptime(normalized, " ".join(directives)).replace(tzinfo=UTC).timestamp()
    except ValueError, re.PatternError:  # the latter for a repeated directive
        return None


@functools.lru_cache(2**17)  # every second of a day
def parse_clock(text: str) -> float | None:
    """Convert the `clock` and `suffix` groups, joined by a space, to seconds after midnight UTC."""
    clock, _, suffix = text.lower().partition(" ")
    hour, minute, second, *_ = *map(int, re.findall("[0-9]{1,2}", clock)), 0, 0, 0
    if hour > 24 or minute > 59 or second > 60:
        return None
    if (period := suffix.lstrip()[:2]) in ("am", "pm"):
        hour = hour % 12 + 12 * (period == "pm")
    return hour * 3600 + minute * 60 + second - float(get_utc_offset(parse_zone(suffix)))


def parse_zone(suffix: str) -> float:
    """Return the UTC offset in seconds that ends a time, or NAIVE_TIME."""
    if match := re.search(r"([-+])([01]?[0-9]):?([0-5][0-9])?$", suffix):
        return int(match[1] + "1") * (int(match[2]) * 3600 + int(match[3] or 0) * 60)
    return 0 if suffix.lower().endswith(("z", "utc", "gmt")) else NAIVE_TIME
