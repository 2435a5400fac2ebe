"""Store, describe, load and delete a model's versions. Version 0 is the raw model."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.data.spec import Objective
from calibrant.core.fit import HeldOutMetrics
from calibrant.errors import ConflictError, NotFoundError
from calibrant.formats.export import parts
from calibrant.services import audit, models
from calibrant.services.job_status import refuse_if_needed
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage.store import Store
from calibrant.storage.tables.base import now
from calibrant.storage.tables.models import Model, Version


class Curve(BaseModel):
    """The objective against γ, on the rows that were searched."""

    objective: Objective
    gamma: list[float]
    value: list[float]


class VersionSummary(BaseModel):
    version: int
    live: bool
    method: str
    objective: Objective | None = None
    params: dict[str, Any] = Field({}, description="What was pinned or chosen.")
    metrics: HeldOutMetrics | None = None
    warnings: list[str] = []
    device: str | None = Field(None, description="Where it was fitted.")
    dataset: str | None = Field(None, description="What it was fitted on.")
    dataset_checksum: str | None = None
    train_checksum: str | None = Field(None, description="Of the dataset in `params.train`.")
    prior: Literal["validation", "balanced", "explicit"] | None = Field(
        None, description="The class mix that its confidences are calibrated for."
    )
    coverage: float | None = None
    target_accuracy: float | None = None
    includes: list[str] = Field([], description="What it adds to `include`'s usual choices.")
    needs_features: bool = Field(False, description="Whether it predicts from features only.")
    created_at: datetime


class VersionRecord(VersionSummary):
    prior_shares: list[float] | None = Field(None, description="The mix, in class order.")
    curve: Curve | None = None
    leaderboard: list[dict[str, Any]] | None = Field(None, description="What `auto` compared.")
    details: dict[str, Any] = Field({}, description="Whatever else the method keeps.")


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
    record = {
        **record,
        "includes": sorted(adjuster.extras),
        "needs_features": adjuster.intake.retrained,
        "prior_shares": None if adjuster.prior is None else adjuster.prior.tolist(),
    }
    row = Version(
        model_id=model.id,
        number=model.last_version,
        record=record,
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
        return VersionRecord(**_fields(model, find(db, model, number)))


def listing(store: Store, name: str, paging: Paging) -> Page[VersionSummary]:
    """The fitted versions, the newest first."""
    with store.reading() as db:
        model = models.find(db, name)
        query = sa.select(Version).where(Version.model_id == model.id)

        def describe(row: Version) -> VersionSummary:
            return VersionSummary(**_fields(model, row))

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
