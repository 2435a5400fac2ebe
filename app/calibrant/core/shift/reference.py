"""A labelled dataset under one version, prepared once and compared with any number of targets."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import DEFAULT_FLOOR, masked
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import DatasetValidator
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.methods.temperature import fit_temperature
from calibrant.core.outputs import Outputs
from calibrant.core.predict import refuse_for_tags
from calibrant.core.shift.label_shift import Calibration, Source
from calibrant.core.shift.published import PublishedMethods
from calibrant.core.shift.sample import (
    Decisions,
    PredictionSummary,
    Sample,
    decisions,
    positions,
    sample_size,
    some_rows,
    summary_size,
    weights_of,
)
from calibrant.core.uncertainty.ood import KnnOodScorer, NeighborIndex
from calibrant.core.version import MetadataSummary
from calibrant.errors import InputError

MIN_ROWS = 10
OOD_ROWS = 1000
NEIGHBOR_ROWS = 2000
_MIN_NEIGHBORS_A_CLASS = 5
"""With fewer, a reference row that is left out lacks neighbours that a new row would have."""


@dataclass(frozen=True, slots=True)
class Neighbors:
    """Reference features, with each row's distance to its neighbours and their vote."""

    index: NeighborIndex
    rows: Vector
    """Their places in the reference's sample."""
    distances: Vector
    agreements: Vector
    """Whether the nearest other row's label is the row's decision."""

    @classmethod
    def of(cls, sample: Sample, labels: Vector) -> "Neighbors | None":
        rows = some_rows(len(sample), NEIGHBOR_ROWS)
        if sample.features is None or len(rows) < _MIN_NEIGHBORS_A_CLASS * sample.logits.shape[1]:
            return None
        index = NeighborIndex.of(sample.features[rows])
        nearest, distances = index.nearest()
        return cls(index, rows, distances, labels[rows][nearest] == sample.decided[rows])


@dataclass(frozen=True, slots=True)
class Reference:
    """Labelled rows from before the shift. Make one with `of`."""

    adjuster: Adjuster
    floor: float
    accuracy: float
    """Out of fold, if the version was fitted on these rows."""
    sample: Sample
    labels: Vector
    calibration: Calibration
    probabilities: Vector
    """Those of `sample`, under `calibration`."""
    source: Source
    summary: Decisions
    """The decisions on more rows than `sample` may hold."""
    summary_labels: Vector
    temperature: float
    published: PublishedMethods
    neighbors: Neighbors | None
    ood_scorer: KnnOodScorer

    @classmethod
    def of(
        cls,
        data: LabelledData,
        adjuster: Adjuster,
        floor: float = 0.0,
        fitted_here: MetadataSummary | None = None,
    ) -> "Reference":
        """Calibrate the classifier on the labelled rows of `data`.

        Args:
            data: Rows from before the shift, which the classifier was not trained on.
            adjuster: The version whose decisions are to be judged.
            floor: The `common_floor` of these rows and the targets.
            fitted_here: The version's metadata, if it was fitted on these very rows.

        Example:
            >>> reference = Reference.of(validation, version.adjuster)
        """
        refuse_for_tags(["estimate"] * (adjuster.intake.task == "multilabel"))
        known = replace(data.known(), intake=adjuster.intake)
        if len(known) < MIN_ROWS:
            raise InputError(
                code="missing_labels" if len(known) == 0 else "too_few_rows",
                cause=f"The reference has {len(known)} labelled rows, and needs {MIN_ROWS}.",
                remedy="Name a labelled dataset as `reference`; a thousand rows or more is best.",
            )
        outputs, classes = data.outputs, data.classes
        many = known.sample(summary_size(classes))
        decided = decisions(outputs, positions(many), adjuster)
        summary = Decisions(decided, weights_of(outputs, positions(many)))
        correct = decided == many.labels
        accuracy = float(summary.weights @ correct)
        if fitted_here is not None and fitted_here.metrics is not None:
            prior = None if fitted_here.prior == "validation" else adjuster.prior
            in_sample = float(row_weights(many.labels, prior, summary.weights) @ correct)
            accuracy -= max(in_sample - fitted_here.metrics.accuracy, 0)

        fewer = many.sample(max((1 << 23) // classes, 2000))
        weights = weights_of(outputs, positions(fewer))
        temperature = fit_temperature(fewer.through(*adjuster.steps), weights)
        scaled = PredictionSummary.read(outputs, positions(fewer), adjuster, temperature)
        shares = np.bincount(known.labels, weights_of(outputs, positions(known)), classes)

        drawn = known.sample(sample_size(outputs, classes))
        sample = Sample.read(outputs, positions(drawn), adjuster, floor)
        plain = LabelledData(Outputs(masked(sample.logits, sample.mask)), drawn.labels, classes)
        first_scale = 1 / fit_temperature(plain.sample(max((1 << 20) // classes, 500)))
        calibration = Calibration.fit(sample, drawn.labels, first_scale)
        probabilities = calibration.probabilities(sample.logits, sample.mask)

        some = some_rows(len(sample), OOD_ROWS)
        features = None if sample.features is None else sample.features[some]
        return cls(
            adjuster=adjuster,
            floor=floor,
            accuracy=min(max(accuracy, 0.0), 1.0),
            sample=sample,
            labels=drawn.labels,
            calibration=calibration,
            probabilities=probabilities,
            source=Source.of(probabilities, sample.weights),
            summary=summary,
            summary_labels=many.labels,
            temperature=temperature,
            published=PublishedMethods.of(scaled, fewer.labels, shares),
            neighbors=Neighbors.of(sample, drawn.labels),
            ood_scorer=KnnOodScorer.of(sample.logits[some], features),
        )

    @property
    def prior(self) -> Vector:
        """The class prior that `probabilities` are calibrated for. No share is 0."""
        return self.source.prior

    @property
    def rows(self) -> float:
        """The effective size of `sample`."""
        return self.source.rows

    @property
    def identification(self) -> float:
        """Tjur's R² over all classes: how much of the labels' variance the outputs explain."""
        squares = np.einsum("nk,nk->n", self.probabilities, self.probabilities)
        chance = self.prior @ self.prior
        return float(np.clip((self.sample.weights @ squares - chance) / (1 - chance), 0, 1))

    def weights(self, prior: Vector) -> Vector:
        """Importance weights, summing to 1, under which `sample` stands for rows of `prior`."""
        weights = self.sample.weights * ((prior / self.prior)[self.labels] + 1e-12)
        return np.asarray(weights / weights.sum())


def common_floor(*floors: float) -> float:
    """The least probability that datasets with these floors can all express; 0 for any.

    Without it, the zeros of rounded probabilities would look like drift.
    """
    return 0.0 if max(floors) <= DEFAULT_FLOOR else 2.0 ** math.ceil(math.log2(max(floors)))


def floor_of(outputs: Outputs) -> float:
    """What a probability of 0 stands for in these outputs."""
    if (probabilities := outputs.probabilities) is None:
        return DEFAULT_FLOOR
    some = probabilities[some_rows(len(outputs), sample_size(outputs, probabilities.shape[1]))]
    validator = DatasetValidator("probabilities", some.shape, some.dtype)
    validator.checked(some)
    return validator.floor
