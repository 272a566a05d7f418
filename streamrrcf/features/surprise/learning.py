"""Learning the sample whose features `compute_features` has left in the evidence."""

import math

from streamrrcf._typing import FloatArray, StructArray, StructScalar
from streamrrcf.core.learning_action import RUN_COUNT_DECREMENT, LearningAction
from streamrrcf.features.surprise.initialization import initialize_channel
from streamrrcf.features.surprise.matrix_profile import (
    append_history,
    move_origin,
    skip_history,
    unmask_history,
    update_matches,
)
from streamrrcf.features.surprise.normalization import (
    accept_deviation,
    forget_peaks,
    is_censored,
    update_normalizer,
)
from streamrrcf.features.surprise.operating_states import (
    accept_level,
    update_baseline,
    update_level_features,
)
from streamrrcf.features.surprise.regression import update_regression
from streamrrcf.features.surprise.sampling import (
    GAP_STEPS,
    count_skipped_samples,
    update_sampling,
)
from streamrrcf.features.surprise.schedules import (
    BY_SCHEDULE,
    is_explained,
    is_punctual,
    update_schedules,
)
from streamrrcf.features.surprise.seasonal_profile import update_seasonal_profile
from streamrrcf.features.surprise.state import GROUP_SIZE, INIT_SAMPLE_COUNT
from streamrrcf.features.surprise.table import (
    FEATURE_COUNT,
    FLATLINE,
    INNOVATION,
    LEVEL,
    LONG_MATCH,
    RESIDUAL,
    RESIDUAL_MEAN,
    SEASONAL_RESIDUAL,
    SHORT_MATCH,
    Z_LIMIT,
)
from streamrrcf.features.surprise.transitions import (
    MAX_CONTEXT_DELAY,
    is_context_jump,
    update_transition,
)
from streamrrcf.jit.decorators import inlined

_MIN_ANOMALOUS_DEVIATION = 0.7  # below this, a channel is normal even in an anomalous sample
_MUTED_WINDOWS = 12  # after a gap or a rare transition, until the long match has forgotten it
_UNMASKED_ONSET_LENGTH = 8
_FIRST_CHANGE_HORIZON = 8192
_MAX_SKIPPED_COUNT = 1024


@inlined
def update_features(
    channels: StructArray,
    stream: StructScalar,
    values: FloatArray,
    time: float,
    evidence: StructArray,
    action: LearningAction,
) -> None:
    """A skipped sample changes nothing, so the next one follows a gap."""
    if action == LearningAction.SKIP:
        return
    is_deferred = action == LearningAction.DEFER
    if action == LearningAction.DISCARD_DEFERRED:
        stream.deferred_count = 0.0
    elif action != LearningAction.ACCEPT_DEFERRED:
        stream.deferred_count = max(
            stream.deferred_count + (1 if is_deferred else -RUN_COUNT_DECREMENT), 0.0
        )
    stream.context_jump_age = max(stream.context_jump_age - 1, 0)
    stream.first_change_count *= 1 - 1 / _FIRST_CHANGE_HORIZON
    has_started = False
    for index in range(len(channels)):
        channel, own = channels[index], evidence[index]
        sampling, tracker = channel.sampling, channel.tracker
        if own.is_present:
            has_started = True
            stream.first_change_count += own.is_first_change and not channel.is_context
            if is_context_jump(channel, own):
                stream.context_jump_age = MAX_CONTEXT_DELAY
            _update_channel(channel, stream, time, own, action)
        elif not math.isfinite(values[index]):
            sampling.missing_count += 1
            continue
        else:
            sampling.init_buffer[sampling.count] = own.reading
            if sampling.count == INIT_SAMPLE_COUNT - 1:
                initialize_channel(channel, own.scratch)
        update_sampling(sampling, tracker.states[tracker.current], time, own)
    if has_started and len(channels) > 1:
        stream.regression_count += not is_deferred
        for start in range(0, len(channels) - 1, GROUP_SIZE):
            group, group_evidence = (
                channels[start : start + GROUP_SIZE],
                evidence[start : start + GROUP_SIZE],
            )
            update_regression(group, stream.regression_count, group_evidence, not is_deferred)


@inlined
def start_calendar(channels: StructArray, stream: StructScalar, time: float) -> None:
    """After the first sample with a time, forget what was measured in sample counts."""
    stream.has_calendar = True
    for channel in channels:
        channel.sampling.interval, channel.sampling.last_time = 0.0, time
        channel.tracker.transition.time = time
        for transition in channel.schedules.transitions:
            transition.period = 0.0


