"""Times and durations through the detector's interface."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from river import compose

from streamrrcf import KSigmaFilter, QuantileFilter, RobustRandomCutForest, load
from tests.detector_helpers import (
    START_SECONDS,
    assert_same_results,
    list_alarms,
    make_detector,
    make_minutes,
    make_noise,
)

TIMES = make_minutes(400)
DATETIMES = TIMES.tolist()
SECONDS = TIMES.astype(int)
READINGS = make_noise(400) + 20 * (np.arange(400) == 300)


@pytest.mark.parametrize(
    ("table", "t"),
    [
        ({"v": READINGS}, DATETIMES),
        ({"v": READINGS}, pd.DatetimeIndex(TIMES)),
        ({"v": READINGS}, pa.array(TIMES)),
        (pd.Series(READINGS, TIMES, name="v"), None),
        (pd.DataFrame({"v": READINGS}, TIMES), None),
        (pd.DataFrame({"v": READINGS, "when": TIMES}), None),
        (pa.table({"when": TIMES, "v": READINGS}), None),
        ([{"v": v, "when": t} for v, t in zip(READINGS, DATETIMES, strict=True)], None),
    ],
)
def test_every_form_of_datetimes_gives_the_same_state(table, t):
    detector, reference = make_detector(), make_detector()
    results = detector.process_many(table, t=t)
    assert_same_results(results, reference.process_many({"v": READINGS}, t=TIMES))
    assert detector.channels == ("v",) and detector.last_time == SECONDS[-1]
    assert [incident.start_time for incident in results.incidents] == [DATETIMES[300]]


@pytest.mark.parametrize(
    "convert", [lambda t: t, np.datetime64, pd.Timestamp, lambda t: np.datetime64(t, "ns")]
)
def test_single_times_match_an_array(convert):
    detector, reference = make_detector(), make_detector()
    reference.process_many(READINGS, t=TIMES)
    for reading, t in zip(READINGS, map(convert, DATETIMES), strict=True):
        detector.score_one(reading, t=t)
        detector.learn_one(reading, t=t)
    assert detector.to_bytes() == reference.to_bytes()


@pytest.mark.parametrize("times", [SECONDS, SECONDS * 1000, SECONDS - int(START_SECONDS)])
def test_ascending_numeric_time_column_is_the_time(times):
    detector = make_detector()
    results = detector.process_many(pd.DataFrame({"timestamp": times, "v": READINGS}))
    detector.process_one({"timestamp": times[-1] + times[1] - times[0], "v": 0})
    assert detector.channels == ("v",)
    assert detector.last_time - results.incidents[0].start_time == 100 * 60


def test_aware_times_keep_their_offset():
    index = pd.date_range("2026-03-29", periods=400, freq="min", tz=ZoneInfo("Europe/Berlin"))
    detector, reference = make_detector(), make_detector()
    [incident] = detector.process_many(pd.DataFrame({"v": READINGS}, index)).incidents
    assert incident.start_time.isoformat() == index[300].isoformat()
    for reading, t in zip(READINGS, index, strict=True):
        reference.process_one({"v": reading}, t=t)
    assert detector.to_bytes() == reference.to_bytes()


@pytest.mark.parametrize("name", ["warm_up", "quiet_period", "accept_after"])
def test_duration_equals_its_sample_count(name, tmp_path):
    readings = make_noise(1200)
    readings[[300, 390, 510]] = 20
    readings[700:] -= 15
    times = make_minutes(1200)
    make_detector(**{name: timedelta(minutes=100)}).save(tmp_path / "state")
    results = load(tmp_path / "state").process_many(readings, t=times)
    assert_same_results(results, make_detector(**{name: 100}).process_many(readings, t=times))
    default = make_detector().process_many(readings, t=times)
    assert not all(map(np.array_equal, results, default, strict=True))


def test_quiet_period_in_time_closes_across_few_samples():
    readings, seconds = make_noise(400), 60.0 * np.arange(400)
    readings[[300, 303]] = 20, -20
    seconds[302:] += 480
    results = make_detector(quiet_period=timedelta(minutes=5)).process_many(readings, t=seconds)
    assert list_alarms(results) == [300, 303]


def test_times_may_start_after_untimed_samples():
    detector = make_detector()
    detector.process_many(make_noise(500, seed=1))
    results = detector.process_many(READINGS, t=TIMES)
    assert [(incident.kind, incident.start) for incident in results.incidents] == [("spike", 800)]


@pytest.mark.parametrize("cls", [QuantileFilter, KSigmaFilter])
def test_time_passes_through_pipelines_and_filters(cls):
    detector = make_detector()
    model = compose.Select("v") | cls(compose.Select("v") | detector, floor=0.7)
    untimed = cls(RobustRandomCutForest(4, 16))
    for reading, t, seconds in zip(READINGS, DATETIMES, SECONDS, strict=True):
        for each in model, untimed:
            each.score_one({"v": reading}, t=t)
            each.learn_one({"v": reading}, t=t)
        assert detector.last_time == seconds


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda detector: detector.learn_one(1.0, t="noon"), "t must be a datetime"),
        (lambda detector: detector.process_many([1, 2], t=[datetime.now()]), "1 times for 2 rows"),
        (lambda detector: detector.process_many([1, 2], t=[0, "noon"]), "t must be a datetime"),
        (lambda detector: detector.process_many([1, 2], skip=[0]), "skip must have one bool"),
    ],
)
def test_invalid_argument_changes_nothing(call, message):
    detector = make_detector()
    with pytest.raises(ValueError, match=message):
        call(detector)
    assert detector.to_bytes() == make_detector().to_bytes()
