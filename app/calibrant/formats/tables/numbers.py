"""Numbers as people write them: decimal commas, thousands separators, typographic signs."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal, TypeAlias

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
