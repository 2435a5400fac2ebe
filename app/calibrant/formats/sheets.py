"""The rows of an Excel workbook."""

import warnings
import zipfile
from contextlib import closing
from itertools import islice
from typing import Any

from calibrant import limits
from calibrant.formats.delimited import HEADER_WITHIN, Row, Score, trimmed
from calibrant.formats.source import Source

warnings.filterwarnings("ignore", module="openpyxl")  # It warns of each style that it skips.


def sheet_rows(source: Source, score: Score) -> list[Row]:
    """The first visible sheet among those with the most known headings."""
    import openpyxl

    with source.parsing(), source.path.open("rb") as file:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        limits.within(size, limits.TABLE_BYTES, "unpacked bytes", source.name, "Save it as CSV.")
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Many writers state them wrongly.
            return _rows(max(sheets, key=lambda sheet: _merit(sheet, score)), source.name)


def _merit(sheet: Any, score: Score) -> int:
    top = islice(sheet.iter_rows(), HEADER_WITHIN)
    return max((score(trimmed(map(_text, cells))) for cells in top), default=-1)


def _rows(sheet: Any, name: str) -> list[Row]:
    rows, count = [], 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        count += max(len(cells), limits.TABLE_CELLS // limits.TABLE_ROWS)
        limits.within(count, limits.TABLE_CELLS, "cells", name, "Delete the unused ones.")
        rows.append((number, trimmed(map(_text, cells))))
    return rows


def _text(cell: Any) -> str:
    """The cell's value, with the leading zeros that a format such as `000` shows."""
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:
        return f"{value:0{len(cell.number_format)}}"
    return "" if value is None else str(value)
