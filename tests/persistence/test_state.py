import io
import itertools
import json
import math
import os
import shutil
import stat
import sys

import numpy as np
import pytest
from river import preprocessing

import streamrrcf
from scripts.generate_state_fixtures import (
    FIXTURE_DIRECTORY,
    FOREST_PARAMS,
    create_detector,
    create_trained_detector,
    generate_rows,
    score_rows,
)
from streamrrcf import Fleet, QuantileFilter, RobustRandomCutForest, StreamRRCF, load
from streamrrcf.loading import from_bytes
from streamrrcf.persistence.archive import pack, unpack
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.codec import DETECTORS
from tests.gateway_helpers import limit_file_size

each_class = pytest.mark.parametrize("class_name", sorted(DETECTORS))
FIXTURE_VERSIONS = sorted(int(path.name[1:]) for path in FIXTURE_DIRECTORY.glob("v[0-9]"))


def test_every_public_detector_can_be_saved():
    public = {name: getattr(streamrrcf, name) for name in streamrrcf.__all__}
    classes = {name: cls for name, cls in public.items() if isinstance(cls, type)}
    assert {
        name for name, cls in classes.items() if issubclass(cls, SerializableMixin)
    } == DETECTORS.keys()


@each_class
def test_loaded_detector_continues_exactly(class_name, tmp_path):
    original = create_trained_detector(class_name)
    original.save(tmp_path / "state")
    loaded = load(tmp_path / "state")
    assert type(loaded) is type(original)
    assert list(tmp_path.iterdir()) == [tmp_path / "state"]
    before, after = generate_rows()
    assert score_rows(loaded, after + before) == score_rows(original, after + before)


@pytest.mark.parametrize("class_name", sorted(DETECTORS.keys() - {"TimeSeriesDetector"}))
def test_saving_after_every_sample_changes_nothing(class_name):
    original, reloaded = create_detector(class_name), create_detector(class_name)
    before, after = generate_rows()
    for index, (flow, level) in enumerate(before[-140:] + after[:20]):
        x = {("tank", 1): flow, "level": None if index % 7 == 3 else level}
        if index > 30:
            x[7] = flow * level
        reloaded = from_bytes(reloaded.to_bytes())
        assert score_rows(reloaded, [x]) == score_rows(original, [x])


@pytest.mark.parametrize("class_name", sorted(DETECTORS.keys() - {"TimeSeriesDetector"}))
@pytest.mark.parametrize("size", [1e30, 1e155, 1.7e308])
def test_extreme_readings_give_loadable_state(class_name, size):
    detector = create_trained_detector(class_name)
    for count in (1, 3, 400):
        score_rows(detector, [[size * (-1) ** n, size] for n in range(count)])
        rows = generate_rows()[1]
        assert score_rows(from_bytes(detector.to_bytes()), rows) == score_rows(detector, rows)


@pytest.mark.parametrize(
    ("class_name", "version"),
    # The default features change between releases: see test_migration.py.
    sorted(itertools.product(DETECTORS.keys() - {"StreamRRCF"}, FIXTURE_VERSIONS)),
)
def test_fixture_files_give_their_recorded_scores(class_name, version):
    saved = json.loads((FIXTURE_DIRECTORY / f"v{version}" / "expected.json").read_text())
    actual = score_rows(
        load(FIXTURE_DIRECTORY / f"v{version}" / f"{class_name}.npz"), saved["rows"]
    )
    assert actual["scores"] == pytest.approx(
        saved["expected"][class_name]["scores"], rel=1e-4, abs=1e-6
    )
    assert actual["flags"] == saved["expected"][class_name]["flags"]
    assert len(set(actual["scores"])) > 1


@pytest.mark.parametrize("version", FIXTURE_VERSIONS)
def test_fixture_fleet_continues_like_its_detector(version, tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / f"v{version}", tmp_path / "copy")
    saved = json.loads((directory / "expected.json").read_text())
    with Fleet(directory / "fleet") as fleet:
        results = [fleet.process_one("pump", row) for row in saved["rows"]]
    assert results == list(map(load(directory / "StreamRRCF.npz").process_one, saved["rows"]))
    assert all(result.ready and not result.alarm for result in results)
    assert all(result.is_anomaly for result in results[:3])


