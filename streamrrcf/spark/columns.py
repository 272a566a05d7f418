"""Driver-side validation of the input columns, and the key and time expressions."""

from collections.abc import Sequence

lazy from pyspark.sql import Column, DataFrame, functions, types

from streamrrcf.samples.column_roles import is_id_or_label_name

RESULT_COLUMN_TYPES = frozendict(
    score="double",
    threshold="double",
    is_anomaly="boolean",
    alarm="boolean",
    ready="boolean",
    missing="int",
    leading_channel="string",
    direction="string",
    expected="double",
    incident_id="long",
    incident_channel="string",
    incident_kind="string",
    late="boolean",
)


def select_channels(
    frame: DataFrame, key: str, time: str, columns: Sequence[str] | None
) -> list[str]:
    """Validate the column arguments of `detect`, and return the names of the channels."""
    data_types = {field.name: field.dataType for field in frame.schema}
    numeric_names = [
        name
        for name, data_type in data_types.items()
        if isinstance(data_type, types.NumericType | types.BooleanType)
    ]
    if columns is None:
        columns = [
            name
            for name in numeric_names
            if name not in (key, time) and not is_id_or_label_name(name)
        ]
    channels = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    if len(data_types) < len(frame.columns):
        raise ValueError(f"column names must be unique, not {frame.columns}")
    for name in (key, time, *channels):
        if name not in data_types:
            raise ValueError(f"there is no column {name!r} among {frame.columns}")
    for name in data_types:
        if name.lower() in RESULT_COLUMN_TYPES:
            raise ValueError(f"column {name!r} has the name of a result column: rename it")
    if not channels:
        raise ValueError("there is no numeric column to score: cast one, or pass `columns`")
    for name in channels:
        if name not in numeric_names:
            raise ValueError(
                f"channel {name!r} must be numeric, not {data_types[name].simpleString()}"
            )
    time_types = types.NumericType | types.TimestampType | types.TimestampNTZType | types.DateType
    if not isinstance(data_types[time], time_types):
        raise ValueError(
            f"time column {time!r} must hold timestamps, dates or numbers, not "
            f"{data_types[time].simpleString()}: convert it, for example with to_timestamp"
        )
    return channels


def create_key_expression(column: Column, data_type: types.DataType) -> Column:
    """Return the key as valid UTF-8 text that compares byte by byte."""
    text = column.cast("string")
    if isinstance(data_type, types.BinaryType | types.StringType):
        # The noncharacter prefix keeps hexadecimal text distinct from the valid keys.
        hexadecimal = functions.concat(functions.lit("\uffff"), functions.hex(text))
        text = functions.when(functions.is_valid_utf8(text), text).otherwise(hexadecimal)
    return functions.collate(text, "UTF8_BINARY")


def create_time_expression(column: Column, data_type: types.DataType) -> Column:
    """Return a number that orders the rows exactly, or null if the time is missing."""
    match data_type:
        case types.TimestampType():  # local times are ambiguous when daylight saving time ends
            return functions.unix_micros(column)
        case types.TimestampNTZType():
            epoch = functions.to_timestamp_ntz(functions.lit("1970-01-01"))
            return functions.timestamp_diff("MICROSECOND", epoch, column)
        case types.DateType():
            return functions.unix_date(column).cast("long")
        case types.DecimalType():
            return column
        case types.FractionalType():
            # Spark orders NaN above infinity, so this excludes it too.
            return functions.when(functions.abs(column) < float("inf"), column.cast("double"))
    return column.cast("long")
