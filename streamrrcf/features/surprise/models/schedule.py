"""Transitions that recur at a fixed period, a time of day or a time of week, and their absence.

Functions take a `TRANSITION_LOG` and the channel's sampling interval.
"""

import math

from streamrrcf._typing import StructScalar
from streamrrcf.features.surprise.models.transition_log import (
    ABSENCE,
    LOG_LENGTH,
    append_transition,
    is_similar,
    widen_envelope,
)
from streamrrcf.features.surprise.parameters import (
    DAY,
    HOUR,
    MAX_SCHEDULE_PROBABILITY,
    MIN_SCALE,
    PERIOD_TOLERANCE,
    SCHEDULE_PRECEDENT_COUNT,
    WEEK,
    WEEKLY_PRECEDENT_COUNT,
)
from streamrrcf.jit.decorators import inlined

_PERIOD_COUNT = int(WEEK / DAY)  # the latest periods that are examined
_MIN_REQUIRED_TOLERANCES = 8  # with a shorter period, an absence cannot be told from jitter


@inlined
def _compute_tolerance(period: float, interval: float) -> float:
    return 1.5 * interval + PERIOD_TOLERANCE * min(period, DAY)


@inlined
def _find_precedent(log: StructScalar, transition: StructScalar, time: float) -> StructScalar:
    """Return the similar transition that is nearest to `time`, of which there must be one."""
    nearest, min_distance = 0, math.inf
    for index in range(LOG_LENGTH):
        distance = abs(log.entries[index].time - time)
        if distance < min_distance and is_similar(log.entries[index], transition):
            nearest, min_distance = index, distance
    return log.entries[nearest]


@inlined
def _count_misses(
    log: StructScalar, transition: StructScalar, period: float, rate: float, interval: float
) -> int:
    """Return in how many of the latest periods the transition was absent, or -1 if no schedule.

    With `rate` similar transitions per second at random times, n of them fall within w of their
    due times with a probability of (2 w rate)^n.
    """
    time, tolerance = transition.time - period, _compute_tolerance(period, interval)
    hit_count, miss_count, inner_miss_count, max_lateness = 0, 0, 0, 0.0
    while hit_count + miss_count < _PERIOD_COUNT and time > log.start_time - tolerance:
        lateness = _find_precedent(log, transition, time).time - time
        if abs(lateness) <= tolerance:
            hit_count, time, inner_miss_count = hit_count + 1, time + lateness, miss_count
            max_lateness = max(max_lateness, abs(lateness))
        elif miss_count > hit_count + 1:  # more than a weekend
            return -1
        else:
            miss_count += 1
        time -= period
    # Any other period was taken from one of the precedents, which then is no evidence.
    evidence_count = hit_count if period in (DAY, WEEK) else hit_count - 1
    probability = (rate * (2 * max_lateness + interval)) ** evidence_count
    probability *= SCHEDULE_PRECEDENT_COUNT**miss_count  # about the ways to choose the misses
    min_count = WEEKLY_PRECEDENT_COUNT if period == WEEK else SCHEDULE_PRECEDENT_COUNT
    is_frequent = hit_count >= max(min_count, miss_count + 1)
    return inner_miss_count if is_frequent and probability < MAX_SCHEDULE_PROBABILITY else -1


@inlined
def find_period(
    log: StructScalar, transition: StructScalar, interval: float, has_calendar: bool
) -> float:
    """Return the period of the transition's schedule, or 0.

    The transition becomes due again, by its `period`, only if no occurrence was missed.
    """
    count, shortest, second_shortest = 0, math.inf, math.inf
    for precedent in log.entries:
        if is_similar(precedent, transition):
            age, count = transition.time - precedent.time, count + 1
            second_shortest = min(second_shortest, max(shortest, age))
            shortest = min(shortest, age)
    transition.period = result = 0.0
    rate = count / (transition.time - log.start_time)
    for index, period in enumerate((shortest, DAY, second_shortest, WEEK)):
        # With a calendar, a period of about a day is left to DAY, which does not drift.
        is_calendar = index % 2 == 1
        is_allowed = (
            has_calendar if is_calendar else not (has_calendar and abs(period - DAY) < HOUR)
        )
        if count > 1 and is_allowed and period > 2 * _compute_tolerance(period, interval):
            miss_count = _count_misses(log, transition, period, rate, interval)
            result = period if miss_count >= 0 else result
            # Among frequent transitions, the absence of one at a chance period says nothing.
            if miss_count == 0 and (is_calendar or rate * period < 2):
                transition.period = period
                break
    transition.is_scheduled = result > 0
    return result


@inlined
def widen_by_schedule(
    log: StructScalar,
    transition: StructScalar,
    envelope: StructScalar,
    period: float,
    interval: float,
) -> None:
    for age in range(1, _PERIOD_COUNT + 1):
        time = transition.time - age * period
        precedent = _find_precedent(log, transition, time)
        if abs(precedent.time - time) < age * _compute_tolerance(period, interval):
            widen_envelope(envelope, precedent, transition.origin)


@inlined
def find_absence(
    log: StructScalar, time: float, reading: float, sampling: StructScalar, absence: StructScalar
) -> bool:
    """Return whether a transition has just become overdue, and then describe it in `absence`."""
    if time <= log.next_due_time:
        return False
    for entry in log.entries:
        due_time = entry.time + entry.period
        tolerance = _compute_tolerance(entry.period, sampling.interval)
        if entry.period > _MIN_REQUIRED_TOLERANCES * tolerance and time > due_time + tolerance:
            remaining = (entry.peak - reading) * entry.sign
            is_absent = 2 * remaining > abs(entry.peak - entry.origin)
            is_absent &= time - sampling.last_time < tolerance  # else it may have been in a gap
            for other in log.entries:
                is_absent &= other.sign != entry.sign or abs(other.time - due_time) > tolerance
            if is_absent:
                absence.sign, absence.time = ABSENCE * entry.sign, due_time
                absence.origin, absence.first_step = entry.origin, entry.first_step
                absence.peak, absence.end = entry.peak, entry.end
                absence.jump_count, absence.is_lasting = entry.jump_count, False
                absence.duration, absence.stay = 0, 0.0
                return True
    return False


@inlined
def update_schedule(log: StructScalar, time: float, interval: float, absence: StructScalar) -> None:
    """Close the due times that have passed. An absence is logged, since it may have a schedule."""
    if time <= log.next_due_time:
        return
    log.next_due_time = 1 / MIN_SCALE
    for entry in log.entries:
        deadline = entry.time + entry.period + _compute_tolerance(entry.period, interval)
        if entry.period and time <= deadline:
            log.next_due_time = min(log.next_due_time, deadline)
        else:
            entry.period = 0.0
    if abs(absence.sign) == ABSENCE:
        absence.period = 0.0
        append_transition(log, absence)
