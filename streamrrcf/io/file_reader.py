"""A sensor file of any format as batches of values, in memory that does not grow with its rows.

A first pass classifies every cell, so that no column is judged by its first rows and an invalid
file is rejected before anything is scored. The last pass converts the cells.
"""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamrrcf._typing import IntArray
from streamrrcf.core.times import read_times
from streamrrcf.io import arrays
from streamrrcf.io.batches import Batch, Block, concatenate_batches, join_tags, reverse_on_disk
from streamrrcf.io.columns import TIME_KINDS, Column
from streamrrcf.io.options import MAX_COLUMNS, InputOptions, format_names
from streamrrcf.io.prefetch import prefetch_items
from streamrrcf.io.schema import Schema
from streamrrcf.io.text_reader import TextReader
from streamrrcf.io.workbook import WORKBOOK_SIGNATURES, export_sheet
from streamrrcf.samples.channels import MAX_CHANNELS, MAX_KEYS
lazy from streamrrcf.io.parquet import ParquetReader

_KEYED_LENGTH_FACTOR = 8  # a longer block amortizes the lookup of each key's detector


class SensorFile:
    """A validated file. `keys` maps each key to its code; without key columns, the key is ""."""

    def __init__(
        self, path: Path, options: InputOptions, on_progress: Callable[[float], object] = float
    ) -> None:
        self.options, self.row_count = options, 0
        self._reader = self._open_reader(path)
        self.columns: dict[str, Column] = {}
        for block in prefetch_items(self._reader.read_blocks()):
            self._add_block(block)
            on_progress(block.fraction_read)
        if not self.row_count:
            raise ValueError("the file has no data rows")
        self.schema = schema = Schema(self.columns, options, self._reader.index_names)
        if schema.unmatched:
            raise ValueError(min(schema.unmatched.values()))
        schema.log_ignored_columns()
        if not schema.channels:
            raise ValueError("there is no column of numbers to score (see --columns, --delimiter)")
        self._validate_columns()

        self.key_columns = schema.key_columns + ([] if options.join_tags else schema.tag_columns)
        copied = schema.time_columns + self.key_columns + schema.passthrough_columns
        self.copied_columns = list(dict.fromkeys(copied))
        self._joined_columns = schema.tag_columns if options.join_tags else []
        self.keys: dict[str, int] = {} if self.key_columns else {"": 0}
        self._tags: dict[str, int] = {}
        self._is_sorted, last_time, batches = True, -np.inf, self._convert_blocks()
        for index, batch in enumerate(batches):  # collects the keys and tags
            self._is_sorted &= not np.any(np.diff(batch.times, prepend=last_time) < 0)
            last_time = batch.times[-1]
            if not index:
                steps = batch.compute_time_steps(np.full(len(self.keys), np.nan))
                self.is_newest_first = not self._tags and (steps < 0).sum() > (steps > 0).sum()
            if not (self.key_columns or self._tags):
                break
        joined = [schema.make_channel_name(tag, n) for n in schema.channels for tag in self._tags]
        self.channels = joined or schema.channels
        if (count := len(self.channels)) > MAX_CHANNELS:
            raise ValueError(f"{count:,} channels exceed the limit of {MAX_CHANNELS:,}")

    def read_batches(self) -> Iterator[Batch]:
        """Yield the validated rows, in reverse if `is_newest_first`."""
        batches = self._convert_blocks()
        if self.is_newest_first:
            return (b.take_rows(np.arange(len(b.lines))[::-1]) for b in reverse_on_disk(batches))
        if self._tags and not self._is_sorted:
            batch = concatenate_batches(list(batches))
            batches = iter([batch.take_rows(batch.times.argsort(kind="stable"))])
        return join_tags(batches, list(self._tags), self.schema) if self._tags else batches

    def format_location(self, line: int) -> str:
        return f"{self._reader.location_unit} {line}"

    def _open_reader(self, path: Path) -> TextReader | ParquetReader:
        with path.open("rb") as file:
            signature = file.read(4)
        if signature not in WORKBOOK_SIGNATURES:
            return ParquetReader(path) if signature == b"PAR1" else TextReader(path, self.options)
        self._export = tempfile.NamedTemporaryFile(delete_on_close=False)  # noqa: SIM115
        self._export.close()  # the file is deleted with this object
        export_sheet(path, self.options.sheet, Path(self._export.name))
        options = dataclasses.replace(self.options, delimiter=",", encoding="utf-8", format="csv")
        return TextReader(Path(self._export.name), options)

    def _add_block(self, block: Block) -> None:
        columns, delimiter = self.columns, self._reader.delimiter
        for name, array in block.columns.items():
            columns.setdefault(name, Column(name, self.options, delimiter, columns.values()))
            arrays.add_cells(columns[name], array, lambda n: self.format_location(block.lines[n]))
        if len(columns) > MAX_COLUMNS:
            raise ValueError(f"{len(columns):,} fields exceed the limit of {MAX_COLUMNS:,}")
        self.row_count += len(block.lines)

    def _validate_columns(self) -> None:
        schema = self.schema
        if schema.time_kind == "date":
            column = self.columns[schema.time_columns[0]]
            order = "ymd" if "-" in schema.time_template else column.date_order
            column.date_order = order or column.infer_date_order()
        for name in schema.channels + schema.time_columns * (schema.time_kind == "number"):
            column = self.columns[name]
            column.decimal_mark = column.decimal_mark or column.infer_decimal_mark() or "."
            other = "." if column.decimal_mark == "," else ","
            kinds = ["malformed", other, f"{other}+", *TIME_KINDS]
            kinds += [] if column.get_fraction("text") < 1 else ["text"]
            invalid = [kind for kind in column.examples if kind in kinds]
            has_mixed_types = schema.tag_columns and name == schema.value_column
            if invalid and not (self.options.lenient or has_mixed_types):
                raise ValueError(f"{column.format_invalid(invalid[0])}; --lenient makes it missing")

    def _convert_blocks(self) -> Iterator[Batch]:
        remaining = self.row_count  # rows appended since the first pass are not read
        length_factor = _KEYED_LENGTH_FACTOR if self.key_columns else 1
        for block in self._reader.read_blocks(length_factor):
            lines = np.asarray(block.lines[:remaining])
            nulls = pa.nulls(len(lines), pa.string())  # a block of JSON Lines may lack a column
            cells = {name: block.columns.get(name, nulls)[:remaining] for name in self.columns}
            yield self._convert_cells(cells, lines)
            if not (remaining := remaining - len(lines)):
                return
        raise ValueError("the file became shorter while it was being read")

    def _convert_cells(self, cells: dict[str, pa.Array], lines: IntArray) -> Batch:
        schema, columns = self.schema, self.columns
        values = {n: arrays.parse_numbers(cells[n], columns[n]) for n in schema.channels}
        if name := schema.quality_column:
            is_bad = arrays.map_distinct(columns[name].is_bad_quality, cells[name])
            values = {n: np.where(is_bad > 0, np.nan, column) for n, column in values.items()}
        names, times = schema.time_columns, read_times(np.full(len(lines), np.nan), len(lines))
        if schema.time_kind == "date":
            parts, order = [cells[name] for name in names], columns[names[0]].date_order
            times = arrays.parse_datetimes(parts, schema.time_template, order)
        elif schema.time_kind:
            times = read_times(arrays.parse_numbers(cells[names[0]], columns[names[0]]), len(lines))
        for name in schema.key_columns:
            if (row := pc.index(cells[name].cast(pa.string()).fill_null(""), "").as_py()) >= 0:
                raise ValueError(f"{self.format_location(lines[row])}, column {name!r} has no key")
        key_codes = _encode_cells(cells, self.key_columns, self.keys, len(lines))
        tag_codes = _encode_cells(cells, self._joined_columns, self._tags, len(lines))
        copied = {name: cells[name] for name in self.copied_columns}
        return Batch(values, copied, *times, key_codes, tag_codes, lines)


def _encode_cells(
    cells: dict[str, pa.Array], names: list[str], codes: dict[str, int], row_count: int
) -> IntArray:
    """Return the code of each row's cells in the named columns, extending `codes`."""
    if not names:
        return np.zeros(row_count, np.int64)
    texts = [cells[name].cast(pa.string()).fill_null("") for name in names]
    keys = pc.binary_join_element_wise(*texts, "/")
    row_codes = arrays.map_distinct(lambda key: codes.setdefault(key, len(codes)), keys)
    if len(codes) > MAX_KEYS:
        raise ValueError(f"{format_names(names)} exceeds the limit of {MAX_KEYS:,} keys")
    return row_codes.astype(np.int64)
