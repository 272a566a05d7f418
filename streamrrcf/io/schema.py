"""The role of each column: channel, time, key, tag, quality, or ignored."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import filterfalse, takewhile

from streamrrcf.io.columns import NUMBER_KINDS, TEXT_KINDS, TIME_KINDS, Column
from streamrrcf.io.options import InputOptions, format_names, match_name, match_names
from streamrrcf.io.times import match_datetime
from streamrrcf.samples import column_roles as roles
from streamrrcf.samples.time_column import CellKind, TimeRank, rank_time_column

SERIES_FIELD = "_series"  # the measurement and tag set of an InfluxDB point
_MIN_NUMBER_FRACTION = 0.1  # a column with a smaller fraction of numbers is text
_CLOCK_NAMES = ("time", "zeit", "uhrzeit")  # under which 13.05.00 is not a date


class Schema:
    """The roles that follow from the options, the column names and the cells seen so far."""

    def __init__(
        self,
        columns: Mapping[str, Column],
        options: InputOptions,
        index_names: Collection[str] = (),
        needs_time_name: bool = False,
    ) -> None:
        self._columns, self._options = columns, options
        self.unmatched: dict[tuple[str, str], str] = {}  # a message by option and value
        selected = self._select("columns") or self._select("value_column")
        self.key_columns = self._select("key_column")
        self.passthrough_columns = self._select("keep")
        excluded, self.tag_columns = self._select("exclude"), self._select("tag_column")
        reserved = {*selected, *excluded, *self.key_columns, *self.tag_columns}
        available = [name for name in columns if name not in reserved]
        self.time_columns = self._select("time_column")
        if conflicts := {*selected} & {*self.time_columns, *self.key_columns}:
            raise ValueError(f"{format_names(conflicts)} cannot be scored and be the time or key")
        if not options.time_column:
            self.time_columns = _find_time_columns(
                [columns[name] for name in available], needs_time_name
            )
        self.time_kind, self.time_template = self._infer_time_format()
        available = [name for name in available if name not in self.time_columns]
        self._find_long_table_columns(available)

        self.channels = selected
        self.ignored: dict[str, str] = {}  # the reason for each
        self.non_numeric: list[str] = []  # ignored only because they have no numbers yet
        if not (options.columns or selected):
            self._find_channels(available, index_names)
        if len(self.channels) == 1 and not (self.tag_columns or self.key_columns):
            self._find_unnamed_tag_column()
        for option, text in options.channel_references:
            if not (options.join_tags or match_name(text, self.channels + self.non_numeric)):
                self._add_unmatched(option, text, self.channels)

    def make_channel_name(self, tag: str, column: str) -> str:
        """Name the channel that a tag becomes when tags are joined."""
        return tag if column == self.value_column else f"{tag}.{column}"

    def log_ignored_columns(self) -> None:
        if text := ", ".join(f"{n!r:.100} ({self.ignored[n]})" for n in list(self.ignored)[:50]):
            self._options.log_once(hash(tuple(self.ignored)), f"not scored: {text}", logging.INFO)

    def _select(self, option: str) -> list[str]:
        value = getattr(self._options, option) or ()
        matched, unmatched = match_names([value] if type(value) is str else value, self._columns)
        for text in unmatched:
            self._add_unmatched("--" + option.replace("_", "-"), text, self._columns)
        return matched

    def _add_unmatched(self, option: str, text: str, names: Iterable[str]) -> None:
        self.unmatched[option, text] = f"{option}: {text!r} is not among {format_names(names)}"

    def _infer_time_format(self) -> tuple[str | None, str]:
        """Return "date", "number" or None, and the template that joins the time columns."""
        if not (columns := [self._columns[name] for name in self.time_columns[:6]]):
            return None, ""
        first, text = columns[0], str(next(filter(None, columns[0].head), ""))
        is_compact = len(text) in (12, 14) or re.search("(?i)date$|datum", first.name)
        has_dates = first.get_fraction("date", "duration") > 0.5
        has_dates |= bool(is_compact and text[:2] in ("19", "20") and match_datetime(text))
        separators = (" ::" if has_dates or len(columns) == 2 else "-- ::")[: len(columns) - 1]
        ends_with_hour = separators.endswith(" ") and not _is_clock_column(columns[-1])
        template = "{}".join(["", *separators, ":00" if ends_with_hour else ""])
        is_numeric = first.get_fraction(*NUMBER_KINDS) > 0.5
        return "date" if has_dates or separators else "number" if is_numeric else None, template

    def _find_long_table_columns(self, available: list[str]) -> None:
        values = self._select("value_column") or _filter_names(roles.VALUE_NAME, self._columns)
        values.sort(key=lambda name: not self._columns[name].get_fraction(*NUMBER_KINDS))
        self.value_column = values[0] if values else None
        identifiers = [name for name in available if values and _is_identifier(self._columns[name])]
        if tags := _filter_names(roles.TAG_NAME, identifiers):
            tags = _filter_names(roles.DEVICE_NAME, identifiers) + tags
        if "_field" in tags:  # every other InfluxDB column is a tag, except the system columns
            pattern = re.compile(r"_field|_measurement|(?!_|result$|table$|column \d).+")
            tags = _filter_names(pattern, available)
        elif SERIES_FIELD in available and not "".join(self.key_columns).startswith("tags."):
            tags = [SERIES_FIELD]
        self.tag_columns = self.tag_columns or tags
        is_reading = tags or (self.value_column or "state").lower() != "state"
        qualities = _filter_names(roles.QUALITY_NAME, available if is_reading else [])
        # Without tags, a numeric `q` is more likely a flow rate or a reactive power.
        qualities = [
            n for n in qualities if tags or len(n) > 1 or self._columns[n].counts["boolean"]
        ]
        qualities.sort(key=lambda name: "opc" not in name.lower())
        qualities += [name for name in identifiers if tags and name.lower() == "status"]
        self.quality_column = next(iter(self._select("quality_column") + qualities), None)

    def _find_channels(self, available: list[str], index_names: Collection[str]) -> None:
        for name in available:
            column = self._columns[name]
            has_role = name in (*self.tag_columns, self.quality_column, *self.passthrough_columns)
            if has_role or (name in index_names and not column.counts):
                continue
            if name in index_names:
                self.ignored[name] = "an index or unnamed"
            elif reason := self._get_ignore_reason(column):
                self.ignored[name] = reason
            elif self._is_numeric(column):
                self.channels.append(name)
            else:
                texts = [text for kind, (_, text) in column.examples.items() if kind in TEXT_KINDS]
                self.ignored[name] = f"text such as {texts[0][:30]!r}" if texts else "empty"
                self.non_numeric.append(name)

    def _is_numeric(self, column: Column) -> bool:
        fraction = column.get_fraction(*NUMBER_KINDS)
        if self.tag_columns and column.name == self.value_column:  # other tags may hold text
            return fraction > 0
        return fraction > 0.5 or fraction - column.get_fraction("boolean") >= _MIN_NUMBER_FRACTION

    def _get_ignore_reason(self, column: Column) -> str | None:
        name = column.name
        is_date_part = re.fullmatch("(?i)year|month|day|hour|minute|second", name)
        if _get_time_rank(column) is not None or (is_date_part and self.time_columns):
            return "times"
        if self.tag_columns and (name == "table" or roles.QUALITY_NAME.fullmatch(name)):
            return "metadata of a long table"
        if any(map(roles.is_id_or_label_name, (name, name.rpartition(".")[2]))):
            return "named like an id or a label: see --columns and --key-column"
        return None

    def _find_unnamed_tag_column(self) -> None:
        """Find the column that distinguishes rows with equal times."""
        times = list(zip(*(self._columns[name].head for name in self.time_columns), strict=False))
        if len(set(times)) >= 0.75 * len(times):
            return
        for name in self.ignored:
            tags = self._columns[name].head
            is_unique = len(set(zip(times, tags, strict=False))) == len(times)
            if is_unique and all(tags) and 2 * len(set(tags)) <= len(tags):
                self.tag_columns, self.value_column = [name], self.channels[0]
                del self.ignored[name]
                return


def _filter_names(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return list(filter(pattern.fullmatch, names))


def _is_identifier(column: Column) -> bool:
    is_numbered = re.search("(?i)(id|index|no|tag|sensor|channel)$", column.name)
    return column.get_fraction(*TEXT_KINDS, "integer" if is_numbered else "") > 0.5


def _is_clock_column(column: Column) -> bool:
    is_dotted = any(re.fullmatch(r"\d\d?\.\d\d\.\d\d", str(cell)) for cell in column.head[:5])
    return column.get_fraction("clock") > 0.5 or (is_dotted and column.name.lower() in _CLOCK_NAMES)


def _get_time_rank(column: Column) -> TimeRank | None:
    kind: CellKind = "other" if column.counts else "empty"
    if column.get_fraction(*TIME_KINDS) > 0.5:
        kind = "date" if column.counts["date"] else "duration"
    rank = rank_time_column(column.name, kind, column.get_head_numbers)
    is_constant = rank in (TimeRank.DATES, TimeRank.DURATIONS) and len(set(column.head)) == 1
    if is_constant and ("." in column.name or len(column.head) > 20):
        return TimeRank.UNUSABLE  # such as an installation date
    return rank


def _find_time_columns(columns: list[Column], needs_name: bool) -> list[str]:
    limit = TimeRank.DATES if needs_name else TimeRank.UNUSABLE
    ranks = {c: rank for c in columns if (rank := _get_time_rank(c)) and rank < limit}
    ranked = sorted(ranks, key=ranks.__getitem__)
    integers = [column.name for column in columns if column.get_fraction("integer") > 0.5]
    parts = [next(filter(pattern.fullmatch, integers), "") for pattern in roles.DATE_PART_NAMES]
    for date in filterfalse(_is_clock_column, ranked):
        if match := match_datetime(str(next(filter(None, date.head), ""))):
            clocks = [other.name for other in ranked if _is_clock_column(other)]
            if not match["clock"] and (clocks or parts[3]):
                return [date.name, *(clocks[:1] or takewhile(bool, parts[3:]))]
            if ranks[date] == TimeRank.NAMED_TIMES:
                return [date.name]
    if all(parts[:3]) and all(rank > TimeRank.NAMED for rank in ranks.values()):
        return list(takewhile(bool, parts))
    return [column.name for column in ranked[:1]]
