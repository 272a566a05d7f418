"""Decoding of one message or line into flat records: JSON, SenML or InfluxDB line protocol."""

import re
from collections import Counter
from typing import Any

import msgspec

from streamrrcf.io.columns import Column, classify_cell
from streamrrcf.io.options import MAX_COLUMNS, InputOptions, make_positional_name
from streamrrcf.io.schema import SERIES_FIELD
from streamrrcf.samples import column_roles as roles
from streamrrcf.samples.channels import MAX_NAME_LENGTH

type Record = dict[str, Any]

MAX_NESTING_DEPTH = 16
_MIN_ABSOLUTE_SENML_TIME = 2**28  # RFC 8428, section 4.5.3

_SCALAR_TYPES = frozenset({float, int, bool, str, type(None)})
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity', re.DOTALL)
_ARRAY_NAME = re.compile("(?i)|data|(value|metric|tag|reading|measurement|point|item|sensor)s")
_TOKEN = r"(?:[^\\ ,=]|\\.)++"
_FIELD = re.compile(rf'({_TOKEN})=("(?:[^"\\]|\\.)*+"|[^ ,"]++)')
match_line_protocol = re.compile(
    rf"(?P<series>(?![#{{\[]){_TOKEN}(?P<tags>(?:,{_TOKEN}={_TOKEN})*+)) "
    rf"(?P<fields>{_FIELD.pattern}(?:,{_FIELD.pattern})*+)(?: (?P<time>-?[0-9]{{1,19}}))?\s*"
).fullmatch


def decode_payload(text: str, options: InputOptions) -> list[Record]:
    """Decode a payload. Nested fields are named like `motor.amps` and `axes.0`."""
    if len(text) > MAX_COLUMNS and sum(map(text.count, ",[{\n")) > MAX_COLUMNS:
        raise ValueError(f"the message exceeds the limit of {MAX_COLUMNS:,} fields")
    try:
        message = msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        text = text.removeprefix("\ufeff").strip()
        if not text.startswith(("{", "[")):
            return _decode_text(text) if text else []
        try:  # devices write NaN and Infinity, although JSON has neither
            message = msgspec.json.decode(_STRING_OR_NAN.sub(lambda m: m[1] or "null", text))
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"the message is not JSON ({error}): {text[:60]!r}") from None
    if type(message) is dict and _SCALAR_TYPES.issuperset(map(type, message.values())):
        return [message]
    items = message if type(message) is list else [message]
    if _SCALAR_TYPES.issuperset(map(type, items)):
        return [{make_positional_name(n, len(items)): item for n, item in enumerate(items, 1)}]
    if items is message and type(items[0]) is dict and items[0].keys() & {"bn", "bt", "n"}:
        message = _resolve_senml(items)
    shared: Record = {}
    rows: list[Record] = []
    _flatten(message, "", 0, shared, rows, options)
    if len(shared) * len(rows) > 16 * MAX_COLUMNS:
        raise ValueError(f"the message expands beyond the limit of {16 * MAX_COLUMNS:,} fields")
    if rows and any(map(roles.is_time_name, rows[0])):
        shared = {name: value for name, value in shared.items() if not roles.is_time_name(name)}
    return [shared | row for row in rows or [{}]]


def _decode_text(text: str) -> list[Record]:
    points = [match_line_protocol(line) for line in text.split("\n") if line[:1] not in "#"]
    if all(points):
        return [_decode_point(point) for point in points if point]
    if classify_cell(text) in ("text", "malformed") and not text.isalpha():
        raise ValueError(f"the message is not JSON, line protocol or a number: {text[:60]!r}")
    return [{make_positional_name(1, 1): text}]


def _decode_point(point: re.Match[str]) -> Record:
    record: Record = {"timestamp": int(point["time"])} if point["time"] else {}
    record[SERIES_FIELD] = _unescape(point["series"])
    for name, text in re.findall(f",({_TOKEN})=({_TOKEN})", point["tags"]):
        record[f"tags.{_unescape(name)}"] = _unescape(text)
    for name, text in _FIELD.findall(point["fields"]):
        text = {"t": "true", "f": "false"}.get(text.lower(), text)
        try:
            record[_unescape(name)] = float(text.rstrip("iu"))
        except ValueError:
            record[_unescape(name)] = text.strip('"')
    return record


