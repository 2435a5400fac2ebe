"""What Python callers pass (arrays, tensors, data frames and paths), as readers take it.

Nothing is interpreted here: the readers match columns and labels to classes. The client imports
this module, so numpy and the other libraries are imported only by the functions that need them.
"""

import os
import reprlib
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Set, ValuesView
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict

from calibrant.errors import InputError
from calibrant.formats.source import TEXT, Source

if TYPE_CHECKING:
    from calibrant.core.arrays import Vector
    from calibrant.core.outputs import Kind

Data: TypeAlias = Any
"""A numpy array, a torch tensor, a list, a data frame, a mapping of arrays by name, or a path."""


class DatasetOptions(TypedDict, total=False):
    """A dataset's outputs and row columns, and how to read them.

    Beside a whole table, `outputs` and the row columns are the names of its columns.
    """

    logits: Data
    probabilities: Data
    features: Data
    outputs: Data
    weights: Data
    groups: Data
    amounts: Data
    segments: Data
    input: "Kind | None"
    labels_are: Literal["names", "indices", "signs"] | None
    out_of_scope: str | int | None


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


UNNAMED = "outputs"
"""The name of outputs whose kind is that of the version, which a client need not look up."""

_KINDS = ("logits", "probabilities", "features")
_FILE_FORMATS = (*TEXT, "npy", "npz", "safetensors", "parquet", "arrow", "pt", "pkl")
_SCALARS = {str, int, float, bool, type(None)}


@dataclass(frozen=True, slots=True)
class DatasetArguments:
    """A Python caller's dataset, sorted as an upload is into parts and query parameters."""

    parts: dict[str, Data]
    """A whole dataset as `file`, outputs by kind, `labels`, and row columns as in an npz."""
    query: dict[str, Any]

    @classmethod
    def of(cls, data: Data, options: Mapping[str, Data], unnamed: str = "logits") -> Self:
        """`options` are `labels` and `DatasetOptions`. A bare array is of the kind `unnamed`."""
        refuse_unknown(options, {"labels", *DatasetOptions.__annotations__})
        parts = {name: value for name, value in options.items() if value is not None}
        read_as: tuple[str, ...] = ("input", "labels_are", "out_of_scope")
        query = {name: parts.pop(name) for name in read_as if name in parts}
        check_choice("input", query.get("input"), _KINDS)
        check_choice("labels_are", query.get("labels_are"), ("names", "indices", "signs"))
        if data is None and "outputs" in parts and not _are_names(parts["outputs"]):
            data = parts.pop("outputs")
        if is_whole(data):
            parts["file"] = data
            for name in ("labels", "weights", "groups", "amounts"):
                if isinstance(value := parts.get(name), str) and not _names_a_file(value):
                    query[name] = parts.pop(name)
            for name in ("outputs", "segments"):
                if _are_names(parts.get(name)):
                    names = parts.pop(name)
                    query[name] = (names,) if isinstance(names, str) else tuple(names)
        if "outputs" in parts:
            cause = "`outputs` must be the names of columns of the first argument."
            raise InputError("wrong_type", cause, "Pass a table or a file there, or leave it out.")
        if data is not None and "file" not in parts:
            if (kind := query.get("input", unnamed)) in parts:
                cause = f"There are {kind} both as the first argument and by name."
                raise InputError("conflicting_outputs", cause, "Pass them once.")
            parts[kind] = data
        if "segments" in parts:
            parts |= {f"segment_{k}": v for k, v in segment_columns(parts.pop("segments")).items()}
        if parts.keys().isdisjoint(("file", UNNAMED, *_KINDS)):
            remedy = "Pass a file, or `logits`, `probabilities` or `features`."
            raise InputError("missing_outputs", "There are no outputs.", remedy)
        return cls(parts, query)

    @classmethod
    def to_predict(cls, outputs: Data, options: Mapping[str, Data], unnamed: str) -> Self:
        """A lone table or file is whole under any name, since it may hold the row columns."""
        given = {name: value for name, value in options.items() if value is not None}
        if not given and hasattr(outputs, "strides"):  # A lone array needs no sorting.
            return cls({unnamed: outputs}, {})
        named = [kind for kind in _KINDS if kind in given]
        if (
            outputs is None
            and named in (["logits"], ["probabilities"])
            and is_whole(given[named[0]])
        ):
            outputs, given["input"] = given.pop(named[0]), named[0]
        return cls.of(outputs, given, unnamed)


