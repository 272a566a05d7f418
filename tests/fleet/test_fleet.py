import datetime
import itertools
import linecache
import shutil
import sys
import threading

import numpy as np
import pandas as pd
import psutil
import pytest

from streamrrcf import Fleet, StreamRRCF
from streamrrcf.fleet import channel_limit
from streamrrcf.fleet.partitioning import DeviceError
from streamrrcf.fleet.worker_pool import WorkerError
from tests.fleet.helpers import (
    MIN_BUDGET,
    generate_rows,
    get_sample_counts,
    list_device_files,
    score_independently,
    score_probe_samples,
    to_rows,
)
from tests.gateway_helpers import FLOW, SMALL_PARAMS, SPIKE_INDEX, compute_scores


@pytest.mark.parametrize(("budget", "n_jobs"), [(2**30, 1), (MIN_BUDGET, 1), (MIN_BUDGET, 2)])
def test_every_call_matches_separate_detectors(budget, n_jobs):
    keys, table = generate_rows()
    times = pd.date_range("2025-03-01", periods=len(keys), freq="min", tz="Europe/Berlin")
    frame = pd.DataFrame(table, columns=["flow", "level"], index=times)
    samples = frame.to_dict("records")
    expected, alarms, detectors = score_independently(keys, samples, times)
    results, explanations = [], []
    with Fleet(memory_budget=budget, n_jobs=n_jobs, **SMALL_PARAMS) as fleet:
        results += to_rows(fleet.process_many(pd.Series(keys[:900]), frame[:900]))
        rows = slice(900, 1200)
        results += to_rows(fleet.process_many(np.array(keys[rows]), table[rows], t=times[rows]))
        outcomes = fleet.process_samples(list(zip(keys, samples, times, strict=True))[1200:1500])
        results += [outcome[0] for outcome in outcomes]
        for row in range(1500, 1570):
            results.append(
                fleet.process_one(keys[row], samples[row], explanations.append, t=times[row])
            )
        batch = fleet.process_many(keys[1570:], frame[1570:], lambda _, e: explanations.append(e))
        assert results + to_rows(batch) == expected
        assert explanations == [explanation for row, explanation in alarms if row >= 1500] != []
        assert batch.to_frame().index.equals(times[1570:])
        for key, detector in detectors.items():
            assert fleet.get_incidents(key) == list(detector.get_incidents())
        assert get_sample_counts(fleet) == {key: keys.count(key) for key in set(keys)}


def test_process_many_reports_incidents_with_their_keys():
    keys, events = ["a", "b"] * len(FLOW), []
    values = np.column_stack([np.roll(FLOW, 100), FLOW]).ravel()
    with Fleet(**SMALL_PARAMS) as fleet:
        results = fleet.process_many(keys, values, on_incident=lambda *event: events.append(event))
    assert results.incident_keys == ["b", "a"]
    assert [incident.start for incident in results.incidents] == [SPIKE_INDEX, SPIKE_INDEX + 100]
    assert results.incident_id[results.alarm].tolist() == [0, 0]
    assert [(key, incident.is_open) for key, incident in events] == [
        *(("a", True), ("a", False), ("b", True), ("b", False))
    ]


