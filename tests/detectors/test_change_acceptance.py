"""`accept_after`."""

import numpy as np
import pytest

from tests.detector_helpers import compute_anomaly_mask, make_noise


@pytest.mark.parametrize("amplitude", [0, 30])
def test_level_shift_stays_anomalous_without_acceptance(amplitude):
    readings = amplitude * np.sin(np.arange(6000) / 8) + make_noise(6000)
    readings[2000:5000] += 15
    is_anomaly = compute_anomaly_mask(readings, accept_after=None)
    assert is_anomaly[2010:5000].mean() > 0.99 and is_anomaly[5400:].mean() < 0.01


@pytest.mark.parametrize("accept_after", [50, 256, 1000])
def test_level_shift_is_accepted_after_accept_after(accept_after):
    readings = make_noise(4000)
    readings[2000:] += 10
    is_anomaly = compute_anomaly_mask(readings, accept_after=accept_after)[2000:]
    assert is_anomaly[:accept_after].all() and is_anomaly[accept_after + 300 :].mean() < 0.005
