"""Shared by the tests of detectors, the pipeline and incidents."""

import numpy as np
from river import base

from streamrrcf import StreamRRCF

START = np.datetime64("2026-01-05T00:00:00", "s")  # a Monday
START_SECONDS = float(START.astype(int))
HOUR, DAY = 3600.0, 86_400.0


class RecordingRegressor(base.Regressor):
    def __init__(self):
        self.targets = []

    def learn_one(self, x, y):
        self.targets.append(y)

    def predict_one(self, x):
        return 0.0


def make_noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def make_detector(**params):
    return StreamRRCF(**{"n_trees": 16, "seed": 1, **params})


def make_minutes(count):
    return START + np.arange(count) * np.timedelta64(1, "m")


def assert_same_results(actual, expected):
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_field, expected_field)


def list_alarms(results):
    return np.flatnonzero(results.alarm).tolist()


def compute_anomaly_mask(readings, **params):
    return StreamRRCF(seed=0, **params).process_many(readings).is_anomaly
