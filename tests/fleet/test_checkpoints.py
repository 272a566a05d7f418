import contextlib
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

from streamrrcf import Fleet, StateError, StreamRRCF
from streamrrcf.fleet.checkpoint_store import INDEX_FILE_NAMES
from tests.fleet.helpers import (
    MIN_BUDGET,
    generate_rows,
    get_sample_counts,
    list_device_files,
    score_independently,
    to_rows,
)
from tests.gateway_helpers import FLOW, SMALL_PARAMS, compute_scores, limit_file_size
from tests.markdown_blocks import ROOT


def test_resuming_matches_an_uninterrupted_run(tmp_path):
    keys, table = generate_rows()
    with Fleet(tmp_path, n_jobs=2, **SMALL_PARAMS) as fleet:
        first_results = fleet.process_many(keys[:900], table[:900])
        fleet.note = {"row": 900}
    with Fleet(tmp_path, memory_budget=MIN_BUDGET) as fleet:
        assert fleet.note == {"row": 900}
        second_results = fleet.process_many(keys[900:], table[900:])
    assert to_rows(first_results) + to_rows(second_results) == score_independently(keys, table)[0]
    assert len(list_device_files(tmp_path)) == 4


def test_close_without_checkpoint_discards_changes_of_all_devices(tmp_path):
    fleet = Fleet(tmp_path, memory_budget=MIN_BUDGET, **SMALL_PARAMS)
    fleet.process_many(list("abc"), [1, 2, 3])
    fleet.checkpoint()
    fleet.process_many(list("abcd"), [1, 2, 3, 4])
    fleet.remove("a")
    fleet.close(checkpoint=False)
    with Fleet(tmp_path) as fleet:
        assert get_sample_counts(fleet) == dict.fromkeys("abc", 1)
        assert len(list_device_files(tmp_path)) == 3
        fleet.remove("a")
        fleet.remove("b")
        fleet.process_one("b", [1, 2])
    with Fleet(tmp_path) as fleet:
        assert {key: fleet.detector(key).channels for key in fleet} == {"b": (0, 1), "c": (0,)}
    assert len(list_device_files(tmp_path)) == 2


@pytest.mark.parametrize(("note", "expected_count"), [(None, 2), ("row 1", 1)])
def test_exception_writes_a_checkpoint_only_without_a_note(tmp_path, note, expected_count):
    with pytest.raises(ValueError, match="number"), Fleet(tmp_path, **SMALL_PARAMS) as fleet:
        fleet.process_one("a", 1.0)
        fleet.note = note
        fleet.checkpoint()
        fleet.process_one("a", 2.0)
        fleet.process_one("a", "text")
    with Fleet(tmp_path) as fleet:
        assert fleet.detector("a").n_seen == expected_count


def test_keys_never_become_paths(tmp_path):
    keys = ["../up", "a/b", "CON", "Pump", "pump", "", "a\0b", "a\0c", "'; --", "温度", "1", "01"]
    with Fleet(tmp_path / "state", memory_budget=MIN_BUDGET, **SMALL_PARAMS) as fleet:
        fleet.process_many(keys, np.arange(len(keys)))
    with Fleet(tmp_path / "state") as fleet:
        assert sorted(fleet) == sorted(keys)
    assert list(tmp_path.iterdir()) == [tmp_path / "state"]
    assert {len(path.name) for path in list_device_files(tmp_path / "state")} == {36}


def test_lock_holds_after_the_process_copies_its_directory(tmp_path):
    directory = tmp_path / "state"
    with Fleet(directory, **SMALL_PARAMS) as fleet:
        shutil.copytree(directory, tmp_path / "copy")
        code = "import sys, streamrrcf; streamrrcf.Fleet(sys.argv[1])"
        command = [sys.executable, "-c", code, directory]
        assert "in use" in subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    with pytest.raises(ValueError, match="closed"):
        fleet.process_one("a", 1.0)
    Fleet(directory).close()


