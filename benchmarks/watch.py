"""`streamrrcf watch` on standard input beside the `process_one` loop, and on ten times the rows.

    python -m benchmarks.watch
    python -m benchmarks.watch --rows 500000 --scale 1   # the ratio alone, in a short run
    python -m benchmarks.watch --rows 80000              # memory, in a short run

The command's time is that of its whole process, start-up included. The loop's is that of the calls
alone, on dicts and times that are already in memory.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import print_scaling_comparison, run_command
from streamrrcf import StreamRRCF

START_TIME = 1_700_000_000


def generate_samples(row_count, channel_count):
    random = np.random.default_rng(0)
    names = [f"sensor_{channel}" for channel in range(channel_count)]
    for start in range(0, row_count, 10_000):
        indices = np.arange(start, min(start + 10_000, row_count))
        values = np.sin(indices / 50)[:, None] + random.normal(20, 0.2, (len(indices), len(names)))
        for index, row in zip(indices.tolist(), values.round(4).tolist(), strict=True):
            yield START_TIME + index, dict(zip(names, row, strict=True))


def time_process_one(row_count, channel_count):
    samples, detector = list(generate_samples(row_count, channel_count)), StreamRRCF(seed=0)
    start = time.perf_counter()
    for t, x in samples:
        detector.process_one(x, t=t)
    return time.perf_counter() - start


def write_input(path, row_count, channel_count, is_csv):
    with path.open("w") as file:
        for t, x in generate_samples(row_count, channel_count):
            message = {"time": t, **x}
            if is_csv and t == START_TIME:
                file.write(",".join(message) + "\n")
            file.write(",".join(map(str, message.values())) if is_csv else json.dumps(message))
            file.write("\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--channels", type=int, default=1)
    parser.add_argument("--csv", action="store_true", help="instead of JSON Lines")
    parser.add_argument("--scale", type=int, default=10, help="of the longer run; 1 skips it")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "input")

        def run_watch(row_count):
            write_input(path, row_count, args.channels, args.csv)
            with path.open() as stdin:
                output_path = path.with_name("output")
                seconds, peak_bytes, log = run_command(["watch", "--seed=0"], output_path, stdin)
            if f"{row_count:,} scored" not in log:
                sys.exit(log)
            return seconds, peak_bytes

        run_watch(2000)  # compiles
        time_process_one(2000, args.channels)
        seconds = time_process_one(args.rows, args.channels)
        print_scaling_comparison(
            ("process_one", "watch"), seconds, run_watch, args.rows, args.scale
        )


if __name__ == "__main__":
    main()
