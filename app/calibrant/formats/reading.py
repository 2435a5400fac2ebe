"""What files are taken to be: the result of a dry run, and telling files apart by their contents.

There are no rules here of its own for what a file is. Each reader is strict, so a file is of the
kind whose reader accepts it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any, Literal, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.costs import Costs
from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.adjuster.inputs import Head
from calibrant.core.arrays import Vector
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import OUT_OF_SCOPE, Kind, Task
from calibrant.errors import InputError
from calibrant.formats.arrays.archives import ARCHIVES, read_archive
from calibrant.formats.datasets.contents import labels_in
from calibrant.formats.datasets.dataset import Conversion, opened
from calibrant.formats.datasets.labels import read_labels
from calibrant.formats.datasets.layout import NO_OPTIONS, SEGMENT, Layouts, ReadOptions
from calibrant.formats.export import version_file
from calibrant.formats.export.parts import is_stored_part
from calibrant.formats.names import Column, is_id, listed, role_of
from calibrant.formats.resources.classes import ClassList, read_counts, read_model
from calibrant.formats.resources.costs import read_costs
from calibrant.formats.resources.head import read_head
from calibrant.formats.resources.hierarchy import read_hierarchy
from calibrant.formats.source import Source

FileKind: TypeAlias = Literal[
    "dataset", "costs", "head", "counts", "classes", "hierarchy", "labels", "version", "unknown"
]

_ROWS, _CLASSES, _COLUMNS = 5, 10, 200
"""How many rows and classes a preview shows, and how many columns are listed."""
_OTHER_KIND = {
    *("unsupported_format", "missing_column", "missing_outputs", "missing_weight", "wrong_shape"),
    *("bad_hierarchy", "bad_costs", "unknown_field", "wrong_type", "labels_as_outputs"),
    *("costs_as_dataset", "wrong_count_length", "missing_array", "bad_classes", "not_a_number"),
}
"""The errors with which a reader says that a file is not of its kind, rather than a bad one."""


@dataclass(slots=True)
class Reading:
    """What some files are taken to be. Nothing was stored."""

    kind: FileKind
    classes: Sequence[str] = ()
    """In the order of the outputs."""
    rows: int = 0
    columns: Sequence[Column] = ()
    """A table's columns or a file's arrays, each with its role, or none if it is not read."""
    header: list[str] = field(default_factory=list)
    preview: list[list[Any]] = field(default_factory=list)
    """The first rows as they were understood, under `header`."""
    warnings: list[str] = field(default_factory=list)
    input: Kind | None = None
    """The kind of a dataset's outputs."""
    labelled_rows: int | None = None
    parts: dict[str, str] = field(default_factory=dict)
    """For each part of the upload that would store it, the field that its file came in."""
    error: dict[str, str] | None = None
    """The `code`, `cause` and `remedy` with which that upload would be refused."""


def dataset_reading(
    parts: Mapping[str, Source], spec: ModelSpec, layouts: Layouts | ReadOptions
) -> Reading:
    """Check every row of a dataset as an upload would, and say what was understood."""
    if isinstance(layouts, ReadOptions):
        layouts = Layouts(spec.classes, layouts, spec.task)
    options = layouts.options
    with opened(parts, layouts) as contents:
        found = Conversion(contents, spec, options)
        outputs = found.first_rows(_ROWS)[:, :_CLASSES].astype(np.float32)
    names = spec.classes if found.kind != "features" else map("feature {}".format, range(_CLASSES))
    cells = {"label": [_label(row, spec.classes) for row in found.labels[:_ROWS]]}
    for name, column in found.row_columns.items():
        cells[name] = column[:_ROWS].tolist()
        if segment := found.columns.segments.get(name.removeprefix(SEGMENT)):
            cells[name] = [(*segment.values, None)[code] for code in cells[name]]
    scores = [[float(str(x)) if np.isfinite(x) else None for x in row] for row in outputs]
    return Reading(
        "dataset",
        spec.classes,
        len(found.labels),
        _shown(layouts.columns),
        [*cells, *list(names)[: outputs.shape[1]]],
        [[*row[:-1], *row[-1]] for row in zip(*cells.values(), scores, strict=True)],
        found.warnings,
        found.kind,
        int((found.labels.reshape(len(found.labels), -1).max(axis=1) >= 0).sum()),
    )


