"""A model, a dataset and a prediction's input from Python values, through an upload's readers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.data.checks import flattened, for_each_token
from calibrant.core.data.columns import checked_columns
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import KINDS, NO_COLUMNS, Kind, RowColumns, Task
from calibrant.core.predict import Predictor
from calibrant.errors import InputError
from calibrant.formats.datasets.dataset import Dataset, dataset_of, opened, read_dataset
from calibrant.formats.datasets.layout import SEGMENT, Layouts, ReadOptions
from calibrant.formats.names import filled_rows, listed, role_of
from calibrant.formats.python_values import (
    Data,
    DatasetArguments,
    as_array,
    as_column,
    column_names,
    has_headings,
    is_frame,
    is_path,
    keyed,
    lists_labels,
    named_arrays,
    plain,
    staged_arrays,
    staged_table,
)
from calibrant.formats.source import Source

T = TypeVar("T")

_UNLABELLED = (-1, -100)
_ONLY_FOR_FITS = ("labels", "weights", "groups")
_TABLES = ("csv", "tsv", "txt", "jsonl", "parquet", "arrow")


def dataset(given: DatasetArguments, spec: ModelSpec, *, labels: bool = True) -> Dataset:
    """Checked as an upload is. Without `labels`, any that a file holds are passed over."""
    parts, options = _unpacked(given, spec), _options(given.query)
    if "file" in parts or any(map(is_path, parts.values())):
        with staged_arrays(parts) as files:
            return read_dataset(files, spec, options=options, labels=labels)
    arrays: dict[str, Any] = {"segments": {}}
    for name, value in parts.items():
        if name in KINDS:
            arrays[name] = _outputs(value, name, spec)
        elif name.startswith(SEGMENT):
            arrays["segments"][name.removeprefix(SEGMENT)] = as_column(value, name)
        elif labels or name != "labels":
            arrays[name] = as_column(value, name)
    return dataset_of(arrays, spec, options)


def prediction_rows(
    given: DatasetArguments, spec: ModelSpec, predictor: Predictor
) -> tuple[dict[str, Vector], RowColumns, tuple[int, ...] | None]:
    """Outputs as rows, their checked row columns, and the shape of any extra axes."""
    arrays = given.parts
    if all(name in KINDS and _is_matrix(array) for name, array in arrays.items()):
        return arrays, NO_COLUMNS, None  # The common case, where one row takes microseconds.
    found = prediction_arrays(given, spec, predictor.adjuster.input, predictor.needs)
    arrays, shape = flattened({kind: found.pop(kind) for kind in KINDS if kind in found})
    if shape:
        found = {name: for_each_token(name, column, shape) for name, column in found.items()}
    amounts, rows = found.pop("amounts", None), max(map(len, arrays.values()))
    segments = {name.removeprefix(SEGMENT): column for name, column in found.items()}
    return arrays, checked_columns(rows, amounts=amounts, segments=segments), shape


def _is_matrix(value: Data) -> bool:
    return type(value) is np.ndarray and value.ndim == 2 and value.dtype.kind == "f"


def prediction_arrays(
    given: DatasetArguments, spec: ModelSpec, unnamed: Kind, needs: Iterable[str]
) -> dict[str, Any]:
    """Outputs and row columns under their npz names, in the shapes that they were given in.

    A table's outputs are of the kind `unnamed` unless their headings say otherwise. The row
    columns that a version `needs` are taken from the table's columns of the same names.
    """
    parts, found = _unpacked(given, spec), {}
    if "file" in parts or any(map(is_path, parts.values())):
        query = {"input": unnamed, **with_columns(given, needs).query}
        layouts = Layouts(spec.classes, _options(query), spec.task)
        if is_frame(parts.get("file")):
            found = _in_frame(parts.pop("file"), layouts)
        if paths := {name: parts.pop(name) for name in list(parts) if is_path(parts[name])}:
            found |= _in_files(paths, layouts)
    for name, value in parts.items():
        found[name] = _outputs(value, name, spec) if name in KINDS else as_column(value, name)
    return {name: each for name, each in found.items() if name not in _ONLY_FOR_FITS}


def with_columns(given: DatasetArguments, needs: Iterable[str]) -> DatasetArguments:
    """`given`, set to read what a version `needs` from a table. Archives name their own arrays."""
    parts, query = given.parts, dict[str, Any]()
    if is_frame(table := parts.get("file", ())) or (
        is_path(table) and Source.of(table).format in _TABLES
    ):
        for need in needs:
            if need == "amounts" and need not in parts:
                query["amounts"] = need
            elif (name := need.removeprefix("segments.")) != need and SEGMENT + name not in parts:
                query["segments"] = (*query.get("segments", ()), name)
    return DatasetArguments(parts, query | given.query)


def _in_files(paths: Mapping[str, Data], layouts: Layouts) -> dict[str, Any]:
    with (
        staged_arrays(paths) as files,
        opened({name: Source.of(file) for name, file in files.items()}, layouts) as contents,
    ):
        found: dict[str, Any] = {kind: array.whole() for kind, array in contents.outputs.items()}
        return found | {name: as_column(column, name) for name, column in contents.columns.items()}


def _options(query: Mapping[str, Any]) -> ReadOptions:
    return ReadOptions(**{"kind" if name == "input" else name: v for name, v in query.items()})


def _unpacked(given: DatasetArguments, spec: ModelSpec) -> dict[str, Data]:
    """The parts, with a mapping of arrays taken apart as an npz of them would be."""
    parts = dict(given.parts)
    if not isinstance(parts.get("file"), Mapping):
        return parts
    arrays = named_arrays(parts.pop("file"))
    layout = Layouts(spec.classes, _options(given.query), spec.task).find_arrays(list(arrays))
    values, roles = list(arrays.values()), [*layout.outputs.items(), *layout.others.items()]
    return {role: values[at] for role, [at, *_] in roles if role != "predicted"} | parts


def _outputs(value: Data, kind: Any, spec: ModelSpec) -> Vector:
    if lists_labels(value):
        return filled_rows(value, spec.classes, kind, spec.task)
    if kind == "features" or not has_headings(value):
        return as_array(value, kind)
    found = _in_frame(value, Layouts(spec.classes, kind, spec.task))
    if kind not in found:
        cause = f"The table was given as `{kind}`, but it holds {' and '.join(found)}."
        raise InputError("missing_outputs", cause, "Pass it under that name.")
    return np.asarray(found[kind])


def _in_frame(frame: Data, layouts: Layouts) -> dict[str, Any]:
    """The outputs and row columns of a pandas, Polars or Arrow table, matched as a file's are."""
    keys = column_names(frame)
    named = (at for at, key in enumerate(keys) if role_of(str(key)) in KINDS)
    lists = {at for at in named if as_array(frame[keys[at]], str(keys[at])).ndim > 1}
    layout = layouts.find(list(map(str, keys)), lists)
    found: dict[str, Any] = {}
    for kind, columns in layout.outputs.items():
        found[kind] = np.column_stack([as_array(frame[keys[at]], kind) for at in columns])
        if layout.is_first_class and kind != "features":
            other = 1 - found[kind] if kind == "probabilities" else np.zeros_like(found[kind])
            found[kind] = np.hstack([found[kind], other])
    for role, [at, *_] in layout.others.items():
        if role == "amounts" or role.startswith(SEGMENT):
            found[role] = as_column(frame[keys[at]], role)
    return found


