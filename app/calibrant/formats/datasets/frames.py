"""A dataset's contents, and how a table that is read a batch of rows at a time becomes them."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import as_float32, row_name
from calibrant.core.data.columns import categorical
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import Categorical, Kind
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import BLOCK_BYTES, LazyArray, read_blocks
from calibrant.formats.datasets.labels import Codes, RawLabels, in_batches, read_labels
from calibrant.formats.datasets.layout import SEGMENT, Layout, Layouts
from calibrant.formats.names import filled_rows, listed, quoted, role_of
from calibrant.formats.source import Source

Batch: TypeAlias = tuple[Mapping[str, Vector], Mapping[int, Sequence[Any]]]
"""Some rows: a matrix for each of a layout's `numbers`, and the cells of its `categories`."""
Frame: TypeAlias = tuple[Layout, Iterator[Batch]]


@dataclass(slots=True)
class Contents:
    """What was found in a dataset's files, before its values are checked."""

    outputs: dict[Kind, LazyArray] = field(default_factory=dict)
    labels: Any = None
    """Anything that `read_labels` takes."""
    columns: dict[str, Any] = field(default_factory=dict)
    """Row columns, by the names of their arrays."""
    warnings: list[str] = field(default_factory=list)


class RowColumn:
    """Gathers a row column a batch at a time, in eight bytes a row however long its text."""

    def __init__(self, name: str) -> None:
        self._name, self._rows = name, 0
        self._blocks: list[Vector] = [np.zeros(0, np.int64)]
        self._codes = Codes(name, limits.SEGMENT_VALUES)

    def add(self, values: Sequence[Any] | Vector) -> None:
        start, self._rows = self._rows, self._rows + len(values)
        limits.within(self._rows, limits.ROWS, "rows", f"`{self._name}`", "Send a sample of them.")
        if self._name == "predicted":  # Only whether it has more than one value is of use.
            self._codes.add(list(set(map(str, values)))[:2])
        elif self._name.startswith(SEGMENT):
            self._codes.add(values)
        elif self._name == "groups":
            found = categorical("groups", values, len(values))
            hashes = np.array([*map(hash, found.values), 0], np.int64)[found.codes]
            self._blocks.append(np.where(found.codes < 0, np.arange(start, self._rows), hashes))
        else:
            try:
                self._blocks.append(np.asarray(values, np.float64).reshape(len(values)))
            except (TypeError, ValueError, OverflowError):
                cause = f"`{self._name}` holds values that are not numbers."
                raise InputError("bad_column", cause, "Give each row a number.") from None

    def whole(self) -> Vector | Categorical:
        if not self._codes:
            return np.concatenate(self._blocks)
        found = categorical(self._name, list(self._codes), len(self._codes))
        return replace(found, codes=found.codes[self._codes.codes])


