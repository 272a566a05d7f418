"""The first pass over a sample: each channel's forecast, and whether a jump from it is expected."""

import math

from streamrrcf._typing import StructScalar
from streamrrcf.features.moments import MAX_VALUE
from streamrrcf.features.surprise.conditioning import standardize
from streamrrcf.features.surprise.models.sampling import (
    compute_min_noise,
    compute_step,
    count_equal_readings,
)
from streamrrcf.features.surprise.models.transitions import MAX_DURATION, predict_transition
from streamrrcf.features.surprise.models.trend import predict_trend
from streamrrcf.features.surprise.parameters import (
    BINS_PER_STD,
    GAP_STEPS,
    INIT_SAMPLE_COUNT,
    SETTLING_COUNT,
    SHORT_HORIZON,
    Z_INLIER,
    Z_LIMIT,
)
from streamrrcf.features.surprise.state import get_bin, get_neighbor, set_condition
from streamrrcf.features.surprise.table import BY_LEVEL, INDEX, LEVEL_BIN_COUNT
from streamrrcf.jit.decorators import inlined

_RARE_CHANGE_RATE, _SET_POINT_CHANGE_RATE = 0.02, 0.15


@inlined
def compute_forecast(channel: StructScalar, time: float, evidence: StructScalar) -> None:
    sampling, levels, transitions = channel.sampling, channel.levels, channel.transitions
    reading = evidence.reading
    evidence.step = compute_step(sampling, time)
    evidence.min_noise = min_noise = compute_min_noise(sampling, reading)
    evidence.spread = max(channel.bins[levels.state].scale, channel.noise, min_noise)
    width = max(levels.baseline.scale, Z_INLIER * channel.noise, min_noise) / BINS_PER_STD
    position = LEVEL_BIN_COUNT / 2 + (levels.level - levels.baseline.center) / width
    set_condition(evidence, BY_LEVEL, position)
    # A level that only a fault has reached is no condition: the fault would set its own scale.
    is_new_level = get_bin(channel, evidence, INDEX.local_innovation).count < INIT_SAMPLE_COUNT
    if (
        is_new_level
        and 0 < channel.anomalous_count < SHORT_HORIZON / 2
        and not transitions.is_active
    ):
        set_condition(evidence, BY_LEVEL, LEVEL_BIN_COUNT / 2)

    forecast, evidence.change, inflation = predict_trend(channel.trend, evidence.step)
    if count_equal_readings(sampling, reading) >= SETTLING_COUNT:
        forecast = reading
    noise = _compute_local_noise(channel, evidence)
    if inflation == math.inf:
        inflation = max(2 * evidence.spread / noise, 1.0)
    evidence.is_return = False
    if transitions.is_active:
        extrapolation = transitions.extrapolation + evidence.change
        radius = Z_INLIER * max(noise, channel.noise) * inflation
        if abs(reading - extrapolation) < min(radius, abs(forecast - extrapolation) / 2):
            evidence.is_return, forecast = True, extrapolation
    radius = (Z_INLIER if transitions.is_active else Z_LIMIT) * noise * inflation
    evidence.is_jump = not evidence.is_return and abs(reading - forecast) > radius
    evidence.is_onset = evidence.is_jump and not transitions.is_active
    evidence.forecast, evidence.inflation = forecast, inflation
    evidence.sigma = max(noise, min_noise) * inflation


@inlined
def _compute_local_noise(channel: StructScalar, evidence: StructScalar) -> float:
    """The scale of the forecast error at the present level."""
    sampling, feature = channel.sampling, INDEX.local_innovation
    # One step of a quantized channel is a jump if it is rare, but never an anomaly by its size.
    is_rare = sampling.change_count < _RARE_CHANGE_RATE * sampling.count
    min_noise = evidence.min_noise / (3 if is_rare else 1)
    bin_, neighbor = get_bin(channel, evidence, feature), get_neighbor(channel, evidence, feature)
    noise = standardize(bin_, neighbor, 1.0, min_noise, channel.noise)[1]
    return noise if noise < math.inf else float(2 * max(channel.noise, min_noise))


@inlined
def is_context_jump(channel: StructScalar, evidence: StructScalar) -> bool:
    """Any change of a context channel that mostly rests, such as a set point, is a jump."""
    sampling = channel.sampling
    is_resting = sampling.change_count < _SET_POINT_CHANGE_RATE * sampling.count
    return bool(evidence.is_jump or (is_resting and evidence.reading != sampling.last_value))


@inlined
def judge_transition(
    channel: StructScalar,
    stream: StructScalar,
    time: float,
    jump_count: int,
    has_context_jump: bool,
    evidence: StructScalar,
) -> None:
    """Set `is_expected`. After a gap or a jump of a context channel, any transition is."""
    transitions, envelope, reading = channel.transitions, evidence.envelope, evidence.reading
    duration = transitions.current.duration
    if evidence.is_onset:
        transition, error, duration = evidence.transition, reading - evidence.forecast, 0
        transition.sign, transition.first_step = 1 if error > 0 else -1, abs(error)
        transition.time, transition.origin, transition.peak = time, evidence.forecast, reading
        transition.duration, transition.stay, transition.jump_count = 0, 0.0, jump_count
        interval = channel.sampling.interval
        predict_transition(
            transitions, transition, envelope, evidence.sigma, interval, stream.has_calendar
        )
    elif transitions.is_active:
        evidence.envelope = transitions.envelope
    else:
        return
    if evidence.is_jump and (has_context_jump or evidence.step > GAP_STEPS):
        envelope.low, envelope.high, envelope.duration = -MAX_VALUE, MAX_VALUE, MAX_DURATION
    is_within = envelope.low <= reading <= envelope.high
    evidence.is_expected = is_within and duration < envelope.duration
    envelope.duration *= evidence.is_expected
