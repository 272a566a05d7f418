"""Exclude anomalous samples from training; resume training once a change has lasted."""

import math
from datetime import timedelta

import numpy as np

from streamrrcf._typing import StructArray, StructScalar
from streamrrcf.core.learning_action import RUN_COUNT_DECREMENT, LearningAction
from streamrrcf.jit.decorators import inlined

POLICY_STATE = np.dtype(
    [
        ("run_count", np.float64),  # the length of the anomalous run in samples
        ("run_seconds", np.float64),
        ("is_accept_requested", np.int64),  # by an operator's dismissal
    ],
    align=True,
)
POLICY = np.dtype(
    [
        ("state", POLICY_STATE),
        ("is_protecting", np.int64),
        ("accept_after", np.float64),
        ("is_in_seconds", np.int64),
    ],
    align=True,
)


def create_policy(
    protect_detector: bool, accept_after: int | timedelta | None, state: StructArray = None
) -> StructArray:
    limit = accept_after.total_seconds() if isinstance(accept_after, timedelta) else accept_after
    limit = math.inf if limit is None else limit
    is_in_seconds = isinstance(accept_after, timedelta)
    policy = np.array([((0, 0, 0), protect_detector, limit, is_in_seconds)], POLICY)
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
def update_policy(policy: StructScalar, action: LearningAction, time_step: float) -> None:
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
