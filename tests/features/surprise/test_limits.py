import math

import numpy as np
import pytest

from streamrrcf.features.surprise import limits
from streamrrcf.features.surprise.limits import BLOCK_LENGTH, HISTOGRAM, LIMIT
from streamrrcf.features.surprise.parameters import ACCEPTANCE_MARGIN, MIN_LIMIT, Z_INLIER, Z_LIMIT
from tests.features.surprise.helpers import compile_helper

accept_peaks = compile_helper(limits.accept_peaks)
close_block = compile_helper(limits.close_block)
start_limit = compile_helper(limits.start_limit)


class Calibrator:
    def __init__(self, channel_count=1):
        self.record, self.counts = LIMIT.create()[0], np.zeros(HISTOGRAM.shape, HISTOGRAM.dtype)
        self.block_count, self.log_channel_count = 0, math.log(channel_count)
        start_limit(self.record)

    def add_blocks(self, peaks, is_deferred=False):
        """Return the limit that applied to each block."""
        applied = []
        for peak in peaks:
            applied.append(self.record["limit"])
            self.record["block_peak"], self.block_count = peak, self.block_count + 1
            close_block(
                self.record, self.counts, self.block_count, is_deferred, self.log_channel_count
            )
        return np.array(applied)


def generate_gaussian_peaks(seed, count=1000):
    return np.random.default_rng(seed).normal(size=(count, BLOCK_LENGTH)).max(axis=1).clip(0)


@pytest.mark.parametrize("seed", range(3))
def test_limit_of_gaussian_noise_is_near_z_limit(seed):
    peaks = generate_gaussian_peaks(seed, 4000)
    applied = Calibrator().add_blocks(peaks)
    assert (peaks < applied).all()
    assert MIN_LIMIT <= applied[-1] < 1.3 * Z_LIMIT


def test_median_is_that_of_the_local_maxima():
    peaks, calibrator = 3 * generate_gaussian_peaks(0), Calibrator()
    calibrator.add_blocks(peaks)
    maxima, previous, is_rising = [], 0.0, False
    for peak in peaks:
        if is_rising and previous > Z_INLIER and peak > 0.7 * previous:  # a ripple of one peak
            previous = max(peak, previous)
            continue
        if is_rising and peak <= previous:
            maxima.append(previous)
        is_rising, previous = peak > previous, peak
    assert 1 <= calibrator.record["median"] / np.median(maxima) < 1.1  # a bin's upper edge


@pytest.mark.parametrize("size", [30, 1e3, 1e6])
@pytest.mark.parametrize("first_block", [0, 2, 500])
def test_limit_ignores_a_cluster_beyond_a_gap(size, first_block):
    peaks = generate_gaussian_peaks(0)
    peaks[first_block::25] = (
        size * np.random.default_rng(1).uniform(0.9, 1.1, 1000)[first_block::25]
    )
    applied = Calibrator().add_blocks(peaks)
    assert applied[100:].max() < 1.5 * Z_LIMIT


@pytest.mark.parametrize("tail_index", [1.5, 3])
def test_limit_passes_a_pareto_tail(tail_index):
    exceedance_rates = []
    for seed in range(5):
        peaks = 1 + np.random.default_rng(seed).pareto(tail_index, (3000, BLOCK_LENGTH)).max(axis=1)
        exceedance_rates.append((peaks > Calibrator().add_blocks(peaks))[1000:].mean())
    assert (peaks > Z_LIMIT).mean() > 0.08
    assert np.mean(exceedance_rates) < 0.005


def test_limit_forgets_a_tail_that_has_ended():
    calibrator = Calibrator()
    assert calibrator.add_blocks(10 * generate_gaussian_peaks(0))[-1] > 5 * Z_LIMIT
    assert calibrator.add_blocks(generate_gaussian_peaks(1, 10_000))[-1] < 1.3 * Z_LIMIT


def test_feature_that_is_always_zero_gets_a_limit():
    applied = Calibrator().add_blocks(np.zeros(1000))
    assert applied[-1] == pytest.approx(MIN_LIMIT, rel=0.02)


def test_limit_grows_with_the_channel_count():
    peaks = 3 * generate_gaussian_peaks(0)
    assert Calibrator(64).add_blocks(peaks)[-1] > Calibrator().add_blocks(peaks)[-1]


def test_deferred_blocks_add_one_peak():
    long, short = Calibrator(), Calibrator()
    long.add_blocks(np.tile([8.0, 20.0], 100), is_deferred=True)
    short.add_blocks([20.0], is_deferred=True)
    for calibrator in long, short:
        calibrator.add_blocks([0.0])
    assert long.counts.any() and (long.counts == short.counts).all()


def test_accepted_limit_lasts_only_as_long_as_the_change():
    calibrator = Calibrator()
    learned = calibrator.add_blocks(generate_gaussian_peaks(0))[-1]
    calibrator.record["block_peak"] = 40
    accept_peaks(calibrator.record)
    assert calibrator.add_blocks(np.full(500, 40.0)) == pytest.approx(ACCEPTANCE_MARGIN * 40)
    assert calibrator.add_blocks(generate_gaussian_peaks(1, 40))[-1] == pytest.approx(learned, 0.1)
