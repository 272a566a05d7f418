"""Lossless encoding of the input columns for their round trip through pandas.

pandas rounds long integers in a column with nulls and drops a timestamp's UTC offset, and
Spark's Arrow conversion does not support every type. Such columns travel as strings.
"""

from typing import NamedTuple

lazy from pyspark.sql import Column, functions, types

_JSON_OPTIONS = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}


class ColumnCodec(NamedTuple):
    """Two expressions on one column name: `encoded` on the input and `decoded` on the output."""

    encoded: Column
    decoded: Column


def create_codec(column: Column, field: types.StructField) -> ColumnCodec:
    """Return the codec of `column`, or raise ValueError naming `field` if there is none."""
    data_type = field.dataType
    if isinstance(data_type, types.MapType):  # JSON objects have string keys only
        entry_type = types.StructType().add("key", data_type.keyType)
        entries_type = types.ArrayType(entry_type.add("value", data_type.valueType))
        _check_type(field, entries_type)
        return ColumnCodec(
            functions.to_json(functions.map_entries(column), _JSON_OPTIONS),
            functions.map_from_entries(_parse_json(column, entries_type)),
        )
    _check_type(field, data_type)
    match data_type:
        case types.TimestampType():
            return ColumnCodec(
                functions.unix_micros(column).cast("string"),
                functions.timestamp_micros(column.cast("long")),
            )
        case (
            types.LongType()
            | types.DecimalType()
            | types.TimestampNTZType()
            | types.DateType()
            | types.AnsiIntervalType()
            | types.StringType()  # restores the collation
        ):
            return ColumnCodec(column.cast("string"), column.cast(data_type))
        case types.StructType() | types.ArrayType() | types.UserDefinedType():
            return ColumnCodec(
                functions.to_json(functions.struct(column.alias("value")), _JSON_OPTIONS),
                _parse_json(column, types.StructType().add("value", data_type))["value"],
            )
    return ColumnCodec(column, column)


def _parse_json(column: Column, data_type: types.DataType) -> Column:
    return functions.from_json(column, functions.lit(data_type.json()), _JSON_OPTIONS)


def _check_type(field: types.StructField, data_type: types.DataType) -> None:
    match data_type:
        case types.StructType():
            for member in data_type:
                _check_type(field, member.dataType)
        case types.ArrayType():
            _check_type(field, data_type.elementType)
        case types.MapType() if isinstance(data_type.keyType, types.StringType):
            _check_type(field, data_type.valueType)
        case types.MapType() | types.CalendarIntervalType() | types.SpatialType():
            raise ValueError(
                f"column {field.name!r} cannot be passed through, because of the type "
                f"{data_type.simpleString()}: cast or drop the column"
            )
