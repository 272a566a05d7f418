"""The arrays of the incident tracker.

An *episode* is one channel's part in an incident; an incident is the episodes with one id.
Kernels take `now`, the clock's record of the next sample.
"""

from typing import NamedTuple

import numpy as np

from streamrrcf._typing import StructArray, StructScalar
from streamrrcf.core.results import INCIDENT_KINDS
from streamrrcf.jit.decorators import inlined

SPIKE, SHIFT, DRIFT, VARIANCE, FLATLINE, PATTERN, CORRELATION, SILENCE = range(len(INCIDENT_KINDS))
KIND_COUNT = SILENCE  # the kinds that features can indicate

EMPTY, OPEN, CLOSED, DISMISSED = range(4)  # an episode's status
ANOMALY_SLOT, CLOSED_SLOT, SILENCE_SLOT = range(3)  # the columns of `Tracker.episodes`

LONG_GAP_COUNT = 8

# What the features found about one channel in the next sample.
OBSERVATION = np.dtype(
    [
        ("deviation", np.float64),  # the largest one; -1 if the channel cannot be anomalous
        ("kind_deviations", np.float64, KIND_COUNT),
        ("value", np.float64),
        ("expected", np.float64),  # by the feature with the largest deviation
        ("forecast", np.float64),
        ("sigma", np.float64),
        ("is_above", np.int64),
        ("is_dismissed", np.int64),
    ],
    align=True,
)

EPISODE = np.dtype(
    [
        ("status", np.int64),
        ("incident_id", np.int64),
        ("channel", np.int64),  # set only in saved state
        ("kind", np.int64),
        ("start", np.int64),
        ("end", np.int64),
        ("start_seconds", np.float64),
        ("start_zone", np.float64),
        ("end_seconds", np.float64),
        ("end_zone", np.float64),
        ("end_elapsed", np.float64),
        ("severity", np.float64),
        ("observed", np.float64),
        ("expected", np.float64),
        ("rank", np.float64),  # the highest one is the leading channel's
        # What a dismissal compares:
        ("is_above", np.int64),  # at the onset
        ("max_rise", np.float64),  # in the channel's units
        ("max_fall", np.float64),
        ("duration", np.float64),  # deviating samples, or the seconds of a silence
        ("large_count", np.float64),  # those of them that `is_large`
        ("kind_mask", np.int64),  # the kinds whose features responded
    ],
    align=True,
)

# What `classification.py` accumulates over an episode.
# Sizes are in standard deviations, and positive in the direction of the onset. A residual is
# relative to the leading feature's expectation, and an error to the one-step forecast.
STATISTICS = np.dtype(
    [
        ("count", np.int64),
        ("sign", np.float64),
        ("jump", np.float64),  # the largest error at the onset
        ("held_count", np.int64),  # residuals of at least half the jump
        ("residual_sum", np.float64),
        ("absolute_sum", np.float64),
        ("early_size", np.float64),  # the mean absolute residual after the onset
        ("last_error", np.float64),
        ("error_squares", np.float64),
        ("error_products", np.float64),  # at lag 1
        ("baseline", np.float64),  # the mean reading after the onset, in the channel's units
        ("level", np.float64),  # the smoothed reading
        ("growth", np.float64),  # the maximum of `level` over `baseline`
        ("own_peak", np.float64),  # the largest deviation of a spike or shift feature
        ("kind_sums", np.float64, KIND_COUNT),
    ],
    align=True,
)

CHANNEL = np.dtype(
    [
        # silence.py
        ("reading_count", np.int64),
        ("last_index", np.int64),
        ("last_seconds", np.float64),
        ("last_zone", np.float64),
        ("reference_time", np.float64),  # from which the present gap is measured
        ("gap_count", np.int64),
        ("mean_gap", np.float64),
        ("longest_gap", np.float64),
        ("gap_limit", np.float64),  # 0 until enough gaps were seen
        ("dismissed_gap", np.float64),
        ("silence_index", np.int64),  # of the first sample after the silence was detected
        ("long_gap_starts", np.float64, LONG_GAP_COUNT),  # newest first
        ("long_gap_durations", np.float64, LONG_GAP_COUNT),
        # tracker.py
        ("last_value", np.float64),
        ("run_length", np.int64),  # of equal readings
        ("longest_run", np.int64),
        ("join_index", np.int64),
        ("sigma", np.float64),  # at the episode's onset, since a fault can inflate the estimate
        ("alarmed_size", np.float64),
        # classification.py
        ("statistics", STATISTICS),
        # dismissal.py
        ("excursion_length", np.int64),
        ("excursion_large_count", np.int64),
        ("excursion_peak", np.float64),
        ("excursion_end", np.int64),
        ("shadow_end", np.int64),  # until this sample count, its dismissal covers correlations
        ("is_excursion_above", np.int64),
    ],
    align=True,
)

HEADER = np.dtype(
    [
        ("next_id", np.int64),
        ("open_count", np.int64),  # of episodes in ANOMALY_SLOT
        ("closed_count", np.int64),  # of episodes that Python has not moved to the history yet
        ("quiet_period", np.float64),
        ("is_in_seconds", np.int64),
    ],
    align=True,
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
