"""The pipeline's only feedback: what the earlier stages do with a sample that has been scored."""

from enum import IntEnum

# A normal sample shortens a run of anomalies by this much, so an intermittent change accumulates.
RUN_COUNT_DECREMENT = 0.25


class LearningAction(IntEnum):
    """Time advances under every action."""

    LEARN = 0
    DEFER = 1  # anomalous: learn it only if a later sample is ACCEPT_DEFERRED
    ACCEPT_DEFERRED = 2  # the change has lasted: learn the deferred samples, then this one
    DISCARD_DEFERRED = 3  # the excursion has ended: drop the deferred samples, learn this one
    SKIP = 4  # maintenance: never learn it
