"""The median and 99.9th percentile latency of every interface. Needs the `bench` extra.

    python -m benchmarks.api_latency [--only REGEX] [--cases REGEX] [--seconds S] [--rows N]

A cell is "median / 99.9th percentile" in microseconds per sample, by the wall clock, with default
parameters. The percentile needs 1,000 calls, so calls on large inputs have only a median. The base
case has one noisy channel and no times, and each other case changes what it names. Streaming
detectors have learned 2,000 samples before timing starts.

By default it runs the rows that take a few seconds each. Select the others with `--only`:
"streamrrcf|Spark" start processes, and "TimeSeries|scikit|Isolation|Spectral|SRCNN" are the other
detectors. Spark needs the `spark` extra.
"""

import argparse
import contextlib
import itertools
import re
import time

import numpy as np

from benchmarks.api_latency_jobs import JOBS, Case
from benchmarks.timing import print_table

CASES = {
    "base": {},
    "with t": {"has_times": True},
    "8 channels": {"channel_count": 8},
    "64 channels": {"channel_count": 64},
    "constant": {"data": "constant"},
    "duplicated": {"data": "duplicated"},
}
DEFAULT_JOBS = r"^(score_one|process_|explain|river|Robust|Fleet|evaluate|save|load)"
MIN_PERCENTILE_CALLS = 1000


def measure_latencies(job, seconds):
    """Return the microseconds per sample of each call, for `seconds` or until the inputs end."""
    durations, deadline = [], time.perf_counter() + seconds
    for arguments in job.inputs:
        start = time.perf_counter()
        job.call(*arguments)
        end = time.perf_counter()
        durations.append(end - start)
        if end > deadline:
            break
    return (np.array(durations) - job.start_up_seconds) * 1e6 / job.samples_per_call


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def measure_cell(create_job, case, seconds, needs_warm_up):
    with contextlib.contextmanager(create_job)(case) as job:
        if job is None:
            return ""
        job = job._replace(inputs=iter(job.inputs))
        if needs_warm_up:  # imports and loads kernels
            job.call(*next(job.inputs))
        latencies = measure_latencies(job, seconds)
    quantiles = [0.5, 0.999] if len(latencies) >= MIN_PERCENTILE_CALLS else [0.5]
    return " / ".join(map(format_number, np.quantile(latencies, quantiles)))


def measure_rows(names, cases, seconds):
    for name in names:
        warm_ups = itertools.chain([True], itertools.repeat(False))
        yield [name, *(measure_cell(JOBS[name], case, seconds, next(warm_ups)) for case in cases)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default=DEFAULT_JOBS, metavar="REGEX", help="the interfaces")
    parser.add_argument("--cases", default="", metavar="REGEX")
    parser.add_argument("--seconds", type=float, default=0.2, help="the time limit of a cell")
    parser.add_argument("--rows", type=int, default=5000, help="the size of a large input")
    args = parser.parse_args()
    names = [name for name in JOBS if re.search(args.only, name)]
    cases = {
        name: Case(args.rows, **options)
        for name, options in CASES.items()
        if re.search(args.cases, name)
    }
    print_table(["µs per sample", *cases], measure_rows(names, cases.values(), args.seconds))


if __name__ == "__main__":
    main()
