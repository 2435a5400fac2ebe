"""Lists, a page at a time. A cursor is the last item's key, so changes never skip an item."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import InstrumentedAttribute, Session

from calibrant.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Paging:
    limit: int = 100
    after: str | None = None


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last.")


def paged(
    db: Session,
    query: sa.Select[*tuple[Any, ...]],
    key: InstrumentedAttribute[Any],
    paging: Paging,
    describe: Callable[..., T],
    *,
    descending: bool = False,
) -> Page[T]:
    """A page of `query` in the order of a unique `key`. `describe` gets each row's columns."""
    if paging.after is not None:
        after = _cursor(paging.after, key.type.python_type)
        query = query.where(key < after if descending else key > after)
    query = query.add_columns(key.label("cursor")).order_by(key.desc() if descending else key)
    rows = db.execute(query.limit(paging.limit + 1)).all()
    shown = rows[: paging.limit]
    return Page(
        items=[describe(*row[:-1]) for row in shown],
        next=str(shown[-1][-1]) if len(rows) > len(shown) else None,
    )


def _cursor(text: str, kind: type) -> object:
    try:
        return kind(text)
    except ValueError:
        raise InputError(
            code="bad_cursor",
            cause=f"{text[:40]!r} is not a cursor of this list.",
            remedy="Pass the `next` of the previous page as `after`.",
        ) from None
