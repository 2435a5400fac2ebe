"""Alembic's entry point, for `calibrant serve` and for the `alembic` command alike."""

import sqlalchemy as sa
from alembic import context

from calibrant.settings import Settings
from calibrant.storage.migrate import ALEMBIC_OPTIONS
from calibrant.storage.store import Store
from calibrant.storage.tables import all_tables


def run(connection: sa.Connection) -> None:
    context.configure(connection, target_metadata=all_tables(), **ALEMBIC_OPTIONS)
    context.run_migrations()


if "connection" in context.config.attributes:
    run(context.config.attributes["connection"])
else:
    with Store(Settings()).writer.begin() as own:
        run(own)
