"""Evaluate versions, with labels and without them."""

import csv
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.cli.options import (
    DatasetName,
    LabelsAre,
    Limit,
    ModelName,
    OutOfScope,
    Reference,
    Version,
    read_rows,
    remote,
)

if TYPE_CHECKING:
    from calibrant.client import Client

app = typer.Typer()

Moment = Annotated[datetime | None, typer.Option(help="In local time.", metavar="<time>")]
Gamma = Annotated[float | None, typer.Option(help="Its γ; by default the newest fitted.")]
Html = Annotated[Path | None, typer.Option(help="Save it, with pictures, as one file.")]


@app.command(rich_help_panel="Evaluate")
@remote
def report(
    client: "Client",
    model: ModelName,
    dataset: DatasetName,
    version: Version = None,
    by: Annotated[str | None, typer.Option(help="LCA distance by information or depth.")] = None,
    positive: Annotated[
        str | None, typer.Option("--class", help="The class for ROC-AUC and precision and recall.")
    ] = None,
    html: Html = None,
) -> object:
    """Show how a version does on a labelled dataset."""
    if html is not None:
        if by or positive:
            raise typer.BadParameter("A saved page takes its own defaults, not --by or --class.")
        return f"Wrote {client.model(model).save_report(dataset, html, version)}."
    return client.model(model).report(dataset, version, by=by, positive=positive)


@app.command(rich_help_panel="Evaluate")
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


@app.command(rich_help_panel="Evaluate")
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


@app.command(rich_help_panel="Evaluate")
@remote
def estimate(
    client: "Client",
    model: ModelName,
    dataset: DatasetName,
    version: Version = None,
    reference: Reference = None,
    learn: Annotated[bool, typer.Option(help="Learn from other labelled datasets.")] = True,
) -> object:
    """Estimate accuracy and drift on a dataset, without labels."""
    return client.model(model).estimate(dataset, version, reference, learn=learn)


@app.command(rich_help_panel="Evaluate")
@remote
def line(
    client: "Client",
    models: Annotated[list[str], typer.Argument(help="Stored models, or one table of figures.")],
    id_dataset: Annotated[str | None, typer.Option(help="The models' labelled dataset.")] = None,
    ood_dataset: Annotated[str | None, typer.Option(help="Their shifted dataset.")] = None,
    agreements: Annotated[Path | None, typer.Option(help="A table of a,b,id,ood.")] = None,
) -> object:
    """Estimate shifted accuracy across models.

    A table has the columns name, id_accuracy, id_lca and ood_accuracy, which may be empty.
    """
    if id_dataset or ood_dataset:
        return client.line(models, id_dataset=id_dataset, ood_dataset=ood_dataset)
    if len(models) > 1:
        raise typer.BadParameter("Stored models need --id-dataset and --ood-dataset.")
    figures = read_rows(Path(models[0]), ("name",), ("id_accuracy", "id_lca", "ood_accuracy"))
    pairs = None if agreements is None else read_rows(agreements, ("a", "b"), ("id", "ood"))
    return client.line(figures, agreements=pairs)


@app.command(rich_help_panel="Evaluate")
@remote
def traffic(
    client: "Client",
    model: ModelName,
    version: Annotated[int | None, typer.Option(help="Only this version's.")] = None,
    reference: Reference = None,
    since: Moment = None,
    until: Moment = None,
    limit: Limit = 24,
    save: Annotated[
        str | None, typer.Option(help="Keep the labelled rows as this dataset.")
    ] = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Keep the others too.")] = False,
) -> object:
    """Show live accuracy and drift over time."""
    served = client.model(model).traffic
    if save is not None:
        return served.save(
            save, version=version, since=since, until=until, labelled_only=not unlabelled
        )
    return served.get(version=version, reference=reference, since=since, until=until, limit=limit)


@app.command(rich_help_panel="Evaluate")
@remote
def label(
    client: "Client",
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="A table of id,label, with class names.")],
    labels_are: LabelsAre = None,
    out_of_scope: OutOfScope = None,
) -> object:
    """Post late labels for rows that were served with ids."""
    rows = read_rows(file, ("id", "label"))
    ids, labels = ([row[column] for row in rows] for column in ("id", "label"))
    served = client.model(model).traffic
    return served.label(ids, labels, labels_are=labels_are, out_of_scope=out_of_scope)


@app.command(rich_help_panel="Evaluate")
@remote
def request_labels(
    client: "Client",
    model: ModelName,
    dataset: Annotated[str | None, typer.Argument(help="By default, live traffic.")] = None,
    rows: Annotated[int, typer.Option(min=1, help="How many rows to pick.")] = 100,
    version: Version = None,
    out: Annotated[Path | None, typer.Option(help="A .csv file to write the labels in.")] = None,
) -> object:
    """Pick the rows that are most worth labelling."""
    from calibrant.formats.wire.scores import as_text
    from calibrant.results.files import format_of, replacing

    if out is not None:
        format_of(out, "csv")
        if out.exists():
            raise typer.BadParameter(f"{out} exists, and may hold labels.", param_hint="--out")
    request = client.model(model).request_labels(dataset, rows, version=version)
    if out is None:
        return request
    with replacing(out) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["id" if dataset is None else "row", "label", "position", "request"])
        name = f"request/{request.id}"  # A spreadsheet could take the id alone for a number.
        table.writerows([as_text(str(row)), "", at, name] for at, row in enumerate(request.rows))
    return f"Wrote {len(request.rows):,} rows to {out}. Fill in `label`, then run `answer-labels`."


@app.command(rich_help_panel="Evaluate")
@remote
def answer_labels(
    client: "Client",
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="The table from request-labels, filled in.")],
    labels_are: LabelsAre = None,
    out_of_scope: OutOfScope = None,
) -> object:
    """Measure a version from the labels that were requested."""
    rows = read_rows(file, ("label", "request"), ("position",))
    labels = {row.get("position"): row["label"] for row in rows}
    requests = {row["request"].removeprefix("request/") for row in rows}
    if labels.keys() != set(range(len(rows))) or len(requests) > 1:
        raise typer.BadParameter(
            "Keep every row of one request, with its position.", param_hint="FILE"
        )
    return client.model(model).answer_labels(
        requests.pop(),
        [labels[position] for position in range(len(rows))],
        labels_are=labels_are,
        out_of_scope=out_of_scope,
    )
