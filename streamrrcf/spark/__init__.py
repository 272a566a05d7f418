"""Scoring a keyed Spark data frame, streaming or batch. Needs the `spark` extra."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
lazy from pyspark.sql import DataFrame, functions, types

from streamrrcf._optional import import_extra
from streamrrcf.pipeline.config import DetectorConfig
from streamrrcf.spark.columns import (
    RESULT_COLUMN_TYPES,
    create_key_expression,
    create_time_expression,
    select_channels,
)
from streamrrcf.spark.executor import STATE_SCHEMA, ScoringTask
from streamrrcf.spark.passthrough import create_codec

__all__ = ["detect"]


def detect(
    frame: DataFrame,
    key: str,
    time: str,
    columns: Sequence[str] | None = None,
    *,
    forget_after: timedelta | None = None,
    time_zone: str = "UTC",
    **detector_params: Any,
) -> DataFrame:
    """Score each key's rows in time order, with the results that a local `Fleet` would give.

    In a streaming query each detector is in Spark's state store, and so survives a restart from
    the checkpoint. A row that is older than one its key had in an earlier micro-batch is passed on
    unscored, with `late` set. A row without a key or a time is passed on unscored too.

    Parameters
    ----------
    frame
        A streaming or batch data frame.
    key
        The column that names the device.
    time
        The column that orders a device's rows and is passed as `t`: timestamps, dates or numbers.
    columns
        The channels. By default, every other column of numbers or booleans that is not named like
        an id or a label.
    forget_after
        In a stream, drop the detector of a key without a row for this much processing time.
    time_zone
        For a `timestamp` column, the zone whose clock daily and weekly schedules follow.
    **detector_params
        Those of `StreamRRCF`. On a restart, the mutable ones are applied to the saved detectors.

    Returns
    -------
    DataFrame
        The frame's columns; `Result`'s fields; an alarm's `leading_channel`, `direction` and
        `expected`; an anomalous row's `incident_id`, `incident_channel` and `incident_kind`; and
        `late`. Write a streaming one in append mode.

    Examples
    --------
    >>> from streamrrcf.spark import detect
    >>> def select_alarms(readings):
    ...     return detect(readings, key="device", time="time", seed=0).where("alarm")
    """
    import_extra("pyspark.sql", "spark")
    import_extra("pandas", "spark")
    if not isinstance(frame, DataFrame):
        raise ValueError(f"frame must be a Spark data frame, not {type(frame).__name__}; see Fleet")
    config = DetectorConfig(**detector_params)
    channels = select_channels(frame, key, time, columns)
    if message := config.describe_unknown_channels(channels):
        raise ValueError(message)
    time_type = frame.schema[time].dataType
    task = ScoringTask(
        channel_columns={name: f"channel_{index}" for index, name in enumerate(channels)},
        passthrough_count=len(frame.columns),
        time_type=time_type.typeName(),
        time_zone=_check_time_zone(time_zone),
        detector_params=detector_params,
        idle_timeout_ms=None if forget_after is None else _to_milliseconds(forget_after),
    )

    # Columns are renamed by position, since Spark parses a name such as "flow.in" as a field.
    aliases = {name: f"_{index}" for index, name in enumerate(frame.columns)}
    inputs = {name: functions.col(alias) for name, alias in aliases.items()}
    codecs = {field.name: create_codec(inputs[field.name], field) for field in frame.schema}
    key_value = create_key_expression(inputs[key], frame.schema[key].dataType)
    time_value = create_time_expression(inputs[time], time_type)
    prepared = frame.toDF(*aliases.values()).select(
        *(codec.encoded.alias(aliases[name]) for name, codec in codecs.items()),
        functions.when(time_value.isNotNull(), key_value).alias("key"),
        functions.coalesce(time_value, functions.lit(0)).alias("time"),
        *(
            functions.coalesce(inputs[name].cast("double"), functions.lit(np.nan)).alias(alias)
            for name, alias in task.channel_columns.items()
        ),
    )
    scored = _apply_task(prepared, task)
    decoded = (codec.decoded.alias(name) for name, codec in codecs.items())
    return scored.select(*decoded, *RESULT_COLUMN_TYPES)


def _apply_task(prepared: DataFrame, task: ScoringTask) -> DataFrame:
    schema = types.StructType()
    for field in prepared.schema.fields[: task.passthrough_count]:
        schema.add(field.name, field.dataType)
    for name, type_name in RESULT_COLUMN_TYPES.items():
        schema.add(name, types.DataType.fromDDL(type_name))
    if prepared.isStreaming:
        timeout = "ProcessingTimeTimeout" if task.idle_timeout_ms else "NoTimeout"
        return prepared.groupBy("key").applyInPandasWithState(
            task.score_micro_batch, schema, STATE_SCHEMA, "append", timeout
        )
    sort_columns = "key", "time", *task.channel_columns.values()
    ordered = prepared.repartition("key").sortWithinPartitions(*sort_columns)
    return ordered.mapInPandas(task.score_partition, schema)


def _check_time_zone(time_zone: str) -> str:
    try:
        return ZoneInfo(time_zone).key
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise ValueError(
            f"time_zone must be a name such as 'Europe/Berlin', not {time_zone!r}"
        ) from error


def _to_milliseconds(forget_after: object) -> int:
    millisecond = timedelta(milliseconds=1)
    if not isinstance(forget_after, timedelta) or forget_after < millisecond:
        raise ValueError(f"forget_after must be a positive timedelta, not {forget_after!r}")
    return forget_after // millisecond
