"""Predict, and move versions in and out of a server."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calibrant.cli.options import (
    Amounts,
    DatasetName,
    Input,
    ModelName,
    Prior,
    Version,
    prior_of,
    read_rows,
    remote,
)

if TYPE_CHECKING:
    from calibrant.client import Client

app = typer.Typer()

TopK = Annotated[int | None, typer.Option(min=1, help="Rank this many classes a row.")]
Include = Annotated[
    list[str] | None,
    typer.Option(help="Add probabilities, logits, sets, ancestors, expected_cost or ood_scores."),
]


@app.command(rich_help_panel="Predict")
@remote
def predict(
    client: "Client",
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="Outputs, in any format that upload takes.")],
    input: Input = None,
    amounts: Amounts = None,
    version: Version = None,
    top_k: TopK = None,
    include: Include = None,
    prior: Prior = None,
    ids: Annotated[
        Path | None, typer.Option(help="A table with each row's `id`, for late labels.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Save every row: .csv, .parquet, .npz.")] = None,
) -> object:
    """Adjust the outputs in a file.

    Outputs without a name are of the kind that the version was fitted on. The segments that the
    version needs are read from the file's columns of the same names.
    """
    from calibrant.results.files import format_of

    if out is not None:
        format_of(out, "csv", "parquet", "npz")
    handle = client.model(model)
    asked: dict[str, Any] = {input or "outputs": file, "version": version, "top_k": top_k}
    if ids is not None:
        asked["ids"] = [row["id"] for row in read_rows(ids, ("id",))]
    found = handle.predict(**asked, amounts=amounts, include=include or (), prior=prior_of(prior))
    if out is None:
        return found
    return f"Wrote {len(found):,} rows from version {found.version} to {found.save(out)}."


@app.command(rich_help_panel="Predict")
@remote
def score(
    client: "Client",
    model: ModelName,
    dataset: DatasetName,
    out: Annotated[Path, typer.Option(help="A .csv, .parquet or .npz file.")],
    version: Version = None,
    top_k: TopK = None,
    include: Include = None,
    prior: Prior = None,
) -> str:
    """Predict for a stored dataset, on a worker."""
    saved = client.model(model).score(
        dataset, out, version=version, top_k=top_k, include=include or (), prior=prior_of(prior)
    )
    return f"Wrote {saved}."


@app.command(rich_help_panel="Predict")
@remote
def export(
    client: "Client",
    model: ModelName,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .safetensors or .onnx file, or Triton's folder; by default MODEL's name."
        ),
    ] = None,
    format: Annotated[
        Literal["safetensors", "onnx", "triton"] | None,
        typer.Option(help="By default, what the extension of --out names."),
    ] = None,
    version: Version = None,
    input: Annotated[
        Literal["logits", "probabilities", "features"] | None,
        typer.Option(help="What ONNX takes; by default what the version was fitted on."),
    ] = None,
    rows: Annotated[
        bool, typer.Option("--rows", help="Keep the rows that a 0.1.0 version has for ood_scores.")
    ] = False,
) -> str:
    """Save a version, to apply it without a server."""
    out = out or Path(model if format == "triton" else f"{model}.{format or 'safetensors'}")
    saved = client.model(model).export(out, version, input=input, format=format, rows=rows)
    return f"Wrote {saved}."


@app.command("import", rich_help_panel="Predict")
@remote
def import_version(
    client: "Client",
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="An exported .safetensors file.")],
) -> object:
    """Add an exported version to a model."""
    return client.model(model).import_version(file)
