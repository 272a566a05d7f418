"""The step, which every route runs. It alone knows the order of the stages.

The scoring half (`encode_sample`, then a score for the point) changes only scratch arrays. The
commit half is `commit_incidents`, `commit_score` and `commit_sample`. `run_steps` runs both within
one call, so an interrupt cannot divide a step. What a kernel cannot do (allocate, sort, call back)
it requests from Python before the next step begins.

`WindowedDetector` and the filters call the parts for the stages that they have.
"""

import math
from typing import NamedTuple

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.core.learning_action import LearningAction
from streamrrcf.core.point_buffer import DUE, LENGTH, pop_due_row
from streamrrcf.core.times import NO_TIME
from streamrrcf.features.encoder import (
    Encoder,
    compute_features,
    compute_observations,
    compute_point,
    update_encoder,
)
from streamrrcf.features.encoder_header import is_stride_end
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
from streamrrcf.persistence.records import Flag, Float, Int, Record
from streamrrcf.pipeline.clock import COMMITTED, NEXT, compute_clock
from streamrrcf.thresholds.learning_policy import compute_action, update_policy
from streamrrcf.thresholds.rolling import RollingThreshold, is_full, is_warm, update_threshold

SCORE, OBSERVE, LEARN = range(3)  # modes; OBSERVE also fills `encoder.observations`

# The bits of the returned status. The first five block the next step until Python resolves them.
NEEDS_THRESHOLD = 1
NEEDS_FOREST_CAPACITY = 2
NEEDS_BUFFER_CAPACITY = 4
NEEDS_SCORE_CAPACITY = 8
HAS_CLOSED_INCIDENT = 16
HAS_OPENED_INCIDENT = 32
HAS_WARMED_UP = 64
IS_AT_ALARM = 128  # the next row would raise an alarm, and was not learned
IS_INCOMPLETE = 256
ROW_SHIFT = 16  # the higher bits of a non-zero status are the index of the next row

_MIN_RELEASED_ROWS = 64  # other threads run during a call with this many rows

SAMPLE = Record(
    seconds=Float(),
    zone=Float(initial=NO_TIME),
    is_skipped=Flag(),
    # The result:
    score=Float(),
    threshold=Float(),
    is_anomaly=Flag(),
    alarm=Flag(),
    missing=Int(),
    incident_id=Int(-1),
)


class PipelineState(NamedTuple):
    clock: StructArray
    encoder: Encoder
    forest: Forest
    threshold: RollingThreshold
    policy: StructArray
    tracker: Tracker


@inlined
def encode_sample(
    clock: StructArray,
    encoder: Encoder,
    tracker: Tracker | None,
    values: FloatArray,
    seconds: float,
    zone: float,
) -> None:
    """Compute the next sample's point, unless it is the memo's.

    The caller must then score the point if `score` in the encoder's header is NaN.
    """
    header, now = encoder.header[0], clock[NEXT]
    is_same = header.has_memo != 0 and now.zone == zone
    is_same &= now.seconds == seconds or zone == NO_TIME
    for channel in range(len(values)):
        value, previous = values[channel], encoder.observations[channel].reading
        is_same &= value == previous or (math.isnan(value) and math.isnan(previous))
        encoder.observations[channel].reading = value
    if is_same:
        return
    compute_clock(clock, seconds, zone)
    compute_features(encoder, values, now.sample_time)
    if tracker is not None:  # noqa: SIM102 (numba prunes only a plain test for None)
        if tracker.dismissals.shape[1]:
            compute_observations(encoder, values)
            mark_dismissed(tracker, encoder.observations, now)
    score_cap = compute_point(encoder)
    header.score_cap = score_cap if header.is_capped else math.inf
    header.score = math.nan if is_stride_end(header) else header.state.last_score
    header.has_memo = 1


@inlined
def commit_incidents(
    tracker: Tracker,
    observations: StructArray,
    values: FloatArray,
    now: StructScalar,
    sample: StructScalar,
) -> None:
    is_skipped, is_anomaly = sample.is_skipped != 0, sample.is_anomaly != 0
    is_tracking = is_anomaly or tracker.header[0].open_count > 0
    if not now.is_pending:
        update_silence(tracker, values, now, is_skipped)
    sample.incident_id = -1
    if is_tracking:
        close_expired(tracker, now, is_anomaly)
        if is_anomaly:
            sample.incident_id = assign_incident(tracker, observations, now, sample.alarm != 0)
        if not is_skipped:
            update_episodes(tracker, observations, now)
    if not is_skipped:
        update_runs(tracker, values)
        if tracker.dismissals.shape[1]:
            update_excursions(tracker, observations, now)


