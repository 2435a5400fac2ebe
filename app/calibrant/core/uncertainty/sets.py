"""Conformal prediction: sets of classes (Sadinle et al., 2019), and a class's ancestors."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.adjuster.base import lazy, stored
from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import Array, Vector, beside, like, namespace, pick
from calibrant.core.data.priors import effective_size
from calibrant.core.metrics.curves import ROUNDING
from calibrant.core.metrics.intervals import ratio
from calibrant.core.metrics.scores import measure
from calibrant.core.outputs import Categorical, RowColumns
from calibrant.core.uncertainty.base import Evidence, both_fits
from calibrant.core.uncertainty.operating_points import shows
from calibrant.errors import InputError

_EXPECTED_MISSES = 3
"""A class or segment has rows enough for its own threshold once this many should be missed."""

_CLASS_MISSES = 1.5
"""By default a class is missed at most this many times as often as asked: 85% coverage for 90%."""

_FALSE_FINDINGS = 0.4
"""By default, how many well-covered classes a fit may take for under-covered ones, on average.
Chosen on the tabular models, where fewer left classes of about ten rows under 85% for 90%."""


@stored("segment_thresholds")
@dataclass(frozen=True)
class SegmentThresholds:
    """A threshold for each value of a segment column, and a last for missing or unseen ones."""

    column: str
    values: tuple[str, ...]
    thresholds: Vector

    @lazy
    def _index(self) -> dict[str, int]:
        return {value: position for position, value in enumerate(self.values)}

    def for_rows(self, columns: RowColumns) -> Vector:
        return self.thresholds.take(columns.segments[self.column].positions(self._index))


@stored("sets")
@dataclass(frozen=True, slots=True)
class Sets:
    """A class is in a row's set when its probability reaches a threshold.

    `thresholds` holds one for all classes, or one a class. With `segments`, a row takes the
    lowest of its segments' thresholds instead.

    Example:
        members = Sets(0.9, np.array([0.05])).answer(adjuster.score(outputs))
    """

    coverage: float
    thresholds: Vector
    segments: tuple[SegmentThresholds, ...] = ()

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(f"segments.{each.column}" for each in self.segments)

    def answer(self, scored: Scored) -> Vector:
        thresholds = self.thresholds
        if self.segments:
            found = [each.for_rows(scored.outputs.columns) for each in self.segments]
            thresholds = np.min(found, axis=0)[:, None]
        members: Vector = scored.probabilities >= like(thresholds, scored.probabilities)
        return members if scored.mask is None else members & ~scored.mask


def covering(values: Vector, weights: Vector, coverage: float) -> float:
    """The highest cut-off that a new value reaches with probability `coverage`; -inf if none.

    With equal weights this is split conformal prediction's ⌈(n + 1) · coverage⌉-th largest value.
    """
    if not weights.any():
        return -np.inf
    order = np.argsort(-values, kind="stable")
    reached = np.cumsum(weights[order]) / weights.sum() / (1 + 1 / effective_size(weights))
    at = np.searchsorted(reached, coverage - 1e-9)
    return float(values[order[at]]) if at < len(values) else -np.inf


@dataclass(frozen=True, slots=True)
class _Calibration:
    """Each held-out row's probability of its true class, under `both_fits`; -1 if it is masked."""

    true: Vector
    """[2, rows]"""
    weights: Vector
    coverage: float

    @property
    def enough(self) -> float:
        return _EXPECTED_MISSES / (1 - self.coverage) - 1e-9

    @property
    def fewest(self) -> float:
        """With fewer rows than this, no threshold has the coverage."""
        return self.coverage / (1 - self.coverage) - 1e-9

    def threshold(self, rows: Vector | slice, weights: Vector | None = None) -> float:
        weights = self.weights[rows] if weights is None else weights
        return min(covering(true[rows], weights, self.coverage) for true in self.true)

    def sizes(self, groups: Vector, count: int) -> tuple[Vector, Vector]:
        """Each group's weight, and its effective number of rows."""
        totals = np.bincount(groups, self.weights, count)
        return totals, ratio(totals**2, np.bincount(groups, self.weights**2, count))

    def by_class(self, labels: Vector, classes: int) -> Vector:
        """The smallest classes are pooled, with the next ones until the pool has enough rows."""
        totals, sizes = self.sizes(labels, classes)
        order, thresholds = np.argsort(sizes, kind="stable"), np.empty(classes)
        pooled = np.count_nonzero(sizes < self.enough)
        if pooled:
            pooled = max(pooled, np.searchsorted(np.cumsum(sizes[order]), self.enough) + 1)
        evenly = ratio(self.weights, totals[labels])
        for group in filter(len, [order[:pooled], *order[pooled:, None]]):
            rows = np.isin(labels, group)
            thresholds[group] = self.threshold(rows, evenly[rows])
        return thresholds

    def for_neglected_classes(self, labels: Vector, classes: int) -> Vector:
        """One threshold, but for the classes that a binomial test finds it to under-cover.

        Every threshold that a class gets for itself enlarges the sets, the more so the fewer its
        rows. So the more classes there are, the more rows and evidence it takes.
        """
        totals, sizes = self.sizes(labels, classes)
        lowest, shared = self.true.min(axis=0), self.threshold(slice(None))
        thresholds, sharing = np.full(classes, shared), np.ones(classes, bool)
        testable = sizes >= min(classes - 1e-9, self.enough)
        while True:
            missed = ratio(np.bincount(labels, self.weights * (lowest < shared), classes), totals)
            neglected = shows(missed, sizes, 1 - self.coverage, 1 - _FALSE_FINDINGS / classes)
            if not (neglected := neglected & testable & sharing).any():
                return thresholds
            for index in np.flatnonzero(neglected):
                rows = labels == index
                least = lowest[rows & (lowest >= 0)].min(initial=shared)
                thresholds[index] = min(max(self.threshold(rows), least), shared)
            sharing &= ~neglected
            if effective_size(self.weights[sharing[labels]]) >= self.enough:
                # The other classes no longer have to make up for these.
                shared = thresholds[sharing] = max(shared, self.threshold(sharing[labels]))

    def class_limits(self, labels: Vector, classes: int) -> Vector:
        """The highest threshold that each class may have by default; inf if it has too few rows.

        A test can miss an under-covered class, so each is also held to a lower coverage outright.
        Among many classes that takes `enough` rows, or the sets would grow by a third.
        """
        fewest = self.fewest if classes <= self.enough else self.enough
        looser = replace(self, coverage=1 - _CLASS_MISSES * (1 - self.coverage))
        limits = np.full(classes, np.inf)
        for index in np.flatnonzero(self.sizes(labels, classes)[1] >= max(fewest, 1)):
            if (threshold := looser.threshold(labels == index)) >= 0:
                limits[index] = threshold
        return limits

    def by_segment(self, name: str, column: Categorical) -> SegmentThresholds:
        """Values with too few rows are pooled. They get the whole's threshold if that is lower."""
        codes, count = column.codes % (len(column.values) + 1), len(column.values)
        large, whole = self.sizes(codes, count + 1)[1] >= self.enough, self.threshold(slice(None))
        thresholds = np.full(count + 1, whole)
        if effective_size(self.weights[pool := ~large[codes]]) >= self.enough:
            thresholds[:-1] = min(whole, self.threshold(pool))
        for code in np.flatnonzero(large[:-1]):
            thresholds[code] = self.threshold(codes == code)
        return SegmentThresholds(name, column.values, _rounded_down(thresholds))


