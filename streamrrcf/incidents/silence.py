"""Silence: a gap between a channel's readings that is much longer than its usual ones.

A long gap is normal if it recurs: at the same time of day, or for a large fraction of the time.
All times are the clock's `elapsed`.
"""

import math

from streamrrcf._typing import FloatArray, StructScalar
from streamrrcf.core.observations import SILENCE
from streamrrcf.core.times import NO_TIME
from streamrrcf.incidents.records import (
    CLOSED,
    LONG_GAP_COUNT,
    OPEN,
    SILENCE_SLOT,
    Tracker,
    extend_episode,
    open_episode,
)
from streamrrcf.jit.decorators import inlined, kernel

_MEAN_GAP_FACTOR, _LONGEST_GAP_FACTOR = 10.0, 5.0
_MIN_GAP_COUNT = 4
_IRREGULAR_PRIOR_COUNT = 32  # the tail of irregular gaps takes longer to learn
_MEAN_HORIZON, _LONGEST_HORIZON = 256, 2048  # in gaps
_IRREGULAR_RATIO = 3.0  # of the longest gap to the mean one

_DAY = 86_400.0
_PHASE_FRACTION, _MAX_PHASE_ERROR = 0.25, 5400.0  # of a gap's duration, and in seconds
_SCHEDULED_GAP_FACTOR, _FREQUENT_GAP_FACTOR, _DISMISSED_GAP_FACTOR = 1.5, 2.0, 1.25
_MIN_FREQUENT_COUNT, _MIN_FREQUENT_FRACTION = 3, 0.15


@inlined
def _count_days(lag: float, duration: float) -> int:
    """Return the whole number of days in `lag`, or 0 if a gap this long would be out of phase."""
    days, tolerance = round(lag / _DAY), min(_PHASE_FRACTION * duration, _MAX_PHASE_ERROR)
    return days if abs(lag - days * _DAY) <= tolerance else 0


@inlined
def _compute_normal_gap(channel: StructScalar) -> tuple[float, float]:
    """Return the longest normal gap that starts at the reference time, and its limit."""
    starts, durations = channel.long_gap_starts, channel.long_gap_durations
    scheduled = longest_in_phase = frequent = total = longest = 0.0
    count = recurring_count = 0
    while count < LONG_GAP_COUNT and durations[count] > 0:
        duration, lag = durations[count], channel.reference_time - starts[count]
        days = _count_days(lag, duration)
        if days > 0:  # one occurrence a day or a week ago, or else two
            is_periodic = days == 1 or days == 7
            scheduled = max(scheduled, duration if is_periodic else min(duration, longest_in_phase))
            longest_in_phase = max(longest_in_phase, duration)
        is_recurring = False
        for other in range(LONG_GAP_COUNT):
            days = _count_days(abs(starts[count] - starts[other]), durations[other])
            is_recurring |= durations[other] > 0 and days > 0
        count += 1
        recurring_count += is_recurring
        total, longest = total + duration, max(longest, duration)
        if count >= _MIN_FREQUENT_COUNT and total >= _MIN_FREQUENT_FRACTION * lag:
            frequent = longest
    if 2 * recurring_count > count:  # a device with a schedule must keep to it
        frequent = 0.0
    limit = max(
        channel.gap_limit,
        _SCHEDULED_GAP_FACTOR * scheduled,
        _FREQUENT_GAP_FACTOR * frequent,
        _DISMISSED_GAP_FACTOR * channel.dismissed_gap,
    )
    return max(channel.longest_gap, scheduled, frequent), limit


@inlined
def _open_silence(tracker: Tracker, index: int, next_index: int) -> None:
    """Channels that stop at the same sample, or are found silent together, share an incident."""
    header, channel = tracker.header[0], tracker.channels[index]
    incident_id = header.next_id
    for other in range(len(tracker.channels)):
        episode = tracker.episodes[other, SILENCE_SLOT]
        is_together = tracker.channels[other].silence_index == next_index
        if episode.status == OPEN and (is_together or episode.start == channel.last_index):
            incident_id = episode.incident_id
            break
    header.next_id += incident_id == header.next_id
    episode = tracker.episodes[index, SILENCE_SLOT]
    open_episode(episode, incident_id, SILENCE)
    episode.start, channel.silence_index = channel.last_index, next_index
    episode.start_seconds, episode.start_zone = channel.last_seconds, channel.last_zone
    episode.end_seconds, episode.end_zone = 0.0, NO_TIME


