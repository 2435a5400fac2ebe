"""Write a result to a file, without harming the one that was there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibrant.errors import InputError


def writable(target: str | os.PathLike[str]) -> Path:
    """Check it before the work that it would hold is done."""
    path = Path(target)
    if not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_file()):
        cause = f"Cannot write a file at {path}."
        raise InputError("bad_path", cause, "Name a file in a folder that exists and is writable.")
    return path


def format_of(target: str | os.PathLike[str], *formats: str) -> str:
    """The one of `formats` that the extension of a `writable` file names."""
    path = writable(target)
    if (extension := path.suffix.lower().removeprefix(".")) not in formats:
        cause = f"The extension of {path.name} does not name a format that is written here."
        raise InputError("unsupported_format", cause, f"Use .{', .'.join(formats)}.")
    return extension


def export_format(target: str | os.PathLike[str], asked: str | None) -> str:
    """The format that was `asked` for, or else the one that the extension names."""
    if asked is None:
        return format_of(target, "safetensors", "onnx")
    if asked not in ("safetensors", "onnx", "triton"):
        cause = f"There is no export format {asked!r}."
        raise InputError("unsupported_format", cause, "Use safetensors, onnx or triton.")
    return asked


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write, which takes the place of `target` only if the block ends well."""
    path = writable(target)
    with tempfile.TemporaryDirectory(prefix=".calibrant-", dir=path.parent) as folder:
        yield (partial := Path(folder, path.name))
        partial.replace(path)
