import random

import pytest

from streamrrcf import Fleet, StreamRRCF
from streamrrcf.core.times import NUMERIC_TIME
from streamrrcf.fleet.journal import Journal
from streamrrcf.fleet.journaled import JournaledFleet
from tests.fleet.helpers import MIN_BUDGET, get_sample_counts, score_probe_samples
from tests.gateway_helpers import FLOW, SMALL_PARAMS, limit_file_size


def process_and_journal(fleet, keys, value=1.0, t=None):
    samples = [(key, [value], t and (t, NUMERIC_TIME), False) for key in keys]
    fleet.process_samples(samples)
    fleet.append_record(samples, None)


def read_sequences(directory):
    return [record.sequence for record in Journal(directory, 0).read_records(after=0)]


@pytest.mark.parametrize("seed", range(2))
def test_crashes_during_incremental_checkpoints_lose_and_repeat_nothing(tmp_path, seed):
    rng, expected, is_checkpointing = random.Random(seed), {}, False
    fleet = JournaledFleet(tmp_path, **SMALL_PARAMS)
    for step in range(1, 400):
        action, key = rng.random(), rng.choice("abcde")
        if action < 0.7:
            value, count = rng.gauss(0, 1), rng.choice([1, 30])
            process_and_journal(fleet, [key] * count, value, float(step))
            detector = expected.setdefault(key, StreamRRCF(**SMALL_PARAMS))
            for _ in range(count):
                detector.process_one([value], t=float(step))
        elif action < 0.73 and key in expected:
            fleet.remove(key)
            fleet.append_record((), None)
            del expected[key]
        elif action < 0.94:
            if is_checkpointing:
                is_checkpointing = not fleet.advance_checkpoint(device_count=2)
            else:
                fleet.begin_checkpoint(b"")
                is_checkpointing = True
        else:
            fleet.close()
            if action > 0.98:
                Fleet(tmp_path).close()
            fleet = JournaledFleet(tmp_path, memory_budget=rng.choice([MIN_BUDGET, 2**30]))
            is_checkpointing = False
            assert get_sample_counts(fleet) == {k: item.n_seen for k, item in expected.items()}
    fleet.close()
    with Fleet(tmp_path) as fleet:
        for key, detector in expected.items():
            assert score_probe_samples(fleet.detector(key)) == score_probe_samples(detector)


def test_replay_is_exact_without_a_seed(tmp_path):
    with JournaledFleet(tmp_path, n_trees=10, tree_size=64) as fleet:
        for index in range(200):
            process_and_journal(fleet, ["a"], FLOW[index])
        expected = score_probe_samples(fleet.detector("a"))
    with Fleet(tmp_path) as fleet:
        assert score_probe_samples(fleet.detector("a")) == expected


def test_checkpoint_step_saves_a_bounded_number_of_devices_and_empties_the_journal(tmp_path):
    with JournaledFleet(tmp_path, **SMALL_PARAMS) as fleet:
        process_and_journal(fleet, map(str, range(30)))
        fleet.begin_checkpoint(b"state")
        file_counts = []
        while not fleet.advance_checkpoint():
            file_counts.append(len(list((tmp_path / "devices").iterdir())))
        assert file_counts[:4] == [8, 16, 24, 30]
        assert not list((tmp_path / "journal").iterdir())
    with JournaledFleet(tmp_path) as fleet:
        assert fleet.read_gateway_state()[0] == b"state"


def test_damaged_record_is_skipped_and_logged(tmp_path, caplog):
    with JournaledFleet(tmp_path, **SMALL_PARAMS) as fleet:
        for key in "first", "second", "third":
            process_and_journal(fleet, [key])
    (path,) = (tmp_path / "journal").iterdir()
    path.write_bytes(path.read_bytes().replace(b"second", b"seconD"))
    with Fleet(tmp_path) as fleet:
        assert list(fleet) == ["first", "third"]
    assert "1 journal records are missing or damaged" in caplog.text


def test_truncation_at_any_byte_retains_the_complete_records(tmp_path):
    journal, sizes = Journal(tmp_path, 0), []
    for _ in range(3):
        journal.append([("a", [1.0], None, False)], (), None)
        sizes.append(journal.nbytes)
    journal.close()
    (path,) = tmp_path.iterdir()
    data = path.read_bytes()
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        assert len(read_sequences(tmp_path)) == sum(size <= length for size in sizes)


def test_failed_append_can_be_repeated(tmp_path, caplog):
    journal = Journal(tmp_path, 0)
    journal.append((), (), None)
    with limit_file_size(100), pytest.raises(OSError, match="too large"):
        journal.append((), (), "x" * 200)
    journal.append((), (), None)
    journal.close()
    assert read_sequences(tmp_path) == [1, 2]
    assert not caplog.records