@kernel
def find_silences(tracker: Tracker, now: StructScalar, next_index: int) -> None:
    """Open the silences that have begun by `now`, and extend the open ones to it."""
    for index in range(len(tracker.channels)):
        channel, episode = tracker.channels[index], tracker.episodes[index, SILENCE_SLOT]
        gap = now.elapsed - channel.reference_time
        if episode.status != OPEN and not 0 < channel.gap_limit < gap:
            continue
        normal_gap, limit = _compute_normal_gap(channel)
        if episode.status != OPEN and gap > limit:
            _open_silence(tracker, index, next_index)
        if episode.status == OPEN:
            end = episode.end_seconds, episode.end_zone
            extend_episode(episode, now)
            if now.zone == NO_TIME:
                episode.end_seconds, episode.end_zone = end
            episode.duration = max(gap, 0.0)
            severity = min(gap / normal_gap, 1e100) if normal_gap > 0 else 0.0
            episode.severity = episode.rank = max(episode.severity, severity)


@kernel
def compute_deadline(tracker: Tracker) -> float:
    """Return the earliest time after which `find_silences` opens one, or infinity."""
    deadline = math.inf
    for index in range(len(tracker.channels)):
        channel = tracker.channels[index]
        if channel.gap_limit > 0 and tracker.episodes[index, SILENCE_SLOT].status != OPEN:
            deadline = min(deadline, channel.reference_time + _compute_normal_gap(channel)[1])
    return deadline


@inlined
def _learn_gap(channel: StructScalar, gap: float) -> None:
    if 0 < channel.gap_limit < gap:
        starts, durations = channel.long_gap_starts, channel.long_gap_durations
        for index in range(LONG_GAP_COUNT - 1, 0, -1):
            starts[index], durations[index] = starts[index - 1], durations[index - 1]
        starts[0], durations[0] = channel.reference_time, gap
        if channel.longest_gap < _IRREGULAR_RATIO * channel.mean_gap:
            return
        # The gaps of a channel that reports on change have a tail that may be longer than seen.
        gap = 1.5 * channel.longest_gap
    channel.gap_count += 1
    rate = 1 / channel.gap_count if channel.gap_count < _MEAN_HORIZON else 1 / _MEAN_HORIZON
    channel.mean_gap += rate * (gap - channel.mean_gap)
    channel.longest_gap = max(channel.longest_gap * (1 - 1 / _LONGEST_HORIZON), gap)
    if channel.gap_count >= _MIN_GAP_COUNT:
        limit = max(_MEAN_GAP_FACTOR * channel.mean_gap, _LONGEST_GAP_FACTOR * channel.longest_gap)
        irregularity = max(channel.longest_gap / channel.mean_gap - 1, 0.0)
        prior_count = _MIN_GAP_COUNT + _IRREGULAR_PRIOR_COUNT * min(irregularity, 2.0)
        channel.gap_limit = limit * (1 + prior_count / channel.gap_count)  # wider while few


@inlined
def _close_silence(
    tracker: Tracker, incident_id: int, values: FloatArray, now: StructScalar
) -> None:
    """One channel's return closes the incident. The gaps of the others restart."""
    for index in range(len(values)):
        episode = tracker.episodes[index, SILENCE_SLOT]
        if episode.status == OPEN and episode.incident_id == incident_id:
            episode.status, episode.end = CLOSED, now.sample_count - 1
            tracker.header[0].closed_count += 1
            if not math.isfinite(values[index]):
                tracker.channels[index].reference_time = now.elapsed


@inlined
def update_silence(
    tracker: Tracker, values: FloatArray, now: StructScalar, is_skipped: bool
) -> None:
    is_silent = False
    for index in range(len(values)):
        channel = tracker.channels[index]
        if now.is_first_time:  # the gaps so far were counted in samples
            channel.gap_count = 0
            channel.gap_limit = channel.longest_gap = channel.dismissed_gap = 0.0
            channel.long_gap_durations[:] = 0.0
        if now.is_first_time or is_skipped:
            channel.reference_time = now.elapsed
        is_silent |= 0 < channel.gap_limit < now.elapsed - channel.reference_time
        is_silent |= tracker.episodes[index, SILENCE_SLOT].status == OPEN
    if is_silent:
        find_silences(tracker, now, now.sample_count - 1)
    for index in range(len(values)):
        channel, episode = tracker.channels[index], tracker.episodes[index, SILENCE_SLOT]
        if not math.isfinite(values[index]):
            continue
        if is_silent and episode.status == OPEN:
            _close_silence(tracker, episode.incident_id, values, now)
        gap = now.elapsed - channel.reference_time
        if gap > 0 and channel.reading_count:
            _learn_gap(channel, gap)
        channel.reading_count += 1
        channel.reference_time, channel.last_index = now.elapsed, now.sample_count - 1
        channel.last_seconds, channel.last_zone = now.seconds, now.zone
