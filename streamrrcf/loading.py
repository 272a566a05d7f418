"""Opening saved detectors."""

import importlib
import io
from pathlib import Path
from typing import IO, Any

from streamrrcf.persistence.archive import VERSION, unpack
from streamrrcf.persistence.atomic_write import PathLike
from streamrrcf.persistence.base import SerializableMixin
from streamrrcf.persistence.codec import DETECTORS
from streamrrcf.persistence.state_reader import StateError
lazy from streamrrcf.migrations import migrate_state


def load(path: PathLike) -> Any:
    """Open a detector that `save` wrote. It continues exactly as the original would.

    The file is data: nothing in it is run, and all of it is checked.

    Parameters
    ----------
    path
        The file.

    Raises
    ------
    StateError
        If the file is truncated, damaged, of another kind, or from a newer release.

    Examples
    --------
    >>> import tempfile
    >>> from streamrrcf import StreamRRCF, load
    >>> detector = StreamRRCF(seed=0)
    >>> _ = detector.process_many([20.1, 20.3, 20.2])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     detector.save(f"{directory}/pump.npz")
    ...     load(f"{directory}/pump.npz").process_one(20.4) == detector.process_one(20.4)
    True
    """
    with Path(path).open("rb") as file:
        return _read_detector(file, str(path))


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """Open a detector from what its `to_bytes` gave, with the checks of `load`.

    Examples
    --------
    >>> from streamrrcf import StreamRRCF
    >>> from_bytes(StreamRRCF(seed=7).to_bytes()).seed
    7
    """
    return _read_detector(io.BytesIO(data), "the saved state")


def _read_detector(file: IO[bytes], source: str) -> SerializableMixin:
    detector = unpack(file, source, _create_detector)
    if not isinstance(detector, SerializableMixin):
        raise StateError(f"cannot load {source}: the file holds no detector")
    return detector


def _create_detector(version: int, name: str, state: Any) -> Any:
    if name not in DETECTORS:
        raise StateError(f"{name!r:.60} is not a detector of this release")
    cls = getattr(importlib.import_module(f"streamrrcf.{DETECTORS[name]}"), name)
    detector = cls.__new__(cls)
    try:
        detector.__setstate__(migrate_state(version, name, state) if version < VERSION else state)
    except (ValueError, TypeError) as error:
        raise StateError(f"the {name} is not valid: {error}") from error
    return detector
