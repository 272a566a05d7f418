import numpy as np
import pytest

from streamrrcf.features.surprise.models import transition_log
from streamrrcf.features.surprise.models import transitions as model
from streamrrcf.features.surprise.models.transition_log import ENVELOPE, LOG_LENGTH, TRANSITION
from streamrrcf.features.surprise.models.transitions import MAX_DURATION, TRANSITIONS
from streamrrcf.features.surprise.parameters import (
    MIN_STATE_SHARE,
    PEAK_TOLERANCE,
    SETTLING_COUNT,
    STATE_PRECEDENT_COUNT,
)
from tests.features.surprise.helpers import compile_helper

append_transition = compile_helper(transition_log.append_transition)
predict_transition = compile_helper(model.predict_transition)
update_transition = compile_helper(model.update_transition)

NOISE = 0.1


def create_transition(time, origin, reading, jump_count=1):
    step = reading - origin
    fields = {"sign": np.sign(step), "first_step": abs(step), "jump_count": jump_count}
    return TRANSITION.create(time=time, origin=origin, peak=reading, **fields)[0]


def record_steps(levels, stays, jump_counts=None):
    """Return whether each step from one level to the next was expected."""
    transitions, envelope, outcomes = TRANSITIONS.create()[0], ENVELOPE.create()[0], []
    for index, time in enumerate(np.cumsum(stays)[: len(levels) - 1]):
        level, jump_count = float(levels[index + 1]), jump_counts[index] if jump_counts else 1
        transition = create_transition(time, levels[index], level, jump_count)
        predict_transition(transitions, transition, envelope, NOISE, 1.0, False)
        outcomes.append(bool(envelope["duration"] and envelope["low"] <= level <= envelope["high"]))
        transitions["is_active"], transitions["current"] = True, transition
        is_jump = True
        while transitions["is_active"]:
            update_transition(transitions, level, level, is_jump, False)
            is_jump = False
    return outcomes


def generate_stays(count, share=0.5):
    """Irregular stays that alternate between a first level and one with `share` of the time."""
    return np.random.default_rng(0).uniform(1500, 3500, count) * np.resize(
        [1 - share, share], count
    )


def test_operating_state_is_expected_after_its_precedents():
    outcomes = record_steps([0, 40] * 100, generate_stays(200))
    assert outcomes[::2] == [False] * STATE_PRECEDENT_COUNT + [True] * (100 - STATE_PRECEDENT_COUNT)
    assert all(outcomes[2 * STATE_PRECEDENT_COUNT :])


def test_rare_level_is_never_expected_and_the_return_from_it_always_is():
    outcomes = record_steps([0, 40] * 100, generate_stays(200, MIN_STATE_SHARE / 4))
    assert not any(outcomes[::2]) and all(outcomes[1::2])


@pytest.mark.parametrize(
    ("level", "is_expected"),
    [
        (40 * (1 + PEAK_TOLERANCE / 2), True),
        (40 * (1 + 2 * PEAK_TOLERANCE), False),
        (5, False),
        (-40, False),
    ],
)
def test_step_must_resemble_its_precedents(level, is_expected):
    assert record_steps([0, 40] * 10 + [0, level], generate_stays(22))[-1] == is_expected


def test_move_of_many_channels_is_no_precedent_for_one():
    stays = [*generate_stays(20), 5000]  # after so long, the last step is no reversal
    assert record_steps([0, 40] * 11, stays, [50] * 21)[-1]
    assert not record_steps([0, 40] * 11, stays, [50] * 20 + [1])[-1]


@pytest.mark.parametrize(
    ("jump_count", "is_return", "duration"),
    [(1, False, 1 + SETTLING_COUNT), (1, True, 2), (10 * MAX_DURATION, False, MAX_DURATION)],
    ids=["settles", "returns", "never_settles"],
)
def test_transition_ends_and_is_logged(jump_count, is_return, duration):
    transitions = TRANSITIONS.create(is_active=1, current=create_transition(100, 0, 40))[0]
    for index in range(duration):
        assert transitions["is_active"]
        reading, is_jump = 45.0 if index == 1 else 40.0, index < jump_count
        has_moved = update_transition(transitions, reading, 41.0, is_jump, is_return and index > 0)
    (entry,) = transitions["log"]["entries"][transitions["log"]["entries"]["sign"] != 0]
    assert not transitions["is_active"] and has_moved == entry["is_lasting"] == (not is_return)
    assert (entry["duration"], entry["peak"], entry["end"]) == (duration, 45, 41)


def test_log_keeps_large_transitions_among_many_small_ones():
    log = TRANSITIONS.create()[0]["log"]
    for time in range(1, 10 * LOG_LENGTH):
        append_transition(log, create_transition(time, 0, 100 if time % 100 == 1 else 1))
    times = log["entries"]["time"]
    assert sorted(times[log["entries"]["peak"] == 100]) == list(range(1, 10 * LOG_LENGTH, 100))
    assert len(set(times)) == LOG_LENGTH and times.max() == 10 * LOG_LENGTH - 1
