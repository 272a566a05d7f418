"""Incidents: when they open and close, what they report, and how they are stored."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamrrcf import Result, incidents_to_frame
from streamrrcf.incidents.log import MAX_CLOSED_INCIDENTS
from streamrrcf.loading import from_bytes
from tests.detector_helpers import list_alarms, make_detector, make_minutes, make_noise


def make_frame_with_faults():
    frame = pd.DataFrame(make_noise(2000, 3), make_minutes(2000), ["a", "b", "c"])
    frame.iloc[700, :2] += 20
    frame.iloc[900:1000, 2] = np.nan
    frame.iloc[1200:1300, 0] -= 15
    frame.iloc[1250, 1] += 25
    frame.iloc[1990, 2] += 30
    return frame.drop(frame.index[1500:1700])


def test_incident_reports_its_span_and_values():
    readings, times = 50 + make_noise(1200), make_minutes(1200)
    readings[[1000, 1010]] = 70, 80
    results = make_detector().process_many({"flow": readings}, t=times)
    [incident] = results.incidents
    assert incident[:3] == (0, "flow", ("flow",)) and not incident.is_open
    assert (incident.start, incident.end) == tuple(np.flatnonzero(results.is_anomaly)[[0, -1]])
    assert (incident.start_time, incident.end_time) == (times[1000], times[incident.end])
    assert (incident.observed, incident.expected) == (80, pytest.approx(50, abs=2))
    assert incident.severity == pytest.approx(30, rel=0.2)
    np.testing.assert_array_equal(results.incident_id, np.where(results.is_anomaly, 0, -1))
    assert str(incident).startswith("incident 0: flow spike at 2026-01-05 16:40 for ")


def test_channels_share_an_incident_only_if_they_depart_together():
    results = make_detector().process_many(make_frame_with_faults())
    assert [(set(each.channels), each.start) for each in results.incidents] == [
        ({"a", "b"}, 700),
        ({"c"}, 899),
        ({"a"}, 1200),
        ({"b"}, 1250),
        ({"a", "b", "c"}, 1499),
        ({"c"}, 1790),
    ]
    assert list_alarms(results) == [700, 1200, 1250, 1790]
    assert [each.is_open for each in results.incidents] == [False] * 5 + [True]


@pytest.mark.parametrize(("size", "alarms"), [(50, [1000]), (200, [1000, 1050])])
def test_tenfold_deviation_opens_a_new_incident(size, alarms):
    readings = make_noise(1100)
    readings[1000:] += 10
    readings[1050:] += size
    results = make_detector().process_many(readings)
    assert list_alarms(results) == [each.start for each in results.incidents] == alarms


def test_gradual_fall_reports_its_full_depth():
    readings = 100 + make_noise(3300)
    readings[3000:] -= np.minimum(np.arange(300), 60) / 3
    [incident] = make_detector().process_many(readings[:3150]).incidents
    assert (incident.observed, incident.expected) == pytest.approx((78, 100), abs=3)


@pytest.mark.parametrize("constant", [0, 4e6])
def test_first_change_of_a_constant_has_a_moderate_severity(constant):
    [incident] = make_detector().process_many([constant] * 500 + [5e6]).incidents
    assert 5 <= incident.severity < 100


def test_severity_and_score_rise_with_the_spike():
    detector = make_detector()
    detector.process_many(make_noise(2000))
    runs = [detector.clone(include_attributes=True).process_many([size]) for size in (10, 30, 1000)]
    assert [run.incidents[0].severity for run in runs] == pytest.approx([10, 30, 1000], rel=0.15)
    assert runs[0].score < runs[1].score < runs[2].score


@pytest.mark.parametrize("features", ["surprise", "stats"])
def test_incidents_are_equal_by_every_route(features):
    frame, expected_events = make_frame_with_faults(), []
    results = make_detector(features=features).process_many(
        frame, on_incident=expected_events.append
    )
    assert [each.id for each in expected_events if each.is_open] == list(
        range(len(results.incidents))
    )
    closed = [each for each in expected_events if not each.is_open]
    assert sorted(closed) == [each for each in results.incidents if not each.is_open]

    detector, events = make_detector(features=features), []
    for t, row in frame.iterrows():
        detector.process_one(row.to_dict(), t=t, on_incident=events.append)
    assert (detector.get_incidents(), events) == (results.incidents, expected_events)

    detector, events = make_detector(features=features), []
    for start, end in itertools.pairwise([0, 700, 701, 720, 950, 1251, 1500, 1501, 1800]):
        chunk = detector.process_many(frame[start:end], on_incident=events.append)
        assert all(start <= each.start < end for each in chunk.incidents if each.kind != "silence")
        detector = from_bytes(detector.to_bytes())
    assert (detector.get_incidents(), events) == (results.incidents, expected_events)


def test_history_is_bounded_and_results_are_complete():
    detector = make_detector(threshold=-1, quiet_period=0, warm_up=0)
    assert len(detector.process_many(make_noise(400)).incidents) == 400
    incidents = detector.get_incidents()
    assert [each.id for each in incidents] == list(range(399 - MAX_CLOSED_INCIDENTS, 400))
    with pytest.raises(ValueError, match="incident 3 is no longer stored"):
        detector.dismiss_incident(3)


@pytest.mark.parametrize("features", ["surprise", "stats"])
def test_removed_channel_leaves_its_incidents_and_the_other_channels(features):
    frame, detector = make_frame_with_faults(), make_detector(features=features)
    incidents = detector.process_many(frame[:950]).incidents
    assert detector.get_missing_counts() == {"a": 0, "b": 0, "c": 50}
    detector.remove_channels(["c"])
    detector = from_bytes(detector.to_bytes())
    assert detector.channels == ("a", "b")
    assert [each[:5] for each in detector.get_incidents()] == [each[:5] for each in incidents]
    assert not any(each.is_open for each in detector.get_incidents() if each.channel == "c")
    results = detector.process_many(frame[950:1201][["a", "b"]])
    assert results.is_anomaly[-1] and results.is_anomaly.mean() < 0.05


def test_results_convert_to_the_input_s_kind_of_frame():
    frame = make_frame_with_faults()
    results = make_detector().process_many(frame)
    converted = results.to_frame()
    assert list(converted) == [*Result._fields, "incident_id"]
    pd.testing.assert_series_equal(
        converted["score"], pd.Series(results.score, frame.index, name="score")
    )
    arrow = make_detector().process_many(pa.Table.from_pandas(frame)).to_frame()
    assert arrow["incident_id"].to_pylist() == results.incident_id.tolist()


@pytest.mark.parametrize("backend", ["pandas", "pyarrow"])
def test_incidents_convert_to_a_frame(backend):
    incidents = make_detector().process_many(make_frame_with_faults()).incidents
    table = pa.table(incidents_to_frame(incidents, backend))
    assert table.to_pylist() == [
        each._asdict() | {"channels": list(each.channels)} for each in incidents
    ]
    assert len(incidents_to_frame([], backend)) == 0


def test_expected_band_covers_normal_readings():
    readings = 10 * np.sin(np.arange(2000) / 40) + make_noise(2000)
    results = make_detector().process_many(readings, record_expected=True)
    z_scores = (readings - results.expected[:, 0])[1000:] / results.expected_std[1000:, 0]
    assert z_scores.std() == pytest.approx(1, abs=0.3)
