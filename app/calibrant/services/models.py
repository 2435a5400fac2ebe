"""Register, find, change and delete models, and keep their resources."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any, cast

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.core.arrays import Vector
from calibrant.core.data.spec import Counts, ModelSpec
from calibrant.core.outputs import Task
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.formats.export import parts
from calibrant.services import audit
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage.queue import refuse_if_needed
from calibrant.storage.store import Store, after_commit
from calibrant.storage.tables import (
    Dataset,
    Model,
    Resource,
    TrafficLabel,
    Version,
    blob_columns,
    now,
)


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


NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def check_name(what: str, name: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(
            code="bad_name",
            cause=f"{name[:140]!r} cannot name a {what}.",
            remedy="Use up to 128 of A-Z, a-z, 0-9, '.', '_' and '-', led by a letter or digit.",
        )


class ModelSummary(BaseModel):
    name: str
    task: Task = Field(description="Whether a row has exactly one class, or any number of them.")
    class_count: int
    live_version: int = Field(description="The version that answers; 0 is the raw model.")
    resources: list[str] = Field(description="Which of counts, hierarchy, costs and head it has.")
    dataset_count: int
    version_count: int = Field(description="Not counting version 0.")
    created_at: datetime


class ModelRecord(ModelSummary):
    classes: list[str]
    counts: list[int] | None
    warnings: list[str] = Field([], description="On registering: what was assumed of the file.")


def register(
    store: Store,
    name: str,
    classes: Sequence[str],
    counts: Vector | None = None,
    task: Task | None = None,
) -> Model:
    """Create a model, or confirm it. Its classes and task may change only while nothing uses them.

    Without `task`, a model with the same classes keeps its own, and a new one is multiclass.
    """
    check_name("model", name)
    adding = nullcontext() if counts is None else store.blobs.adding(parts.dump(Counts(counts)))
    with adding as blob:
        try:
            return _register(store, name, list(classes), blob, task)
        except sa.exc.IntegrityError:  # Another request created it first.
            return _register(store, name, list(classes), blob, task)


def describe(store: Store, name: str) -> ModelRecord:
    model, found = load_resources(store, name, "counts")
    counts = found["counts"].values.tolist() if found else None
    with store.reading() as db:
        return ModelRecord(**dict(_summary(db, model)), classes=model.classes, counts=counts)


def listing(store: Store, paging: Paging, names: Collection[str] | None) -> Page[ModelSummary]:
    """The named models, or all, by name."""
    query = sa.select(Model) if names is None else sa.select(Model).where(Model.name.in_(names))
    with store.reading() as db:
        return paged(db, query, Model.name, paging, lambda model: _summary(db, model))


def delete(store: Store, name: str) -> None:
    """Delete a model and everything under it."""
    with editing(store, name) as (db, model):
        summary = _summary(db, model)
        _remove(store, db, model)
        audit.record(
            db, "model.delete", name, datasets=summary.dataset_count, versions=summary.version_count
        )


def difference(old: Sequence[str], new: Sequence[str]) -> str:
    """The first way in which a model's classes differ from others."""
    if len(old) != len(new):
        return f"it has {len(old)} classes, not {len(new)}"
    at = next(i for i in range(len(old)) if old[i] != new[i])
    return f"class {at} is {old[at]!r}, not {new[at]!r}"


def _register(
    store: Store, name: str, classes: list[str], counts: str | None, task: Task | None
) -> Model:
    with store.writing() as db:
        model = db.scalar(sa.select(Model).where(Model.name == name).with_for_update())
        if model is None or model.classes != classes or task not in (None, model.task):
            audit.record(db, "model.replace" if model else "model.create", name)
            if model is not None:
                _refuse_if_built_on(db, model, classes)
                _remove(store, db, model)
            db.add(model := Model(name=name, classes=classes, task=task or "multiclass"))
            db.flush()
        if counts is not None:
            set_resource(db, model, "counts", counts)
        announce(store, db, model)
    return model


def _refuse_if_built_on(db: Session, row: Model, new: list[str]) -> None:
    model, old = _summary(db, row), row.classes
    held = [kind for kind in model.resources if kind != "counts"]
    held += ["datasets"] * bool(model.dataset_count) + ["versions"] * bool(model.version_count)
    if db.scalar(sa.select(sa.exists().where(TrafficLabel.model_id == row.id))):
        held.append("labelled traffic")
    if not held:
        return
    if old == new:
        raise ConflictError(
            code="task_in_use",
            cause=f"The model {model.name!r} is {model.task}, and has {', '.join(held)}.",
            remedy="Register the other task under another name, or delete the model first.",
        )
    raise ConflictError(
        code="classes_in_use",
        cause=f"The model {model.name!r} exists with other classes ({difference(old, new)}), "
        f"which are used by its {', '.join(held)}.",
        remedy="Register the new classes under another name, or delete the model first.",
    )


def _remove(store: Store, db: Session, model: Model) -> None:
    refuse_if_needed(db, model)
    for column in blob_columns():
        owned = column.table.c.model_id == model.id
        for key in filter(None, db.scalars(sa.select(column).where(owned))):
            store.release_blob(db, key)
    db.delete(model)
    db.flush()


def _summary(db: Session, model: Model) -> ModelSummary:
    def count(table: Any) -> int:
        return db.scalar(sa.select(sa.func.count()).where(table.model_id == model.id)) or 0

    return ModelSummary(
        name=model.name,
        task=task_of(model),
        class_count=len(model.classes),
        live_version=model.live_version,
        resources=sorted(db.scalars(sa.select(Resource.kind).where(Resource.model_id == model.id))),
        dataset_count=count(Dataset),
        version_count=count(Version),
        created_at=model.created_at,
    )
