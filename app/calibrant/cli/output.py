"""Results go to standard output; progress and remarks go to standard error."""

import sys
from typing import Any

import typer


def show(result: Any, as_json: bool) -> None:
    """A client's result as tables or JSON. A string says what was done, and is not a result."""
    if isinstance(result, str):
        typer.echo(result, err=True)
    elif as_json:
        from calibrant.client.inputs import as_json as dumps

        typer.echo(dumps(result.to_dict() if hasattr(result, "to_dict") else result))
    elif sys.stdout.isatty():
        from rich.console import Console

        Console().print(result)
    else:
        typer.echo(str(result))
