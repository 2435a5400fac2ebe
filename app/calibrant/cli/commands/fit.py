"""Fit a version on a server, or here from files."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from calibrant.cli.exits import NOT_PROMOTED
from calibrant.cli.options import (
    AsJson,
    Input,
    LabelsAre,
    Method,
    Prior,
    Promote,
    Url,
    connect,
    prior_of,
)
from calibrant.cli.output import show

app = typer.Typer()


def _share(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"{value:g} is not between 0 and 1. For 90%, write 0.9.")
    return value


def _local_file(help: str) -> Any:
    return typer.Option(help=f"With FILE: {help}")


@app.command(rich_help_panel="Fit")
def fit(
    model: Annotated[str, typer.Argument(help="A model's name, or a dataset's FILE.")],
    dataset: Annotated[str | None, typer.Argument(help="The model's labelled dataset.")] = None,
    method: Method = "auto",
    objective: Annotated[
        Literal["log_loss", "accuracy", "balanced_accuracy", "cost", "lca"] | None,
        typer.Option(help="What to optimise; by default what the method is for."),
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(help="Pin a parameter, as in gamma=0.5. Repeatable.")
    ] = None,
    prior: Prior = None,
    coverage: Annotated[
        float | None, typer.Option(callback=_share, help="Fit prediction sets, such as 0.9.")
    ] = None,
    coverage_by: Annotated[
        Literal["marginal", "class"], typer.Option(help="Cover on average, or each class.")
    ] = "marginal",
    target_accuracy: Annotated[
        float | None, typer.Option(callback=_share, help="Flag rows, so the rest are this good.")
    ] = None,
    promote: Promote = False,
    wait: Annotated[bool, typer.Option(help="Wait for the job; Ctrl-C then cancels it.")] = True,
    out: Annotated[Path | None, typer.Option(help="Save it, as .safetensors or .onnx.")] = None,
    classes: Annotated[Path | None, _local_file("a table of name,count in column order.")] = None,
    hierarchy: Annotated[Path | None, _local_file("the classes' hierarchy.")] = None,
    costs: Annotated[Path | None, _local_file("what each mistake costs.")] = None,
    head: Annotated[Path | None, _local_file("the last layer's weight and bias.")] = None,
    labels: Annotated[Path | None, _local_file("labels in a file of their own.")] = None,
    input: Input = None,
    labels_are: LabelsAre = None,
    device: Annotated[str | None, _local_file("auto, cpu or cuda:N.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Fit a version, on a server or from files.

    \b
    On a server: calibrant fit MODEL DATASET --promote
    Without one: calibrant fit FILE --classes classes.csv --out adjuster.safetensors
    """
    from calibrant.formats.python_values import format_of

    request: dict[str, Any] = {
        "method": method,
        "objective": objective,
        "params": dict(map(_pinned, param or ())),
        "prior": prior_of(prior),
        "coverage": coverage,
        "coverage_by": coverage_by,
        "target_accuracy": target_accuracy,
    }
    if out is not None:
        format_of(out, "safetensors", "onnx")

    if classes is not None and dataset is None:
        if promote or not wait:
            raise typer.BadParameter("--promote and --no-wait need a server's MODEL and DATASET.")
        from calibrant.cli import serverless

        spec = serverless.read_spec(classes, hierarchy, costs, head)
        data = serverless.read_labelled(Path(model), spec, labels, input, labels_are)
        show(serverless.fit(data, Path(model).name, spec, request, device or "auto", out), as_json)
        return

    if dataset is None or any((classes, hierarchy, costs, head, labels, input, labels_are, device)):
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


def _pinned(param: str) -> tuple[str, Any]:
    name, equals, value = param.partition("=")
    if not equals:
        raise typer.BadParameter(f"Write {param!r} as NAME=VALUE.", param_hint="--param")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value
