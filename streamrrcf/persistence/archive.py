"""The saved file: an uncompressed ZIP archive of one JSON document and NumPy arrays."""

import functools
import io
import json
import math
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from streamrrcf.persistence.codec import decode, encode, is_numeric
from streamrrcf.persistence.state_reader import StateError

FORMAT = "streamrrcf"
VERSION = 3
MAX_BYTES = 2**34
MAX_DOCUMENT_BYTES = 2**26

_DOCUMENT = "state.json"
_ZIP_MAGIC = b"PK\x03\x04"
_NPY_PREFIX = 10  # the magic string, the version, and two bytes for the header's length


def pack(value: object) -> bytes:
    """Serialize a detector or plain data."""
    arrays: list[np.ndarray] = []
    state = encode(value, arrays, "this object")
    document = json.dumps(
        {"format": FORMAT, "version": VERSION, "state": state}, separators=(",", ":")
    )
    _check_size("state.json", len(document), MAX_DOCUMENT_BYTES)
    _check_size("the state", sum(array.nbytes for array in arrays), MAX_BYTES - 2**27)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for index, array in enumerate(arrays):
            entry = zipfile.ZipInfo(f"{index}.npy")
            entry.file_size = array.nbytes  # tells zipfile whether it needs 64-bit sizes
            with archive.open(entry, "w") as member:
                member.write(_format_header(array.dtype, array.shape))
                member.write(array.ravel().view(np.uint8).data)
    return buffer.getvalue()


def unpack(
    file: IO[bytes], source: str, create_detector: Callable[[int, str, Any], Any] | None = None
) -> Any:
    """The inverse of `pack`. Every fault in the contents raises `StateError`.

    `create_detector` receives the format version, a class name and its state.
    """
    try:
        with _open_archive(file) as archive:
            version, state = _read_document(archive)
            count = len(archive.infolist()) - 1
            arrays = [_read_array(archive.read(f"{index}.npy")) for index in range(count)]
        return decode(
            state, arrays, create_detector and functools.partial(create_detector, version)
        )
    except StateError as error:
        raise StateError(f"cannot load {source}: {error}") from error
    except ImportError:
        raise  # a fault of the installation, not of the file
    except MemoryError as error:
        raise StateError(f"cannot load {source}: out of memory") from error
    except Exception as error:  # zipfile, json and numpy raise many exception types
        cause = f"{type(error).__name__}: {error!s:.200}"
        raise StateError(f"cannot load {source}: the file is damaged ({cause})") from error


def _open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    start, size = file.read(len(_ZIP_MAGIC)), file.seek(0, io.SEEK_END)
    if not _ZIP_MAGIC.startswith(start):
        raise StateError("not a streamrrcf file, or the file's start is damaged")
    _check_size("the file", size, MAX_BYTES)
    if not zipfile.is_zipfile(file):
        raise StateError(f"the file is truncated after {size:,} bytes, or its end is damaged")
    archive = zipfile.ZipFile(file)
    entries = archive.infolist()
    if _DOCUMENT not in archive.namelist():
        raise StateError(f"the file has no {_DOCUMENT}, so it is damaged or not a streamrrcf file")
    # With these two checks, reading cannot allocate more than the file's own size.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise StateError("the file is damaged or was repacked: members must not be compressed")
    if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
        raise StateError("the file is damaged: its members claim more bytes than it has")
    return archive


def _read_document(archive: zipfile.ZipFile) -> tuple[int, Any]:
    _check_size("state.json", archive.getinfo(_DOCUMENT).file_size, MAX_DOCUMENT_BYTES)
    match json.loads(archive.read(_DOCUMENT)):
        case {"format": name, "version": int(version), **rest} if name == FORMAT and version > 0:
            if version > VERSION:
                raise StateError(
                    f"the file is from a newer release (format {version}; this release reads "
                    f"up to {VERSION}): upgrade streamrrcf"
                )
            return version, rest["state"]
    raise StateError("not a streamrrcf file: the format or version is not stated")


def _read_array(member: bytes) -> np.ndarray:
    start = _NPY_PREFIX + int.from_bytes(member[_NPY_PREFIX - 2 : _NPY_PREFIX], "little")
    dtype, shape = _parse_header(member[:start])
    if math.prod(shape) * dtype.itemsize != len(member) - start:
        raise StateError(f"an array of shape {shape} has the wrong length")
    return np.frombuffer(member, dtype, offset=start).reshape(shape)


# A fleet's detectors have the same few headers, and numpy is slow to write and parse them.
@functools.lru_cache(256)
def _format_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Unlike numpy's, this header has no spaces, so most fit in one block of 64 bytes."""
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    text = repr(fields).replace(": ", ":").replace(", ", ",").encode()
    text += b" " * (-(_NPY_PREFIX + len(text) + 1) % npy.ARRAY_ALIGN) + b"\n"
    return npy.magic(1, 0) + len(text).to_bytes(2, "little") + text


@functools.lru_cache(256)
def _parse_header(header: bytes) -> tuple[np.dtype[Any], tuple[int, ...]]:
    buffer = io.BytesIO(header)
    npy.read_magic(buffer)
    shape, fortran_order, dtype = npy.read_array_header_1_0(buffer)
    if fortran_order or not is_numeric(dtype):
        raise StateError(f"an array of {dtype!s:.60} is not numbers in row order")
    return dtype, shape


def _check_size(subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise StateError(f"{subject} takes {size:,} bytes, more than the limit of {limit:,}")
