"""Speed, memory and start-up beside another checkout and two Rust forests. Needs the `bench` extra.

    git worktree add ../baseline e2b87b1
    python -m benchmarks.speed NAB_DIRECTORY ../baseline

The directory holds the Numenta Anomaly Benchmark's CSV files, at any depth and gzipped or not. The
forests have 100 trees of 256 points, and score and then learn each 10-sample shingle. The default
detector takes the readings, with the default forest of its own checkout.

Each checkout runs in its own process, and all are pinned to one core where the system allows it.
They take turns every 1,000 samples. Times are CPU time, and each chunk counts with its minimum over
the repeats. One model is timed from sample 256. "In turn" gives each sample to the next of 32
copies of a model that has learned 3,000 samples, so that none stays in the L2 cache.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import print_table

SERIES_NAMES = ("machine_temperature_system_failure", "nyc_taxi", "ec2_cpu_utilization_825cc2")
CHECKOUT = Path(__file__).parent.parent
CHUNK_SIZE = 1000
# (samples learned before timing, models) for one model and for many in turn
SINGLE, IN_TURN = (256, 1), (3000, 32)
RUST_JOBS = ("krcf", "rcf3")
CHECKOUT_JOBS = ("three calls", "process_many", "forest")

FIRST_SCORE_PROGRAM = """
import time
start = time.process_time()
from streamrrcf import StreamRRCF
detector = StreamRRCF()
for step in range(300):
    detector.learn_one(float(step % 7))
assert detector.score_one(9.0) > 0
print(time.process_time() - start)
"""


def start_python(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", *arguments], env=environment, text=True, **pipes)


def call_worker(worker, *command):
    print(json.dumps(command), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline() or sys.exit(f"{command[0]} failed in a worker"))


def read_series(directory, name, sample_count):
    path = next(directory.rglob(f"{name}.csv*"), None) or sys.exit(f"{directory} has no {name}.csv")
    return pd.read_csv(path)["value"].astype(float).tolist()[:sample_count]


def measure_microseconds(workers, jobs, series, setup, repeats):
    """Return the microseconds per sample of each (checkout name, job)."""
    starts = range(setup[0], len(series), CHUNK_SIZE)
    seconds = {key: np.full(len(starts), np.inf) for key in jobs}
    for _ in range(repeats):
        for name, job in jobs:
            call_worker(workers[name], "start_run", job, series, *setup)
        for index, start in enumerate(starts):
            for name, job in jobs:
                duration = call_worker(workers[name], "time_chunk", job, start, start + CHUNK_SIZE)
                seconds[name, job][index] = min(seconds[name, job][index], duration)
    return {key: chunks.sum() * 1e6 / (len(series) - setup[0]) for key, chunks in seconds.items()}


def print_speed(title, workers, checkout_jobs, series_by_name, setup, repeats):
    jobs = [(name, job) for job in checkout_jobs for name in workers]
    jobs += [("current", job) for job in RUST_JOBS]
    columns = [
        measure_microseconds(workers, jobs, series, setup, repeats)
        for series in series_by_name.values()
    ]

    def format_speed_up(times, job):
        baseline, current = times["baseline", job], times["current", job]
        return f"{baseline:.1f} → {current:.1f} ({baseline / current:.2f}x)"

    rows = [[job, *(format_speed_up(times, job) for times in columns)] for job in checkout_jobs]
    rows += [[job, *(f"{times['current', job]:.1f}" for times in columns)] for job in RUST_JOBS]
    ratios = [
        min(times["current", job] for job in RUST_JOBS) / times["current", "forest"]
        for times in columns
    ]
    rows.append(["forest against the faster Rust forest", *(f"{ratio:.1f}x" for ratio in ratios)])
    print_table([f"{title}: µs per sample, baseline → current", *series_by_name], rows)


def measure_start_up(checkouts, repeats):
    seconds = {name: [] for name in checkouts}
    for _ in range(repeats + 1):  # the first run may compile
        for name, checkout in checkouts.items():
            with start_python(checkout, "-c", FIRST_SCORE_PROGRAM) as process:
                seconds[name].append(float(process.stdout.read()))
    return [min(durations[1:]) for durations in seconds.values()]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("baseline", type=Path, help="the checkout to compare with")
    parser.add_argument("--series", nargs="+", default=SERIES_NAMES, metavar="NAME")
    parser.add_argument("--samples", type=int, default=6000, help="the maximum for each series")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    series_by_name = {name: read_series(args.directory, name, args.samples) for name in args.series}
    first_name, first_series = next(iter(series_by_name.items()))
    if len(first_series) <= IN_TURN[0]:
        parser.error(f"the first series needs more than {IN_TURN[0]} samples")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    checkouts = {"baseline": args.baseline, "current": CHECKOUT}
    with contextlib.ExitStack() as stack:
        workers, forest_sizes = {}, []
        for name, checkout in checkouts.items():
            process = start_python(checkout, CHECKOUT / "benchmarks" / "speed_worker.py")
            workers[name] = stack.enter_context(process)
            path, forest_size = call_worker(process, "get_description")
            if not Path(path).is_relative_to(checkout.resolve()):
                parser.error(f"{checkout} has no streamrrcf package")
            forest_sizes.append(forest_size)
        print_speed("One model", workers, CHECKOUT_JOBS, series_by_name, SINGLE, args.repeats)
        jobs, series = ("three calls", "forest"), {first_name: first_series}
        print_speed(f"{IN_TURN[1]} in turn", workers, jobs, series, IN_TURN, args.repeats)
        sizes = [call_worker(worker, "measure_memory", first_series) for worker in workers.values()]
    start_up_seconds = measure_start_up(checkouts, args.repeats)
    print_table(
        ["The default detector", *checkouts],
        [
            ["Forest", *forest_sizes],
            [f"KB after {len(first_series):,} samples", *(f"{size / 1e3:,.0f}" for size in sizes)],
            ["Seconds from import to first score", *(f"{value:.2f}" for value in start_up_seconds)],
        ],
    )


if __name__ == "__main__":
    main()
