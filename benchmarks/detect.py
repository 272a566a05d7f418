"""`streamrrcf detect` beside `process_many` on the same rows and times, and on ten times the rows.

    python -m benchmarks.detect
    python -m benchmarks.detect --scale 1                # the ratio alone
    python -m benchmarks.detect --rows 200000            # memory, in a short run

The command's time is that of its whole process, start-up included. The time of `process_many` is
that of the call alone, on data that is already in memory.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.timing import print_scaling_comparison, run_command, time_call
from streamrrcf import StreamRRCF

CHUNK_ROW_COUNT = 100_000


def generate_tables(row_count, channel_count):
    random = np.random.default_rng(0)
    for start in range(0, row_count, CHUNK_ROW_COUNT):
        indices = np.arange(start, min(start + CHUNK_ROW_COUNT, row_count))
        columns = {"timestamp": np.datetime64("2024-01-01T00:00:00") + indices}
        for channel in range(channel_count):
            cycle = np.sin(indices / (50 + 7 * channel))
            columns[f"sensor_{channel}"] = (cycle + random.normal(20, 0.2, len(indices))).round(4)
        yield pa.table(columns)


def write_input(path, row_count, channel_count):
    tables = generate_tables(row_count, channel_count)
    if path.suffix == ".jsonl":
        with path.open("w") as file:
            for table in tables:
                table.to_pandas().to_json(file, orient="records", lines=True, date_format="iso")
        return
    writer_class = parquet.ParquetWriter if path.suffix == ".parquet" else csv.CSVWriter
    with writer_class(str(path), next(generate_tables(1, channel_count)).schema) as writer:
        for table in tables:
            writer.write_table(table)


def time_process_many(row_count, channel_count):
    times, *columns = pa.concat_tables(generate_tables(row_count, channel_count)).columns
    values, times, detector = np.column_stack(columns), times.to_numpy(), StreamRRCF(seed=0)
    return time_call(lambda: detector.process_many(values, t=times))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--channels", type=int, default=1)
    parser.add_argument("--format", choices=["csv", "jsonl", "parquet"], default="csv")
    parser.add_argument("--scale", type=int, default=10, help="of the longer file; 1 skips it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"readings.{args.format}")

        def run_detect(row_count):
            write_input(path, row_count, args.channels)
            return run_command(["detect", path, "--seed=0"], path.with_name("scores.csv"))[:2]

        run_detect(2000)  # compiles
        time_process_many(2000, args.channels)
        seconds = time_process_many(args.rows, args.channels)
        print_scaling_comparison(
            ("process_many", "detect"), seconds, run_detect, args.rows, args.scale
        )


if __name__ == "__main__":
    main()