@inlined
def commit_score(
    threshold: RollingThreshold,
    policy: StructScalar,
    score: float,
    is_anomaly: bool,
    action: int,
    time_step: float,
    elapsed: float,
) -> None:
    """Advance the policy and the threshold. `action` is SKIP or from `compute_action`."""
    if action != LearningAction.SKIP:
        update_policy(policy, action, time_step)
    is_excluded = is_anomaly and policy.is_protecting != 0
    is_accepted = action == LearningAction.ACCEPT_DEFERRED
    update_threshold(threshold, score, is_excluded, is_accepted, elapsed)


@inlined
def commit_sample(
    clock: StructArray, encoder: Encoder, values: FloatArray, action: int, is_skipped: bool
) -> None:
    """Advance the encoder and the clock by the encoded sample. Points may become due."""
    header = encoder.header[0]
    if header.stride > 1 and not is_skipped:
        header.state.last_score = header.score if math.isfinite(header.score) else 0.0
    if len(values):
        update_encoder(encoder, values, clock[NEXT], action)
    clock[COMMITTED] = clock[NEXT]
    header.has_memo = 0


@inlined
def _find_requests(state: PipelineState) -> int:
    buffer = state.encoder.buffer
    return int(
        NEEDS_THRESHOLD * math.isnan(state.threshold.header[0].threshold)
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
    """Process `rows` from `start` on, and return 0 or a status.

    `samples` has each row's time, and receives its result. `forecasts` is empty, or receives
    (rows, 2, channels) means and standard deviations. From the row `pause_from` on, an alarm
    returns before its sample is learned. Unless `mode` is LEARN, one row is scored.
    """
    clock, encoder, forest, tracker = state.clock, state.encoder, state.forest, state.tracker
    now, policy, observations = clock[NEXT], state.policy[0], encoder.observations
    header, threshold_header, buffer = encoder.header[0], state.threshold.header[0], encoder.buffer
    has_all_dimensions = forest.frame.shape[1] == len(encoder.point)
    row, status = start, 0
    thread_state = release_gil() if len(rows) - start >= _MIN_RELEASED_ROWS else 0
    while True:
        while buffer.counts[DUE] and has_all_dimensions and has_capacity(forest):
            insert_point(forest, buffer.rows[pop_due_row(buffer)])
        status |= _find_requests(state)
        if status or row == len(rows):
            break
        values, sample = rows[row], samples[row]
        is_skipped = sample.is_skipped != 0

        # The scoring half
        encode_sample(clock, encoder, tracker, values, sample.seconds, sample.zone)
        if math.isnan(header.score):
            header.score = min(score_point(forest, encoder.point), header.score_cap)
        sample.score = score = 0.0 if is_skipped else header.score
        sample.threshold = threshold_header.threshold
        is_anomaly = mode == LEARN and not is_skipped and score > sample.threshold
        is_tracking = mode == LEARN and (is_anomaly or tracker.header[0].open_count > 0)
        is_observed = tracker.dismissals.shape[1] > 0  # by `encode_sample`
        if not is_observed and (is_tracking or mode == OBSERVE or len(forecasts)):
            compute_observations(encoder, values)
        if mode != LEARN:
            row += 1
            break
        is_alarm = is_anomaly and compute_alarm(tracker, observations, now)
        if is_alarm and row >= pause_from:
            status = IS_AT_ALARM
            break
        sample.is_anomaly, sample.alarm, sample.missing = is_anomaly, is_alarm, 0
        for channel in range(len(values)):
            sample.missing += not math.isfinite(values[channel])
            if len(forecasts):
                forecasts[row, 0, channel] = observations[channel].forecast
                forecasts[row, 1, channel] = observations[channel].sigma

        # The commit half
        next_id = tracker.header[0].next_id
        commit_incidents(tracker, observations, values, now, sample)
        status |= HAS_OPENED_INCIDENT * (tracker.header[0].next_id != next_id)
        action = LearningAction.SKIP.value
        if not is_skipped:
            # The time of a provisional sample may be wrong, so it is not learned.
            if not (now.is_provisional and header.uses_time):
                is_suppressed = header.is_suppressed != 0 and sample.threshold < math.inf
                action = compute_action(policy, is_anomaly or is_suppressed, now.step).value
            was_warm = is_warm(threshold_header) and threshold_header.state.sample_count > 0
            elapsed = now.time - now.origin + now.interval
            commit_score(state.threshold, policy, score, is_anomaly, action, now.step, elapsed)
            status |= HAS_WARMED_UP * (is_warm(threshold_header) and not was_warm)
        commit_sample(clock, encoder, values, action, is_skipped)
        row += 1
    if thread_state:
        acquire_gil(thread_state)
    status |= IS_INCOMPLETE * (row < len(rows))
    return status | row << ROW_SHIFT if status else 0
