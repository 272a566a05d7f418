import pytest

from streamrrcf import Fleet
from streamrrcf.fleet.journaled import JournaledFleet
from tests.fleet.helpers import get_sample_counts, list_device_files
from tests.gateway_helpers import FLOW, SMALL_PARAMS, compute_scores

CAPACITY = 40


@pytest.fixture
def fleet(monkeypatch):
    monkeypatch.setattr("streamrrcf.fleet.cache.estimate_resident_bytes", lambda detector: 1)
    monkeypatch.setattr("streamrrcf.fleet.cache.WORKING_COPY_COUNT", 0)
    with JournaledFleet(memory_budget=CAPACITY, **SMALL_PARAMS) as fleet:
        yield fleet


def count_evictions(fleet, keys):
    first_count = fleet.get_eviction_count()
    for key in keys:
        fleet.process_one(str(key), 1.0)
        assert fleet.nbytes <= CAPACITY
    return fleet.get_eviction_count() - first_count


@pytest.mark.parametrize("excess", [0, 4, 20])
def test_evictions_per_cycle_are_near_the_excess_over_the_budget(fleet, excess):
    cycle = list(range(CAPACITY + excess))
    count_evictions(fleet, cycle * 3)
    assert excess <= count_evictions(fleet, cycle) <= excess + 2


def test_devices_beyond_the_swap_file_limit_are_evicted_to_device_files(tmp_path, monkeypatch):
    monkeypatch.setattr("streamrrcf.fleet.cache.MAX_SWAP_FILE_COUNT", 2)
    with Fleet(tmp_path, memory_budget=1, **SMALL_PARAMS) as fleet:
        scores = [fleet.process_one(key, x).score for x in FLOW[:70] for key in "abcde"]
        assert len(list_device_files(tmp_path)) >= 2
    assert scores[0::5] == scores[4::5] == compute_scores(FLOW[:70])
    with Fleet(tmp_path) as fleet:
        assert get_sample_counts(fleet) == dict.fromkeys("abcde", 70)


def test_frequent_device_stays_in_memory(fleet):
    keys = [key for index in range(100) for key in ("frequent", index)]
    assert count_evictions(fleet, keys) <= 101 - CAPACITY + 2


def test_new_working_set_replaces_idle_devices(fleet):
    count_evictions(fleet, range(CAPACITY))
    cycle = list(range(100, 100 + CAPACITY // 2))
    count_evictions(fleet, cycle * 10)
    assert count_evictions(fleet, cycle) == 0
