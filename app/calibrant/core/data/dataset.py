"""Labelled rows, seen through an input transform and some steps, and read a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from calibrant.core.adjuster.base import Step
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.adjuster.pooled import apply_steps
from calibrant.core.adjuster.steps import folded
from calibrant.core.arrays import NUMPY, Array, Backend, Vector, host, pick, row_slices, take_rows
from calibrant.core.data.priors import row_weights
from calibrant.core.outputs import MASKED_BELOW, Outputs, RowColumns


@dataclass(frozen=True, slots=True)
class Batch:
    """Some rows on the backend. Pass scores through `masked(scores, mask)` before a softmax."""

    rows: slice
    logits: Array
    mask: Array | None
    labels: Array
    features: Array | None
    weights: Array | None


@dataclass(frozen=True, slots=True)
class LabelledData:
    """A view of a dataset. Taking rows or adding steps copies none of its arrays."""

    outputs: Outputs
    labels: Vector
    """The class of each row of the view. For a multi-label model, 1, 0 or -1 for each tag."""
    classes: int
    intake: InputTransform = field(default_factory=InputTransform)
    backend: Backend = NUMPY
    steps: tuple[Step, ...] = ()
    index: Vector | None = None
    """Where each row of the view lies in `outputs`; None when they are all there, in order."""
    masked_classes: Vector | None = None
    """Flags for classes without rows that batches mask."""
    may_mask: bool = True
    """False once it is known that no logit is masked. Looking makes the host wait for a GPU."""
    weight_unit: float = 1.0
    """The weight that is worth one independent row. `deduplicated` sets it."""
    check_cancelled: Callable[[], None] = lambda: None
    """Called for each chunk. It raises to cancel the work, so long loops call it too."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def columns(self) -> RowColumns:
        """The row columns of the view's rows."""
        return self.outputs.columns if self.index is None else self.outputs.columns[self.index]

    @property
    def class_sizes(self) -> Vector:
        """The number of rows of each class."""
        return np.bincount(self.labels, minlength=self.classes)

    @property
    def weights(self) -> Vector | None:
        """What each row counts for in a fit, in independent rows; None if each counts for 1."""
        if (weights := self.outputs.columns.weights) is None:
            return None
        return (weights if self.index is None else weights[self.index]) / self.weight_unit

    @property
    def class_totals(self) -> Vector:
        """The sum of each class's `weights`."""
        return np.bincount(self.labels, self.weights, self.classes)

    def shares(self, prior: Vector | None = None) -> Vector:
        """Row weights that sum to 1: the sample weights, moved to the class `prior` if given."""
        return row_weights(self.labels, prior, self.weights)

    @property
    def row_labels(self) -> Vector:
        """One number a row, which is negative if the row has no class, or no tag is labelled."""
        return self.labels if self.labels.ndim == 1 else self.labels.max(axis=1)

    def known(self) -> "LabelledData":
        """Only the rows whose label is one of the classes."""
        rows = np.flatnonzero(self.row_labels >= 0)
        return self if len(rows) == len(self) else self.take(rows)

    def take(self, rows: Vector) -> "LabelledData":
        index = rows if self.index is None else self.index[rows]
        return replace(self, labels=self.labels[rows], index=index)

    def sample(self, most: int) -> "LabelledData":
        """At most `most` rows, drawn evenly from the classes' rows; the same ones every time."""
        if len(self) <= most:
            return self
        edges = np.arange(most + 1) * len(self) // most
        places = edges[:-1] + (np.random.default_rng(0).random(most) * np.diff(edges)).astype(int)
        return self.take(np.sort(_by_class(self.labels)[places]))

    def without_features(self) -> "LabelledData":
        """Without features, which are costly to copy, unless the logits come from them."""
        outputs = self.outputs
        if outputs.features is None or outputs.kind == "features" or self.intake.retrained:
            return self
        return replace(self, outputs=replace(outputs, features=None))

    def checked_for_masks(self) -> "LabelledData":
        """With `may_mask` worked out in one pass, for rows that will be read many times."""
        if self.outputs.logits is None:
            return self
        chunks = self.without_features().chunks()
        lowest = (each.logits.min() for _, each in chunks if each.logits is not None)
        return replace(self, may_mask=any(value <= MASKED_BELOW for value in lowest))

    def on_host(self) -> "LabelledData":
        """A copy of the rows as float32 numpy, for a small `sample` that is read many times."""
        outputs = self._outputs(slice(0, len(self))).map(host)
        return replace(self, outputs=outputs, backend=NUMPY, index=None)

    def through(self, *steps: Step) -> "LabelledData":
        return replace(self, steps=folded((*self.steps, *steps)))

    def without(self, absent: Vector) -> "LabelledData":
        """With the flagged classes masked in batches. None of them may have rows."""
        return replace(self, masked_classes=absent) if absent.any() else self

    def chunks(self, at_once: int = 1) -> Iterator[tuple[slice, Outputs]]:
        """The classifier's outputs as float32 on the backend, a cache-sized run at a time."""
        width = max(self.classes, *(array.shape[1] for array in self.outputs.arrays.values()))
        for rows in row_slices(len(self), width, at_once * self.backend.chunk_size):
            yield rows, self._outputs(rows)

    def batches(self, at_once: int = 1) -> Iterator[Batch]:
        for rows, outputs in self.chunks(at_once):
            yield self._batch(rows, outputs)

    def whole(self) -> Batch:
        """Every row at once. For a `sample`."""
        rows = slice(0, len(self))
        return self._batch(rows, self._outputs(rows))

    def _outputs(self, rows: slice) -> Outputs:
        self.check_cancelled()
        chosen = rows if self.index is None else self.index[rows]
        outputs = self.outputs.map(lambda array: self.backend.floats(take_rows(array, chosen)))
        return replace(outputs, columns=outputs.columns[chosen])

    def _batch(self, rows: slice, outputs: Outputs) -> Batch:
        if self.may_mask or outputs.logits is None or self.intake.retrained:
            logits, mask = self.intake.read(outputs)
        else:
            logits, mask = outputs.logits, None
        logits = apply_steps(self.steps, logits, outputs.columns)
        labels = self.backend.put(self.labels[rows])
        if self.masked_classes is not None:
            absent = self.backend.put(self.masked_classes)
            if mask is None:
                mask = self.backend.xp.broadcast_to(absent, logits.shape)
            else:  # A row whose true class is masked might be left with no class at all.
                mask = mask | (absent & ~pick(mask, labels)[:, None])
        if (weights := outputs.columns.weights) is not None:
            weights = self.backend.floats(weights / self.weight_unit)
        return Batch(rows, logits, mask, labels, outputs.features, weights)


