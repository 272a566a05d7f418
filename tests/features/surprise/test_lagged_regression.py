import math

import numpy as np
import pytest

from streamrrcf.features.surprise.models import lagged_regression as model
from streamrrcf.features.surprise.models.lagged_regression import (
    DIFFERENCE_COUNT,
    LAGGED_REGRESSION,
    MAX_LAG,
)
from streamrrcf.features.surprise.models.matrix_profile import MATRIX_PROFILE, append_history
from streamrrcf.jit.simd import LANES
from tests.features.surprise.helpers import compile_helper

predict_lagged = compile_helper(model.predict_lagged)
read_differences = compile_helper(model.read_differences)
search_lag = compile_helper(model.search_lag)
update_lagged = compile_helper(model.update_lagged)


def train_regression(inputs, readings):
    regression = LAGGED_REGRESSION.create()[0]
    for reading, input_value in zip(readings, inputs, strict=True):
        update_lagged(regression, reading, input_value)
    return regression


def compute_differences(own, other):
    scratch = np.zeros((3, DIFFERENCE_COUNT), np.float32)
    for row, readings in enumerate((own, other)):
        profile, history = MATRIX_PROFILE.create()[0], np.zeros(1024 + LANES, np.float32)
        for reading in readings:
            compile_helper(append_history)(profile, history, reading, False)
        read_differences(profile, history, scratch[row])
    return scratch


def generate_differences(lag, gain=2.0, noise=0.1):
    steps, errors = np.random.default_rng(lag).normal(size=(2, 1500))
    return compute_differences(gain * np.roll(steps.cumsum(), lag) + noise * errors, steps.cumsum())


def test_prediction_equals_least_squares():
    inputs, noise = np.random.default_rng(0).normal(size=(2, 1000))
    readings = 5 - 3 * inputs + noise / 10
    expected = np.polyval(np.polyfit(inputs, readings, 1), 2.0)
    assert predict_lagged(train_regression(inputs, readings), 2.0) == pytest.approx(expected)


def test_weak_young_or_constant_relation_predicts_nothing():
    inputs, noise = np.random.default_rng(0).normal(size=(2, 1000))
    for pair in (inputs, inputs + noise), (inputs[:MAX_LAG],) * 2, (np.ones(1000), noise):
        assert math.isnan(predict_lagged(train_regression(*pair), 1.0))


@pytest.mark.parametrize(("lag", "gain"), [(1, 2.0), (37, -2.0), (MAX_LAG, 2.0)])
def test_search_finds_the_lag_and_its_correlation(lag, gain):
    regression, scratch = LAGGED_REGRESSION.create()[0], generate_differences(lag, gain)
    search_lag(regression, 3, scratch)
    own, other = scratch[0, :-MAX_LAG], scratch[1, lag:][: DIFFERENCE_COUNT - MAX_LAG]
    expected = (own @ other) ** 2 / (own @ own * (other @ other))
    assert (regression["offset"], regression["lag"]) == (3, lag)
    assert regression["correlation"] == pytest.approx(expected, rel=1e-4)


def test_simultaneous_constant_and_independent_channels_have_no_lag():
    regression, walks = (
        LAGGED_REGRESSION.create()[0],
        np.random.default_rng(0).normal(size=(30, 2, 500)),
    )
    search_lag(regression, 1, generate_differences(0))
    search_lag(regression, 1, compute_differences(np.ones(500), walks[0, 0]))
    for own, other in walks.cumsum(axis=2):
        search_lag(regression, 1, compute_differences(own, other))
    assert regression["lag"] == 0


@pytest.mark.parametrize(("noise", "expected"), [(0.1, (2, 20, 0)), (2.0, (1, 10, 500))])
def test_only_a_better_input_replaces_the_present_one(noise, expected):
    regression = LAGGED_REGRESSION.create(offset=1, lag=10, correlation=0.9, count=500)[0]
    search_lag(regression, 2, generate_differences(20, noise=noise))
    assert (regression["offset"], regression["lag"], regression["count"]) == expected


def test_independent_counters_have_no_lag():
    regression = LAGGED_REGRESSION.create()[0]
    counters = np.random.default_rng(0).poisson(5, (2, 500)).cumsum(axis=1, dtype=float)
    search_lag(regression, 1, compute_differences(*counters))
    assert regression["lag"] == 0
