"""Export of one sheet of a workbook as CSV, so that the rules for text apply to it."""

import csv
import datetime
import functools
import logging
from pathlib import Path
from typing import Any

from streamrrcf._optional import import_extra
from streamrrcf.io.options import format_names, match_name

logger = logging.getLogger(__name__)

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def export_sheet(path: Path, sheet_name: str | None, output_path: Path) -> None:
    """Export the named sheet, or else the one with the most rows. Row numbers become lines."""
    calamine = import_extra("python_calamine", "excel")
    try:
        with path.open("rb") as file:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        names = workbook.sheet_names
        get_sheet = functools.partial(workbook.get_sheet_by_name, load_merged_cells=False)
        if sheet_name is None and len(names) > 1:
            sheet_name = max(names, key=lambda name: get_sheet(name).height)
            logger.info("reading sheet %r of %s (see --sheet)", sheet_name, format_names(names))
        if not (name := match_name(sheet_name or names[0], names)):
            raise ValueError(f"--sheet: {sheet_name!r} is not among {format_names(names)}")
        sheet = get_sheet(name)
        with output_path.open("w", encoding="utf-8", newline="") as output:
            rows = sheet.iter_rows() if sheet.height else ()
            csv.writer(output).writerows(map(_format_cell, row) for row in rows)
    except calamine.CalamineError as error:
        raise ValueError(f"the file is a corrupt workbook or a zip archive: {error}") from error


def _format_cell(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return repr(value).removesuffix(".0") if type(value) is float else " ".join(str(value).split())
