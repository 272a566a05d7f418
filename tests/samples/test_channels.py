"""What may be passed as a sample or a table."""

import math
from collections import OrderedDict
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamrrcf.samples.channels import MAX_CHANNELS, Channels
from streamrrcf.samples.tables import read_table


@pytest.mark.parametrize(
    "sample",
    [
        {"a": 1, "b": 2.0},
        {"b": np.float32(2), "a": True},
        OrderedDict(b=Decimal(2), a=np.int8(1)),
        pd.Series({"b": 2, "a": 1}),
        [1, 2],
        (1.0, 2.0),
        range(1, 3),
        np.array([1, 2]),
        np.array([1, 9, 2.0])[::2],
    ],
)
def test_every_sample_type_gives_the_same_values(sample):
    known = Channels(["a", "b"])
    channels, values = known.read(sample)
    assert channels is known and values.tolist() == [1, 2]


@pytest.mark.parametrize("gap", [None, math.nan, math.inf, pd.NA, 10**400])
def test_missing_readings_are_not_finite(gap):
    values = Channels(["a", "b", "c"]).read({"a": gap, "b": 1})[1]
    assert np.isfinite(values).tolist() == [False, True, False]


def test_new_keys_follow_the_old_in_any_order():
    known = Channels(["m"])
    for sample in ({"z": 1, "m": 2, "a": 3, 7: 4}, {7: 4, "a": 3, "m": 2, "z": 1}):
        channels, values = known.read(sample)
        assert channels.names == ("m", 7, "a", "z") and values.tolist() == [2, 4, 3, 1]
    assert known.names == ("m",)


def test_unnamed_values_follow_the_order_first_given():
    channels = Channels().read({"b": 0, "a": 0})[0]
    assert dict(zip(channels.names, channels.read([1, 2])[1], strict=True)) == {"b": 1, "a": 2}


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"a": 1, "b": "2"}, "channel 'b' needs a number"),
        ({"a": [1], "b": 2}, "channel 'a' needs a number"),
        ({"a": 1j, "b": 2}, "channel 'a' needs a number"),
        ([1, b"x"], "channel 'b' needs a number"),
        ([1], "none for channel 'b'"),
        (1.0, "none for channel 'b'"),
        ([1, 2, 3], "no channel after 'b'"),
        (np.zeros((1, 2)), "one dimension"),
    ],
)
def test_invalid_sample_names_its_channel(sample, message):
    with pytest.raises(ValueError, match=message):
        Channels(["a", "b"]).read(sample)


def test_too_many_channels_are_rejected():
    with pytest.raises(ValueError, match="limit of 4,096"):
        Channels().read(np.zeros(MAX_CHANNELS + 1))


@pytest.mark.parametrize(
    "table",
    [
        [[1, 2], [3, None]],
        np.array([[1, 3], [2, np.nan]]).T,
        np.ma.masked_equal([[1, 2], [3, -9]], -9),
        {"b": [2, None], "a": [1, 3]},
        pd.DataFrame({"b": pd.array([2, None], "Int64"), "a": [1, 3]}),
        [{"b": 2, "a": 1}, {"a": 3}],
    ],
)
def test_every_table_type_gives_the_same_rows(table):
    np.testing.assert_array_equal(read_table(table, Channels(["a", "b"]))[1], [[1, 2], [3, np.nan]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[1, 2], [3]], "same number of channels"),
        ([[1, "x"]], "channel 1 needs a number"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        (pd.DataFrame({"t": pd.to_datetime(["2020-01-01"])}), "channel 't' holds times"),
    ],
)
def test_invalid_table_names_the_cause(table, message):
    with pytest.raises(ValueError, match=message):
        read_table(table, Channels())


def test_arrow_record_batch_is_matched_by_name():
    rows = read_table(pa.record_batch({"b": [2.0], "a": [1.0]}), Channels(["a", "b"]))[1]
    assert rows.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "wrap", [lambda column: pa.table({"a": column}), lambda column: {"a": column}, lambda c: c]
)
def test_arrow_dictionary_nulls_are_missing(wrap):
    rows = read_table(wrap(pa.array([1, None, 3, None]).dictionary_encode()), Channels())[1]
    np.testing.assert_array_equal(rows.ravel(), [1, np.nan, 3, np.nan])


@pytest.mark.parametrize(
    ("known", "expected"), [((), ("value",)), ((0,), (0,)), (("a", "value"), ("a", "value"))]
)
def test_series_name_is_the_channel_unless_there_is_only_one(known, expected):
    channels, rows = read_table(pd.Series([1.0], name="value"), Channels(known))
    assert channels.names == expected and rows[0, -1] == 1


@pytest.mark.parametrize(
    ("table", "known", "expected"),
    [
        ({"time": [0, 1, 2], "v": [5, 5, 5]}, (), ("v",)),
        ({"time": [3, 1, 2], "v": [5, 5, 5]}, (), ("time", "v")),
        ({"count": [0, 1, 2], "v": [5, 5, 5]}, (), ("count", "v")),
        ({"time": [0, 1, 2], "v": [5, 5, 5]}, ("time", "v"), ("time", "v")),
        ({"time": [0, 1, 2]}, (), ("time",)),
        ({"t": range(20), "v": range(20)}, (), ("v",)),
        ({"t": [20.1, 20.2], "v": [5, 5]}, (), ("t", "v")),
    ],
)
def test_time_column_is_named_like_a_time_ascends_and_is_new(table, known, expected):
    assert read_table(table, Channels(known))[0].names == expected
