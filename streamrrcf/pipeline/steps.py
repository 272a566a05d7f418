"""The step kernel, which every route runs. It alone knows the order of the stages.

A step changes all of the state within one call, so an interrupt cannot divide it. What a kernel
cannot do (allocate, sort, call back) it requests from Python before the next step begins.
"""

import math
from typing import NamedTuple

import numpy as np

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.times import NO_TIME
from streamrrcf.forest.model import Forest, has_capacity, insert_point, score_point
from streamrrcf.incidents.dismissal import mark_dismissed, update_excursions
from streamrrcf.incidents.records import Tracker
from streamrrcf.incidents.silence import update_silence
from streamrrcf.incidents.tracker import (
    assign_incident,
    close_expired,
    compute_alarm,
    update_episodes,
    update_runs,
)
from streamrrcf.jit.decorators import inlined, kernel
from streamrrcf.jit.gil import acquire_gil, release_gil
from streamrrcf.pipeline.clock import COMMITTED, NEXT, compute_clock
from streamrrcf.pipeline.encoder import (
    Encoder,
    compute_features,
    compute_observations,
    compute_point,
    update_encoder,
)
from streamrrcf.pipeline.encoder_header import is_stride_end
from streamrrcf.pipeline.point_buffer import DUE, LENGTH, pop_due_row
from streamrrcf.thresholds.learning_policy import compute_action, update_policy
from streamrrcf.thresholds.rolling import RollingThreshold, is_full, is_warm, update_threshold

SCORE, OBSERVE, LEARN = range(3)  # modes; OBSERVE also fills `encoder.observations`

# The bits of the returned status. The first five block the next step until Python resolves them.
NEEDS_LEVEL = 1
NEEDS_FOREST_CAPACITY = 2
NEEDS_BUFFER_CAPACITY = 4
NEEDS_SCORE_CAPACITY = 8
HAS_CLOSED_INCIDENT = 16
HAS_OPENED_INCIDENT = 32
HAS_WARMED_UP = 64
IS_AT_ALARM = 128  # the row at `next_row` would raise an alarm, and was not learned
IS_INCOMPLETE = 256

_MIN_RELEASED_ROWS = 64  # other threads run during a call with this many rows

HEADER = np.dtype(
    [
        ("next_row", np.int64),
        ("is_capped", np.int64),
        ("uses_time", np.int64),
        ("dimension_count", np.int64),  # of the forest
        ("has_warmed_up", np.int64),
        # The memo: `learn_one` reuses what `score_one` computed for the same sample.
        ("has_memo", np.int64),
        ("memo_score", np.float64),
    ],
    align=True,
)
SAMPLE = np.dtype(
    [
        ("seconds", np.float64),
        ("zone", np.float64),
        ("score", np.float64),
        ("threshold", np.float64),
        ("alarm", np.int64),
        ("missing", np.int64),
        ("incident_id", np.int64),
        ("is_skipped", np.int64),
    ],
    align=True,
)


class PipelineState(NamedTuple):
    header: StructArray
    memo_values: FloatArray
    clock: StructArray
    encoder: Encoder
    forest: Forest
    threshold: RollingThreshold
    policy: StructArray
    tracker: Tracker


@inlined
def _has_memo(state: PipelineState, values: FloatArray, sample: StructScalar) -> bool:
    now = state.clock[NEXT]
    is_same = state.header[0].has_memo != 0 and now.zone == sample.zone
    is_same &= now.seconds == sample.seconds or sample.zone == NO_TIME
    for channel in range(len(values)):
        value, previous = values[channel], state.memo_values[channel]
        is_same &= value == previous or (math.isnan(value) and math.isnan(previous))
        state.memo_values[channel] = value
    return bool(is_same)


@inlined
def _find_requests(state: PipelineState) -> int:
    buffer = state.encoder.buffer
    return int(
        NEEDS_LEVEL * math.isnan(state.threshold.header[0].level)
        | NEEDS_FOREST_CAPACITY * (buffer.counts[DUE] > 0)
        | NEEDS_BUFFER_CAPACITY * (buffer.counts[LENGTH] == len(buffer.tags))
        | NEEDS_SCORE_CAPACITY * is_full(state.threshold)
        | HAS_CLOSED_INCIDENT * (state.tracker.header[0].closed_count > 0)
    )


