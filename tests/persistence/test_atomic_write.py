import errno
import os
import stat
import sys

import pytest

from streamrrcf import StreamRRCF, load

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


def mock_fsync_error(monkeypatch, is_directory, error_number):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode) == is_directory:
            raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", fsync)


def test_save_ignores_unsupported_directory_fsync(tmp_path, monkeypatch):
    mock_fsync_error(monkeypatch, True, errno.EINVAL)
    StreamRRCF(n_trees=3).save(tmp_path / "state")
    assert load(tmp_path / "state").n_trees == 3


@pytest.mark.parametrize(("is_directory", "number"), [(True, errno.EIO), (False, errno.EINVAL)])
def test_save_raises_other_fsync_errors(tmp_path, monkeypatch, is_directory, number):
    mock_fsync_error(monkeypatch, is_directory, number)
    with pytest.raises(OSError, match=os.strerror(number)):
        StreamRRCF(n_trees=3).save(tmp_path / "state")
