"""The inputs and calls that `benchmarks.api_latency` times.

A job is a generator that yields one `Job`, or None if the case does not apply, and then cleans up.
"""

import copy
import functools
import itertools
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy import pyarrow as pa
lazy from pyarrow import csv
lazy from river import compose
lazy from sklearn import ensemble

import streamrrcf
from benchmarks.timing import STREAMRRCF, run_command
lazy from benchmarks import spark

TRAINING_COUNT, STREAM_COUNT = 2000, 8000
SMALL_BATCH_SIZE = 8
KEYS = ("pump", "fan", "press", "kiln")
START_TIME = 1_700_000_000


class Job(NamedTuple):
    call: Callable
    inputs: Iterable[tuple]  # the arguments of each call
    samples_per_call: int = 1
    start_up_seconds: float = 0.0


@dataclass(frozen=True)
class Case:
    large_count: int
    channel_count: int = 1
    data: str = "noisy"
    has_times: bool = False

    @functools.cached_property
    def names(self):
        return [f"sensor_{index}" for index in range(self.channel_count)]

    @functools.cached_property
    def rows(self):
        count = TRAINING_COUNT + max(STREAM_COUNT, 3 * self.large_count)
        steps, rng = np.arange(count)[:, None], np.random.default_rng(0)
        if self.data == "constant":
            return np.full((count, self.channel_count), 20.0)
        if self.data == "duplicated":  # random draws of eight rows
            return rng.normal(20, 1, (8, self.channel_count)).round(4)[rng.integers(8, size=count)]
        cycles = np.sin(steps / rng.uniform(20, 80, self.channel_count))
        return (20 + cycles + rng.normal(0, 0.2, cycles.shape)).round(4)

    @functools.cached_property
    def samples(self):
        """The (dict, time) pairs, starting with those for training."""
        rows = self.rows[: TRAINING_COUNT + STREAM_COUNT].tolist()
        return [
            (dict(zip(self.names, row, strict=True)), START_TIME + step if self.has_times else None)
            for step, row in enumerate(rows)
        ]

    @functools.cached_property
    def trained_detector(self):
        detector = streamrrcf.StreamRRCF(seed=0)
        detector.process_many(self.get_columns(0, TRAINING_COUNT))
        return detector

    def scale_for_process(self):
        """Return the case with enough rows to outweigh the start-up time of a process."""
        return replace(self, large_count=10 * self.large_count // self.channel_count)

    def get_times(self, start, end):
        return START_TIME + np.arange(start, end) if self.has_times else None

    def get_columns(self, start, end):
        times = {"time": self.get_times(start, end)} if self.has_times else {}
        return times | dict(zip(self.names, self.rows[start:end].T, strict=True))

    def get_batches(self, size):
        """The (rows, times) pairs after those for training."""
        starts = range(TRAINING_COUNT, len(self.rows) - size + 1, size)
        return [(self.rows[s : s + size], self.get_times(s, s + size)) for s in starts]


def time_detector_method(name, case):
    method = getattr(copy.deepcopy(case.trained_detector), name)
    yield Job(lambda x, t: method(x, t=t), case.samples[TRAINING_COUNT:])


def time_three_calls(case):
    detector = copy.deepcopy(case.trained_detector)

    def process_sample(x, t):
        detector.classify(detector.score_one(x, t))
        detector.learn_one(x, t)

    yield Job(process_sample, case.samples[TRAINING_COUNT:])


def time_process_many(size, case):
    detector, size = copy.deepcopy(case.trained_detector), size or case.large_count
    yield Job(lambda rows, t: detector.process_many(rows, t=t), case.get_batches(size), size)


def time_pipeline(case):
    pipeline = compose.Select(*case.names) | copy.deepcopy(case.trained_detector)

    def process_sample(x, t):
        pipeline[-1].classify(pipeline.score_one(x, t=t))
        pipeline.learn_one(x, t=t)

    yield Job(process_sample, case.samples[TRAINING_COUNT:])


def time_river_detector(name, case):
    """For the detectors that take no times."""
    if case.has_times:
        yield None
        return
    detector = getattr(streamrrcf, name)()
    for x, _ in case.samples[:TRAINING_COUNT]:
        detector.learn_one(x)

    def process_sample(x, _):
        detector.score_one(x)
        detector.learn_one(x)

    yield Job(process_sample, case.samples[TRAINING_COUNT:])


def time_fleet(is_batched, case):
    """Every key gets the same stream."""

    def process_batch(rows, t):
        t = None if t is None else t.repeat(len(KEYS))
        fleet.process_many(KEYS * len(rows), rows.repeat(len(KEYS), axis=0), t=t)

    with streamrrcf.Fleet(seed=0) as fleet:
        for key in KEYS:
            fleet.process_many([key] * TRAINING_COUNT, case.get_columns(0, TRAINING_COUNT))
        if is_batched:
            size = case.large_count // len(KEYS)
            yield Job(process_batch, case.get_batches(size), size * len(KEYS))
        else:
            inputs = itertools.product(case.samples[TRAINING_COUNT:], KEYS)
            yield Job(lambda sample, key: fleet.process_one(key, sample[0], t=sample[1]), inputs)


def time_evaluate(case):
    labels = np.arange(case.large_count) % 1000 == 999
    inputs = [(case.get_columns(0, case.large_count), labels)] * 4
    yield Job(streamrrcf.evaluate, inputs, case.large_count)


def time_persistence(is_loading, case):
    with tempfile.TemporaryDirectory() as directory:
        case.trained_detector.save(path := Path(directory, "detector.npz"))
        call = streamrrcf.load if is_loading else case.trained_detector.save
        yield Job(call, itertools.repeat((path,)))


def time_offline(method, case):
    columns = case.get_columns(0, case.large_count)
    detector = streamrrcf.TimeSeriesDetector(stride=1, seed=0)
    if method != "fit":
        detector.fit(columns)
    yield Job(getattr(detector, method), [(columns,)] * 4, case.large_count)


def time_sklearn(method, case):
    """On windows of 10 samples. Its `fit` also scores them, to set a threshold."""
    rows = case.rows[: case.large_count]
    windows = sliding_window_view(rows, 10, axis=0).reshape(-1, 10 * case.channel_count)
    forest = ensemble.IsolationForest(contamination=0.01, random_state=0).fit(windows)
    yield Job(getattr(forest, method), [(windows,)] * 4, case.large_count)


def time_detect(case):
    def run_detect(path):
        return run_command(["detect", path], path.with_name("scores.csv"))[0]

    case = case.scale_for_process()
    count = len(case.rows)
    with tempfile.TemporaryDirectory() as directory:
        short_path, long_path = Path(directory, "short.csv"), Path(directory, "long.csv")
        csv.write_csv(pa.table(case.get_columns(0, 2)), short_path)
        csv.write_csv(pa.table(case.get_columns(0, count)), long_path)
        start_up_seconds = min(run_detect(short_path) for _ in range(2))
        yield Job(run_detect, [(long_path,)] * 2, count, start_up_seconds)


def time_watch(case):
    lines = [json.dumps(x if t is None else {"time": t, **x}) + "\n" for x, t in case.samples]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*STREAMRRCF, "watch"], text=True, bufsize=1, **pipes) as process:

        def exchange_line(line):
            process.stdin.write(line)
            if not process.stdout.readline():
                raise RuntimeError(process.stderr.read())

        for line in lines[:TRAINING_COUNT]:
            exchange_line(line)
        yield Job(exchange_line, [(line,) for line in lines[TRAINING_COUNT:]])
        process.communicate()


