"""What Python callers pass (arrays, tensors, data frames and paths), and the files they ask for.

Nothing is interpreted here: the readers match columns and labels to classes. The client imports
this module, so numpy and the other libraries are imported only by the functions that need them.
"""

import os
import reprlib
import sys
import tempfile
from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from calibrant.errors import InputError
from calibrant.formats.source import Source

if TYPE_CHECKING:
    from calibrant.core.arrays import Vector
    from calibrant.core.outputs import Kind

Data: TypeAlias = Any
"""A numpy array, a torch tensor, a list, a data frame, a mapping of arrays by name, or a path."""


class DatasetOptions(TypedDict, total=False):
    """A dataset's outputs and row columns, and how to read them."""

    logits: Data
    probabilities: Data
    features: Data
    weights: Data
    groups: Data
    amounts: Data
    segments: Data
    input: "Kind | None"
    labels_are: Literal["names", "indices"] | None


class FitOptions(TypedDict, total=False):
    """The fields of a fit request, besides its method."""

    objective: str | None
    params: Mapping[str, Any] | None
    prior: Data
    coverage: float | None
    coverage_by: str | None
    target_accuracy: float | None
    target: Mapping[str, Any] | None
    confidence: float | None
    inherit: bool
    tags: Mapping[str, str] | None
    description: str | None


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_frame(value: object) -> bool:
    """A table of pandas, Polars or Arrow."""
    return hasattr(value, "columns")


def has_headings(value: Any) -> bool:
    """A table whose columns have names. One whose columns pandas numbered is only an array."""
    return is_frame(value) and not is_numbered(value.columns)


def column_names(frame: Data) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def is_numbered(index: Any) -> bool:
    """Whether pandas made up these rows' or columns' names, so they say nothing of the classes."""
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def keyed(value: Any) -> Any:
    """A pandas series by its index: `value_counts()` is not in class order."""
    is_series = hasattr(value, "to_dict") and getattr(value, "ndim", None) == 1
    if is_series and not is_numbered(value.index):
        return {str(name): entry for name, entry in value.to_dict().items()}
    return value


def as_json(value: Any) -> bytes:
    import orjson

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


def as_array(value: Any, name: str) -> "Vector":
    """An array, a tensor on any device, a series or nested lists, as a numpy array."""
    import numpy as np

    value = list(map(_from_torch, value)) if isinstance(value, list | tuple) else _from_torch(value)
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError:
        cause = f"The rows of `{name}` differ in length."
        raise InputError("wrong_width", cause, "Give every row the same length.") from None
    if array.dtype == object or not array.ndim:
        cause = f"`{name}` is a {type(value).__name__} that does not hold an array of numbers."
        raise InputError("wrong_type", cause, "Pass an array, a tensor or a list of rows.")
    return array


def _from_torch(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    # numpy has no bfloat16 or float8; float32 holds each of their values exactly.
    is_native = not value.is_floating_point() or value.dtype in (torch.half, torch.double)
    return (value if is_native else value.float()).to_dense().numpy(force=True)


def as_outputs(value: Any, kind: "Kind", classes: Sequence[str]) -> "Vector":
    """The columns of a pandas, Polars or Arrow table are matched to classes, as a file's are."""
    if kind == "features" or not has_headings(value):
        return as_array(value, kind)
    import numpy as np

    from calibrant.formats.datasets.layout import Layouts
    from calibrant.formats.names import role_of

    keys = column_names(value)
    named = (n for n, key in enumerate(keys) if role_of(str(key)) == kind)
    lists = {n for n in named if as_array(value[keys[n]], kind).ndim > 1}
    found = Layouts(classes, kind).find(list(map(str, keys)), lists).outputs
    if kind not in found:
        cause = f"The table was given as `{kind}`, but it holds {' and '.join(found)}."
        raise InputError("missing_outputs", cause, "Pass it under that name.")
    return np.column_stack([as_array(value[keys[n]], kind) for n in found[kind]])


def as_labels(labels: Data) -> "Vector | list[Any]":
    """An array, or a list where names may stand beside None or indices, which numpy would spoil."""
    import numpy as np

    if is_frame(labels):
        labels = _only_column(labels) if has_headings(labels) else labels.to_numpy()
    labels = _from_torch(labels)
    if not isinstance(labels, list | tuple) and np.asarray(labels).dtype.kind not in "OT":
        return as_array(labels, "labels")
    if not isinstance(values := plain(labels), list):
        cause = f"`labels` is a {type(labels).__name__}, which cannot be sent or read."
        raise InputError("wrong_type", cause, "Pass a list, an array, a series or a tensor.")
    return values


def _only_column(labels: Data) -> Data:
    """One-hot columns are refused: `get_dummies` sorts them, so they are not in class order."""
    if len(keys := column_names(labels)) != 1:
        cause = f"`labels` is a table with the columns {reprlib.repr(keys)}."
        remedy = "Pass one column of names or indices. For one-hot columns: labels.idxmax(axis=1)."
        raise InputError("wrong_shape", cause, remedy)
    return labels[keys[0]]


def row_columns(**given: Data) -> dict[str, Any]:
    """Those of `weights`, `groups`, `amounts` and `segments` that are given, as arrays or lists."""
    columns = {name: value for name, value in given.items() if value is not None}
    if is_frame(segments := columns.pop("segments", {})):
        segments = {name: segments[name] for name in column_names(segments)}
    if not isinstance(segments, Mapping):
        cause = f"`segments` is a {type(segments).__name__}."
        remedy = 'Pass a data frame, or columns by name, as in {"country": countries}.'
        raise InputError("wrong_type", cause, remedy)
    found: dict[str, Any] = {name: _column(value) for name, value in columns.items()}
    if segments:
        found["segments"] = {str(name): _column(value) for name, value in segments.items()}
    return found


def _column(values: Data) -> Data:
    """pandas' NA becomes None, which every reader takes for a missing value."""
    values = _from_torch(values)
    if hasattr(values, "isna") and values.isna().any(axis=None):
        return values.to_numpy(object, na_value=None)
    return values


def given_twice(kind: str) -> InputError:
    cause = f"There are {kind} both as the first argument and by name."
    return InputError("conflicting_outputs", cause, "Pass them once.")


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

    if hasattr(value, "state_dict"):
        value = value.state_dict()
    if stem.name == "labels":
        value = as_labels(value)
    if isinstance(value, Mapping):
        np.savez(path := stem.with_suffix(".npz"), **_named_arrays(value))
    elif has_headings(value) and stem.name != "features":
        import pyarrow.feather

        path = stem.with_suffix(".arrow")
        pyarrow.feather.write_feather(as_arrow(value), path, compression="uncompressed")
    elif stem.name == "labels" and isinstance(value, list):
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


def _named_arrays(given: Mapping[str, Data]) -> dict[str, Any]:
    """Without single values, such as a model's `loss` or a checkpoint's `epoch`."""
    arrays = {}
    for name, value in given.items():
        if has_headings(value) and name != "features":
            cause = f"`{name}` is a table inside a mapping, where its columns lose their names."
            raise InputError("wrong_type", cause, f"Pass it on its own, as in {name}=table.")
        if not (isinstance(value, str | int | float | None) or getattr(value, "shape", None) == ()):
            arrays[str(name)] = as_array(value, name)
    return arrays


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


@contextmanager
def replacing(target: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write, which takes the place of `target` only if the block ends well."""
    path = writable(target)
    with tempfile.TemporaryDirectory(prefix=".calibrant-", dir=path.parent) as folder:
        yield (partial := Path(folder, path.name))
        partial.replace(path)
