"""Make, list and revoke API keys. These work on the database, not through the API."""

from typing import Annotated

import typer

from calibrant.cli.operating import DataDir, opened

keys = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(keys, name="keys", rich_help_panel="Operate")

Name = Annotated[str, typer.Argument(help="What the audit trail and the logs call the key.")]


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
) -> None:
    """Print a new key, once. From the first key on, every request needs one."""
    from calibrant.services import keys

    with opened(data_dir, create=True) as store:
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

    with opened(data_dir) as store:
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

    with opened(data_dir) as store:
        keys.revoke(store, name)
    typer.echo(f"Revoked {name}.")
