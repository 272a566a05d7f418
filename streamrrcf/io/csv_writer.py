"""CSV output in which floats read back exactly and text stays text in a spreadsheet."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from streamrrcf.io.numbers import PLAIN_NUMBER

# Spreadsheets in some languages split a row at semicolons, or at tabs.
_NEEDS_QUOTES = '[",;\t\r\n]'
_FORMULA = r"^\s*[-=+@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]"


def format_csv_header(names: Sequence[str]) -> bytes:
    return format_csv_rows([pa.array([name]) for name in names])


def format_csv_rows(columns: Sequence[pa.Array]) -> bytes:
    """Format the columns as UTF-8 lines. Arrow's own writer would quote every time and key.

    Examples
    --------
    >>> columns = [pa.array(["=1+1", "a,b", "-3"]), pa.array([0.1, None, 2.0])]
    >>> format_csv_rows(columns).decode().split()
    ["'=1+1,0.1", '"a,b",', '-3,2']
    """
    cells = [_format_cells(column).fill_null("") for column in columns]
    lines = pc.binary_join_element_wise(*cells, ",")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
    return bytes(text.as_buffer()) + b"\n"


def _format_cells(column: pa.Array) -> pa.Array:
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    if not pc.match_substring_regex(column, f"{_FORMULA}|{_NEEDS_QUOTES}").true_count:
        return column
    is_number = pc.match_substring_regex(column, f"^{PLAIN_NUMBER}$")
    is_formula = pc.and_not(pc.match_substring_regex(column, _FORMULA), is_number)
    column = pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, _NEEDS_QUOTES), quoted, column)
