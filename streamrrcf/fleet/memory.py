"""The resident memory of detectors."""

import ctypes
import sys

from streamrrcf.detectors.stream import StreamRRCF

MEMORY_BUDGET = 2**30
# Saving or loading a detector briefly allocates this many further copies of it.
WORKING_COPY_COUNT = 4

_PYTHON_OBJECT_BYTES = 2**15
# The fraction of a budget reserved for memory that is free but not returned to the system.
_FRAGMENTATION_FRACTION = 1 / 8

# glibc retains freed memory, and evictions fragment its heap.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def estimate_resident_bytes(detector: StreamRRCF) -> int:
    """The detector's arrays and Python objects, plus an allowance for heap fragmentation."""
    return int(detector.nbytes * (1 + _FRAGMENTATION_FRACTION)) + _PYTHON_OBJECT_BYTES


class HeapTrimmer:
    """Returns freed memory to the system often enough to stay within `budget`."""

    def __init__(self, budget: int) -> None:
        # The other half of the reserve covers free blocks that are smaller than a page.
        self._trim_threshold = budget * _FRAGMENTATION_FRACTION / 2
        self._freed_bytes = 0

    def record_free(self, nbytes: int) -> None:
        self._freed_bytes += nbytes
        if _malloc_trim and self._freed_bytes > self._trim_threshold:
            self._freed_bytes = 0
            _malloc_trim(ctypes.c_size_t(0))
