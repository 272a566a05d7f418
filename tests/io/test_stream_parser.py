import pytest

from streamrrcf.io.options import MAX_MESSAGE_BYTES, InputOptions
from streamrrcf.io.stream_parser import StreamParser
from tests.io.helpers import feed_stream, parse_stream


@pytest.mark.parametrize(
    "chunk", [b"1.5\n", b"1.5\r", b"a,b\n1,2\n", b'{"a": 1}\n', b"[1, 2]\n", b"m x=1\n"]
)
def test_first_sample_is_not_buffered(chunk):
    ((_, sample),) = StreamParser(InputOptions()).feed(chunk)
    assert sample.values


def test_line_feed_after_carriage_return_is_not_a_line():
    parser = StreamParser(InputOptions())
    chunks = [b"1\r", b"\n", b"2\r\n\n", b"3\r"]
    assert [[line for line, _ in parser.feed(chunk)] for chunk in chunks] == [[1], [], [2], [4]]


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        *[(cell, {}, None) for cell in ("-", "?", "#DIV/0!", "unavailable", "Bad")],
        ("true", {}, 1),
        ("(12)", {}, -12),
        ("-9999.0", {"missing": ["-9999"]}, None),
    ],
)
def test_special_cell_does_not_discard_its_row(cell, options, expected, chunk_size):
    samples = parse_stream(f"a|b\n1|2\n{cell}|3\n", chunk_size, **options)
    assert samples[1].values == {"a": expected, "b": 3}


def test_column_becomes_a_channel_with_its_first_number():
    samples = parse_stream("a,b\n1,Shutdown\n2,\n3,4\n", chunk_size=1)
    assert [sample.values for sample in samples] == [{"a": 1}, {"a": 2}, {"a": 3, "b": 4}]


@pytest.mark.parametrize(("first", "step", "names"), [(0, 1, ["x"]), (30, -1, ["t", "x"])])
def test_column_named_t_is_the_time_only_if_it_ascends(first, step, names):
    text = "".join(f'{{"t": {first + step * n}, "x": 1}}\n' for n in range(12))
    assert [list(sample.values) for sample in parse_stream(text, chunk_size=5)] == [names] * 12


def test_invalid_lines_are_rejected_individually():
    lines = [b"a,b", b"1,2", b"1,2,3", b'"1,2', b"\xff,1", b"9" * 2 * MAX_MESSAGE_BYTES, b"3,4"]
    outcomes = dict(feed_stream(b"\n".join([lines[0], *[lines[1]] * 30, *lines[2:]])))
    for line, cause in enumerate(["3 cell", "quotation mark", "--encoding", "limit"], start=32):
        assert cause in str(outcomes[line])
    assert outcomes[36].values == {"a": 3, "b": 4}


@pytest.mark.parametrize("text", ["flow,level\n1,2\n", '{"flow": 1, "level": 2}\n'])
@pytest.mark.parametrize(
    "options", [{"columns": ["flow", "levle"]}, {"channel_references": [("--direction", "levle")]}]
)
def test_misspelled_name_is_an_error(text, options):
    with pytest.raises(ValueError, match="'levle' is not among 'flow', 'level'"):
        feed_stream(text, **options)


def test_invalid_lines_in_the_head_do_not_hide_the_header():
    outcomes = feed_stream("a,b\n1,2\n" + '1,2,3\n"1,2\n' * 1000 + "3,4\n")
    samples = [outcome for _, outcome in outcomes if not isinstance(outcome, ValueError)]
    assert [sample.values for sample in samples] == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert len(outcomes) == 2002


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("[1.5, 2]", {}),
        ("1.5,2\n", {}),
        ('\ufeff{"flow": "1.5", "level": 2}\r\n\r\n', {}),
        ('{"tank": {"flow": 1.5, "level": 2}, "Timestamp": "noon"}', {}),
        ('{"flow": 1.5, "level": 2, "count": 7}', {"columns": ["flow,level"]}),
        ('{"flow": 1.5, "level": 2, "meta": {"n": 7}}', {"exclude": ["meta"]}),
        ('{"@timestamp": 7, "seq": 7, "flow": 1.5, "level": 2}', {}),
        ('{"flow": 1.5, "Id": 2, "seq": 7}', {"columns": ["flow,Id"]}),
        ('{"at": 7, "flow": 1.5, "level": 2}', {"time_column": ["at"]}),
        ("flow,flow\n1.5,2\n", {}),
        (",flow,level\n7,1.5,2\n", {}),
        ("Date\tflow\tlevel\n1 May, noon\t1.5\t2\n", {}),
        ('"flow; raw","level"\n"1.5","2"\n', {}),
        ("flow level\n1.5 2\n", {"delimiter": " "}),
        ("Pump report,\ntime,flow,level\n7,1.5,2\n", {}),
    ],
)
def test_message_forms_give_equal_values(text, options):
    (sample,) = parse_stream(text, **options)
    assert list(sample.values.values() if type(sample.values) is dict else sample.values) == [
        1.5,
        2,
    ]


@pytest.mark.parametrize("fragment", ['ow": 19.5}', '19.5, "time": 3}'])
def test_leading_json_fragment_is_rejected_alone(fragment):
    (_, error), (_, sample) = feed_stream(fragment + '\n{"flow": 1.5}\n', chunk_size=1)
    assert isinstance(error, ValueError)
    assert sample.values == {"flow": 1.5}


@pytest.mark.parametrize("message", ['{"ID": 1.5, "x": 1}', '{"x": 1}', '{"id": "", "x": 1}', "17"])
def test_message_without_a_valid_key_is_rejected(message):
    (_, sample), (_, error) = feed_stream('{"id": 7, "x": 1}\n' + message + "\n", key_column="id")
    assert sample.key == "7"
    assert "key 'id'" in str(error)


def test_encoding_option():
    data = "flow\t°C\n1\t2\n".encode("utf-16")
    assert parse_stream(data, 3, encoding="utf-16")[0].values == {"flow": 1, "°C": 2}
    with pytest.raises(ValueError, match="--encoding"):
        feed_stream(data)
