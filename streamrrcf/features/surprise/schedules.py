"""Transitions that recur at a time of day, a time of week or a fixed period, and their absence."""

import math

from streamrrcf._typing import StructScalar
from streamrrcf.features.surprise.state import DAILY_EVENT_COUNT, TRANSITION_COUNT
from streamrrcf.jit.decorators import inlined

DAY = 86_400.0

# Why a transition is normal.
UNEXPLAINED, BY_SCHEDULE, BY_OPERATING_STATE, BY_RETURN, BY_CONTEXT, OFF_SCHEDULE = range(6)

_PERIODIC_OCCURRENCES = 4  # earlier ones, for a fixed period
_MIN_FIRST_STEP = 0.25
_MAX_CHANCE = 1e-6
_SIZE_TOLERANCE = 0.25  # for transitions to count as the same
_PEAK_TOLERANCE = 0.1  # for one to be no larger than another
_NEVER = 1e300
_VIOLATION_ROWS = 4
_ABSENCE = 2  # multiplies the sign of a transition that did not occur

# In a daily event's masks, bit n stands for n days before its next due time.
_LAST_TWO_DAYS, _LAST_FOUR_DAYS, _LAST_FIVE_DAYS, _LAST_SEVEN_DAYS = 0b110, 0x1E, 0x3E, 0xFE
_LAST_WEEK, _LAST_TWO_WEEKS = 1 << 7, 1 << 7 | 1 << 14
_LAST_THREE_WEEKS = _LAST_TWO_WEEKS | 1 << 21
_ALL_DAYS = 2**29 - 1


@inlined
def is_explained(explanation: StructScalar) -> bool:
    return bool(UNEXPLAINED < explanation.cause < OFF_SCHEDULE)


@inlined
def _count_bits(mask: int) -> int:
    count = 0
    while mask:
        mask, count = mask & (mask - 1), count + 1
    return count


@inlined
def _compute_time_tolerance(channel: StructScalar, period: float) -> float:
    return float(1.5 * channel.sampling.interval + 0.01 * min(period, DAY))


@inlined
def is_similar(first: StructScalar, second: StructScalar) -> bool:
    """Whether two transitions have the same direction, and about the same peak or size."""
    if first.sign != second.sign:
        return False
    first_size, second_size = abs(first.peak - first.start), abs(second.peak - second.start)
    tolerance = max(
        min(first.tolerance, second.tolerance), _SIZE_TOLERANCE * min(first_size, second_size)
    )
    return bool(min(abs(first.peak - second.peak), abs(first_size - second_size)) <= tolerance)


@inlined
def get_recent_transition(schedules: StructScalar, age: int) -> StructScalar:
    """Age 1 is the latest. An unused record has the sign 0."""
    return schedules.transitions[(schedules.transition_count - age) % TRANSITION_COUNT]


@inlined
def explain_by_example(cause: int, example: StructScalar, evidence: StructScalar) -> bool:
    """Widen the range that a beginning transition may cover to that of an earlier one.

    Return False if its first step is too small to be the beginning of one like that.
    """
    explanation, start, size = evidence.explanation, evidence.forecast, example.peak - example.start
    if abs(evidence.error) < _MIN_FIRST_STEP * example.first_step:
        return False
    tolerance = max(example.tolerance, _PEAK_TOLERANCE * abs(size))
    if explanation.cause != cause:
        explanation.low = explanation.high = start
        explanation.cause, explanation.duration, explanation.end = cause, 0, example.end
        explanation.tolerance = max(example.tolerance, _SIZE_TOLERANCE * abs(size))
    lowest, highest = (
        min(example.peak, example.end, start + size),
        max(example.peak, example.end, start + size),
    )
    explanation.low = min(explanation.low, min(lowest, start) - tolerance)
    explanation.high = max(explanation.high, max(highest, start) + tolerance)
    explanation.duration = max(explanation.duration, example.duration)
    return True


@inlined
def _is_periodic(channel: StructScalar, age: int, period: float, rank: int) -> bool:
    """Whether the transition of this age, the `rank`th latest in its direction, ends a series."""
    example, tolerance = (
        get_recent_transition(channel.schedules, age),
        _compute_time_tolerance(channel, period),
    )
    time, count, chance = example.time, 1, 1.0
    for other_age in range(age + 1, TRANSITION_COUNT + 1 if period >= 4 * tolerance else 0):
        other = get_recent_transition(channel.schedules, other_age)
        lateness = other.time - (time - period)
        if lateness < -tolerance:
            break
        if lateness <= tolerance and is_similar(example, other):
            time, count = other.time, count + 1
            chance *= (2 * abs(lateness) + channel.sampling.interval) * rank / period
    # Among many transitions at random times, some are evenly spaced by chance.
    return count >= _PERIODIC_OCCURRENCES and (rank == 1 or chance < _MAX_CHANCE)


