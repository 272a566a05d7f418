"""Seeded property tests: parsing is total, and files and streams agree."""

import contextlib
import datetime as dt
import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from streamrrcf.io import text_reader
from streamrrcf.io.messages import MessageParser
from streamrrcf.io.options import InputOptions
from tests.io.helpers import feed_stream, list_file_rows, list_sample_rows, parse_stream

INPUTS = Path(__file__).parents[1] / "fixtures" / "inputs"
TOKENS = [
    *(bytes([byte]) for byte in b',;\t|" \r\n{}[]:=#\\-.019eE\x00\xff'),
    *(b"time", b"value", b"null", b"NaN", b"1e999", b"9" * 400, b"31/02/2025", b'"bn":', b'"n":'),
    *(b"[[]]", b"{}", b"Total", "²°٣".encode(), b'"\\ud800"', b"25:61", b"true", b"PAR1"),
]
OPTIONS = [{}, {}, {"lenient": True}, {"join_tags": True}, {"decimal": ","}, {"key_column": "id"}]
TIME_FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%f%z",
    "%d.%m.%Y %H:%M",
    "%m/%d/%y %I:%M %p",
]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 1, 5, 50])] = rng.choice(TOKENS)
    return bytes(data)


def make_json_value(rng, depth=0):
    names = [
        "n",
        "v",
        "t",
        "bn",
        "bt",
        "id",
        "name",
        "value",
        "values",
        "fields",
        "tags",
        "time",
        "q",
    ]
    if depth > 3 or rng.random() < 0.2 * depth:
        return rng.choice([None, True, 1, -2.5, 10**30, 1.7e9, "", "a", "1,5", "ON", "2025-01-01"])
    if rng.random() < 0.4:
        return [make_json_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return {name: make_json_value(rng, depth + 1) for name in rng.sample(names, rng.randrange(5))}


def assert_values_are_numbers(sample):
    values = sample.values.values() if type(sample.values) is dict else sample.values
    assert values
    assert all(value is None or type(value) is float for value in values)


@pytest.mark.parametrize("seed", range(3))
def test_any_payload_gives_samples_or_a_value_error(seed):
    rng, accepted_count = random.Random(seed), 0
    payloads = [
        line.split(b"\t")[1] for line in (INPUTS / "mqtt_payloads.tsv").read_bytes().splitlines()
    ]
    parsers = [MessageParser(InputOptions(**options)) for options in OPTIONS]
    for index in range(2000):
        payload = (
            mutate_bytes(rng.choice(payloads), rng)
            if index % 2
            else json.dumps(make_json_value(rng)).encode()
        )
        with contextlib.suppress(ValueError):
            for sample in rng.choice(parsers).parse("topic", payload):
                assert_values_are_numbers(sample)
                accepted_count += 1
    assert accepted_count > 200


@pytest.mark.parametrize("seed", range(3))
def test_any_file_gives_rows_or_a_value_error(open_content, seed):
    rng, accepted_count = random.Random(seed), 0
    heads = [b"".join(path.read_bytes().splitlines(True)[:18]) for path in sorted(INPUTS.iterdir())]
    for index in range(120):
        data, options = mutate_bytes(rng.choice(heads), rng), rng.choice(OPTIONS)
        if index % 4 == 0:
            data = "\n".join(json.dumps(make_json_value(rng)) for _ in range(3)).encode()
        with contextlib.suppress(ValueError):
            accepted_count += bool(list_file_rows(open_content(data, **options)))
        with contextlib.suppress(ValueError):
            for _, outcome in feed_stream(data, rng.choice([200, 10_000]), **options):
                if not isinstance(outcome, ValueError):
                    assert_values_are_numbers(outcome)
    assert accepted_count > 20


def make_table(rng):
    """Return the text of a random table, and the values that each of its rows has."""
    delimiter, time_format = rng.choice(",;\t|"), rng.choice([*TIME_FORMATS, None])
    decimal_mark = rng.choice(".,") if delimiter != "," else "."
    unit, quote = rng.choice(["", "", " °C", "%"]), rng.choice(["", '"'])
    start = dt.datetime(2025, 3, 14, tzinfo=dt.timezone(dt.timedelta(hours=rng.randint(-5, 5))))
    rows, expected = [["timestamp", "note", "flow", "valve"]], []
    for index in range(rng.choice([3, 40, 600])):
        time = start + dt.timedelta(minutes=10 * index)
        flow, valve = round(rng.gauss(0, 2000), 2), rng.randrange(2)
        flow_text = f"{flow:.2f}{unit}".replace(".", decimal_mark)
        if is_missing := index > 0 and rng.random() < 0.05:
            flow_text = rng.choice(["", "NaN", "?", "Bad", "unavailable"])
        time_text = f"{time:{time_format}}" if time_format else f"{time.timestamp() * 1000:.0f}"
        rows.append([time_text, rng.choice(["ok", "", "check"]), flow_text, ["OFF", "ON"][valve]])
        expected.append({"valve": valve} | ({} if is_missing else {"flow": flow}))
    if rng.random() < 0.2:
        return "".join(
            json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:]
        ), expected
    lines = [delimiter.join(quote + cell + quote for cell in row) for row in rows]
    lines = rng.choice([[], ["Plant 4", ""], ["# export"]]) + lines
    lines += rng.choice([[], [delimiter.join(["Total", "", "1", ""])], [delimiter * 3]])
    return rng.choice(["\n", "\r\n", "\r"]).join(lines), expected


@pytest.mark.parametrize("seed", range(40))
def test_file_and_stream_agree_in_any_chunking(open_content, monkeypatch, seed):
    monkeypatch.setattr(text_reader, "BLOCK_BYTES", 1)
    rng = random.Random(seed)
    text, expected = make_table(rng)
    file_rows = list_file_rows(open_content(text))
    assert [row[3] for row in file_rows] == expected
    assert {later[1] - earlier[1] for earlier, later in pairwise(file_rows)} == {600}
    assert list_sample_rows(parse_stream(text, rng.choice([61, 500, 100_000]))) == file_rows
