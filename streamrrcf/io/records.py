"""Conversion of one record at a time to a sample, for standard input and MQTT."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from streamrrcf.core.times import MIN_UNIX_TIME, NO_TIME, read_time
from streamrrcf.io.columns import NUMBER_KINDS, Column, classify_cell
from streamrrcf.io.numbers import SENTINELS
from streamrrcf.io.options import InputOptions, format_names
from streamrrcf.io.payloads import Record
from streamrrcf.io.schema import Schema

_MAX_CACHE_BYTES = 2**25  # estimated; a device may invent field names without end
_MIN_TEXT_CELL_COUNT = 20  # with fewer, a text column may still turn out to be a channel


class ParsedSample(NamedTuple):
    key: str
    time: float | None  # seconds
    time_text: Any  # the time as it was written
    values: Any  # a dict by channel name, or a list if the fields have no names
    zone: float = NO_TIME  # for `restore_time`


class RecordParser:
    """Infers a schema for each set of field names. `head` is a stream's first records."""

    def __init__(
        self,
        options: InputOptions,
        head: Sequence[Record] = (),
        delimiter: str = "",
        unnamed: Collection[str] = (),
    ) -> None:
        self._options, self._delimiter, self._unnamed = options, delimiter, unnamed
        self._head_columns = self._create_columns(head)
        self.head_schema = Schema(self._head_columns, options, unnamed)
        self.unmatched = self.head_schema.unmatched  # by every schema so far
        self._schemas: dict[Hashable, Schema] = {}
        self._columns: dict[tuple[str, str], Column] = {}  # by topic and name
        self._cache_bytes = 0

    def parse_record(self, record: Record, topic: str = "") -> tuple[ParsedSample, bool]:
        """Return the sample, and whether its tag was joined into the channel names."""
        signature: Hashable = tuple(record)
        if topic:  # devices with equal field names must not affect each other
            signature = signature, tuple(map(_get_value_signature, record.values()))
        schema = self._schemas.get(signature) or self._add_schema(signature, record, topic)
        options, key = self._options, topic
        if options.key_column:
            key = record[schema.key_columns[0]] if schema.key_columns else ""
            if type(key) not in (str, int) or not (key := str(key).strip()):
                fields = format_names(record, 8)
                raise ValueError(f"no text or integer key {options.key_column!r} among {fields}")
        values = {}
        for name in schema.channels:
            value = record[name]
            if type(value) is not float or value in SENTINELS or options.missing:
                value = self._get_column(name, topic if type(value) is str else "").parse_number(
                    value
                )
            values[name] = value
        for name in schema.non_numeric:
            kind = classify_cell(record[name])
            if kind in NUMBER_KINDS or not (kind or schema.channels):
                values[name] = self._get_column(name, topic).parse_number(record[name])
        if not values:
            raise ValueError(f"no field among {format_names(record, 8)} has a number to score")
        quality = schema.quality_column
        if quality and self._get_column(quality, topic).is_bad_quality(record[quality]):
            values = dict.fromkeys(values)
        time, time_text, zone = self._parse_time(record, schema, topic)
        if schema.tag_columns:
            tag = "/".join(str(record[name]).strip() for name in schema.tag_columns)
            if options.join_tags or (topic and not options.tag_column):
                values = {schema.make_channel_name(tag, name): values[name] for name in values}
                return ParsedSample(key, time, time_text, values, zone), True
            key = f"{key}/{tag}" if key else tag
        elif not schema.time_columns and next(iter(values)).startswith("column "):
            names = sorted({*schema.channels, *schema.non_numeric})
            return ParsedSample(key, None, None, list(map(values.get, names))), False
        return ParsedSample(key, time, time_text, values, zone), False

    def _create_columns(self, records: Sequence[Record]) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for record in records:
            for name, value in record.items():
                if name not in columns:
                    columns[name] = Column(name, self._options, self._delimiter, columns.values())
                columns[name].add_cell(value)
                columns[name].head.append(value[:100] if type(value) is str else value)
        return columns

    def _add_schema(self, signature: Hashable, record: Record, topic: str) -> Schema:
        columns = self._create_columns([record])
        columns = {name: self._head_columns.get(name, column) for name, column in columns.items()}
        # One message cannot show whether a date under an unknown name advances.
        schema = Schema(columns, self._options, self._unnamed, needs_time_name=bool(topic))
        names = schema.non_numeric
        schema.non_numeric = [n for n in names if columns[n].counts.total() < _MIN_TEXT_CELL_COUNT]
        schema.log_ignored_columns()
        self.unmatched = {k: text for k, text in schema.unmatched.items() if k in self.unmatched}
        for reference, message in self.unmatched.items():
            self._options.log_once(reference, f"{message}, the fields received so far")
        self._reserve_cache(sum(4 * len(name) + 1500 for name in record))
        self._schemas[signature] = schema
        return schema

    def _get_column(self, name: str, topic: str) -> Column:
        if not (column := self._columns.get((topic, name))):
            self._reserve_cache(len(topic) + len(name) + 800)
            column = self._head_columns.get(name) or Column(name, self._options)
            self._columns[topic, name] = column
        return column

    def _reserve_cache(self, byte_count: int) -> None:
        self._cache_bytes += byte_count
        if self._cache_bytes > _MAX_CACHE_BYTES:
            self._schemas, self._columns, self._cache_bytes = {}, {}, byte_count

    def _parse_time(self, record: Record, schema: Schema, topic: str) -> tuple[Any, Any, float]:
        if not (names := schema.time_columns):
            return None, None, NO_TIME
        column, text = self._get_column(names[0], topic), record[names[0]]
        if len(names) > 1:
            text = schema.time_template.format(*(f"{record[name]!s:0>2}" for name in names))
            column.date_order = "ymd" if "-" in schema.time_template else column.date_order
        if (schema.time_kind or classify_cell(text)) in ("number", "integer"):
            seconds, zone = read_time(column.parse_number(text))
        else:
            seconds, zone = column.parse_datetime(str(text).strip())
        if zone == NO_TIME:
            message = f"{text!r:.60} in {names[0]!r:.100} is not a date or a number"
            self._options.log_once(names[0], f"{message}; such samples are scored without a time")
        return None if zone == NO_TIME else seconds, text, zone


def _get_value_signature(value: Any) -> Hashable:
    return classify_cell(value) if type(value) is str or value is None else value > MIN_UNIX_TIME


def merge_samples(samples: Sequence[ParsedSample]) -> list[ParsedSample]:
    """Merge the joined tags that share a key and a time into one sample."""
    merged_samples: dict[Hashable, ParsedSample] = {}
    for index, sample in enumerate(samples):
        group = index if sample.time is None else (sample.key, sample.time)
        merged_samples.setdefault(group, sample).values.update(sample.values)
    return list(merged_samples.values())
