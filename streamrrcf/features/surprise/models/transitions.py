"""Transitions: runs of jumps, from the first one until the channel settles or returns.

A transition is expected while it stays within the envelope of its precedents. Those are similar
transitions that follow a schedule or lead to an operating state, or the one that it reverses.
"""

from streamrrcf._typing import StructScalar
from streamrrcf.features.surprise.models.schedule import find_period, widen_by_schedule
from streamrrcf.features.surprise.models.transition_log import (
    ENVELOPE,
    LOG_LENGTH,
    TRANSITION,
    TRANSITION_LOG,
    append_transition,
    is_similar,
    widen_envelope,
)
from streamrrcf.features.surprise.parameters import (
    MIN_STATE_SHARE,
    PEAK_TOLERANCE,
    SETTLING_COUNT,
    STATE_PRECEDENT_COUNT,
    STEP_RATIO,
    Z_LIMIT,
)
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record

MAX_DURATION = 128

TRANSITIONS = Record(
    is_active=Flag(),
    current=TRANSITION,
    envelope=ENVELOPE,
    extrapolation=Float(),  # where the channel would be without the current transition
    settled_count=Int(),
    previous_stay=Float(0),  # before the latest lasting transition; 0 if that was a reversal
    log=TRANSITION_LOG,
)


@inlined
def _is_operating_state(log: StructScalar, precedent: StructScalar, time: float) -> bool:
    """Whether the channel has spent a large share of the time where `precedent` ended."""
    total, tolerance = 0.0, abs(precedent.end - precedent.origin) / 4
    for index in range(LOG_LENGTH):
        entry = log.entries[index]
        if entry.is_lasting and abs(entry.end - precedent.end) < tolerance:
            total += time - entry.time if index == log.latest_index else entry.stay
    return bool(total > MIN_STATE_SHARE * (time - log.start_time))


@inlined
def _is_reversal(model: StructScalar, transition: StructScalar) -> bool:
    """Whether it heads back to a level that had lasted longer than the present one."""
    latest = model.log.entries[model.log.latest_index]
    distance = (latest.origin - transition.origin) * transition.sign
    is_large = STEP_RATIO * transition.first_step > min(latest.first_step, distance)
    is_far = 2 * distance > abs(latest.end - latest.origin)
    return bool(is_far and is_large and transition.time - latest.time < model.previous_stay)


@inlined
def predict_transition(
    model: StructScalar,
    transition: StructScalar,
    envelope: StructScalar,
    noise: float,
    interval: float,
    has_calendar: bool,
) -> None:
    """Fill in the envelope of a transition that begins."""
    log, origin, count = model.log, transition.origin, 0
    envelope.low, envelope.high, envelope.duration = origin, origin, 0
    for precedent in log.entries:
        is_near = 2 * abs(precedent.origin - origin) < abs(precedent.end - precedent.origin)
        is_candidate = precedent.is_lasting and is_near and is_similar(precedent, transition)
        if is_candidate and _is_operating_state(log, precedent, transition.time):
            widen_envelope(envelope, precedent, origin)
            count += 1
    if count < STATE_PRECEDENT_COUNT:
        envelope.low, envelope.high, envelope.duration = origin, origin, 0
    period = find_period(log, transition, interval, has_calendar)
    if period:
        widen_by_schedule(log, transition, envelope, period, interval)
    if _is_reversal(model, transition):
        target = log.entries[log.latest_index].origin
        envelope.low, envelope.high = min(envelope.low, target), max(envelope.high, target)
        envelope.duration = MAX_DURATION
    margin = max(Z_LIMIT * noise, PEAK_TOLERANCE * (envelope.high - envelope.low))
    envelope.low, envelope.high = envelope.low - margin, envelope.high + margin


@inlined
def update_transition(
    model: StructScalar, reading: float, level: float, is_jump: bool, is_return: bool
) -> bool:
    """Add a reading to the current transition. Return whether it has ended at a new `level`."""
    transition, log = model.current, model.log
    transition.duration += 1
    if (reading - transition.peak) * transition.sign > 0:
        transition.peak = reading
    model.settled_count = 0 if is_jump else model.settled_count + 1
    # A gradual transition slows down, so a long one must have been quiet for longer.
    is_settled = model.settled_count >= max(SETTLING_COUNT, transition.duration / 3)
    if not (is_return or is_settled or transition.duration >= MAX_DURATION):
        return False
    model.is_active, transition.end, transition.is_lasting = False, level, not is_return
    if transition.is_lasting:
        latest = log.entries[log.latest_index]
        stay = transition.time - (latest.time if latest.is_lasting else log.start_time)
        model.previous_stay = 0.0 if _is_reversal(model, transition) else max(stay, 0.0)
    append_transition(log, transition)
    return not is_return
