"""A text file, gzipped or not, as blocks of Arrow columns."""

import copy
import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streamrrcf.io import times
from streamrrcf.io.batches import BLOCK_BYTES, Block
from streamrrcf.io.lines import SUMMARY_PATTERN, LineDecoder, LineSplitter
from streamrrcf.io.numbers import PLAIN_NUMBER
from streamrrcf.io.options import InputOptions

MAX_LINE_LENGTH = 2**23
_TIME_PATTERNS = {
    "time": f"{times.DATETIME_PATTERN}|{times.CLOCK_PATTERN}",
    "number": PLAIN_NUMBER.replace(r"\.", "[.,]"),
}


class TextReader:
    location_unit = "line"

    def __init__(self, path: Path, options: InputOptions) -> None:
        self._path, self._options = path, options
        head = next((lines for lines, _ in self._read_lines(2**20) if lines), [])
        self._decoder = decoder = LineDecoder(head, options, MAX_LINE_LENGTH)
        self.delimiter = decoder.layout.delimiter if decoder.layout else ""
        self.index_names = decoder.layout.unnamed if decoder.layout else set()
        decoder.log_layout(is_strict=True)

    def read_blocks(self, length_factor: int = 1) -> Iterator[Block]:
        decoder = copy.copy(self._decoder)
        byte_count = max(BLOCK_BYTES * length_factor, min(4096 * len(decoder.names), 2**24))
        end = 0
        for lines, fraction in self._read_lines(byte_count):
            start, end = end, end + len(lines)
            line_numbers = range(
                max(start + 1, decoder.first_line), min(end, decoder.last_line) + 1
            )
            lines = lines[line_numbers.start - start - 1 :][: len(line_numbers)]
            if lines and (columns := _parse_regular_rows(lines, decoder)):
                yield Block(columns, line_numbers, fraction)
                continue
            rows = list(decoder.decode_rows(lines, line_numbers.start))
            # If each line has fields of its own, one table for all of them would be huge.
            step = max(4 * byte_count // (len({n for _, record in rows for n in record}) or 1), 64)
            for chunk in (rows[index : index + step] for index in range(0, len(rows), step)):
                names = {name: None for _, record in chunk for name in record}
                columns = {n: self._to_array([record.get(n) for _, record in chunk]) for n in names}
                yield Block(columns, [line_number for line_number, _ in chunk], fraction)
        decoder.check_last_row()

    def _read_lines(self, byte_count: int) -> Iterator[tuple[list[str], float]]:
        splitter, chunk = LineSplitter(self._options.encoding, MAX_LINE_LENGTH), b" "
        with self._path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            try:
                while chunk:
                    chunk = stream.read(byte_count)
                    lines = splitter.split_lines(chunk)
                    lines += [] if stream.peek(1) else splitter.split_lines(chunk := b"")
                    yield lines, file.tell() / max(self._path.stat().st_size, 1)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise ValueError(f"the gzip file is truncated or corrupt: {error}") from error

    def _to_array(self, values: list[Any]) -> pa.Array:
        try:
            array = pa.array(values)
        except pa.ArrowException, OverflowError:  # mixed types
            mark = self._options.decimal or "."
            array = pa.array(
                v if v is None or type(v) is str else str(v).replace(".", mark) for v in values
            )
        is_numeric = array.type in (pa.int64(), pa.float64())
        return array if is_numeric else pc.utf8_trim_whitespace(array.cast(pa.string()))


def _parse_regular_rows(lines: Sequence[str], decoder: LineDecoder) -> dict[str, pa.Array] | None:
    """Parse with Arrow if each line is a CSV row that `decoder` would pass on unchanged."""
    layout, names, text = decoder.layout, decoder.names, "\n".join(lines)
    if not layout or (delimiter := layout.delimiter) == " " or names != layout.names:
        return None
    if decoder.blank_row_count or decoder.open_row:
        return None
    try:
        table = csv.read_csv(
            pa.py_buffer(data := text.encode()),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, pad_short_rows=True),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid, UnicodeError:
        return None
    columns = {n: pc.utf8_trim_whitespace(table[n].combine_chunks().fill_null("")) for n in names}
    if layout.time_name:
        pattern = f"^(?:{_TIME_PATTERNS[layout.time_type]})$"
        is_irregular = pc.match_substring_regex(columns[layout.time_name], pattern).false_count
    else:
        is_irregular = pc.is_in(first := columns[names[0]], pa.array(["", *names])).true_count
        is_irregular += pc.match_substring_regex(first, f"^#|^{SUMMARY_PATTERN}$").true_count
    is_irregular += len(table) != len(lines) or table[layout.min_width - 1].null_count
    has_odd_quotes = ' "' in text or lines[-1].count('"') % 2
    return None if is_irregular or has_odd_quotes or len(text) > 4 * MAX_LINE_LENGTH else columns
