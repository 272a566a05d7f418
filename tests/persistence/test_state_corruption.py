"""A damaged file is rejected or harmless. Kernels run with bounds checks here."""

import copy
import functools
import io
import json
import math
import pickle
import zipfile

import numpy as np
import pytest

from scripts.generate_state_fixtures import create_trained_detector, generate_rows, score_rows
from streamrrcf import StateError, load
from streamrrcf.loading import from_bytes
from streamrrcf.persistence import archive as archive_module
from streamrrcf.persistence.codec import DETECTORS

each_class = pytest.mark.parametrize("class_name", sorted(DETECTORS))
ROWS = generate_rows()[1][:20]
INVALID_VALUES = [
    None,
    -1,
    0,
    3,
    2**40,
    2**70,
    0.5,
    1e308,
    {"float": "nan"},
    "text",
    [],
    {"dict": []},
]


@functools.cache
def get_saved_bytes(class_name):
    return create_trained_detector(class_name).to_bytes()


def read_members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def build_archive(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def encode_array(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def replace_document(**changes):
    members = read_members(get_saved_bytes("StreamRRCF"))
    document = json.loads(members["state.json"]) | changes
    return build_archive(members | {"state.json": json.dumps(document)})


def replace_array(contents):
    return build_archive(read_members(get_saved_bytes("StreamRRCF")) | {"0.npy": contents})


@each_class
def test_truncation_is_named(class_name):
    data = get_saved_bytes(class_name)
    for length in [*range(30), *range(30, len(data), len(data) // 100), *range(-30, 0)]:
        with pytest.raises(StateError, match="truncated"):
            from_bytes(data[:length])


@each_class
def test_flipped_bit_is_rejected_unless_it_changes_nothing(class_name):
    data, random = get_saved_bytes(class_name), np.random.default_rng(0)
    expected, rejected_count = score_rows(from_bytes(data), ROWS), 0
    for position in random.integers(len(data), size=200):
        damaged = bytearray(data)
        damaged[position] ^= 1 << int(random.integers(8))
        try:
            detector = from_bytes(damaged)
        except StateError:
            rejected_count += 1
        else:  # the bit was in a part of the archive that is never read, such as a date
            assert score_rows(detector, ROWS) == expected
    assert rejected_count > 150


def generate_invalid_documents(node):
    """Copies of a JSON document, each with one field invalid or left out."""
    if isinstance(node, list) and len(node) == 2 and isinstance(node[0], str):
        yield ["renamed", node[1]]
        yield from ([node[0], value] for value in INVALID_VALUES)
    if isinstance(node, list | dict):
        for index in node if isinstance(node, dict) else range(len(node)):
            for invalid in generate_invalid_documents(node[index]):
                changed = copy.copy(node)
                changed[index] = invalid
                yield changed


def generate_invalid_arrays(array, random):
    yield from (array[..., 1:], array[1:], array[np.newaxis], np.zeros(array.shape, np.int8))
    yield np.concatenate([array, array])
    yield np.zeros_like(array)
    yield random.permutation(array.ravel()).reshape(array.shape)
    yield np.frombuffer(random.bytes(array.nbytes), array.dtype).reshape(array.shape)
    if array.size and array.dtype.kind in "iuf":
        limits = (np.finfo if array.dtype.kind == "f" else np.iinfo)(array.dtype)
        for value in (limits.min, limits.max, *[np.nan] * (array.dtype.kind == "f")):
            changed = array.copy()
            changed.flat[random.integers(array.size)] = value
            yield changed


def generate_invalid_members(members):
    for document in generate_invalid_documents(json.loads(members["state.json"])):
        yield "state.json", json.dumps(document, separators=(",", ":"))
    random = np.random.default_rng(0)
    for name in sorted(members.keys() - {"state.json"}):
        for array in generate_invalid_arrays(
            np.atleast_1d(np.load(io.BytesIO(members[name]))), random
        ):
            yield name, encode_array(array)


@each_class
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_invalid_contents_with_valid_checksums_are_rejected_or_usable(class_name):
    members, rejected_count, faults = read_members(get_saved_bytes(class_name)), 0, []
    for name, contents in generate_invalid_members(members):
        try:
            detector = from_bytes(build_archive(members | {name: contents}))
        except StateError:
            rejected_count += 1
            continue
        try:
            assert not any(map(math.isnan, score_rows(detector, ROWS)["scores"])), "a score is NaN"
            from_bytes(detector.to_bytes())
        except Exception as error:
            # Another valid state may have other channels or windows, and may say so.
            if type(error) is not ValueError:
                faults.append(f"{describe_change(members, name, contents)}: {error!r:.200}")
    assert not faults, "\n".join(faults)
    assert rejected_count > 50


def describe_change(members, name, contents):
    document = members["state.json"].decode()
    if name == "state.json":
        pairs = enumerate(zip(document, contents, strict=False))
        index = next(index for index, (old, new) in pairs if old != new)
        return contents[max(index - 40, 0) : index + 20]
    return document[: document.index(f'{{"array":{name.removesuffix(".npy")}}}')][-40:]


def build_array_header(shape):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue() + bytes(8)


def build_oversized_member():
    data = bytearray(get_saved_bytes("StreamRRCF"))
    sizes = data.rindex(b"PK\x01\x02") + 20
    data[sizes : sizes + 8] = (2**31).to_bytes(4, "little") * 2
    return data


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (lambda: pickle.dumps(create_trained_detector("StreamRRCF")), "not a streamrrcf file"),
        (lambda: build_archive({"arr_0.npy": encode_array([1])}), "not a streamrrcf file"),
        (lambda: replace_document(format="other"), "not a streamrrcf file"),
        (lambda: replace_document(version=archive_module.VERSION + 1), "newer release"),
        (lambda: replace_document(state=7), "no detector"),
        (lambda: replace_document(state={"detector": ["Fleet", {"dict": []}]}), "not a detector"),
        (
            lambda: replace_document(state={"detector": ["SRCNN", {"dict": []}]}),
            "parameters is miss",
        ),
        (lambda: replace_document(state={"array": -1}), "invalid tagged value"),
        (lambda: build_archive({"state.json": "[" * 100_000}), "damaged"),
        (
            lambda: build_archive(read_members(get_saved_bytes("SRCNN")), zipfile.ZIP_DEFLATED),
            "compressed",
        ),
        (lambda: replace_array(encode_array(np.array([None]))), "not numbers"),
        (lambda: replace_array(build_array_header((2**50,))), "wrong length"),
        (build_oversized_member, "more bytes than it has"),
    ],
)
def test_errors_name_the_file_and_the_cause(contents, cause, tmp_path):
    (tmp_path / "pump.npz").write_bytes(contents())
    with pytest.raises(StateError, match=rf"pump\.npz.*{cause}"):
        load(tmp_path / "pump.npz")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_DOCUMENT_BYTES"])
def test_oversized_state_is_neither_written_nor_read(limit, monkeypatch):
    data = get_saved_bytes("StreamRRCF")
    detector = from_bytes(data)
    monkeypatch.setattr(archive_module, limit, 500)
    for action in (detector.to_bytes, lambda: from_bytes(data)):
        with pytest.raises(StateError, match="more than the limit"):
            action()
