import csv
import io

import pytest

from streamrrcf.cli import main
from tests.gateway_helpers import run_watch_on_file


@pytest.fixture
def run_detect(capsys):
    """Run `detect --seed=0` on a file. Returns the output rows and the log."""

    def run(path, *options):
        status = main(["detect", str(path), "--seed=0", *map(str, options)])
        output, log = capsys.readouterr()
        assert status == 0, log
        return list(csv.DictReader(io.StringIO(output))), log

    return run


@pytest.fixture
def run_watch(capsys, monkeypatch):
    """Run `watch --seed=0` with a file as standard input. Returns the records and the log."""

    def run(path, *options):
        return run_watch_on_file(path, ["--seed=0", *options], monkeypatch, capsys)

    return run
