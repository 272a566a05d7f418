import numpy as np
import pytest

from streamrrcf.features.surprise.models import schedule as model
from streamrrcf.features.surprise.models.sampling import SAMPLING
from streamrrcf.features.surprise.models.transition_log import (
    ABSENCE,
    TRANSITION,
    TRANSITION_LOG,
    append_transition,
)
from streamrrcf.features.surprise.parameters import (
    DAY,
    HOUR,
    SCHEDULE_PRECEDENT_COUNT,
    STEP_RATIO,
    WEEK,
    WEEKLY_PRECEDENT_COUNT,
)
from tests.features.surprise.helpers import compile_helper

find_absence = compile_helper(model.find_absence)
find_period = compile_helper(model.find_period)
update_schedule = compile_helper(model.update_schedule)

INTERVAL = 60.0


def record_spikes(times, log=None, size=40.0, has_calendar=True, interval=INTERVAL):
    """Return the log, and the period that each spike had."""
    log, periods = TRANSITION_LOG.create()[0] if log is None else log, []
    for time in times:
        fields = {"sign": np.sign(size), "first_step": abs(size), "peak": size, "jump_count": 1}
        spike = TRANSITION.create(time=time, **fields)[0]
        update_schedule(log, float(time), interval, TRANSITION.create()[0])
        periods.append(find_period(log, spike, interval, has_calendar))
        compile_helper(append_transition)(log, spike)
    return log, periods


def find_absences(log, times, reading=0.0):
    absences, sampling = [], SAMPLING.create(interval=INTERVAL, last_time=times[0])[0]
    for time in times[1:]:
        absence = TRANSITION.create()[0]
        if find_absence(log, time, reading, sampling, absence):
            absences.append((absence["sign"], absence["time"]))
        update_schedule(log, time, INTERVAL, absence)
        sampling["last_time"] = time
    return absences


@pytest.mark.parametrize(
    ("period", "has_calendar", "count"),
    [
        (7 * HOUR, False, SCHEDULE_PRECEDENT_COUNT),
        (DAY, False, SCHEDULE_PRECEDENT_COUNT),
        (DAY, True, SCHEDULE_PRECEDENT_COUNT),
        (WEEK, True, WEEKLY_PRECEDENT_COUNT),
    ],
)
def test_schedule_needs_its_count_of_precedents(period, has_calendar, count):
    periods = record_spikes(HOUR + period * np.arange(100), has_calendar=has_calendar)[1]
    assert periods == [0] * count + [period] * (100 - count)


def test_daily_schedule_tolerates_jitter():
    times = HOUR + DAY * np.arange(50) + INTERVAL * np.random.default_rng(0).integers(-2, 3, 50)
    assert all(record_spikes(times)[1][SCHEDULE_PRECEDENT_COUNT:])


def test_weekday_schedule_is_due_by_the_week():
    days = np.flatnonzero(np.arange(42) % 7 < 5)
    log, periods = record_spikes(HOUR + DAY * days)
    assert all(periods[10:])
    assert find_absences(log, np.arange(days[-1] * DAY + HOUR, 42.5 * DAY, INTERVAL)) == [
        (ABSENCE, 42 * DAY + HOUR)
    ]


@pytest.mark.parametrize(("delay", "size"), [(2 * HOUR, 40.0), (0, -40.0), (0, 50 * STEP_RATIO)])
def test_other_time_direction_or_size_is_not_scheduled(delay, size):
    log = record_spikes(HOUR + DAY * np.arange(10))[0]
    assert record_spikes([HOUR + 10 * DAY + delay], log, size)[1] == [0]


@pytest.mark.parametrize("has_calendar", [False, True])
@pytest.mark.parametrize("interval", [1.0, 60.0, 900.0])
@pytest.mark.parametrize("mean_steps", [30, 300, 3000])
def test_transitions_at_random_times_rarely_pass_as_a_schedule(mean_steps, interval, has_calendar):
    times = interval * np.random.default_rng(0).geometric(1 / mean_steps, 3000).cumsum()
    periods = record_spikes(times, has_calendar=has_calendar, interval=interval)[1]
    assert np.count_nonzero(periods) <= 3


@pytest.mark.parametrize(
    ("reading", "gap", "expected"),
    [(0.0, 0, [(ABSENCE, 10 * DAY + HOUR)]), (35.0, 0, []), (0.0, HOUR, [])],
    ids=["absent", "already_at_peak", "in_gap"],
)
def test_absence_is_reported_once_if_it_was_observed(reading, gap, expected):
    log = record_spikes(HOUR + DAY * np.arange(10))[0]
    times = np.arange(9 * DAY + HOUR, 10.5 * DAY, INTERVAL)
    assert find_absences(log, times[abs(times - 10 * DAY - HOUR) >= gap], reading) == expected
