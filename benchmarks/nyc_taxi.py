"""Which holidays and events a random cut forest finds in New York's half-hourly taxi counts.

Run as `python -m benchmarks.nyc_taxi DATA`, where DATA/nab/nyc_taxi.csv.gz is the series from the
Numenta Anomaly Benchmark. The settings and the events are those of the `rrcf` package's example:
shingles of 48 samples, 200 trees of 1,000 points. The forest is fitted on the whole series, without
labels, and a window counts at the time of its last sample.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

from streamrrcf import TimeSeriesDetector

WINDOW = 48
SEEDS = range(3)
RULES = {"ksigma": 3, "quantile": 0.95}

EVENTS = {
    "Independence Day": ("2014-07-04", "2014-07-07"),
    "Labor Day": ("2014-09-01", "2014-09-02"),
    "Labor Day parade": ("2014-09-06", "2014-09-07"),
    "Marathon": ("2014-11-02", "2014-11-03"),
    "Thanksgiving": ("2014-11-27", "2014-11-28"),
    "Christmas": ("2014-12-25", "2014-12-26"),
    "New Year": ("2015-01-01", "2015-01-02"),
    "Blizzard": ("2015-01-26", "2015-01-28"),
}


def print_report(detector: TimeSeriesDetector, scores: pd.Series) -> None:
    times = scores.index
    event_masks = {name: (times >= begin) & (times < end) for name, (begin, end) in EVENTS.items()}
    in_event = np.any(list(event_masks.values()), axis=0)
    # A window that ends up to a day after an event still holds part of it.
    touches_event = np.convolve(in_event, np.ones(WINDOW))[: len(times)] > 0
    table = pd.DataFrame(index=list(EVENTS))
    table["top score"] = [round(scores[mask].max(), 1) for mask in event_masks.values()]
    for rule, parameter in RULES.items():
        is_anomaly = scores > detector.update_threshold(rule, parameter).threshold
        first_detections = [times[is_anomaly & mask].min() for mask in event_masks.values()]
        delays = (
            pd.Series(first_detections) - pd.to_datetime([b for b, _ in EVENTS.values()])
        ).array
        table[f"{rule}: hours to a flag"] = delays / pd.Timedelta(hours=1)
        other_days = sorted({f"{time:%Y-%m-%d}" for time in times[is_anomaly & ~touches_event]})
        print(
            f"{rule}, above {detector.threshold:.1f}: {is_anomaly.sum()} flags; other days:",
            *other_days,
        )
    print(table.to_string(na_rep="missed"))
    print(f"ROC AUC {metrics.roc_auc_score(in_event, scores):.3f}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds nab/nyc_taxi.csv.gz")
    path = parser.parse_args().data / "nab" / "nyc_taxi.csv.gz"
    counts = pd.read_csv(path, index_col="timestamp", parse_dates=True)["value"]
    for seed in SEEDS:
        detector = TimeSeriesDetector(
            WINDOW, 1, features="raw", normalization="off", n_trees=200, tree_size=1000, seed=seed
        )
        result = detector.fit(counts).detect(counts)
        print(f"Seed {seed}")
        print_report(detector, pd.Series(result.score, counts.index[result.start + WINDOW - 1]))


if __name__ == "__main__":
    main()