@inlined
def _update_channel(
    channel: StructScalar,
    stream: StructScalar,
    time: float,
    evidence: StructScalar,
    action: LearningAction,
) -> None:
    tracker, normalizer, deviation = channel.tracker, channel.normalizer, evidence.deviation
    is_normal = is_unrelated = True  # by the channel's own features, and by its residuals
    if action == LearningAction.DEFER or action == LearningAction.ACCEPT_DEFERRED:
        for feature in range(FEATURE_COUNT):
            if feature in (RESIDUAL, RESIDUAL_MEAN):
                is_unrelated &= deviation[feature] < _MIN_ANOMALOUS_DEVIATION
            else:
                is_normal &= (
                    deviation[feature] < _MIN_ANOMALOUS_DEVIATION or channel.is_context != 0
                )
    change = -RUN_COUNT_DECREMENT if is_normal and is_unrelated else 1.0
    normalizer.anomalous_count = max(normalizer.anomalous_count + change, 0.0)

    is_large = abs(evidence.error) > 2 * Z_LIMIT * evidence.sigma
    if evidence.explanation.cause == BY_SCHEDULE and is_large and is_punctual(channel.schedules):
        forget_peaks(normalizer.features[INNOVATION], abs(evidence.error) / evidence.sigma)
        z_score = abs(evidence.difference[LEVEL]) / evidence.level_std
        forget_peaks(normalizer.features[LEVEL], max(z_score, 2 * Z_LIMIT))
    update_normalizer(
        normalizer, stream, evidence, is_normal and is_unrelated, tracker.current == tracker.home
    )
    _update_history(channel, stream, evidence, is_normal)
    if stream.has_calendar:
        update_seasonal_profile(channel, time, evidence)
    if not (is_explained(evidence.explanation) or evidence.is_first_change):
        update_level_features(tracker, stream.window, evidence, is_normal)
    update_baseline(tracker, channel.sampling.count, evidence)
    channel.schedules.violation_rows_left = max(channel.schedules.violation_rows_left - 1, 0)
    update_transition(channel, stream, time, evidence)
    if not tracker.is_in_transition:
        update_schedules(channel, stream, time, evidence.reading)
    # A channel that departed late in the run of anomalies waits for its own turn.
    if (
        action == LearningAction.ACCEPT_DEFERRED
        and normalizer.anomalous_count > stream.deferred_count / 2
    ):
        _accept_change(channel, stream, evidence)


@inlined
def _update_history(
    channel: StructScalar, stream: StructScalar, evidence: StructScalar, is_normal: bool
) -> None:
    profile, tracker, calibrations = (
        channel.matrix_profile,
        channel.tracker,
        channel.normalizer.features,
    )
    skip_history(
        profile, min(count_skipped_samples(channel.sampling, evidence.step), _MAX_SKIPPED_COUNT)
    )
    update_matches(channel, stream.window, evidence)
    is_outlier = is_censored(calibrations[LEVEL]) or is_censored(calibrations[INNOVATION])
    is_masked = not is_normal and (is_outlier or not stream.can_accept)
    append_history(profile, evidence.reading, is_masked, stream.can_accept != 0)

    muted_count = _MUTED_WINDOWS * stream.window
    is_return = tracker.current != tracker.home and channel.normalizer.anomalous_count > 8
    is_rare = is_explained(evidence.explanation) and (
        tracker.visit_length > muted_count or is_return
    )
    is_muted = is_rare or evidence.step > GAP_STEPS
    profile.muted_count = muted_count if is_muted else max(profile.muted_count - 1, 0)
    is_far = abs(evidence.reading - profile.origin) > 1e3 * evidence.level_std
    if channel.sampling.count % 1024 == 80 and is_far and is_normal:
        move_origin(profile, tracker.states[tracker.home].mean)


@inlined
def _accept_change(channel: StructScalar, stream: StructScalar, evidence: StructScalar) -> None:
    tracker, normalizer, profile = channel.tracker, channel.normalizer, channel.matrix_profile
    is_new_state = tracker.current != tracker.home
    accept_level(tracker, evidence)
    # The onset stays masked, so that the same jump is a surprise again if the old level returns.
    unmask_history(profile, int(normalizer.anomalous_count) - _UNMASKED_ONSET_LENGTH)
    if is_new_state:
        profile.muted_count = _MUTED_WINDOWS * stream.window
    for feature in range(RESIDUAL_MEAN + 1):
        is_match = SHORT_MATCH <= feature <= LONG_MATCH
        if feature >= SEASONAL_RESIDUAL or (is_match and not is_new_state):
            accept_deviation(normalizer.features[feature], evidence.min_limit[feature])
    channel.sampling.is_flatline_accepted |= evidence.deviation[FLATLINE] > _MIN_ANOMALOUS_DEVIATION
