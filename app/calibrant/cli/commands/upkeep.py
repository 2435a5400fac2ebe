"""Migrate, back up, restore, clean and verify what is stored."""

from pathlib import Path
from typing import Annotated

import typer

from calibrant.cli.operating import DataDir, opened
from calibrant.errors import DamagedError

app = typer.Typer()


@app.command(rich_help_panel="Operate")
def migrate(data_dir: DataDir = None) -> None:
    """Create or upgrade the database. `serve` and `worker` also do this."""
    with opened(data_dir, create=True):
        typer.echo("The database is up to date.")


@app.command(rich_help_panel="Operate")
def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder for the backup.")],
    data_dir: DataDir = None,
) -> None:
    """Copy everything, as of one moment, while the service runs."""
    from calibrant.services import backups

    with opened(data_dir) as store:
        left_out = backups.backup(store, folder)
    typer.echo(f"Backed up to {folder}.")
    _fail_if_damaged(left_out, "and were left out")


@app.command(rich_help_panel="Operate")
def restore(
    folder: Annotated[Path, typer.Argument(help="A folder that `backup` made.")],
    data_dir: DataDir = None,
) -> None:
    """Fill an empty database and blob store from a backup."""
    from calibrant.services import backups

    with opened(data_dir, create=True) as store:
        left_out = backups.restore(folder, store)
    typer.echo(f"Restored from {folder}.")
    _fail_if_damaged(left_out, "and were left out")


@app.command(rich_help_panel="Operate")
def clean(data_dir: DataDir = None) -> None:
    """Delete the files that crashes left behind. Workers also do this, hourly."""
    from calibrant.services import upkeep

    with opened(data_dir) as store:
        typer.echo(f"Orphaned blobs deleted: {len(upkeep.sweep(store))}.")


@app.command(rich_help_panel="Operate")
def verify(data_dir: DataDir = None) -> None:
    """Check every stored file against its checksum."""
    from calibrant.services import upkeep

    with opened(data_dir) as store:
        _fail_if_damaged(upkeep.damaged(store), "")
    typer.echo("Every stored file is whole.")


def _fail_if_damaged(files: list[str], consequence: str) -> None:
    if files:
        cause = f"These stored files are missing or damaged {consequence}".strip()
        raise DamagedError(
            code="damaged_blob",
            cause="\n  ".join([f"{cause}:", *files]) + "\n",
            remedy="Put them back from a backup, or upload or fit again.",
        )
