"""A fleet beside separate detectors: equal results, resident memory, and two cores against one.

python -m benchmarks.fleet [memory] [churn] [cores] [saving]
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import MIB, time_call
from streamrrcf import Fleet, StreamRRCF, load
from streamrrcf.loading import from_bytes


def generate_readings(device, count):
    rng = np.random.default_rng(device)
    return np.sin(np.arange(count) / (20 + device % 30)) + rng.normal(0, 0.2, count)


def create_trained_detector(count):
    detector = StreamRRCF(seed=0)
    detector.process_many(generate_readings(0, count))
    return detector


def load_fleet_code():
    """Imports and kernels belong to the base memory, not to the budget."""
    with tempfile.TemporaryDirectory() as directory, Fleet(directory, memory_budget=1) as fleet:
        for key in "abab":
            fleet.process_many([key] * 500, generate_readings(0, 500))


def measure_memory(device_count=300, resident_count=30, round_count=4, per_round=300):
    count = round_count * per_round
    budget = resident_count * from_bytes(create_trained_detector(count).to_bytes()).nbytes
    table = np.array([generate_readings(device, count) for device in range(device_count)])
    actual = np.ones((device_count, 3, count))  # written now, so that it is part of the base
    load_fleet_code()
    process, stop_event = psutil.Process(), threading.Event()
    peak = base = process.memory_info().rss

    def sample_rss():
        nonlocal peak
        while not stop_event.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=sample_rss, daemon=True).start()
    with (
        tempfile.TemporaryDirectory() as directory,
        Fleet(directory, memory_budget=budget, seed=0) as fleet,
    ):
        for start in range(0, count, per_round):
            columns = slice(start, start + per_round)
            for device in np.random.default_rng(start).permutation(device_count):
                results = fleet.process_many([str(device)] * per_round, table[device, columns])
                actual[device, :, columns] = results.score, results.threshold, results.alarm
            fleet.checkpoint()
    stop_event.set()
    equal_count = 0
    for device in range(device_count):
        expected = StreamRRCF(seed=0).process_many(table[device])
        equal_count += np.array_equal(
            actual[device], (expected.score, expected.threshold, expected.alarm)
        )
    print(
        f"{equal_count:,} of {device_count:,} devices equal separate detectors, {count:,} samples"
    )
    print(
        f"budget {budget / MIB:.0f} MiB ({resident_count} detectors), base {base / MIB:.0f} MiB, "
        f"peak above the base {(peak - base) / MIB:.0f} MiB = {(peak - base) / budget:.2f} x budget"
    )
    if equal_count < device_count:
        sys.exit("the fleet's results differ")


def measure_churn(device_count=100, budget=20 * MIB, batch_count=2000):
    """Small batches in random order, which fragment the heap most."""
    load_fleet_code()
    process, rng = psutil.Process(), np.random.default_rng(0)
    peak = base = process.memory_info().rss
    with Fleet(memory_budget=budget, seed=0) as fleet:
        for _ in range(batch_count):
            count = rng.choice([1, 1, 50, 200])
            fleet.process_many([str(rng.integers(device_count))] * count, rng.normal(size=count))
            peak = max(peak, process.memory_info().rss)
    print(
        f"{batch_count:,} random batches: peak above the base {(peak - base) / budget:.2f} x budget"
    )


def measure_cores(device_count=40, per_batch=500, batch_count=9):
    table = np.array(
        [generate_readings(device, per_batch * (batch_count + 1)) for device in range(device_count)]
    )
    keys = [str(device) for device in range(device_count)] * per_batch
    seconds = []
    with Fleet(seed=0) as serial_fleet, Fleet(n_jobs=2, seed=0) as parallel_fleet:
        for start in range(0, table.shape[1], per_batch):
            batch = table[:, start : start + per_batch].T.ravel()
            pair = [
                time_call(fleet.process_many, keys, batch)
                for fleet in (serial_fleet, parallel_fleet)
            ]
            if not all(map(np.array_equal, pair[0][1], pair[1][1], strict=False)):
                sys.exit("two cores give other results than one")
            seconds.append([elapsed for elapsed, _ in pair])
    serial_seconds, parallel_seconds = np.array(
        seconds[1:]
    ).T  # the first batch waits for the worker to start
    ratios = serial_seconds / parallel_seconds
    print(
        f"{device_count} devices, batches of {len(keys):,} rows, identical results: "
        f"{np.median(serial_seconds) / len(keys) * 1e6:.1f} µs a row on one core; on two, "
        f"{np.median(ratios):.2f} times as fast ({ratios.min():.2f} to {ratios.max():.2f})"
    )


def measure_saving():
    detector = create_trained_detector(20_000)
    data = detector.to_bytes()
    print(f"a default detector holds {detector.nbytes:,} bytes and saves in {len(data):,}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "state")
        for name, action in {
            "to_bytes": detector.to_bytes,
            "save": lambda: detector.save(path),
            "load": lambda: load(path),
        }.items():
            median = statistics.median(time_call(action)[0] for _ in range(50))
            print(f"{name:9}{median * 1e3:6.2f} ms")


if __name__ == "__main__":
    functions = measure_memory, measure_churn, measure_cores, measure_saving
    parts = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        # A process for each, so that none finds memory that another has freed.
        worker = multiprocessing.get_context("spawn").Process(target=parts[name])
        worker.start()
        worker.join()
        if worker.exitcode:
            sys.exit(worker.exitcode)
