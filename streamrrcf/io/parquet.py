"""Parquet files as blocks of typed columns."""

import contextlib
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from streamrrcf.io.batches import BLOCK_BYTES, Block

# The NumPy unit of each pandas frequency that has another name in NumPy.
_PERIOD_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "A": "Y", "Q": "3M", "B": "D"}


class ParquetReader:
    """The fields of a struct are named like `pump.flow`."""

    location_unit, delimiter = "row", ""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open_file() as file:
            metadata = file.schema_arrow.pandas_metadata or {}
        self.index_names = {n for n in metadata.get("index_columns", ()) if type(n) is str}
        self.index_names.add("__index_level_0__")
        self._period_units = {
            column["field_name"]: _PERIOD_UNITS.get(match[1], match[1])
            for column in metadata.get("columns", ())
            if (match := re.match(r"period\[\d*([a-zA-Z]+)", str(column.get("numpy_type"))))
        }

    def read_blocks(self, length_factor: int = 1) -> Iterator[Block]:
        with self._open_file() as file:
            cell_count, start = BLOCK_BYTES * length_factor // 8, 1
            row_count = max(cell_count // max(file.metadata.num_columns, 1), 512)
            for group in range(file.num_row_groups):  # Arrow retains groups that it reads together
                for batch in file.iter_batches(row_count, [group], use_threads=False):
                    table = pa.Table.from_batches([batch])
                    while any(map(pa.types.is_struct, table.schema.types)):
                        table = table.flatten()
                    if len(set(table.column_names)) < table.num_columns:
                        raise ValueError("two of the file's columns have the same name")
                    columns = {n: self._convert_column(table[n], n) for n in table.column_names}
                    rows = range(start, start := start + len(batch))
                    yield Block(columns, rows, rows[-1] / file.metadata.num_rows)

    @contextlib.contextmanager
    def _open_file(self) -> Iterator[parquet.ParquetFile]:
        try:
            with parquet.ParquetFile(self._path, buffer_size=2**16, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"the Parquet file is truncated or corrupt: {error}") from error

    def _convert_column(self, column: pa.ChunkedArray, name: str) -> pa.Array:
        array = column.combine_chunks()
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        is_uuid = array.type == pa.uuid()
        array = getattr(array, "storage", array)
        if unit := self._period_units.get(name):
            ordinals = array.fill_null(np.iinfo(np.int64).min).to_numpy()
            return pa.array(ordinals.astype(f"datetime64[{unit}]").astype("datetime64[us]"))
        if re.match("u?int|float|double|halffloat|timestamp|date|duration", str(array.type)):
            return array
        if not re.match(r"\w*binary|\w*list|map", str(array.type)):
            return pc.utf8_trim_whitespace(array.cast(pa.string()))
        return pa.array([_format_value(value, is_uuid) for value in array.to_pylist()], pa.string())


def _format_value(value: object, is_uuid: bool) -> str | None:
    if not isinstance(value, bytes):
        return None if value is None else f"list {value}"
    return str(uuid.UUID(bytes=value)) if is_uuid else f"0x{value.hex()}"