def fit_sets(evidence: Evidence) -> Sets | None:
    """The sets for the request's `coverage` and `coverage_by`, if it has a coverage."""
    coverage, by = evidence.request.coverage, evidence.request.coverage_by
    if coverage is None:
        return None

    def true(scored: Scored, labels: Array) -> Array:
        return pick(masked(scored.probabilities, scored.mask, -1.0), labels)

    fits = both_fits(evidence.held_out, evidence.adjuster)
    found = np.stack([measure(each.parts, {"true": true})["true"] for each in fits])
    rows = _Calibration(found.astype(np.float64), evidence.weights, coverage)
    labels, classes = evidence.scores.labels, evidence.data.classes
    _check_masks(rows, np.zeros_like(labels), ["the rows"])

    segments = []
    if by == "class":
        _check_masks(rows, labels, [f"the rows of {name!r}" for name in evidence.adjuster.classes])
        thresholds = rows.by_class(labels, classes)
    elif by is None:
        thresholds = np.minimum(
            rows.for_neglected_classes(labels, classes), rows.class_limits(labels, classes)
        )
    else:
        thresholds = np.array([rows.threshold(slice(None))])
    if by == "segment":
        for name, column in evidence.scores.columns.segments.items():
            where = [f"the rows whose {name} is {value!r}" for value in (None, *column.values)]
            _check_masks(rows, column.codes + 1, where)
            segments.append(rows.by_segment(name, column))
    if np.isinf(thresholds).any():
        evidence.warn(
            f"{len(labels)} rows are too few to promise a coverage of {coverage:g}, so some "
            "classes are in every set. Fit on more rows, or ask for less coverage."
        )
    elif by is None and classes <= rows.enough:
        sizes = rows.sizes(labels, classes)[1]
        if sizes.min() < rows.fewest:
            evidence.warn(
                f"The sets cover {coverage:.0%} of all rows, but may seldom hold a class with "
                f"under {math.ceil(rows.fewest)} labelled rows, such as "
                f"{evidence.adjuster.classes[sizes.argmin()]!r}. Label more rows of it."
            )
    return Sets(coverage, _rounded_down(thresholds), tuple(segments))


