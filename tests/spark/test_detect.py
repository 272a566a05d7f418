import datetime as dt
import json
import os
import shutil
import sys
from decimal import Decimal

import numpy as np
import pytest

from streamrrcf import Fleet, Result, StreamRRCF
from streamrrcf.spark import detect
from tests.markdown_blocks import ROOT, read_blocks

sql = pytest.importorskip("pyspark.sql", reason="needs the 'spark' extra")
pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")

DETECTOR_PARAMS = {"seed": 3, "n_trees": 20}
SCHEMA = "device string, time timestamp, flow double, level long"
# The clocks of the session's time zone go back during these rows.
START = dt.datetime(2024, 10, 26, 20, tzinfo=dt.UTC)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs a Java runtime")
    directory = tmp_path_factory.mktemp("spark")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(ROOT), os.pathsep)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        session = sql.SparkSession.builder.config(
            map={
                "spark.master": "local[1]",
                "spark.ui.enabled": False,
                "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
                "spark.sql.shuffle.partitions": 2,
                "spark.sql.execution.arrow.maxRecordsPerBatch": 150,  # a key spans several
                "spark.sql.session.timeZone": "Europe/Berlin",
                "spark.sql.warehouse.dir": str(directory),
            }
        ).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = []
    for minute in range(600):
        for device in ("pump", "fan", "a/b"):
            flow = rng.normal(10, 1) + (60 if (device, minute) == ("fan", 500) else 0)
            level = None if minute % 97 == 5 else int(rng.integers(90, 110))
            rows.append((device, START + dt.timedelta(minutes=minute), flow, level))
    return rows


def score_with_fleet(rows):
    with Fleet(**DETECTOR_PARAMS) as fleet:
        return {
            (key, time): tuple(fleet.process_one(key, {"flow": flow, "level": level}, t=time))
            for key, time, flow, level in rows
        }


def collect_by_key_and_time(scored):
    rows = scored.selectExpr("*", "unix_seconds(time) as second").collect()
    by_row = {(row.device, dt.datetime.fromtimestamp(row.second, dt.UTC)): row for row in rows}
    assert len(by_row) == len(rows)
    return by_row


def get_result_fields(by_row):
    return {key: tuple(row[name] for name in Result._fields) for key, row in by_row.items()}


def shuffle_rows(rows):
    return [rows[n] for n in np.random.default_rng(1).permutation(len(rows))]


def test_batch_matches_fleet(spark, rows):
    frame = spark.createDataFrame(shuffle_rows(rows), SCHEMA)
    actual = collect_by_key_and_time(detect(frame, "device", "time", **DETECTOR_PARAMS))
    assert get_result_fields(actual) == score_with_fleet(rows)
    spike = actual["fan", START + dt.timedelta(minutes=500)]
    assert (spike.alarm, spike.leading_channel, spike.direction) == (True, "flow", "up")
    assert all((row.leading_channel is not None) == row.alarm for row in actual.values())
    assert all((row.incident_id is not None) == row.is_anomaly for row in actual.values())
    assert (spike.incident_id, spike.incident_channel, spike.incident_kind) == (0, "flow", "spike")


def test_batch_rows_carry_final_incident_across_arrow_batches(spark):
    flow = np.random.default_rng(0).normal(10, 1, 700)
    flow[449:520] += 40  # the first row ends an Arrow batch
    # As doubles, neighboring times would be equal, and their rows would sort by value.
    times = [Decimal(1_700_000_000_000_000_000 + 100 * index) for index in range(len(flow))]
    frame = spark.createDataFrame(
        shuffle_rows(
            [("pump", time, value) for time, value in zip(times, flow.tolist(), strict=True)]
        ),
        "device string, time decimal(20, 0), flow double",
    )
    actual = detect(frame, "device", "time", **DETECTOR_PARAMS).orderBy("time").collect()
    results = StreamRRCF(**DETECTOR_PARAMS).process_many({"flow": flow}, t=np.array(times, float))
    assert [row.score for row in actual] == results.score.tolist()
    kinds = {incident.id: incident.kind for incident in results.incidents}
    assert kinds[results.incident_id[449]] == "shift"
    assert [row.incident_kind for row in actual] == [kinds.get(n) for n in results.incident_id]


