"""Timing a call or a command and printing the figures, for all the benchmarks."""

import itertools
import sys
import tempfile
import time
import timeit

import psutil

MIB = 2**20
STREAMRRCF = (sys.executable, "-m", "streamrrcf")


def time_call(action, *arguments):
    """Return the wall-clock seconds of a call, and its result."""
    start = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - start, result


def measure_min_seconds(action, *arguments, calls=1, repeats=5, clock=time.process_time):
    """Return the minimum time per call over `repeats`, after a warm-up call that compiles."""
    action(*arguments)
    durations = timeit.repeat(lambda: action(*arguments), timer=clock, number=calls, repeat=repeats)
    return min(durations) / calls


def run_command(arguments, output, stdin=None):
    """Run `streamrrcf`. Return its seconds, its peak resident bytes and its standard error."""
    peak, start = 0, time.perf_counter()
    with output.open("wb") as output_file, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(
            [*STREAMRRCF, *arguments], stdin=stdin, stdout=output_file, stderr=errors
        )
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        seconds = time.perf_counter() - start
        errors.seek(0)
        log = errors.read()
    if process.returncode:
        sys.exit(log)
    return seconds, peak, log


def print_table(header, rows):
    """Print a Markdown table, flushing each row."""
    for cells in itertools.chain((header, ["---"] * len(header)), rows):
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def print_scaling_comparison(names, baseline_seconds, run, rows, scale):
    """Print a command beside its baseline, and then on `scale` times as many rows."""
    baseline, command = names
    seconds, peak = run(rows)
    print(f"{baseline:12} {rows:>12,} rows {baseline_seconds:8.1f} s")
    print(
        f"{command:12} {rows:>12,} rows {seconds:8.1f} s {peak / MIB:6.0f} MiB   "
        f"{seconds / baseline_seconds:.2f} x {baseline}; start-up takes {run(2)[0]:.1f} s of it",
        flush=True,
    )
    if scale > 1:
        long_seconds, long_peak = run(scale * rows)
        print(
            f"{command:12} {scale * rows:>12,} rows {long_seconds:8.1f} s "
            f"{long_peak / MIB:6.0f} MiB   {long_seconds / seconds:.1f} x the time, "
            f"{long_peak / peak:.2f} x the memory"
        )
