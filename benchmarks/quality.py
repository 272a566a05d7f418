"""Detection quality of each streaming detector, on labelled series. Needs the `bench` extra.

    python -m benchmarks.quality DIRECTORY [--only REGEX] [--collections REGEX] [--seed N]

DIRECTORY holds one directory per collection. A series is a CSV file, gzipped or not, of numeric
channels, a 0/1 `label` column and optionally a `timestamp` column. Every row is scored before it is
learned. A cell is the mean AUC-PR, the event F1 and the NAB score.
"""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.metrics import compute_metrics
from benchmarks.quality_baselines import DETECTORS
from benchmarks.timing import print_table


def evaluate_series(name, seed, path):
    table = pd.read_csv(path)
    labels = table.pop("label").to_numpy(bool)
    times = pd.to_datetime(table.pop("timestamp")).to_numpy() if "timestamp" in table else None
    return compute_metrics(*DETECTORS[name](table.to_numpy(float), times, seed), labels)


def evaluate_detector(pool, name, seed, collections):
    figures = []
    for paths in collections.values():
        metrics = np.array(list(pool.map(partial(evaluate_series, name, seed), paths)))
        f1_numerator, f1_denominator, points, max_points = metrics[:, 1:].sum(axis=0)
        figures.append(
            (np.nanmean(metrics[:, 0]), f1_numerator / f1_denominator, 100 * points / max_points)
        )
    figures.append(np.mean(figures, axis=0))
    return [name, *(f"{auc_pr:.3f} / {f1:.3f} / {nab:.1f}" for auc_pr, f1, nab in figures)]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="the detectors to run")
    parser.add_argument("--collections", default="", metavar="REGEX")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    options = parser.parse_args()
    collections = {
        directory.name: paths
        for directory in sorted(options.directory.iterdir())
        if re.search(options.collections, directory.name)
        and (paths := sorted(directory.glob("*.csv*")))
    }
    if not collections:
        parser.error(f"{options.directory} has no matching directory of CSV files")
    names = [name for name in DETECTORS if re.search(options.only, name)]
    with ProcessPoolExecutor() as pool:
        print_table(
            ["AUC-PR / F1 / NAB", *collections, "mean"],
            (evaluate_detector(pool, name, options.seed, collections) for name in names),
        )


if __name__ == "__main__":
    main()
