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
def opened(data_dir: Path | None, *, create: bool = False) -> Iterator["Store"]:
    """The store. Unless `create` is set it must exist: a mistyped folder is no empty service."""
    from calibrant.services import audit
    from calibrant.settings import read_settings
    from calibrant.storage.migrate import open_existing, open_store

    audit.actor.set(f"(shell: {_user()})")
    settings = read_settings(data_dir=data_dir)
    with closing((open_store if create else open_existing)(settings)) as store:
        yield store


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers may run as a number that has no name.
        return "unknown"
