"""The table of default features. A row's position is the feature's index in every array."""

from typing import NamedTuple

import numpy as np


class Feature(NamedTuple):
    name: str
    span: float  # the time scale, in multiples of the `window` parameter
    weight: float  # in the point; features that repeat each other's evidence weigh less
    is_one_sided: bool  # only values above the mean are evidence
    has_direction: bool  # the `direction` parameter can select it
    kind: str  # of the incident that it leads


FEATURES = (
    Feature("level", 0.0, 0.6, False, True, "shift"),
    Feature("innovation", 0.0, 1.15, False, True, "spike"),
    Feature("short_match", 0.0, 0.68, True, True, "spike"),
    Feature("medium_match", 1.125, 0.85, True, True, "pattern"),
    Feature("long_match", 4.0, 1.1, True, True, "pattern"),
    Feature("short_mean", 1.0, 0.72, False, True, "shift"),
    Feature("long_mean", 4.0, 0.65, False, True, "shift"),
    Feature("variance", 1.0, 1.1, False, False, "variance"),
    Feature("seasonal_residual", 0.5, 1.25, False, True, "pattern"),
    Feature("residual", 0.0, 1.1, False, True, "correlation"),
    Feature("residual_mean", 0.5, 0.85, False, True, "correlation"),
    Feature("drift", 4.0, 1.2, False, True, "drift"),
    Feature("flatline", 0.0, 1.4, True, False, "flatline"),
    Feature("schedule", 0.0, 1.0, True, True, "pattern"),
)
FEATURE_COUNT = len(FEATURES)
LEVEL, INNOVATION, SHORT_MATCH, MEDIUM_MATCH, LONG_MATCH, SHORT_MEAN, LONG_MEAN = range(7)
VARIANCE, SEASONAL_RESIDUAL, RESIDUAL, RESIDUAL_MEAN, DRIFT, FLATLINE, SCHEDULE = range(7, 14)

# The normalizer learns the limits of the features before DRIFT. The others compute their own.
CALIBRATED_COUNT = DRIFT

SPANS = np.array([feature.span for feature in FEATURES])
WEIGHTS = np.array([feature.weight for feature in FEATURES])
IS_ONE_SIDED = np.array([feature.is_one_sided for feature in FEATURES])

# Gaussian noise exceeds this many standard deviations once in 6 million samples.
Z_LIMIT = 5.25
# A recurring state that holds more than this fraction of the time is normal.
MIN_STATE_FRACTION = 0.15
