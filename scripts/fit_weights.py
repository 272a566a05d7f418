"""Fit the weights of the default score, and measure them by cross-validation.

    python -m scripts.fit_weights DIRECTORY [--write] [--cross-validate]

DIRECTORY is as in `benchmarks.quality`. The detector runs once with the prior weights on every
series, on a copy with injected faults and on the synthetic scenarios. A coordinate search then fits
the features' weights to the alarms, and the ranking weights to AUC-PR. Cross-validation fits
without a group of related collections, and runs the detector with those weights on that group.
"""

import argparse
import itertools
import json
import math
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numba
import numpy as np

import benchmarks.plant_scenarios  # noqa: F401 (registers its scenarios)
from benchmarks.incidents import TRAINING_LENGTH, generate_fault, list_cases
from benchmarks.injection import inject_faults
from benchmarks.metrics import (
    compute_metrics,
    count_warm_up_rows,
    format_figures,
    mask_events,
    summarize_metrics,
)
from benchmarks.quality import list_collections, read_series
from benchmarks.scenarios import MAX_ANOMALOUS_SHARE, RECOVERY_ROWS, SCENARIOS
from benchmarks.timing import print_table
from streamrrcf import StreamRRCF
from streamrrcf.core.calibration import SCORE_FLOOR
from streamrrcf.features.surprise import parameters, pooling
from streamrrcf.features.surprise.table import FEATURE_NAMES, IS_CAPPED
from streamrrcf.metrics import compute_average_precision, find_segments
from streamrrcf.pipeline.config import DetectorConfig

PRIOR = {
    "features": dict.fromkeys(FEATURE_NAMES, parameters.PRIOR_WEIGHT),
    "channel_growth": 0.25,
    "baseline": 1.0,
    "mean_size": 0.5,
    "memory": 4.0,
    "forest": 0.1,
}
RANKING_GRID = {
    "baseline": (0, 1, 2, 4),
    "mean_size": (0, 0.25, 0.5, 1),
    "memory": (0, 2, 4, 8, 16),
    "forest": (0.05, 0.1, 0.2),
}
RELATED_COLLECTIONS = {"msl": "smap", "queensland_rivers": "logan_river"}
SCENARIO_SEEDS, FAULT_SEEDS = range(100, 104), range(100, 112)  # the tests use others

# The alarm objective is the mean F1, plus these times the mean false alarms per 10,000 rows, the
# share of injected faults found, the share of scenario runs passed, and the squared log-distance
# of the weights from the prior.
FALSE_ALARM_GAIN, INJECTION_GAIN, SCENARIO_GAIN, DISTANCE_GAIN = -0.004, 0.3, 3.0, -0.01

NORMAL, IGNORED = -1, -2  # a row's event, if it has none
MIN_CANDIDATE_EVIDENCE = 0.5  # unweighted; no other row can be anomalous
RANKING_ROW_COUNT = 3000


class Recording(NamedTuple):
    """One run. `rows`, `events`, `evidence` and `min_evidence` cover the candidate rows only."""

    source: str  # a collection, "injected" or "scenario"
    group: str
    log_channel_count: float
    rows: np.ndarray
    events: np.ndarray  # numbered from 0
    evidence: np.ndarray  # (features, rows), unweighted
    min_evidence: np.ndarray  # that makes a row anomalous
    event_count: int
    normal_count: int  # of rows
    ranking: tuple | None  # labels, POOLING and the forest's scores, of a subsample
    max_false_alarms: int = 0  # in a scenario


def set_weights(weights):
    pooling.FITTED_WEIGHTS[:] = pooling.create_weights(weights)


