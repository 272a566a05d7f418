"""Detection quality of each streaming detector, on labelled series. Needs the `bench` extra.

    python -m benchmarks.quality DIRECTORY [--only REGEX] [--collections REGEX] [--seed N]

DIRECTORY holds one directory per collection. A series is a CSV file, gzipped or not, of numeric
channels, a 0/1 `label` column and optionally a `timestamp` column. Every row is scored before it is
learned. A cell is the mean AUC-PR, the event F1, the NAB score and the false alarms per
10,000 rows.
"""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.metrics import compute_metrics, format_figures, summarize_metrics
from benchmarks.quality_baselines import DETECTORS
from benchmarks.timing import print_table


def list_collections(directory, pattern=""):
    """Return the files of each collection whose name matches."""
    return {
        collection.name: paths
        for collection in sorted(directory.iterdir())
        if re.search(pattern, collection.name) and (paths := sorted(collection.glob("*.csv*")))
    }


def read_series(path):
    """Return the values, the times or None, and the labels."""
    table = pd.read_csv(path)
    labels = table.pop("label").to_numpy(bool)
    times = pd.to_datetime(table.pop("timestamp")).to_numpy() if "timestamp" in table else None
    return np.ascontiguousarray(table.to_numpy(float)), times, labels


def evaluate_series(name, seed, path):
    values, times, labels = read_series(path)
    return compute_metrics(*DETECTORS[name](values, times, seed), labels)


def evaluate_detector(pool, name, seed, collections):
    figures = [
        summarize_metrics(list(pool.map(partial(evaluate_series, name, seed), paths)))
        for paths in collections.values()
    ]
    return [name, *map(format_figures, [*figures, np.mean(figures, axis=0)])]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="the detectors to run")
    parser.add_argument("--collections", default="", metavar="REGEX")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    options = parser.parse_args()
    collections = list_collections(options.directory, options.collections)
    if not collections:
        parser.error(f"{options.directory} has no matching directory of CSV files")
    names = [name for name in DETECTORS if re.search(options.only, name)]
    with ProcessPoolExecutor() as pool:
        print_table(
            ["AUC-PR / F1 / NAB / false", *collections, "mean"],
            (evaluate_detector(pool, name, options.seed, collections) for name in names),
        )


if __name__ == "__main__":
    main()
