"""In-place conversion of a saved detector into a fleet directory with one device."""

import contextlib
import logging
import shutil
from pathlib import Path

from streamrrcf.detectors.stream import StreamRRCF
from streamrrcf.fleet.checkpoint_store import CheckpointStore, DeviceRecord, generate_file_name
from streamrrcf.fleet.device_status import DeviceStatus
from streamrrcf.loading import load
from streamrrcf.persistence.atomic_write import fsync_directory, write_atomically
from streamrrcf.persistence.state_reader import StateError

logger = logging.getLogger(__name__)

UNKEYED = ""  # the key of a stream that has no keys


def load_stream_detector(path: Path) -> StreamRRCF:
    detector = load(path)
    if not isinstance(detector, StreamRRCF):
        raise StateError(f"{path} contains a {type(detector).__name__}, not a StreamRRCF")
    return detector


def convert_state_file(path: Path) -> None:
    """If `path` is a saved detector, replace it with a directory in which its key is "".

    The directory is complete before the file is deleted, and a later call finishes a conversion
    that was interrupted between the deletion and the rename.
    """
    path = path.resolve()
    staging = path.parent / f".{path.name}.converting"
    if path.is_file():
        detector = load_stream_detector(path)
        shutil.rmtree(staging, ignore_errors=True)
        with contextlib.closing(CheckpointStore(staging)) as store:
            record = DeviceRecord(generate_file_name(), DeviceStatus.from_detector(detector))
            write_atomically(store.device_directory / record.file_name, detector.to_bytes())
            header = {"detector_params": detector.config.to_params(), "note": None}
            store.commit(header, {UNKEYED: record})
        path.unlink()
    if staging.is_dir() and not path.exists():
        staging.rename(path)
        fsync_directory(path.parent)
        logger.info("converted the state file %s into a state directory", path)
