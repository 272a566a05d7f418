"""The rules for repeated, backward and implausible times."""

import itertools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamrrcf.core.times import read_time
from streamrrcf.jit.decorators import kernel
from streamrrcf.pipeline.clock import COMMITTED, NEXT, compute_clock, create_clock
from tests.detector_helpers import DAY, HOUR, START_SECONDS, make_detector, make_noise

MINUTES = START_SECONDS + 60.0 * np.arange(600)


@kernel
def advance_clock(clock, seconds, zone):
    compute_clock(clock, seconds, zone)
    clock[COMMITTED] = clock[NEXT]


def run_clock(times):
    clock, committed = create_clock(), []
    for t in times:
        seconds, zone = read_time(t)
        advance_clock(clock, float(seconds), zone)
        committed.append(clock["time"][COMMITTED])
    return np.array(committed)


def test_clock_counts_samples_without_times():
    assert run_clock([None] * 4).tolist() == [0, 1, 2, 3]


def test_irregular_and_repeated_times_are_kept():
    times = START_SECONDS + np.random.default_rng(0).choice([0, 1, 7, 60], 500).cumsum()
    np.testing.assert_array_equal(run_clock(times), times)


@pytest.mark.parametrize(
    "glitch", [None, np.nan, 0.0, START_SECONDS, START_SECONDS + DAY, 4e9, 1e30, -np.inf]
)
def test_one_invalid_time_is_extrapolated(glitch):
    times = MINUTES.tolist()
    times[300] = glitch
    np.testing.assert_array_equal(run_clock(times), MINUTES)


def test_constant_invalid_time_is_never_a_reset():
    times = MINUTES.copy()
    times[300:350] = 0
    np.testing.assert_array_equal(run_clock(times), MINUTES)


@pytest.mark.parametrize("gap", [4 * DAY, 500 * DAY])
def test_gap_is_committed_by_the_second_sample(gap):
    times = MINUTES + gap * (np.arange(600) >= 300)
    np.testing.assert_array_equal(run_clock(times)[301:], times[301:])


@pytest.mark.parametrize("jump", [-START_SECONDS, -30 * DAY, 55 * 365 * DAY])
def test_clock_continues_after_a_reset(jump):
    np.testing.assert_array_equal(run_clock(MINUTES + jump * (np.arange(600) >= 300)), MINUTES)


@pytest.mark.parametrize("jump", [-START_SECONDS, -3 * HOUR])
def test_correction_of_a_reset_is_not_a_gap(jump):
    times = MINUTES.copy()
    times[300:400] += jump
    np.testing.assert_array_equal(run_clock(times), MINUTES)


@pytest.mark.parametrize("first_day", [datetime(2026, 3, 28, 22), datetime(2026, 10, 24, 22)])
def test_clock_follows_local_time_through_daylight_saving(first_day):
    start, zone = first_day.replace(tzinfo=UTC), ZoneInfo("Europe/Berlin")
    times = [(start + timedelta(minutes=index)).astimezone(zone) for index in range(600)]
    actual, local = run_clock(times), [read_time(t.replace(tzinfo=None))[0] for t in times]
    assert (actual[0], actual[-1]) == (local[0], local[-1])
    assert 30 <= np.diff(actual).min() <= np.diff(actual).max() <= 90


def test_naive_time_converges_after_the_repeated_hour():
    times = MINUTES - HOUR * (np.arange(600) >= 300)
    actual = run_clock(times)
    assert actual[-1] == times[-1] and np.diff(actual).min() > 0


@pytest.mark.parametrize("seed", range(5))
def test_clock_never_decreases(seed):
    random = np.random.default_rng(seed)
    jumps = random.choice([0, -60, -HOUR, DAY, -1e9, 1e9], 400, p=[0.9, *[0.02] * 5])
    times = (START_SECONDS + (60 + jumps).cumsum()).tolist()
    committed = run_clock([None if random.random() < 0.1 else t for t in times])
    assert all(a <= b for a, b in itertools.pairwise(committed))


@pytest.mark.parametrize("glitch", [0.0, START_SECONDS, 4e9])
def test_invalid_time_changes_no_result(glitch):
    readings, times = make_noise(600), MINUTES.copy()
    readings[500], times[300] = 15, glitch
    detector = make_detector()
    results, expected = (
        detector.process_many(readings, t=times),
        make_detector().process_many(readings, t=MINUTES),
    )
    np.testing.assert_array_equal(results.score, expected.score)
    assert results.incidents == expected.incidents and results.alarm[500]
    assert detector.last_time == MINUTES[-1]
