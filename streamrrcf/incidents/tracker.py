"""Opening, extending and closing the incidents of anomalous samples."""

import math

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.core.observations import (
    CORRELATION,
    DRIFT,
    FLATLINE,
    KIND_COUNT,
    PATTERN,
    SHIFT,
    SPIKE,
    VARIANCE,
)
from streamrrcf.incidents.classification import classify_episode, update_statistics
from streamrrcf.incidents.records import (
    ANOMALY_SLOT,
    CLOSED,
    CLOSED_SLOT,
    EMPTY,
    OPEN,
    Tracker,
    extend_episode,
    is_large,
    open_episode,
)
from streamrrcf.jit.decorators import inlined

JOIN_SAMPLES = 5  # channels that depart within this many samples of an alarm share its incident
MEMBER_DEVIATION = 1.0  # above this, a channel is part of an incident
INDEPENDENT_DEVIATION = 1.5  # above this, a channel that departs later opens its own
ESCALATION_FACTOR = 10.0
MIN_ALARMED_SIZE = 3.0  # in standard deviations
_RESPONSE_DEVIATION = 0.5
_ROUNDING, _MIN_SIGMA = 1e-12, 1e-99
_LIMIT_SIGMAS = 5.0  # a deviation of 1, in standard deviations of its feature


@inlined
def _is_live(tracker: Tracker, index: int, now: StructScalar, is_anomaly: bool) -> bool:
    """Whether the channel has an open episode that the next sample does not close."""
    header, episode = tracker.header[0], tracker.episodes[index, ANOMALY_SLOT]
    gap = now.sample_count - 1.0 - episode.end
    gap = now.elapsed - episode.end_elapsed if header.is_in_seconds else gap
    is_recent = gap <= header.quiet_period if is_anomaly else gap < header.quiet_period
    return bool(episode.status == OPEN and is_recent)


@inlined
def _get_deviation(observation: StructScalar) -> float:
    return -1.0 if observation.is_dismissed else float(observation.deviation)


@inlined
def _estimate_sigma(observation: StructScalar) -> float:
    """A channel that has never varied has no scale, so its deviation stands in for one."""
    magnitude = max(abs(observation.value), abs(observation.expected))
    if observation.sigma > max(_ROUNDING * magnitude, _MIN_SIGMA):
        return float(observation.sigma)
    difference = abs(observation.value - observation.expected)
    return float(difference / (_LIMIT_SIGMAS * max(observation.deviation, 1.0)))


@inlined
def _compute_z_score(channel: StructScalar, observation: StructScalar) -> float:
    difference, sigma = observation.value - observation.expected, channel.sigma
    return float(min(max(difference / sigma, -1e100), 1e100)) if sigma > 0 else 0.0


@inlined
def _is_escalating(channel: StructScalar, observation: StructScalar, now: StructScalar) -> bool:
    return bool(
        _get_deviation(observation) > MEMBER_DEVIATION
        and now.sample_count - channel.join_index > JOIN_SAMPLES
        and observation.value != channel.last_value
        and abs(_compute_z_score(channel, observation)) >= ESCALATION_FACTOR * channel.alarmed_size
    )


@inlined
def _is_independent(observation: StructScalar) -> bool:
    """A broken correlation does not count: a fault in one channel causes that in others."""
    is_large = False
    for kind in range(KIND_COUNT):
        is_large |= (
            kind != CORRELATION and observation.kind_deviations[kind] > INDEPENDENT_DEVIATION
        )
    return is_large and _get_deviation(observation) > 0


@inlined
def _find_newest(tracker: Tracker, now: StructScalar) -> int:
    """Return a channel of the newest live incident, or -1."""
    newest, newest_id = -1, -1
    for index in range(len(tracker.channels)):
        incident_id = tracker.episodes[index, ANOMALY_SLOT].incident_id
        if incident_id > newest_id and _is_live(tracker, index, now, True):
            newest, newest_id = index, incident_id
    return newest


@inlined
def compute_alarm(tracker: Tracker, observations: StructArray, now: StructScalar) -> bool:
    """Whether the next sample, which is anomalous, opens an incident."""
    newest = _find_newest(tracker, now)
    if newest < 0:
        return len(observations) > 0
    is_late = now.sample_count - tracker.episodes[newest, ANOMALY_SLOT].start > JOIN_SAMPLES
    for index in range(len(observations)):
        if _is_live(tracker, index, now, True):
            if _is_escalating(tracker.channels[index], observations[index], now):
                return True
        elif is_late and _is_independent(observations[index]):
            return True
    return False


@inlined
def _close_episode(tracker: Tracker, index: int) -> None:
    episodes, header = tracker.episodes, tracker.header[0]
    episodes[index, CLOSED_SLOT] = episodes[index, ANOMALY_SLOT]
    episodes[index, CLOSED_SLOT].status, episodes[index, ANOMALY_SLOT].status = CLOSED, EMPTY
    header.open_count -= 1
    header.closed_count += 1


@inlined
def close_expired(tracker: Tracker, now: StructScalar, is_anomaly: bool) -> None:
    for index in range(len(tracker.channels)):
        episode = tracker.episodes[index, ANOMALY_SLOT]
        if episode.status == OPEN:
            episode.end_elapsed = min(episode.end_elapsed, now.elapsed)  # after a false gap
            if not _is_live(tracker, index, now, is_anomaly):
                _close_episode(tracker, index)


