"""Sampled traffic and late labels in files, and label requests.

The rows of `traffic_rows` and `traffic_labels` are moved into files when a server next starts.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
WINDOW = ("model_id", "version", "opens")


def upgrade() -> None:
    op.drop_column("traffic_windows", "accuracy")
    op.add_column("traffic_windows", sa.Column("gauges", sa.JSON(none_as_null=True)))
    for name in ("kept", "revision", "unthinned"):
        op.add_column(
            "traffic_windows", sa.Column(name, INTEGER, nullable=False, server_default="0")
        )
    op.create_table(
        "traffic_samples",
        sa.Column("id", sa.String(), nullable=False),
        *_of_window("traffic_samples"),
        sa.Column("blob", sa.String(), nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint(*WINDOW, "id", name=op.f("pk_traffic_samples")),
    )
    op.create_table(
        "traffic_label_files",
        *_of_window("traffic_label_files"),
        sa.Column("blob", sa.String(), nullable=False),
        sa.Column("size", INTEGER, nullable=False),
        sa.Column("is_counted", sa.Boolean(), nullable=False),
        sa.Column("gauges", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint(*WINDOW, name=op.f("pk_traffic_label_files")),
    )
    op.create_table(
        "traffic_posts",
        *_of_model("traffic_posts"),
        sa.Column("posted", sa.Double(), nullable=False),
    )
    op.create_table(
        "label_requests",
        *_of_model("label_requests"),
        sa.Column("dataset", sa.String()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )


def _of_window(table: str) -> list[sa.schema.SchemaItem]:
    return [
        sa.Column("model_id", sa.String(), nullable=False),
        sa.Column("version", INTEGER, autoincrement=False, nullable=False),
        sa.Column("opens", INTEGER, autoincrement=False, nullable=False),
        sa.ForeignKeyConstraint(
            WINDOW,
            [f"traffic_windows.{name}" for name in WINDOW],
            name=op.f(f"fk_{table}_model_id"),
            ondelete="CASCADE",
        ),
    ]


def _of_model(table: str) -> list[sa.schema.SchemaItem]:
    return [
        sa.Column("model_id", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("blob", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["model_id"], ["models.id"], name=op.f(f"fk_{table}_model_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("model_id", "id", name=op.f(f"pk_{table}")),
    ]
