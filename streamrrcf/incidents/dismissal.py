"""Dismissal: an excursion that matches a dismissed episode does not count toward the score."""

from typing import NamedTuple

from streamrrcf._typing import StructArray, StructScalar
from streamrrcf.core.observations import (
    CORRELATION,
    FLATLINE,
    KIND_COUNT,
    PATTERN,
    SILENCE,
    SPIKE,
    VARIANCE,
)
from streamrrcf.incidents.records import (
    DISMISSED,
    EPISODE,
    OPEN,
    Tracker,
    is_large,
)
from streamrrcf.jit.decorators import inlined

MAX_DISMISSALS = 32  # per channel; the oldest is dropped

_SIZE_FACTOR, _SIZE_SIGMAS = 1.25, 3.0  # the tolerance in size
_DURATION_FACTOR, _DURATION_SAMPLES = 2.0, 2.0
_MIN_DEVIATION, _EXCURSION_DEVIATION, _NEW_SHAPE_DEVIATION = 0.5, 1.0, 1.5
_EXCURSION_GAP = 8  # normal samples that end an excursion
_MAX_TAIL_LENGTH = 64.0  # samples for which the features may go on deviating after it
_SUPPRESSION_LENGTH = 32  # the same for the correlation features of other channels
_MATCHED, _INDUCED = 1, 2  # the bits of `is_dismissed`
_UNLIMITED = 1e18


def add_dismissal(tracker: Tracker, index: int, episode: StructScalar) -> Tracker:
    """Return the tracker with `episode` dismissed on a channel. It writes to `tracker.channels`."""
    channels, previous = tracker.channels, tracker.dismissals
    if episode["kind"] == SILENCE:
        channels["dismissed_gap"][index] = max(
            channels["dismissed_gap"][index], episode["duration"]
        )
        return tracker
    retained = previous[index][previous[index]["status"] == DISMISSED][: MAX_DISMISSALS - 1]
    dismissals = EPISODE.create((len(channels), max(previous.shape[1], len(retained) + 1)))
    dismissals[:, : previous.shape[1]] = previous
    dismissals[index, 0], dismissals[index, 1 : len(retained) + 1] = episode, retained
    dismissals["status"][index, 0] = DISMISSED
    if episode["status"] == OPEN:  # the excursion goes on, for a time that is not known
        if episode["kind"] != SPIKE:
            dismissals["duration"][index, 0] = dismissals["large_count"][index, 0] = _UNLIMITED
        channels["excursion_length"][index] = episode["duration"]
        channels["excursion_large_count"][index] = episode["large_count"]
        channels["excursion_peak"][index] = max(episode["max_rise"], episode["max_fall"])
        channels["excursion_end"][index] = episode["end"]
        channels["is_excursion_above"][index] = episode["is_above"]
    return tracker._replace(dismissals=dismissals)


class _Excursion(NamedTuple):
    length: int
    large_count: int
    peak: float
    is_above: int


@inlined
def _extend_excursion(
    channel: StructScalar, observation: StructScalar, now: StructScalar
) -> _Excursion:
    """Return the channel's excursion as it would be with the next sample."""
    peak = abs(observation.value - observation.expected)
    if (
        not channel.excursion_length
        or now.sample_count - 1 - channel.excursion_end > _EXCURSION_GAP
    ):
        return _Excursion(1, int(is_large(observation, peak)), peak, observation.is_above)
    peak = max(peak, channel.excursion_peak)
    large_count = channel.excursion_large_count + is_large(observation, peak)
    return _Excursion(channel.excursion_length + 1, large_count, peak, channel.is_excursion_above)


@inlined
def _is_match(dismissal: StructScalar, observation: StructScalar, excursion: _Excursion) -> bool:
    kind, difference = dismissal.kind, observation.value - observation.expected
    size = dismissal.max_rise if difference > 0 else dismissal.max_fall
    has_direction = kind != VARIANCE and kind != FLATLINE and kind != PATTERN
    size = size if has_direction else max(dismissal.max_rise, dismissal.max_fall)
    tail_length = _MAX_TAIL_LENGTH if excursion.large_count else _DURATION_SAMPLES
    is_match = (
        dismissal.status == DISMISSED
        and (excursion.is_above == dismissal.is_above or not has_direction)
        and abs(difference) <= _SIZE_FACTOR * size + _SIZE_SIGMAS * observation.sigma
        and excursion.length <= _DURATION_FACTOR * dismissal.duration + tail_length
        and excursion.large_count <= _DURATION_FACTOR * dismissal.large_count + _DURATION_SAMPLES
    )
    for kind in range(KIND_COUNT):
        is_responding = observation.kind_deviations[kind] > _NEW_SHAPE_DEVIATION
        is_match &= not is_responding or (dismissal.kind_mask >> kind) & 1 != 0
    return bool(is_match)


@inlined
def mark_dismissed(tracker: Tracker, observations: StructArray, now: StructScalar) -> None:
    """Write the dismissal mask, `is_dismissed`, of every observation."""
    is_suppressing = False
    for index in range(len(observations)):
        observation = observations[index]
        observation.is_dismissed = 0
        if observation.deviation > _MIN_DEVIATION:
            excursion = _extend_excursion(tracker.channels[index], observation, now)
            for dismissal in tracker.dismissals[index]:
                observation.is_dismissed |= _is_match(dismissal, observation, excursion)
        is_suppressing |= now.sample_count <= tracker.channels[index].suppression_end
        is_suppressing |= (
            observation.is_dismissed != 0 and observation.deviation > _EXCURSION_DEVIATION
        )
    if not is_suppressing:
        return
    # A dismissed excursion also breaks the relations of other channels to its own.
    for observation in observations:
        is_induced = observation.kind_deviations[CORRELATION] > _MIN_DEVIATION
        for kind in range(KIND_COUNT):
            is_induced &= (
                kind == CORRELATION or observation.kind_deviations[kind] < _EXCURSION_DEVIATION
            )
        observation.is_dismissed |= _INDUCED * is_induced


@inlined
def update_excursions(tracker: Tracker, observations: StructArray, now: StructScalar) -> None:
    for index in range(len(observations)):
        channel, observation = tracker.channels[index], observations[index]
        if observation.deviation > _EXCURSION_DEVIATION:
            length, large_count, peak, is_above = _extend_excursion(channel, observation, now)
            channel.excursion_length, channel.excursion_large_count = length, large_count
            channel.excursion_peak, channel.is_excursion_above = peak, is_above
            channel.excursion_end = now.sample_count - 1
            if observation.is_dismissed & _MATCHED:
                channel.suppression_end = now.sample_count + _SUPPRESSION_LENGTH
