"""The records that `watch` writes, and their JSON."""

from collections.abc import Sequence
from typing import Any

import msgspec

from streamrrcf.core.results import Explanation, Incident

# An alarm, incident or outage is a dict. Any other result is the values of a `ResultRecord`, which
# take less than half the space in the journal.
type OutputRecord = dict[str, Any] | Sequence[Any]


class ResultRecord(msgspec.Struct, gc=False):
    key: str | None
    time: Any
    sample: int
    score: float
    threshold: float  # infinity is encoded as null
    is_anomaly: bool
    alarm: bool
    ready: bool
    missing: int


_ENCODER = msgspec.json.Encoder()


def is_event_record(record: OutputRecord) -> bool:
    return type(record) is dict


def get_record_key(record: OutputRecord) -> str | None:
    key: str | None = record["key"] if isinstance(record, dict) else record[0]
    return key


def create_alarm_record(
    values: Sequence[Any], incident_id: int | None, explanation: Explanation
) -> dict[str, Any]:
    contributions = {str(name): item._asdict() for name, item in explanation.items()}
    record = msgspec.structs.asdict(ResultRecord(*values))
    return _to_builtins({**record, "id": incident_id, "explanation": contributions})


def create_incident_record(key: str, incident: Incident) -> dict[str, Any]:
    event = "open" if incident.is_open else "close"
    return _to_builtins({"event": event, "key": key or None, **incident._asdict()})


def create_outage_record(cause: str, start_time: float, end_time: float) -> dict[str, Any]:
    times = {"start_time": start_time, "end_time": end_time}
    return {"event": "outage", "key": None, "kind": "outage", "cause": cause, **times}


def encode_lines(records: Sequence[OutputRecord]) -> bytes:
    """One line of JSON for each record."""
    return _ENCODER.encode_lines(
        [record if type(record) is dict else ResultRecord(*record) for record in records]
    )


def encode_record(record: OutputRecord, max_bytes: int) -> bytes:
    """The record's JSON. To fit in `max_bytes`, it loses channels, the least significant first."""
    if not isinstance(record, dict):
        return _ENCODER.encode(ResultRecord(*record))
    while len(payload := _ENCODER.encode(record)) > max_bytes:
        name = "explanation" if "explanation" in record else "channels"
        if not (items := record.get(name)):
            break
        count = len(items) // 2
        shortened = dict(list(items.items())[:count]) if name == "explanation" else items[:count]
        record = {**record, name: shortened}
    return payload


def _to_builtins(record: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = msgspec.to_builtins(record, enc_hook=lambda scalar: scalar.item())
    return result
