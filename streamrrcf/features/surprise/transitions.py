"""Transitions: runs of jumps, from the first one until the channel settles or returns.

During a transition the forecasters only extrapolate, and an offset follows the readings.
"""

from streamrrcf._typing import StructScalar
from streamrrcf.features.surprise.forecast import (
    compute_forecast,
    shift_forecaster,
    update_forecaster,
)
from streamrrcf.features.surprise.operating_states import (
    compute_level_std,
    compute_noise,
    create_state,
    enter_state,
    find_state,
    is_recurring_state,
    make_current_state_home,
)
from streamrrcf.features.surprise.schedules import (
    BY_CONTEXT,
    BY_OPERATING_STATE,
    BY_RETURN,
    BY_SCHEDULE,
    OFF_SCHEDULE,
    UNEXPLAINED,
    explain_by_example,
    explain_by_schedule,
    get_recent_transition,
    is_explained,
    is_punctual,
    is_significant,
    record_transition,
)
from streamrrcf.features.surprise.state import TRANSITION_COUNT
from streamrrcf.features.surprise.table import INNOVATION, Z_LIMIT
from streamrrcf.jit.decorators import inlined

MAX_CONTEXT_DELAY = 4  # samples from a jump in a context channel to one that it explains

_SETTLING_COUNT = 4
_MAX_DURATION = 64
_MIN_EXAMPLE_COUNT = 3


@inlined
def compute_innovation(channel: StructScalar, evidence: StructScalar) -> None:
    """The forecast error, and whether it is a jump or a return from one."""
    tracker, reading = channel.tracker, evidence.reading
    # One step of a quantized channel is a jump if it is rare, but never an anomaly by its size.
    jump_floor = evidence.min_noise * (0.3 if channel.sampling.change_rate < 0.02 else 1.0)
    noise = compute_noise(tracker.states[tracker.current], jump_floor)
    forecast, evidence.inflation = compute_forecast(
        channel.forecaster, evidence.step, evidence.level_std / noise
    )
    error, evidence.is_return = reading - forecast, False
    if tracker.is_in_transition:
        radius = min(Z_LIMIT * noise * evidence.inflation, abs(error - tracker.offset))
        evidence.is_return = abs(error) < radius and abs(error) < abs(tracker.offset) / 2
        if not evidence.is_return:
            error, noise = error - tracker.offset, max(1.3 * noise, tracker.transition_noise)
    evidence.forecast, evidence.error, evidence.noise = forecast, error, noise
    evidence.is_jump = abs(error) > Z_LIMIT * noise * evidence.inflation
    evidence.sigma = max(noise, evidence.min_noise) * evidence.inflation
    evidence.statistic[INNOVATION], evidence.difference[INNOVATION] = error / evidence.sigma, error
    evidence.min_limit[INNOVATION] = Z_LIMIT
    evidence.expected[INNOVATION] = reading - error


@inlined
def is_context_jump(channel: StructScalar, evidence: StructScalar) -> bool:
    """Any change of a context channel that mostly rests, such as a set point, is a jump."""
    has_changed = evidence.reading != channel.sampling.last_value
    is_step = has_changed and channel.sampling.change_rate < 0.2
    return bool(channel.is_context and (evidence.is_jump or is_step))


@inlined
def compute_explanation(
    channel: StructScalar,
    stream: StructScalar,
    time: float,
    has_context_jump: bool,
    evidence: StructScalar,
) -> None:
    """Why the transition that this reading begins or continues is normal, if it is."""
    tracker, explanation, reading = channel.tracker, evidence.explanation, evidence.reading
    explanation.cause = UNEXPLAINED
    if tracker.is_in_transition:
        evidence.explanation = tracker.explanation
        if (
            explanation.cause == OFF_SCHEDULE and evidence.is_return
        ) or tracker.transition.duration > 2 * explanation.duration + 2 * _SETTLING_COUNT:
            explanation.cause = UNEXPLAINED
    elif evidence.is_jump:
        sign = 1 if evidence.error > 0 else -1
        explain_by_schedule(channel, stream, sign, time, evidence)
        if not _is_within(explanation, reading):
            if _is_bound_to_schedule(channel, sign, evidence):
                explanation.cause, explanation.duration = OFF_SCHEDULE, 0
                explanation.low, explanation.high = -1e71, 1e71
            else:
                _explain_by_operating_state(channel, sign, evidence)
    if not _is_within(explanation, reading):
        explanation.cause = UNEXPLAINED
    if evidence.is_jump and (explanation.cause == UNEXPLAINED or explanation.cause == OFF_SCHEDULE):
        _explain_by_return(channel, explanation.cause, evidence)
    if evidence.is_jump and has_context_jump:
        explanation.cause, explanation.duration = BY_CONTEXT, _MAX_DURATION
        explanation.low, explanation.high, explanation.tolerance = -1e71, 1e71, 1e71