@inlined
def _find_period(channel: StructScalar, sign: int, time: float, has_calendar: bool) -> int:
    """The age of the transition that is one fixed period before `time`, or 0."""
    candidate_count = 0
    for age in range(1, TRANSITION_COUNT + 1):
        example = get_recent_transition(channel.schedules, age)
        if example.sign == sign and candidate_count < 6:
            candidate_count, period = candidate_count + 1, time - example.time
            # Monday to Friday contains several spurious periods, and daily events cover it.
            if has_calendar and period > 0.9 * DAY and (period < 1.1 * DAY or candidate_count > 1):
                break
            if _is_periodic(channel, age, period, candidate_count):
                return age
    return 0


@inlined
def _is_due(channel: StructScalar, event: StructScalar, time: float) -> bool:
    phase = (time - event.transition.due_time + DAY / 2) % DAY - DAY / 2
    return bool(event.transition.sign and abs(phase) <= _compute_time_tolerance(channel, DAY))


@inlined
def _is_permitted(event: StructScalar) -> bool:
    occurred, observed = event.occurred_days, event.observed_days
    if (
        observed & ~occurred & _LAST_TWO_WEEKS == _LAST_TWO_WEEKS
        and not occurred & _LAST_THREE_WEEKS
    ):
        return False
    return (
        _count_bits(occurred & _LAST_THREE_WEEKS) >= 2
        or _count_bits(occurred & _LAST_FIVE_DAYS) >= 3
        or (occurred & _LAST_WEEK != 0 and _count_bits(occurred & _LAST_SEVEN_DAYS) >= 3)
    )


@inlined
def _is_required(event: StructScalar) -> bool:
    occurred, omitted = event.occurred_days, event.observed_days & ~event.occurred_days
    if _count_bits(occurred & _LAST_THREE_WEEKS) >= 2:
        return _count_bits(omitted & _LAST_THREE_WEEKS) <= 1
    return not omitted & _LAST_WEEK and occurred & _LAST_FOUR_DAYS == _LAST_FOUR_DAYS


@inlined
def explain_by_schedule(
    channel: StructScalar, stream: StructScalar, sign: int, time: float, evidence: StructScalar
) -> None:
    """Explain a transition that begins at `time`, if one in that direction is due."""
    schedules = channel.schedules
    for index in range(DAILY_EVENT_COUNT if stream.has_calendar else 0):
        event = schedules.daily_events[index]
        if event.transition.sign == sign and _is_due(channel, event, time) and _is_permitted(event):
            explain_by_example(BY_SCHEDULE, event.transition, evidence)
    age = _find_period(channel, sign, time, stream.has_calendar)
    if age:
        example = get_recent_transition(schedules, age)
        for other_age in range(age, TRANSITION_COUNT + 1):
            other = get_recent_transition(schedules, other_age)
            if other_age == age or (other.is_scheduled and is_similar(example, other)):
                explain_by_example(BY_SCHEDULE, other, evidence)


@inlined
def record_transition(
    channel: StructScalar, stream: StructScalar, transition: StructScalar
) -> None:
    schedules = channel.schedules
    transition.period, transition.due_time = 0.0, 0.0
    age = _find_period(channel, transition.sign, transition.time, stream.has_calendar)
    if age:
        example = get_recent_transition(schedules, age)
        if is_similar(example, transition):
            transition.period = transition.time - example.time
            transition.due_time = transition.time + transition.period
            schedules.next_due_time = min(schedules.next_due_time, transition.due_time)
    schedules.transitions[schedules.transition_count % TRANSITION_COUNT] = transition
    schedules.transition_count += 1
    if stream.has_calendar:
        _record_daily_event(channel, transition, transition.sign, transition.time)


@inlined
def _record_daily_event(
    channel: StructScalar, transition: StructScalar, sign: int, time: float
) -> bool:
    """Mark the event as having occurred today. Return whether that is as scheduled."""
    events, evicted_index, evicted_weight = channel.schedules.daily_events, 0, math.inf
    for index in range(DAILY_EVENT_COUNT):
        event = events[index]
        example = event.transition
        is_match = example.sign == sign and _is_due(channel, event, time)
        if is_match and (abs(sign) == _ABSENCE or is_similar(example, transition)):
            if not event.has_occurred and abs(time - example.due_time) < DAY / 2:
                _learn_occurrence(channel, event, transition, time)
            return _is_permitted(event)
        weight = (
            _count_bits(event.occurred_days)
            + event.has_occurred
            - (time - example.time) / (8 * DAY)
        )
        weight = weight if example.sign else -math.inf
        if weight < evicted_weight:
            evicted_index, evicted_weight = index, weight
    event = events[evicted_index]
    event.transition = transition
    event.transition.sign, event.transition.time, event.transition.due_time = sign, time, time
    event.occurred_days, event.observed_days, event.has_occurred = 0, 0, 1
    channel.schedules.next_due_time = min(channel.schedules.next_due_time, time)
    return False