def implied_classes(given: DatasetArguments, task: Task | None, head: Data) -> list[Any]:
    """Classes that nobody listed: the column indices or, as in scikit-learn, the sorted labels."""
    outputs, given_labels = _outputs_and_labels(given, head)
    found = distinct_labels(given_labels, given.query.get("out_of_scope"))
    is_signed = set(found) == {-1, 1} and task != "multilabel"
    labels = [label for label in found if label not in _UNLABELLED]
    if has_headings(outputs) and _names_classes(headings := column_names(outputs), labels):
        return headings
    if is_matched_by_name := lists_labels(outputs) or has_headings(outputs):
        shape: tuple[int, ...] = (0, len(labels))
    else:
        shape = as_array(outputs, "logits").shape
    width = max(shape[-1], 2) if len(shape) > 1 else 2
    if width == 2 and is_signed:
        return sorted(found)
    if (labels or not is_matched_by_name) and all(label in range(width) for label in labels):
        are_flags = len(shape) > 1 and tuple(getattr(given_labels, "shape", ())) == shape
        is_plain = labels and task != "multilabel" and not (are_flags and shape[-1] > 1)
        return list(map(type(labels[0]) if is_plain else int, range(width)))
    if len(labels) != width or len({isinstance(label, str) for label in labels}) > 1:
        named = listed(map(str, labels)) or "not given"
        raise _no_classes(f"The outputs are for {width} classes, and the labels are {named}.")
    return sorted(labels)


