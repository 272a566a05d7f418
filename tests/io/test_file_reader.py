import datetime as dt
import gzip
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tests.io.helpers import parse_stream, read_values

NAN = float("nan")
CLEAN = """time,site,flow,level
2024-01-13 23:00:00,North,1218.86,-0.5
2024-01-14 00:00:00,Süd,987.5,2
2024-01-14 01:00:00,North,1100.25,0.125
"""
FLOW, LEVEL = [1218.86, 987.5, 1100.25], [-0.5, 2.0, 0.125]
TIMES = [dt.datetime(2024, 1, 13, 23) + dt.timedelta(hours=n) for n in range(3)]
SECONDS = [time.replace(tzinfo=dt.UTC).timestamp() for time in TIMES]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
MULTI_BLOCK_ROW_COUNT = 70_000


def map_lines(text, transform):
    return "".join(transform(line) + "\n" for line in text.splitlines())


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


RECORDS = [
    {"time": str(time), "site": "North", "flow": flow, "level": level}
    for time, flow, level in zip(TIMES, FLOW, LEVEL, strict=True)
]
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "quoted decimal commas": map_lines(GERMAN, lambda line: '"' + line.replace(";", '","') + '"'),
    "thousands points": GERMAN.replace("1218", "1.218").replace("1100", "1.100"),
    "thousands commas": CLEAN.replace("1218.86", '"1,218.86"'),
    "thousands spaces": GERMAN.replace("1218", "1\N{NO-BREAK SPACE}218"),
    "minus sign": CLEAN.replace("-0.5", "\N{MINUS SIGN}0.5"),
    "brackets": CLEAN.replace("-0.5", "(0.5)"),
    "trailing minus": CLEAN.replace("-0.5", "0.5-"),
    "exponent": CLEAN.replace("987.5", "9.875E+02"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "title": "Plant 4, line 2, night shift, weekly, final\n\n" + CLEAN,
    "padded title": "Plant 4;;;\nDate;13.01.2024;;\n;;;\n" + GERMAN,
    "comments": "# exported 2024-01-15\n" + CLEAN.replace("2\n", "2\n# restart\n"),
    "declared delimiter": "sep=;\n" + GERMAN,
    "group names": "Details,,Values,\n" + CLEAN,
    "units": CLEAN.replace("level\n", "level\nUTC,,l/s,m\n"),
    "empty rows": CLEAN.replace("2\n", "2\n\n,,,\n  \n") + ",,,\n\n",
    "trailing delimiter": map_lines(CLEAN, lambda line: line + ","),
    "trailing delimiter in the header": CLEAN.replace("level", "level,"),
    "trailing delimiter in the rows": map_lines(CLEAN, lambda s: s + ",").replace("l,\n", "l\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Süd,987.5", ', "Süd, east", "987.5"'),
    "line break in a cell": CLEAN.replace("North", '"North\n""pump"""'),
    "inch mark": CLEAN.replace("Süd", '5" pipe'),
    "row numbers": "".join(f"{n or ''},{s}\n" for n, s in enumerate(CLEAN.splitlines())),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "json lines": format_json_lines(RECORDS),
    "json lines, gzipped": gzip.compress(format_json_lines(RECORDS).encode(), mtime=0),
    "json numbers as text": format_json_lines({k: str(v) for k, v in r.items()} for r in RECORDS),
    "parquet": pa.table({"time": TIMES, "site": ["a", None, "b"], "flow": FLOW, "level": LEVEL}),
    "parquet of text": pa.Table.from_pylist([{k: str(v) for k, v in r.items()} for r in RECORDS]),
}


@pytest.mark.parametrize("form", FORMS)
def test_file_variants_give_equal_values(open_content, form):
    file = open_content(FORMS[form])
    assert read_values(file) == {"flow": FLOW, "level": LEVEL}
    assert [time for batch in file.read_batches() for time in batch.times] == SECONDS


