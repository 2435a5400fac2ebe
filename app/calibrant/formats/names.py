"""Matching what people type to class names and column headings."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence


def tidy(text: str) -> str:
    """`text` without what a reader cannot see: stray spaces, and how its accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).strip("\ufeff\u200b").split())


def heading(text: str) -> str:
    """A column's name without case or word separators, so that `Class Name` is `class_name`."""
    return re.sub(r"[\s_-]+", "", _caseless(text))


def quoted(text: str) -> str:
    """A user's text, fit for a message."""
    return repr(text if len(text) <= 60 else f"{text[:60]}…")


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few names, for a message."""
    found = list(names)
    shown = ", ".join(quoted(name) for name in found[:most])
    return shown if len(found) <= most else f"{shown} and {len(found) - most:,} more"


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


class Names:
    """Finds a name as it is written; failing that, the only one that differs in spaces or case."""

    def __init__(self, names: Sequence[str]) -> None:
        self._spellings = [(spell, _positions(names, spell)) for spell in (str, tidy, _caseless)]

    def find(self, text: str) -> int | None:
        for spell, positions in self._spellings:
            if (position := positions.get(spell(text))) is not None:
                return position
        return None


def _positions(names: Sequence[str], spell: Callable[[str], str]) -> dict[str, int | None]:
    positions: dict[str, int | None] = {}
    for position, name in enumerate(map(spell, names)):
        positions[name] = None if name in positions else position
    return positions
