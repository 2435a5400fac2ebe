"""Results go to standard output; progress and remarks go to standard error."""

import sys
from typing import Any

import typer


def show(result: Any, as_json: bool) -> None:
    """A client's result as tables or JSON. A string says what was done, and is not a result."""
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
