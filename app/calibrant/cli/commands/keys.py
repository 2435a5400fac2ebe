"""These commands are now in `serve`."""

import typer

app = typer.Typer()
