"""Writing files so that a crash or a power cut leaves either the old one or the new one."""

import contextlib
import errno
import os
import secrets
import shutil
import sys
from pathlib import Path

if sys.platform == "darwin":
    import fcntl

type PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, data: bytes) -> None:
    """Replace the file in one step, and return once the disk has it."""
    target = Path(path).resolve()  # a link stays a link
    if target.exists() and not target.is_file():
        raise OSError(f"cannot save to {path}: it is not a regular file")
    temporary_path = target.with_name(f".streamrrcf-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(data)
            file.flush()
            fsync_descriptor(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)
    fsync_directory(target.parent)


def fsync_file(path: Path) -> None:
    """Wait until the disk has the file's contents."""
    with path.open("r+b") as file:
        fsync_descriptor(file.fileno())


def fsync_directory(directory: Path) -> None:
    """Wait until the disk has the directory's entries. Windows offers no such call."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some file systems cannot sync a directory
                raise
        finally:
            os.close(descriptor)


def fsync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there, fsync stops at the drive's cache
        with contextlib.suppress(OSError):  # network drives lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
