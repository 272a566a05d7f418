"""Daily, weekly and fixed-period transitions, through the default detector."""

import numpy as np
import pytest

from streamrrcf import StreamRRCF

DAY = 86_400


def find_alarms(values, seconds=None):
    return np.flatnonzero(StreamRRCF(seed=0).process_many(values, t=seconds).alarm).tolist()


@pytest.mark.parametrize("period", [170, 1000, 25_000])
def test_fixed_period_job_is_normal_after_four_occurrences(period):
    starts = 2000 + period * np.arange(7)
    values = np.random.default_rng(0).normal(size=starts[-1] + 50)
    values[starts[:, np.newaxis] + np.arange(10)] += 40
    assert [start for start in starts if start in find_alarms(values)] == starts[:4].tolist()


def test_weekly_job_is_normal_after_two_occurrences_and_then_required():
    seconds = 600.0 * np.arange(7 * 7 * 144)
    starts = 1500 + 7 * 144 * np.arange(6)
    values = np.random.default_rng(0).normal(size=len(seconds))
    values[starts[:-1, np.newaxis] + np.arange(12)] += 40
    alarms = find_alarms(values, seconds)
    assert alarms[:2] == starts[:2].tolist()
    assert len(alarms) == 3 and 0 < alarms[2] - starts[-1] <= 4


def test_job_within_gap_is_not_absent():
    seconds = 300.0 * np.arange(12 * 288)
    values = 60.0 * (seconds % DAY // 1800 == 12) + np.random.default_rng(0).normal(
        size=len(seconds)
    )
    is_kept = np.abs(seconds - 10.25 * DAY) > 7200
    assert max(find_alarms(values[is_kept], seconds[is_kept])) < 5 * 288


def test_small_spike_toward_other_operating_state_is_anomalous():
    rng = np.random.default_rng(0)
    durations = rng.integers(1500, 3500, 16)
    values = np.repeat(np.arange(16) % 2 * 100.0, durations) + rng.normal(size=durations.sum())
    values[-50] -= 12
    assert find_alarms(values)[-1] == len(values) - 50
