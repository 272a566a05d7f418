"""What has happened in a stream does not hide a later fault, and does not add alarms to it."""

import numpy as np
import pytest

from tests.detector_helpers import list_alarms, make_detector, make_noise

pytestmark = pytest.mark.parametrize("seed", range(3))


def test_growing_change_stays_anomalous(seed):
    readings = make_noise(3000, seed=seed) + (np.maximum(np.arange(3000) - 1000, 0) / 70) ** 2
    assert make_detector().process_many(readings).is_anomaly[1300:].all()


@pytest.mark.parametrize("fault", ["spike", "freeze"])
def test_thirtieth_recurrence_of_a_fault_alarms(fault, seed):
    starts = 5000 + np.random.default_rng(seed).integers(2500, 5000, 30).cumsum()
    readings = make_noise(starts[-1] + 400, seed=seed)
    for start in starts:
        if fault == "spike":
            readings[start] = 8
        else:
            readings[start : start + 300] = readings[start - 1]
    alarm = make_detector().process_many(readings).alarm
    assert all(alarm[start : start + 40].any() for start in starts)


def test_spike_is_detected_after_a_change_of_sampling_rate(seed):
    seconds = np.r_[np.full(3000, 60.0), np.full(1500, 1.0)].cumsum()
    readings = 20 * np.sin(2 * np.pi * seconds / 86_400) + make_noise(4500, seed=seed)
    readings[-1] += 15
    assert make_detector().process_many(readings, t=seconds).alarm[-1]


def test_end_of_suppressed_periodic_dips_is_no_alarm(seed):
    readings = make_noise(6000, seed=seed)
    readings[500:4001:500] -= 20
    assert list_alarms(make_detector(direction="up").process_many(readings)) == []


def test_return_to_a_constant_value_is_no_second_incident(seed):
    readings = np.r_[np.full(1000, 5.0), 9 + make_noise(300, seed=seed) / 10, np.full(1000, 5.0)]
    assert list_alarms(make_detector().process_many(readings)) == [1000]


def test_spike_in_a_correlated_channel_is_a_spike(seed):
    readings = 10 * make_noise(3100, 1, seed=seed) + make_noise(3100, 4, seed=seed + 9)
    readings[3000, 2] += 20
    [incident] = make_detector().process_many(readings).incidents
    assert (incident.channel, incident.kind) == (2, "spike")


@pytest.mark.parametrize(("length", "later_size", "later_length"), [(8, -12, 8), (60, 14, 1)])
def test_dismissal_does_not_hide_another_direction_or_size(length, later_size, later_length, seed):
    readings, detector = make_noise(4000, seed=seed), make_detector()
    readings[2000 : 2000 + length] += 12 if length == 8 else 10
    readings[3500 : 3500 + later_length] += later_size
    detector.dismiss_incident(detector.process_many(readings[:3000]).incidents[0].id)
    assert detector.process_many(readings[3000:]).alarm[500:502].any()


def test_threshold_rises_on_a_noisy_stream(seed):
    readings = make_noise(8000, seed=seed)
    assert make_detector().process_many(readings).threshold[-1] == 0.72
    starts = 2000 + np.random.default_rng(seed).integers(120, 400, 20).cumsum()
    readings[starts[:, np.newaxis] + np.arange(10)] += 12
    assert make_detector().process_many(readings).threshold[starts[-1]] > 0.75