@inlined
def _is_within(explanation: StructScalar, reading: float) -> bool:
    return bool(explanation.cause != UNEXPLAINED and explanation.low <= reading <= explanation.high)


@inlined
def _explain_by_operating_state(channel: StructScalar, sign: int, evidence: StructScalar) -> None:
    """Several earlier transitions led from here to a state that holds much of the time."""
    tracker, explanation = channel.tracker, evidence.explanation
    example_count, explanation.cause = 0, UNEXPLAINED
    for age in range(1, TRANSITION_COUNT + 1):
        example = get_recent_transition(channel.schedules, age)
        if example.sign == sign and example_count < 8:
            size = example.end - example.start
            target = find_state(tracker, example.end, size, evidence.min_noise / 4)
            origin = find_state(tracker, example.start, size, evidence.min_noise / 4)
            if (
                target != origin
                and origin == tracker.current
                and is_recurring_state(tracker, target)
            ):
                explain_by_example(BY_OPERATING_STATE, example, evidence)
                example_count += 1
    if example_count < _MIN_EXAMPLE_COUNT:
        explanation.cause = UNEXPLAINED


@inlined
def _is_bound_to_schedule(channel: StructScalar, sign: int, evidence: StructScalar) -> bool:
    """Whether the latest transitions like this one were on a schedule."""
    example_count = scheduled_count = 0
    for age in range(1, TRANSITION_COUNT + 1):
        example = get_recent_transition(channel.schedules, age)
        size = abs(example.peak - example.start)
        is_comparable = (
            size < 2 * abs(evidence.error) * max(example.duration - _SETTLING_COUNT, 1)
            and abs(evidence.error) < 2 * size
        )
        if (
            example.sign == sign
            and is_comparable
            and is_significant(channel, example)
            and example_count < 4
        ):
            example_count, scheduled_count = (
                example_count + 1,
                scheduled_count + example.is_scheduled,
            )
    return (
        scheduled_count >= _MIN_EXAMPLE_COUNT
        and is_punctual(channel.schedules)
        and abs(evidence.error) > 1.5 * Z_LIMIT * evidence.noise
    )


@inlined
def _explain_by_return(channel: StructScalar, cause: int, evidence: StructScalar) -> None:
    """The channel heads for its home state, or for the one that it was in before."""
    tracker = channel.tracker
    target = tracker.states[tracker.home]
    if tracker.current == tracker.home:
        previous = tracker.states[tracker.previous_home]
        is_established = previous.occupancy > max(0.5 * target.occupancy, 256)
        is_permitted = tracker.is_home_accepted or cause != OFF_SCHEDULE
        if tracker.previous_home == tracker.home or not (is_established and is_permitted):
            return
        target = previous
    start, explanation = evidence.reading - evidence.error, evidence.explanation
    radius = Z_LIMIT * compute_level_std(target, evidence.min_noise)
    low, high = min(start, target.mean - radius), max(start, target.mean + radius)
    is_approaching = (
        abs(target.mean - start) > radius and (target.mean - start) * evidence.error > 0
    )
    is_approaching &= abs(evidence.error) > 2 * abs(target.mean - start) / _MAX_DURATION
    if is_approaching and not tracker.is_in_transition and tracker.current == tracker.home:
        is_approaching = abs(evidence.error) > _find_first_step(channel, target.mean, radius) / 3
    if low <= evidence.reading <= high and is_approaching:
        explanation.cause, explanation.duration, explanation.end = (
            BY_RETURN,
            _MAX_DURATION,
            target.mean,
        )
        explanation.low, explanation.high, explanation.tolerance = low, high, radius