@inlined
def _close_escalating(tracker: Tracker, observations: StructArray, now: StructScalar) -> None:
    episodes = tracker.episodes[:, ANOMALY_SLOT]
    for index in range(len(episodes)):
        is_open = episodes[index].status == OPEN
        if is_open and _is_escalating(tracker.channels[index], observations[index], now):
            for other in range(len(episodes)):
                is_same = episodes[other].incident_id == episodes[index].incident_id
                if is_same and episodes[other].status == OPEN:
                    _close_episode(tracker, other)


@inlined
def assign_incident(
    tracker: Tracker, observations: StructArray, now: StructScalar, is_alarm: bool
) -> int:
    """Add an anomalous sample, after `close_expired`, and return its incident's id."""
    header, episodes = tracker.header[0], tracker.episodes[:, ANOMALY_SLOT]
    count = len(observations)
    if is_alarm:
        _close_escalating(tracker, observations, now)

    # The most deviating channel: on an alarm a free one, otherwise a member.
    leading, leading_deviation = -1, -2.0
    for index in range(count):
        deviation = _get_deviation(observations[index])
        if (episodes[index].status == OPEN) != is_alarm and deviation > leading_deviation:
            leading, leading_deviation = index, deviation
    if leading < 0:
        return -1
    newest = leading if is_alarm else _find_newest(tracker, now)
    if is_alarm:
        episode = episodes[leading]
        episode.incident_id, episode.start = header.next_id, now.sample_count - 1
        episode.start_seconds, episode.start_zone = now.seconds, now.zone
        header.next_id += 1
    elif leading_deviation <= MEMBER_DEVIATION:
        leading = newest

    # A weak deviation joins only near the alarm. Later, the channel stays free to alarm itself.
    is_early = now.sample_count - episodes[newest].start <= JOIN_SAMPLES
    for index in range(count):
        episode = episodes[index]
        is_deviating = _get_deviation(observations[index]) > MEMBER_DEVIATION
        if episode.status != OPEN and (index == leading or (is_early and is_deviating)):
            episodes[index] = episodes[newest]
            open_episode(episode, episode.incident_id, SPIKE)
            episode.is_above = observations[index].is_above
            extend_episode(episode, now)
            channel = tracker.channels[index]
            channel.join_index, channel.alarmed_size = now.sample_count - 1, MIN_ALARMED_SIZE
            header.open_count += 1
    for index in range(count):
        episode = episodes[index]
        is_deviating = _get_deviation(observations[index]) > MEMBER_DEVIATION
        is_touched = episode.status == OPEN and (is_deviating or index == leading)
        is_joining = tracker.channels[index].join_index == now.sample_count - 1 and not is_alarm
        if is_touched and (is_joining or episode.end != now.sample_count - 1):
            for other in episodes:
                if other.status == OPEN and other.incident_id == episode.incident_id:
                    extend_episode(other, now)
    return int(episodes[leading].incident_id)


@inlined
def update_episodes(tracker: Tracker, observations: StructArray, now: StructScalar) -> None:
    """Add the next sample to the statistics of every open episode."""
    for index in range(len(observations)):
        episode, channel = tracker.episodes[index, ANOMALY_SLOT], tracker.channels[index]
        observation, is_onset = observations[index], channel.join_index == now.sample_count - 1
        if episode.status != OPEN or (_get_deviation(observation) < 0 and not is_onset):
            continue
        if is_onset or not channel.sigma:
            channel.sigma = _estimate_sigma(observation)
        z_score = _compute_z_score(channel, observation)
        is_constant = observation.value == channel.last_value
        if is_constant or now.sample_count - channel.join_index <= JOIN_SAMPLES:
            channel.alarmed_size = max(channel.alarmed_size, abs(z_score))
        was_flatline = episode.kind == FLATLINE
        update_statistics(channel.statistics, observation, z_score, channel.sigma, is_onset)
        episode.kind = classify_episode(channel.statistics, observation, episode.kind)
        for kind in range(KIND_COUNT):
            episode.kind_mask |= (observation.kind_deviations[kind] > _RESPONSE_DEVIATION) << kind
        is_reclassified = (episode.kind == FLATLINE) != was_flatline
        if observation.deviation <= MEMBER_DEVIATION and not (is_onset or is_reclassified):
            continue
        difference = observation.value - observation.expected
        episode.max_rise = max(episode.max_rise, difference)
        episode.max_fall = max(episode.max_fall, -difference)
        episode.duration += 1
        episode.large_count += is_large(observation, max(episode.max_rise, episode.max_fall))
        episode.rank = max(episode.rank, observation.deviation)
        severity = abs(z_score)
        if episode.kind == VARIANCE or episode.kind == PATTERN:  # a reading alone may be normal
            severity = max(severity, _LIMIT_SIGMAS * observation.kind_deviations[episode.kind])
        if episode.kind in (SHIFT, DRIFT) and observation.is_above != episode.is_above:
            severity = 0.0  # the return to normal
        if episode.kind == FLATLINE:
            severity = is_constant * (channel.run_length + 1) / max(channel.longest_run, 1)
        if is_onset or severity > episode.severity or is_reclassified:
            episode.severity = severity
            episode.observed, episode.expected = observation.value, observation.expected


@inlined
def update_runs(tracker: Tracker, values: FloatArray) -> None:
    """Track each channel's runs of equal readings. One that ends outside an incident is normal."""
    for index in range(len(values)):
        channel = tracker.channels[index]
        if values[index] == channel.last_value:
            channel.run_length += 1
        elif math.isfinite(values[index]):
            is_longer = channel.run_length > channel.longest_run
            if is_longer and tracker.episodes[index, ANOMALY_SLOT].status != OPEN:
                channel.longest_run = channel.run_length
            channel.last_value, channel.run_length = values[index], 1
