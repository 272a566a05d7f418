"""What the features tell the incident tracker about each channel."""

from streamrrcf.core.results import INCIDENT_KINDS
from streamrrcf.persistence.records import Flag, Float, Int, Record

SPIKE, SHIFT, DRIFT, VARIANCE, FLATLINE, PATTERN, CORRELATION, SILENCE = range(len(INCIDENT_KINDS))
KIND_COUNT = SILENCE  # the kinds that features can indicate

# One channel in the next sample. It is never saved.
OBSERVATION = Record(
    deviation=Float(),  # the largest one; -1 if the channel cannot be anomalous
    kind_deviations=Float()[KIND_COUNT],
    value=Float(),  # the reading, clipped or imputed
    expected=Float(),  # by the feature with the largest deviation
    forecast=Float(),
    sigma=Float(),
    is_above=Flag(),
    # The step writes these two, and the encoder writes the others.
    reading=Float(),  # as it was given: the key of the memo
    is_dismissed=Int(),  # the dismissal mask: pooling leaves the channel out
)