def test_default_detector_saves_in_under_1_2_megabytes():
    detector = StreamRRCF(seed=0)
    detector.process_many(np.random.default_rng(0).normal(size=15_000))
    assert len(detector.to_bytes()) < 1_200_000


def test_plain_data_keeps_its_types():
    data = {
        1: [math.inf, -math.inf, 0.1, -0.0, 2**100, True, None],
        "1": ("温度\ud800", ()),
        ("tank", 2.5): {"dict": {"array": 0}},
    }
    assert repr(unpack(io.BytesIO(pack(data)), "data")) == repr(data)
    assert unpack(io.BytesIO(pack([np.int8(3), np.float32(0.5)])), "data") == [3, 0.5]


def test_arrays_keep_their_values_and_numpy_can_read_them():
    record = np.dtype([("side", "u1"), ("box", "f4", (2,))], align=True)
    arrays = [
        np.arange(12).reshape(3, 4).T[::2],
        np.array(2.5),
        np.array([1, 2], ">u2"),
        np.ones(3, record),
    ]
    data = pack(arrays)
    by_numpy = np.load(io.BytesIO(data), allow_pickle=False)
    for index, actual in enumerate(unpack(io.BytesIO(data), "data")):
        np.testing.assert_array_equal(actual, arrays[index], strict=True)
        np.testing.assert_array_equal(by_numpy[str(index)], arrays[index], strict=True)


def test_empty_array_keeps_its_type_and_shape():
    array = np.empty((4, 0), np.uint16)
    np.testing.assert_array_equal(unpack(io.BytesIO(pack(array)), "data"), array, strict=True)


class OwnForest(RobustRandomCutForest):
    pass


@pytest.mark.parametrize(
    ("inner", "cause"),
    [
        (lambda: preprocessing.StandardScaler() | RobustRandomCutForest(), "river.*Pipeline"),
        (OwnForest, "OwnForest"),
    ],
)
def test_foreign_object_is_rejected_and_the_old_file_is_kept(inner, cause, tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match=rf"QuantileFilter\.parameters\.detector.*{cause}"):
        QuantileFilter(inner()).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_function_is_rejected(tmp_path):
    detector = streamrrcf.TimeSeriesDetector(threshold_method=lambda scores: 1.0, **FOREST_PARAMS)
    with pytest.raises(TypeError, match=r"threshold_method.*function"):
        detector.save(tmp_path / "state")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", [len, np.array(["text"]), np.array([None]), {1, 2}])
def test_only_plain_data_is_packed(value):
    with pytest.raises(TypeError, match=r"cannot save .*\.rule"):
        pack({"rule": value})


def test_full_disk_keeps_the_old_file(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with limit_file_size(), pytest.raises(OSError, match=r"too large.*state"):
        StreamRRCF(**FOREST_PARAMS).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")
def test_file_is_synced_before_the_rename(tmp_path, monkeypatch):
    path, synced = tmp_path / "state", []

    def record_fsync(descriptor):
        status = os.fstat(descriptor)
        synced.append(
            ("directory" if stat.S_ISDIR(status.st_mode) else status.st_size, path.exists())
        )

    monkeypatch.setattr(os, "fsync", record_fsync)
    StreamRRCF(**FOREST_PARAMS).save(path)
    assert synced == [(path.stat().st_size, False), ("directory", True)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")
def test_links_permissions_and_special_files_survive(tmp_path):
    path, link, pipe = tmp_path / "state", tmp_path / "link", tmp_path / "pipe"
    path.touch(0o600)
    link.symlink_to(path)
    os.mkfifo(pipe)
    StreamRRCF(**FOREST_PARAMS).save(link)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o600)
    assert load(path).n_trees == FOREST_PARAMS["n_trees"]
    with pytest.raises(OSError, match="not a regular file"):
        StreamRRCF(**FOREST_PARAMS).save(pipe)
    with pytest.raises(FileNotFoundError, match="absent"):
        StreamRRCF(**FOREST_PARAMS).save(tmp_path / "absent" / "state")
