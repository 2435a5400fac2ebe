"""Small tables that a command sends as JSON."""

from pathlib import Path
from typing import Any

from calibrant.formats.source import Source
from calibrant.formats.tables.table import read_table


def read_rows(
    path: Path, texts: tuple[str, ...], numbers: tuple[str, ...] = ()
) -> list[dict[str, Any]]:
    """Every column in `texts` is needed. Empty cells of `numbers` are NaN, and are sent as null."""
    table = read_table(Source.of(path), (*texts, *numbers))
    places = {name: table.require(name) for name in texts}
    rows: list[dict[str, Any]] = [
        {name: cells[place] for name, place in places.items()} for cells in table.rows
    ]
    for name in numbers:
        if (place := table.column(name)) is not None:
            for row, number in zip(rows, table.numbers([place])[:, 0].tolist(), strict=True):
                row[name] = number
    return rows
