"""Store, describe, load and delete a model's versions. Version 0 is the raw model."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import ConfigDict
from sqlalchemy.orm import Session

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.version import MetadataSummary, VersionMetadata, from_json
from calibrant.errors import ConflictError, NotFoundError
from calibrant.formats.export import parts
from calibrant.services import audit, models
from calibrant.services.job_status import refuse_if_needed
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage.store import Store
from calibrant.storage.tables.base import now
from calibrant.storage.tables.models import Model, Version


@dataclass(frozen=True, kw_only=True)
class _Numbered:
    __pydantic_config__ = ConfigDict(use_attribute_docstrings=True)

    version: int
    live: bool
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class VersionSummary(MetadataSummary, _Numbered):
    """A version in a list, without its curve, leaderboard and details."""


@dataclass(frozen=True, kw_only=True)
class VersionRecord(VersionMetadata, _Numbered):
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
    row = Version(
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
            live = model.live_version == 0
            return VersionRecord(version=0, live=live, method="raw", created_at=model.created_at)
        return from_json(VersionRecord, _fields(model, find(db, model, number)))


def listing(store: Store, name: str, paging: Paging) -> Page[VersionSummary]:
    """The fitted versions, the newest first."""
    with store.reading() as db:
        model = models.find(db, name)
        query = sa.select(Version).where(Version.model_id == model.id)

        def describe(row: Version) -> VersionSummary:
            return from_json(VersionSummary, _fields(model, row))

        return paged(db, query, Version.number, paging, describe, descending=True)


def load_adjuster(store: Store, name: str, number: int) -> Adjuster:
    if number == 0:
        model, found = models.load_resources(store, name, "head")
        return Adjuster(tuple(model.classes), InputTransform(head=found.get("head")))
    with store.reading() as db:
        blob = find(db, models.find(db, name), number).blob
    return parts.parse(store.blobs.read(blob), Adjuster)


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


def find(db: Session, model: Model, number: int) -> Version:
    if 0 < number <= model.last_version and (row := db.get(Version, (model.id, number))):
        return row
    raise no_version(model.name, number, model.live_version)


def no_version(name: str, number: int, live: int) -> NotFoundError:
    return NotFoundError(
        code="version_not_found",
        cause=f"The model {name!r} has no version {number}.",
        remedy=f"Check the list of its versions; the live one is {live}.",
    )


def _fields(model: Model, row: Version) -> dict[str, Any]:
    live = row.number == model.live_version
    return {**row.record, "version": row.number, "live": live, "created_at": row.created_at}
