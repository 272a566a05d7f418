"""Inference of the delimiter, the header and the first data line from the head of a table."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import mode
from typing import NamedTuple

from streamrrcf.io.columns import TIME_KINDS, classify_cell, classify_text
from streamrrcf.io.options import MAX_COLUMNS, InputOptions, make_positional_name, match_names
from streamrrcf.samples.column_roles import DATE_PART_NAMES, is_time_name

_UNIT_LABEL = re.compile(r"[(\[].*[)\]]|[-%]?|°.|\S{1,4}/\S{1,4}")


class _Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


def split_cells(text: str, delimiter: str) -> list[str] | None:
    """Split a row into trimmed cells. Returns None if it ends inside a quoted cell."""
    if '"' not in text and delimiter != " ":
        return list(map(str.strip, text.split(delimiter)))
    reader = csv.reader([text.strip(" "), ""], delimiter=delimiter, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        raise ValueError(f"the row is not valid CSV: {error}") from error
    return list(map(str.strip, cells)) if reader.line_num == 1 else None


def get_cell_type(cell: str) -> str:
    """Return "number", "time", "text", or "" if missing. "Running" and "NO" may be names."""
    kind = classify_cell(cell)
    if kind in ("text", "malformed", "boolean") and cell.lower() not in ("true", "false"):
        return "text"
    return kind and ("time" if kind in TIME_KINDS else "number")


class CsvLayout:
    """The layout of a table. Unless `is_settled`, further lines could still change it."""

    def __init__(self, lines: Sequence[str], options: InputOptions) -> None:
        start = options.header_line or (options.header_line == 0 and options.first_line) or 1
        self.delimiter = options.delimiter or _infer_delimiter(lines[start - 1 :], options.decimal)
        if not (rows := _split_rows(lines[start - 1 :], self.delimiter, start)):
            raise ValueError("the input is empty" if start == 1 else f"there is no line {start}")
        if any(len(row.cells) > MAX_COLUMNS for row in rows):
            raise ValueError(f"a row exceeds the limit of {MAX_COLUMNS:,} columns")
        tail = [row.cells for row in reversed(rows)][: max(len(rows) // 2, 20)]  # not the preamble
        width = mode(map(len, tail))
        table = zip(*(cells for cells in tail[:50] if len(cells) == width), strict=True)
        types = [
            mode(sorted(filter(None, map(get_cell_type, c)), key="text".__eq__) or [""])
            for c in table
        ]
        header = rows[0] if options.header_line else None
        header = _find_header(rows, types) if options.header_line is None else header

        self.header_line = header.line if header else 0
        labels = [" ".join(cell.split()) for cell in header.cells] if header else []
        labels = labels or [""] * (max(map(len, tail)) if options.lenient else width)
        labels[0] = re.sub(r"^#\s*(?=\w)", "", labels[0])
        names: dict[str, bool] = {}
        for position, label in enumerate(labels, 1):
            name = label or make_positional_name(position, len(labels))
            names[f"{name} (column {position})" if name in names else name] = bool(label)
        self.names = list(names)
        self.unnamed = {name for name, is_named in names.items() if header and not is_named}
        named_width = max((n for n, label in enumerate(labels, 1) if label), default=width)
        self.min_width = min(width, named_width)
        # The name and type of a column whose cells distinguish data rows from other rows.
        time_names = match_names(options.time_column, names)[0] or [*filter(_is_time_label, names)]
        time_names = time_names or self.names[: types[0] == "time"]
        pairs = [pair for pair in zip(names, types, strict=False) if pair[1] in ("time", "number")]
        self.time_name, self.time_type = next((p for p in pairs if p[0] in time_names), ("", ""))

        if header:
            below = [row for row in rows if row.line > header.line]
            units = takewhile(lambda row: _is_units_row(row, bool(self.time_name)), below[:3])
            first_line = [header, *units][-1].last_line + 1
            is_plain = named_width == width and (header is rows[0] or bool(self.time_name))
        else:
            first_line = next(row.line for row in rows if len(row.cells) >= width)
            is_plain = "text" not in types and first_line == rows[0].line
        self.first_line = options.first_line or first_line
        data = [row.cells for row in rows if row.line >= self.first_line]
        value_row_count = sum(
            bool({*map(classify_cell, row[:50])} - {"", "text", "malformed"}) for row in data
        )
        self.is_settled = value_row_count >= (1 if is_plain else 20)
        is_pairs = all(re.fullmatch(r"(-?\d+,\d+)?", line) for line in lines)
        self.may_be_one_column = is_pairs and not (options.delimiter or options.decimal)


def _split_rows(lines: Sequence[str], delimiter: str, first_line: int = 1) -> list[_Row]:
    rows, open_row = [], ""
    for line_number, line in enumerate(lines, first_line):
        cells = split_cells((open_row + line)[: 2**17], delimiter)
        if cells and any(cells):
            rows.append(_Row(line_number - open_row.count("\n"), line_number, cells))
        open_row = f"{open_row}{line}\n" if cells is None else ""
    return rows


def _infer_delimiter(lines: Sequence[str], decimal_mark: str | None) -> str:
    """Select the delimiter that leaves the least text that is neither a number nor a time."""
    if lines and (declared := re.fullmatch(r'"?sep=([ -~\t])"?\s*', lines[0])):
        return declared[1]

    def rank_delimiter(delimiter: str) -> tuple[int, bool, int]:
        rows = [r.cells for r in _split_rows(lines, delimiter) if r.line > len(lines) - 50] or [[]]
        texts = [cell for row in rows for cell in row if get_cell_type(cell) == "text"]
        return sum(map(len, texts)), len(rows[0]) != len(rows[-1]), -mode(map(len, rows[::-1]))

    has_quotes = any('"' in line for line in lines)
    best = min([mark for mark in "\t;,|" if has_quotes or mark != decimal_mark], key=rank_delimiter)
    # Spaces also occur inside times and names, so they delimit only if nothing else does.
    best_rank, space_rank = rank_delimiter(best), rank_delimiter(" ")
    return " " if best_rank[2] == -1 > space_rank[2] and space_rank < best_rank else best


def _find_header(rows: list[_Row], types: list[str]) -> _Row | None:
    labels = [cell for cell in rows[0].cells if cell]
    if len(labels) > 1 < len(rows) and labels == [str(n) for n in range(len(labels))]:
        return rows[0]  # the default column names of pandas
    if candidates := [row for row in rows if _has_time_name(row, types)][:2]:
        return min(candidates, key=lambda row: row.cells[0].startswith("#"))
    is_data = [_is_data_row(row.cells, types) for row in rows]
    start = next((n for n, pair in enumerate(pairwise([*is_data, True])) if all(pair)), None)
    if start is None:
        return next(row for row in rows if len(row.cells) == len(types))
    ranks, gap_count = {}, 0
    for index, row in enumerate(rows[:start]):
        gap_count += index > 0 and row.line > rows[index - 1].last_line + 1
        is_comment, has_width = row.cells[0].startswith(("#", "sep=")), _has_width(row.cells, types)
        label_count = len(set(filter(get_cell_type, row.cells)))
        is_label = 2 * sum(get_cell_type(cell) == "number" for cell in row.cells) <= label_count
        if label_count and is_label and not is_data[index] and has_width >= is_comment:
            has_units = _is_units_row(row, has_time=False)
            ranks[index] = not is_comment, has_width, not has_units, label_count, gap_count
    best, *ties = [index for index in ranks if ranks[index] == max(ranks.values())] or [-1]
    if ties or any(is_data[: max(best, 0)]):
        raise ValueError(
            f"line {rows[best].line} may be the header, but so may line {rows[[*ties, 0][0]].line}"
            ": pass --header-line (0 for none), and --first-line for the first data row"
        )
    return rows[best] if ranks else None


def _is_time_label(name: str) -> bool:
    return is_time_name(name) or bool(DATE_PART_NAMES[0].fullmatch(name))


def _has_time_name(row: _Row, types: list[str]) -> bool:
    names = [cell for cell, cell_type in zip(row.cells, types, strict=False) if cell_type != "text"]
    is_wide = sum(map(bool, row.cells)) >= max(sum(map(bool, types)) - 1, min(2, len(types)))
    has_name = any(map(_is_time_label, names))
    return is_wide and has_name and "time" not in map(get_cell_type, row.cells)


def _has_width(cells: list[str], types: list[str]) -> bool:
    return len(cells) >= len(types) and not any(cells[len(types) :])


def _is_data_row(cells: list[str], types: list[str]) -> bool:
    pairs = list(zip(map(get_cell_type, cells[:200]), types, strict=False))
    has_value = any(cell_type in ("number", "time") for cell_type, _ in pairs)
    return has_value and _has_width(cells, types) and ("text", "time") not in pairs


def _is_units_row(row: _Row, has_time: bool) -> bool:
    kinds = {kind for kind, unit in map(classify_text, row.cells) if not unit}
    is_label = kinds & {"text", "malformed"} or set(row.cells) <= {"", "-"}
    has_units = has_time or all(map(_UNIT_LABEL.fullmatch, row.cells))
    return bool(is_label) and has_units and kinds <= {"", "text", "malformed"}
