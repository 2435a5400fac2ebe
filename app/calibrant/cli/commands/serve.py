"""Run the service."""

import gc
from typing import Annotated

import typer

from calibrant.cli.operating import DataDir

app = typer.Typer()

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
    from calibrant.processes.serve import serve
    from calibrant.settings import read_settings

    settings = read_settings(
        host=host, port=port, data_dir=data_dir, workers=workers, device=device
    )
    serve(settings, worker=worker)


@app.command(rich_help_panel="Operate")
def worker(device: Device = None, data_dir: DataDir = None) -> None:
    """Run one more worker. Start one for each GPU."""
    from calibrant.processes.work import work
    from calibrant.settings import read_settings

    work(read_settings(device=device, data_dir=data_dir))
