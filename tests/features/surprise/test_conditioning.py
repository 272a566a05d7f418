import math

import numpy as np
import pytest

from streamrrcf.features.surprise import conditioning
from streamrrcf.features.surprise.conditioning import BIN
from streamrrcf.features.surprise.parameters import MIN_NEIGHBOR_SHARE, MIN_STATE_SHARE
from tests.features.surprise.helpers import compile_helper

select_bins = compile_helper(conditioning.select_bins)
standardize = compile_helper(conditioning.standardize)
update_bin = compile_helper(conditioning.update_bin)


def train_bin(values, min_scale=1.0, weight=1.0, horizon=math.inf, is_centered=True):
    bin_ = BIN.create()[0]
    for value in values:
        update_bin(bin_, value, min_scale, 0.0, weight, horizon, is_centered)
    return bin_


def create_bin(center, scale, count):
    return BIN.create(center=center, scale=scale, count=count)[0]


def test_selected_bins_are_the_two_nearest():
    for position in np.random.default_rng(0).uniform(0, 15, 200):
        assert (
            list(select_bins(position, 16))
            == np.argsort(abs(np.arange(16) - position))[:2].tolist()
        )


@pytest.mark.parametrize("position", [-math.inf, -1e300, -1.0, 16.0, 1e300, math.inf, math.nan])
def test_any_position_selects_valid_bins(position):
    assert all(0 <= index < 16 for index in select_bins(position, 16))


def test_center_without_outliers_is_the_mean():
    values = np.random.default_rng(0).uniform(4, 6, 500)
    assert train_bin(values)["center"] == pytest.approx(values.mean())


@pytest.mark.parametrize("is_centered", [False, True])
def test_scale_of_gaussian_noise_is_its_standard_deviation(is_centered):
    bin_ = train_bin(np.random.default_rng(0).normal(0, 7, 8000), is_centered=is_centered)
    assert bin_["scale"] == pytest.approx(7, rel=0.04)
    assert (bin_["center"] != 0) == is_centered


def test_rare_outliers_have_a_bounded_effect_whatever_their_size():
    values = np.random.default_rng(0).normal(size=4000)
    is_outlier = np.arange(4000) % round(4 / MIN_STATE_SHARE) == 20
    small, large = (train_bin(np.where(is_outlier, size, values)) for size in (1e3, 1e100))
    assert small == large
    assert abs(large["center"]) < 0.5 and large["scale"] < 1.5


def test_horizon_forgets_an_earlier_level():
    values = np.random.default_rng(0).normal(size=3000) + np.repeat([0, 50], [2000, 1000])
    assert train_bin(values, horizon=50.0)["center"] == pytest.approx(50, abs=0.5)


def test_count_is_the_sum_of_the_weights():
    assert train_bin(np.zeros(100), weight=0.25)["count"] == 25


def test_scale_narrows_to_the_learned_one_as_the_count_grows():
    bins = [create_bin(1, 2, count) for count in (0, 1, 2, 10, 100, 1e9)]
    scales = [standardize(bin_, bin_, 5.0, 0.0, 0.0)[1] for bin_ in bins]
    assert scales[:2] == [math.inf] * 2 and np.all(np.diff(scales[2:]) < 0)
    assert standardize(bins[-1], bins[-1], 5.0, 0.0, 0.0) == pytest.approx((4, 2))
    assert standardize(bins[-1], bins[-1], 5.0, 3.0, 0.0) == pytest.approx((4, 3))


@pytest.mark.parametrize(
    ("statistic", "share", "expected"), [(9.0, 1.1, -1), (9.0, 0.9, 9), (1.0, 1.1, 1)]
)
def test_neighbor_is_used_if_it_fits_better_and_has_enough_observations(statistic, share, expected):
    bin_, neighbor = create_bin(0, 1, 1e4), create_bin(10, 1.1, 1e4 * MIN_NEIGHBOR_SHARE * share)
    assert standardize(bin_, neighbor, statistic, 0.0, 0.0)[0] == expected