def reading_of(part: Any, classes: Sequence[str] = (), warnings: Sequence[str] = ()) -> Reading:
    """Describe what a reader gave: a `ClassList`, counts, costs, a hierarchy or a head."""
    classes = part.classes if isinstance(part, ClassList) else classes
    found = Reading("counts", classes, len(classes), warnings=list(warnings))
    some = np.arange(min(len(classes), _CLASSES))
    cells: dict[str, Any] = {}
    if isinstance(part, ClassList):
        found.kind, found.columns, found.warnings = "classes", part.columns, list(part.warnings)
        cells = {} if part.counts is None else {"count": part.counts[some].tolist()}
    elif isinstance(part, Costs):
        found.kind, decisions = "costs", [*some, *range(len(classes), part.shape[1])]
        names = [*classes, *part.actions]
        fixed = part.at(0.0)
        cells = {names[d]: fixed.between(some, np.full_like(some, d)).tolist() for d in decisions}
        if part.needs:
            found.warnings.append("These are the fixed costs. `per_amount` is added to them.")
    elif isinstance(part, Hierarchy):
        paths = ([part.names[node] for node in part.levels[:, k]] for k in some)
        groups = (dict.fromkeys(name for name in path if name != path[-1]) for path in paths)
        found.kind, cells = "hierarchy", {"groups": list(map(" > ".join, groups))}
    elif isinstance(part, Head):
        found.kind = "head"
        cells = {"bias": part.bias[some].tolist(), "features": [part.width] * len(some)}
    else:
        cells = {"count": part[some].tolist()}
    found.header = ["class", *cells]
    found.preview = [list(row) for row in zip(classes, *cells.values(), strict=False)][: len(some)]
    return found


def inspect_files(
    files: Mapping[str, Source],
    spec: ModelSpec | None = None,
    options: ReadOptions = NO_OPTIONS,
    task: Task = "multiclass",
) -> list[Reading]:
    """Say what each file is, by its contents. Outputs and their labels become one dataset.

    Args:
        files: By any names. One called `classes` is the class list.
        spec: The model, if there is one. Otherwise its classes come from the files.
        options: Applied to each dataset.
        task: That of a model which is yet to be made.

    Returns:
        A reading for each thing found. The class list that the others were read against is first.
    """
    readings = [] if spec else _class_lists(files, task)[:1]
    spec = ModelSpec(tuple(readings[0].classes), task=task) if readings else spec
    rest = {n: source for n, source in files.items() if all(n != r.parts["file"] for r in readings)}
    guesses = {} if spec else {name: _guessed(each, task, options) for name, each in rest.items()}
    for guess in guesses.values():
        if spec is None and guess.kind == "dataset" and not guess.error:
            spec = ModelSpec(tuple(guess.classes), task=task)
    for name, source in rest.items():
        found = guesses.get(name)
        if spec and (found is None or found.kind != "dataset"):
            found = _identified(source, spec, options)
        readings += [replace(found, parts={"file": name})] if found else []
    for labels in [reading for reading in readings if reading.kind == "labels"]:
        alone = [r for r in readings if r.kind == "dataset" and not (r.error or r.labelled_rows)]
        name, alone = files[labels.parts["file"]].name, [r for r in alone if r.rows == labels.rows]
        if not alone:
            continue
        # Splits of equal size can be told apart only by name: val_probs goes with val_labels.
        outputs = max(
            alone, key=lambda r: SequenceMatcher(None, name, files[r.parts["file"]].name).ratio()
        )
        fields = {"file": outputs.parts["file"], "labels": labels.parts["file"]}
        model = replace(spec or ModelSpec(()), classes=tuple(outputs.classes))
        parts = {part: files[name] for part, name in fields.items()}
        both = _dataset(parts, model, replace(options, kind=outputs.input))
        readings = [r for r in readings if r is not labels and r is not outputs]
        readings.append(replace(both, parts=fields))
    return readings


def _class_lists(files: Mapping[str, Source], task: Task) -> list[Reading]:
    """The files that could give the classes their order, the best first. Counts come last."""
    found: dict[str, ClassList] = {}
    for name in ["classes"] if "classes" in files else files:
        with nullcontext() if name == "classes" else suppress(InputError):
            found[name] = read_model(files[name], task)
    specs = [ModelSpec(each, task=task) for each in {each.classes for each in found.values()}]

    def is_a_list(name: str) -> bool:
        kinds = (_identified(files[name], spec, NO_OPTIONS).kind for spec in specs)
        return name == "classes" or {"dataset", "costs", "hierarchy"}.isdisjoint(kinds)

    def rank(name: str) -> tuple[bool, bool]:
        return found[name].counts is not None, "count" in files[name].name.lower()

    names = sorted(filter(is_a_list, found), key=rank)
    readings = [replace(reading_of(found[name]), parts={"file": name}) for name in names]
    for name in names[1:]:
        if found[name].classes != readings[0].classes:
            note = f"{files[name].name} lists other classes, or another order, which is not used."
            readings[0].warnings.append(note)
    return readings


def _guessed(source: Source, task: Task, options: ReadOptions) -> Reading:
    """A file when nothing lists the classes: they may be its headings, or its columns' numbers."""
    layouts, width = Layouts(("0", "1"), options, task), 2
    with suppress(InputError), opened({"file": source}, layouts) as contents:
        shape = next(iter(contents.outputs.values())).shape
        width = shape[-1] if len(shape) > 1 else width
    with suppress(InputError, LookupError):
        width = read_archive(source)["weight"]().shape[0]
    guesses = [tuple(map(str, range(min(max(width, 2), limits.CLASSES))))]
    headings = [c.name for c in layouts.columns if not (role_of(c.name) or is_id(c.name))]
    if width == 2 and source.format not in ARCHIVES and len(headings) > 1:
        prefix = headings[0].partition("_")[0] + "_"
        is_shared = all(name.startswith(prefix) for name in headings)
        guesses.insert(0, tuple(name[len(prefix) * is_shared :] for name in headings))
    with suppress(InputError):
        guesses.insert(-1, read_model(source).classes)
    tried = (_identified(source, ModelSpec(classes, task=task), options) for classes in guesses)
    found = min(tried, key=lambda each: (each.error is not None, each.kind == "unknown"))
    if found.error and found.kind != "dataset":
        cause = f"{source.name} cannot be read without the model's classes."
        error = InputError("missing_classes", cause, "Add the class list.")
        return replace(found, classes=(), error=_problem(error))
    found.warnings.append("No class list was given, so the classes are a guess.")
    return found


