"""The process that `benchmarks.speed` starts in each checkout. It uses only the API of 0.1.0.

Each input line is a JSON list of a command and its arguments, and each output line is the result.
"""

import copy
import gc
import itertools
import json
import sys
import time
import tracemalloc

import numpy as np
lazy import krcf
lazy import rcf3

import streamrrcf

SHINGLE_SIZE = 10
N_TREES, TREE_SIZE, TIME_DECAY = 100, 256, 1 / 2560


def create_krcf():
    return krcf.RandomCutForest(
        {
            "dimensions": SHINGLE_SIZE,
            "shingle_size": 1,
            "num_trees": N_TREES,
            "sample_size": TREE_SIZE,
            "lambda": TIME_DECAY,
            "random_seed": 1,
            "parallel_execution_enabled": False,
        }
    )


def create_rcf3():
    return rcf3.Forest(SHINGLE_SIZE, 1, N_TREES, TREE_SIZE, TIME_DECAY, seed=1)


def create_forest():
    return streamrrcf.RobustRandomCutForest(N_TREES, TREE_SIZE, time_decay=TIME_DECAY, seed=1)


def create_detector():
    return streamrrcf.StreamRRCF(seed=1)


def run_baseline(models, samples):
    for model, x in zip(models, samples, strict=False):
        model.score(x)
        model.update(x)


def run_forest(models, samples):
    for model, x in zip(models, samples, strict=False):
        model.score_one(x)
        model.learn_one(x)


def run_three_calls(models, samples):
    for model, x in zip(models, samples, strict=False):
        model.classify(model.score_one(x))
        model.learn_one(x)


def run_process_many(models, samples):
    next(models).process_many(samples)


def to_shingles(series):
    padded = [series[0]] * (SHINGLE_SIZE - 1) + series
    return [padded[start : start + SHINGLE_SIZE] for start in range(len(series))]


def to_shingle_dicts(series):
    names = [f"x{lag}" for lag in range(SHINGLE_SIZE)]
    return [dict(zip(names, shingle, strict=True)) for shingle in to_shingles(series)]


JOBS = {
    "krcf": (create_krcf, to_shingles, run_baseline),
    "rcf3": (create_rcf3, to_shingles, run_baseline),
    "forest": (create_forest, to_shingle_dicts, run_forest),
    "three calls": (create_detector, list, run_three_calls),
    "process_many": (create_detector, np.array, run_process_many),
}


class Worker:
    def __init__(self):
        self._runs = {}

    def get_description(self):
        detector = create_detector()
        return streamrrcf.__file__, f"{detector.n_trees} trees of {detector.tree_size}"

    def start_run(self, job, series, training_count, model_count):
        """Train a model on the start of the series, and make copies that take samples in turn."""
        create_model, convert_series, run = JOBS[job]
        model, samples = create_model(), convert_series(series)
        run(itertools.repeat(model), samples[:training_count])
        models = [model, *(copy.deepcopy(model) for _ in range(model_count - 1))]
        self._runs[job] = run, itertools.cycle(models), samples

    def time_chunk(self, job, start, end):
        run, models, samples = self._runs[job]
        chunk, start_time = samples[start:end], time.process_time()
        run(models, chunk)
        return time.process_time() - start_time

    def measure_memory(self, series):
        """Return the bytes of arrays and Python objects that a default detector retains."""
        create_detector().process_many(series)  # loads the kernels
        tracemalloc.start()
        detector = create_detector()
        detector.process_many(series)
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size


if __name__ == "__main__":
    worker = Worker()
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, command)(*arguments)), flush=True)
