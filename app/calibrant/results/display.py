"""How results are held and shown: read-only records, their tables, and the progress bar.

Tables are drawn by rich in a terminal, and as HTML in a notebook. Nothing here imports numpy.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from rich.console import RenderableType

OnProgress = Callable[[float], None]
"""Called with the share of the work that is done."""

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


class Record(Shown, Mapping[str, Any]):
    """A read-only result. `record.name` gives nested records, and `record["name"]` plain JSON.

    Subclasses declare the types of their fields. Fields that a newer server adds are there too.

    Example:
        >>> report.groups.tail.accuracy == report["groups"]["tail"]["accuracy"]
    """

    _listed: ClassVar[tuple[str, ...]] = ()
    """The fields that a list of these shows."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}.")
        value = self._fields[name]
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return Records(map(_Nested, value))
        return _Nested(value) if isinstance(value, dict) else value

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields]

    def __repr__(self) -> str:
        plain = (f"{k}={v!r}" for k, v in self.items() if not isinstance(v, dict | list))
        return f"{type(self).__name__}({', '.join(plain)})"

    def row(self) -> dict[str, Any]:
        """Its line in a list."""
        return {name: _cell(name, self.get(name)) for name in self._listed or self}

    def tables(self) -> Iterable[Table]:
        fields = [(label(name), _cell(name, self[name])) for name in self if name != "warnings"]
        yield Table(rows=fields, notes=self.notes())

    def notes(self) -> list[str]:
        """The lines under its table."""
        return [f"Warning: {warning}" for warning in self.get("warnings") or ()]


class _Nested(Record):
    """The core declares some fields as dicts of results, so `change["brier"].low` has to work."""

    def __getitem__(self, name: str) -> Any:
        value = self._fields[name]
        return _Fields(value) if isinstance(value, dict) else value

    def __repr__(self) -> str:
        return repr(self._fields)


class _Fields(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no field {name!r}.")
        return getattr(_Nested(self), name)


R = TypeVar("R", bound=Record)


class Records(Shown, list[R], Generic[R]):
    """A list that shows as one table. `pandas.DataFrame(records)` takes it as it is."""

    def tables(self) -> Iterable[Table]:
        rows = [record.row() for record in self]
        if rows:
            yield Table([label(name) for name in rows[0]], [list(row.values()) for row in rows])
        else:
            yield Table(notes=["None yet."])


def label(field: str) -> str:
    return field.removesuffix("_at").replace("_", " ")


def when(timestamp: str) -> str:
    """In local time, to the minute."""
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M}"


def _cell(field: str, value: Any) -> Any:
    return when(value) if field.rpartition("_")[2] == "at" and value else value


@contextmanager
def progress_bar(title: str, wanted: bool = True) -> Iterator[OnProgress]:
    """A bar that appears in terminals and notebooks, and nowhere else."""
    in_notebook = "ipykernel" in sys.modules
    if not (wanted and (in_notebook or sys.stderr.isatty())):
        yield lambda done: None
        return
    from tqdm.auto import tqdm

    form = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed}"
    with tqdm(desc=title, total=1, bar_format=form, leave=False, delay=0.2) as bar:

        def advance(done: float) -> None:
            bar.update(done - bar.n)

        yield advance
