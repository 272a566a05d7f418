import json
import logging
import tracemalloc
from pathlib import Path

import pytest

from streamrrcf.io.messages import MessageParser
from streamrrcf.io.options import InputOptions

PAYLOADS = Path(__file__).parents[1] / "fixtures" / "inputs" / "mqtt_payloads.tsv"
TIME = 1772445600
# The time and the values, in the order of the fields, for each line of PAYLOADS.
EXPECTED = [
    (TIME, [12.3, 0.5, 0.2, 45, 230, 0.21]),
    (TIME, [21.4]),
    (None, [None]),
    (None, [97, 44.1, 120, 21.3, 3005]),
    (None, [1, 45.2, 3.1, 110, 192]),
    (None, [1, 45.2, 230.1, 0.2, 1234.5, 750.1, 748.2, 751, 41.2, 106.2]),
    (None, [45.21]),
    (None, [1]),
    (None, [21.4]),
    (None, [1]),
    (None, [None]),
    (TIME, [20.1, 4]),
    (TIME, [20.1, 4]),
    (TIME + 0.123456, [1, 21.4, 44, -80, 7.5]),
    (TIME, [21.4, 44]),
    (TIME, [20.1]),
    (TIME, [20.1]),
]


def parse(payload, **options):
    payload = payload if isinstance(payload, str) else json.dumps(payload)
    samples = MessageParser(InputOptions(**options)).parse("topic", payload.encode())
    return [(sample.time, sample.values) for sample in samples]


def test_one_parser_reads_every_device_payload():
    parser = MessageParser(InputOptions())
    for line, expected in zip(PAYLOADS.read_text().splitlines(), EXPECTED, strict=True):
        topic, payload = line.split("\t")
        (sample,) = parser.parse(topic, payload.encode())
        values = list(sample.values.values()) if type(sample.values) is dict else sample.values
        assert (sample.key, sample.time, values) == (topic, *expected)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ("[1, null, 2.5]", [(None, [1, None, 2.5])]),
        ("21.5 °C", [(None, [21.5])]),
        ('{"a": NaN, "NaN": 1}', [(None, {"NaN": 1})]),
        ({"t": 21.5, "h": "40"}, [(None, {"t": 21.5, "h": 40})]),
        ({"t": TIME, "h": 40}, [(TIME, {"h": 40})]),
        ({"value": 3, "quality": "BAD"}, [(None, {"value": None})]),
        ({"v": 230, "q": 12}, [(None, {"v": 230, "q": 12})]),
        ({"state": "ON", "quality": 0}, [(None, {"state": 1, "quality": 0})]),
        ({"next_service": "2030-01-01", "x": 1}, [(None, {"x": 1})]),
        ({"name": "flow", "value": 3}, [(None, {"flow": 3})]),
        ([{"ts": 1, "a": 2}, {"ts": 2, "a": 3}], [(1, {"a": 2}), (2, {"a": 3})]),
        (
            {"ts": 9, "readings": [{"ts": 1, "a": 2}, {"ts": 2, "a": 3}]},
            [(1, {"a": 2}), (2, {"a": 3})],
        ),
        (
            {"values": [{"id": "a", "v": 1, "q": True, "t": 7}, {"id": "b", "v": 2, "q": False}]},
            [(7, {"a": 1})],
        ),
        (
            [{"bn": "d:", "bt": TIME, "bv": 10, "n": "a", "v": 1}, {"n": "a", "t": 5, "v": 2}],
            [(TIME, {"d:a": 11}), (TIME + 5, {"d:a": 12})],
        ),
        ([{"n": "a", "t": -5, "vb": True}, {"n": "b", "vs": "text"}], [(None, {"a": 1})]),
        (
            'm,k=a\\ b x=1i,on=t,note="a, b=c" 5\nm,k=c x=2 5',
            [(5, {"m,k=a b.x": 1, "m,k=a b.on": 1, "m,k=c.x": 2})],
        ),
        (
            {
                "metrics": [
                    {"fields": {"x": n}, "name": "m", "tags": {"k": str(n)}, "timestamp": 5}
                    for n in (1, 2)
                ]
            },
            [(5, {"m,k=1.fields.x": 1, "m,k=2.fields.x": 2})],
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_payload_layouts(payload, expected):
    assert parse(payload) == expected


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ("", "empty"),
        ("{oops", "not JSON"),
        ("Online", "has a number"),
        ('{"x": "1,234"}', "--decimal"),
        ('{"time": "01/02/2025", "x": 1}', "--date-order"),
        ("[" * 500 + "1" + "]" * 500, "nested too deeply"),
        ("[" * 100_000, "16,384 fields"),
        ("9" * 300_000, "262,144 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_rejection_names_its_cause(payload, cause):
    with pytest.raises(ValueError, match=cause):
        parse(payload)


def test_field_limit_applies_before_decoding():
    parser, payload = MessageParser(InputOptions()), json.dumps([1.5] * 50_000).encode()
    tracemalloc.start()
    with pytest.raises(ValueError, match="16,384 fields"):
        parser.parse("topic", payload)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * len(payload)


def test_topics_have_separate_conventions():
    parser = MessageParser(InputOptions())
    for topic, date, number in [("de", "13/01/1970", "1,5"), ("us", "01/13/1970", "1.5")]:
        parser.parse(topic, json.dumps({"date": date, "x": number}).encode())
    payload = b'{"date": "02/01/1970", "x": "1,250"}'
    samples = [parser.parse(topic, payload)[0] for topic in ("de", "us")]
    assert [(s.time / 86_400, s.values["x"]) for s in samples] == [(1, 1.25), (31, 1250)]


def test_text_field_is_reported_once(caplog):
    parser = MessageParser(InputOptions())
    with caplog.at_level(logging.INFO):
        for number in range(50):
            parser.parse(f"plug/{number}", b'{"power": 4.5, "mode": "eco"}')
    assert caplog.text.count("'mode'") == 1
