"""Exclude anomalous samples from training; resume training once a change has lasted."""

import math
from datetime import timedelta

from streamrrcf._typing import StructArray, StructScalar
from streamrrcf.core.learning_action import RUN_COUNT_DECREMENT, LearningAction
from streamrrcf.jit.decorators import inlined
from streamrrcf.persistence.records import Flag, Float, Record

POLICY_STATE = Record(
    run_count=Float(0),  # the length of the anomalous run in samples
    run_seconds=Float(),
    is_accept_requested=Flag(),  # by an operator's dismissal
)
POLICY = Record(
    state=POLICY_STATE,
    is_protecting=Flag(),
    accept_after=Float(0, math.inf),
    is_in_seconds=Flag(),
)


def create_policy(
    protect_detector: bool, accept_after: int | timedelta | None, state: StructArray = None
) -> StructArray:
    limit = accept_after.total_seconds() if isinstance(accept_after, timedelta) else accept_after
    policy = POLICY.create(
        is_protecting=protect_detector,
        accept_after=math.inf if limit is None else limit,
        is_in_seconds=isinstance(accept_after, timedelta),
    )
    if state is not None:
        policy["state"] = state
    return policy


@inlined
def compute_action(policy: StructScalar, is_anomaly: bool, time_step: float) -> LearningAction:
    state = policy.state
    if state.is_accept_requested:
        return LearningAction.ACCEPT_DEFERRED
    length = state.run_seconds if policy.is_in_seconds else state.run_count
    step = time_step if policy.is_in_seconds else 1.0
    if is_anomaly and policy.is_protecting:
        is_accepted = length + step > policy.accept_after
        return LearningAction.ACCEPT_DEFERRED if is_accepted else LearningAction.DEFER
    if state.run_count and (length > policy.accept_after or length <= RUN_COUNT_DECREMENT * step):
        return LearningAction.DISCARD_DEFERRED
    return LearningAction.LEARN


@inlined
def update_policy(policy: StructScalar, action: int, time_step: float) -> None:
    state = policy.state
    if state.is_accept_requested or action == LearningAction.DISCARD_DEFERRED:
        state.run_count = state.run_seconds = 0.0
        state.is_accept_requested = 0
    elif action != LearningAction.LEARN:
        state.run_count += 1
        state.run_seconds += time_step
    elif state.run_count:
        state.run_count = max(state.run_count - RUN_COUNT_DECREMENT, RUN_COUNT_DECREMENT)
        state.run_seconds = max(state.run_seconds - RUN_COUNT_DECREMENT * time_step, 0.0)