@pytest.mark.parametrize(
    "form", [form for form in FORMS if isinstance(FORMS[form], str) and "line break" not in form]
)
def test_stream_variants_give_equal_values(form):
    samples = parse_stream(FORMS[form])
    assert [sample.values for sample in samples] == [
        {"flow": flow, "level": level} for flow, level in zip(FLOW, LEVEL, strict=True)
    ]
    assert [sample.time for sample in samples] == SECONDS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x y\n1  2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("flow rate\n1\n2\n", {"flow rate": [1, 2]}),
        ('"flow\n(l/s)",b\n1,2\n3,4\n', {"flow (l/s)": [1, 3], "b": [2, 4]}),
        ("time,x\n1,Bad\n2,1\n3,I/O Timeout\n", {"x": [NAN, 1, NAN]}),
        ("time,x\n12:00,1\n12:01,2\nTotal,3\n2 rows\n", {"x": [1, 2]}),
        ("site,x\na,1\nb,2\nTotal,3\n", {"x": [1, 2]}),
        ("time,a,b\n1,2,3\ntime,b,a\n2,5,4\n", {"a": [2, 4], "b": [3, 5]}),
        ("a,b\n1,2\n1,2\na,b\n3,4\n", {"a": [1, 1, 3], "b": [2, 2, 4]}),
        ("time,running\n1,ON\n2,off\n", {"running": [1, 0]}),
        ("t,x\n0,5\n1,4\n2,6\n", {"x": [5, 4, 6]}),
        ("t,x\n21.5,5\n21.2,4\n21.6,6\n", {"t": [21.5, 21.2, 21.6], "x": [5, 4, 6]}),
        ("T,x\n20.1,5\n20.2,4\n", {"T": [20.1, 20.2], "x": [5, 4]}),
        ("t,x\n20,5\n20,4\n21,4\n", {"t": [20, 20, 21], "x": [5, 4, 4]}),
        ("time,x,note\n1,5,no\n2,4,2 pumps on\n3,4,checked\n", {"x": [5, 4, 4]}),
        ("time,site,x\n1,a,5\n,Total,5\n", {"x": [5]}),
        ("created_at,x\n1700000000,5\n", {"x": [5]}),
        ('[{"flow": 1}, {"flow": 2}]', {"flow": [1, 2]}),
        ("1.5\n2.5\n", {"column 1": [1.5, 2.5]}),
        ("12:00,1.5\n12:01,2\n", {"column 2": [1.5, 2]}),
        ("flow\n1,5\n2\n2,25\n", {"flow": [1.5, 2, 2.25]}),
        ("a,b\n1,5\n2,25\n", {"a": [1, 2], "b": [5, 25]}),
        ("Report\n\nflow\n1\n2\n", {"flow": [1, 2]}),
        ("Report, March, north\na,b\n1,2\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("a,b\n[m],l/s\n1,2\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("a,b\n-,-\n1,2\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("# a,b\n1,2\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        (",0,1\n0,1.5,2\n1,3,4\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("Time,101,102\n0.0,1,2\n0.1,3,4\n", {"101": [1, 3], "102": [2, 4]}),
        ("when,101\n12:00,1\n12:01,3\n", {"101": [1, 3]}),
        ("a,a\n1,2\n3,4\n", {"a": [1, 3], "a (column 2)": [2, 4]}),
        ('flow\nn/a\nnull\n""\n\n1\n2\n', {"flow": [NAN, NAN, NAN, 1, 2]}),
        ("a,b\n1,#DIV/0!\n,\n3,4\n,\n", {"a": [1, NAN, 3], "b": [NAN, NAN, 4]}),
        ("site,flow\nNorth,NaN\nNorth,1\nSouth,2\n", {"flow": [NAN, 1, 2]}),
        ("time,flow\nearly,NaN\nnoon,1\nlate,2\n", {"flow": [NAN, 1, 2]}),
        ("open,state\nTRUE,0\nfalse,1\n", {"open": [1, 0], "state": [0, 1]}),
        ("time,response time\n1,20\n2,30\n", {"response time": [20, 30]}),
        ("a;b\n20,125;1\n20,250;2\n", {"a": [20.125, 20.25], "b": [1, 2]}),
        ("a;b\n1.234;1,5\n987;2\n", {"a": [1234, 987], "b": [1.5, 2]}),
        ("a,b\n1.234,1\n987,2\n", {"a": [1.234, 987], "b": [1, 2]}),
        (
            '{"p": {"a": 1}, "v": [2, true]}\n{"q": 3}',
            {"p.a": [1, NAN], "v.0": [2, NAN], "v.1": [1, NAN], "q": [NAN, 3]},
        ),
    ],
)
def test_small_files(open_content, content, expected):
    np.testing.assert_equal(read_values(open_content(content)), expected)


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (
            "x\tn\n1,234\t1\n987\t2\n",
            "line 2, column 'x': '1,234'.*--decimal",
            {"decimal": ","},
            [1.234, 987],
        ),
        ("x;n\n987;1\n1.234;2\n", "line 3, column 'x'.*--decimal", {"decimal": ","}, [987, 1234]),
        (
            "x;n\n20,5;1\n20.125;2\n",
            "line 3, column 'x'.*--decimal",
            {"decimal": ","},
            [20.5, 20125],
        ),
        (
            "x;n\n1,5;1\n2.5;2\n3,5;3\n",
            "line 3, column 'x'.*--lenient",
            {"lenient": True},
            [1.5, NAN, 3.5],
        ),
        ("1,5\n2,5\n", "two numbers or one.*--delimiter", {"delimiter": ";"}, [1.5, 2.5]),
        ("x~y\n1~2\n3~4\n", "--delimiter|--header-line", {"delimiter": "~"}, [1, 3]),
        (
            "Report\nx\n1\n2\n",
            "line 1 may be the header.*--header-line",
            {"header_line": 2},
            [1, 2],
        ),
        ("1\nBad\n2\n3\n", "--header-line", {"header_line": 0, "lenient": True}, [1, NAN, 2, 3]),
        (
            "time,x\n12:00,9..9\n12:01,1\n",
            "line 2, column 'x'.*--missing=9..9",
            {"missing": ["9..9"]},
            [NAN, 1],
        ),
        ("x,y\n1,2\n3,4\nend\n", "line 4.*--last-line", {"last_line": 3}, [1, 3]),
        ("time,x\n01/02/1970,1\n", "line 2.*--date-order", {"date_order": "mdy"}, [1]),
        ("time,x\n1,900 W\n2,1.2 kW\n", "line 3.*'1.2 kW'", {"lenient": True}, [900, NAN]),
        (
            "x,y\n1,2\n3,4\n5\n",
            "line 4: the row has 1 cell.*--lenient",
            {"lenient": True},
            [1, 3, 5],
        ),
        (
            "t,x\n13/1/24,1\n1/14/24,2\n",
            "line 2.*line 3.*--date-order",
            {"date_order": "dmy"},
            [1, 2],
        ),
        ("x,°C\n1,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [1]),
        ("x\ty\n1\t2\n".encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}, [1]),
    ],
)
def test_error_names_the_option_that_resolves_it(open_content, content, message, options, expected):
    with pytest.raises(ValueError, match=message):
        open_content(content)
    np.testing.assert_equal(
        next(iter(read_values(open_content(content, **options)).values())), expected
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("time,flow\n", {}, "no data rows"),
        ("time,flow\n12:00,1,5\n12:01,2,5\n", {}, "line 2: the row has 3 cell"),
        ('x,note\n1,ok\n2,"5 inch\n3,ok\n', {}, "line 3 opens a quotation mark"),
        ('[\n{"flow": 1}\n]', {}, "line 1.*jq -c"),
        ('{"x": 1}\n\n{"x": 2', {}, "line 3: the message is not JSON"),
        ('{"x": 1}\n{"x": "2..5"}\n', {}, "line 2, column 'x': '2..5'"),
        ('{"x": ' + "[" * 5000, {}, "line 1: the message is not JSON"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], {}, "truncated"),
        (b"PAR1 and no more", {}, "truncated"),
        (b"PK\x03\x04", {}, "workbook"),
        (pa.table({"x": ["1", "2", "2..5"]}), {}, "row 3, column 'x': '2..5'"),
        ("x," * 20_000 + "x\n", {}, "limit of 16,384"),
        (CLEAN, {"columns": ["flwo"]}, "'flwo' is not among 'time', 'site'"),
        (CLEAN, {"columns": ["site"]}, "line 2, column 'site': 'North' is not a number"),
        (CLEAN, {"header_line": 9}, "no line 9"),
        (CLEAN.replace("Süd", ""), {"key_column": "site"}, "line 3, column 'site' has no key"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_file_is_rejected(open_content, content, options, message):
    with pytest.raises(ValueError, match=message):
        open_content(content, **options)


def test_error_in_later_block_reports_its_line(open_content):
    text = "x,note\n" + '1.5,"two\nlines"\n\n' * MULTI_BLOCK_ROW_COUNT + "1oops,\n"
    with pytest.raises(
        ValueError, match=f"line {3 * MULTI_BLOCK_ROW_COUNT + 2}, column 'x': '1oops'"
    ):
        open_content(text)


def test_inference_uses_all_rows(open_content):
    text = (
        "time;late;whole;thousands\n"
        + "12:00;;7;1.234\n" * MULTI_BLOCK_ROW_COUNT
        + "12:01;5;7,5;1.234,5\n"
    )
    values = read_values(open_content(text))
    assert {name: values[-1] for name, values in values.items()} == {
        "late": 5,
        "whole": 7.5,
        "thousands": 1234.5,
    }
    assert values["thousands"][0] == 1234
    late_key = read_values(
        open_content('{"x": 1}\n' * MULTI_BLOCK_ROW_COUNT + '{"x": 1.5, "y": 2}\n')
    )
    np.testing.assert_equal([late_key["x"][-1], late_key["y"][-2:]], [1.5, [NAN, 2]])


def test_ignored_columns_have_a_reason(open_content):
    file = open_content("time,x,note,spare\n" + "12:00,1,ok,\n" * 20 + "12:01,1,42,\n")
    assert file.schema.ignored == {
        "note": "text such as 'ok'",
        "spare": "empty",
    }


def test_column_options_ignore_case(open_content):
    text = "Step,Unit,Flow,Level,Label\n1,007,2,3,0\n"
    schema = open_content(
        text, time_column=["step"], key_column="UNIT", exclude=["level,label"]
    ).schema
    assert (schema.time_columns, schema.key_columns, schema.channels) == (
        ["Step"],
        ["Unit"],
        ["Flow"],
    )
    assert open_content(text, columns=["flow", "LEVEL"]).schema.channels == ["Flow", "Level"]


def test_missing_number_matches_any_notation(open_content):
    values = read_values(open_content("x\n1\n-9999\n-9999.00\n", missing=["-9999"]))
    np.testing.assert_equal(values["x"], [1, NAN, NAN])


def test_parquet_types(open_content):
    table = pa.table(
        {
            "at": pa.array([1, 2], pa.timestamp("ns", "UTC")),
            "single": pa.array([0.1, None], pa.float32()),
            "exact": [Decimal("0.1"), Decimal("2.5")],
            "open": [True, None],
            "pump": [{"flow": 2**60 + 1}, {"flow": 3}],
            "site": pa.array(["a", "b"]).dictionary_encode(),
            "tags": [[1], []],
            "__index_level_0__": [5, 9],
        }
    )
    expected = {
        "single": [float(np.float32(0.1)), NAN],
        "exact": [0.1, 2.5],
        "open": [1, NAN],
        "pump.flow": [2.0**60, 3],
    }
    np.testing.assert_equal(read_values(open_content(table)), expected)


def test_rows_appended_after_validation_are_not_read(open_content, tmp_path):
    file = open_content("x\n1\n2\n")
    (tmp_path / "readings").write_text("x\n1\n2\nunchecked\n")
    assert read_values(file) == {"x": [1, 2]}


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f000",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%d-%b-%y %H:%M:%S",
        "%d %B %Y %H:%M UTC",
        "%a, %d %b %Y %H:%M:%S +0000",
        '"%b %d, %Y %I:%M:%S %p"',
        "%d.%m.%Y;%H:%M",
    ],
)
def test_date_formats(open_content, pattern):
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(0, 30_000_000, 200) * 60)
    header = "Date;Time;x\n" if ";" in pattern else "stamp;x\n"
    rows = (f"{dt.datetime.fromtimestamp(second, dt.UTC):{pattern}};1\n" for second in seconds)
    file = open_content(text := header + "".join(rows))
    assert next(file.read_batches()).times.tolist() == seconds.tolist()
    assert [sample.time for sample in parse_stream(text)] == seconds.tolist()


@pytest.mark.parametrize("name", ["ID", "pump_id", "DeviceId", "Row", "Unnamed: 0", "is_anomaly"])
def test_id_and_label_columns_are_scored_only_if_selected(open_content, name):
    text = f"{name},humid,NO\n0,40,7\n1,41,8\n"
    schema = open_content(text).schema
    assert schema.channels == ["humid", "NO"]
    assert "--columns" in schema.ignored[name]
    assert read_values(open_content(text, columns=[name])) == {name: [0, 1]}
