import numpy as np
import pytest

from streamrrcf.features.surprise.models import regression as model
from streamrrcf.features.surprise.models.regression import GROUP_SIZE, REGRESSION
from tests.features.surprise.helpers import compile_helper

predict_regression = compile_helper(model.predict_regression)
update_regression = compile_helper(model.update_regression)

ROW_COUNT = 1024  # the last row is followed by a fit


def generate_rows():
    rows = np.random.default_rng(0).normal(size=(ROW_COUNT, 5))
    rows[:, 4] = 1e6 + 2 * rows[:, 0] - rows[:, 2] + rows[:, 4] / 10
    return rows


def train_group(rows, **fields):
    group = REGRESSION.create(rows.shape[1], **fields)
    for row in rows:
        update_regression(group, row - group["mean"])
    return group


def fit_reference(rows, target, inputs):
    """Least squares in which a row's weight is its number, as the rate 2 / (n + 1) implies."""
    weights = np.sqrt(np.arange(1, len(rows) + 1))
    design = np.c_[rows[:, inputs], np.ones(len(rows))] * weights[:, None]
    return np.linalg.lstsq(design, rows[:, target] * weights)[0][:-1]


def test_moments_equal_weighted_reference():
    rows, weights = generate_rows(), np.arange(1, ROW_COUNT + 1)
    group = train_group(rows)
    np.testing.assert_allclose(group["mean"], np.average(rows, 0, weights))
    expected = np.cov(rows.T, aweights=weights, bias=True)
    np.testing.assert_allclose(group["covariance"][:, :5], expected, atol=1e-7)


@pytest.mark.parametrize("context", [[], [0, 2]])
def test_weights_equal_least_squares(context):
    rows = generate_rows()
    group = train_group(rows, is_context=np.isin(range(5), context))
    expected = fit_reference(rows, 4, [0, 1, 2, 3])
    np.testing.assert_allclose(group["weights"][4, :5], [*expected, 0], atol=1e-4)
    assert group["residual_std"][4] == pytest.approx(0.1, rel=0.1)
    assert (group["residual_std"] > 0).tolist() == [True, False, True, False, True]
    expected = np.zeros(GROUP_SIZE)
    expected[context] = fit_reference(rows, 4, context)
    np.testing.assert_allclose(group["context_weights"][4], expected, atol=1e-4)


@pytest.mark.parametrize("count", [2, 5, GROUP_SIZE])
def test_prediction_is_the_dot_product(count):
    weights, row = np.random.default_rng(0).normal(size=(2, GROUP_SIZE))
    weights[count:] = 0
    assert predict_regression(weights, row, count) == pytest.approx(weights @ row)


def test_independent_channels_have_no_relation():
    group = train_group(np.random.default_rng(0).normal(size=(ROW_COUNT, GROUP_SIZE)))
    assert not group["residual_std"].any() and not group["weights"].any()


def test_constant_and_duplicate_channels_leave_a_relation_intact():
    rows = generate_rows()
    rows[:, 1], rows[:, 3] = 7, rows[:, 0]
    group = train_group(rows)
    assert np.isfinite(group["weights"]).all() and not group["residual_std"][1]
    assert group["weights"][4, :4] == pytest.approx([1, 0, -1, 1], abs=0.02)


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_relation_does_not_depend_on_units(unit):
    rows = generate_rows()
    scaled = train_group(rows * [unit, 1, 1, 1, 1])
    assert scaled["residual_std"][4] == pytest.approx(train_group(rows)["residual_std"][4])
