"""A dataset from its files to the one safetensors file that it is kept in, and back."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import DatasetValidator, check_same_rows, check_shapes
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import UNLABELLED, Kind, Outputs
from calibrant.errors import InputError
from calibrant.formats.arrays.lazy import LazyArray
from calibrant.formats.arrays.tensors import map_tensors, write_tensors
from calibrant.formats.datasets.contents import find_contents
from calibrant.formats.datasets.frames import Contents
from calibrant.formats.datasets.labels import LabelsAre, RawLabels, labels_of, resolve_labels
from calibrant.formats.source import Source

File: TypeAlias = str | Path | Source


@dataclass(frozen=True, slots=True)
class Written:
    """What was learnt of a dataset in writing it."""

    shapes: dict[Kind, tuple[int, ...]]
    labels: Vector
    floor: float
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Dataset:
    """Checked outputs, memory-mapped. `labels` is UNLABELLED wherever none was given."""

    outputs: Outputs
    labels: Vector
    floor: float
    warnings: tuple[str, ...] = ()

    def labelled(self, spec: ModelSpec) -> LabelledData:
        intake = InputTransform(self.floor, spec.head)
        return LabelledData(self.outputs, self.labels, len(spec.classes), intake)


def read_dataset(
    files: File | Mapping[str, File],
    spec: ModelSpec,
    kind: Kind | None = None,
    labels_are: LabelsAre | None = None,
    *,
    labels: bool = True,
) -> Dataset:
    """One file, or files by the name of their array, checked exactly as an upload is.

    Without `labels`, any that the files hold are passed over.
    """
    named = files if isinstance(files, Mapping) else {"file": files}
    parts = {name: Source.of(file) for name, file in named.items()}
    with tempfile.TemporaryFile() as copy:
        written = convert_dataset(parts, spec, copy, kind, labels_are, labels=labels)
        return map_dataset(copy, written.floor, tuple(written.warnings))


def map_dataset(file: IO[bytes], floor: float, warnings: tuple[str, ...] = ()) -> Dataset:
    """The arrays outlive `file`."""
    arrays = map_tensors(file)
    outputs = Outputs.of(arrays)
    return Dataset(outputs, arrays["labels"], floor, warnings)


def convert_dataset(
    parts: Mapping[str, Source],
    spec: ModelSpec,
    file: IO[bytes],
    kind: Kind | None = None,
    labels_are: LabelsAre | None = None,
    *,
    labels: bool = True,
) -> Written:
    with _naming(parts), ExitStack() as files:
        contents = find_contents(parts, spec.classes, kind, files)
        contents.labels = contents.labels if labels else None
        return write_dataset(contents, spec, file, labels_are)


def write_dataset(
    contents: Contents, spec: ModelSpec, file: IO[bytes], labels_are: LabelsAre | None = None
) -> Written:
    """Check the shapes, then the labels, then the values as they stream into `file`."""
    shapes = {kind: array.shape for kind, array in contents.outputs.items()}
    check_shapes(shapes, len(spec.classes), spec.head.width if spec.head else None)
    _check_size(contents.outputs)
    labels = _labels(contents, spec, labels_are)
    surveys = {
        kind: DatasetValidator(kind, a.shape, a.dtype) for kind, a in contents.outputs.items()
    }
    arrays = {str(kind): _checked(contents.outputs[kind], s) for kind, s in surveys.items()}
    write_tensors({"labels": LazyArray.of(labels), **arrays}, file)
    warnings = [*contents.warnings, *(text for s in surveys.values() for text in s.conclude())]
    if contents.labels is not None and (count := int((labels == UNLABELLED).sum())):
        warnings.append(
            f"{count:,} of {len(labels):,} rows are unlabelled (-1, -100 or empty). "
            "Fits and reports leave them out."
        )
    if set(shapes) == {"features"} and spec.head is None:
        warnings.append("There are only features. Store the model's head to turn them into logits.")
    floor = max(survey.floor for survey in surveys.values())
    return Written({kind: s.shape for kind, s in surveys.items()}, labels, floor, warnings)


def _check_size(outputs: Mapping[Kind, LazyArray]) -> None:
    for kind, array in outputs.items():
        limits.within(array.shape[0], limits.ROWS, "rows", f"`{kind}`", "Send a sample of them.")
    if "features" in outputs:
        width = outputs["features"].shape[1]
        limits.within(width, limits.FEATURES, "features", "a row", "Send the last layer's inputs.")
    size = sum(array.size * max(2, min(4, array.dtype.itemsize)) for array in outputs.values())
    limits.within(size, limits.DECOMPRESSED_BYTES, "unpacked bytes", "the dataset", "Send less.")


def _labels(contents: Contents, spec: ModelSpec, labels_are: LabelsAre | None) -> Vector:
    kind, outputs = next(iter(contents.outputs.items()))
    if (given := contents.labels) is None:
        return np.full(outputs.shape[0], UNLABELLED, np.int64)
    shape = (len(given),) if isinstance(given, RawLabels) else given.shape
    check_same_rows({kind: outputs.shape, "labels": shape})
    raw = given if isinstance(given, RawLabels) else labels_of(given, len(spec.classes))
    return resolve_labels(raw, spec.classes, labels_are)


def _checked(array: LazyArray, survey: DatasetValidator) -> LazyArray:
    return LazyArray(survey.shape, survey.dtype, lambda: map(survey.checked, array.blocks()))


@contextmanager
def _naming(parts: Mapping[str, Source]) -> Iterator[None]:
    """Say which files an error is about, where it does not already."""
    try:
        yield
    except InputError as error:
        names = [source.name for source in parts.values() if source.suffixes is None]
        if not names or any(name in error.cause for name in names):
            raise
        cause = f"{' and '.join(names)}: {error.cause}"
        raise type(error)(error.code, cause, error.remedy) from None
