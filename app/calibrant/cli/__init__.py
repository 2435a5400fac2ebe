"""The `calibrant` command."""

import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from calibrant import __version__
from calibrant.cli.commands import evaluate, fit, operate, predict, store
from calibrant.cli.options import exit_code
from calibrant.errors import CalibrantError

_COMMANDS = (store, fit, predict, evaluate, operate)
_PANELS = ("Start", "Store", "Fit", "Predict", "Evaluate", "Operate")


class _InPanels(TyperGroup):
    """Lists commands in the order of the work. Rich's panels would double the time of `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[tuple[str, str]]] = {panel: [] for panel in _PANELS}
        for name, command in self.commands.items():
            panel = getattr(command, "rich_help_panel", "Operate")
            panels[panel].append((f"{name:14}", command.get_short_help_str(80)))
        for panel, rows in panels.items():
            with formatter.section(panel):
                formatter.write_dl(rows)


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
    """All the commands, as one program."""
    app = typer.Typer(
        cls=_InPanels,
        rich_markup_mode=None,
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    for module in _COMMANDS:
        app.add_typer(module.app)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may have no γ, or a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build()(prog_name="calibrant")
    except (CalibrantError, OSError) as error:
        typer.echo(f"{typer.style('Error:', fg='red', bold=True)} {error}", err=True)
        raise SystemExit(exit_code(error)) from None
