import math

import numpy as np
import pytest

from streamrrcf.features.surprise.models import matrix_profile as model
from streamrrcf.features.surprise.models.matrix_profile import (
    MATRIX_PROFILE,
    History,
    compute_history_shapes,
    resize_history,
)
from tests.features.surprise.helpers import compile_helper

append_history = compile_helper(model.append_history)
get_reading = compile_helper(model.get_reading)
move_origin = compile_helper(model.move_origin)
needs_resizing = compile_helper(model.needs_resizing)
predict_matches = compile_helper(model.predict_matches)
update_matches = compile_helper(model.update_matches)

WINDOW, UNBOUNDED, MAX_COUNT = 16, (math.inf,) * 3, 10**9


def create_history(counts):
    return History(
        *(np.zeros(shape, np.float32) for shape in compute_history_shapes(np.array(counts)))
    )


class Matcher:
    """One channel, whose history is allocated for `capacity` readings and then grows."""

    def __init__(self, capacity=0):
        self.profile, self.history = MATRIX_PROFILE.create()[0], create_history([capacity])

    def predict(self, reading, bounds=UNBOUNDED):
        values, recent, _ = (array[0] for array in self.history)
        return predict_matches(self.profile, values, recent, reading, WINDOW, bounds)

    def learn(self, readings, is_masked=False, bounds=UNBOUNDED):
        for reading in readings:
            values, recent, long = (array[0] for array in self.history)
            update_matches(self.profile, values, recent, long, reading, WINDOW, bounds)
            append_history(self.profile, values, reading, is_masked)
            if needs_resizing(self.profile, self.history):
                self.history = resize_history(self.history, [0], np.array([self.profile["count"]]))
        return self

    def get_latest(self, count):
        return [
            get_reading(self.profile, self.history.values[0], lag) for lag in range(count, 0, -1)
        ]


@pytest.mark.parametrize("length", [3001, 20_003])
def test_recent_matches_equal_exhaustive_search(length):
    readings = np.random.default_rng(length).random(length)
    matcher = Matcher().learn(readings[:-1])
    windows = np.lib.stride_tricks.sliding_window_view(readings, 500)
    lag_count = matcher.history.recent_distances.shape[-1]
    differences = abs(windows[-lag_count : -2 * WINDOW] - windows[-1])
    expected = [
        (differences @ (rate * (1 - rate) ** np.arange(500)[::-1])).min()
        for rate in (model._SHORT_RATE, 1 / (1 + WINDOW))
    ]
    np.testing.assert_allclose(matcher.predict(readings[-1])[:2], expected, rtol=1e-4)


def test_long_match_finds_a_subsequence_beyond_the_recent_history():
    readings, lag = np.random.default_rng(0).random(15_001), 12_345
    readings[-600:] = readings[-600 - lag : -lag]
    profile = Matcher().learn(readings).profile
    assert profile["best_lag"] == lag and profile["long_distance"] < 1e-3


def test_short_history_has_no_match():
    assert np.isnan(Matcher().learn(np.ones(2 * WINDOW)).predict(1.0)).all()


def test_results_do_not_depend_on_when_the_history_grows():
    growing, allocated = Matcher(), Matcher(MAX_COUNT)
    for reading in 5 + np.random.default_rng(0).normal(size=9000):
        assert growing.predict(reading) == pytest.approx(allocated.predict(reading), nan_ok=True)
        growing.learn([reading])
        allocated.learn([reading])
    assert growing.history.values.shape == allocated.history.values.shape


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4, 5, 9, 100])
def test_resizing_is_requested_exactly_when_the_shapes_change(channel_count):
    history = create_history([0] * channel_count)
    for count in sorted({2**power + offset for power in range(17) for offset in (-1, 0)}):
        counts, profile = np.full(channel_count, count), MATRIX_PROFILE.create(count=count)[0]
        is_stale = history.values.shape != compute_history_shapes(counts)[0]
        assert needs_resizing(profile, history) == is_stale
        history = create_history(counts)


def test_added_channels_shrink_the_history_and_keep_the_latest_readings():
    matcher = Matcher().learn(np.arange(20_000.0))
    matcher.history = resize_history(matcher.history, [0], np.array([20_000] + [0] * 7))
    length = matcher.history.long_distances.shape[1]
    assert length < create_history([MAX_COUNT]).long_distances.shape[1]
    assert matcher.get_latest(length) == list(range(20_000 - length, 20_000))
    assert not matcher.history.values[1:].any()


def test_masked_readings_continue_the_best_match():
    readings = np.tile(np.random.default_rng(0).random(100), 20)
    matcher = Matcher().learn(readings[:1700]).learn(np.full(300, 99.0), is_masked=True)
    assert matcher.get_latest(300) == pytest.approx(readings[1700:])


def test_bounded_spike_leaves_no_tail():
    readings, bounds = np.tile(np.random.default_rng(0).random(100), 20), (1.0,) * 3
    readings[-50] = 1e9
    assert max(Matcher().learn(readings[:-1], bounds=bounds).predict(readings[-1], bounds)) < 0.1


def test_moving_the_origin_keeps_the_readings():
    readings = 1000 + np.random.default_rng(0).random(300)
    matcher = Matcher().learn(readings)
    move_origin(matcher.profile, matcher.history.values[0], 1000.0)
    assert matcher.profile["origin"] == 1000
    assert matcher.get_latest(300) == pytest.approx(readings)