def _check_masks(rows: _Calibration, groups: Vector, names: list[str]) -> None:
    """No set holds a masked class, so refuse a group whose true classes are masked too often."""
    totals, sizes = rows.sizes(groups, len(names))
    shares = ratio(np.bincount(groups, rows.weights * (rows.true[0] < 0), len(names)), totals)
    shares *= (sizes >= rows.enough) | (len(names) == 1)
    if (worst := shares.max()) > 1 - rows.coverage + 1e-9:
        raise InputError(
            code="masked_labels",
            cause=f"In {worst:.0%} of {names[shares.argmax()]} the true class is masked (its logit "
            f"is -inf), so no prediction sets can cover {rows.coverage:.0%}.",
            remedy="If those classes are unlikely rather than impossible, give them a low logit, "
            "or leave them out of rows sent as objects. Otherwise ask for a coverage under "
            f"{1 - worst:.2f}.",
        )


def _rounded_down(thresholds: Vector) -> Vector:
    """Keeps a probability that ties with its threshold in the set, however it was rounded."""
    return np.asarray(np.maximum(thresholds, 0) * (1 - ROUNDING), np.float32)


@stored("ancestors")
@dataclass(frozen=True, slots=True)
class Ancestors:
    """The deepest node above the predicted class whose probability is over `threshold`.

    So an unsure prediction of "beagle" backs off to "dog".
    """

    hierarchy: Hierarchy
    threshold: float

    @property
    def names(self) -> tuple[str, ...]:
        return self.hierarchy.names

    def answer(self, scored: Scored) -> Vector:
        nodes, masses = self.hierarchy.lineage(predicted_class(scored), scored.probabilities)
        depths = np.max((masses > self.threshold) * np.arange(len(nodes))[:, None], axis=0)
        return np.asarray(nodes[depths, np.arange(len(depths))])


def predicted_class(scored: Scored) -> Array:
    """The decision, or the likeliest class where the decision is an action."""
    is_class = scored.decided < scored.logits.shape[1]
    return namespace(is_class).where(is_class, scored.decided, scored.likeliest)


DEFAULT_TARGET = 0.95
"""How often an ancestor holds the true class, unless the fit has a `target_accuracy`."""


def fit_ancestors(evidence: Evidence) -> Ancestors | None:
    """Split conformal prediction, but never naming a node that is likelier wrong than right."""
    if (hierarchy := evidence.problem.spec.hierarchy) is None:
        return None

    def wrong_mass(scored: Scored, labels: Array) -> Array:
        """The largest probability of a node above the prediction that lacks the true class."""
        nodes, masses = hierarchy.lineage(predicted_class(scored), scored.probabilities)
        wrong = nodes != beside(hierarchy.levels, nodes)[:, labels]
        return namespace(masses).max(masses * wrong, axis=0)

    target = evidence.request.target_accuracy or DEFAULT_TARGET
    masses = measure(evidence.held_out.parts, {"masses": wrong_mass})["masses"]
    threshold = -covering(-masses, evidence.weights, target)
    if np.isinf(threshold):  # Too few rows to show the target, so trust the probabilities.
        threshold = max(masses.max(), target)
    return Ancestors(hierarchy, float(max(threshold, min(target, 0.5))))
