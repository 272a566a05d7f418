import pyarrow as pa
import pytest
from pyarrow import parquet

from streamrrcf.io.file_reader import SensorFile
from streamrrcf.io.options import InputOptions


@pytest.fixture
def open_content(tmp_path):
    """Write text, bytes or an Arrow table to a file, and open that with the given options."""

    def open_file(content, **options):
        path = tmp_path / "readings"
        if isinstance(content, pa.Table):
            parquet.write_table(content, path, row_group_size=2)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return SensorFile(path, InputOptions(**options))

    return open_file
