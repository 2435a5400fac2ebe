"""Fit versions, on a server or from files, follow their jobs, and choose the live one."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calibrant.cli.options import (
    NOT_PROMOTED,
    Amounts,
    AsJson,
    DatasetName,
    Groups,
    Input,
    Labels,
    LabelsAre,
    Limit,
    Method,
    ModelName,
    OnlyModel,
    OutOfScope,
    Outputs,
    Prior,
    Promote,
    Reference,
    Segments,
    Task,
    Url,
    Version,
    Weights,
    connect,
    names_in,
    prior_of,
    remote,
    show,
)

if TYPE_CHECKING:
    from calibrant.client import Client

app = typer.Typer()

Tags = Annotated[list[str] | None, typer.Option(help="Tag it, as in run=42. Repeatable.")]
Description = Annotated[str | None, typer.Option(help="A note on the version.")]
JobId = Annotated[str, typer.Argument(help="The job's id.")]


def _share(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"{value:g} is not between 0 and 1. For 90%, write 0.9.")
    return value


def _local(help: str) -> Any:
    return typer.Option(help=f"With FILE: {help}")


@app.command(rich_help_panel="Fit")
def fit(
    model: Annotated[str, typer.Argument(help="A model's name, or a dataset's FILE.")],
    dataset: Annotated[str | None, typer.Argument(help="The model's labelled dataset.")] = None,
    method: Method = "auto",
    objective: Annotated[
        Literal["log_loss", "accuracy", "balanced_accuracy", "cost", "lca", "f1"] | None,
        typer.Option(help="What to optimise; by default the live version's, or the method's."),
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(help="Pin a parameter, as in gamma=0.5. Repeatable.")
    ] = None,
    prior: Prior = None,
    coverage: Annotated[
        float | None, typer.Option(callback=_share, help="Fit prediction sets, such as 0.9.")
    ] = None,
    coverage_by: Annotated[
        Literal["marginal", "class", "segment"] | None,
        typer.Option(help="Cover on average, in each class, or in each segment."),
    ] = None,
    target_accuracy: Annotated[
        float | None, typer.Option(callback=_share, help="Abstain, so the rest are this accurate.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="A recall, precision, rate or threshold, as in recall=0.8.")
    ] = None,
    target_class: Annotated[
        str | None, typer.Option(help="The class of --target or f1; by default the second of two.")
    ] = None,
    confidence: Annotated[
        float | None, typer.Option(callback=_share, help="How surely targets hold; by default 0.9.")
    ] = None,
    inherit: Annotated[
        bool, typer.Option(help="Take the options that are left out from the live version.")
    ] = True,
    tag: Tags = None,
    description: Description = None,
    promote: Promote = False,
    wait: Annotated[bool, typer.Option(help="Wait for the job; Ctrl-C then cancels it.")] = True,
    out: Annotated[Path | None, typer.Option(help="Save it, as .safetensors or .onnx.")] = None,
    classes: Annotated[Path | None, _local("a table of name,count in column order.")] = None,
    task: Task = None,
    hierarchy: Annotated[Path | None, _local("the classes' hierarchy.")] = None,
    costs: Annotated[Path | None, _local("what each mistake costs.")] = None,
    head: Annotated[Path | None, _local("the last layer's weight and bias.")] = None,
    labels: Labels = None,
    outputs: Outputs = None,
    weights: Weights = None,
    groups: Groups = None,
    amounts: Amounts = None,
    segments: Segments = None,
    out_of_scope: OutOfScope = None,
    input: Input = None,
    labels_are: LabelsAre = None,
    device: Annotated[str | None, _local("cpu, which is the default, auto or cuda:N.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Fit a version, on a server or from files.

    \b
    On a server: calibrant fit MODEL DATASET --promote
    Without one: calibrant fit FILE --classes classes.csv --out adjuster.safetensors
    """
    from calibrant.results.files import format_of

    aim = {name: _parsed(value) for name, value in _pairs("--target", [target] if target else [])}
    request: dict[str, Any] = {
        "method": method,
        "objective": objective,
        "params": {name: _parsed(value) for name, value in _pairs("--param", param)},
        "prior": prior_of(prior),
        "coverage": coverage,
        "coverage_by": coverage_by,
        "target_accuracy": target_accuracy,
        "target": aim | ({"class": target_class} if target_class else {}) or None,
        "confidence": confidence,
        "inherit": inherit,
        "tags": dict(_pairs("--tag", tag)),
        "description": description,
    }
    of_file: dict[str, Any] = {
        "classes": classes,
        "task": task,
        "hierarchy": hierarchy,
        "costs": costs,
        "head": head,
        "labels": labels,
        "outputs": names_in(outputs),
        "out_of_scope": out_of_scope,
        "weights": weights,
        "groups": groups,
        "amounts": amounts,
        "segments": names_in(segments),
        "input": input,
        "labels_are": labels_are,
        "device": device,
    }
    of_file = {name: value for name, value in of_file.items() if value is not None}
    if out is not None:
        format_of(out, "safetensors", "onnx")

    if dataset is None and Path(model).suffix and (classes or Path(model).is_file()):
        if promote or not wait:
            raise typer.BadParameter("--promote and --no-wait need a server's MODEL and DATASET.")
        _fit_here(Path(model), request | of_file, out, as_json)
        return
    if dataset is None or of_file:
        raise typer.BadParameter(
            "Give MODEL and DATASET, or else FILE and --classes. "
            "Options that describe files are only for the second form."
        )
    if out and not wait:
        raise typer.BadParameter("--out has to wait for the fit.")
    with connect(url) as client:
        handle = client.model(model)
        job = handle.submit(dataset, **request, promote=promote)
        if not wait:
            show(job, as_json)
            return
        fitted = handle.fitted(job)
        show(fitted, as_json)
        if out:
            show(f"Wrote {handle.export(out, fitted.version)}.", as_json)
    if promote and not fitted.promoted:
        raise typer.Exit(NOT_PROMOTED)


