"""Spark on one core beside the local fleet, on the same keyed rows.

Run as `python -m benchmarks.spark`; `--rows 100000 --keys 10 --micro-batches 2` is quick.
Needs the `spark` extra and a Java runtime.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pyspark.sql import SparkSession

from benchmarks.timing import time_call
from streamrrcf import Fleet
from streamrrcf.spark import detect


def create_single_core_session():
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    config = {"spark.sql.shuffle.partitions": 2, "spark.ui.showConsoleProgress": False}
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False)
    spark = builder.config(map=config).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def make_table(row_count, key_count):
    steps, devices = np.divmod(np.arange(row_count), key_count)
    flow = 20 + np.sin(steps / 50 + devices) + np.random.default_rng(0).normal(0, 0.2, row_count)
    return pa.table({"device": devices.astype(str), "time": steps, "flow": flow})


def run_fleet(table):
    with Fleet(seed=0) as fleet:
        fleet.process_many(table["device"], table.select(["flow"]), t=table["time"].to_numpy())


def run_batch(spark, directory, **detector_params):
    scored = detect(
        spark.read.parquet(str(directory)), "device", "time", **{"seed": 0, **detector_params}
    )
    scored.write.format("noop").mode("overwrite").save()


def run_stream(spark, directory, **detector_params):
    schema = spark.read.parquet(str(directory)).schema
    stream = spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).parquet(str(directory))
    with tempfile.TemporaryDirectory() as checkpoint:
        scored = detect(stream, "device", "time", **{"seed": 0, **detector_params})
        writer = scored.writeStream.trigger(availableNow=True)
        writer.start(format="noop", checkpointLocation=checkpoint).awaitTermination()


def write_parts(table, file_count, directory):
    directory.mkdir()
    for index, rows in enumerate(np.array_split(np.arange(len(table)), file_count)):
        parquet.write_table(table.take(rows), directory / f"{index}.parquet")
        os.utime(directory / f"{index}.parquet", (index, index))  # Spark takes the oldest first
    return directory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--keys", type=int, default=100)
    parser.add_argument("--micro-batches", type=int, default=5)
    args = parser.parse_args()
    with (
        create_single_core_session() as spark,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        warm_up_table, table = make_table(2000, 2), make_table(args.rows, args.keys)
        warm_up_directory = write_parts(warm_up_table, 2, Path(temporary_directory, "warm-up"))
        directory = write_parts(table, args.micro_batches, Path(temporary_directory, "full"))
        run_fleet(warm_up_table)
        fleet_seconds = time_call(run_fleet, table)[0]
        print(f"{args.rows:,} rows of {args.keys:,} keys; {args.micro_batches} micro-batches")
        print(f"local fleet     {fleet_seconds:7.1f} s")
        for name, run in (("Spark batch", run_batch), ("Spark streaming", run_stream)):
            run(spark, warm_up_directory)
            seconds = time_call(run, spark, directory)[0]
            print(f"{name:<15} {seconds:7.1f} s   {seconds / fleet_seconds:.2f} x the fleet")


if __name__ == "__main__":
    main()
