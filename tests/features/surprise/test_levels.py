import numpy as np
import pytest

from streamrrcf.features.surprise.conditioning import BIN
from streamrrcf.features.surprise.models import levels as model
from streamrrcf.features.surprise.models.levels import LEVELS, STATE_COUNT
from streamrrcf.features.surprise.parameters import MIN_STATE_SHARE, Z_INLIER
from tests.features.surprise.helpers import compile_helper

enter_state = compile_helper(model.enter_state)
find_other_state = compile_helper(model.find_other_state)
update_levels = compile_helper(model.update_levels)


def create_states(centers, counts):
    states = BIN.create(STATE_COUNT)
    states[: len(centers)] = [
        (center, 1, count) for center, count in zip(centers, counts, strict=True)
    ]
    return states


def test_baseline_and_dwell_time_of_a_noisy_square_wave():
    levels = LEVELS.create()[0]
    for reading in np.tile(np.repeat([0, 10], 50), 20) + np.random.default_rng(0).normal(
        0, 0.3, 2000
    ):
        update_levels(levels, reading, False, 5.0)
    assert levels["baseline"]["center"] == pytest.approx(5, abs=0.05)
    assert (levels["is_high"], levels["dwell_time"]) == (1, 49)


def test_noise_near_the_baseline_does_not_change_the_side():
    levels = LEVELS.create(baseline=(0, 10, 1e6), is_high=1)[0]
    for reading in np.random.default_rng(0).normal(size=100):
        update_levels(levels, reading, False, 1.0)
    assert (levels["is_high"], levels["dwell_time"]) == (1, 100)


def test_step_sets_the_level_and_does_not_start_the_baseline():
    levels = LEVELS.create()[0]
    update_levels(levels, 80.0, True, 1.0)
    assert (levels["level"], levels["baseline"]["count"]) == (80, 0)


@pytest.mark.parametrize(("factor", "expected"), [(1.1, 1), (0.9, 0)])
def test_other_state_needs_a_large_share_of_the_time(factor, expected):
    share = factor * MIN_STATE_SHARE
    states = create_states([0, 50], [1000 * (1 - share), 1000 * share])
    assert find_other_state(LEVELS.create()[0], states, 49.0) == expected


@pytest.mark.parametrize(("level", "expected"), [(0.9 * Z_INLIER, 0), (49, 1), (25, 2)])
def test_level_enters_the_state_that_holds_it_or_a_new_one(level, expected):
    states, levels = create_states([0, 50], [100, 100]), LEVELS.create(level=level)[0]
    levels["exit_counts"][1] = 100
    assert enter_state(levels, states, 1.0, 200) == (expected != 0)
    assert levels["state"] == expected
    assert states["center"][:3].tolist() == [0, 50, 25 * (expected == 2)]


def test_states_equal_a_least_recently_used_cache():
    states, levels, expected = create_states([0], [1]), LEVELS.create()[0], [0]
    for count, level in enumerate(
        100 * np.random.default_rng(0).integers(2 * STATE_COUNT, size=300), 1
    ):
        levels["level"] = level
        enter_state(levels, states, 1.0, count)
        states["count"][levels["state"]] += 1
        expected = [*(center for center in expected if center != level), level][-STATE_COUNT:]
        assert states["center"][levels["state"]] == level
        assert sorted(states["center"][states["count"] > 0]) == sorted(expected)
