"""Tables as text: the separator, the header and the cells, and numbers as people write them."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Literal, TypeAlias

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
Mark: TypeAlias = Literal[".", ","]

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none"})
"""How tools write that a number is absent, in lower case."""

_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'"})
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{2,3}})*[{group} ']\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?"
    )
    for mark, group in (".,", ",.")
}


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


def row_name_delimiter(top: Sequence[str]) -> str:
    """The separator, if this is from R's `write.table`, whose quoted row names have no heading."""
    if len(top) > 1 and top[0].rstrip().endswith('"') and all(line[:1] == '"' for line in top):
        for delimiter in " \t,;":
            with suppress(csv.Error):
                header, *rows = csv.reader(top, delimiter=delimiter, strict=True)
                if {len(cells) for cells in rows} == {len(header) + 1}:
                    return delimiter
    return ""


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


def parse_number(text: str, mark: Mark) -> float | None:
    """The value with `mark` as the decimal mark; NaN if it is absent, None if it is no number."""
    text = _plain(text)
    if text in MISSING:
        return math.nan
    if not _NUMBER[mark].fullmatch(text):
        return None
    digits = re.sub("[, ']" if mark == "." else "[. ']", "", text)
    return float(digits.replace(",", "."))


def reads_either_way(text: str) -> bool:
    """Whether it is like 1,234 or 1.234: a little over one, or over a thousand."""
    return bool(_EITHER_WAY.fullmatch(_plain(text)))


def decimal_mark(texts: Iterable[str]) -> Mark | None:
    """The decimal mark of the first number that can be read only one way."""
    for text in texts:
        if "." in text or "," in text:
            point, comma = parse_number(text, "."), parse_number(text, ",")
            if (point is None) != (comma is None):
                return "." if comma is None else ","
    return None


def _plain(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    return text.strip().lower()
