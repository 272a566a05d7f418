"""Temporary storage for evicted detectors, several times faster than the checkpoint format.

A detector's memory image is pickled without validation. The file has no name, so no other process
can alter it, and the system discards it unwritten if it is closed within seconds.
"""

import contextlib
import functools
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.pipeline.runner import Runner

# Each holds a file descriptor, and `select` fails on descriptors above 1023.
MAX_SWAP_FILE_COUNT = 256 if sys.platform == "win32" else min(os.sysconf("SC_OPEN_MAX") // 3, 600)
# The default buffer of an open file is a third of the size of a detector.
_BUFFER_BYTES = 1024

_shared_dtypes: dict[int, np.dtype[Any]] = {}


def _get_shared_dtype(dtype_id: int) -> np.dtype[Any]:
    return _shared_dtypes[dtype_id]


@functools.cache
def _share_dtype(dtype: np.dtype[Any], is_aligned: bool) -> int:
    """`is_aligned` is in the cache key because dtypes that differ in it can compare equal."""
    _shared_dtypes[id(dtype)] = dtype
    return id(dtype)


class _SnapshotPickler(pickle.Pickler):
    """Pickles record dtypes by reference, since copies would add tens of KB to each detector."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.dtype) and value.names:
            return _get_shared_dtype, (_share_dtype(value, value.isalignedstruct),)
        return NotImplemented


class SwapFile:
    def __init__(self, detector: StreamRRCF, directory: Path) -> None:
        self.status = DeviceStatus.from_detector(detector)
        self._file = tempfile.TemporaryFile(buffering=_BUFFER_BYTES, dir=directory)  # noqa: SIM115
        try:
            _SnapshotPickler(self._file, pickle.HIGHEST_PROTOCOL).dump(detector._get_snapshot())
            self._file.flush()
        except OSError as error:
            self.close()
            raise OSError(error.errno, error.strerror, str(directory)) from error

    def load_detector(self) -> StreamRRCF:
        self._file.seek(0)
        detector = StreamRRCF.__new__(StreamRRCF)
        Runner.__init__(detector, pickle.load(self._file))
        return detector

    def close(self) -> None:
        with contextlib.suppress(OSError):  # buffered data of a failed write
            self._file.close()