@inlined
def _learn_occurrence(
    channel: StructScalar, event: StructScalar, transition: StructScalar, time: float
) -> None:
    example, rate = event.transition, 1 / min(_count_bits(event.occurred_days) + 1, 8)
    # With few samples a day, the tolerance is wide enough for a match by chance.
    max_lateness = _compute_time_tolerance(channel, DAY) - 0.75 * channel.sampling.interval
    channel.schedules.missed_count += 0.5 * (abs(time - example.due_time) > max_lateness)
    example.due_time += rate * (time - example.due_time)
    example.start += rate * (transition.start - example.start)
    excess = transition.peak - example.peak
    example.peak += (1.0 if excess * example.sign > 0 else rate / 2) * excess
    event.has_occurred, example.time, example.end = 1, time, transition.end
    example.tolerance = transition.tolerance
    example.first_step = min(example.first_step, transition.first_step)
    example.duration = max(example.duration - 1, transition.duration)


@inlined
def report_violation(schedules: StructScalar, expected_level: float) -> None:
    schedules.expected_level, schedules.violation_rows_left = expected_level, _VIOLATION_ROWS


@inlined
def is_significant(channel: StructScalar, transition: StructScalar) -> bool:
    """Whether a transition stands out from the noise, and from the usual range of the level."""
    size, home = (
        abs(transition.peak - transition.start),
        channel.tracker.states[channel.tracker.home],
    )
    return bool(size > 2 * transition.tolerance and 4 * size**2 > home.variance)


@inlined
def is_punctual(schedules: StructScalar) -> bool:
    """Whether due transitions have occurred reliably, and not as if by chance."""
    return bool(schedules.kept_count >= 2 and schedules.missed_count <= 0.12 * schedules.kept_count)


@inlined
def _check_occurrence(
    channel: StructScalar, example: StructScalar, has_occurred: bool, reading: float
) -> bool:
    """Count a required transition as kept or missed. Return whether its absence is evidence."""
    schedules, size = channel.schedules, abs(example.peak - example.start)
    remaining = (example.peak - reading) * example.sign
    if not has_occurred and (
        remaining < max(size / 2, 1.5 * example.tolerance) or not is_significant(channel, example)
    ):
        return False
    is_reliable = is_punctual(schedules)
    schedules.kept_count = 0.98 * schedules.kept_count + has_occurred
    schedules.missed_count = 0.98 * schedules.missed_count + (not has_occurred)
    return bool(is_reliable and not has_occurred)


@inlined
def update_schedules(
    channel: StructScalar, stream: StructScalar, time: float, reading: float
) -> None:
    """Close the due times that have passed, and report a required transition that is absent."""
    schedules = channel.schedules
    if time <= schedules.next_due_time:
        return
    schedules.next_due_time = _NEVER
    elapsed = time - channel.sampling.last_time
    for index in range(TRANSITION_COUNT):
        example = schedules.transitions[index]
        tolerance = _compute_time_tolerance(channel, example.period)
        if example.period and time <= example.due_time + tolerance:
            schedules.next_due_time = min(schedules.next_due_time, example.due_time + tolerance)
        elif example.period:
            is_observed = elapsed < 2 * tolerance and example.period > 8 * tolerance
            has_occurred = False
            for other in schedules.transitions:
                has_occurred |= (
                    other.sign == example.sign and abs(other.time - example.due_time) <= tolerance
                )
            example.period = 0.0
            # A cycle that pauses at the same time every day is itself on a schedule.
            if is_observed and not has_occurred and stream.has_calendar:
                is_observed = not _record_daily_event(
                    channel, example, _ABSENCE * example.sign, time
                )
            if is_observed and _check_occurrence(channel, example, has_occurred, reading):
                report_violation(schedules, example.peak)
    tolerance = _compute_time_tolerance(channel, DAY)
    for index in range(DAILY_EVENT_COUNT if stream.has_calendar else 0):
        event = schedules.daily_events[index]
        example = event.transition
        if example.sign and time > example.due_time + tolerance:
            is_observed = elapsed < 2 * tolerance or event.has_occurred
            is_required = _is_required(event)
            # Likely events count toward punctuality, so that it is known before one is required.
            is_likely = event.occurred_days & _LAST_TWO_DAYS == _LAST_TWO_DAYS
            is_likely &= not event.observed_days & ~event.occurred_days & _LAST_WEEK
            if is_observed and abs(example.sign) == 1 and (is_required or is_likely):
                is_absent = _check_occurrence(channel, example, event.has_occurred, reading)
                if is_absent and is_required:
                    report_violation(schedules, example.peak)
            day_count = math.ceil(min((time - tolerance - example.due_time) / DAY, 1e9))
            shift = min(day_count, 30)
            event.occurred_days = (event.occurred_days | event.has_occurred) << shift & _ALL_DAYS
            event.observed_days = (event.observed_days | is_observed) << shift & _ALL_DAYS
            event.has_occurred, example.due_time = 0, example.due_time + day_count * DAY
            example.sign *= event.occurred_days != 0
        if example.sign:
            schedules.next_due_time = min(schedules.next_due_time, example.due_time + tolerance)
