"""A dataset from its files or arrays: checked, and kept in memory or in one safetensors file."""

import json
import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.arrays import Vector
from calibrant.core.data import checks
from calibrant.core.data.columns import checked_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import (
    KINDS,
    NO_COLUMNS,
    OUT_OF_SCOPE,
    UNLABELLED,
    Categorical,
    Kind,
    Outputs,
    RowColumns,
)
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import LazyArray, map_tensors, write_tensors
from calibrant.formats.datasets.frames import Contents, listed_outputs
from calibrant.formats.datasets.labels import PADDING, read_labels
from calibrant.formats.datasets.layout import NO_OPTIONS, SEGMENT, Layouts, ReadOptions
from calibrant.formats.source import Source

File: TypeAlias = str | Path | Source

_ROW_COLUMNS = ("weights", "groups", "amounts")


@dataclass(frozen=True, slots=True)
class Dataset:
    """Checked outputs with their row columns. `labels` is UNLABELLED wherever none was given."""

    outputs: Outputs
    labels: Vector
    floor: float
    warnings: tuple[str, ...] = ()

    def labelled(self, spec: ModelSpec) -> LabelledData:
        """The dataset as a fit or a report reads it."""
        intake = InputTransform(self.floor, spec.head, kind=self.outputs.kind, task=spec.task)
        return LabelledData(self.outputs, self.labels, len(spec.classes), intake)


def read_dataset(
    files: File | Mapping[str, File],
    spec: ModelSpec,
    options: ReadOptions = NO_OPTIONS,
    *,
    labels: bool = True,
) -> Dataset:
    """Read a dataset exactly as an upload is read, and map it from a temporary file.

    Args:
        files: One file, or files by the name of their array.
        spec: The model.
        options: What the files cannot say for themselves.
        labels: Whether to read the labels that the files hold.

    Example:
        read_dataset("val.csv", spec, ReadOptions(labels="Churn")).labelled(spec)
    """
    named = files if isinstance(files, Mapping) else {"file": files}
    parts = {name: Source.of(file) for name, file in named.items()}
    layouts = Layouts(spec.classes, options, spec.task)
    with tempfile.TemporaryFile() as copy, opened(parts, layouts) as contents:
        contents.labels = contents.labels if labels else None
        found = Conversion(contents, spec, options).write(copy)
        return replace(map_dataset(copy, found.floor), warnings=tuple(found.warnings))


def dataset_of(
    arrays: Mapping[str, Any], spec: ModelSpec, options: ReadOptions = NO_OPTIONS
) -> Dataset:
    """Check arrays exactly as an upload is checked. float32 and float16 are not copied.

    Args:
        arrays: `logits`, `probabilities` or `features`, as arrays or as lists of mappings from
            label to score; `labels`; `weights`, `groups` and `amounts`; and `segments`, a
            mapping of columns. Those that are None are passed over.
        spec: The model.
        options: Its `labels_are` and `out_of_scope` are read.

    Example:
        >>> arrays = {"logits": np.array([2.0, -1.0]), "labels": ["yes", "no"]}
        >>> dataset_of(arrays, ModelSpec(("no", "yes"))).labels.tolist()
        [1, 0]
    """
    return Conversion(contents_of(arrays, spec), spec, options).in_memory()


def contents_of(arrays: Mapping[str, Any], spec: ModelSpec) -> Contents:
    """What `dataset_of` takes, before it is checked."""
    given = {name: value for name, value in arrays.items() if value is not None}
    layouts, outputs = Layouts(spec.classes, None, spec.task), {}
    for kind in (kind for kind in KINDS if kind in given):
        rows = given[kind]
        is_listed = isinstance(rows, list | tuple) and len(rows) and isinstance(rows[0], Mapping)
        outputs[kind] = (
            listed_outputs(rows, kind, layouts) if is_listed else LazyArray.of(np.asarray(rows))
        )
    columns = {name: given[name] for name in _ROW_COLUMNS if name in given}
    columns |= {SEGMENT + str(name): each for name, each in given.get("segments", {}).items()}
    return Contents(outputs, given.get("labels"), columns)


@contextmanager
def opened(parts: Mapping[str, Source], layouts: Layouts) -> Iterator[Contents]:
    """The contents of a dataset's files. Errors raised meanwhile say which files they are about."""
    from calibrant.formats.datasets.contents import find_contents  # It loads the JSON parser.

    try:
        with ExitStack() as files:
            yield find_contents(parts, layouts, files)
    except InputError as error:
        names = [source.name for source in parts.values() if source.suffixes is None]
        if not names or any(name in error.cause for name in names):
            raise
        cause = f"{' and '.join(names)}: {error.cause}"
        raise type(error)(error.code, cause, error.remedy) from None


