"""The tables. A change to one needs a migration, in `alembic/versions`."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


def new_id() -> str:
    return uuid.uuid4().hex


def now() -> datetime:
    return datetime.now(UTC)


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, so it is put back on reading."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Base(DeclarativeBase):
    metadata = sa.MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
        float: sa.Double(),
        datetime: Moment(),
        dict[str, Any]: sa.JSON(none_as_null=True),
        list[str]: sa.JSON(none_as_null=True),
    }


ModelId = Annotated[str, mapped_column(sa.ForeignKey("models.id", ondelete="CASCADE"))]
"""The model that a row belongs to, and is deleted with."""

BlobKey = Annotated[str, mapped_column(info={"blob": True})]
"""A blob that this row alone owns. It is backed up with the row, and deleted with it."""

CreatedAt = Annotated[datetime, mapped_column(default=now)]


def all_tables() -> sa.MetaData:
    return Base.metadata


def blob_columns() -> list[sa.Column[str]]:
    every = all_tables().sorted_tables
    return [column for table in every for column in table.columns if column.info.get("blob")]


class Installation(Base):
    """One row. Its tag begins the key of each blob written for this database."""

    __tablename__ = "installation"

    tag: Mapped[str] = mapped_column(primary_key=True, default=lambda: new_id()[:8])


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


class Job(Base):
    """What was asked and how it ended. Until it ends, DBOS knows whether it waits or runs."""

    __tablename__ = "jobs"
    __table_args__ = (sa.UniqueConstraint("model_id", "idempotency_key"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    """Also the id of its DBOS workflow. Ids sort by time."""
    model_id: Mapped[ModelId]
    kind: Mapped[str]
    request: Mapped[dict[str, Any]]
    datasets: Mapped[list[str]]
    """The datasets that must stay as they are until it ends."""
    actor: Mapped[str]
    idempotency_key: Mapped[str | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    outcome: Mapped[str | None] = mapped_column(index=True)
    result: Mapped[dict[str, Any] | None]
    error: Mapped[dict[str, Any] | None]
    blob: Mapped[BlobKey | None]
    """A file that it made."""
    created_at: Mapped[CreatedAt]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


class WorkerHeartbeat(Base):
    """A worker's last sign of life. DBOS does not notice a dead worker by itself."""

    __tablename__ = "heartbeats"

    worker_id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    device: Mapped[str]
    expires: Mapped[float]
    """When it counts as dead, in seconds on the database's clock."""


class Key(Base):
    __tablename__ = "keys"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    scopes: Mapped[list[str]]
    models: Mapped[list[str] | None]
    """The models that it is limited to; None for all."""
    created_at: Mapped[CreatedAt]
    revoked_at: Mapped[datetime | None]


class AuditEntry(Base):
    """It names its model rather than pointing at it, so that it outlives it."""

    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[CreatedAt]
    actor: Mapped[str]
    request_id: Mapped[str | None]
    action: Mapped[str]
    model: Mapped[str | None] = mapped_column(index=True)
    detail: Mapped[dict[str, Any]]


class TrafficWindow(Base):
    """Every API process adds to the same row. Times are seconds since 1970."""

    __tablename__ = "traffic_windows"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    opens: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    closes: Mapped[int] = mapped_column(index=True)
    served: Mapped[int]
    confidence_sum: Mapped[float]
    decisions: Mapped[bytes]
    """How often each decision was made, or each tag given, as little-endian int64."""
    load: Mapped[float]
    """How many full samples the rows would fill. Those with a draw below 1 / load are sampled."""
    kept: Mapped[int] = mapped_column(default=0, server_default="0")
    """Which of its rows are still kept: a `services.traffic.sampling.Kept`."""
    revision: Mapped[int] = mapped_column(default=0, server_default="0")
    """Raised when rows are labelled or dropped, so that neither undoes the other."""
    unthinned: Mapped[int] = mapped_column(default=0, server_default="0")
    """How many files were added since all of them were last thinned."""
    estimate: Mapped[dict[str, Any] | None]
    """The last estimate, with what it was made from."""
    gauges: Mapped[dict[str, Any] | None]
    """The last estimate against the version's own reference, for Prometheus."""


def _of_window() -> sa.ForeignKeyConstraint:
    key = ("model_id", "version", "opens")
    return sa.ForeignKeyConstraint(key, [f"traffic_windows.{c}" for c in key], ondelete="CASCADE")


class TrafficSample(Base):
    """A file of a window's rows. No id or output is in the database, where deleting is slow."""

    __tablename__ = "traffic_samples"
    __table_args__ = (_of_window(),)

    model_id: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    opens: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    blob: Mapped[BlobKey]
    size: Mapped[int]


class TrafficLabel(Base):
    """The file of a window's late labels."""

    __tablename__ = "traffic_label_files"
    __table_args__ = (_of_window(),)

    model_id: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    opens: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    blob: Mapped[BlobKey]
    size: Mapped[int]
    is_counted: Mapped[bool]
    """Whether the version's `gauges` have been worked out since the file was written."""
    gauges: Mapped[dict[str, Any] | None]
    """The version's realised metrics, for Prometheus. Its newest window has the latest."""


class TrafficPost(Base):
    """Late labels as they were posted, kept briefly for rows that are yet to be written."""

    __tablename__ = "traffic_posts"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    blob: Mapped[BlobKey]
    posted: Mapped[float]


class StoredLabelRequest(Base):
    __tablename__ = "label_requests"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    blob: Mapped[BlobKey]
    dataset: Mapped[str | None]
    """None if its rows were drawn from traffic."""
    created_at: Mapped[CreatedAt]


class OldTrafficRow(Base):
    """A row that 0.1.0 sampled. `services.traffic.upgrade` empties this table and the next."""

    __tablename__ = "traffic_rows"
    __table_args__ = (_of_window(), sa.Index(None, "model_id", "row_id"))

    model_id: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    opens: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    draw: Mapped[float] = mapped_column(primary_key=True)
    row_id: Mapped[str | None]
    decided: Mapped[int]
    kind: Mapped[str]
    payload: Mapped[bytes]
    """The row's array of that kind, then any features sent with it, as little-endian float32."""


class OldTrafficLabel(Base):
    __tablename__ = "traffic_labels"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    row_id: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[int]
    posted: Mapped[float]
