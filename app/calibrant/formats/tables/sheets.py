"""The rows of an Excel workbook."""

import re
import warnings
from contextlib import closing
from itertools import islice
from typing import Any
from zipfile import ZipFile

from calibrant import limits
from calibrant.errors import InputError
from calibrant.formats.source import Source, open_zip
from calibrant.formats.tables.delimited import HEADER_WITHIN, Row, Score, trimmed

warnings.filterwarnings("ignore", module="openpyxl")  # It warns of each style that it skips.

# Read-only openpyxl tells of neither.
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"')
_FORMULA_WITHOUT_VALUE = re.compile(rb'<c r="(\w+)"[^<>]*><f[^<]*</f><v ?(?:/>|>0?</v>)')


def sheet_rows(source: Source, score: Score) -> list[Row]:
    """The first visible sheet among those with the most known headings."""
    import openpyxl

    with source.parsing(), source.path.open("rb") as file:
        archive = open_zip(file, source.name)
        size = sum(member.file_size for member in archive.infolist())
        limits.within(size, limits.TABLE_BYTES, "unpacked bytes", source.name, "Save it as CSV.")
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Many writers state them wrongly.
            best: Any = max(sheets, key=lambda sheet: _merit(sheet, score))
            xml = archive.read(_sheet_path(archive, best.title))
            workbooks = {name for name in archive.namelist() if name.startswith("xl/workbook")}
            if any(b'fullCalcOnLoad="1"' in archive.read(name) for name in workbooks):
                _check_formulas(xml, source.name)
            return _rows(best, _merges(xml), source.name)


def _sheet_path(archive: ZipFile, title: str) -> str:
    """Where a sheet's XML is, by the workbook's list of sheets and that list's relationships."""
    from openpyxl.xml.functions import fromstring

    [rels] = (n for n in archive.namelist() if re.fullmatch(r"xl/_rels/workbook\w*\.xml\.rels", n))
    sheets = fromstring(archive.read(rels.replace("_rels/", "").removesuffix(".rels")))
    [sheet] = (each for each in sheets.iterfind(".//{*}sheet") if each.get("name") == title)
    [key] = (value for name, value in sheet.items() if name.endswith("}id"))
    [target] = (
        each.get("Target", "") for each in fromstring(archive.read(rels)) if each.get("Id") == key
    )
    return str(target[1:] if target.startswith("/") else f"xl/{target}")


def _merit(sheet: Any, score: Score) -> int:
    top = islice(sheet.iter_rows(), HEADER_WITHIN)
    return max((score(trimmed(map(_text, cells))) for cells in top), default=-1)


def _check_formulas(xml: bytes, name: str) -> None:
    """Libraries store 0 or nothing as a formula's value, and leave the working out to Excel."""
    if found := _FORMULA_WITHOUT_VALUE.search(xml):
        cause = f"The formula in cell {found[1].decode():.10} of {name} has not been calculated."
        raise InputError(
            "unreadable", cause, "Open the file in Excel and save it, or write values."
        )


def _merges(xml: bytes) -> dict[int, dict[int, int]]:
    """The last row of each merged range, by its first row and its column's index."""
    from openpyxl.worksheet.cell_range import CellRange

    merges: dict[int, dict[int, int]] = {}
    for found in _MERGED.finditer(xml):
        left, top, _, bottom = CellRange(found[1].decode()).bounds
        merges.setdefault(top, {})[left - 1] = bottom
    return merges


def _rows(sheet: Any, merges: dict[int, dict[int, int]], name: str) -> list[Row]:
    """A merged cell stands in each of its rows that is not otherwise blank."""
    rows, count = [], 0
    spans: dict[int, tuple[int, str]] = {}
    for number, cells in enumerate(sheet.iter_rows(), 1):
        spans = {column: span for column, span in spans.items() if span[0] >= number}
        width = max(len(cells), max(spans, default=-1) + 1)
        count += max(width, limits.TABLE_CELLS // limits.TABLE_ROWS)
        limits.within(count, limits.TABLE_CELLS, "cells", name, "Delete the unused ones.")
        texts = [*map(_text, cells), *[""] * (width - len(cells))]
        if any(texts):
            for column, (_, text) in spans.items():
                texts[column] = text
        starting = merges.get(number, {}).items()
        spans |= {column: (last, texts[column]) for column, last in starting if column < width}
        rows.append((number, trimmed(texts)))
    return rows


def _text(cell: Any) -> str:
    """The cell's value, with the leading zeros that a format such as `000` shows."""
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:
        return f"{value:0{len(cell.number_format)}}"
    return "" if value is None else str(value)