def shuffled_by_class(labels: Vector) -> Vector:
    """Row numbers grouped by class, in a fixed random order within each."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    return shuffled[_by_class(labels[shuffled])]


def _by_class(labels: Vector) -> Vector:
    """A stable argsort. numpy sorts 16-bit numbers by radix, several times as fast."""
    fits = labels.max(initial=0) <= np.iinfo(np.int16).max
    return np.argsort(labels.astype(np.int16) if fits else labels, kind="stable")


def class_means(data: LabelledData, of: Literal["logits", "features"]) -> Vector:
    """The weighted mean of each class, all 0 for a class without rows."""
    data = data.take(np.argsort(data.labels, kind="stable"))
    if of == "features":
        runs = ((rows, outputs.features) for rows, outputs in data.chunks())
    else:
        runs = ((batch.rows, batch.logits) for batch in data.batches())
    classes, sums, weights = [], [], data.weights
    for rows, values in runs:
        values = host(values) if weights is None else host(values) * weights[rows, None]
        present, starts = np.unique(data.labels[rows], return_index=True)
        classes.append(present)
        sums.append(np.add.reduceat(values, starts))
    means = np.zeros((data.classes, sums[0].shape[1]), np.float32)
    totals = np.maximum(data.class_totals, np.finfo(np.float32).tiny)
    for present, run in zip(classes, sums, strict=True):
        means[present] += run / totals[present, None]
    return means
