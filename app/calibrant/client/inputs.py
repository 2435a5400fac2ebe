"""Arrays, tensors, data frames and paths, as files that the server's readers take.

Nothing is interpreted here. Columns and labels are matched to classes by `formats`, once.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import orjson

from calibrant.errors import InputError
from calibrant.formats.source import Source

Data: TypeAlias = Any
"""A numpy array, a torch tensor, a list, a data frame, a mapping of arrays by name, or a path."""


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_frame(value: object) -> bool:
    """A table of pandas, Polars or Arrow."""
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def as_json(value: Any) -> bytes:
    return orjson.dumps(plain(value))


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    for convert in ("tolist", "to_list", "to_pylist"):  # numpy, torch and pandas; Polars; Arrow.
        if hasattr(value, convert):
            value = getattr(value, convert)()
            break
    if isinstance(value, list | tuple | range):
        return [plain(entry) for entry in value]
    pandas = sys.modules.get("pandas")
    return None if pandas is not None and value is pandas.NA else value


@contextmanager
def staged_arrays(parts: Mapping[str, Data]) -> Iterator[dict[str, Path]]:
    """A file for each part that is not None. Those that had to be written are removed after."""
    with tempfile.TemporaryDirectory(prefix="calibrant-") as folder:
        given = {name: value for name, value in parts.items() if value is not None}
        if not given:
            raise nothing_given()
        yield {name: _array_file(value, Path(folder, name)) for name, value in given.items()}


def nothing_given() -> InputError:
    remedy = "Pass a file, or `logits`, `probabilities` or `features`."
    return InputError("missing_outputs", "There is nothing to send.", remedy)


def _array_file(value: Data, stem: Path) -> Path:
    if is_path(value):
        source = Source.of(value)
        if source.format != "pt":
            return source.path
        value = _read_torch_file(source)
    import numpy as np

    from calibrant.formats.in_memory import as_array

    if hasattr(value, "state_dict"):
        value = value.state_dict()
    if isinstance(value, Mapping):
        arrays: dict[str, Any] = {str(name): as_array(v, name) for name, v in value.items()}
        np.savez(path := stem.with_suffix(".npz"), **arrays)
    elif is_frame(value) and stem.name in ("file", "logits", "probabilities"):
        import pyarrow.feather

        path = stem.with_suffix(".arrow")
        pyarrow.feather.write_feather(pyarrow.table(value), path, compression="uncompressed")
    elif stem.name == "labels" and _may_be_mixed(value):
        (path := stem.with_suffix(".json")).write_bytes(as_json(value))
    else:
        np.save(path := stem.with_suffix(".npy"), as_array(value, stem.name))
    return path


def _may_be_mixed(labels: Data) -> bool:
    """Names beside None or indices, which numpy would turn into text or pickle."""
    import numpy as np

    if hasattr(labels, "requires_grad"):  # A tensor, which numpy may be unable to look at.
        return False
    return isinstance(labels, list | tuple) or np.asarray(labels).dtype.kind in "OT"


def _read_torch_file(source: Source) -> Data:
    import torch

    try:
        found = torch.load(source.path, map_location="cpu", weights_only=True)
    except Exception:  # Damaged bytes can raise almost anything.
        found = None
    if isinstance(found, Mapping):
        found = {name: v for name, v in found.items() if isinstance(v, torch.Tensor | list)} or None
    if not isinstance(found, torch.Tensor | dict):
        raise InputError(
            code="pickle",
            cause=f"{source.name} is not a tensor or a dict of tensors, and nothing else is "
            "loaded from such a file, because it can run code.",
            remedy="Save it again: torch.save({'logits': z, 'labels': y}, path).",
        )
    return found


@contextmanager
def staged_table(value: Data, name: str) -> Iterator[dict[str, Path]]:
    """Classes, counts, a hierarchy or costs: a path, a data frame, or anything like JSON."""
    with tempfile.TemporaryDirectory(prefix="calibrant-") as folder:
        yield {"file": _table_file(value, Path(folder, name))}


def _table_file(value: Data, stem: Path) -> Path:
    if is_frame(value) and hasattr(value, "to_csv"):
        # A pandas index may hold the class names, and CSV puts it where the readers look.
        value.to_csv(path := stem.with_suffix(".csv"), index=not _is_numbered(value))
        return path
    if is_path(value) or is_frame(value):
        return _array_file(value, stem.with_name("file"))
    (path := stem.with_suffix(".json")).write_bytes(as_json(keyed(value)))
    return path


def keyed(value: Data) -> Data:
    """A pandas series by its index: `value_counts()` is not in class order."""
    return value.to_dict() if hasattr(value, "to_dict") and not _is_numbered(value) else value


def _is_numbered(value: Data) -> bool:
    """Whether pandas made up the index, so that it says nothing of the classes."""
    return bool(type(value.index).__name__ == "RangeIndex" and list(value.index[:2]) == [0, 1])
