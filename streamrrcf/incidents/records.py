"""The arrays of the incident tracker.

An *episode* is one channel's part in an incident; an incident is the episodes with one id.
Kernels take `now`, the clock's record of the next sample.
"""

from typing import NamedTuple

from streamrrcf._typing import StructArray, StructScalar
from streamrrcf.core.observations import KIND_COUNT, SILENCE
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record

EMPTY, OPEN, CLOSED, DISMISSED = range(4)  # an episode's status
ANOMALY_SLOT, CLOSED_SLOT, SILENCE_SLOT = range(3)  # the columns of `Tracker.episodes`

LONG_GAP_COUNT = 8

EPISODE = Record(
    status=Int(EMPTY, DISMISSED),
    incident_id=Int(),
    channel=Int(),  # set only in saved state
    kind=Int(0, SILENCE),
    start=Int(),
    end=Int(),
    start_seconds=Float(),
    start_zone=Float(),
    end_seconds=Float(),
    end_zone=Float(),
    end_elapsed=Float(),
    severity=Float(),
    observed=Float(),
    expected=Float(),
    rank=Float(),  # the highest one is the leading channel's
    # What a dismissal compares:
    is_above=Flag(),  # at the onset
    max_rise=Float(),  # in the channel's units
    max_fall=Float(),
    duration=Float(),  # deviating samples, or the seconds of a silence
    large_count=Float(),  # those of them that `is_large`
    kind_mask=Int(),  # the kinds whose features responded
)

# What `classification.py` accumulates over an episode.
# Sizes are in standard deviations, and positive in the direction of the onset. A residual is
# relative to the leading feature's expectation, and an error to the one-step forecast.
STATISTICS = Record(
    count=Int(),
    sign=Float(),
    jump=Float(),  # the largest error at the onset
    held_count=Int(),  # residuals of at least half the jump
    residual_sum=Float(),
    absolute_sum=Float(),
    early_size=Float(),  # the mean absolute residual after the onset
    last_error=Float(),
    error_squares=Float(),
    error_products=Float(),  # at lag 1
    baseline=Float(),  # the mean reading after the onset, in the channel's units
    level=Float(),  # the smoothed reading
    growth=Float(),  # the maximum of `level` over `baseline`
    univariate_peak=Float(),  # the largest deviation of a spike or shift feature
    kind_sums=Float()[KIND_COUNT],
)

CHANNEL = Record(
    # silence.py
    reading_count=Int(),
    last_index=Int(),
    last_seconds=Float(),
    last_zone=Float(),
    reference_time=Float(),  # from which the present gap is measured
    gap_count=Int(),
    mean_gap=Float(),
    longest_gap=Float(),
    gap_limit=Float(),  # 0 until enough gaps were seen
    dismissed_gap=Float(),
    silence_index=Int(),  # of the first sample after the silence was detected
    long_gap_starts=Float()[LONG_GAP_COUNT],  # newest first
    long_gap_durations=Float()[LONG_GAP_COUNT],
    # tracker.py
    last_value=Float(),
    run_length=Int(),  # of equal readings
    longest_run=Int(),
    join_index=Int(),
    sigma=Float(),  # at the episode's onset, since a fault can inflate the estimate
    alarmed_size=Float(),
    # classification.py
    statistics=STATISTICS,
    # dismissal.py
    excursion_length=Int(),
    excursion_large_count=Int(),
    excursion_peak=Float(),
    excursion_end=Int(),
    suppression_end=Int(),  # until this sample count, its dismissal covers correlations
    is_excursion_above=Flag(),
)

HEADER = Record(
    next_id=Int(),
    open_count=Int(),  # of episodes in ANOMALY_SLOT
    closed_count=Int(),  # of episodes that Python has not moved to the history yet
    quiet_period=Float(),
    is_in_seconds=Flag(),
)


class Tracker(NamedTuple):
    header: StructArray
    channels: StructArray
    episodes: StructArray  # (channels, slots)
    dismissals: StructArray  # (channels, n) episodes, newest first


@inlined
def open_episode(episode: StructScalar, incident_id: int, kind: int) -> None:
    episode.status, episode.incident_id, episode.kind = OPEN, incident_id, kind
    episode.severity = episode.observed = episode.expected = episode.rank = 0.0
    episode.max_rise = episode.max_fall = episode.duration = episode.large_count = 0.0
    episode.is_above = episode.kind_mask = 0


@inlined
def extend_episode(episode: StructScalar, now: StructScalar) -> None:
    episode.end, episode.end_elapsed = now.sample_count - 1, now.elapsed
    episode.end_seconds, episode.end_zone = now.seconds, now.zone


@inlined
def is_large(observation: StructScalar, peak: float) -> bool:
    """Whether a reading is part of the excursion itself, and not of the features' memory of it."""
    return bool(
        abs(observation.value - observation.expected) > max(3 * observation.sigma, peak / 2)
    )
