"""The record codec: state survives a change of the declaration, or the error names the field."""

import io
import math

import numpy as np
import pytest

from streamrrcf import StateError
from streamrrcf.persistence.archive import pack, unpack
from streamrrcf.persistence.records import Flag, Float, Int, Record
from streamrrcf.persistence.state_reader import StateReader

STATE = Record(mean=Float(), count=Int(dtype=np.uint16))
SCALAR_FIELDS = {"level": Float(), "slope": Float(), "best_index": Int(0, 12)}
ARRAY_FIELDS = {"history": Float(dtype=np.float32)[2, 300], "states": STATE[3]}
VALUES = {"level": 1.5, "slope": -2.0, "best_index": 12}

# One flat record is saved as a dict, and all others as a layout with bytes.
each_form = pytest.mark.parametrize(
    ("fields", "count"), [(SCALAR_FIELDS, 1), (SCALAR_FIELDS, 3), (SCALAR_FIELDS | ARRAY_FIELDS, 2)]
)


def reload_records(records, saved_type, loaded_type, count=None):
    state = unpack(io.BytesIO(pack({"forecaster": saved_type.get_state(records)})), "data")
    return loaded_type.load(StateReader(state), "forecaster", count)


def create_records(fields, count):
    records = Record(**fields).create(count, **VALUES)
    if "history" in fields:
        records["history"][-1, 1, 250], records["states"]["count"][0, 2] = 0.25, 65_535
    return records


def assert_same_fields(actual, expected, names):
    for name in names:
        np.testing.assert_array_equal(actual[name], expected[name], strict=True)


@each_form
def test_unchanged_declaration_loads_equal_writable_records(fields, count):
    records = create_records(fields, count)
    loaded = reload_records(records, Record(**fields), Record(**fields), count)
    assert loaded.tobytes() == records.tobytes()
    assert loaded.flags.writeable and loaded.dtype.isalignedstruct


@each_form
def test_added_field_gets_its_initial_value(fields, count):
    records = create_records(fields, count)
    extended = Record(limit=Float(0, math.inf, initial=math.inf), **fields, sign=Flag(initial=1))
    loaded = reload_records(records, Record(**fields), extended)
    assert_same_fields(loaded, records, fields)
    assert (loaded["limit"].tolist(), loaded["sign"].tolist()) == ([math.inf] * count, [1] * count)


@each_form
def test_reordered_fields_keep_their_values(fields, count):
    records, reordered = create_records(fields, count), Record(**dict(reversed(fields.items())))
    assert_same_fields(reload_records(records, Record(**fields), reordered), records, fields)


@each_form
def test_removed_field_is_named(fields, count):
    reduced = Record(**{name: field for name, field in fields.items() if name != "slope"})
    with pytest.raises(StateError, match=r"forecaster\.slope is an unknown field"):
        reload_records(create_records(fields, count), Record(**fields), reduced)


def test_nested_record_can_gain_and_widen_fields():
    fields = SCALAR_FIELDS | ARRAY_FIELDS
    state = Record(count=Int(), weights=Float(initial=0.5)[2], mean=Float())
    changed = Record(**fields | {"states": state[3]})
    states = reload_records(create_records(fields, 2), Record(**fields), changed)["states"]
    assert states["count"].tolist() == [[0, 0, 65_535], [0, 0, 0]]
    assert (states["weights"] == 0.5).all()


@each_form
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("best_index", 40, r"forecaster\.best_index must be in \[0, 12\], got 40"),
        ("best_index", -1, r"forecaster\.best_index must be in \[0, 12\], got -1"),
        ("level", math.nan, r"forecaster\.level must be in .* got nan"),
        ("level", math.inf, r"forecaster\.level must be in .* got inf"),
    ],
)
def test_value_out_of_range_is_named(fields, count, name, value, message):
    records = create_records(fields, count)
    records[name][-1] = value
    with pytest.raises(StateError, match=message):
        reload_records(records, Record(**fields), Record(**fields))


@each_form
def test_declared_infinity_is_loaded(fields, count):
    record_type = Record(**fields | {"level": Float(-math.inf)})
    records = record_type.create(count, level=-math.inf)
    assert (reload_records(records, record_type, record_type)["level"] == -math.inf).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"history": Float(dtype=np.float32)[600]}, r"history must have the shape \(600,\)"),
        ({"level": Int()}, "level must have the type int64"),
        ({"level": STATE}, "level must be a record"),
        ({"states": Float()[3]}, "states must have the type float64"),
        (
            {"states": Record(mean=Float(), count=Int(dtype=np.int8))[3]},
            r"states\.count must be in \[0, 127\], got 65535",
        ),
    ],
)
def test_incompatible_field_is_named(change, message):
    fields = SCALAR_FIELDS | ARRAY_FIELDS
    with pytest.raises(StateError, match=message):
        reload_records(create_records(fields, 2), Record(**fields), Record(**fields | change))


@each_form
def test_wrong_record_count_is_rejected(fields, count):
    with pytest.raises(StateError, match="forecaster must have 5 records"):
        reload_records(create_records(fields, count), Record(**fields), Record(**fields), 5)


def test_select_copies_retained_records_and_initializes_new_ones():
    record_type = Record(scale=Float(initial=1.0), index=Int(dtype=np.uint8))
    selected = record_type.select(record_type.create(3, scale=[4, 5, 6]), np.array([2, 0]), 3)
    assert selected["scale"].tolist() == [6, 4, 1]


def test_unpacker_skips_other_fields_and_padding():
    record_type = Record(sign=Int(dtype=np.int8), mean=Float(), lags=Float()[3], count=Int())
    records = record_type.create(sign=1, mean=2.5, count=7)
    assert record_type.create_unpacker("mean", "count")(records) == (2.5, 7)
