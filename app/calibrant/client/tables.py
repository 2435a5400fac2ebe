"""Tables of text, drawn in a terminal by rich and in a notebook as HTML."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import RenderableType

_MISSING = "–"


@dataclass(frozen=True, slots=True)
class Table:
    """Cells are plain text: neither rich's markup nor HTML in a class's name has any effect."""

    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    title: str = ""
    notes: Sequence[str] = ()

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[Any]) -> str:
            inner = (
                f'<{tag} style="text-align:{side}">{escape(text(cell))}</{tag}>'
                for side, cell in zip(self._sides(), cells, strict=False)
            )
            return f"<tr>{''.join(inner)}</tr>"

        title = f"<p><b>{escape(self.title)}</b></p>" if self.title else ""
        body = "".join(row("td", cells) for cells in self.rows)
        table = f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>"
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return title + (table if self.rows else "") + notes

    def __rich__(self) -> "RenderableType":
        from rich import box, table
        from rich.console import Group
        from rich.text import Text

        grid = table.Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=bool(self.header)
        )
        for column, side in enumerate(self._sides()):
            name = Text(text(self.header[column]) if self.header else "")
            grid.add_column(name, justify="right" if side == "right" else "left", overflow="fold")
        for cells in self.rows:
            grid.add_row(*(Text(text(cell)) for cell in cells))
        return Group(
            *([Text(text(self.title), style="bold")] if self.title else []),
            *([grid] if self.rows else []),
            *(Text(text(note), style="italic") for note in self.notes),
        )

    def _sides(self) -> list[str]:
        """Columns of figures are set to the right."""
        return [
            "right" if self.header and all(map(_is_figure, column)) else "left"
            for column in zip(*self.rows, strict=True)
        ]


class Figure(str):
    """A number that has been written out."""


class Shown:
    """A result that looks like its `tables` in a notebook, under `print` and in the CLI."""

    def tables(self) -> Iterable[Table]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables())

    def __rich__(self) -> "RenderableType":
        from rich.console import Group

        return Group(*[part for table in self.tables() for part in ("", table)][1:])

    def __str__(self) -> str:
        from rich.console import Console

        console = Console(color_system=None, force_jupyter=False, width=160)
        with console.capture() as captured:
            console.print(self)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())


def text(cell: Any) -> str:
    """A JSON value on one line, with nothing in it that a terminal would act on."""
    match cell:
        case None:
            return _MISSING
        case bool():
            return "yes" if cell else "no"
        case int():
            return f"{cell:,}"
        case float():
            return f"{cell:,.0f}" if abs(cell) >= 1e3 else f"{cell:.4g}"
        case list() | tuple():
            shown = ", ".join(map(text, cell[:12]))
            return shown if len(cell) <= 12 else f"{shown} and {len(cell) - 12:,} more"
        case dict():
            return text([f"{key}={text(value)}" for key, value in cell.items()])
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(cell))


def figure(value: float | None, form: str = ".3f") -> Figure | None:
    return None if value is None else Figure(format(value, form))


def percent(share: float | None) -> Figure | None:
    return figure(share, ".1%")


def _is_figure(cell: Any) -> bool:
    return cell is None or (isinstance(cell, int | float | Figure) and not isinstance(cell, bool))
