"""The whole job on bundled data."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command(rich_help_panel="Start")
def demo(
    port: Annotated[
        int | None,
        typer.Option(
            help="The TCP port; by default 8000, or any that is free.",
            envvar="CALIBRANT_PORT",
            min=0,
            max=65535,
        ),
    ] = None,
    stay: Annotated[bool, typer.Option(help="Keep serving afterwards.")] = True,
    files: Annotated[
        Path | None, typer.Option(help="Only write the demo's files to this folder.")
    ] = None,
) -> None:
    """Run the whole job on real data, and serve the dashboard.

    The demo has a temporary database of its own, and leaves yours alone.
    """
    if files is not None:
        from calibrant.demo.files import write_files

        typer.echo(f"Wrote {', '.join(write_files(files))} to {files}.")
        return
    from calibrant.demo.run import run

    run(port, stay=stay)
