"""What all tables share: the declarative base and a few column types."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, mapped_column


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
