"""Start with the demo, and store, list and delete models and what they hold."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from calibrant.cli.options import (
    Amounts,
    DatasetName,
    Groups,
    Input,
    Labels,
    LabelsAre,
    ModelName,
    OutOfScope,
    Outputs,
    Segments,
    Task,
    Weights,
    names_in,
    remote,
)

if TYPE_CHECKING:
    from calibrant.client import Client

app = typer.Typer()

Resource = Literal["counts", "hierarchy", "costs", "head"]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Store nothing; show how it is read.")]


@app.command(rich_help_panel="Store")
@remote
def register(
    client: "Client",
    model: ModelName,
    classes: Annotated[Path, typer.Argument(help="A table of name,count in column order.")],
    task: Task = None,
) -> object:
    """Register a model's classes and their training counts."""
    return client.create_model(model, classes, task=task).info()


@app.command(rich_help_panel="Store")
@remote
def upload(
    client: "Client",
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="npz, npy, pt, safetensors, Parquet, CSV or JSON.")],
    name: Annotated[
        str | None, typer.Option(help="The dataset's name; by default the file's.")
    ] = None,
    labels: Labels = None,
    outputs: Outputs = None,
    features: Annotated[Path | None, typer.Option(help="Features in a file of their own.")] = None,
    weights: Weights = None,
    groups: Groups = None,
    amounts: Amounts = None,
    segments: Segments = None,
    out_of_scope: OutOfScope = None,
    input: Input = None,
    labels_are: LabelsAre = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard one of this name.")] = False,
    dry_run: DryRun = False,
) -> object:
    """Upload a dataset of logits, probabilities or features."""
    return client.model(model).upload(
        name or Path(file.name.removesuffix(".gz")).stem,
        file,
        labels=labels,
        features=features,
        outputs=names_in(outputs),
        weights=weights,
        groups=groups,
        amounts=amounts,
        segments=names_in(segments),
        out_of_scope=out_of_scope,
        input=input,
        labels_are=labels_are,
        replace=replace,
        dry_run=dry_run,
    )


@app.command(rich_help_panel="Store")
@remote
def put(
    client: "Client",
    model: ModelName,
    resource: Resource,
    file: Path,
    by: Annotated[str | None, typer.Option(help="A hierarchy's: information or depth.")] = None,
    default: Annotated[float | None, typer.Option(help="The cost of an unlisted mistake.")] = None,
    dry_run: DryRun = False,
) -> object:
    """Store a model's counts, hierarchy, costs or head."""
    stored = getattr(client.model(model), resource)
    return (stored.check if dry_run else stored.put)(file, by=by, default=default)


@app.command(rich_help_panel="Store")
@remote
def inspect(
    client: "Client",
    files: Annotated[list[Path], typer.Argument(help="Datasets, class lists, costs and so on.")],
    model: Annotated[str | None, typer.Option(help="Read them for this model's classes.")] = None,
) -> object:
    """Show what some files are taken to be, and store nothing."""
    return client.inspect(*files, model=model)


@app.command(rich_help_panel="Store")
@remote
def get(client: "Client", model: ModelName, resource: Resource) -> object:
    """Show a model's counts, hierarchy, costs or head."""
    return getattr(client.model(model), resource).get()


@app.command(rich_help_panel="Store")
@remote
def cluster(
    client: "Client",
    model: ModelName,
    dataset: DatasetName,
    vectors: Annotated[str | None, typer.Option(help="Cluster features or logits.")] = None,
    by: Annotated[str | None, typer.Option(help="The distance: information or depth.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Discard a stored one.")] = False,
) -> object:
    """Build a hierarchy by clustering the classes of a dataset."""
    return client.model(model).hierarchy.build(dataset, vectors=vectors, by=by, replace=replace)


@app.command(rich_help_panel="Store")
@remote
def models(
    client: "Client", model: Annotated[str | None, typer.Argument(help="Show this one.")] = None
) -> object:
    """List the models, or show one."""
    return client.models() if model is None else client.model(model).info()


@app.command(rich_help_panel="Store")
@remote
def datasets(
    client: "Client",
    model: ModelName,
    dataset: Annotated[str | None, typer.Argument(help="Show this one.")] = None,
) -> object:
    """List a model's datasets, or show one."""
    handle = client.model(model)
    return handle.datasets() if dataset is None else handle.dataset(dataset)


@app.command(rich_help_panel="Store")
@remote
def download(
    client: "Client",
    model: ModelName,
    dataset: DatasetName,
    out: Annotated[Path, typer.Option(help="A .safetensors file.")],
) -> str:
    """Save a stored dataset."""
    return f"Wrote {client.model(model).download_dataset(dataset, out)}."


@app.command(rich_help_panel="Store")
@remote
def delete(
    client: "Client",
    model: ModelName,
    what: Literal["model", "dataset", "version", "traffic", Resource],
    name: Annotated[str | None, typer.Argument(help="Of the dataset or the version.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> str:
    """Delete a model with all that it holds, or one thing under it."""
    if (name is None) == (what in ("dataset", "version")):
        raise typer.BadParameter("Name a dataset or a version, and nothing else.")
    if what == "version" and not str(name).isdecimal():
        raise typer.BadParameter("A version is a number.")
    handle = client.model(model)
    thing = f"the {what} {name} of {model}" if name else f"the {what} of {model}"
    if what == "model":
        thing = f"{model} with its datasets and versions"
    if not yes:
        typer.confirm(f"Delete {thing}?", abort=True, err=True)
    if name is None:
        (handle if what == "model" else getattr(handle, what)).delete()
    elif what == "dataset":
        handle.delete_dataset(name)
    else:
        handle.delete_version(int(name))
    return f"Deleted {thing}."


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
    """Run the whole job on two sample models, and serve the dashboard.

    The demo has a temporary database of its own, and leaves yours alone.
    """
    if files is not None:
        from calibrant.demo.files import write_files

        typer.echo(f"Wrote {', '.join(write_files(files))} to {files}.")
        return
    from calibrant.demo.run import run

    run(port, stay=stay)
