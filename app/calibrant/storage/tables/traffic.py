"""What `predict` served: totals for each time window, a sample of its rows, and late labels."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from calibrant.storage.tables.base import Base, ModelId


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
    """How often each decision was made, as little-endian int64."""
    load: Mapped[float]
    """How many full samples the rows would fill. Those with a draw below 1 / load are kept."""
    estimate: Mapped[dict[str, Any] | None]
    """The last estimate, with what it was made from."""
    accuracy: Mapped[float | None]
    """The estimated accuracy against the version's own reference, for metrics."""


class TrafficRow(Base):
    __tablename__ = "traffic_rows"
    __table_args__ = (
        sa.ForeignKeyConstraint(
            ["model_id", "version", "opens"],
            ["traffic_windows.model_id", "traffic_windows.version", "traffic_windows.opens"],
            ondelete="CASCADE",
        ),
        sa.Index(None, "model_id", "row_id"),
    )

    model_id: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    opens: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    draw: Mapped[float] = mapped_column(primary_key=True)
    """Uniform from 0 to 1, so the low draws of all processes together are a fair sample."""
    row_id: Mapped[str | None]
    decided: Mapped[int]
    kind: Mapped[str]
    payload: Mapped[bytes]
    """The row's array of that kind, then any features sent with it, as little-endian float32."""


class TrafficLabel(Base):
    """Kept apart from the rows: a label can arrive before another process writes its row."""

    __tablename__ = "traffic_labels"

    model_id: Mapped[ModelId] = mapped_column(primary_key=True)
    row_id: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[int]
    posted: Mapped[float]
