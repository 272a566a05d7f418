"""The table of default features. A row's position is the feature's index in every array.

A row with `mean_of` needs nothing else. Any other gets its statistic in `statistics.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from streamrrcf.core.observations import FLATLINE
from streamrrcf.core.results import INCIDENT_KINDS
from streamrrcf.features.surprise.models.levels import STATE_COUNT
from streamrrcf.features.surprise.parameters import DAY, HOUR, WEEK

# A statistic is standardized by its earlier values in the same bin of a condition.
CONDITION_COUNT = 7
UNCONDITIONAL, BY_STATE, BY_LEVEL, BY_PREDICTION, BY_SIDE, BY_HOUR, BY_WEEKDAY = range(
    CONDITION_COUNT
)
LEVEL_BIN_COUNT = 16
BIN_COUNTS = np.array(
    [1, STATE_COUNT, LEVEL_BIN_COUNT, LEVEL_BIN_COUNT, 2, 2 * DAY // HOUR, WEEK // HOUR], int
)


class Feature(NamedTuple):
    name: str
    condition: int
    kind: str  # of the incident that it leads
    span: float = 0.0  # its memory, in multiples of the `window` parameter
    mean_of: str = ""  # the earlier feature whose z-score it averages
    is_one_sided: bool = False  # only high values are evidence
    is_forecast_error: bool = False  # its center is 0, and its scale has a short horizon
    is_standardized: bool = False  # the statistic is a z-score already
    can_alarm: bool = True  # otherwise it has a size, which ranks samples, but no deviation


FEATURES = (
    Feature("level", BY_STATE, "shift"),
    Feature("short_mean", UNCONDITIONAL, "shift", 1, "level"),
    Feature("long_mean", UNCONDITIONAL, "shift", 4, "level"),
    Feature("drift", UNCONDITIONAL, "drift", 16, "level"),
    Feature("slope", UNCONDITIONAL, "drift", 1),
    Feature("innovation", UNCONDITIONAL, "spike", is_forecast_error=True),
    Feature("local_innovation", BY_LEVEL, "spike", is_forecast_error=True),
    Feature("hourly_innovation", BY_HOUR, "spike", is_forecast_error=True),
    Feature("variance", UNCONDITIONAL, "variance", 1),
    Feature("short_match", BY_LEVEL, "spike", is_one_sided=True),
    Feature("medium_match", BY_LEVEL, "pattern", 1, is_one_sided=True),
    Feature("long_match", BY_LEVEL, "pattern", 4, is_one_sided=True),
    Feature("constant_run", UNCONDITIONAL, "flatline", is_one_sided=True),
    Feature("idle_run", BY_HOUR, "flatline", is_one_sided=True),
    Feature("dwell_time", BY_SIDE, "pattern", 4, is_one_sided=True),
    Feature("daily_residual", BY_HOUR, "pattern"),
    Feature("daily_mean", UNCONDITIONAL, "pattern", 0.5, "daily_residual"),
    Feature("weekly_residual", BY_WEEKDAY, "pattern"),
    Feature("weekly_mean", UNCONDITIONAL, "pattern", 0.5, "weekly_residual"),
    Feature("residual", UNCONDITIONAL, "correlation"),
    Feature("local_residual", BY_PREDICTION, "correlation"),
    Feature("residual_mean", UNCONDITIONAL, "correlation", 0.5, "local_residual"),
    Feature("lagged_residual", UNCONDITIONAL, "correlation"),
    Feature("schedule", UNCONDITIONAL, "pattern", is_one_sided=True, is_standardized=True),
    Feature("first_change", UNCONDITIONAL, "spike", is_one_sided=True, is_standardized=True),
    Feature("baseline", UNCONDITIONAL, "shift", is_standardized=True, can_alarm=False),
)
FEATURE_COUNT = len(FEATURES)
FEATURE_NAMES = tuple(feature.name for feature in FEATURES)

# Kernels write `INDEX.level` for a feature's index, and read the columns as constant arrays.
_Index = NamedTuple("_Index", [(name, int) for name in FEATURE_NAMES])  # type: ignore[misc]
INDEX: Any = _Index(*range(FEATURE_COUNT))
CONDITIONS = np.array([feature.condition for feature in FEATURES])
KINDS = np.array([INCIDENT_KINDS.index(feature.kind) for feature in FEATURES])
SPANS = np.array([feature.span for feature in FEATURES], float)
SOURCES = np.array([getattr(INDEX, feature.mean_of, -1) for feature in FEATURES])
IS_ONE_SIDED = np.array([feature.is_one_sided for feature in FEATURES])
IS_FORECAST_ERROR = np.array([feature.is_forecast_error for feature in FEATURES])
IS_STANDARDIZED = np.array([feature.is_standardized for feature in FEATURES])
# The features of a single reading.
IS_CAPPED = (SPANS == 0) & ~IS_STANDARDIZED & (KINDS != FLATLINE)
IS_CAPPED[INDEX.lagged_residual] = False  # no other feature could agree with it
CAN_ALARM = np.array([feature.can_alarm for feature in FEATURES])
# Where each feature's bins begin among those of a channel, and their total.
BIN_OFFSETS = np.cumulative_sum(BIN_COUNTS[CONDITIONS], include_initial=True)
