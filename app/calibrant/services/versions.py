"""A model's versions, and which of them is live. Version 0 is the raw model."""

import ast
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass, replace
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.data.duplicates import row_hashes
from calibrant.core.request import check_annotations
from calibrant.core.selection.folds import held_out_rows
from calibrant.core.uncertainty.sets import Sets
from calibrant.core.version import HeldOutRows, MetadataSummary, Version, VersionMetadata, from_json
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.formats.export import parts
from calibrant.services import audit, datasets, models
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage import tables
from calibrant.storage.queue import refuse_if_needed
from calibrant.storage.store import Store
from calibrant.storage.tables import AuditEntry, Dataset, Job, Model, now


def describe_fields(schema: dict[str, Any], kind: type) -> None:
    """Give a dataclass's JSON schema its fields' docstrings. Pydantic skips inherited ones."""
    for base in filter(is_dataclass, kind.__mro__):
        [definition] = ast.parse(inspect.getsource(base)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    schema["properties"][name]["description"] = text


@dataclass(frozen=True, kw_only=True)
class _Stored:
    __pydantic_config__ = ConfigDict(json_schema_extra=describe_fields)

    version: int
    live: bool
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class VersionSummary(MetadataSummary, _Stored):
    """A version in a list, without its curve, leaderboard and details."""


@dataclass(frozen=True, kw_only=True)
class VersionRecord(VersionMetadata, _Stored):
    """A version's metadata, its number, and whether it is live."""


def add_version(
    db: Session,
    model: Model,
    adjuster: Adjuster,
    blob: str,
    record: Mapping[str, Any],
    *,
    job_id: str | None = None,
    held_out: str | None = None,
) -> int:
    """Give the adjuster stored as `blob` the model's next number. Call it in `models.editing`."""
    model.last_version += 1
    row = tables.Version(
        model_id=model.id,
        number=model.last_version,
        record=VersionMetadata.of(adjuster, record).as_json(),
        blob=blob,
        held_out=held_out,
        job_id=job_id,
        created_at=now(),
    )
    db.add(row)
    audit.record(db, "version.create", model.name, version=row.number)
    return row.number


def get(store: Store, name: str, number: int | None = None) -> VersionRecord:
    """The numbered version, or else the live one."""
    with store.reading() as db:
        model = models.find(db, name)
        number = model.live_version if number is None else number
        if number == 0:
            raw = Version.raw(
                Adjuster(tuple(model.classes), InputTransform(task=models.task_of(model)))
            )
            live = model.live_version == 0
            return VersionRecord(
                **vars(raw.metadata), version=0, live=live, created_at=model.created_at
            )
        return from_json(VersionRecord, _fields(store, model, find(db, model, number)))


def listing(store: Store, name: str, paging: Paging) -> Page[VersionSummary]:
    """The fitted versions, the newest first."""
    with store.reading() as db:
        model = models.find(db, name)
        query = sa.select(tables.Version).where(tables.Version.model_id == model.id)

        def describe(row: tables.Version) -> VersionSummary:
            return from_json(VersionSummary, _fields(store, model, row))

        return paged(db, query, tables.Version.number, paging, describe, descending=True)


def load_adjuster(store: Store, name: str, number: int) -> Adjuster:
    """The part of a version that predicts."""
    if number == 0:
        model, found = models.load_resources(store, name, "head")
        intake = InputTransform(head=found.get("head"), task=models.task_of(model))
        return Adjuster(tuple(model.classes), intake)
    with store.reading() as db:
        blob = find(db, models.find(db, name), number).blob
    return parts.parse(store.blobs.read(blob), Adjuster)


def load(store: Store, name: str, number: int | None = None) -> Version:
    """The numbered version, or else the live one, with its out-of-fold results and row hashes."""
    record = get(store, name, number)
    adjuster, held_out = load_adjuster(store, name, record.version), None
    if record.version != 0:
        with store.reading() as db:
            blob = find(db, models.find(db, name), record.version).held_out
        held_out = parts.parse(store.blobs.read(blob), HeldOutRows) if blob else None
    version = Version(adjuster, record, held_out, record.version)
    has_hashes = held_out is not None and held_out.hashes is not None
    if has_hashes or record.dataset_checksum is None or record.metrics is None:
        return version
    return _completed(store, name, version)


def _completed(store: Store, name: str, version: Version) -> Version:
    """Imported versions and those of 0.1.0 have no row hashes. Take them from their dataset."""
    with store.reading() as db:
        owned = sa.select(Dataset.name).where(Dataset.model_id == models.find(db, name).id)
        same = Dataset.blob.endswith(f"-{version.metadata.dataset_checksum}", autoescape=True)
        if (dataset := db.scalar(owned.where(same).limit(1))) is None:
            return version
    try:
        data = datasets.open_dataset(store, name, dataset, need_logits=False).known()
    except (NotFoundError, ConflictError):  # It has just been deleted.
        return version
    held_out = version.held_out or HeldOutRows(np.empty(0, np.int32), np.empty(0, np.float32), ())
    if entries := len(held_out.decided):
        held_out = replace(held_out, rows=np.concatenate(held_out_rows(data.labels))[:entries])
    intake = version.adjuster.intake
    return replace(
        version,
        adjuster=replace(
            version.adjuster, intake=replace(intake, kind=intake.kind or data.outputs.kind)
        ),
        held_out=replace(held_out, hashes=row_hashes(data)),
    )


def annotate(store: Store, name: str, number: int, changes: Mapping[str, Any]) -> VersionRecord:
    """Change a version's `tags` or `description`, as a JSON merge patch: null removes a tag."""
    if number == 0:
        cause = "Version 0 is the raw model, which has no tags or description."
        raise InputError("raw_version", cause, "Annotate a fitted version.")
    with models.editing(store, name) as (db, model):
        row = find(db, model, number)
        record = {"tags": {}, "description": None, **row.record}
        if (patch := changes.get("tags", {})) is None:
            record["tags"] = {}
        else:
            record["tags"] = {k: v for k, v in (record["tags"] | patch).items() if v is not None}
        record["description"] = changes.get("description", record["description"])
        check_annotations(record["tags"], record["description"])
        row.record = record
        audit.record(db, "version.annotate", name, version=number)
    return get(store, name, number)


def delete(store: Store, name: str, number: int) -> None:
    with models.editing(store, name) as (db, model):
        if number in (0, model.live_version):
            raise ConflictError(
                code="in_use",
                cause=f"Version {number} of {name!r} is {'live' if number else 'the raw model'}.",
                remedy="Promote another first." if number else "It goes only with the model.",
            )
        refuse_if_needed(db, model, version=number)
        db.delete(find(db, model, number))
        if model.previous_version == number:
            model.previous_version = None
        audit.record(db, "version.delete", name, version=number)


def find(db: Session, model: Model, number: int) -> tables.Version:
    if 0 < number <= model.last_version and (row := db.get(tables.Version, (model.id, number))):
        return row
    raise no_version(model.name, number, model.live_version)


def no_version(name: str, number: int, live: int) -> NotFoundError:
    return NotFoundError(
        code="version_not_found",
        cause=f"The model {name!r} has no version {number}.",
        remedy=f"Check the list of its versions; the live one is {live}.",
    )


def _with_later_fields(store: Store, row: tables.Version) -> dict[str, Any]:
    """A record of 0.1.0, which did not say what the version takes, nor how it decides or covers."""
    record, adjuster = row.record, Adjuster(())
    if record.get("objective") in ("cost", "lca") or record.get("coverage"):  # Else it has neither.
        adjuster = parts.parse(store.blobs.read(row.blob), Adjuster)
    sets, needs = adjuster.extras.get("sets"), ["features"] * record["needs_features"]
    return record | {
        "input": "features" if needs else "logits",
        "needs": needs,
        "decision": adjuster.decision,
        "coverage_by": "class" if isinstance(sets, Sets) and len(sets.thresholds) > 1 else None,
    }


def _fields(store: Store, model: Model, row: tables.Version) -> dict[str, Any]:
    record = row.record if "decision" in row.record else _with_later_fields(store, row)
    live = row.number == model.live_version
    return {**record, "version": row.number, "live": live, "created_at": row.created_at}


class Live(BaseModel):
    version: int
    previous: int | None = Field(description="The version that was live before, to roll back to.")


def get_live(store: Store, name: str) -> Live:
    return _describe_live(models.get(store, name))


def live_when_first_asked(store: Store, name: str, idempotency_key: str | None) -> int:
    """The live version; for a retry, the one that was live when its job was submitted."""
    with store.reading() as db:
        model = models.find(db, name)
        keyed = sa.select(Job.id).filter_by(model_id=model.id, idempotency_key=idempotency_key)
        if idempotency_key is None or (job_id := db.scalar(keyed)) is None:
            return model.live_version
        first = next(iter(_promotions_since(db, model, job_id)), None)
        return int(first["previous"]) if first else model.live_version


def was_live_chosen_since(db: Session, model: Model, job_id: str) -> bool:
    """Whether a person, and not a job, has changed the live version since a job was submitted."""
    return any("job" not in detail for detail in _promotions_since(db, model, job_id))


def _promotions_since(db: Session, model: Model, job_id: str) -> Sequence[dict[str, Any]]:
    submitted = sa.select(AuditEntry.id).filter_by(model=model.name, action="job.submit")
    since = submitted.where(AuditEntry.detail["job"].as_string() == job_id).scalar_subquery()
    promotions = sa.select(AuditEntry.detail).filter_by(model=model.name, action="version.promote")
    return db.scalars(
        promotions.where(AuditEntry.id > since.correlate(None)).order_by(AuditEntry.id)
    ).all()


def promote(store: Store, name: str, number: int, expected: int | None = None) -> Live:
    """Make a version live. If `expected` is given, refuse unless that one is live now."""
    with models.editing(store, name) as (db, model):
        if number != 0:
            find(db, model, number)
        is_retry = (number, expected) == (model.live_version, model.previous_version)
        if expected not in (None, model.live_version) and not is_retry:
            raise ConflictError(
                code="live_changed",
                cause=f"Version {model.live_version} of {name!r} is live now, not {expected}.",
                remedy="Look at the versions again, then repeat the change if you still want it.",
            )
        make_live(db, model, number)
        return _describe_live(model)


def make_live(db: Session, model: Model, number: int, job_id: str | None = None) -> None:
    """Call it in `models.editing`. Doing it twice is the same as doing it once."""
    if number != model.live_version:
        detail = {"version": number, "previous": model.live_version, "job": job_id}
        audit.record(
            db, "version.promote", model.name, **{k: v for k, v in detail.items() if v is not None}
        )
        model.previous_version, model.live_version = model.live_version, number


def _describe_live(model: Model) -> Live:
    return Live(version=model.live_version, previous=model.previous_version)
