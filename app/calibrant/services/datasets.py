"""Store, open, list and delete a model's datasets."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import fields, replace
from datetime import datetime
from pathlib import Path
from typing import IO, cast

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import OUT_OF_SCOPE, Kind, Outputs
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.formats.datasets.dataset import Conversion, contents_of, map_dataset, opened
from calibrant.formats.datasets.layout import NO_OPTIONS, SEGMENT, Layouts, ReadOptions
from calibrant.formats.source import Source
from calibrant.services import audit, models
from calibrant.services.models import NAME, check_name
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage.blobs import BlobWriter
from calibrant.storage.disk import disk_errors
from calibrant.storage.queue import refuse_if_needed
from calibrant.storage.store import Store
from calibrant.storage.tables import Dataset, Model, now

interrupt: ContextVar[Callable[[], None]] = ContextVar("interrupt", default=lambda: None)
"""Called between chunks of an opened dataset. The API's raises once its caller has gone."""


class DatasetRecord(BaseModel):
    name: str
    rows: int
    labelled_rows: int
    out_of_scope_rows: int = Field(0, description="Rows of no class; not among `labelled_rows`.")
    classes_seen: int = Field(description="How many classes have a labelled row.")
    kind: Kind = Field(description="The array that logits come from.")
    features: int | None = Field(description="The number of features a row, if there are any.")
    row_columns: list[str] = Field([], description="Such as `weights` and `segments.country`.")
    floor: float = Field(description="What a probability of 0 is raised to.")
    bytes: int
    checksum: str = Field(description="Equal for datasets with equal contents.")
    warnings: list[str]
    promotion_refusal: str | None = Field(
        None, description="Why a version that is fitted on it is not promoted automatically."
    )
    created_at: datetime


def upload(
    store: Store,
    model: str,
    name: str,
    parts: Mapping[str, Source],
    options: ReadOptions = NO_OPTIONS,
    *,
    replace: bool = False,
) -> DatasetRecord:
    """Check and store the files in `parts`. With `replace`, other contents of that name go."""

    def write(spec: ModelSpec, file: IO[bytes]) -> Conversion:
        with opened(parts, Layouts(spec.classes, options, spec.task)) as contents:
            return Conversion(contents, spec, options).write(file)

    return _store(store, model, name, write, replace)


def add(
    store: Store,
    model: str,
    name: str,
    outputs: Outputs,
    labels: Vector | None = None,
    *,
    warnings: Sequence[str] = (),
    promotion_refusal: str | None = None,
) -> DatasetRecord:
    """Store arrays that are in memory, with their row columns. `labels` are as they are stored."""
    columns = {
        field.name: getattr(outputs.columns, field.name) for field in fields(outputs.columns)
    }
    arrays = {**{str(kind): a for kind, a in outputs.arrays.items()}, **columns, "labels": labels}
    has_outside = labels is not None and (labels == OUT_OF_SCOPE).any()
    options = ReadOptions(labels_are="indices", out_of_scope=OUT_OF_SCOPE if has_outside else None)

    def write(spec: ModelSpec, file: IO[bytes]) -> Conversion:
        return Conversion(contents_of(arrays, spec), spec, options).write(file)

    return _store(store, model, name, write, False, warnings, promotion_refusal)


def open_dataset(store: Store, model: str, name: str, *, need_logits: bool = True) -> LabelledData:
    """Memory-mapped, with its unlabelled rows left in. Features go through the model's head."""
    _, spec = model_and_spec(store, model)
    row = _row(store, model, name)
    with store.blobs.path(row.blob).open("rb") as file:
        data = map_dataset(file, row.record["floor"]).labelled(spec)
    if need_logits and data.outputs.kind == "features":
        _check_head(spec, model, name, row.record["features"])
    return replace(data, check_cancelled=lambda: interrupt.get()())


def get(store: Store, model: str, name: str) -> DatasetRecord:
    return _describe(_row(store, model, name))


def stored_file(store: Store, model: str, name: str) -> Path:
    return store.blobs.path(_row(store, model, name).blob)


def listing(store: Store, model: str, paging: Paging) -> Page[DatasetRecord]:
    with store.reading() as db:
        query = sa.select(Dataset).where(Dataset.model_id == models.find(db, model).id)
        return paged(db, query, Dataset.name, paging, _describe)


