"""The constants that tie stages together."""

# The default threshold is this quantile, between a floor that clean noise rarely reaches and a
# ceiling that a clear fault exceeds however often it recurs.
AUTO_QUANTILE = 0.99
SCORE_FLOOR, SCORE_CEILING = 0.72, 0.74
# The bounds for the depth score of other features.
UNCALIBRATED_FLOOR, UNCALIBRATED_CEILING = 0.66, 0.8
DEFAULT_K, DEFAULT_Q = 3.0, 0.9995

# The forest learns a point this many samples late, so that a fault's onset cannot mask the rest.
LEARNING_DELAY = 64
# Learned points are clipped here, so that an undetected fault cannot mask a later one.
MAX_LEARNED_COORDINATE = 0.14
# An excursion above this deviation is deferred even if `direction` or a dismissal suppresses its
# score. Learning it would widen the scales of both directions.
MIN_SUPPRESSED_DEVIATION = 1.3

# With window features, this many standard deviations are a deviation of 1.
WINDOW_Z_LIMIT = 5.25
# Stored points keep their coordinates, so the first ones wait for the normalizer to converge.
NORMALIZER_WARM_UP = 32
# The memory limit of the deferred samples. Acceptance learns the first ones of a longer run.
MAX_DEFERRED_COUNT = 320
