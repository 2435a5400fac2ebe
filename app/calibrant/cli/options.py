"""What the commands share: options, the connection to a server, output and exit statuses."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calibrant import errors

if TYPE_CHECKING:
    from calibrant.client import Client

# Exit statuses. 2, for a wrong command line, is typer's own.
FAILED = 1
NOT_PROMOTED = 8

_BY_ERROR: dict[type[errors.CalibrantError], int] = {
    errors.InputError: 3,
    errors.NotFoundError: 4,
    errors.ConflictError: 5,
    errors.AuthenticationError: 6,
    errors.ForbiddenError: 6,
    errors.OverloadedError: 7,
    errors.UnavailableError: 7,
}


def exit_code(error: Exception) -> int:
    return next((code for kind, code in _BY_ERROR.items() if isinstance(error, kind)), FAILED)


def connect(url: str | None, **options: Any) -> "Client":
    from calibrant.client import Client

    return Client(url, **options)


def _model_names(ctx: typer.Context, incomplete: str) -> list[str]:
    try:
        models = connect(ctx.params.get("url"), timeout=1, retries=0).models()
    except errors.CalibrantError:
        return []
    return [model.name for model in models if model.name.startswith(incomplete)]


Url = Annotated[
    str | None,
    typer.Option(help="The server; by default CALIBRANT_URL, or else port 8000 here."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
ModelName = Annotated[str, typer.Argument(help="The model's name.", autocompletion=_model_names)]
DatasetName = Annotated[str, typer.Argument(help="The dataset's name.")]
Version = Annotated[int | None, typer.Option(help="By default the live one; 0 is the raw model.")]
Reference = Annotated[
    str | None, typer.Option(help="A labelled dataset; by default the version's own.")
]
Promote = Annotated[bool, typer.Option("--promote", help="Make it live, if it passes the guard.")]
Prior = Annotated[
    str | None,
    typer.Option(help="The class prior: balanced, or a share for each class, with commas."),
]
Method = Annotated[str, typer.Option(help="One of `calibrant methods`.")]
LabelsAre = Annotated[
    Literal["names", "indices", "signs"] | None,
    typer.Option(help="How to read labels that are numbers; signs are -1 and +1."),
]
Input = Annotated[
    Literal["logits", "probabilities", "features"] | None,
    typer.Option(help="What the file holds, if it does not say."),
]
Task = Annotated[
    Literal["multiclass", "multilabel"] | None,
    typer.Option(help="Whether a row has one class, which is the default, or any number."),
]
Labels = Annotated[str | None, typer.Option(help="The labels' column, or a file of them.")]
Outputs = Annotated[str | None, typer.Option(help="The outputs' columns, with commas.")]
Weights = Annotated[str | None, typer.Option(help="The column of sample weights, or a file.")]
Groups = Annotated[str | None, typer.Option(help="The column of groups, or a file.")]
Amounts = Annotated[str | None, typer.Option(help="The column of amounts at stake, or a file.")]
Segments = Annotated[str | None, typer.Option(help="Columns to calibrate by, with commas.")]
OutOfScope = Annotated[str | None, typer.Option(help="The label of rows that are of no class.")]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]
OnlyModel = Annotated[str | None, typer.Option(help="Only this model's.")]


def names_in(text: str | None) -> list[str] | None:
    return None if text is None else text.split(",")


def prior_of(text: str | None) -> str | list[float] | None:
    if text is None or text in ("balanced", "validation"):
        return text
    try:
        return [float(share) for share in text.split(",")]
    except ValueError:
        remedy = "Give balanced, or a share for each class, as in 0.7,0.2,0.1."
        raise typer.BadParameter(remedy, param_hint="--prior") from None


def remote(command: Callable[..., Any]) -> Callable[..., None]:
    """Pass a `Client` as the first argument and show what comes back. Adds --url and --json."""

    @functools.wraps(command)
    def run(url: str | None, as_json: bool, **arguments: Any) -> None:
        with connect(url) as client:
            show(command(client, **arguments), as_json)

    _, *own = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, default, kind in (("url", None, Url), ("as_json", False, AsJson))
    ]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    return run


def show(result: Any, as_json: bool) -> None:
    """Print a result as tables or JSON. A string is a remark, and goes to standard error."""
    if isinstance(result, str):
        typer.echo(result, err=True)
    elif as_json:
        import orjson

        fields = result.to_dict() if hasattr(result, "to_dict") else result
        typer.echo(orjson.dumps(fields, default=dict, option=orjson.OPT_SERIALIZE_NUMPY))
    elif sys.stdout.isatty():
        from rich.console import Console

        Console().print(result)
    else:
        typer.echo(str(result))


def read_rows(
    path: Path, texts: tuple[str, ...], numbers: tuple[str, ...] = ()
) -> list[dict[str, Any]]:
    """A small table's rows. It must have every column in `texts`; empty `numbers` are NaN."""
    from calibrant.formats.source import Source
    from calibrant.formats.tables.table import read_table

    table = read_table(Source.of(path), (*texts, *numbers))
    places = {name: table.require(name) for name in texts}
    rows: list[dict[str, Any]] = [
        {name: cells[place] for name, place in places.items()} for cells in table.rows
    ]
    for name in numbers:
        if (place := table.column(name)) is not None:
            for row, number in zip(rows, table.numbers([place])[:, 0].tolist(), strict=True):
                row[name] = number
    return rows