def _outputs_and_labels(given: DatasetArguments, head: Data) -> tuple[Data, Data]:
    """Something with a column for each class, or a whole table; and the labels, if in memory."""
    parts = given.parts
    whole: Data = parts.get("file")
    if is_path(whole) and Path(str(whole)).suffix in (".npy", ".npz"):
        with Source.of(str(whole)).parsing():
            whole = np.load(str(whole), mmap_mode="r")
    if isinstance(whole, Mapping) or is_frame(whole):
        keys = column_names(whole) if is_frame(whole) else list(whole)
        roles = {"labels" if k == given.query.get("labels") else role_of(str(k)): k for k in keys}
        wanted = ("labels",) if is_frame(whole) else ("labels", *KINDS[:2])
        parts = {role: whole[roles[role]] for role in wanted if role in roles} | parts
    found = [parts[kind] for kind in KINDS[:2] if kind in parts]
    found += [] if whole is None or isinstance(whole, Mapping) else [whole]
    found += [] if (weight := _head_weight(head)) is None else [weight.T]
    if not found or is_path(found[0]):
        raise _no_classes("The classes cannot be told from these outputs.")
    return found[0], parts.get("labels")


def _names_classes(headings: list[Any], labels: list[Any]) -> bool:
    """Whether a table's columns are the classes themselves, unlike `logit_0` or `probability`."""
    if len(headings) < 2 or any(role_of(str(name)) for name in headings):
        return False
    if any(isinstance(label, str) for label in labels):
        return set(labels) <= set(headings)
    return not any(isinstance(name, str) and name[-1:].isdigit() for name in headings)


def _head_weight(head: Data) -> Vector | None:
    weight = head.get("weight") if isinstance(head, Mapping) else getattr(head, "weight", None)
    return None if weight is None else as_array(weight, "weight")


def _no_classes(cause: str) -> InputError:
    return InputError("missing_classes", cause, "Pass `classes`, in the order of the columns.")


def distinct_labels(given: Data, out_of_scope: object = None) -> list[Any]:
    """The different values among some labels, without missing ones. A file's are not read."""
    if given is None or is_path(given):
        return []
    if isinstance(labels := as_column(given, "labels"), list):
        rows = (row if isinstance(row, list) else [row] for row in labels)
        found = list({x: None for row in rows for x in row if isinstance(x, str | int | float)})
    elif labels.dtype.kind in "biu" and labels.size and 0 <= labels.min() <= labels.max() <= 1:
        found = sorted({labels.min().item(), labels.max().item()})  # Flags can be very many.
    else:
        found = np.unique(labels).tolist()
        found = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in found]
    return [label for label in found if label == label and label != out_of_scope]


def listed_classes(classes: Data) -> list[Any] | None:
    """The caller's own values, from a list or `id2label`; None for a table or a file."""
    if is_path(classes) or is_frame(classes):
        return None
    if isinstance(classes, Mapping):
        by_index = plain(classes)
        is_id2label = by_index.keys() == set(map(str, range(len(by_index))))
        return [by_index[str(index)] for index in range(len(by_index))] if is_id2label else None
    return list(found) if isinstance(found := plain(classes), Sequence) else None


def model_spec(
    classes: Data, task: Task | None, counts: Data, hierarchy: Data, costs: Data, head: Data
) -> tuple[ModelSpec, list[str]]:
    """A model from values or files, and the readers' warnings."""
    # These load the JSON parser, which predicting must not need.
    from calibrant.formats.resources.classes import (
        checked_counts,
        model_of,
        read_counts,
        read_model,
    )
    from calibrant.formats.resources.costs import costs_of, read_costs
    from calibrant.formats.resources.head import head_of, read_head
    from calibrant.formats.resources.hierarchy import hierarchy_of, read_hierarchy

    model = _read(classes, "classes", partial(read_model, task=task), partial(model_of, task=task))
    names, task, warnings = model.classes, model.task or "multiclass", list(model.warnings)
    found: dict[str, Any] = {"counts": model.counts}
    if counts is not None:
        found["counts"] = _read(counts, "counts", read_counts, checked_counts, names, task)
    for name, given, from_file, from_json in (
        ("hierarchy", hierarchy, read_hierarchy, hierarchy_of),
        ("costs", costs, read_costs, costs_of),
    ):
        if given is not None:
            found[name], more = _read(given, name, from_file, from_json, names)
            warnings += more
    if is_path(head):
        with staged_arrays({"file": head}) as files:
            found["head"] = read_head(Source.of(files["file"]), len(names))
    elif head is not None:
        arrays = head.state_dict() if hasattr(head, "state_dict") else head
        arrays = arrays if isinstance(arrays, Mapping) else {"weight": arrays}
        found["head"] = head_of(named_arrays(arrays), len(names))
    return ModelSpec(names, task=task, **found), warnings


def _read(
    given: Data, name: str, from_file: Callable[..., T], from_json: Callable[..., T], *more: Any
) -> T:
    """A data frame goes through the readers of files, which match its headings to the classes."""
    if not (is_path(given) or is_frame(given)):
        return from_json(plain(keyed(given)), *more)
    with staged_table(given, name) as files:
        return from_file(Source.of(files["file"]), *more)
