import numpy as np
import pytest

from streamrrcf.features.surprise.models import trend as model
from streamrrcf.features.surprise.parameters import INIT_SAMPLE_COUNT
from tests.features.surprise.helpers import compile_helper

move_trend = compile_helper(model.move_trend)
predict_trend = compile_helper(model.predict_trend)
start_trend = compile_helper(model.start_trend)
update_trend = compile_helper(model.update_trend)


def create_trend(readings):
    trend = model.TREND.create(init_buffer=readings[:INIT_SAMPLE_COUNT])[0]
    return trend, start_trend(trend)


def train_trend(readings):
    """Return the model and its forecast errors, with a noise of 1."""
    trend, errors = create_trend(readings)[0], []
    for reading in readings[INIT_SAMPLE_COUNT:]:
        errors.append(reading - predict_trend(trend, 1.0)[0])
        update_trend(trend, reading, 1.0, 1.0, 1.0, True)
    return trend, np.array(errors)


def test_kalman_filters_equal_matrix_reference():
    rng = np.random.default_rng(0)
    trend = create_trend(rng.normal(size=INIT_SAMPLE_COUNT))[0]
    means = np.c_[trend["level"], trend["slope"]]
    covariances = np.c_[trend["level_variance"], trend["slope_variance"]][..., None] * np.eye(2)
    for reading, step in zip(rng.normal(size=300), rng.uniform(0.5, 3, 300), strict=True):
        update_trend(trend, reading, step, 1e3, 1.0, True)
        transition = np.array([[1, step], [0, 1]])
        noise = np.multiply.outer(model._LEVEL_NOISE, [[step, 0], [0, 0]])
        noise += np.multiply.outer(
            model._SLOPE_NOISE, [[step**3 / 3, step**2 / 2], [step**2 / 2, step]]
        )
        means, covariances = means @ transition.T, transition @ covariances @ transition.T + noise
        gains = covariances[:, 0] / (covariances[:, 0, 0] + model._OBSERVATION_NOISE)[:, None]
        means += gains * (reading - means[:, :1])
        covariances -= gains[:, :, None] * covariances[:, None, 0]
    np.testing.assert_allclose(np.c_[trend["level"], trend["slope"]], means, atol=1e-8)


def test_autoregression_equals_weighted_least_squares():
    count, order = 10 * model._AR_REFIT_INTERVAL, model._AR_ORDER
    readings = np.random.default_rng(0).normal(size=INIT_SAMPLE_COUNT + count)
    level = create_trend(readings)[1][0]
    changes = np.r_[np.zeros(order), np.diff(readings[INIT_SAMPLE_COUNT:], prepend=level)]
    rows = np.lib.stride_tricks.sliding_window_view(changes, order + 1)[:, ::-1]
    rows = rows * np.sqrt(model._AR_DECAY ** np.arange(count)[::-1])[:, None]
    expected = np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0]
    np.testing.assert_allclose(train_trend(readings)[0]["weights"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        lambda noise: noise,
        np.cumsum,
        lambda noise: noise + 5 * np.arange(len(noise)),
        lambda noise: noise + 3 * np.sin(np.arange(len(noise)) / 2),
    ],
    ids=["white", "walk", "ramp", "vibration"],
)
def test_forecast_error_is_near_innovation_std(transform):
    errors = train_trend(transform(np.random.default_rng(0).normal(size=4000)))[1]
    assert 0.95 < errors[2000:].std() < 1.2


@pytest.mark.parametrize("index", [0, INIT_SAMPLE_COUNT // 2, INIT_SAMPLE_COUNT - 1])
def test_start_ignores_an_invalid_reading(index):
    readings = 2.0 * np.arange(INIT_SAMPLE_COUNT)
    readings[index] = -9999
    assert create_trend(readings)[1] == (2 * (INIT_SAMPLE_COUNT - 1), 0)


def test_uncertainty_of_a_random_walk_grows_with_the_root_of_the_step():
    trend = train_trend(np.random.default_rng(0).normal(size=3000).cumsum())[0]
    assert predict_trend(trend, 25.0)[2] == pytest.approx(5, rel=0.3)


def test_move_keeps_the_slope():
    trend = train_trend(2.0 * np.arange(1000) + np.random.default_rng(0).normal(size=1000))[0]
    move_trend(trend, -500.0)
    assert predict_trend(trend, 1.0)[:2] == pytest.approx((-498, 2), abs=0.05)


def test_reading_without_weight_leaves_the_forecast_unchanged():
    trend = train_trend(np.random.default_rng(0).normal(size=1000))[0]
    expected = predict_trend(trend, 2.0)[0]
    update_trend(trend, 1e9, 1.0, 1.0, 0.0, True)
    assert predict_trend(trend, 1.0)[0] == pytest.approx(expected)
