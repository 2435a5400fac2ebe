"""Arguments that several commands share, and the wrapper of those that call a server."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from calibrant.cli.output import show
from calibrant.errors import CalibrantError

if TYPE_CHECKING:
    from calibrant.client import Client


def connect(url: str | None, **options: Any) -> "Client":
    from calibrant.client import Client

    return Client(url, **options)


def _model_names(ctx: typer.Context, incomplete: str) -> list[str]:
    try:
        models = connect(ctx.params.get("url"), timeout=1, retries=0).models()
    except CalibrantError:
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
Promote = Annotated[bool, typer.Option("--promote", help="Make it live, if it is no worse.")]
Prior = Annotated[
    str | None,
    typer.Option(help="The class mix to expect: balanced, or a share a class, with commas."),
]
Method = Annotated[str, typer.Option(help="One of `calibrant methods`.")]
LabelsAre = Annotated[
    Literal["names", "indices"] | None, typer.Option(help="How to read labels that are numbers.")
]
Input = Annotated[
    Literal["logits", "probabilities", "features"] | None,
    typer.Option(help="What the file holds, if it does not say; by default logits."),
]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]
OnlyModel = Annotated[str | None, typer.Option(help="Only this model's.")]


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
