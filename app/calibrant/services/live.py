"""Which version answers when none is named."""

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.services import audit, models, versions
from calibrant.storage.store import Store
from calibrant.storage.tables.models import Model


class Live(BaseModel):
    version: int
    previous: int | None = Field(description="The version that was live before: a rollback's aim.")


def get(store: Store, name: str) -> Live:
    return _describe(models.get(store, name))


def promote(store: Store, name: str, number: int) -> Live:
    with models.editing(store, name) as (db, model):
        if number != 0:
            versions.find(db, model, number)
        make_live(db, model, number)
        return _describe(model)


def make_live(db: Session, model: Model, number: int) -> None:
    """Call it in `models.editing`. Doing it twice is the same as doing it once."""
    if number != model.live_version:
        audit.record(db, "version.promote", model.name, version=number, previous=model.live_version)
        model.previous_version, model.live_version = model.live_version, number


def _describe(model: Model) -> Live:
    return Live(version=model.live_version, previous=model.previous_version)
