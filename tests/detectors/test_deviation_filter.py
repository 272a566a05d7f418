"""`direction` and `min_deviation`."""

import numpy as np
import pytest

from tests.detector_helpers import compute_anomaly_mask, make_noise

FEATURES = pytest.mark.parametrize("features", ["surprise", "stats", "raw"])


@FEATURES
@pytest.mark.parametrize("length", [1, 5, 100])
@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_only_the_selected_direction_is_anomalous(features, length, direction, sign):
    readings = make_noise(2500)
    readings[1500 : 1500 + length] -= sign * 12
    readings[2400] += sign * 90
    is_anomaly = compute_anomaly_mask(readings, features=features, direction=direction)
    assert not is_anomaly[1500:1800].any() and is_anomaly[2400]


def test_suppressed_direction_does_not_widen_the_scale():
    readings = make_noise(3026)
    dips = 500 + np.random.default_rng(0).integers(25, 70, 50).cumsum()  # on no schedule
    readings[dips], readings[-1] = -30, 8
    assert np.flatnonzero(compute_anomaly_mask(readings, direction="up")).tolist() == [3025]


@FEATURES
def test_direction_applies_by_channel(features):
    a, b = make_noise(2, 2000)
    a[1200], b[1500], a[1800] = -20, -90, 200
    is_anomaly = compute_anomaly_mask({"a": a, "b": b}, features=features, direction={"a": "up"})
    assert is_anomaly[[1200, 1500, 1800]].tolist() == [False, True, True]


@FEATURES
def test_deviation_must_reach_min_deviation(features):
    readings = 100 + make_noise(2000) / 100
    readings[[1200, 1500, 1800]] += 0.4, -0.45, 0.6
    assert compute_anomaly_mask(readings, features=features)[1200]
    is_anomaly = compute_anomaly_mask(readings, features=features, min_deviation=0.5)
    assert is_anomaly[1800] and not is_anomaly[:1800].any()


def test_direction_is_relative_to_the_expected_cycle():
    readings = 50 * np.sin(2 * np.pi * np.arange(2076) / 100) + make_noise(2076)
    readings[-1] += 25
    assert (
        compute_anomaly_mask(readings, direction="up")[-1]
        and not compute_anomaly_mask(readings, direction="down")[-1]
    )
