"""Judge versions on labelled data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.cli.options import DatasetName, ModelName, Version, remote

if TYPE_CHECKING:
    from calibrant.client import Client

app = typer.Typer()

Gamma = Annotated[float | None, typer.Option(help="Its γ; by default the newest fitted.")]
Html = Annotated[Path | None, typer.Option(help="Save it, with pictures, as one file.")]


@app.command(rich_help_panel="Judge")
@remote
def report(
    client: "Client",
    model: ModelName,
    dataset: DatasetName,
    version: Version = None,
    by: Annotated[str | None, typer.Option(help="LCA distance by information or depth.")] = None,
    html: Html = None,
) -> object:
    """Show how a version does on a labelled dataset."""
    if html is not None:
        if by is not None:
            raise typer.BadParameter("A saved page uses the hierarchy's own distance, not --by.")
        return f"Wrote {client.model(model).save_report(dataset, html, version)}."
    return client.model(model).report(dataset, version, by=by)


@app.command(rich_help_panel="Judge")
@remote
def compare(
    client: "Client",
    model: ModelName,
    dataset: DatasetName,
    version: Version = None,
    baseline: Annotated[int, typer.Option(help="The version to beat; 0 is the raw model.")] = 0,
    html: Html = None,
) -> object:
    """Compare two versions on a labelled dataset."""
    if html is not None:
        return f"Wrote {client.model(model).save_report(dataset, html, version, baseline)}."
    return client.model(model).compare(dataset, version, baseline)


@app.command(rich_help_panel="Judge")
@remote
def angles(
    client: "Client",
    model: ModelName,
    ala: Gamma = None,
    mla: Gamma = None,
    one_vs_one: Annotated[float | None, typer.Option("--1vs1", help="Its γ.")] = None,
) -> object:
    """Compare the boundary angles of ALA, MLA and 1vs1."""
    return client.model(model).boundary_angles({"ala": ala, "mla": mla, "1vs1": one_vs_one})
