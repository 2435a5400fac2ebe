"""Models, and what is stored under each: resources, datasets and versions."""

from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from calibrant.storage.tables.base import Base, BlobKey, CreatedAt, ModelId, new_id


class Model(Base):
    __tablename__ = "models"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    """Never reused: a name that is given other classes gets another id."""
    name: Mapped[str] = mapped_column(unique=True)
    classes: Mapped[list[str]]
    task: Mapped[str] = mapped_column(default="multiclass", server_default="multiclass")
    live_version: Mapped[int] = mapped_column(default=0)
    previous_version: Mapped[int | None]
    """What a rollback returns to."""
    last_version: Mapped[int] = mapped_column(default=0)
    """The highest number given out, so that a deleted version's number is not given again."""
    revision: Mapped[int] = mapped_column(default=0)
    """Raised by each change under the model, which tells caches in other processes."""
    created_at: Mapped[CreatedAt]


class Resource(Base):
    """A model's counts, hierarchy, costs, head and the like: one stored part of each kind."""

    __tablename__ = "resources"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(primary_key=True)
    blob: Mapped[BlobKey]
    created_at: Mapped[CreatedAt]


class Dataset(Base):
    __tablename__ = "datasets"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    record: Mapped[dict[str, Any]]
    blob: Mapped[BlobKey]
    created_at: Mapped[CreatedAt]


class Version(Base):
    __tablename__ = "versions"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    record: Mapped[dict[str, Any]]
    blob: Mapped[BlobKey]
    held_out: Mapped[BlobKey | None]
    """Row-by-row out-of-fold scores, which the promotion guard compares."""
    job_id: Mapped[str | None] = mapped_column(unique=True)
    """Unique, so a job that runs twice cannot make two versions."""
    created_at: Mapped[CreatedAt]