@inlined
def _find_first_step(channel: StructScalar, end: float, tolerance: float) -> float:
    """The first step of the latest transition from another level to `end`, or 0 if none."""
    for age in range(1, TRANSITION_COUNT + 1):
        example = get_recent_transition(channel.schedules, age)
        if abs(example.end - end) < tolerance < abs(example.start - end):
            return float(example.first_step)
    return 0.0


@inlined
def update_transition(
    channel: StructScalar, stream: StructScalar, time: float, evidence: StructScalar
) -> None:
    tracker, transition, reading = channel.tracker, channel.tracker.transition, evidence.reading
    if evidence.is_jump and not tracker.is_in_transition:
        tracker.is_in_transition, tracker.offset, tracker.transition_noise = True, 0.0, 0.0
        transition.time, transition.start, transition.peak = time, evidence.forecast, reading
        transition.sign, transition.duration = 1 if evidence.error > 0 else -1, 0
        transition.first_step = abs(evidence.error)
        transition.is_scheduled = evidence.explanation.cause == BY_SCHEDULE
    weight = 1.0
    if tracker.is_in_transition:
        tracker.explanation = evidence.explanation
        if evidence.is_return:
            tracker.offset = 0.0
        else:
            _follow_transition(tracker, evidence)
            weight = 0.0
    noise = max(evidence.noise, evidence.min_noise)
    update_forecaster(
        channel.forecaster, reading, evidence.step, noise, channel.sampling.count, weight
    )
    if tracker.is_in_transition and (
        evidence.is_return
        or tracker.settled_count >= _SETTLING_COUNT
        or transition.duration >= _MAX_DURATION
    ):
        _finish_transition(channel, stream, evidence)


@inlined
def _follow_transition(tracker: StructScalar, evidence: StructScalar) -> None:
    transition, reading = tracker.transition, evidence.reading
    transition.duration += 1
    if (reading - transition.peak) * transition.sign > 0:
        transition.peak = reading
    if transition.duration > 2:  # the new state may be noisier than the old one
        change = abs(evidence.error - tracker.last_error) / 4
        tracker.transition_noise += (
            (change - tracker.transition_noise) / 4 if change > tracker.transition_noise else 0.0
        )
    tracker.last_error = evidence.error if transition.duration > 1 else 0.0
    tracker.settled_count = 0 if evidence.is_jump else tracker.settled_count + 1
    tracker.offset += evidence.error / min(tracker.settled_count + 1, 3)
    if evidence.is_jump:
        index = find_state(tracker, reading, reading - transition.start, evidence.min_noise / 4)
        if index >= 0:
            tracker.transition_noise = max(tracker.transition_noise, tracker.states[index].noise)


@inlined
def _finish_transition(channel: StructScalar, stream: StructScalar, evidence: StructScalar) -> None:
    tracker, transition, explanation = (
        channel.tracker,
        channel.tracker.transition,
        evidence.explanation,
    )
    transition.end = evidence.forecast + tracker.offset
    if not evidence.is_return:
        shift_forecaster(channel.forecaster, tracker.offset)
        index = find_state(tracker, transition.end, tracker.offset, evidence.min_noise / 4)
        if index < 0:
            noise = max(tracker.states[tracker.current].noise, 2 * tracker.transition_noise)
            index = create_state(tracker, transition.end, noise)
        enter_state(tracker, index)
    cause, state = explanation.cause, tracker.states[tracker.current]
    transition.tolerance = Z_LIMIT * compute_noise(state, evidence.min_noise / 4)
    is_as_explained = abs(transition.end - explanation.end) <= explanation.tolerance
    if cause == BY_OPERATING_STATE:
        is_as_explained = is_recurring_state(tracker, tracker.current)
    if is_explained(explanation) and is_as_explained:
        make_current_state_home(tracker, False)
    channel.schedules.missed_count += cause == OFF_SCHEDULE
    record_transition(channel, stream, transition)
    tracker.is_in_transition, tracker.offset = False, 0.0