def _fit_here(file: Path, options: dict[str, Any], out: Path | None, as_json: bool) -> None:
    from calibrant import local
    from calibrant.results.display import progress_bar

    with progress_bar(options["method"]) as progress, warnings.catch_warnings(action="ignore"):
        version = local.fit(file, **options, progress=progress)  # Its table has the warnings.
    show(version.metadata if as_json else version, as_json)
    if out is not None:
        show(f"Wrote {version.save(out)}.", as_json)


def _pairs(option: str, given: list[str] | None) -> Iterator[tuple[str, str]]:
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"Write {pair!r} as NAME=VALUE.", param_hint=option)
        yield name, value


def _parsed(value: str) -> Any:
    """A number or a truth value, or else the text."""
    try:
        return json.loads(value.lower())
    except ValueError:
        return value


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
    """Fit a version for the class prior of an unlabelled dataset."""
    with connect(url) as client:
        handle = client.model(model)
        fitted = handle.adapt(
            dataset, version=version, reference=reference, method=method, promote=promote
        )
    show(fitted, as_json)
    if promote and not fitted.promoted:
        raise typer.Exit(NOT_PROMOTED)


@app.command(rich_help_panel="Fit")
@remote
def methods(client: "Client") -> object:
    """List the methods, and what each needs."""
    return client.methods()


@app.command(rich_help_panel="Fit")
@remote
def jobs(
    client: "Client",
    job: Annotated[str | None, typer.Argument(help="Show the job with this id.")] = None,
    model: OnlyModel = None,
    status: Annotated[str | None, typer.Option(help="Only those with this status.")] = None,
    limit: Limit = 20,
) -> object:
    """List the newest jobs, or show one."""
    return client.jobs(model, status, limit) if job is None else client.job(job)


@app.command(rich_help_panel="Fit")
@remote
def wait(
    client: "Client",
    job: JobId,
    timeout: Annotated[float | None, typer.Option(help="Give up after these seconds.")] = None,
) -> object:
    """Wait for a job, and fail unless it succeeds."""
    return client.job(job).wait(timeout)


@app.command(rich_help_panel="Fit")
@remote
def cancel(
    client: "Client",
    job: JobId,
    delete: Annotated[bool, typer.Option("--delete", help="Also delete its record.")] = False,
) -> object:
    """Cancel a job. One that has ended stays as it is."""
    ended = client.job(job).cancel()
    if delete:
        ended.delete()
    return ended


@app.command(rich_help_panel="Fit")
@remote
def versions(
    client: "Client",
    model: ModelName,
    version: Annotated[int | None, typer.Argument(help="Show this one.")] = None,
) -> object:
    """List a model's versions, or show one."""
    handle = client.model(model)
    return handle.versions() if version is None else handle.version(version)


@app.command(rich_help_panel="Fit")
@remote
def annotate(
    client: "Client",
    model: ModelName,
    version: Annotated[int, typer.Argument(help="The version's number.")],
    tag: Tags = None,
    untag: Annotated[list[str] | None, typer.Option(help="Remove this tag. Repeatable.")] = None,
    description: Description = None,
) -> object:
    """Change a version's tags or description."""
    tags = {**dict.fromkeys(untag or ()), **dict(_pairs("--tag", tag))}
    return client.model(model).annotate(version, tags=tags, description=description)


@app.command(rich_help_panel="Fit")
@remote
def promote(
    client: "Client",
    model: ModelName,
    version: Annotated[int, typer.Argument(help="0 is the raw model.")],
) -> object:
    """Make a version live, whatever its metrics."""
    return client.model(model).promote(version)


@app.command(rich_help_panel="Fit")
@remote
def rollback(client: "Client", model: ModelName) -> object:
    """Go back to the version that was live before."""
    return client.model(model).rollback()


@app.command(rich_help_panel="Operate")
@remote
def workers(client: "Client") -> object:
    """List the workers that are alive."""
    return client.workers()


@app.command(rich_help_panel="Operate")
@remote
def audit(client: "Client", model: OnlyModel = None, limit: Limit = 50) -> object:
    """Show who changed what, the newest first."""
    return client.audit(model, limit)