def listed_outputs(rows: Any, kind: Kind, layouts: Layouts) -> LazyArray:
    """Outputs from a sequence of rows such as {"banking": -0.2}, which may leave classes out."""
    classes = len(layouts.classes)

    def blocks() -> Iterator[Vector]:
        start, names_any = 0, False
        for batch in in_batches(rows, 1 + BLOCK_BYTES // 64 // classes):
            yield filled_rows(batch, layouts.names, kind, layouts.task, start)
            start += len(batch)
            names_any = names_any or names_a_class(batch, layouts)
        if not names_any:
            cause = f"No row of `{kind}` lists any of the classes {listed(layouts.classes)}."
            raise InputError("unknown_class", cause, "Use the names that were registered.")

    return LazyArray((len(rows), classes), np.dtype(np.float32), blocks)


def names_a_class(rows: Sequence[Any], layouts: Layouts) -> bool:
    """Whether any key of these mappings is a class."""
    return any(layouts.names.find(str(key)) is not None for row in rows for key in row)


def gather(frame: Frame, layouts: Layouts, source: Source, files: ExitStack) -> Contents:
    """Spool each kind to a nameless file, since the number of rows is known only at the end."""
    layout, batches = frame
    tags = layouts.names if layouts.task == "multilabel" else None
    labels = RawLabels(is_text=source.format in ("csv", "tsv", "txt", "xlsx"), tags=tags)
    columns = {role: RowColumn(role) for role in layout.others if role != "labels"}
    if not layouts.is_binary or len(next(iter(layout.outputs.values()))) > 1:
        columns.pop("predicted", None)
    spools: dict[Kind, tuple[IO[bytes], Vector]] = {}
    rows = size = 0
    for matrices, cells in batches:
        for kind in layout.outputs:
            matrix = matrices[kind]
            matrix = matrix if matrix.dtype == np.float16 else as_float32(kind, matrix)
            if kind not in spools:
                spool = files.enter_context(tempfile.TemporaryFile(dir=source.scratch))  # noqa: SIM115
                spools[kind] = spool, np.empty_like(matrix[:0])
            file, first = spools[kind]
            if matrix.shape[1] != first.shape[1]:
                raise ragged(kind, rows, matrix.shape[1], first.shape[1])
            size += file.write(matrix.astype(first.dtype, order="C", copy=False).tobytes())
        rows += len(matrix)
        limits.within(rows, limits.ROWS, "rows", source.name, "Send a sample of them.")
        limits.within(size, limits.DECOMPRESSED_BYTES, "unpacked bytes", source.name, "Send less.")
        if given := [cells[column] for column in layout.others.get("labels", ())]:
            labels.extend(given[0] if len(given) == 1 else zip(*given, strict=True))
        for role, column in columns.items():
            column.add(matrices[role] if role in matrices else cells[layout.others[role][0]])
    if not rows:
        raise no_rows(source)
    outputs = {kind: _spooled(file, rows, first) for kind, (file, first) in spools.items()}
    is_labelled = any(label is not None for label in labels.entries)
    found = {role: column.whole() for role, column in columns.items()}
    contents = Contents(outputs, labels if is_labelled else None, found, layout.warnings)
    predicted = found.pop("predicted", None)
    kind, scores = next(iter(outputs.items()))
    if kind != "features":
        if layouts.is_binary and scores.shape[1] == 1:
            _check_one_score(contents, layout, layouts, predicted)
        elif not layouts.options.kind and kind == "logits":
            _refuse_costs(contents, layout, layouts)
        _settle_kind(contents, layout, layouts)
    return contents


def _check_one_score(contents: Contents, layout: Layout, layouts: Layouts, predicted: Any) -> None:
    """Refuse a column that holds the predicted labels, or the score of each row's own one."""
    kind, [column] = next(iter(layout.outputs.items()))
    scores, name = contents.outputs[kind].whole(), layouts.columns[column].name
    is_guessed = not layouts.options.outputs and role_of(name) in ("scores", "predicted")
    remedy = f"Send the probability of {quoted(layouts.classes[1])}, or a column for each class."
    if is_guessed and role_of(name) == "predicted" and np.isin(scores, (-1, 0, 1)).all():
        cause = f"The column {quoted(name)} holds predicted labels, not scores."
        raise InputError("missing_outputs", cause, remedy)
    beside = None
    if isinstance(predicted, Categorical):
        beside = "predicted" if len(predicted.values) > 1 else None
    elif is_guessed and contents.labels and len(contents.labels.entries) > 1:
        beside = "labels"
    if beside and 0.5 <= scores.min() <= scores.max() <= 1 and "logit" not in name.lower():
        label = quoted(layouts.columns[layout.others[beside][0]].name)
        cause = (
            f"The column {quoted(name)} is never under 0.5, so it looks like the score of each "
            f"row's predicted label, {label}, and not the score of one class."
        )
        raise InputError("predicted_label_score", cause, remedy)


def _refuse_costs(contents: Contents, layout: Layout, layouts: Layouts) -> None:
    """A square table in which each row's own class costs least is a cost matrix."""
    scores, classes = contents.outputs["logits"], len(layouts.classes)
    is_named = "logit" in layouts.columns[layout.outputs["logits"][0]].name.lower()
    if scores.shape != (classes, classes) or scores.size > limits.TABLE_CELLS or is_named:
        return
    if (matrix := scores.whole()).min() < 0 or layouts.task == "multilabel":
        return
    is_least, own = (
        matrix == matrix.min(axis=1, keepdims=True),
        np.argsort(layout.outputs["logits"]),
    )
    if contents.labels is not None:
        own = read_labels(contents.labels, ModelSpec(tuple(layouts.classes)), "names")
    elif layouts.columns[0].role:
        is_least = matrix == 0
    else:  # The first column, which is not read, may name the rows' classes in any order.
        own = own if is_least[np.arange(classes), own].all() else matrix.argmin(axis=1)
    if len(set(own.tolist())) == classes == len(own) and is_least[np.arange(classes), own].all():
        raise InputError(
            code="costs_as_dataset",
            cause="The table has one row for each class, and that class has the row's least "
            "value, so it looks like a cost matrix.",
            remedy="Store it as the model's costs. If it does hold logits, say input=logits.",
        )


def _settle_kind(contents: Contents, layout: Layout, layouts: Layouts) -> None:
    """Read `scores` as what they must be, and give a first class's one score its complement."""
    kind, scores = next(iter(contents.outputs.items()))
    if layout.is_undeclared and all(0 <= b.min() <= b.max() <= 1 for b in scores.blocks()):
        del contents.outputs[kind]
        kind = "probabilities"
        for column in layout.outputs["logits"]:
            layouts.columns[column] = replace(layouts.columns[column], role=kind)
        contents.warnings.append(
            "The scores all lie between 0 and 1, so they are read as probabilities. Say "
            "input=probabilities or input=logits to settle it."
        )
    if layout.is_first_class:
        first = scores.whole()
        scores = LazyArray.of(np.hstack([first, 0 * first if kind == "logits" else 1 - first]))
    contents.outputs[kind] = scores


def ragged(kind: str, row: int, found: int, width: int) -> InputError:
    cause = f"{row_name(row)} of `{kind}` has {found} values, but row 0 has {width}."
    return InputError("wrong_width", cause, "Give every row the same length.")


def no_rows(source: Source) -> InputError:
    return InputError("no_rows", f"There are no rows in {source.name}.", "Send at least one.")


def _spooled(file: IO[bytes], rows: int, first: Vector) -> LazyArray:
    shape = (rows, first.shape[1])
    return LazyArray(shape, first.dtype, partial(read_blocks, file, shape, first.dtype, 0))
