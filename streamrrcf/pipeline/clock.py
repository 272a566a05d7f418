"""The stream's clock: from the given times to one that never decreases.

`time` is the given time plus `shift`, which holds the UTC offset and any clock resets, so that it
is the local wall-clock time where possible. docs/streaming.md states the rules.

A clock array has two records: the committed state, and that state advanced by the next sample.
"""

from streamrrcf._typing import StructArray, StructScalar
from streamrrcf.core.times import MAX_SECONDS, NO_TIME, is_valid_time
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record
from streamrrcf.persistence.state_reader import State, StateReader

COMMITTED, NEXT = 0, 1

_DAY = 86_400.0
_JUMP_INTERVALS = 100  # a longer step that also doubles the longest one needs confirmation
_MAX_PROVISIONAL_GAP = 90 * _DAY  # or twice the stream's age; a longer one must be confirmed
_MAX_GAP = 3660 * _DAY  # a longer confirmed jump is a clock reset
_MAX_SLEW = 2 * 3600.0  # after a smaller reset, `time` converges to the wall clock again
_FORWARD_CONFIRMATIONS, _BACKWARD_CONFIRMATIONS = 2, 3
_INTERVAL_RATE = 1 / 16
_MAX_STEP_INTERVALS = 10

_MAX_TIME = 1e6 * MAX_SECONDS
_TIME = Float(-_MAX_TIME, _MAX_TIME)
CLOCK = Record(
    sample_count=Int(),
    time=_TIME,
    origin=_TIME,  # `time` at the first sample
    interval=Float(0, _MAX_TIME),  # the mean positive step, or 0
    longest_step=_TIME,
    has_time=Flag(),
    accepted_seconds=_TIME,  # the latest given time that was accepted
    accepted_count=Int(),  # `sample_count` then
    utc_offset=_TIME,
    shift=_TIME,
    target_shift=_TIME,
    pre_reset_shift=_TIME,
    candidate_seconds=_TIME,  # the latest time of a jump that is not yet confirmed
    candidate_count=Int(),
    # The latest sample:
    seconds=_TIME,
    zone=Float(initial=NO_TIME),
    sample_time=_TIME,  # ahead of `time` if the sample is provisional
    elapsed=_TIME,  # `sample_time` - `origin`
    step=_TIME,  # the increase of `time`, clipped so that a gap counts little
    is_provisional=Flag(),  # the first sample after an unconfirmed gap
    is_pending=Flag(),  # the same, if the gap is too long to be scored before that
    is_first_time=Flag(),
)


def create_clock() -> StructArray:
    return CLOCK.create(2)


def load_clock(reader: StateReader) -> StructArray:
    clock = CLOCK.load(reader, "clock")
    now = clock[COMMITTED]
    is_consistent = now["accepted_count"] <= now["sample_count"]
    reader.require(is_consistent, "clock.accepted_count", "exceeds sample_count")
    reader.require(is_valid_time(now["seconds"], now["zone"]), "clock.seconds", "is not a time")
    return clock.repeat(2)


def get_clock_state(clock: StructArray) -> State:
    return CLOCK.get_state(clock[COMMITTED:NEXT])


def extrapolate_clock(clock: StructArray, seconds: float, zone: float) -> StructScalar | None:
    """Return the committed record as it would read at a later time with no sample, or None."""
    now = clock.copy()[COMMITTED]
    elapsed = seconds + now["shift"] - now["origin"]
    if not now["has_time"] or elapsed <= now["elapsed"]:
        return None
    now["seconds"], now["elapsed"] = seconds, elapsed
    if now["zone"] == NO_TIME:  # otherwise the incident's times keep the form of the stream's
        now["zone"] = zone
    return now


@inlined
def compute_clock(clock: StructArray, seconds: float, zone: float) -> None:
    """Advance the NEXT record from the COMMITTED one."""
    clock[NEXT] = clock[COMMITTED]
    now = clock[NEXT]
    previous_time, is_first = now.time, now.sample_count == 0
    now.sample_count += 1
    now.seconds, now.zone = 0.0 if zone == NO_TIME else seconds, zone
    now.is_provisional = now.is_pending = now.is_first_time = 0
    utc_offset = zone if zone < NO_TIME else 0.0
    if zone != NO_TIME and now.has_time:
        _apply_time(now, seconds, utc_offset)
    else:
        now.time += 0.0 if is_first else now.interval if now.interval else 1.0
        if zone != NO_TIME:
            time = seconds + utc_offset if is_first else max(seconds + utc_offset, now.time)
            now.origin += time - now.time
            now.time = previous_time = time
            now.shift = now.target_shift = now.pre_reset_shift = time - seconds
            now.accepted_seconds, now.accepted_count = seconds, now.sample_count
            now.utc_offset = utc_offset
            now.has_time = now.is_first_time = 1
    if not now.is_provisional:
        now.sample_time = now.time
    now.elapsed = now.sample_time - now.origin
    now.step = min(now.time - previous_time, _MAX_STEP_INTERVALS * (now.interval or 1.0))


@inlined
def _apply_time(now: StructScalar, seconds: float, utc_offset: float) -> None:
    delta, extrapolated = seconds - now.accepted_seconds, now.time + now.interval
    max_step = max(_JUMP_INTERVALS * now.interval, 2 * now.longest_step)
    max_step = max_step if now.interval else _MAX_PROVISIONAL_GAP
    # A forward jump that undoes a reset is not a gap.
    is_restored = now.pre_reset_shift < now.shift and delta > 4 * now.interval
    is_restored &= seconds + now.pre_reset_shift > now.time - delta / 4
    shift = max(now.pre_reset_shift, extrapolated - seconds) if is_restored else now.shift

    if not 0 <= delta <= max_step:
        candidate_step = seconds - now.candidate_seconds
        max_step = max(max_step, 2 * (now.candidate_seconds - now.accepted_seconds))
        is_new = not (now.candidate_count and 0 <= candidate_step <= max_step)
        now.candidate_count = 1 if is_new else now.candidate_count + (candidate_step > 0)
        now.candidate_seconds = seconds
        if now.candidate_count < (_FORWARD_CONFIRMATIONS if delta > 0 else _BACKWARD_CONFIRMATIONS):
            now.time = extrapolated
            if 0 < delta <= max(_MAX_PROVISIONAL_GAP, min(2 * now.elapsed, _MAX_GAP)):
                now.is_provisional, now.sample_time = 1, max(seconds + shift, extrapolated)
            else:
                now.is_pending = is_new and 0 < delta <= _MAX_GAP
            return

    if is_restored:
        now.target_shift = now.pre_reset_shift
    elif not 0 <= delta <= _MAX_GAP:
        shift, now.pre_reset_shift = extrapolated - seconds, now.target_shift
        if abs(shift - now.target_shift) > _MAX_SLEW:
            now.target_shift = shift
    elif delta > 0:
        step = delta / (now.sample_count - now.accepted_count)
        if now.interval:
            now.interval += _INTERVAL_RATE * (min(step, 4 * now.interval) - now.interval)
        else:
            now.interval = step
        now.longest_step = max(now.longest_step, min(delta, _MAX_PROVISIONAL_GAP / 2))
        # A change of UTC offset is slewed, so that it is neither a gap nor a backward step.
        now.target_shift += utc_offset - now.utc_offset
        now.pre_reset_shift += utc_offset - now.utc_offset
        now.utc_offset = utc_offset
        shift += min(max(now.target_shift - shift, -delta / 2), delta / 2)
    now.shift, now.time = shift, max(now.time, seconds + shift)
    now.accepted_seconds, now.accepted_count, now.candidate_count = seconds, now.sample_count, 0
