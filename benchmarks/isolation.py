"""The isolation forest beside scikit-learn's, on river's Shuttle table and one core.

Run as `python -m benchmarks.isolation`. Both have 100 trees of 256 rows.
"""

import time

import numpy as np
from river import datasets
from sklearn import ensemble, metrics

from benchmarks.timing import measure_min_seconds
from streamrrcf import IsolationForest

SEEDS = range(5)


def compare_scores(table: np.ndarray, labels: np.ndarray) -> None:
    forests = {
        "streamrrcf": lambda seed: IsolationForest(seed=seed).fit(table).score_many(table),
        "scikit-learn": lambda seed: (
            -ensemble.IsolationForest(random_state=seed).fit(table).score_samples(table)
        ),
    }
    print(f"Means of {len(SEEDS)} seeds     ROC AUC  lowest  median  highest score")
    for name, score in forests.items():
        runs = [score(seed) for seed in SEEDS]
        auc = np.mean([metrics.roc_auc_score(labels, scores) for scores in runs])
        low, median, high = np.quantile(runs, [0, 0.5, 1], axis=1).mean(axis=1)
        print(f"{name:20} {auc:7.4f} {low:7.3f} {median:7.3f} {high:8.3f}")


def compare_times(table: np.ndarray, row: dict[str, float]) -> None:
    forest, baseline = IsolationForest(seed=0), ensemble.IsolationForest(random_state=0)
    named_forest = IsolationForest(seed=0).fit(dict(zip(row, table.T, strict=True)))
    single_row, small_table = table[:1], table[:300]
    jobs = {
        "fit and score 300": (
            lambda: forest.fit(small_table).score_many(small_table),
            lambda: baseline.fit(small_table).score_samples(small_table),
        ),
        "fit and score all": (
            lambda: forest.fit(table).score_many(table),
            lambda: baseline.fit(table).score_samples(table),
        ),
        "fit": (lambda: forest.fit(table), lambda: baseline.fit(table)),
        "score all": (lambda: forest.score_many(table), lambda: baseline.score_samples(table)),
        "one row, an array": (
            lambda: forest.score_one(table[0]),
            lambda: baseline.score_samples(single_row),
        ),
        "one row, a dict": (
            lambda: named_forest.score_one(row),
            lambda: baseline.score_samples(single_row),
        ),
    }
    print("\nMilliseconds         streamrrcf  scikit-learn    ratio")
    for name, (job, baseline_job) in jobs.items():
        is_single_row = name.startswith("one row")
        seconds = measure_min_seconds(job, calls=10_000 if is_single_row else 1)
        baseline_seconds = measure_min_seconds(baseline_job, calls=10 if is_single_row else 1)
        ratio = baseline_seconds / seconds
        print(f"{name:20} {seconds * 1e3:10.4f} {baseline_seconds * 1e3:13.2f} {ratio:8.1f}")


def time_streaming_and_contributions(table: np.ndarray, rows: list[dict[str, float]]) -> None:
    forest = IsolationForest(seed=0).fit(table)

    def run_stream() -> None:
        model = IsolationForest(seed=0)
        for row in rows:
            model.score_one(row)
            model.learn_one(row)

    seconds = measure_min_seconds(run_stream)
    print(f"\nscore_one and learn_one: {seconds / len(rows) * 1e6:.1f} µs a row")
    for method in ("path", "permutation"):
        seconds = measure_min_seconds(
            lambda method=method: forest.contributions(table, method=method)
        )
        print(f"{method} contributions of the top 5%: {seconds * 1e3:.0f} ms")
    for n_jobs in (1, -1):
        seconds = measure_min_seconds(
            lambda n=n_jobs: forest.score_many(table, n), clock=time.perf_counter
        )
        print(f"score all, n_jobs={n_jobs}: {seconds * 1e3:.0f} ms by the wall clock")


def main() -> None:
    rows, labels = zip(*datasets.Shuttle(), strict=True)
    table = np.array([list(row.values()) for row in rows], float)
    print(f"Shuttle: {len(table):,} rows of {table.shape[1]} channels\n")
    compare_scores(table, np.array(labels))
    compare_times(table, rows[0])
    time_streaming_and_contributions(table, list(rows))


if __name__ == "__main__":
    main()