def _identified(source: Source, spec: ModelSpec, options: ReadOptions) -> Reading:
    """The reading of the first reader that accepts the file, or else of one that recognises it."""
    classes = spec.classes
    if source.format == "safetensors" and is_stored_part(source):
        return _version(source)
    readers: dict[FileKind, Callable[[], Reading]] = {
        "dataset": lambda: _dataset({"file": source}, spec, options),
        "head": lambda: reading_of(read_head(source, len(classes)), classes),
        "counts": lambda: _counts(source, spec),
        "costs": lambda: _with_warnings(read_costs(source, classes), classes),
        "hierarchy": lambda: _with_warnings(read_hierarchy(source, classes), classes),
        "classes": lambda: _same_classes(source, spec),
        "labels": lambda: _labels(source, spec, options),
    }
    refusals: list[Reading] = []
    for kind, read in readers.items():
        try:
            found = read()
        except InputError as error:
            found = Reading(kind, classes, error=_problem(error))
        if found.error is None:
            return found
        refusals.append(found)
        # The readers that are left would make something of almost any table of predictions.
        roles = {column.class_name or role_of(column.name) for column in refusals[0].columns}
        if kind == "costs" and _is_recognised(refusals[0]) and roles - {None}:
            return refusals[0]
    if refusals[0].error and refusals[0].error["code"] == "labels_as_outputs":
        return refusals[-1]
    return next(filter(_is_recognised, refusals), replace(refusals[0], kind="unknown"))


def _is_recognised(refusal: Reading) -> bool:
    return refusal.error is not None and refusal.error["code"] not in _OTHER_KIND


def _dataset(parts: Mapping[str, Source], spec: ModelSpec, options: ReadOptions) -> Reading:
    """Unnamed outputs that can only be probabilities are read so, and `input` says so."""
    layouts = Layouts(spec.classes, options, spec.task)
    try:
        return dataset_reading(parts, spec, layouts)
    except InputError as error:
        if error.code == "probabilities_as_logits" and options.kind is None:
            return _dataset(parts, spec, replace(options, kind="probabilities"))
        return Reading("dataset", spec.classes, 0, _shown(layouts.columns), error=_problem(error))


def _version(source: Source) -> Reading:
    """An exported version, with its own classes."""
    try:
        size = source.path.stat().st_size
        limits.within(size, limits.VERSION_BYTES, "bytes", source.name, "Export it again.")
        return Reading("version", version_file.read(source.path.read_bytes())[0].classes)
    except InputError as error:
        return Reading("version", error=_problem(error))


def _counts(source: Source, spec: ModelSpec) -> Reading:
    counts = read_counts(source, spec.classes, spec.task)
    if counts.max() <= len(counts) == len(set(counts.tolist())):
        cause = "The counts are the numbers of the classes."
        raise InputError("wrong_type", cause, "Send the number of training examples of each.")
    return reading_of(counts, spec.classes)


def _same_classes(source: Source, spec: ModelSpec) -> Reading:
    found = reading_of(read_model(source))
    if tuple(found.classes) != spec.classes:
        found.warnings.append(
            f"These are not the model's classes, {listed(spec.classes)}, in order."
        )
    return found


def _labels(source: Source, spec: ModelSpec, options: ReadOptions) -> Reading:
    given = labels_in(source, Layouts(spec.classes, options, spec.task))
    labels = read_labels(given, spec, options.labels_are, options.out_of_scope)
    preview = [[_label(row, spec.classes)] for row in labels[:_ROWS]]
    return Reading("labels", spec.classes, len(labels), header=["label"], preview=preview)


def _with_warnings(found: tuple[Any, list[str]], classes: Sequence[str]) -> Reading:
    return reading_of(found[0], classes, found[1])


def _label(label: Vector, classes: Sequence[str]) -> Any:
    if label.max() < 0:
        return "(out of scope)" if label.max() == OUT_OF_SCOPE else None
    if not label.ndim:
        return classes[int(label)]
    return [classes[column] for column in np.flatnonzero(label == 1).tolist()]


def _shown(columns: Sequence[Column]) -> list[Column]:
    """All of a narrow table's columns. Of a wide one's, those that are not outputs come first."""
    if len(columns) > _COLUMNS:
        columns = sorted(columns, key=lambda c: c.class_name is not None or c.role == "features")
    return list(columns[:_COLUMNS])


def _problem(error: InputError) -> dict[str, str]:
    return {"code": error.code, "cause": error.cause, "remedy": error.remedy}