def _unescape(text: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", text)


def _resolve_senml(pack: list[Record]) -> list[Record]:
    """Apply the base fields, each of which holds until a later record replaces it."""
    base: Record = {"bn": "", "bt": 0, "bv": 0}
    entries = []
    try:
        for item in pack:
            base |= {label: item[label] for label in base if label in item}
            if labels := [label for label in ("v", "vb", "vs", "s") if label in item]:
                value, time = item[labels[0]], float(base["bt"] + item.get("t", 0))
                if labels[0] == "v" and type(value) in (int, float):
                    value += base["bv"]
                name = base["bn"][: MAX_NAME_LENGTH + 1] + item.get("n", "")
                entry = {"name": name, "value": value}
                entries.append(entry | ({"time": time} if time >= _MIN_ABSOLUTE_SENML_TIME else {}))
    except TypeError, KeyError, AttributeError, OverflowError:
        return pack  # not SenML
    return entries or pack


def _flatten(
    value: Any, path: str, depth: int, fields: Record, rows: list[Record], options: InputOptions
) -> None:
    """Add the leaves of `value` to `fields`, and any batch of samples in it to `rows`."""
    if depth > MAX_NESTING_DEPTH or len(path) > MAX_NAME_LENGTH:
        raise ValueError(
            f"the message is nested too deeply: the limits are {MAX_NESTING_DEPTH} levels and "
            f"{MAX_NAME_LENGTH:,} characters in a name"
        )
    if type(value) in _SCALAR_TYPES:
        fields[path] = value
        return
    prefix = f"{path}." if path else ""
    if type(value) is dict and type(value.get("fields")) is type(value.get("tags")) is dict:
        tags = [f"{name}={text}" for name, text in sorted(value["tags"].items())]
        fields[SERIES_FIELD] = ",".join([str(value.get("name", "")), *tags])
    elif type(value) is list and value and all(type(item) is dict for item in value):
        parent, _, name = path.rpartition(".")
        is_generic = _ARRAY_NAME.fullmatch(name)
        entry_prefix = (f"{parent}." if parent else "") if is_generic else prefix
        if samples := _merge_entries(value, entry_prefix, options):
            if len(samples) == 1 and any(map(roles.is_time_name, fields)):
                samples[0].pop("timestamp", None)
            fields |= samples.pop() if len(samples) == 1 else {}
            rows += samples
            return
        if not path or (is_generic and all(any(map(roles.is_time_name, item)) for item in value)):
            for item in value:
                rows.append({})
                _flatten(item, "", depth + 1, rows[-1], rows, options)
            return
    members = value.items() if type(value) is dict else enumerate(value)
    for key, member in members:
        _flatten(member, f"{prefix}{key}", depth + 1, fields, rows, options)


def _merge_entries(entries: list[Record], prefix: str, options: InputOptions) -> list[Record]:
    """Merge name and value objects into one record, or one per time if a name repeats."""
    labels = list({label: None for entry in entries for label in entry})[:32]
    groups = [
        [*options.tag_column, *filter(roles.TAG_NAME.fullmatch, labels), "id"],
        [options.value_column or "", *filter(roles.VALUE_NAME.fullmatch, labels)],
        [*filter(roles.is_time_name, labels), "t"],
        [options.quality_column or "", *filter(roles.QUALITY_NAME.fullmatch, labels)],
    ]
    if options.key_column in labels or not set(groups[1]) & set(labels):
        return []
    rows = [[next((e[n] for n in group if n in e), None) for group in groups] for e in entries]
    if any(row[0] is None or not _SCALAR_TYPES.issuperset(map(type, row)) for row in rows):
        return []
    quality_column = Column("quality", options)
    quality_column.head = [row[3] for row in rows[:256]]
    has_repeats = len({row[0] for row in rows}) < len(rows)
    samples: dict[tuple[Any, int], Record] = {}
    occurrences: Counter[tuple[Any, Any]] = Counter()
    for name, value, time, quality in rows:
        group = time if has_repeats else None
        occurrences[group, name] += 1
        sample = samples.setdefault((group, occurrences[group, name]), {})
        sample[f"{prefix}{name}"] = None if quality_column.is_bad_quality(quality) else value
        if time is not None:
            sample["timestamp"] = max(time, sample.get("timestamp", time), key=str)
    return list(samples.values())