def record_run(source, group, values, times, events, labels=None, **params):
    set_weights(PRIOR)
    detector, values = StreamRRCF(seed=0, **params), values.reshape(len(values), -1)
    deviations = np.zeros((len(values), len(FEATURE_NAMES)), np.float32)
    pooled = np.zeros((len(values), len(pooling.POOLING.fields)))
    offsets, scores = np.zeros((2, len(values)))
    seconds = itertools.repeat(None) if times is None else times.astype("M8[ms]").tolist()
    for row, (x, t) in enumerate(zip(values, seconds, strict=False)):
        scores[row] = detector.score_one(x, t)
        encoder = detector._snapshot.frontend.encoder
        deviations[row], pooled[row] = encoder.deviations, encoder.pooled.view(float)
        offsets[row] = encoder.header.view(np.recarray)[0].score_offset if labels is not None else 0
        detector.learn_one(x, t)
    pooled = pooled.view(pooling.POOLING.dtype)[:, 0]
    log_channel_count = math.log(values.shape[1] - len(params.get("context", ())))

    evidence = np.minimum(
        np.log1p(deviations), np.where(IS_CAPPED, parameters.EVIDENCE_CAP, np.inf)
    )
    is_candidate = evidence.sum(axis=1) > MIN_CANDIDATE_EVIDENCE * (1 + log_channel_count / 4)
    is_candidate[: DetectorConfig.warm_up] = False
    rows = np.flatnonzero(is_candidate & ((events >= 0) | (source != "injected")))
    # Solve the score's formula for the evidence at the threshold.
    odds = parameters.THRESHOLD_ODDS * pooled["evidence"][rows] ** parameters.ALARM_EXPONENT
    share = (SCORE_FLOOR - scores[rows]) / parameters.ALARM_SHARE + odds / (1 + odds)
    share = share.clip(0.5, 0.9)
    min_evidence = (share / (1 - share) / parameters.THRESHOLD_ODDS) ** (
        1 / parameters.ALARM_EXPONENT
    )

    ranking = None
    if labels is not None:
        sample = slice(count_warm_up_rows(len(labels)), None, len(labels) // RANKING_ROW_COUNT + 1)
        forest_scores = (scores - offsets) / PRIOR["forest"]
        ranking = labels[sample], pooled[sample].copy(), forest_scores[sample]
    counts = events.max() + 1, np.count_nonzero(events == NORMAL)
    arrays = rows, events[rows], np.ascontiguousarray(evidence[rows].T, np.float32), min_evidence
    return Recording(source, group, log_channel_count, *arrays, *counts, ranking)


def record_series(path):
    """Return the recordings of a labelled series and of its copy with injected faults."""
    (values, times, labels), source = read_series(path), path.parent.name
    group, start = RELATED_COLLECTIONS.get(source, source), count_warm_up_rows(len(labels))
    events = np.where(np.arange(len(labels)) < start, IGNORED, NORMAL)
    for event, (first, end) in enumerate(start + find_segments(mask_events(labels)[start:])):
        events[first:end] = event
    recordings = [record_run(source, group, values, times, events, labels)]
    values, faults = inject_faults(
        values, labels, np.random.default_rng(zlib.crc32(path.name.encode()))
    )
    events = np.full(len(labels), IGNORED)
    for event, rows in enumerate(faults):
        events[rows] = event
    if faults:
        recordings.append(record_run("injected", group, values, times, events))
    return recordings


def record_scenario(name, seed):
    scenario = SCENARIOS[name](np.random.default_rng(seed))
    events = np.where(np.arange(len(scenario.values)) < scenario.quiet_from, IGNORED, NORMAL)
    for start, _, duration in scenario.faults:
        events[start : start + duration + RECOVERY_ROWS] = IGNORED
    for event, (start, max_delay, _) in enumerate(scenario.faults):
        events[start : start + max_delay + 1] = event
    times, params = scenario.get_times(), scenario.params
    recording = record_run("scenario", "", scenario.values, times, events, **params)
    return recording._replace(max_false_alarms=scenario.max_false_alarms)


def record_fault(kind, channel_count, seed):
    """A generated fault of each kind of incident, which counts as a scenario."""
    values = generate_fault(kind, channel_count, np.random.default_rng(seed))[0]
    events = np.where(np.arange(len(values)) < TRAINING_LENGTH, IGNORED, 0)
    return record_run("scenario", "", values, None, events)


def record_all(pool, collections):
    series = pool.map(record_series, itertools.chain(*collections.values()))
    runs = itertools.product(SCENARIOS, SCENARIO_SEEDS)
    cases = [(*case, seed) for case in list_cases() if case[0] != "silence" for seed in FAULT_SEEDS]
    scenarios = pool.map(record_scenario, *zip(*runs, strict=True))
    return [
        *itertools.chain(*series),
        *scenarios,
        *pool.map(record_fault, *zip(*cases, strict=True)),
    ]


@numba.njit
def count_alarms(ratios, rows, events, ends, quiet_period, hysteresis):
    """Return each run's detected events, false alarms and anomalous normal rows."""
    counts, start = np.zeros((3, len(ends))), 0
    for run, end in enumerate(ends):
        last_row, last_event = -2 * quiet_period, NORMAL
        for index in range(start, end):
            if ratios[index] * (hysteresis if rows[index] == last_row + 1 else 1) > 1:
                if rows[index] - last_row > quiet_period:
                    counts[0, run] += events[index] > last_event
                    counts[1, run] += events[index] == NORMAL
                    last_event = max(last_event, events[index])
                counts[2, run] += events[index] == NORMAL
                last_row = rows[index]
        start = end
    return counts


def fit_alarm_weights(recordings):
    """Return the features' weights and `channel_growth`."""
    columns = Recording(*zip(*recordings, strict=True))
    rows, events = np.concatenate(columns.rows), np.concatenate(columns.events)
    evidence, lengths = np.hstack(columns.evidence), list(map(len, columns.rows))
    log_counts, ends = np.repeat(columns.log_channel_count, lengths), np.cumsum(lengths)
    min_evidence, sources = np.concatenate(columns.min_evidence), np.array(columns.source)
    event_counts, normal_counts = np.array(columns.event_count), np.array(columns.normal_count)
    max_false_alarms = np.array(columns.max_false_alarms)
    is_injected, is_scenario = sources == "injected", sources == "scenario"
    members = np.array([sources == name for name in set(sources[~is_injected & ~is_scenario])])

    def compute_objective(total, weights, scale):
        detected, false, false_rows = count_alarms(
            total * scale, rows, events, ends, DetectorConfig.quiet_period, parameters.HYSTERESIS
        )
        f1 = 2 * (members @ detected) / (members @ (detected + false + event_counts))
        false_rates = 1e4 * (members @ false) / (members @ normal_counts)
        is_passed = (detected == event_counts) & (false <= max_false_alarms)
        is_passed &= false_rows <= MAX_ANOMALOUS_SHARE * normal_counts
        return (
            f1.mean()
            + FALSE_ALARM_GAIN * false_rates.mean()
            + INJECTION_GAIN * detected[is_injected].sum() / event_counts[is_injected].sum()
            + SCENARIO_GAIN * is_passed[is_scenario].mean()
            + DISTANCE_GAIN * (np.log(weights / parameters.PRIOR_WEIGHT) ** 2).sum()
        )

    weights = np.full(len(FEATURE_NAMES), parameters.PRIOR_WEIGHT, np.float32)
    for _ in range(4):
        total = weights @ evidence
        scales = {
            growth: (1 / (min_evidence * (1 + growth * log_counts))).astype(np.float32)
            for growth in (0.15, 0.2, 0.25, 0.3, 0.4)
        }
        growth = max(scales, key=lambda key: compute_objective(total, weights, scales[key]))
        for feature in range(len(weights)):
            objectives = {}
            for factor in (1, 2**-0.25, 2**0.25, 2**-0.5, 2**0.5):
                changed = np.where(np.arange(len(weights)) == feature, factor, 1) * weights
                changed_total = total + (factor - 1) * weights[feature] * evidence[feature]
                objectives[factor] = compute_objective(changed_total, changed, scales[growth])
            weights[feature] *= max(objectives, key=objectives.get)
            total = weights @ evidence
    rounded = weights.astype(float).round(3).tolist()
    return {"features": dict(zip(FEATURE_NAMES, rounded, strict=True)), "channel_growth": growth}


def compute_mean_auc_pr(recordings, weights):
    by_collection = {}
    for recording in recordings:
        if recording.ranking and recording.ranking[0].any():
            labels, pooled, forest_scores = recording.ranking
            fields = SimpleNamespace(**{name: pooled[name] for name in pooled.dtype.names})
            scores = weights["forest"] * forest_scores + pooling.compute_score_offset.py_func(
                fields, SimpleNamespace(**weights), recording.log_channel_count
            )
            precision = compute_average_precision(labels, scores)
            by_collection.setdefault(recording.source, []).append(precision)
    return np.mean([np.mean(precisions) for precisions in by_collection.values()])


def fit_ranking_weights(recordings, grid):
    weights = {name: PRIOR[name] for name in grid}
    for name in [*grid, *grid]:
        candidates = [weights | {name: value} for value in grid[name]]
        weights = max(candidates, key=partial(compute_mean_auc_pr, recordings))
    return weights


def fit_weights(recordings):
    """Return the weights, and those of the ablation without the forest."""
    alarm_weights = fit_alarm_weights(recordings)
    grids = RANKING_GRID, RANKING_GRID | {"forest": (0,)}
    return [alarm_weights | fit_ranking_weights(recordings, grid) for grid in grids]


def evaluate_series(weights, path):
    set_weights(weights)
    values, times, labels = read_series(path)
    results = StreamRRCF(seed=0).process_many(values, t=times)
    return compute_metrics(results.score, results.alarm, labels)


def cross_validate(pool, recordings, collections):
    """Yield a table row for each collection, and for their mean."""
    groups = {name: RELATED_COLLECTIONS.get(name, name) for name in collections}
    folds = {
        group: pool.submit(fit_weights, [each for each in recordings if each.group != group])
        for group in set(groups.values())
    }
    figures = {}
    for name, paths in collections.items():
        figures[name] = [
            summarize_metrics(list(pool.map(partial(evaluate_series, weights), paths)))
            for weights in folds[groups[name]].result()
        ]
    figures["mean"] = np.mean(list(figures.values()), axis=0)
    for name, variants in figures.items():
        yield name, *map(format_figures, variants)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the package's weights")
    parser.add_argument("--cross-validate", action="store_true")
    options = parser.parse_args()
    collections = list_collections(options.directory)
    with ProcessPoolExecutor() as pool:
        recordings = record_all(pool, collections)
        text = json.dumps(fit_weights(recordings)[0], indent=2)
        print(text, flush=True)
        if options.write:
            Path(str(pooling.WEIGHTS_FILE)).write_text(text + "\n")
        if options.cross_validate:
            header = "AUC-PR / F1 / NAB / false per 10,000", "Left out of the fit", "No forest"
            print_table(header, cross_validate(pool, recordings, collections))


if __name__ == "__main__":
    main()
