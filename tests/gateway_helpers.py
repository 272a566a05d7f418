"""Shared by the tests of saved state, the fleet and `watch`."""

import contextlib
import json
import sys

import numpy as np
import pytest

from benchmarks.gateway_harness import WatchProcess
from streamrrcf import StreamRRCF
from streamrrcf.cli import main

SMALL_PARAMS = {"n_trees": 10, "tree_size": 64, "seed": 0}
SMALL_OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL_PARAMS.items()]

SPIKE_INDEX = 450
FLOW = np.random.default_rng(0).normal(20, 1, 900).round(3).tolist()
FLOW[SPIKE_INDEX] = 90.0

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and prlimit")


@contextlib.contextmanager
def limit_file_size(nbytes=100):
    """Simulate a full disk: this process cannot write beyond `nbytes` in any file."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def start_watch(*arguments, **options):
    return WatchProcess(*SMALL_OPTIONS, *arguments, **options)


def run_watch_on_file(path, options, monkeypatch, capsys, expected_status=0):
    """Run `watch` in this process with `path` as standard input. Returns its records and log."""
    capsys.readouterr()
    with path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        status = main(["watch", *map(str, options)])
    output, log = capsys.readouterr()
    assert status == expected_status, log
    return [json.loads(line) for line in output.splitlines()], log


def compute_scores(X, t=None, **params):
    return StreamRRCF(**SMALL_PARAMS, **params).process_many(X, t=t).score.tolist()


def get_field(records, name):
    return [record[name] for record in records]
