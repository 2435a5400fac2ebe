"""CSV and its kin: finding the separator and the header, and splitting lines into cells."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

from calibrant import limits
from calibrant.errors import InputError
from calibrant.formats.source import Source

Row: TypeAlias = tuple[int, list[str]]
"""The line that a row ends on, counting from 1, and its cells."""

Score: TypeAlias = Callable[[list[str]], int]
"""How many of a row's cells are headings that the reader knows."""

HEADER_WITHIN = 30
"""How many lines of titles and notes may stand above a header."""

_TOP_CHARACTERS = 50_000


def top_lines(lines: Iterator[str]) -> list[str]:
    """Take the lines that the header must be among: fewer if they are long."""
    top, size = [], 0
    for line in islice(lines, HEADER_WITHIN):
        top.append(line)
        if (size := size + len(line)) > _TOP_CHARACTERS:
            break
    return top


def split(lines: Iterable[str], delimiter: str, name: str, skipped: int = 0) -> Iterator[Row]:
    """Every row, without the spaces around its cells or the empty cells at its end."""
    consumed: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    try:
        for cells in csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True):
            if len(consumed) > 1:  # Only strictness tells a cell of many lines from a stray quote.
                next(csv.reader(consumed, delimiter=delimiter, skipinitialspace=True, strict=True))
            limits.within(len(cells), limits.COLUMNS, "columns", name, "Write a row a line.")
            skipped += len(consumed)
            consumed.clear()
            yield skipped, trimmed(cells)
    except csv.Error as error:
        cause = f"Could not split line {skipped + 1} of {name} into cells: {error}."
        raise InputError("bad_row", cause, "Look for a quote that is never closed.") from None


def trimmed(cells: Iterable[str]) -> list[str]:
    row = [cell.strip() for cell in cells]
    while row and not row[-1]:
        row.pop()
    return row


def find_delimiter(source: Source, top: Sequence[str], score: Score, also: str = "") -> str:
    """The separator that reveals the most headings, or else that splits the most lines."""

    def merit(delimiter: str) -> tuple[int, bool]:
        rows: list[list[str]] = []
        with suppress(InputError):
            rows.extend(cells for _, cells in split(top, delimiter, source.name) if cells)
        return max(map(score, rows), default=0), all(len(cells) > 1 for cells in rows[-5:])

    return max(("\t,;|" if source.format == "tsv" else ",;\t|") + also, key=merit)


def find_header(rows: Sequence[list[str]], score: Score) -> int | None:
    """The position of the row with the most headings, unless the rows above it look like data."""
    scores = [score(cells) for cells in rows[:HEADER_WITHIN]]
    if not any(scores):
        return None
    best = scores.index(max(scores))
    above = rows[:best]
    is_set_apart = not all(above) or all(len(cells) < len(rows[best]) for cells in above)
    # A row far down that holds two headings is data; a few rows down it may be under a wide title.
    return best if is_set_apart or (scores[best] > 1 and best <= 3) else None
