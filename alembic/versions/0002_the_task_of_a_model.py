"""The task of a model."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "models", sa.Column("task", sa.String(), nullable=False, server_default="multiclass")
    )
