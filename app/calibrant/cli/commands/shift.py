"""Judge a model where there are no labels."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.cli.exits import NOT_PROMOTED
from calibrant.cli.options import (
    AsJson,
    DatasetName,
    LabelsAre,
    Limit,
    Method,
    ModelName,
    Promote,
    Reference,
    Url,
    Version,
    connect,
    remote,
)
from calibrant.cli.output import show

if TYPE_CHECKING:
    from calibrant.client import Client

app = typer.Typer()

Moment = Annotated[datetime | None, typer.Option(help="In local time.", metavar="<time>")]


@app.command(rich_help_panel="Judge")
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


@app.command(rich_help_panel="Fit")
def adapt(
    model: ModelName,
    dataset: DatasetName,
    version: Version = None,
    reference: Reference = None,
    method: Method = "auto",
    promote: Promote = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Fit a version for the class mix of an unlabelled dataset."""
    with connect(url) as client:
        handle = client.model(model)
        fitted = handle.adapt(
            dataset, version=version, reference=reference, method=method, promote=promote
        )
    show(fitted, as_json)
    if promote and not fitted.promoted:
        raise typer.Exit(NOT_PROMOTED)


@app.command(rich_help_panel="Judge")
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
    from calibrant.cli.sheets import read_rows

    figures = read_rows(Path(models[0]), ("name",), ("id_accuracy", "id_lca", "ood_accuracy"))
    pairs = None if agreements is None else read_rows(agreements, ("a", "b"), ("id", "ood"))
    return client.line(figures, agreements=pairs)


@app.command(rich_help_panel="Judge")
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


@app.command(rich_help_panel="Judge")
@remote
def label(
    client: "Client",
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="A table of id,label, with class names.")],
    labels_are: LabelsAre = None,
) -> object:
    """Post late labels for rows that were served with ids."""
    from calibrant.cli.sheets import read_rows

    rows = read_rows(file, ("id", "label"))
    ids, labels = ([row[column] for row in rows] for column in ("id", "label"))
    return client.model(model).traffic.label(ids, labels, labels_are=labels_are)
