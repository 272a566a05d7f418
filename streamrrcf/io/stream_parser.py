"""A byte stream, such as standard input, parsed as its lines arrive."""

import contextlib
import copy

from streamrrcf.io.lines import LineDecoder, LineSplitter
from streamrrcf.io.options import HEAD_ROW_COUNT, MAX_MESSAGE_BYTES, InputOptions
from streamrrcf.io.payloads import Record
from streamrrcf.io.records import ParsedSample, RecordParser, merge_samples
from streamrrcf.samples.column_roles import AMBIGUOUS_TIME_NAME

type Outcome = tuple[int, ParsedSample | ValueError]  # with its line number

_MIN_ASCENDING_ROW_COUNT = 8  # before a column named `t` counts as the time


class StreamParser:
    """Parses CSV, JSON Lines or line protocol. Lines are buffered until the layout is settled."""

    def __init__(self, options: InputOptions) -> None:
        self._options, self._splitter = options, LineSplitter(options.encoding, MAX_MESSAGE_BYTES)
        self._lines: list[str] = []
        self._line_number = 0
        self._parsers: tuple[LineDecoder, RecordParser] | None = None
        self._joined: list[ParsedSample] = []  # the tags of the latest time, which may get more

    def feed(self, chunk: bytes) -> list[Outcome]:
        """Parse a chunk, or flush if it is empty. Raises ValueError if no line can be read."""
        self._lines += (new_lines := self._splitter.split_lines(chunk))
        if not self._parsers and (new_lines or not chunk) and any(map(str.strip, self._lines)):
            self._parsers = self._create_parsers(is_final=not chunk)
        if not self._parsers:
            return []
        (decoder, parser), lines, self._lines = self._parsers, self._lines, []
        outcomes: list[Outcome] = []
        for line_number, line in enumerate(lines, self._line_number + 1):
            try:
                for record in decoder.decode_line(line, line_number):
                    sample, is_joined = parser.parse_record(record)
                    if self._joined and sample.time != self._joined[0].time:
                        outcomes += self._flush_joined(line_number - 1)
                    if is_joined:
                        self._joined.append(sample)
                    else:
                        outcomes.append((line_number, sample))
            except ValueError as error:
                outcomes.append((line_number, error))
        self._line_number += len(lines)
        if not chunk or len(self._joined) > 2**16 or any(s.time is None for s in self._joined[:1]):
            outcomes += self._flush_joined(self._line_number)
        if not (chunk or outcomes):
            for (option, _), message in parser.unmatched.items():
                if option != "--exclude":
                    raise ValueError(message)
        return outcomes

    def _flush_joined(self, line_number: int) -> list[Outcome]:
        samples, self._joined = merge_samples(self._joined), []
        return [(line_number, sample) for sample in samples]

    def _create_parsers(self, is_final: bool) -> tuple[LineDecoder, RecordParser] | None:
        options, lines = self._options, self._lines
        head_length = HEAD_ROW_COUNT + max(options.header_line or 0, options.first_line or 0)
        is_final |= len(lines) > head_length or sum(map(len, lines)) > 2**22
        try:
            decoder = LineDecoder(lines, options, MAX_MESSAGE_BYTES)
        except ValueError:
            if not is_final:
                return None
            # Invalid lines must not hide a header that its first row would have settled.
            decoder = LineDecoder(lines[:2], options, MAX_MESSAGE_BYTES)
            if not (decoder.layout and decoder.layout.is_settled):
                raise
        if (layout := decoder.layout) and not (layout.is_settled or is_final):
            return None
        head: list[Record] = []
        head_decoder = copy.copy(decoder)
        for line_number, line in enumerate(lines[: decoder.first_line + HEAD_ROW_COUNT], 1):
            with contextlib.suppress(ValueError):  # reported when the line is parsed again
                head += head_decoder.decode_line(line, line_number)
        details = (layout.delimiter, layout.unnamed) if layout else ("", ())
        parser = RecordParser(options, head[:HEAD_ROW_COUNT], *details)
        names = parser.head_schema.time_columns or parser.head_schema.channels
        texts = [str(head[0].get(name)) for name in names if AMBIGUOUS_TIME_NAME.fullmatch(name)]
        may_ascend = any(len(text) < 9 for text in texts)  # too short for a date or a Unix time
        if may_ascend and len(head) < _MIN_ASCENDING_ROW_COUNT and not is_final:
            return None
        if layout and head and parser.unmatched:
            raise ValueError(min(parser.unmatched.values()))
        decoder.log_layout()
        return decoder, parser