def map_dataset(file: IO[bytes], floor: float) -> Dataset:
    """A file that `Conversion.write` wrote. The arrays outlive `file`."""
    arrays, metadata = map_tensors(file)
    segments = {
        name.removeprefix(SEGMENT): Categorical(arrays[name], tuple(json.loads(values)))
        for name, values in metadata.items()
    }
    weights, groups, amounts = map(arrays.get, _ROW_COLUMNS)
    has_columns = segments or not arrays.keys().isdisjoint(_ROW_COLUMNS)
    columns = RowColumns(weights, groups, amounts, segments) if has_columns else NO_COLUMNS
    return Dataset(Outputs.of(arrays, columns), arrays["labels"], floor)


class Conversion:
    """A dataset on its way in. Shapes, labels and row columns are checked at once.

    The outputs are checked as they stream through one of `write`, `in_memory` and `first_rows`,
    after which `floor` and `warnings` are complete.
    """

    def __init__(self, contents: Contents, spec: ModelSpec, options: ReadOptions) -> None:
        given = {kind: array.shape for kind, array in contents.outputs.items()}
        shapes = {kind: checks.flat_shape(given[kind]) for kind in KINDS if kind in given}
        self._tokens = checks.token_shape(given)
        width = spec.head.width if spec.head else None
        checks.check_shapes(shapes, len(spec.classes), width, spec.task)
        _check_size(contents.outputs)
        self.kind = next(iter(shapes))
        self.warnings, self.floor = list(contents.warnings), 0.0
        labels = self._labels(contents, spec, options)
        self._kept = None if self._tokens is None else labels != PADDING
        self.labels = labels if self._kept is None else labels[self._kept]
        if not len(self.labels):
            raise InputError("no_rows", "Every label is -100, which is padding.", "Send some rows.")
        self.columns = self._columns(contents.columns)
        self._given = {kind: contents.outputs[kind] for kind in shapes}
        self._validators = {
            kind: checks.DatasetValidator(
                kind, (len(self.labels), *shape[1:]), self._given[kind].dtype, spec.task
            )
            for kind, shape in shapes.items()
        }
        self.shapes = {kind: validator.shape for kind, validator in self._validators.items()}
        self._warn(contents.labels is not None, spec, options)

    @property
    def row_columns(self) -> dict[str, Vector]:
        """The row columns that there are, by the names that they are stored under."""
        found = {name: getattr(self.columns, name) for name in _ROW_COLUMNS}
        found |= {
            SEGMENT + name: each.codes for name, each in sorted(self.columns.segments.items())
        }
        return {name: column for name, column in found.items() if column is not None}

    def write(self, file: IO[bytes]) -> "Conversion":
        """Write safetensors. A segment is a tensor of codes, whose values are in the metadata."""
        segments = sorted(self.columns.segments.items())
        values = {SEGMENT + name: json.dumps(each.values) for name, each in segments}
        outputs = {str(kind): self._checked(kind) for kind in self.shapes}
        write_tensors({"labels": self.labels, **outputs, **self.row_columns}, file, values)
        return self._concluded()

    def in_memory(self) -> Dataset:
        """The dataset, sharing the arrays that it was given if they need no change."""
        arrays = {}
        for kind, given in self._given.items():
            checked, array = self._checked(kind), given.array
            if array is not None and (array.shape, array.dtype) == (checked.shape, checked.dtype):
                for _ in checked.blocks():
                    pass
                arrays[kind] = np.ascontiguousarray(array)
            else:
                arrays[kind] = checked.whole()
        self._concluded()
        outputs = Outputs.of(arrays, self.columns)
        return Dataset(outputs, self.labels, self.floor, tuple(self.warnings))

    def first_rows(self, count: int) -> Vector:
        """Check every row, and keep only the first few of the outputs."""
        kept: dict[Kind, list[Vector]] = {kind: [] for kind in self.shapes}
        for kind, rows in kept.items():
            for block in self._checked(kind).blocks():
                rows.extend(block[: count - len(rows)])
        self._concluded()
        return np.array(kept[self.kind])

    def _labels(self, contents: Contents, spec: ModelSpec, options: ReadOptions) -> Vector:
        shape, given = contents.outputs[self.kind].shape, contents.labels
        rows, is_multilabel = checks.flat_shape(shape)[0], spec.task == "multilabel"
        if self._tokens and is_multilabel:
            cause = f"`{self.kind}` has shape {shape}, but a multi-label model takes a matrix."
            raise InputError("wrong_shape", cause, "Reshape the outputs and labels to rows.")
        if is_multilabel:
            flags = rows * len(spec.classes)
            limits.within(flags, limits.TAG_FLAGS, "flags", "the labels", "Send fewer rows.")
        if given is None:
            if is_multilabel:
                return np.full((rows, len(spec.classes)), UNLABELLED, np.int8)
            return np.full(rows, UNLABELLED, np.int64)
        found = given.shape if isinstance(given, LazyArray | np.ndarray) else (len(given),)
        if not self._tokens:
            checks.check_same_rows({self.kind: shape, "labels": found})
        elif found not in (self._tokens, (rows,), self._tokens[:1]):
            raise _not_one_a_token(shape, f"has shape {found}")
        labels = read_labels(
            given, spec, options.labels_are, options.out_of_scope, tokens=bool(self._tokens)
        )
        if len(labels) != rows:
            raise _not_one_a_token(shape, f"has {len(labels):,} values")
        return labels

    def _columns(self, given: Mapping[str, Any]) -> RowColumns:
        """Each sequence of tokens is a group, unless there are others."""
        if self._tokens is not None:
            given = {"groups": np.arange(self._tokens[0]), **given}
            given = {name: self._of_tokens(name, column) for name, column in given.items()}
        segments = {n.removeprefix(SEGMENT): c for n, c in given.items() if n.startswith(SEGMENT)}
        weights, groups, amounts = map(given.get, _ROW_COLUMNS)
        return checked_columns(len(self.labels), weights, groups, amounts, segments)

    def _of_tokens(self, name: str, column: Any) -> Any:
        if isinstance(column, Categorical):
            return replace(column, codes=self._of_tokens(name, column.codes))
        return checks.for_each_token(name, column, self._tokens or ())[self._kept]

    def _checked(self, kind: Kind) -> LazyArray:
        validator = self._validators[kind]

        def blocks() -> Iterator[Vector]:
            end = 0
            for block in self._given[kind].blocks():
                end += len(block)
                rows = block if self._kept is None else block[self._kept[end - len(block) : end]]
                if len(rows):
                    yield validator.checked(rows)

        return LazyArray(validator.shape, validator.dtype, blocks)

    def _concluded(self) -> "Conversion":
        self.warnings += [text for each in self._validators.values() for text in each.conclude()]
        self.floor = max(validator.floor for validator in self._validators.values())
        return self

    def _warn(self, has_labels: bool, spec: ModelSpec, options: ReadOptions) -> None:
        labels = self.labels.max(axis=1) if self.labels.ndim > 1 else self.labels
        if has_labels and (count := int((labels == UNLABELLED).sum())):
            self.warnings.append(
                f"{count:,} of {len(labels):,} rows are unlabelled (-1, -100 or empty). "
                "Fits and reports leave them out."
            )
        if options.out_of_scope is not None and not (labels == OUT_OF_SCOPE).any():
            self.warnings.append(f"No row has the out-of-scope label {options.out_of_scope!r:.60}.")
        if self._tokens and not has_labels:
            self.warnings.append(
                "Without labels, padding is read as tokens. To leave it out, send labels of -100 "
                "for padding and -1 for tokens."
            )
        if self.kind == "features" and spec.head is None:
            self.warnings.append(
                "There are only features. Store the model's head to turn them into logits."
            )


def _not_one_a_token(shape: tuple[int, ...], found: str) -> InputError:
    cause = f"The outputs have shape {shape}, but `labels` {found}."
    return InputError("length_mismatch", cause, "Send a label for each token, -100 for padding.")


def _check_size(outputs: Mapping[Kind, LazyArray]) -> None:
    for kind, array in outputs.items():
        rows = math.prod(array.shape[:-1] or array.shape)
        limits.within(rows, limits.ROWS, "rows", f"`{kind}`", "Send a sample of them.")
    if "features" in outputs:
        width = outputs["features"].shape[-1]
        limits.within(width, limits.FEATURES, "features", "a row", "Send the last layer's inputs.")
    size = sum(array.size * max(2, min(4, array.dtype.itemsize)) for array in outputs.values())
    limits.within(size, limits.DECOMPRESSED_BYTES, "unpacked bytes", "the dataset", "Send less.")
