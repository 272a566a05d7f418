"""The record that every encoder has."""

from streamrrcf._typing import StructScalar
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Int, Record

ENCODER_STATE = Record(
    sample_count=Int(),  # without maintenance
    learned_count=Int(),
    last_score=Float(),  # repeated between strides
)
ENCODER_HEADER = Record(
    state=ENCODER_STATE,
    # Parameters:
    window=Int(),
    stride=Int(),
    normalization=Int(),
    can_accept=Flag(),  # whether a lasting change becomes normal
    is_capped=Flag(),  # whether `score_cap` applies
    uses_time=Flag(),
    # The next sample. `learn_one` reuses what `score_one` computed for it.
    has_memo=Flag(),
    score=Float(),  # NaN until the point is scored
    score_cap=Float(),
    is_suppressed=Flag(),  # whether a mask hides a large deviation, which must not be learned
)


@inlined
def is_stride_end(header: StructScalar) -> bool:
    """Whether the next sample is scored and learned."""
    return bool(header.stride == 1 or (header.state.sample_count + 1) % header.stride == 0)
