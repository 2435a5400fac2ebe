"""The `calibrant` command."""

import pkgutil
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from calibrant import __version__
from calibrant.cli import commands
from calibrant.cli.exits import exit_code
from calibrant.errors import CalibrantError

_PANELS = ("Start", "Store", "Fit", "Predict", "Judge", "Operate")


class _InWorkingOrder(TyperGroup):
    """Lists the panels of `--help` in the order that a newcomer needs them."""

    def list_commands(self, ctx: Any) -> list[str]:
        def place(name: str) -> int:
            return _PANELS.index(getattr(self.commands[name], "rich_help_panel", "Operate"))

        return sorted(self.commands, key=place)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"calibrant {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Make a deployed classifier better without retraining it.

    Commands talk to the server at CALIBRANT_URL, with the key in CALIBRANT_API_KEY.
    """


def build() -> typer.Typer:
    """The commands of every module in `commands`, as one program."""
    app = typer.Typer(
        cls=_InWorkingOrder, callback=_root, no_args_is_help=True, pretty_exceptions_enable=False
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)
    return app


def main() -> None:
    try:
        build()(prog_name="calibrant")
    except CalibrantError as error:
        typer.echo(f"{typer.style('Error:', fg='red', bold=True)} {error}", err=True)
        raise SystemExit(exit_code(error)) from None
