"""Datasets in CSV, TSV and Excel workbooks.

Arrow parses a batch of lines at a time, off the interpreter's lock. A batch that it rejects is read
again cell by cell, which either copes with it or names the line and column at fault.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from operator import xor

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.datasets.frames import Batch, Frame
from calibrant.formats.datasets.layout import Layout, Layouts
from calibrant.formats.names import ROLES
from calibrant.formats.source import Source, lines_of
from calibrant.formats.tables import delimited
from calibrant.formats.tables.delimited import Mark, decimal_mark, parse_number
from calibrant.formats.tables.sheets import sheet_rows
from calibrant.formats.tables.table import Table, filled, read_table

_LONGEST_CELL = 1 << 18
_LIST = re.compile(r"\[[-+.,\w\s]*\]")


def csv_frame(source: Source, layouts: Layouts) -> Frame | None:
    pieces = _whole_cells(_text(source, layouts))
    top = delimited.top_lines(lines_of(opening := next(pieces, "")))
    if delimiter := delimited.row_name_delimiter(top):
        opening = f'""{delimiter}{opening}'
    space = " " if source.format == "txt" else ""  # What numpy's savetxt separates with.
    delimiter = delimiter or delimited.find_delimiter(source, top, layouts.score, space)
    rows = list(islice(delimited.split(lines_of(opening), delimiter, source.name), len(top) + 1))
    if (position := _header_position([cells for _, cells in rows], layouts)) is None:
        return None
    start, header = rows[position]
    first = next((cells for _, cells in rows[position + 1 :] if cells), [])
    lists = {column for column, cell in enumerate(first[: len(header)]) if _LIST.fullmatch(cell)}
    if all(map(_is_number, header)) and layouts.score(header) < max(len(header) - 1, 2):
        layout = layouts.find_unheaded(len(header))
        start, header = start - 1, [""] * len(header)
    else:
        header[0] = header[0].removeprefix("# ")  # As numpy's savetxt writes it.
        layout = layouts.find(header, lists)
    parser = _Parser(source.name, header, delimiter, layout, lists)
    body = chain([opening[sum(map(len, islice(lines_of(opening), start))) :]], pieces)
    return layout, parser.batches(body, start)


def _text(source: Source, layouts: Layouts) -> Iterator[str]:
    """The file in pieces. A workbook's sheet is written as the text that Excel would save."""
    if source.format != "xlsx":
        return source.pieces(limits.DECOMPRESSED_BYTES)
    text = io.StringIO()
    rows = (cells for _, cells in sheet_rows(source, layouts.score))
    csv.writer(text, delimiter="\t").writerows(rows)
    return iter([text.getvalue()])


def table_column(source: Source, role: str, layouts: Layouts) -> list[str | None]:
    """The cells of a file that holds one column, under a heading or not. A blank line has none."""
    name = getattr(layouts.options, role, None)
    headings = [name] if name else [role, *(text for text in ROLES if ROLES[text] == role)]
    # A first line that names a class or a boolean is a label, not a heading.
    sure = [text for text in headings if text != "true" and layouts.names.find(text) is None]
    table = read_table(source, sure)
    column = table.require(*headings) if len(table.rows[0]) > 1 else 0
    by_line = dict(zip(table.lines, (cells[column] for cells in table.rows), strict=True))
    is_one_a_line = len(table.rows[0]) == 1 or table.delimiter is None
    lines = range(table.lines[0], table.lines[-1] + 1) if is_one_a_line else table.lines
    return list(map(by_line.get, lines))


def _header_position(rows: list[list[str]], layouts: Layouts) -> int | None:
    """The header, or else the first row. It is not sought among the numbers beneath a full row."""
    widest = 0
    for position, cells in enumerate(rows):
        if 0 < len(cells) <= widest and 2 * sum(map(_is_number, cells[:50])) > len(cells[:50]):
            rows = rows[:position]
            break
        widest = max(widest, len(cells))
    if (header := delimited.find_header(rows, layouts.score)) is not None:
        return header
    return next((position for position, cells in enumerate(rows) if cells), None)


def _is_number(cell: str) -> bool:
    return bool(cell) and any(parse_number(cell, mark) is not None for mark in (".", ","))


