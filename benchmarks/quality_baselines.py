"""Streaming detectors for `benchmarks.quality`: (samples, times, seed) -> (scores, alarms).

`StreamRRCF` raises its own alarms. The others share one rule: a score above the 0.999 quantile of
the last 8,192, after 40 samples without one. They get each missing reading as the one before it.
"""

import numpy as np
import pandas as pd
from krcf import RandomCutForest
from river import anomaly, preprocessing

from streamrrcf import SRCNN, IsolationForest, SpectralResidual, StreamRRCF

QUANTILE, THRESHOLD_WINDOW, QUIET_PERIOD = 0.999, 8192, 40


def wrap_stream_detector(**params):
    def detect(samples, times, seed):
        results = StreamRRCF(seed=seed, **params).process_many(samples, t=times)
        return results.score, results.alarm

    return detect


def add_alarm_rule(score_all):
    def detect(samples, times, seed):
        scores = pd.Series(score_all(pd.DataFrame(samples).ffill().fillna(0), seed))
        threshold = scores.rolling(THRESHOLD_WINDOW, min_periods=64).quantile(QUANTILE).shift()
        anomalous_rows = np.flatnonzero(scores > threshold)
        alarms = np.zeros(len(scores), bool)
        alarms[
            anomalous_rows[np.diff(anomalous_rows, prepend=-QUIET_PERIOD - 1) > QUIET_PERIOD]
        ] = True
        return scores.to_numpy(), alarms

    return detect


def score_stream(score, learn, samples):
    scores = []
    for x in samples:
        scores.append(score(x))
        learn(x)
    return scores


def wrap_river_detector(create_detector):
    def score_all(table, seed):
        detector = create_detector(seed)
        return score_stream(detector.score_one, detector.learn_one, table.to_dict("records"))

    return add_alarm_rule(score_all)


def score_with_krcf(table, seed):
    """Its own defaults, with shingles of 4. After an internal error, a new forest continues."""
    options = {"dimensions": table.shape[1], "shingle_size": 4, "random_seed": seed}
    forest, scores = RandomCutForest(options), []
    for x in table.to_numpy().tolist():
        scores.append(forest.score(x))
        try:
            forest.update(x)
        except RuntimeError:  # krcf 0.4 raises "deleting wrong node" on some series
            forest = RandomCutForest(options)
    return scores


def compute_running_z_score(table, _):
    """The largest over the channels, against all earlier samples."""
    history = table.expanding()
    deviations = (table - history.mean().shift()).abs() / (history.std().shift() + 1e-12)
    return deviations.max(axis=1).fillna(0)


DETECTORS = {
    "`StreamRRCF()`": wrap_stream_detector(),
    '`StreamRRCF(features="stats")`': wrap_stream_detector(features="stats"),
    '`StreamRRCF(features="raw")`': wrap_stream_detector(features="raw"),
    "`IsolationForest`": wrap_river_detector(lambda seed: IsolationForest(seed=seed)),
    "`SpectralResidual`": wrap_river_detector(lambda _: SpectralResidual()),
    "`SRCNN`": wrap_river_detector(lambda _: SRCNN()),
    "krcf": add_alarm_rule(score_with_krcf),
    "river's `HalfSpaceTrees`": wrap_river_detector(
        lambda seed: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=seed)
    ),
    "Running z-score": add_alarm_rule(compute_running_z_score),
}
