"""Small tables in any format, as cells of clean text that remember where they came from."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.names import heading, listed, quoted
from calibrant.formats.source import TEXT, Source, parse_json, read_json
from calibrant.formats.tables import delimited
from calibrant.formats.tables.delimited import (
    Mark,
    Row,
    Score,
    decimal_mark,
    parse_number,
    reads_either_way,
)
from calibrant.formats.tables.sheets import sheet_rows

FORMATS = (*TEXT, "xlsx", "parquet", "arrow")
_CURRENCY = re.compile("[$£¥₠-₿]")


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of equal width, none of them blank. `header` is empty if the file has none."""

    name: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Where each row is in the file, counting from 1."""
    delimiter: str | None = None
    """None for a format that has numbers of its own."""
    warnings: list[str] = field(default_factory=list)
    """Of lines above the header that could have been rows."""

    def headed(self, by_first_row: bool) -> "Table":
        """A table that had no header, under its first row or under column1, column2, ..."""
        if by_first_row and len(self.rows) > 1:
            return replace(self, header=self.rows[0], rows=self.rows[1:], lines=self.lines[1:])
        return replace(self, header=[f"column{n + 1}" for n in range(len(self.rows[0]))])

    def column(self, *names: str) -> int | None:
        """The column with the first of these names that is there, whatever its case."""
        headings = [heading(cell) for cell in self.header]
        for name in map(heading, names):
            if headings.count(name) > 1:
                cause = f"Two columns of {self.name} are called {name!r}."
                raise InputError("duplicate_column", cause, "Remove or rename one of them.")
            if name in headings:
                return headings.index(name)
        return None

    def require(self, *names: str) -> int:
        if (column := self.column(*names)) is None:
            found = f"its columns are {listed(self.header)}" if self.header else "it has no header"
            cause = f"There is no `{names[0]}` column in {self.name}: {found}."
            raise InputError("missing_column", cause, f"Head one column `{names[0]}`.")
        return column

    def where(self, row: int, column: int | None = None) -> str:
        """Such as "line 4, column 'count' of classes.csv"."""
        place = f"{'line' if self.delimiter else 'row'} {self.lines[row]}"
        if column is not None:
            title = self.header[column] if self.header else ""
            place += f", column {quoted(title) if title else column + 1}"
        return f"{place} of {self.name}"

    def numbers(
        self, columns: Sequence[int], *, whole: bool = False, mark: Mark | None = None
    ) -> Vector:
        """These columns as float64 [rows, columns], with NaN where a value is absent.

        Where `whole` numbers are expected, 1,234 and 1.234 both mean over a thousand.
        """
        texts = [row[column] for row in self.rows for column in columns]
        if sign := _CURRENCY.search("".join(texts)):  # A second currency is then no number.
            texts = [text.replace(sign[0], "", 1) for text in texts]

        def locate(text: str) -> str:
            row, column = divmod(texts.index(text), len(columns))
            return f"{quoted(text)} at {self.where(row, columns[column])}"

        distinct = list(dict.fromkeys(texts))
        mark = mark or decimal_mark(distinct) or self._assumed_mark(distinct, whole, locate)
        values = {text: parse_number(text, mark) for text in distinct}
        for text, value in values.items():
            if value is None:
                remedy = f"Write a plain number there, such as 1234{'' if whole else f'{mark}5'}."
                raise InputError("not_a_number", f"{locate(text)} is not a number.", remedy)
        return np.array([values[text] for text in texts], float).reshape(-1, len(columns) or 1)

    def _assumed_mark(self, texts: list[str], whole: bool, locate: Callable[[str], str]) -> Mark:
        """The decimal mark of a table in which no number settles it."""
        unsure = [text for text in texts if reads_either_way(text)]
        commas = [text for text in unsure if "," in text]
        if not unsure or not (commas or self.delimiter):
            return "."
        if whole and len(commas) in (0, len(unsure)):
            is_padded = all(text.endswith((".000", ",000")) for text in texts)
            if not is_padded or (commas and self.delimiter != ";"):
                return "." if commas else ","
        if not commas and self.delimiter != ";":
            return "."
        raise InputError(
            code="ambiguous_number",
            cause=f"{locate((commas or unsure)[0])} could have decimals or thousands.",
            remedy="Write it without a thousands separator, or with other than three decimals.",
        )


def read_table(source: Source, headings: Iterable[str]) -> Table:
    """The table under the row that has the most of `headings`. Titles above it are passed over."""
    known = {heading(name) for name in headings}

    def score(cells: list[str]) -> int:
        return len(known.intersection(map(heading, cells)))

    match source.expect(*FORMATS):
        case "json":
            return table_of(read_json(source), source.name)
        case "jsonl":
            return table_of(list(_json_lines(source)), source.name)
        case "parquet" | "arrow":
            from calibrant.formats.tables.columnar import read_records

            return table_of(read_records(source), source.name)
        case "xlsx":
            return _under_header(source.name, sheet_rows(source, score), score, None)
    lines = source.lines(limits.TABLE_BYTES)
    top = delimited.top_lines(lines)
    if delimiter := delimited.row_name_delimiter(top):
        top[0] = f'""{delimiter}{top[0]}'
    delimiter = delimiter or delimited.find_delimiter(source, top, score)
    rows = delimited.split(chain(top, lines), delimiter, source.name)
    return _under_header(source.name, rows, score, delimiter)


def read_document(source: Source, headings: Iterable[str], *, tables: bool = True) -> Any:
    """A `Table`, or parsed JSON. With `tables`, JSON that is a list of objects is a table too."""
    if source.format != "json":
        return read_table(source, headings)
    document = read_json(source)
    is_table = tables and isinstance(document, list) and document and isinstance(document[0], dict)
    return table_of(document, source.name) if is_table else document


def table_of(records: Any, name: str) -> Table:
    """A table from a parsed JSON list with an object for each row."""
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        cause = f"The JSON in {name} is not a table."
        raise InputError("not_a_table", cause, "Send a list with an object for each row.")
    keys = list(dict.fromkeys(key for record in records for key in record))
    _check_size(len(records), len(keys) * len(records), name)
    rows = [[_text(record.get(key)) for key in keys] for record in records]
    return filled(name, [key.strip() for key in keys], list(enumerate(rows, 1)), None)


def _json_lines(source: Source) -> Iterator[Any]:
    values = 0
    for number, line in enumerate(source.lines(limits.TABLE_BYTES), 1):
        values += 1 + sum(map(line.count, ",[{"))
        _check_size(number, values, source.name)
        if line.strip():
            yield parse_json(line, f"line {number} of {source.name}")


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _under_header(name: str, rows: Iterable[Row], score: Score, delimiter: str | None) -> Table:
    rest = iter(rows)
    top = list(islice(rest, delimited.HEADER_WITHIN))
    position = delimited.find_header([cells for _, cells in top], score)
    if position is None:
        return filled(name, [], chain(top, rest), delimiter)
    table = filled(name, top[position][1], chain(top[position + 1 :], rest), delimiter)
    if skipped := [
        " ".join(cells) for _, cells in top[:position] if len(cells) >= len(table.header)
    ]:
        table.warnings.append(f"These lines above the header were not read: {listed(skipped)}.")
    return table


def filled(name: str, header: list[str], rows: Iterable[Row], delimiter: str | None) -> Table:
    """The rows that are not blank, padded to one width."""
    table = Table(name, header, [], [], delimiter)
    width = len(header)
    for count, (line, cells) in enumerate(rows, 1):
        if header and delimiter and len(cells) > len(header):
            raise InputError(
                code="bad_row",
                cause=f"Line {line} of {name} has {len(cells)} cells under {len(header)} headings.",
                remedy=f"Head every column, and put quotes around a cell with {delimiter!r}.",
            )
        width = max(width, len(cells))
        _check_size(count, count * width, name)
        if any(cells):
            table.rows.append(cells)
            table.lines.append(line)
    if not table.rows:
        raise InputError("no_rows", f"There are no rows in {name}.", "Send a table that has some.")
    for cells in [header, *table.rows] if header else table.rows:
        cells.extend([""] * (width - len(cells)))
    return table


def _check_size(rows: int, cells: int, name: str) -> None:
    limits.within(rows, limits.TABLE_ROWS, "rows", name, "Send a smaller table.")
    limits.within(cells, limits.TABLE_CELLS, "cells", name, "Send a smaller or a sparse table.")