def test_skip_one_skip_mask_and_skip_field_match_the_detector():
    skip = (np.arange(len(FLOW)) // 100) == SPIKE_INDEX // 100
    expected = StreamRRCF(**SMALL_PARAMS)
    assert not expected.process_many(FLOW, skip=skip).alarm.any()
    with Fleet(**SMALL_PARAMS) as fleet:
        fleet.process_many(["mask"] * len(FLOW), FLOW, skip=skip)
        fleet.process_samples([("field", x, None, s) for x, s in zip(FLOW, skip, strict=True)])
        for x, is_skipped in zip(FLOW, skip, strict=True):
            (fleet.skip_one if is_skipped else fleet.process_one)("loop", x)
        actual = {score_probe_samples(fleet.detector(key)) for key in fleet}
    assert actual == {score_probe_samples(expected)}


def test_dismissal_persists_and_affects_one_device(tmp_path):
    with Fleet(tmp_path, memory_budget=MIN_BUDGET, **SMALL_PARAMS) as fleet:
        results = fleet.process_many(["a", "b"] * len(FLOW), np.repeat(FLOW, 2))
        fleet.checkpoint()
        fleet.dismiss_incident("a", results.incidents[0].id)
        with pytest.raises(ValueError, match="99"):
            fleet.dismiss_incident("a", 99)
        with pytest.raises(KeyError):
            fleet.dismiss_incident("unknown", 0)
    with Fleet(tmp_path) as fleet:
        assert [fleet.process_one(key, FLOW[SPIKE_INDEX]).alarm for key in "ab"] == [False, True]


def test_check_silence_loads_only_overdue_devices(tmp_path, caplog):
    with Fleet(tmp_path, **SMALL_PARAMS) as fleet:
        fleet.process_many(["hourly"] * 300, FLOW[:300], t=np.arange(-299, 1) * 3600.0)
    (hourly_path,) = list_device_files(tmp_path)
    with Fleet(tmp_path) as fleet:
        fleet.process_many(["fast"] * 300, FLOW[:300], t=np.arange(-299, 1) * 10.0)
    hourly_path.unlink()  # loading it would log an error
    with Fleet(tmp_path) as fleet:
        assert fleet.check_silence(10) == []
        ((key, incident),) = fleet.check_silence(3600)
        assert (key, incident.kind, incident.is_open) == ("fast", "silence", True)
        assert fleet.check_silence(3601) == []
    with Fleet(tmp_path) as fleet:
        assert [item.kind for item in fleet.get_status("fast").open_incidents] == ["silence"]
    assert not caplog.records


@pytest.mark.parametrize(
    "invalid_sample",
    [
        {"flow": "high"},
        [1.0, 2.0, 3.0],
        {f"channel {n}": 1.0 for n in range(300)},
        {datetime.date(2024, 1, 1): 1.0},
        {"x" * 2000: 1.0},
    ],
)
@pytest.mark.parametrize("batch_size", [1, 50])
def test_rejected_sample_changes_nothing(invalid_sample, batch_size):
    valid = [("a", {"flow": x}) for x in FLOW[:batch_size]]
    with Fleet(memory_budget=MIN_BUDGET, **SMALL_PARAMS) as fleet:
        outcomes = fleet.process_samples([*valid, ("a", invalid_sample), *valid])
        assert isinstance(outcomes.pop(batch_size), ValueError)
        assert [outcome[0].score for outcome in outcomes] == compute_scores(FLOW[:batch_size] * 2)
        assert fleet.detector("a").channels == ("flow",)


def test_rejected_device_does_not_block_the_batch():
    with Fleet(**SMALL_PARAMS) as fleet:
        fleet.process_one("wide", [1.0, 2.0])
        with pytest.raises(DeviceError, match=r"'wide'.*2 channels") as caught:
            fleet.process_many(["a", "wide", "a"], [1.0, 2.0, None])
        assert caught.value.results.missing.tolist() == [0, 0, 1]
        assert get_sample_counts(fleet) == {"a": 2, "wide": 1}


@pytest.mark.parametrize(
    ("keys", "table", "options", "cause"),
    [
        (["a"], [1, 2], {}, "1 keys for 2 rows"),
        ("ab", [1, 2], {}, "single key"),
        (["a", 7], [1, 2], {}, "must be text"),
        (["a", ["b"]], [1, 2], {}, "must be text"),
        (["a", "\ud800"], [1, 2], {}, "Unicode"),
        (["a", "k" * 1025], [1, 2], {}, "1,024"),
        (["a", "b"], [1, "two"], {}, "number"),
        (["a", "b", "c"], [1, 2, 3], {}, "max_keys"),
        (["a", "b"], [1, 2], {"t": [1]}, "1 times for 2 rows"),
        (["a", "b"], [1, 2], {"skip": [True]}, "skip"),
    ],
)
def test_invalid_batch_changes_nothing(keys, table, options, cause):
    with Fleet(max_keys=2, **SMALL_PARAMS) as fleet:
        with pytest.raises(ValueError, match=cause):
            fleet.process_many(keys, table, **options)
        assert (len(fleet), fleet.nbytes) == (0, 0)
        assert len(fleet.process_many([], []).score) == 0


def test_invalid_key_is_rejected_alone(tmp_path):
    with Fleet(tmp_path, **SMALL_PARAMS) as fleet:
        outcomes = fleet.process_samples([(np.str_("a"), 1), (["b"], 1), (7, 1), ("a", 1)])
        assert ["must be text" in str(outcome) for outcome in outcomes] == [0, 1, 1, 0]
    with Fleet(tmp_path) as fleet:
        assert get_sample_counts(fleet) == {"a": 2}


def test_max_keys_counts_only_keys_with_an_accepted_sample():
    with Fleet(max_keys=1, **SMALL_PARAMS) as fleet:
        with pytest.raises(ValueError, match="number"):
            fleet.process_one("invalid", "text")
        assert fleet.nbytes == 0
        fleet.process_one("a", 1.0)
        with pytest.raises(ValueError, match="max_keys"):
            fleet.process_one("b", 1.0)
        fleet.remove("a")
        fleet.process_one("b", 1.0)
        assert list(fleet) == ["b"]


def test_absent_channels_expire_at_the_limit():
    with Fleet(max_channels=16, **SMALL_PARAMS) as fleet:
        for index, x in enumerate(FLOW[:100]):
            fleet.process_one("a", {"flow": x, f"job {index}": 1.0})
        channels = fleet.detector("a").channels
        assert {"flow", "job 99"} <= set(channels)
        with pytest.raises(ValueError, match="number"):
            fleet.process_one("a", {f"new {index}": "text" for index in range(10)})
        assert fleet.detector("a").channels == channels
        assert len(channels) <= 16


def test_one_sample_of_transient_channels_does_not_block_new_ones():
    with Fleet(max_channels=16, **SMALL_PARAMS) as fleet:
        fleet.process_many(["a"] * 10, {"flow": FLOW[:10]})
        fleet.process_one("a", {f"debug {index}": 1.0 for index in range(15)})
        fleet.process_one("a", {"level": 1.0})
        assert {"flow", "level"} <= set(fleet.detector("a").channels)


def test_long_absent_channel_expires_when_a_new_one_appears(monkeypatch):
    monkeypatch.setattr(channel_limit, "EXPIRY_SAMPLE_COUNT", 100)
    with Fleet(**SMALL_PARAMS) as fleet:
        fleet.process_one("a", {"flow": 1.0, "old": 1.0, "slow": 1.0})
        fleet.process_many(["a"] * 100, {"flow": FLOW[:100], "slow": [1.0] * 10 + [None] * 90})
        fleet.process_one("a", {"flow": 1.0, "new": 1.0})
        assert fleet.detector("a").channels == ("flow", "slow", "new")


def test_dead_worker_raises_and_leaves_the_checkpoint_intact(tmp_path):
    other_children = set(psutil.Process().children())
    with Fleet(tmp_path, n_jobs=2, **SMALL_PARAMS) as fleet:
        (worker,) = set(psutil.Process().children()) - other_children
        fleet.process_many(["a", "b"], [1, 2])
        fleet.checkpoint()
        worker.kill()
        with pytest.raises(WorkerError):
            fleet.process_many(["a", "b"], [1, 2])
        with pytest.raises(WorkerError):
            fleet.checkpoint()
    assert not worker.is_running()
    with Fleet(tmp_path) as fleet:
        assert get_sample_counts(fleet) == {"a": 1, "b": 1}


def test_calls_from_threads_are_serialized(tmp_path):
    with Fleet(tmp_path, memory_budget=MIN_BUDGET, **SMALL_PARAMS) as fleet:

        def process_samples(key):
            for index in range(30):
                fleet.process_one(key, float(index))
            fleet.checkpoint()

        threads = [threading.Thread(target=process_samples, args=(key,)) for key in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert len({score_probe_samples(fleet.detector(key)) for key in "abc"}) == 1
        assert fleet.detector("a").n_seen == 30


def call_with_interrupt(line_count, function, *arguments):
    """Raise KeyboardInterrupt before the given line of fleet code. Returns whether it did."""

    def trace_line(frame, event, argument):
        nonlocal line_count
        # Python delivers no signal between the end of a `with` block and its `__exit__`.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not line.lstrip().startswith("with "):
            line_count -= 1
            if line_count == 0:
                raise KeyboardInterrupt
        return trace_line

    previous_trace = sys.gettrace()
    sys.settrace(
        lambda frame, *_: (
            trace_line if "streamrrcf.fleet" in frame.f_globals.get("__name__", "") else None
        )
    )
    try:
        function(*arguments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous_trace)
    return False


def test_interrupt_leaves_each_device_after_a_whole_sample(tmp_path):
    def process_batch(fleet):
        fleet.process_many(["old", "new"] * 3, np.repeat(FLOW[100:103], 2))
        fleet.checkpoint()

    with Fleet(tmp_path / "0", **SMALL_PARAMS) as fleet:
        fleet.process_many(["old"] * 99, FLOW[:99])
    for line_count in itertools.count(1, 7):
        directory = shutil.copytree(tmp_path / "0", tmp_path / str(line_count))
        with Fleet(directory, memory_budget=MIN_BUDGET) as fleet:
            fleet.process_one("old", FLOW[99])
            was_interrupted = call_with_interrupt(line_count, process_batch, fleet)
            counts = get_sample_counts(fleet)
        with Fleet(directory) as fleet:
            assert get_sample_counts(fleet) == counts
            assert (counts["old"], counts.get("new")) in itertools.product((100, 103), (None, 3))
            score = fleet.process_one("old", 25.0).score
            assert score == compute_scores([*FLOW[: counts["old"]], 25.0])[-1]
        if not was_interrupted:
            break
    assert line_count > 300


def test_interrupt_while_a_worker_is_busy_loses_no_samples(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Fleet(tmp_path, n_jobs=2, **SMALL_PARAMS) as fleet:
        fleet.process_many(["local", "remote"], [1, 2])
        monkeypatch.setattr("streamrrcf.fleet.shard.Shard.process_tables", interrupt)
        fleet.process_many(["local", "remote"], [1, 2])
    with Fleet(tmp_path) as fleet:
        assert get_sample_counts(fleet) == {"local": 1, "remote": 2}