@pytest.mark.parametrize("store", ["HDFSBacked", "RocksDB"])
def test_stream_matches_fleet_across_restart(spark, rows, tmp_path, store):
    provider = f"org.apache.spark.sql.execution.streaming.state.{store}StateStoreProvider"
    spark.conf.set("spark.sql.streaming.stateStore.providerClass", provider)
    (tmp_path / "in").mkdir()

    def run_query(name, query_rows, **changes):
        lines = (
            json.dumps({"device": key, "time": time.isoformat(), "flow": flow, "level": level})
            for key, time, flow, level in shuffle_rows(query_rows)
        )
        (tmp_path / "in" / name).write_text("\n".join(lines))
        stream = spark.readStream.schema(SCHEMA).json(str(tmp_path / "in"))
        scored = detect(
            stream.withWatermark("time", "1 minute"), "device", "time", **DETECTOR_PARAMS | changes
        )
        scored.writeStream.trigger(availableNow=True).start(
            str(tmp_path / "out"), "parquet", checkpointLocation=str(tmp_path / "checkpoint")
        ).awaitTermination()

    late_row = ("pump", START + dt.timedelta(seconds=90), 99.0, 1)
    keyless_row = (None, START, 1.0, 1)
    run_query("1.json", rows[:1000])
    run_query("2.json", [*rows[1000:], late_row, keyless_row])

    actual = collect_by_key_and_time(spark.read.parquet(str(tmp_path / "out")))
    unscored = [actual.pop(row[:2]) for row in (late_row, keyless_row)]
    assert [(row.late, row.score, row.flow) for row in unscored] == [
        (True, None, 99.0),
        (False, None, 1.0),
    ]
    assert get_result_fields(actual) == score_with_fleet(rows)
    assert not any(row.late for row in actual.values())

    if store == "HDFSBacked":
        with pytest.raises(Exception, match="the checkpoint was saved with seed=3, not 4"):
            run_query("3.json", [("pump", START + dt.timedelta(days=1), 1.0, 1)], seed=4)


def test_forget_after_removes_state_of_idle_key(spark, tmp_path):
    spark.conf.set("spark.sql.streaming.noDataMicroBatches.enabled", False)
    (tmp_path / "in").mkdir()

    def run_query(key, time, forget_after):
        (tmp_path / "in" / f"{key}{time}.json").write_text(
            json.dumps({"k": key, "t": time, "x": 1})
        )
        stream = spark.readStream.schema("k string, t long, x double").json(str(tmp_path / "in"))
        writer = detect(stream, "k", "t", forget_after=forget_after, **DETECTOR_PARAMS).writeStream
        query = writer.trigger(availableNow=True).start(
            str(tmp_path / "out"), "parquet", checkpointLocation=str(tmp_path / "checkpoint")
        )
        assert query.awaitTermination(120)
        return query.lastProgress["stateOperators"][0]["numRowsTotal"]

    hour, millisecond = dt.timedelta(hours=1), dt.timedelta(milliseconds=1)
    try:
        assert [
            run_query("gone", 9, millisecond),
            run_query("stays", 9, hour),
            run_query("gone", 1, hour),
        ] == [1, 1, 2]
    finally:
        spark.conf.unset("spark.sql.streaming.noDataMicroBatches.enabled")
    assert [row.late for row in spark.read.parquet(str(tmp_path / "out")).collect()] == [False] * 3


def test_documented_functions_detect_fault(spark, rows, tmp_path):
    namespace = {}
    for block in read_blocks(ROOT / "docs" / "spark.md", "python"):
        block.execute(namespace)
    frame = spark.createDataFrame([row for row in rows if row[0] == "fan"], SCHEMA)
    frame.write.parquet(str(tmp_path / "history"))
    frame.write.json(str(tmp_path / "incoming"))
    namespace["score_history"](spark, tmp_path)
    query = namespace["start_alarms"](spark, tmp_path)
    query.processAllAvailable()
    query.stop()
    for name in ("scores", "alarms"):
        actual = collect_by_key_and_time(spark.read.parquet(str(tmp_path / name)))
        assert actual["fan", START + dt.timedelta(minutes=500)].alarm


