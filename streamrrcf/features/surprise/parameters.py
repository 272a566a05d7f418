"""The numbers that decide what the default features find. Sizes of arrays stand with the arrays."""

import math

# Gaussian noise exceeds this many standard deviations once in 6 million samples.
Z_LIMIT = 5.25
# Iglewicz and Hoaglin's (1993) bound on a robust z-score. A reading within it fits a model.
Z_INLIER = 3.5
MEAN_ABSOLUTE_TO_STD = math.sqrt(math.pi / 2)
# Scales stay between this and its reciprocal, so that their squares are finite.
MIN_SCALE = 1e-100

HOUR = 3600.0
DAY = 24 * HOUR
WEEK = 7 * DAY

# Horizons of exponential forgetting, in samples. A seasonal one is in visits to a time of day.
SHORT_HORIZON = 512
LONG_HORIZON = 16_384
SEASONAL_HORIZON = 32

# Readings that start a channel, and observations up to which a bin learns anomalous ones too.
INIT_SAMPLE_COUNT = 16
# With this many observations, a bin's scale is about doubled for its own uncertainty.
PRIOR_COUNT = 7.0
# A bin stands in for its neighbor if it has at least this fraction of the neighbor's count.
MIN_NEIGHBOR_SHARE = 0.25
BINS_PER_STD = 3.0

# A step of more than this many mean intervals is a gap.
GAP_STEPS = 8.0
# This many equal readings are a constant run, which says nothing about the noise.
CONSTANT_RUN_LENGTH = 8

# A level at which a channel spends this share of the time is an operating state.
MIN_STATE_SHARE = 0.15
# Transitions to an operating state, and on a schedule, that make the next one normal.
STATE_PRECEDENT_COUNT, SCHEDULE_PRECEDENT_COUNT, WEEKLY_PRECEDENT_COUNT = 3, 4, 2
# Two transitions are similar if their first steps are within this factor.
STEP_RATIO = 3.0
# A transition may exceed its precedents by this fraction of their range.
PEAK_TOLERANCE = 0.1
# An occurrence is on time within this fraction of its period, or of a day.
PERIOD_TOLERANCE = 0.01
# Transitions at random times must pass as a schedule less often than this.
MAX_SCHEDULE_PROBABILITY = 2e-5
# Samples without a jump that end a transition, and from a context jump to one that it explains.
SETTLING_COUNT = 4

# A relation is used if it leaves at most this fraction of a channel's variance unexplained.
MAX_UNEXPLAINED_VARIANCE = 0.5
# A relation is trusted to this fraction of what it predicts.
RELATION_TOLERANCE = 0.01

# The least scale of a statistic, as a fraction of the noise.
MIN_RELATIVE_SCALE = 0.1
MIN_RUN_SCALE = 3.0  # samples
# A match's least scale is this times its usual distance, times the square of that distance over
# the channel's own movement. That ratio is about 0.5 on a random walk, and 0.1 on a pattern.
MATCH_SCALE_FACTOR, MAX_MATCH_RATIO = 3.0, 0.6
# A two-valued channel's deviations are multiplied by this: one step is all that it can move.
BINARY_WEIGHT = 0.3
FIRST_CHANGE_Z_SCORE = 4 * Z_LIMIT

# The calibrator; see limits.py.
PEAK_HORIZON = 512  # peaks, of about 48 samples each
BULK_QUANTILE = 0.7  # what is more frequent than the rest of the peaks is not rare
TAIL_RANK, MAX_TAIL_SHARE = 2.5, 0.1  # so that two faults cannot move the tail
TAIL_MARGIN = 1.2
TAIL_MARGIN_GROWTH = 0.1  # per log(channels), since some channel's tail is always underestimated
TAIL_MARGIN_PRIOR = 20.0  # peaks
# The reach is MIN_REACH times the tail. It grows with this power of the ratio of a high quantile
# to the median, beyond the ratio that Gaussian noise has.
MIN_REACH, REACH_EXPONENT, HIGH_QUANTILE, GAUSSIAN_TAIL_RATIO = 1.45, 3.0, 0.98, 1.5
MIN_LIMIT, MIN_LIMIT_PRIOR = 4.0, 11.0  # the second is divided by the number of peaks
ACCEPTANCE_MARGIN = 1.5

# A channel takes part in an anomalous sample if one of its deviations exceeds this.
MIN_ANOMALOUS_DEVIATION = 0.7
# Above this, its reading is left out of the history, so that it is no match for the next fault.
MIN_MASKED_DEVIATION = 1.25
# A change is still growing if its trend would add this fraction within SHORT_HORIZON.
MAX_ACCEPTED_GROWTH = 0.2

# The score; see pooling.py.
ALARM_SHARE = 0.6  # of the range of scores, for the evidence
ALARM_EXPONENT = 8
HYSTERESIS = 2.0  # multiplies the evidence of a sample that follows an anomalous one
THRESHOLD_ODDS = 3.0  # at an evidence of 1
HALF_RANKING_SIZE = 8.0  # the weak evidence that takes half of its share
MEMORY_WINDOWS = 16
# The weight of a feature before the fit, which pulls toward it.
PRIOR_WEIGHT = 0.35
# One reading can be far off by one measure and ordinary by the others, so several must agree.
EVIDENCE_CAP = 1.8
