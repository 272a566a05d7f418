"""Window features and normalizers against reference implementations."""

import numpy as np
import pytest
from scipy import stats

from streamrrcf.features.window.normalizers import (
    NORMALIZATIONS,
    SUMMARY_SIZE,
    add_to_summary,
    normalize_value,
)
from streamrrcf.features.window.ring_buffer import RingBuffer
from streamrrcf.features.window.statistics import (
    STATS_NAMES,
    compute_stats,
    create_moments,
    update_moments,
)
from streamrrcf.jit.decorators import kernel


@kernel
def learn_and_normalize(summary, values, value, method):
    for learned in values:
        add_to_summary(summary, 100, learned)
    return normalize_value(summary, method, value)


def normalize_point(points, point, method):
    return [
        learn_and_normalize(np.zeros(SUMMARY_SIZE), values.copy(), value, NORMALIZATIONS[method])
        for values, value in zip(points.T, point, strict=True)
    ]


def compute_reference_stats(window):
    return [
        window.mean(),
        window.std(ddof=1),
        window.min(),
        window.max(),
        np.sqrt(np.mean(window**2)),
        stats.skew(window),
        stats.kurtosis(window),
        np.polyfit(np.arange(len(window)), window, 1)[0],
    ]


def compute_streaming_stats(readings, window):
    """Return the statistics of the last window, after passing every sample through the ring."""
    ring = np.zeros((window, readings.shape[1]))
    summaries = create_moments(ring, 0)
    for index, values in enumerate(readings[:-1]):
        ring[index % window] = values
        update_moments(summaries, ring, index + 1)
    features = np.empty((readings.shape[1], len(STATS_NAMES)))
    compute_stats(summaries, (len(readings) - 1) % window, readings[-1], features)
    return features


@pytest.mark.parametrize("window", [3, 10, 33])
def test_features_match_the_reference(window):
    readings = np.random.default_rng(window).normal([0, 1e4], size=(120, 2))
    for end in range(window, len(readings) + 1):
        np.testing.assert_allclose(
            compute_streaming_stats(readings[:end], window),
            [compute_reference_stats(row) for row in readings[end - window : end].T],
            atol=1e-8,
        )


def test_statistics_are_accurate_after_huge_values_and_a_million_samples():
    readings = np.random.default_rng(0).normal(size=(1_000_000, 1))
    readings[[1000, 500_000, -51], 0] = 1e9, 1e300, -1e30
    np.testing.assert_allclose(
        compute_streaming_stats(readings, 50)[0], compute_reference_stats(readings[-50:, 0])
    )


def test_constant_window_has_zero_higher_moments():
    readings = np.array([[0.3], [0.1 + 0.2], [0.3], [0.1 + 0.2]])
    assert compute_streaming_stats(readings, 4)[0, [1, 5, 6, 7]].tolist() == [0, 0, 0, 0]


def test_missing_reading_and_new_channel_are_imputed():
    ring = RingBuffer(3)
    for value in (1.0, 2.0):
        ring.append(np.array([value]))
    assert ring.build_window(np.array([np.inf, 7.0])).T.tolist() == [[1, 2, 2], [7, 7, 7]]


@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("zscore", lambda x, learned: (x - learned.mean(0)) / learned.std(0, ddof=1)),
        ("range", lambda x, learned: (x - learned.min(0)) / np.ptp(learned, axis=0)),
        ("off", lambda x, learned: x),
    ],
)
def test_normalizers_follow_the_latest_points(method, reference):
    points = np.random.default_rng(0).normal([0, 1e9], size=(251, 2))
    points[10] = 1e30
    expected = reference(points[-1], points[100:-1])
    np.testing.assert_allclose(
        normalize_point(points[:-1], points[-1], method), expected, atol=1e-5
    )


@pytest.mark.parametrize("method", ["zscore", "range"])
def test_constant_input_gives_zeros(method):
    points = np.array([[0.3, 0.0], [0.1 + 0.2, 0.0]] * 5)
    assert normalize_point(points, [0.1 + 0.2, 0.0], method) == [0, 0]
    assert normalize_point(points[:0], [5.0, 5.0], method) == [0, 0]
