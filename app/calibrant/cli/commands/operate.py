"""An operator's commands. They work on the database and the blob store, not through the API."""

import gc
import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.errors import DamagedError

if TYPE_CHECKING:
    from calibrant.storage.store import Store

app = typer.Typer()
keys = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)
app.add_typer(keys, name="keys", rich_help_panel="Operate")

DataDir = Annotated[
    Path | None,
    typer.Option(help="Where the database and files are kept.", show_default="calibrant-data"),
]
Name = Annotated[str, typer.Argument(help="What the audit trail and the logs call the key.")]
Device = Annotated[
    str | None, typer.Option(help="Where fits run: auto, cpu or cuda:N.", show_default="auto")
]


@app.command(rich_help_panel="Operate")
def serve(
    host: Annotated[
        str | None,
        typer.Option(help="Anything but loopback needs a key.", show_default="127.0.0.1"),
    ] = None,
    port: Annotated[int | None, typer.Option(help="The TCP port.", show_default="8000")] = None,
    data_dir: DataDir = None,
    workers: Annotated[
        int | None, typer.Option(help="How many processes answer requests.", show_default="1")
    ] = None,
    worker: Annotated[bool, typer.Option(help="Also run a worker, for fits.")] = True,
    device: Device = None,
) -> None:
    """Migrate, serve the API and the dashboard, and supervise a worker."""
    # Looking for garbage among imports takes a fifth of the start. `serve` turns it on again.
    gc.disable()
    from calibrant.processes import serve
    from calibrant.settings import read_settings

    settings = read_settings(
        host=host, port=port, data_dir=data_dir, workers=workers, device=device
    )
    serve(settings, worker=worker)


@app.command(rich_help_panel="Operate")
def worker(device: Device = None, data_dir: DataDir = None) -> None:
    """Run one more worker. Start one for each GPU."""
    from calibrant.processes import work
    from calibrant.settings import read_settings

    work(read_settings(device=device, data_dir=data_dir))


@keys.command()
def create(
    name: Name,
    scope: Annotated[
        list[str], typer.Option(help="predict, read, write or admin. Repeat it for several.")
    ],
    model: Annotated[
        list[str] | None, typer.Option(help="Limit it to this model. Repeat it for several.")
    ] = None,
    data_dir: DataDir = None,
    create_database: Annotated[
        bool, typer.Option("--create-database", help="Make a new service if none is there.")
    ] = False,
) -> None:
    """Print a new key, once. From the first key on, every request needs one."""
    from calibrant.services import keys

    with _opened(data_dir, create=create_database, upgrade=True) as store:
        typer.echo(keys.create(store, name, scope, model or ()))
        typer.echo(f"Added to {store.engine.url.database}. It cannot be shown again.", err=True)


@keys.command("list")
def list_keys(
    data_dir: DataDir = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show every key's name and rights."""
    import orjson
    from rich import box, print
    from rich.table import Table

    from calibrant.services import keys

    with _opened(data_dir) as store:
        found = keys.listing(store)
    if as_json:
        typer.echo(orjson.dumps([key.model_dump() for key in found]))
        return
    table = Table("name", "scopes", "models", "created", "revoked", box=box.SIMPLE_HEAD)
    for key in found:
        times = (f"{at:%Y-%m-%d %H:%M}" if at else "" for at in (key.created_at, key.revoked_at))
        table.add_row(key.name, ", ".join(key.scopes), ", ".join(key.models or ["(all)"]), *times)
    print(table)


@keys.command()
def revoke(name: Name, data_dir: DataDir = None) -> None:
    """Stop a key working, on every replica, within two seconds."""
    from calibrant.services import keys

    with _opened(data_dir) as store:
        keys.revoke(store, name)
    typer.echo(f"Revoked {name}.")


@app.command(rich_help_panel="Operate")
def migrate(
    data_dir: DataDir = None,
    take_over_storage: Annotated[
        bool,
        typer.Option(
            "--take-over-storage", help="Own the blob store in place of a database that is retired."
        ),
    ] = False,
) -> None:
    """Create or upgrade the database. `serve` also does this."""
    with _opened(data_dir, create=True, take_over=take_over_storage):
        typer.echo("The database is up to date.")


@app.command(rich_help_panel="Operate")
def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder for the backup.")],
    data_dir: DataDir = None,
) -> None:
    """Copy everything, as of one moment, while the service runs."""
    from calibrant.services import maintenance

    with _opened(data_dir) as store:
        left_out = maintenance.backup(store, folder)
    typer.echo(f"Backed up to {folder}.")
    _fail_if_damaged(left_out, "and were left out")


@app.command(rich_help_panel="Operate")
def restore(
    folder: Annotated[Path, typer.Argument(help="A folder that `backup` made.")],
    data_dir: DataDir = None,
) -> None:
    """Fill an empty database and blob store from a backup."""
    from calibrant.services import maintenance
    from calibrant.settings import read_settings

    maintenance.check_restore(folder, read_settings(data_dir=data_dir))  # Opening it migrates it.
    with _opened(data_dir, create=True) as store:
        left_out = maintenance.restore(folder, store)
    typer.echo(f"Restored from {folder}.")
    _fail_if_damaged(left_out, "and were left out")


@app.command(rich_help_panel="Operate")
def clean(data_dir: DataDir = None) -> None:
    """Delete the files that crashes left behind."""
    from calibrant.services import maintenance

    with _opened(data_dir) as store:
        deleted = maintenance.sweep(store, requested=True)
    typer.echo(f"Orphaned blobs deleted: {len(deleted)}.")


@app.command(rich_help_panel="Operate")
def verify(data_dir: DataDir = None) -> None:
    """Check every stored file against its checksum."""
    from calibrant.services import maintenance

    with _opened(data_dir) as store:
        _fail_if_damaged(maintenance.damaged(store), "")
    typer.echo("Every stored file is whole.")


def _fail_if_damaged(files: list[str], consequence: str) -> None:
    if files:
        cause = f"These stored files are missing or damaged {consequence}".strip()
        raise DamagedError(
            code="damaged_blob",
            cause="\n  ".join([f"{cause}:", *files]) + "\n",
            remedy="Put them back from a backup, or upload or fit again.",
        )


@contextmanager
def _opened(
    data_dir: Path | None, *, create: bool = False, upgrade: bool = False, take_over: bool = False
) -> Iterator["Store"]:
    """The store. Unless `create` is set it must exist: a folder is easily mistyped."""
    from calibrant.services import audit
    from calibrant.settings import read_settings
    from calibrant.storage.disk import may_use_reserve
    from calibrant.storage.migrate import open_existing, open_store

    audit.actor.set(f"(shell: {_user()})")
    settings = read_settings(data_dir=data_dir)
    may_use_reserve.set(not create)
    if create:
        store = open_store(settings, take_over=take_over)
    else:
        store = open_existing(settings, upgrade=upgrade)
    with closing(store):
        yield store


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers may run as a number that has no name.
        return "unknown"