@kernel
def run_steps(
    state: PipelineState,
    rows: FloatArray,
    samples: StructArray,
    forecasts: FloatArray,
    start: int,
    pause_from: int,
    mode: int,
) -> int:
    """Process `rows` from `start` on, and return 0 or the status bits.

    `samples` has each row's time, and receives its result. `forecasts` is empty, or receives
    (rows, 2, channels) means and standard deviations. From the row `pause_from` on, an alarm
    returns before its sample is learned. Unless `mode` is LEARN, one row is scored.
    """
    header, encoder, forest, tracker = state.header[0], state.encoder, state.forest, state.tracker
    now, policy, observations = state.clock[NEXT], state.policy[0], encoder.observations
    encoder_header, threshold_header = encoder.header[0], state.threshold.header[0]
    buffer, has_dismissals = encoder.buffer, tracker.dismissals.shape[1] > 0
    row, status = start, 0
    thread_state = release_gil() if len(rows) - start >= _MIN_RELEASED_ROWS else 0
    while True:
        while (
            buffer.counts[DUE]
            and header.dimension_count == len(encoder.point)
            and has_capacity(forest)
        ):
            insert_point(forest, buffer.rows[pop_due_row(buffer)])
        status |= _find_requests(state)
        if status or row == len(rows):
            break
        values, sample = rows[row], samples[row]
        is_skipped = sample.is_skipped != 0

        # Score. Only scratch arrays change.
        if not _has_memo(state, values, sample):
            compute_clock(state.clock, sample.seconds, sample.zone)
            compute_features(encoder, values, now.sample_time)
            if has_dismissals:
                compute_observations(encoder, values)
                mark_dismissed(tracker, observations, now)
            score_cap = compute_point(encoder)
            score = encoder_header.state.last_score
            if is_stride_end(encoder_header):
                score = score_point(forest, encoder.point)
                score = min(score, score_cap) if header.is_capped else score
            header.has_memo, header.memo_score = 1, score
        sample.score = score = 0.0 if is_skipped else header.memo_score
        sample.threshold = threshold_header.level
        is_anomaly = mode == LEARN and not is_skipped and score > sample.threshold
        is_tracking = mode == LEARN and (is_anomaly or tracker.header[0].open_count > 0)
        if not has_dismissals and (is_tracking or mode == OBSERVE or len(forecasts)):
            compute_observations(encoder, values)
        if mode != LEARN:
            row += 1
            break
        is_alarm = is_anomaly and compute_alarm(tracker, observations, now)
        if is_alarm and row >= pause_from:
            status = IS_AT_ALARM
            break

        # Incidents
        next_id = tracker.header[0].next_id
        if not now.is_pending:
            update_silence(tracker, values, now, is_skipped)
        sample.alarm, sample.incident_id, sample.missing = is_alarm, -1, 0
        if is_tracking:
            close_expired(tracker, now, is_anomaly)
            if is_anomaly:
                sample.incident_id = assign_incident(tracker, observations, now, is_alarm)
            if not is_skipped:
                update_episodes(tracker, observations, now)
        if not is_skipped:
            update_runs(tracker, values)
            if has_dismissals:
                update_excursions(tracker, observations, now)
        status |= HAS_OPENED_INCIDENT * (tracker.header[0].next_id != next_id)
        for channel in range(len(values)):
            sample.missing += not math.isfinite(values[channel])
            if len(forecasts):
                forecasts[row, 0, channel] = observations[channel].forecast
                forecasts[row, 1, channel] = observations[channel].sigma

        # Threshold and policy. The time of a provisional sample may be wrong, so it is not learned.
        action = LearningAction.SKIP
        if not is_skipped:
            if not (now.is_provisional and header.uses_time):
                is_withheld = encoder_header.is_withheld != 0 and sample.threshold < math.inf
                action = compute_action(policy, is_anomaly or is_withheld, now.step)
                update_policy(policy, action, now.step)
            update_threshold(
                state.threshold,
                score,
                is_anomaly and policy.is_protecting != 0,
                action == LearningAction.ACCEPT_DEFERRED,
                now.time - now.origin + now.interval,
            )
            encoder_header.state.last_score = score
            if not header.has_warmed_up and is_warm(threshold_header):
                header.has_warmed_up = 1
                status |= HAS_WARMED_UP

        if len(values):
            update_encoder(encoder, values, now, action)
        state.clock[COMMITTED] = now
        header.has_memo = 0
        row += 1
    header.next_row = row
    if thread_state:
        acquire_gil(thread_state)
    return status | IS_INCOMPLETE * (row < len(rows))