@dataclass(slots=True)
class _Parser:
    name: str
    header: list[str]
    delimiter: str
    layout: Layout
    lists: set[int]
    """The columns whose cells are lists, as pandas writes them."""
    mark: Mark | None = None

    def batches(self, pieces: Iterator[str], start: int) -> Iterator[Batch]:
        for text in pieces:
            count = text.count("\n")
            if "\r" in text:
                count += text.count("\r") - text.count("\r\n")
            if text.strip(f" \r\n{self.delimiter}"):
                self.mark = self.mark or self._decimal_mark(text, start)
                rows = count + (not text.endswith(("\r", "\n")))
                yield self._quickly(text, rows) or self._carefully(text, start)
            start += count

    def _rows(self, text: str, start: int) -> Iterator[delimited.Row]:
        rows = delimited.split(lines_of(text), self.delimiter, self.name, start)
        return (row for row in rows if row[1])

    def _decimal_mark(self, text: str, start: int) -> Mark | None:
        """Outputs are not written with thousands separators, so any comma is a decimal one."""
        rows = islice(self._rows(text, start), 20)
        columns = list(chain(*self.layout.outputs.values()))[:500]
        columns = [column for column in columns if column not in self.lists]
        texts = [cells[c] for _, cells in rows for c in columns if c < len(cells)]
        return decimal_mark(texts) or ("," if "," in "".join(texts) else None)

    def _quickly(self, text: str, rows: int) -> Batch | None:
        import pyarrow as pa
        import pyarrow.csv as arrow_csv

        from calibrant.formats.datasets.columnar import stacked

        numbers, categories = self.layout.numbers, self.layout.categories
        types = {str(c): pa.float32() for c in chain(*self.layout.outputs.values())}
        types = {str(c): pa.float64() for c in chain(*numbers.values())} | types
        if not types.keys().isdisjoint(map(str, categories)):
            return None
        types |= {str(column): pa.string() for column in categories}
        data = text.encode()
        names = [str(column) for column in range(len(self.header))]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(delimiter=self.delimiter),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[],
                    decimal_point=self.mark or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = {column: table[str(column)].to_pylist() for column in categories}
        matrices = {role: stacked(table.select(list(map(str, c)))) for role, c in numbers.items()}
        is_plain = len(table) == rows and not any('"' in "".join(each) for each in cells.values())
        is_plain = is_plain and not any(np.isnan(matrix).any() for matrix in matrices.values())
        return (matrices, cells) if is_plain else None

    def _carefully(self, text: str, start: int) -> Batch:
        table = filled(self.name, self.header, self._rows(text, start), self.delimiter)

        def numbers(columns: list[int]) -> Vector:
            if columns[0] in self.lists:
                return _unpacked(table, columns[0])
            values = table.numbers(columns, mark=self.mark)
            for row, column in np.argwhere(np.isnan(values))[:1]:
                cause = f"There is NaN, or no value, at {table.where(row, columns[column])}."
                raise InputError("not_finite", cause, "Fill it in, or drop the row.")
            return values

        matrices = {role: numbers(columns) for role, columns in self.layout.numbers.items()}
        return matrices, {c: [row[c] for row in table.rows] for c in self.layout.categories}


def _unpacked(table: Table, column: int) -> Vector:
    rows: list[Vector] = []
    for row, cells in enumerate(table.rows):
        try:
            rows.append(np.array(cells[column].strip("[]").replace(",", " ").split(), float))
        except ValueError:
            cause = f"The list at {table.where(row, column)} is not all numbers."
            raise InputError("not_a_number", cause, "Write every one, without any '...'.") from None
        if len(rows[-1]) != len(rows[0]):
            cause = f"The list at {table.where(row, column)} has {len(rows[-1])} values."
            raise InputError("wrong_width", cause, f"Give it {len(rows[0])}, as the others have.")
    return np.stack(rows)


def _whole_cells(pieces: Iterator[str]) -> Iterator[str]:
    """Move a quoted cell that a piece ends inside to the next piece, with the rest of its row."""
    carried = ""
    for piece in pieces:
        text, carried = carried + piece, ""
        if text.count('"') % 2:
            lines = list(lines_of(text))
            is_open = list(accumulate((line.count('"') % 2 for line in lines), xor))
            cut = len(lines) - is_open[::-1].index(0) if 0 in is_open else 0
            if sum(map(len, lines[cut:])) < _LONGEST_CELL:  # Or else the quote is a stray one.
                text, carried = "".join(lines[:cut]), "".join(lines[cut:])
        yield text
    yield carried