def test_passthrough_columns_are_unchanged(spark):
    schema = (
        "id int, `at` timestamp_ntz, `flow.in` float, open boolean, serial long, day date, "
        "price decimal(20, 2), note string, raw binary, more struct<n: array<long>, at: timestamp>"
    )
    time, large_integer = dt.datetime(2024, 10, 27, 2, 30, 0, 123456), 2**62 + 1
    values = (
        large_integer,
        time.date(),
        Decimal("123456789012345678.91"),
        "é",
        b"\0",
        ([large_integer, None], START),
    )
    rows = [
        (7, time, 1.5, True, *values),
        (7, time, 0.5, *[None] * 7),
        (7, None, 2.5, False, *values),
    ]
    frame = spark.createDataFrame(rows, schema)
    scored = detect(frame, "id", "at", ["flow.in", "open"]).orderBy("`flow.in`")
    assert scored.dtypes[:10] == frame.dtypes
    actual = scored.collect()
    assert [row[:10] for row in actual] == [tuple(r) for r in frame.orderBy("`flow.in`").collect()]
    assert [row.missing for row in actual] == [1, 0, None]


def test_special_types_pass_through(spark):
    vectors = pytest.importorskip("pyspark.ml.linalg").Vectors
    rows = [("a", 0, 1.0, vectors.dense([1, 2])), ("a", 1, 1.0, vectors.sparse(9, {3: 0.1}))]
    expressions = [
        "map(4611686018427387905L, array(timestamp'2024-10-27 01:30:00.123456Z', null))",
        "map('a', map('b', 1))",
        "interval '-3-2' year to month",
        "interval '3 04:05:06.000007' day to second",
        "array(interval 1 month)",
        "'A' collate utf8_lcase",
        "parse_json('[1]')",
    ]
    frame = spark.createDataFrame([*rows, ("a", 2, 1.0, None)], ["k", "t", "x", "v"]).selectExpr(
        "*", *(f"if(t < 2, {text}, null) as c{index}" for index, text in enumerate(expressions))
    )
    scored = detect(frame, "k", "t").select(frame.columns)
    assert scored.dtypes == frame.dtypes
    actual, expected = (
        each.orderBy("t").selectExpr("cast(struct(*) as string)").collect()
        for each in (scored, frame)
    )
    assert actual == expected


@pytest.mark.parametrize(
    "key", ["if(id % 2 = 0, X'ff', X'fe')", "if(id % 2 = 0, 'a', 'A') collate utf8_lcase"]
)
def test_binary_and_collated_keys_have_separate_detectors(spark, tmp_path, key):
    spark.range(20).write.parquet(str(tmp_path / "in"))
    for reader in spark.read, spark.readStream:
        frame = reader.schema("id long").parquet(str(tmp_path / "in"))
        frame = frame.selectExpr(f"{key} as k", "id as t", "1.0d as x")
        scored = detect(frame, "k", "t", warm_up=5, threshold=0.9)
        if scored.isStreaming:
            scored.writeStream.trigger(availableNow=True).start(
                format="memory", queryName="keys", checkpointLocation=str(tmp_path / "checkpoint")
            ).awaitTermination()
            scored = spark.table("keys")
        assert sorted(row.t for row in scored.collect() if row.ready) == list(range(10, 20))


@pytest.mark.parametrize(
    ("schema", "arguments", "message"),
    [
        ("k string, t long", {}, "no numeric column"),
        ("k string, t long, row_id long", {}, "no numeric column"),
        ("k string, t long, x double", {"forget_after": 60}, "timedelta"),
        ("k string, when long, x double", {}, "no column 't'"),
        ("k string, t string, x double", {}, "to_timestamp"),
        ("k string, t long, x string", {"columns": ["x"]}, "channel 'x' must be numeric"),
        ("k string, t long, Score double", {}, "rename it"),
        ("k string, t long, x double", {"n_trees": 0}, "n_trees"),
        ("k string, t long, x double", {"direction": {"y": "up"}}, "'y', which is not a channel"),
        ("k string, t long, x double", {"time_zone": "Berlin"}, "time_zone"),
        ("k string, t long, x double, m array<map<int, int>>", {}, "column 'm'"),
        ("k string, t long, x double, i interval", {}, "column 'i'"),
    ],
)
def test_invalid_arguments_raise_on_driver(spark, schema, arguments, message):
    with pytest.raises(ValueError, match=message):
        detect(spark.createDataFrame([], schema), "k", "t", **arguments)
