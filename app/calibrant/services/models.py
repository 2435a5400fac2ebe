"""Find a model, change what is under it, and keep its resources."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import Task
from calibrant.errors import ConflictError, NotFoundError
from calibrant.formats.export import parts
from calibrant.services import audit
from calibrant.services.names import NAME
from calibrant.storage.queue import refuse_if_needed
from calibrant.storage.store import Store, after_commit
from calibrant.storage.tables import Model, Resource, now


def get(store: Store, name: str) -> Model:
    with store.reading() as db:
        return find(db, name)


def find(db: Session, name: str, *, lock: bool = False) -> Model:
    query = sa.select(Model).where(Model.name == name)
    if NAME.fullmatch(name) and (model := db.scalar(query.with_for_update() if lock else query)):
        return model
    raise NotFoundError(
        code="model_not_found",
        cause=f"There is no model {name[:140]!r}.",
        remedy="Check the name, or register the model with its classes.",
    )


@contextmanager
def editing(store: Store, model: Model | str) -> Iterator[tuple[Session, Model]]:
    """The transaction for any change under a model. Changes to one model take turns.

    Pass the row that the input was checked against, and the change is refused if the name has
    been given to other classes since.
    """
    with store.writing() as db:
        current = find(db, model if isinstance(model, str) else model.name, lock=True)
        if not isinstance(model, str) and current.id != model.id:
            raise ConflictError(
                code="changed_meanwhile",
                cause=f"The model {model.name!r} was replaced while this request was in hand.",
                remedy="Check its classes and try again.",
            )
        announce(store, db, current)
        yield db, current


def announce(store: Store, db: Session, model: Model) -> None:
    """Tell caches, here and in other processes, that the model changes with this transaction."""
    model.revision += 1
    for watcher in store.watchers:
        after_commit(db, partial(watcher, model.name))


def load_spec(store: Store, name: str) -> ModelSpec:
    model, found = load_resources(store, name, "counts", "hierarchy", "costs", "head")
    if "counts" in found:
        found["counts"] = found["counts"].values
    return ModelSpec(tuple(model.classes), task=task_of(model), **found)


def task_of(model: Model) -> Task:
    return cast(Task, model.task)


def load_resources(store: Store, name: str, *kinds: str) -> tuple[Model, dict[str, Any]]:
    """A model, and those of the named resources that it has."""
    while True:
        with store.reading() as db:
            model = find(db, name)
            rows = db.scalars(
                sa.select(Resource).where(Resource.model_id == model.id, Resource.kind.in_(kinds))
            ).all()
        try:
            return model, {row.kind: parts.parse(store.blobs.read(row.blob)) for row in rows}
        except ConflictError:
            continue  # One was replaced between reading its row and its blob.


def get_resource(store: Store, name: str, kind: str) -> Any:
    _, found = load_resources(store, name, kind)
    if kind not in found:
        raise _no_resource(name, kind)
    return found[kind]


def put_resource(store: Store, model: Model, kind: str, part: object) -> None:
    """Store or replace a part that was checked against `model`. Versions keep their own copies."""
    with store.blobs.adding(parts.dump(part)) as blob, editing(store, model) as (db, current):
        set_resource(db, current, kind, blob)


def set_resource(db: Session, model: Model, kind: str, blob: str) -> None:
    verb = "replace" if db.get(Resource, (model.id, kind)) else "create"
    db.merge(Resource(model_id=model.id, kind=kind, blob=blob, created_at=now()))
    audit.record(db, f"{kind}.{verb}", model.name)


def delete_resource(store: Store, name: str, kind: str) -> None:
    with editing(store, name) as (db, model):
        remove_resource(db, model, kind)


def remove_resource(db: Session, model: Model, kind: str) -> None:
    row = db.get(Resource, (model.id, kind))
    if row is None:
        raise _no_resource(model.name, kind)
    refuse_if_needed(db, model)
    db.delete(row)
    audit.record(db, f"{kind}.delete", model.name)


def _no_resource(name: str, kind: str) -> NotFoundError:
    return NotFoundError(
        code=f"{kind.replace('-', '_')}_not_found",
        cause=f"The model {name!r} has no {kind}.",
        remedy=f"PUT /v1/models/{name}/{kind} first.",
    )
