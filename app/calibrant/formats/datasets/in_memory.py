"""A model and a dataset from Python values or paths, through the checks that uploads pass."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy

from calibrant.core.arrays import Vector
from calibrant.core.data.columns import checked_columns
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import KINDS, Kind, Outputs, Task
from calibrant.errors import InputError
from calibrant.formats.arrays.lazy import LazyArray
from calibrant.formats.datasets.dataset import Dataset, read_dataset, write_dataset
from calibrant.formats.datasets.frames import Contents
from calibrant.formats.datasets.labels import LabelsAre, RawLabels
from calibrant.formats.names import listed
from calibrant.formats.python_values import (
    Data,
    as_array,
    as_labels,
    as_outputs,
    column_names,
    given_twice,
    has_headings,
    is_frame,
    is_path,
    keyed,
    plain,
    row_columns,
    staged_arrays,
    staged_table,
)
from calibrant.formats.resources.classes import (
    checked_classes,
    checked_counts,
    read_classes,
    read_counts,
)
from calibrant.formats.resources.costs import read_costs
from calibrant.formats.resources.head import read_head
from calibrant.formats.resources.hierarchy import read_hierarchy
from calibrant.formats.source import Source

_UNLABELLED = (None, -1, -100)


@dataclass(frozen=True, slots=True)
class Rows:
    """A dataset as a Python caller gives it. `data` is a whole one, or outputs of kind `input`."""

    data: Data = None
    labels: Data = None
    logits: Data = None
    probabilities: Data = None
    features: Data = None
    weights: Data = None
    groups: Data = None
    amounts: Data = None
    segments: Data = None
    input: Kind | None = None
    labels_are: LabelsAre | None = None

    @property
    def outputs(self) -> dict[Kind, Data]:
        """The outputs that were given under their names, or as a bare array."""
        found = {kind: value for kind in KINDS if (value := getattr(self, kind)) is not None}
        if self.data is not None and not self._is_whole:
            if (kind := self.input or "logits") in found:
                raise given_twice(kind)
            found[kind] = self.data
        return found

    @property
    def _is_whole(self) -> bool:
        return is_path(self.data) or has_headings(self.data) or isinstance(self.data, Mapping)

    def read(self, spec: ModelSpec, *, labelled: bool = True) -> Dataset:
        """Checked against `spec`. Unless it is `labelled`, labels in a file are passed over."""
        outputs = self.outputs
        if self._is_whole or any(map(is_path, (*outputs.values(), self.labels))):
            parts = {"file": self.data if self._is_whole else None, "labels": self.labels}
            with staged_arrays({**parts, **outputs}) as files:
                found = read_dataset(files, spec, self.input, self.labels_are, labels=labelled)
        else:
            arrays = {k: LazyArray.of(as_outputs(v, k, spec.classes)) for k, v in outputs.items()}
            contents = Contents(arrays, None if self.labels is None else _labels(self.labels))
            written = write_dataset(contents, spec, file := io.BytesIO(), self.labels_are)
            stored = Outputs.of(safetensors.numpy.load(file.getvalue()))
            found = Dataset(stored, written.labels, written.floor, tuple(written.warnings))
        given = row_columns(
            weights=self.weights, groups=self.groups, amounts=self.amounts, segments=self.segments
        )
        columns = checked_columns(len(found.labels), **given)
        return replace(found, outputs=replace(found.outputs, columns=columns))

    def distinct_labels(self) -> list[Any]:
        """The different labels as Python values. Those in a file, or one-hot, are not listed."""
        if self.labels is None or is_path(self.labels):
            return []
        labels = as_labels(self.labels)
        if isinstance(labels, list):
            return list(dict.fromkeys(x for x in labels if isinstance(x, str | int | float)))
        return _unique(labels).tolist() if labels.size == len(labels) else []

    def implied_classes(self) -> list[Any]:
        """Classes that nobody listed: column indices, or as in scikit-learn the sorted labels."""
        found = [value for kind, value in self.outputs.items() if kind != "features"]
        labels = [label for label in self.distinct_labels() if label == label]
        if not found or is_path(found[0]):
            raise _no_classes("The classes cannot be told from these outputs.")
        if has_headings(found[0]):
            return column_names(found[0])
        shape = as_array(found[0], "logits").shape
        width = max(shape[-1], 2) if len(shape) > 1 else 2
        if width == 2 and set(labels) == {-1, 1}:
            return sorted(labels)
        labels = [label for label in labels if label not in _UNLABELLED]
        if all(label in range(width) for label in labels):
            return list(map(type(labels[0]) if labels else int, range(width)))
        if len(labels) != width or len({isinstance(label, str) for label in labels}) > 1:
            named = listed(map(str, labels))
            raise _no_classes(f"The outputs are for {width} classes, and the labels are {named}.")
        return sorted(labels)


def _unique(labels: Vector) -> Vector:
    """Counting is many times faster than sorting, for the small integers that most labels are."""
    if labels.dtype.kind == "i" and labels.size and 0 <= labels.min() <= labels.max() < 1 << 16:
        return np.flatnonzero(np.bincount(labels.ravel()))
    return np.unique(labels)


def _labels(given: Data) -> LazyArray | RawLabels:
    labels = as_labels(given)
    return RawLabels(labels) if isinstance(labels, list) else LazyArray.of(labels)


def _no_classes(cause: str) -> InputError:
    return InputError("missing_classes", cause, "Pass `classes`, in the order of the columns.")


def listed_classes(classes: Data) -> list[Any] | None:
    """The caller's own values, from a list or `id2label`; None for a table or a file."""
    if is_path(classes) or is_frame(classes):
        return None
    if isinstance(classes, Mapping):
        by_index = plain(classes)
        is_id2label = by_index.keys() == set(map(str, range(len(by_index))))
        return [by_index[str(index)] for index in range(len(by_index))] if is_id2label else None
    return list(found) if isinstance(found := plain(classes), Sequence) else None


def model_spec(classes: Data, task: Task = "multiclass") -> ModelSpec:
    """A model with only its classes, and their counts if a table or a file gives them."""
    if (values := listed_classes(classes)) is not None:
        return ModelSpec(checked_classes(values), task=task)
    with staged_table(classes, "classes") as files:
        return ModelSpec(*read_classes(Source.of(files["file"])), task=task)


def with_resources(
    spec: ModelSpec, counts: Data, hierarchy: Data, costs: Data, head: Data = None
) -> tuple[ModelSpec, list[str]]:
    """`spec` with each resource that is not None, and the readers' warnings."""
    found: dict[str, Any] = {}
    warnings: list[str] = []
    if is_path(counts) or is_frame(counts):
        with staged_table(counts, "counts") as files:
            found["counts"] = read_counts(Source.of(files["file"]), spec.classes)
    elif counts is not None:
        found["counts"] = checked_counts(plain(keyed(counts)), spec.classes)
    for name, read, given in (
        ("hierarchy", read_hierarchy, hierarchy),
        ("costs", read_costs, costs),
    ):
        if given is not None:
            with staged_table(given, name) as files:
                found[name], more = read(Source.of(files["file"]), spec.classes, None)
            warnings += more
    if head is not None:
        with staged_arrays({"file": head}) as files:
            found["head"] = read_head(Source.of(files["file"]), len(spec.classes))
    return replace(spec, **found), warnings
