"""Decoding of bytes into lines, and of lines of CSV, JSON or line protocol into records."""

import codecs
import logging
import re
from collections.abc import Iterator, Sequence

from streamrrcf.io.csv_layout import CsvLayout, get_cell_type, split_cells
from streamrrcf.io.options import HEAD_ROW_COUNT, InputOptions
from streamrrcf.io.payloads import Record, decode_payload, match_line_protocol

SUMMARY_PATTERN = "(?i:(?:grand )?totals?|sum|average|mean):?"
_JSON_LINE = re.compile(r'\s*(\[\s*)?\{\s*("|}|$)|\s*\[[-+\d\s.,eENanul]*(\]\s*)?$')


class LineSplitter:
    """Splits chunks of bytes into lines. Undecodable bytes become surrogates."""

    def __init__(self, encoding: str, max_length: int) -> None:
        self._decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        self._partial_line, self._skipped_prefix, self._max_length = "", "\ufeff", max_length

    def split_lines(self, chunk: bytes) -> list[str]:
        """Return the lines that `chunk` completes. An empty chunk ends the input."""
        if text := self._decoder.decode(chunk, final=not chunk):
            # Serial devices end lines with a bare CR, so a CR cannot wait for a possible LF.
            prefix, self._skipped_prefix = self._skipped_prefix, "\n" if text[-1] == "\r" else ""
            text = text.removeprefix(prefix)
            text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        *lines, partial_line = (self._partial_line + text).split("\n")
        self._partial_line = partial_line[: self._max_length + 1] if chunk else ""
        return lines if chunk or not partial_line else [*lines, partial_line]


class LineDecoder:
    """Decodes lines in the format that `head`, the first lines of the input, shows."""

    def __init__(self, head: Sequence[str], options: InputOptions, max_length: int) -> None:
        self._options, self._max_length = options, max_length
        self.first_line, self.last_line = options.first_line or 1, options.last_line or 2**62
        head = head[
            : min(self.last_line, self.first_line + (options.header_line or 0) + HEAD_ROW_COUNT)
        ]
        texts = [line for line in head[self.first_line - 1 :] if line.strip()[:1] not in "#"][:2]
        # The first line may be a fragment, if a serial port was opened in the middle of it.
        has_payloads = any(map(_JSON_LINE.match, texts)) or any(
            map(match_line_protocol, texts[-1:])
        )
        is_csv = options.format == "csv" or (options.format == "auto" and not has_payloads)
        self.layout = CsvLayout(head, options) if is_csv else None
        self.names: list[str] = []  # of the latest header
        self.blank_row_count = self._skipped_count = self._row_start = 0
        self.open_row = ""  # the lines of a row that ends inside a quoted cell
        if layout := self.layout:
            self.names, self.first_line = layout.names, layout.first_line
            self._check_line(head[layout.header_line - 1] if layout.header_line else "")

    def log_layout(self, is_strict: bool = False) -> None:
        if self.layout and self.layout.may_be_one_column:
            message = (
                "a row such as 1,5 may be two numbers or one: pass --delimiter , or --decimal ,"
            )
            if is_strict:
                raise ValueError(message)
            self._options.log_once("delimiter", message)
        if (layout := self.layout) and (layout.header_line, layout.first_line) != (1, 2):
            header = (
                f"the header is line {layout.header_line}" if layout.header_line else "no header"
            )
            message = f"{header}; data begin on line {layout.first_line} (see --header-line)"
            self._options.log_once("layout", message, logging.INFO)

    def decode_line(self, line: str, line_number: int) -> list[Record]:
        """Return the line's records, or none if it is blank, a comment, a header or a summary."""
        if not (self.first_line <= line_number <= self.last_line and line.strip(" ")):
            return []
        if len(line) > self._max_length or not line.isascii():
            self._check_line(line)
        if not (layout := self.layout):
            return decode_payload(line, self._options)
        if (cells := split_cells(line, layout.delimiter)) is None:
            raise _UnclosedQuoteError('the row opens a quotation mark (") that is never closed')
        if not any(cells):
            # Without a time or a key, a blank row between data rows is a sample with no values.
            is_sample = not (layout.time_name or self._options.key_column)
            self.blank_row_count += is_sample and len(cells) >= layout.min_width
            return []
        record: Record = dict(zip(self.names, cells, strict=False))
        time, is_short = record.get(layout.time_name, ""), len(cells) < layout.min_width
        time_type = "number" if time.isdigit() else get_cell_type(time)
        is_data = time_type and time_type == layout.time_type and not is_short
        if not is_data and self._skip_row(cells, line_number, time_type, layout):
            return []
        if len(cells) != len(self.names):
            if any(cells[len(self.names) :]) or (is_short and not self._options.lenient):
                raise ValueError(
                    f"the row has {len(cells)} cell(s) instead of {len(self.names)}: {line[:60]!r} "
                    f"(see {'--lenient, ' * is_short}--delimiter, --header-line and --last-line)"
                )
            record = dict.fromkeys(self.names, "") | record
        count, self.blank_row_count = self.blank_row_count, 0
        return [dict.fromkeys(self.names, "")] * count + [record] if count else [record]

    def decode_rows(self, lines: Sequence[str], first_line: int) -> Iterator[tuple[int, Record]]:
        """Yield a file's records with their first lines. A quoted cell may span lines and calls."""
        for line_number, line in enumerate(lines, first_line):
            start = self._row_start = self._row_start if self.open_row else line_number
            line, self.open_row = self.open_row + line, ""
            try:
                for record in self.decode_line(line, line_number):
                    yield start, record
            except ValueError as error:
                if not isinstance(error, _UnclosedQuoteError) or line_number > start + 100:
                    hint = "" if self.layout else "; jq -c '.[]' splits a JSON array"
                    raise ValueError(f"line {start}: {error}{hint * (line_number == 1)}") from error
                self.open_row = line + "\n"

    def check_last_row(self) -> None:
        if self.open_row:
            start = self._row_start
            raise ValueError(f'line {start} opens a quotation mark (") that is never closed')

    def _check_line(self, line: str) -> None:
        if len(line) > self._max_length:
            raise ValueError(
                f"the line is longer than the limit of {self._max_length:,} characters"
            )
        if re.search("[\ud800-\udfff]", line):
            raise ValueError(
                f"the text is not {self._options.encoding}: pass --encoding cp1252 (Excel's CSV), "
                "--encoding utf-16 (Excel's Unicode text) or another"
            )

    def _skip_row(
        self, cells: list[str], line_number: int, time_type: str, layout: CsvLayout
    ) -> bool:
        labels = {cell for cell in set(layout.names).intersection(cells) if not cell.isdecimal()}
        if layout.time_name in labels or 2 * len(labels) > len(cells):  # the columns may differ
            self.names = [cell or min(layout.unnamed, default="") for cell in cells]
            return True
        if cells[0].startswith("#") and get_cell_type(cells[0]):
            return bool(layout.time_name) or len(cells) < layout.min_width
        first_cell = next(filter(None, cells))
        is_summary = re.fullmatch(SUMMARY_PATTERN, first_cell) and not self._options.key_column
        if time_type == layout.time_type != "" or not (time_type or is_summary):
            return False
        self._skipped_count += 1
        if self._skipped_count < 4 or str(self._skipped_count).rstrip("0") == "1":
            self._options.log_once(
                line_number,
                f"skipped line {line_number}, which has no time or is a summary: "
                f"{cells[:4]!r:.80} ({self._skipped_count:,} so far)",
            )
        return True


class _UnclosedQuoteError(ValueError):
    """In a file, the next line may continue the cell."""
