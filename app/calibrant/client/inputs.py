"""Arrays, tensors, data frames and paths, as files that the server's readers take.

Nothing is interpreted here. Columns and labels are matched to classes by `formats`, once.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import orjson

from calibrant.errors import InputError
from calibrant.formats.headings import has_headings, is_frame, is_numbered, keyed
from calibrant.formats.names import listed
from calibrant.formats.source import Source

Data: TypeAlias = Any
"""A numpy array, a torch tensor, a list, a data frame, a mapping of arrays by name, or a path."""


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_json(value: Any) -> bytes:
    try:
        return orjson.dumps(plain(value))
    except orjson.JSONEncodeError as error:
        cause = f"A value cannot be sent ({error})."
        raise InputError("wrong_type", cause, "Pass a list, an array or a dict.") from None


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    for convert in ("tolist", "to_list", "to_pylist"):  # numpy, torch and pandas; Polars; Arrow.
        if hasattr(value, convert):
            value = getattr(value, convert)()
            break
    if isinstance(value, list | tuple | range | KeysView | ValuesView):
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

    from calibrant.formats.datasets.in_memory import as_array

    if hasattr(value, "state_dict"):
        value = value.state_dict()
    if stem.name == "labels" and is_frame(value):
        value = _only_column(value) if has_headings(value) else value.to_numpy()
    if isinstance(value, Mapping):
        np.savez(path := stem.with_suffix(".npz"), **_named_arrays(value))
    elif has_headings(value) and stem.name != "features":
        import pyarrow.feather

        path = stem.with_suffix(".arrow")
        pyarrow.feather.write_feather(as_arrow(value), path, compression="uncompressed")
    elif stem.name == "labels" and _may_be_mixed(value):
        (path := stem.with_suffix(".json")).write_bytes(as_json(value))
    else:
        np.save(path := stem.with_suffix(".npy"), as_array(value, stem.name))
    return path


def as_arrow(frame: Data) -> Any:
    import pyarrow

    try:
        return pyarrow.table(frame)
    except (ValueError, pyarrow.ArrowException) as error:
        cause = f"The table cannot be sent ({'; '.join(map(str, error.args))})."
        remedy = "Give each column its own name and one type, or leave it out."
        raise InputError("wrong_type", cause, remedy) from None


def _only_column(labels: Data) -> Data:
    """One-hot columns are refused: `get_dummies` sorts them, so they are not in class order."""
    table = as_arrow(labels.reset_index(drop=True) if hasattr(labels, "index") else labels)
    if table.num_columns != 1:
        cause = f"`labels` is a table with the columns {listed(table.column_names)}."
        remedy = "Pass one column of names or indices. For one-hot columns: labels.idxmax(axis=1)."
        raise InputError("wrong_shape", cause, remedy)
    return table.column(0).to_pylist()


def _named_arrays(given: Mapping[str, Data]) -> dict[str, Any]:
    """Without single values, such as a model's `loss` or a checkpoint's `epoch`."""
    from calibrant.formats.datasets.in_memory import as_array

    arrays = {}
    for name, value in given.items():
        if has_headings(value) and name != "features":
            cause = f"`{name}` is a table inside a mapping, where its columns lose their names."
            raise InputError("wrong_type", cause, f"Pass it on its own, as in {name}=table.")
        if not (isinstance(value, str | int | float | None) or getattr(value, "shape", None) == ()):
            arrays[str(name)] = as_array(value, name)
    return arrays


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
    if is_frame(value) and is_numbered(value.columns) and is_numbered(value.index):
        value = value.to_numpy()
    if is_frame(value) and hasattr(value, "to_csv"):
        # A pandas index may hold the class names, and CSV puts it where the readers look.
        value.to_csv(path := stem.with_suffix(".csv"), index=not is_numbered(value.index))
        return path
    if is_path(value) or is_frame(value):
        return _array_file(value, stem.with_name("file"))
    (path := stem.with_suffix(".json")).write_bytes(as_json(keyed(value)))
    return path
