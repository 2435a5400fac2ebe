"""The server's JSON replies, as read-only objects."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_type_hints

from calibrant.client.tables import Shown, Table


class Record(Shown, Mapping[str, Any]):
    """`record.name` gives nested objects as records; `record["name"]` gives plain JSON.

    Subclasses declare their fields' types, and a test holds those to the OpenAPI document.
    Fields that a newer server adds are there too.
    """

    columns: ClassVar[tuple[str, ...]] = ()
    """The fields that a list of these shows."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}.")
        return _wrapped(self._fields[name], nested_kinds(type(self)).get(name, Record))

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
        return {name: _cell(name, self.get(name)) for name in self.columns or self}

    def tables(self) -> Iterable[Table]:
        fields = [(label(name), _cell(name, self[name])) for name in self if name != "warnings"]
        yield Table(rows=fields, notes=self.cautions())

    def cautions(self) -> list[str]:
        return [f"Warning: {warning}" for warning in self.get("warnings") or ()]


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


@cache
def nested_kinds(kind: type[Record]) -> dict[str, type[Record]]:
    """The record class of each field that is declared as one, as a list of them, or as optional."""
    return {
        name: each
        for name, hint in get_type_hints(kind).items()
        for option in (hint, *get_args(hint))
        for each in (option, *get_args(option))
        if isinstance(each, type) and issubclass(each, Record)
    }


def _wrapped(value: Any, kind: type[Record]) -> Any:
    if isinstance(value, dict):
        return kind(value)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return Records(map(kind, value))
    return value
