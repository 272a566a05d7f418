"""Silence of one channel and of a whole device."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamrrcf import StreamRRCF
from streamrrcf.loading import from_bytes
from tests.detector_helpers import DAY, HOUR, START_SECONDS, make_detector, make_noise


def find_silences(seconds, detector=None):
    results = (detector or make_detector()).process_many(make_noise(len(seconds)), t=seconds)
    return [incident for incident in results.incidents if incident.kind == "silence"]


def make_daytime_seconds(day_count, has_weekends=False, seed=0):
    random = np.random.default_rng(seed)
    days = [day for day in range(day_count) if day % 7 < 5 or not has_weekends]
    hours = [np.arange(8 + random.random() / 2, 18 + random.random() / 2, 1 / 12) for _ in days]
    return START_SECONDS + np.concatenate(
        [d * DAY + h * HOUR for d, h in zip(days, hours, strict=True)]
    )


def test_device_gap_spans_the_samples_on_either_side():
    seconds = 60.0 * np.arange(1000) + 6 * HOUR * (np.arange(1000) >= 500)
    results = make_detector().process_many(make_noise(1000, 2), t=seconds)
    [incident] = results.incidents
    assert incident[2:9] == ((0, 1), "silence", 499, 500, seconds[499], seconds[500], False)
    assert incident.severity == pytest.approx(361)
    assert not results.is_anomaly.any() and not results.alarm.any()


@pytest.mark.parametrize(("interval", "end"), [(DAY, 300), (60, 301)])
def test_gap_of_over_a_year_starts_at_the_sample_before_it(interval, end):
    seconds = interval * np.arange(400.0) + 500 * DAY * (np.arange(400) >= 300)
    assert [(each.start, each.end) for each in find_silences(seconds)] == [(299, end)]


def test_channel_that_stays_missing_is_silent_without_times():
    readings = make_noise(1000, 2)
    readings[600:, 1] = np.nan
    [incident] = make_detector().process_many(readings).incidents
    assert incident[1:9] == (1, (1,), "silence", 599, 999, None, None, True)


def test_check_silence_opens_once_and_the_next_sample_closes():
    seconds, detector = START_SECONDS + 60.0 * np.arange(300), make_detector()
    assert detector.get_silence_deadline() is None
    find_silences(seconds, detector)
    deadline, before = detector.get_silence_deadline(), detector.to_bytes()
    assert 5 * 60 < deadline - seconds[-1] < 20 * 60
    assert detector.check_silence(deadline - 1) == [] and detector.to_bytes() == before
    [incident] = detector.check_silence(deadline)
    assert (incident.kind, incident.is_open, incident.start_time) == ("silence", True, seconds[-1])
    detector = from_bytes(detector.to_bytes())
    assert detector.check_silence(deadline + HOUR) == []
    assert detector.get_silence_deadline() is None

    unchecked = from_bytes(before)
    for each in detector, unchecked:
        each.process_one(0.0, t=deadline + 2 * HOUR)
    assert detector.get_incidents() == unchecked.get_incidents() != []


def test_external_silence_closes_with_the_next_sample_and_changes_no_score():
    detector, reference, events = make_detector(), make_detector(), []
    for each in detector, reference:
        each.process_many(make_noise(300))
    incident = detector.open_silence(100.0, 400.0, 30.0)
    assert detector.open_silence(100.0, 500.0, 40.0) is None
    assert detector.process_one(0.5, on_incident=events.append) == reference.process_one(0.5)
    assert events == [incident._replace(is_open=False, end=300)]


def test_irregular_outages_are_reported_every_time():
    steps = np.full(9000, 60.0)
    steps[[900, 2500, 3900, 6100, 8000]] = HOUR
    assert len(find_silences(steps.cumsum())) == 5


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("distribution", ["exponential", "lognormal"])
def test_report_on_change_is_not_silence(distribution, seed):
    seconds = 60 * getattr(np.random.default_rng(seed), distribution)(size=3000).cumsum()
    detector = make_detector()
    assert find_silences(seconds, detector) == []
    assert len(detector.check_silence(seconds[-1] + DAY)) == 1


def test_slow_and_intermittent_channels_are_not_silent():
    readings = make_noise(3000, 3)
    readings[np.arange(3000) % 60 > 0, 1] = np.nan
    readings[np.random.default_rng(0).random(3000) < 0.3, 2] = np.nan
    incidents = make_detector().process_many(readings).incidents
    assert [incident for incident in incidents if incident.kind == "silence"] == []


def test_nightly_sleep_is_normal_after_the_first_night():
    seconds, detector = make_daytime_seconds(12), make_detector()
    assert [
        incident.start_time < START_SECONDS + DAY for incident in find_silences(seconds, detector)
    ] == [True]
    assert detector.check_silence(seconds[-1] + 15 * HOUR) == []
    assert len(detector.check_silence(seconds[-1] + 24 * HOUR)) == 1


def test_daytime_stop_of_a_sleeping_device_is_silence():
    seconds, detector = make_daytime_seconds(12)[:-60], make_detector()
    find_silences(seconds, detector)
    assert len(detector.check_silence(seconds[-1] + 2 * HOUR)) == 1


def test_weekend_is_normal_after_the_first_one():
    silences = find_silences(make_daytime_seconds(35, has_weekends=True))
    assert [(incident.start_time - START_SECONDS) // DAY for incident in silences] == [0, 4]


def test_bursts_and_a_slower_rate_become_normal():
    bursts = (np.arange(100)[:, np.newaxis] * 50 * 60 + np.arange(10.0)).ravel()
    slower = np.concatenate((np.arange(500.0), 500 + 60 * np.arange(500.0)))
    assert len(find_silences(bursts)) == len(find_silences(slower)) == 3


def test_dismissed_gap_is_normal_and_a_longer_one_is_not():
    steps, detector = np.full(9000, 60.0), make_detector()
    steps[[900, 4000, 8000]] = HOUR, HOUR, 2 * HOUR
    [incident] = find_silences(steps.cumsum()[:1000], detector)
    detector.dismiss_incident(incident.id)
    assert [each.end for each in find_silences(steps.cumsum()[1000:], detector)] == [8000]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("silent_sensor", [("silence", {"flow", "pressure"}), ("silence", {"pressure"})]),
        ("frozen_sensor", [("flatline", {"flow"})]),
        ("time_gap", [("silence", {"temperature"}), ("spike", {"temperature"})]),
    ],
)
def test_logger_file_gives_its_incidents(name, expected):
    path = Path(__file__).parent.parent / "fixtures" / "inputs" / f"{name}.csv"
    results = StreamRRCF(seed=0).process_many(pd.read_csv(path, parse_dates=["timestamp"]))
    assert [(each.kind, set(each.channels)) for each in results.incidents] == expected
    assert results.alarm.sum() == sum(kind != "silence" for kind, _ in expected)