def refuse_unknown(options: Iterable[str], known: Collection[str]) -> None:
    """As Python does for a function that names all its arguments."""
    if unknown := [name for name in options if name not in known]:
        hint = "".join(f" Did you mean {x!r}?" for x in get_close_matches(unknown[0], known, n=1))
        raise TypeError(f"There is no argument {unknown[0]!r}.{hint}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` that is neither None nor one of the `choices`."""
    if value is not None and value not in choices:
        cause = f"`{name}` is {reprlib.repr(value)}."
        raise InputError("invalid_request", cause, f"Choose from {', '.join(choices)}.")


def _names_a_file(text: str) -> bool:
    return Source(Path(text), text).format in _FILE_FORMATS


def _are_names(value: Data) -> bool:
    is_list = isinstance(value, list | tuple) or type(value).__name__ == "Index"
    return isinstance(value, str) or (is_list and all(isinstance(name, str) for name in value))


def is_whole(value: Data) -> bool:
    """Whether this can name its own contents: a file, a table with headings, or a mapping."""
    return is_path(value) or has_headings(value) or isinstance(value, Mapping)


def lists_labels(rows: Data) -> bool:
    """Whether each row is a mapping from label to score, such as a language model's top tokens."""
    return isinstance(rows, list | tuple) and len(rows) > 0 and isinstance(rows[0], Mapping)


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
    """`value` as the dicts, lists and scalars that JSON has."""
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    for convert in ("tolist", "to_list", "to_pylist"):  # numpy, torch and pandas; Polars; Arrow.
        if hasattr(value, convert):
            value = getattr(value, convert)()
            break
    if isinstance(value, list | tuple | range | Set | ValuesView):
        return list(value if set(map(type, value)) <= _SCALARS else map(plain, value))
    pandas = sys.modules.get("pandas")
    return None if pandas is not None and value is pandas.NA else value


def as_array(value: Any, name: str) -> "Vector":
    """An array, a tensor on any device, a series or nested lists, as a numpy array."""
    import numpy as np

    if isinstance(value, list | tuple) and "torch" in sys.modules:
        value = list(map(_dense, value))
    value = _dense(value)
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


def _dense(value: Any) -> Any:
    """A torch tensor or a SciPy sparse matrix as an array, and anything else as it is."""
    if hasattr(value, "toarray"):
        return value.toarray()
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    # numpy has no bfloat16 or float8; float32 holds each of their values exactly.
    is_native = not value.is_floating_point() or value.dtype in (torch.half, torch.double)
    return (value if is_native else value.float()).to_dense().numpy(force=True)


def as_column(values: Data, name: str) -> "Vector | list[Any]":
    """Labels or a row column: an array, or a list if numpy would spoil a mix of types."""
    import numpy as np

    from calibrant.core.outputs import Categorical

    if isinstance(values, Categorical):
        return np.array([*values.values, ""])[values.codes]
    if is_frame(values):
        values = _from_columns(values, name) if has_headings(values) else values.to_numpy()
    values = _dense(values)
    if not isinstance(values, list | tuple) and np.asarray(values).dtype.kind not in "OT":
        return as_array(values, name)
    if not isinstance(listed := plain(values), list):
        cause = f"`{name}` is a {type(values).__name__}, which cannot be sent or read."
        raise InputError("wrong_type", cause, "Pass a list, an array, a series or a tensor.")
    return listed


def _from_columns(table: Data, name: str) -> Data:
    """A table's only column. Columns of flags need not be in class order, so they give names."""
    import numpy as np

    if len(keys := column_names(table)) == 1:
        return table[keys[0]]
    flags = np.column_stack([np.asarray(table[key]) for key in keys])
    if name != "labels" or flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        cause = f"`{name}` is a table with the columns {reprlib.repr(keys)}."
        remedy = "Pass one column, or for labels a column of 0 and 1 for each class."
        raise InputError("wrong_shape", cause, remedy)
    names = np.array(list(map(str, keys)), object)
    return [names[row].tolist() for row in flags.astype(bool)]


def segment_columns(segments: Data) -> dict[str, Data]:
    """A data frame or a mapping of columns, as columns by name."""
    if is_frame(segments):
        return {str(name): segments[name] for name in column_names(segments)}
    if isinstance(name := getattr(segments, "name", None), str):  # A series.
        return {name: segments}
    if not isinstance(segments, Mapping):
        cause = f"`segments` is a {type(segments).__name__}."
        remedy = 'Pass a data frame, or columns by name, as in {"country": countries}.'
        raise InputError("wrong_type", cause, remedy)
    return {str(name): column for name, column in segments.items()}


@contextmanager
def staged_arrays(parts: Mapping[str, Data]) -> Iterator[dict[str, Path]]:
    """A file for each part. Those that had to be written are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="calibrant-") as folder:
        yield {
            name: _array_file(value, name, Path(folder, _stem(name, number)))
            for number, (name, value) in enumerate(parts.items())
        }


def _stem(part: str, number: int) -> str:
    """A segment's name is the user's own text, so it is never part of a path."""
    return f"segment-{number}" if part.startswith("segment_") else part


def _array_file(value: Data, part: str, stem: Path) -> Path:
    if is_path(value):
        source = Source.of(value)
        if source.format != "pt":
            return source.path
        value = _read_torch_file(source)
    import numpy as np

    if hasattr(value, "state_dict"):
        value = value.state_dict()
    is_column = part not in ("file", *_KINDS)
    if is_column:
        value = as_column(value, part)
    if isinstance(value, Mapping):
        np.savez(path := stem.with_suffix(".npz"), **named_arrays(value))
    elif has_headings(value) and part != "features":
        import pyarrow.feather

        path = stem.with_suffix(".arrow")
        pyarrow.feather.write_feather(as_arrow(value), path, compression="uncompressed")
    elif lists_labels(value):
        (path := stem.with_suffix(".json")).write_bytes(as_json({part: value}))
    elif is_column and isinstance(value, list):
        (path := stem.with_suffix(".json")).write_bytes(as_json(value))
    else:
        np.save(path := stem.with_suffix(".npy"), as_array(value, part))
    return path


def as_arrow(frame: Data) -> Any:
    import pyarrow

    try:
        return pyarrow.table(frame)
    except (ValueError, pyarrow.ArrowException) as error:
        cause = f"The table cannot be sent ({'; '.join(map(str, error.args))})."
        remedy = "Give each column its own name and one type, or leave it out."
        raise InputError("wrong_type", cause, remedy) from None


def named_arrays(given: Mapping[str, Data]) -> dict[str, Any]:
    """A mapping as an npz holds it: without single values, such as a `loss` or an `epoch`."""
    arrays: dict[str, Any] = {}
    for name, value in given.items():
        if name == "segments":
            arrays |= {f"segment_{k}": as_array(v, k) for k, v in segment_columns(value).items()}
        elif has_headings(value) and name != "features":
            cause = f"`{name}` is a table inside a mapping, where its columns lose their names."
            raise InputError("wrong_type", cause, f"Pass it on its own, as in {name}=table.")
        elif not (
            isinstance(value, str | int | float | None) or getattr(value, "shape", None) == ()
        ):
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
        return _array_file(value, "file", stem)
    (path := stem.with_suffix(".json")).write_bytes(as_json(keyed(value)))
    return path
