"""What the commands that work on the database itself have in common."""

import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from calibrant.storage.store import Store

DataDir = Annotated[
    Path | None,
    typer.Option(help="Where the database and files are kept.", show_default="calibrant-data"),
]


@contextmanager
def existing_store(data_dir: Path | None) -> Iterator["Store"]:
    """The store as it is. A mistyped folder must not pass for an empty service."""
    from calibrant.services import audit
    from calibrant.settings import read_settings
    from calibrant.storage.migrate import open_existing

    audit.actor.set(f"(shell: {_user()})")
    with closing(open_existing(read_settings(data_dir=data_dir))) as store:
        yield store


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers may run as a number that has no name.
        return "unknown"
