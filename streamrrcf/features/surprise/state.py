"""The record types of the default features. Each belongs to the module of the same name.

A record of zeros is the initial state.
"""

import numpy as np

from streamrrcf.features.surprise.table import CALIBRATED_COUNT, FEATURE_COUNT
from streamrrcf.jit.simd import LANES
from streamrrcf.persistence.records import Float, Int, Number, Record

INIT_SAMPLE_COUNT = 16
KALMAN_COUNT = 12
AR_ORDER = 16
OPERATING_STATE_COUNT = 8
TRANSITION_COUNT = 32
DAILY_EVENT_COUNT = 48
HISTORY_LENGTH = 16_384  # a power of two
RECENT_HISTORY_LENGTH = 2048
RESTORABLE_LENGTH = 512
DAILY_BIN_COUNT, WEEKLY_BIN_COUNT = 96, 336
BLOCK_COUNT = 32
GROUP_SIZE = 64

_COUNT, _FLOAT32 = Int(0, 2**53), Float(dtype=np.float32)
_INDICES = frozendict(
    dict.fromkeys(("current", "home", "previous_home"), Int(0, OPERATING_STATE_COUNT - 1)),
    best_index=Int(0, KALMAN_COUNT),
    block_index=Int(0, BLOCK_COUNT - 1),
    sign=Int(-2, 2),
    bin_index=Int(-(2**53), 2**53),
)


def _define_record(floats: str, integers: str = "", /, **others: Number | Record) -> Record:
    fields: dict[str, Number | Record] = dict.fromkeys(floats.split(), Float())
    fields |= {name: _INDICES.get(name, _COUNT) for name in integers.split()}
    return Record(**fields, **others)


def _define_vectors(names: str, length: int) -> dict[str, Number]:
    return dict.fromkeys(names.split(), Float()[length])


SAMPLING = _define_record(
    "last_time interval irregularity last_value last_change resolution change_rate missing_rate"
    " collinear_rate segment_start segment_height longest_segment",
    "count missing_count off_rate_count run_length is_flatline_accepted"
    " segment_length segment_count change_count",
    init_buffer=Float()[INIT_SAMPLE_COUNT],
)
FORECASTER = _define_record(
    "ar_level ar_change ar_loss",
    "best_index stale_lag_count",
    **_define_vectors("level slope level_variance covariance slope_variance loss", KALMAN_COUNT),
    **_define_vectors("lags weights cross_moments pivots", AR_ORDER),
    moments=Float()[AR_ORDER, AR_ORDER],
)
OPERATING_STATE = _define_record(
    "mean variance noise count occupancy reference reference_variance reference_count"
    " longest_run run_count rest_value longest_rest rest_total"
)
TRANSITION = _define_record(
    "time start first_step peak end tolerance period due_time", "sign duration is_scheduled"
)
# Why a transition is normal, and the range and duration within which it stays so.
EXPLANATION = _define_record("low high end tolerance", "cause duration")
TRACKER = _define_record(
    "offset last_error transition_noise"  # transitions.py
    " recent_level recent_error short_mean long_mean slow_level baseline baseline_std",
    "current home previous_home is_home_accepted visit_length unflagged_count"
    " is_in_transition settled_count",
    transition=TRANSITION,
    explanation=EXPLANATION,
    states=OPERATING_STATE[OPERATING_STATE_COUNT],
)
DAILY_EVENT = _define_record("", "occurred_days observed_days has_occurred", transition=TRANSITION)
SCHEDULES = _define_record(
    "next_due_time expected_level kept_count missed_count",
    "transition_count violation_rows_left",
    transitions=TRANSITION[TRANSITION_COUNT],
    daily_events=DAILY_EVENT[DAILY_EVENT_COUNT],
)
MATRIX_PROFILE = _define_record(
    "origin long_distance mask_rate",
    "count masked_count best_lag mask_lag muted_count",
    short_distances=_FLOAT32[RECENT_HISTORY_LENGTH],
    medium_distances=_FLOAT32[RECENT_HISTORY_LENGTH],
    long_distances=_FLOAT32[HISTORY_LENGTH],
    history=_FLOAT32[HISTORY_LENGTH + LANES],
    unmasked_history=_FLOAT32[RESTORABLE_LENGTH],
)
SEASON = _define_record("total loss level level_loss count", "bin_index sample_count")
SEASONAL_PROFILE = _define_record(
    "origin residual_mean",
    seasons=SEASON[2],
    bins=_FLOAT32[DAILY_BIN_COUNT + WEEKLY_BIN_COUNT, 3],
)
REGRESSION = _define_record(
    "mean value residual_std context_std residual_mean",
    **_define_vectors("covariance weights context_weights", GROUP_SIZE),
)
# Vectors of two are by side: above the mean, and below it.
CALIBRATION = _define_record(
    "mean variance std count inflation exceedance_rate accepted_limit recent_peak",
    "is_exceeding has_outlier clean_count",
    **_define_vectors("limit block_peak tail tail_ratio margin", 2),
    block_peaks=_FLOAT32[2, BLOCK_COUNT],
)
NORMALIZER = _define_record(
    "anomalous_count",
    "block_index block_length block_row",
    features=CALIBRATION[CALIBRATED_COUNT],
)
POOLING = _define_record(
    "mean_evidence memory tail_factor",
    "count",
    background=Float()[FEATURE_COUNT],
    block_peaks=_FLOAT32[BLOCK_COUNT],
)

CHANNEL_STATE = _define_record(
    "",
    "is_context",
    sampling=SAMPLING,
    forecaster=FORECASTER,
    tracker=TRACKER,
    normalizer=NORMALIZER,
    regression=REGRESSION,
    schedules=SCHEDULES,
    seasonal_profile=SEASONAL_PROFILE,
    matrix_profile=MATRIX_PROFILE,
)
STREAM_STATE = _define_record(
    "log_channel_count first_change_count deferred_count",
    "window can_accept has_calendar regression_count context_jump_age",
    pooling=POOLING,
)

# What `compute_features` finds about one channel in one sample. By feature:
# - `statistic` is its value, or NaN for no evidence, and `min_limit` the least limit on that;
# - `deviation` is the statistic over its limit;
# - `expected` is the reading that it expects;
# - `difference` is what `direction` and `min_deviation` apply to.
EVIDENCE = _define_record(
    "sigma reading step forecast error noise min_noise inflation level_std short_distance"
    " regressor context_z_score seasonal_z_score rarity",
    "is_present is_first_change is_resting is_jump is_return",
    **_define_vectors("statistic min_limit deviation expected difference", FEATURE_COUNT),
    explanation=EXPLANATION,
    seasonal_residuals=Float()[2],
    scratch=Float()[GROUP_SIZE],
)