def damage_file(path, damage):
    if damage == "deleted":
        path.unlink()
    elif damage == "invalid row":
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as index:
            index.execute("UPDATE devices SET file = '../notes.txt'")
    elif damage == "flipped bit":
        path.write_bytes(path.read_bytes().replace(b"[1, null", b"[3, null"))
    else:
        data = path.read_bytes()
        path.write_bytes(b"x" * 9000 if damage == "overwritten" else data[: len(data) // 2])


@pytest.mark.parametrize("damage", ["deleted", "overwritten", "truncated"])
def test_damaged_device_restarts_and_its_file_is_quarantined(tmp_path, caplog, damage):
    with Fleet(tmp_path, **SMALL_PARAMS) as fleet:
        fleet.process_many(["a"] * 5, FLOW[:5])
    (path,) = list_device_files(tmp_path)
    damage_file(path, damage)
    for expected_count in 1, 2:
        with Fleet(tmp_path) as fleet:
            assert fleet.process_samples([("a", 1.0)])[0][1] == expected_count
    assert caplog.text.count("device 'a' restarts") == 1
    assert (tmp_path / "damaged" / path.name).exists() == (damage != "deleted")


@pytest.mark.parametrize(
    "damage", ["deleted", "overwritten", "truncated", "invalid row", "flipped bit"]
)
def test_one_damaged_index_is_restored_and_two_are_rejected(tmp_path, caplog, damage):
    with Fleet(tmp_path, **SMALL_PARAMS) as fleet:
        fleet.process_one("a", 1.0)
    for name in INDEX_FILE_NAMES:
        damage_file(tmp_path / name, damage)
        with Fleet(tmp_path) as fleet:
            assert get_sample_counts(fleet) == {"a": 1}
    assert caplog.text.count("restoring it") == 2
    for name in INDEX_FILE_NAMES:
        damage_file(tmp_path / name, damage)
    with pytest.raises(StateError, match=r"index .* damaged"):
        Fleet(tmp_path)
    assert len(list_device_files(tmp_path)) == 1


def test_full_disk_loses_nothing(tmp_path):
    keys, table = generate_rows()
    with Fleet(tmp_path, memory_budget=MIN_BUDGET, **SMALL_PARAMS) as fleet:
        results = to_rows(fleet.process_many(keys[:800], table[:800]))
        fleet.checkpoint()
        results.append(fleet.process_one(keys[800], table[800]))
        files = list_device_files(tmp_path)
        with limit_file_size():
            with pytest.raises(OSError, match="too large"):
                fleet.checkpoint()
            with pytest.raises(OSError, match="too large"):
                fleet.process_one(next(key for key in keys if key != keys[800]), table[0])
        assert list_device_files(tmp_path) == files
        results += to_rows(fleet.process_many(keys[801:], table[801:]))
    assert results == score_independently(keys, table)[0]


def test_failed_commit_retains_the_previous_checkpoint(tmp_path):
    fleet = Fleet(tmp_path, **SMALL_PARAMS)
    for note in "first", "x" * 10**6, "third", "y" * 10**6:
        fleet.process_one("a", 1.0)
        fleet.note = note
        failure = pytest.raises(OSError, match="index")
        # Enough for the device, but not for a long note.
        with limit_file_size(500_000), failure if len(note) > 10 else contextlib.nullcontext():
            fleet.checkpoint()
    fleet.close(checkpoint=False)
    with Fleet(tmp_path) as fleet:
        assert (fleet.note, fleet.detector("a").n_seen) == ("third", 3)
    assert len(list_device_files(tmp_path)) == 1


def test_format_1_directory_opens_with_its_parameters(tmp_path):
    directory = shutil.copytree(ROOT / "tests/fixtures/state/v1/fleet", tmp_path / "fleet")
    with Fleet(directory, threshold=0.9) as fleet:
        sample_count = fleet.get_status("pump").sample_count
        assert sample_count > 0
        fleet.process_one("new", 1.0)
    with Fleet(directory) as fleet:
        assert get_sample_counts(fleet) == {"pump": sample_count, "new": 1}
        for detector in map(fleet.detector, fleet):
            assert (detector.n_trees, detector.tree_size, detector.threshold) == (4, 32, 0.9)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_saved_detector_is_converted_into_a_directory(tmp_path, monkeypatch, is_interrupted):
    path, detector = tmp_path / "pump.npz", StreamRRCF(**SMALL_PARAMS)
    detector.process_many(FLOW[:300])
    detector.save(path)
    if is_interrupted:
        with monkeypatch.context() as patch, pytest.raises(TypeError):
            patch.setattr("pathlib.Path.rename", None)
            Fleet(path)
        assert not path.exists()
    with Fleet(path) as fleet:
        scores = fleet.process_many([""] * 600, FLOW[300:]).score.tolist()
    assert scores == compute_scores(FLOW)[300:]
    assert list(tmp_path.iterdir()) == [path]