def delete(store: Store, model: str, name: str) -> None:
    """Versions that were fitted on it hold all that they need to predict."""
    with models.editing(store, model) as (db, current):
        row = find(db, current, name)
        refuse_if_needed(db, current, name)
        db.delete(row)
        audit.record(db, "dataset.delete", model, dataset=name)


def find(db: Session, model: Model, name: str) -> Dataset:
    if NAME.fullmatch(name) and (row := db.get(Dataset, (model.id, name))):
        return row
    raise NotFoundError(
        code="dataset_not_found",
        cause=f"The model {model.name!r} has no dataset {name[:140]!r}.",
        remedy="Check the name, or upload it.",
    )


def _row(store: Store, model: str, name: str) -> Dataset:
    with store.reading() as db:
        return find(db, models.find(db, model), name)


def model_and_spec(store: Store, name: str) -> tuple[Model, ModelSpec]:
    """A model, and as much of its spec as reading a dataset needs."""
    model, found = models.load_resources(store, name, "head")
    return model, ModelSpec(
        tuple(model.classes), head=found.get("head"), task=models.task_of(model)
    )


def _store(
    store: Store,
    model: str,
    name: str,
    write: Callable[[ModelSpec, IO[bytes]], Conversion],
    replace: bool,
    warnings: Sequence[str] = (),
    promotion_refusal: str | None = None,
) -> DatasetRecord:
    check_name("dataset", name)
    owner, spec = model_and_spec(store, model)
    with disk_errors(), tempfile.TemporaryDirectory(dir=store.scratch) as folder:
        with BlobWriter(Path(folder, "dataset")) as writer:
            written = write(spec, cast(IO[bytes], writer))
        record = _record(written) | {
            "bytes": writer.size,
            "warnings": [*written.warnings, *warnings],
            "promotion_refusal": promotion_refusal,
        }
        with store.blobs.adding(writer) as blob, models.editing(store, owner) as (db, current):
            new = Dataset(
                model_id=current.id, name=name, record=record, blob=blob, created_at=now()
            )
            return _describe(_commit(store, db, current, new, replace))


def _commit(store: Store, db: Session, model: Model, new: Dataset, replace: bool) -> Dataset:
    """The row that stands. The same contents again change nothing, so a retry is safe."""
    old = db.get(Dataset, (model.id, new.name))
    if old is not None and _checksum(old) == _checksum(new):
        store.release_blob(db, new.blob)
        return old
    if old is not None and not replace:
        raise ConflictError(
            code="dataset_exists",
            cause=f"The model {model.name!r} has a dataset {new.name!r}, with other contents.",
            remedy="Choose another name, or pass replace=true to discard the old one.",
        )
    if old is not None:
        refuse_if_needed(db, model, new.name)
    audit.record(db, "dataset.replace" if old else "dataset.create", model.name, dataset=new.name)
    return db.merge(new)


def _record(written: Conversion) -> dict[str, object]:
    labels = written.labels
    if labels.ndim > 1:
        labelled, seen = labels.max(axis=1) >= 0, labels.max(axis=0) > 0
    else:
        labelled, seen = labels >= 0, np.bincount(labels[labels >= 0])
    return {
        "rows": len(labels),
        "labelled_rows": int(labelled.sum()),
        "out_of_scope_rows": int(np.count_nonzero(labels == OUT_OF_SCOPE)),
        "classes_seen": int(np.count_nonzero(seen)),
        "kind": written.kind,
        "features": written.shapes["features"][1] if "features" in written.shapes else None,
        "row_columns": [name.replace(SEGMENT, "segments.", 1) for name in written.row_columns],
        "floor": written.floor,
    }


def _checksum(row: Dataset) -> str:
    return row.blob.partition("-")[2]


def _describe(row: Dataset) -> DatasetRecord:
    return DatasetRecord(
        name=row.name, checksum=_checksum(row), created_at=row.created_at, **row.record
    )


def _check_head(spec: ModelSpec, model: str, name: str, width: int) -> None:
    if spec.head is None:
        raise InputError(
            code="missing_head",
            cause=f"The dataset {name!r} has only features, and {model!r} has no head.",
            remedy=f"PUT /v1/models/{model}/head first, or upload logits too.",
        )
    if spec.head.width != width:
        raise InputError(
            code="wrong_width",
            cause=f"The dataset {name!r} has {width} features a row, but the head of {model!r} "
            f"reads {spec.head.width}.",
            remedy="Store the head that goes with these features.",
        )