def time_spark(case):
    """Spark always has a time column."""
    if case.has_times:
        yield None
        return
    case = case.scale_for_process()
    session, count = spark.create_single_core_session(), len(case.rows)
    columns = {"device": [KEYS[0]] * count, "time": np.arange(count), **case.get_columns(0, count)}
    with tempfile.TemporaryDirectory() as directory:
        parts = spark.write_parts(pa.table(columns), 1, Path(directory, "parts"))
        yield Job(spark.run_batch, [(session, parts)] * 2, count)


JOBS = {
    "score_one, classify, learn_one": time_three_calls,
    "process_one": functools.partial(time_detector_method, "process_one"),
    f"process_many, {SMALL_BATCH_SIZE} rows": functools.partial(
        time_process_many, SMALL_BATCH_SIZE
    ),
    "process_many, large": functools.partial(time_process_many, None),
    "explain_one": functools.partial(time_detector_method, "explain_one"),
    "river pipeline": time_pipeline,
    "Fleet.process_one": functools.partial(time_fleet, False),
    "Fleet.process_many, large": functools.partial(time_fleet, True),
    "evaluate": time_evaluate,
    "save, per call": functools.partial(time_persistence, False),
    "load, per call": functools.partial(time_persistence, True),
    **{
        name: functools.partial(time_river_detector, name)
        for name in ("RobustRandomCutForest", "IsolationForest", "SpectralResidual", "SRCNN")
    },
    "TimeSeriesDetector.fit": functools.partial(time_offline, "fit"),
    "scikit-learn's fit": functools.partial(time_sklearn, "fit"),
    "TimeSeriesDetector.detect": functools.partial(time_offline, "detect"),
    "scikit-learn's score_samples": functools.partial(time_sklearn, "score_samples"),
    "streamrrcf detect, less start-up": time_detect,
    "streamrrcf watch, round trip": time_watch,
    "Spark batch, start-up included": time_spark,
}
