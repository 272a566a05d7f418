"""The models together, through the default detector."""

import numpy as np
import pytest

from streamrrcf import StreamRRCF
from streamrrcf.features.surprise.models.regression import GROUP_SIZE
from streamrrcf.features.surprise.parameters import DAY
from streamrrcf.features.surprise.table import INDEX
from streamrrcf.loading import from_bytes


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


def test_relation_is_found_in_every_group():
    rows = np.random.default_rng(0).normal(size=(600, GROUP_SIZE + 3))
    rows[:, -1] = rows[:, -2] + rows[:, -1] / 20
    rows[-1, -2:] = 1, -1
    detector = StreamRRCF(seed=0)
    detector.process_many(rows)
    deviations = detector._snapshot.frontend.encoder.features.evidence["deviation"]
    assert deviations[-2:, INDEX.residual].max() > 3


def test_young_channel_state_is_small():
    detector = StreamRRCF(seed=0)
    detector.process_one({"a": 1.0, "b": 2.0, "c": 3.0})
    assert len(detector.to_bytes()) < 10_000


@pytest.mark.parametrize("seed", range(4))
def test_extreme_values_and_times_give_finite_scores_and_loadable_state(seed):
    rng = np.random.default_rng(seed)
    scales = np.repeat(
        rng.choice([0, 1e-300, 1e-30, 1, 1e30, 1e300], (60, 3)), rng.integers(1, 200, 60), axis=0
    )
    rows = scales * np.where(rng.random(scales.shape) < 0.05, np.nan, rng.normal(size=scales.shape))
    seconds = np.repeat(rng.choice([0, 1e-6, 60, 4000, 1e6], 60), 200)[: len(rows)].cumsum()
    detector = StreamRRCF(seed=0, context=[0] if seed % 2 else None, accept_after=20)
    for start in range(0, len(rows), 500):
        results = detector.process_many(rows[start : start + 500], t=seconds[start : start + 500])
        assert np.isfinite(results.score).all()
        assert detector.clone(include_attributes=True).score_one(rows[0]) == detector.score_one(
            rows[0]
        )


@pytest.mark.parametrize("seed", [11, 23, 31])
def test_long_runs_at_extreme_scales_give_loadable_state(seed):
    """These seeds make the autoregression's moments singular."""
    rng = np.random.default_rng(seed)
    scales = rng.choice([0, 1e-300, 1e-30, 1, 1e30, 1e150, 1e300], (30, 3))
    scales = np.repeat(scales, rng.integers(1, 400, 30), axis=0)
    noise = rng.normal(size=scales.shape)
    rows = scales * np.where(rng.random(scales.shape) < 0.05, np.nan, noise)
    seconds = np.repeat(rng.choice([0, 1e-6, 60, 4000, 1e6], 60), 200)[: len(rows)].cumsum()
    detector = StreamRRCF(seed=0, context=[0], accept_after=20)
    for start in range(0, len(rows), 60):
        detector.process_many(rows[start : start + 60], t=seconds[start : start + 60])
        assert from_bytes(detector.to_bytes()).n_seen == detector.n_seen
