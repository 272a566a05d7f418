"""A channel's earlier transitions, and the readings that a transition like them may cover."""

import math

from streamrrcf._typing import StructScalar
from streamrrcf.features.surprise.parameters import MIN_SCALE, SETTLING_COUNT, STEP_RATIO
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record

LOG_LENGTH = 64
ABSENCE = 2  # multiplies the sign of a scheduled transition that did not occur
_JUMP_COUNT_RATIO = 4

TRANSITION = Record(
    sign=Int(-ABSENCE, ABSENCE),  # 0 in an unused record
    time=Float(),
    origin=Float(),
    first_step=Float(0),
    peak=Float(),
    end=Float(),
    duration=Int(),
    jump_count=Int(),  # of the channels that jumped at its onset
    is_lasting=Flag(),  # whether it ended at another level
    stay=Float(0),  # the time until the next lasting transition
    is_scheduled=Flag(),
    period=Float(0),  # after which it is due again, or 0
)
TRANSITION_LOG = Record(
    start_time=Float(),  # since which it has every large transition
    latest_index=Int(0, LOG_LENGTH - 1),  # of the latest lasting transition
    next_due_time=Float(),
    entries=TRANSITION[LOG_LENGTH],  # in no order
)
# The readings and the duration within which a transition is normal. A duration of 0 is none.
ENVELOPE = Record(low=Float(), high=Float(), duration=Int())


@inlined
def is_similar(precedent: StructScalar, transition: StructScalar) -> bool:
    """A move that many channels made together is no precedent for the same move of one."""
    ratio = precedent.first_step / transition.first_step
    has_company = precedent.jump_count <= _JUMP_COUNT_RATIO * transition.jump_count
    is_same_sign = precedent.sign == transition.sign
    return bool(is_same_sign and has_company and 1 / STEP_RATIO < ratio < STEP_RATIO)


@inlined
def widen_envelope(envelope: StructScalar, precedent: StructScalar, origin: float) -> None:
    """Cover the precedent's readings, both as they were and relative to the present origin."""
    offset = origin - precedent.origin
    low, high = min(precedent.peak, precedent.end), max(precedent.peak, precedent.end)
    envelope.low = min(envelope.low, low + min(offset, 0.0))
    envelope.high = max(envelope.high, high + max(offset, 0.0))
    envelope.duration = max(envelope.duration, 2 * (precedent.duration + SETTLING_COUNT))


@inlined
def append_transition(log: StructScalar, transition: StructScalar) -> None:
    """Replace the entry with the least size per age, so that large rare ones are kept."""
    evicted, min_weight, latest = 0, math.inf, log.entries[log.latest_index]
    for index in range(LOG_LENGTH):
        entry = log.entries[index]
        weight = abs(entry.peak - entry.origin) / (abs(transition.time - entry.time) + MIN_SCALE)
        if weight < min_weight and not (index == log.latest_index and latest.is_lasting):
            evicted, min_weight = index, weight
    if 2 * log.entries[evicted].first_step > transition.first_step:
        log.start_time = max(log.start_time, log.entries[evicted].time)
    if transition.is_lasting:
        latest.stay, log.latest_index = max(transition.time - latest.time, 0.0), evicted
    log.entries[evicted] = transition
    if transition.period:
        log.next_due_time = min(log.next_due_time, transition.time + transition.period)
