"""A labelled dataset under one version, prepared once and compared with any number of targets."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.temperature import fit_temperature
from calibrant.core.selection.folds import held_out_rows
from calibrant.core.shift.baseline import Baseline
from calibrant.core.shift.census import Census, census_size
from calibrant.core.shift.opinions import opinions
from calibrant.core.shift.published import Published
from calibrant.core.shift.sample import decisions, positions, some_rows
from calibrant.core.uncertainty.ood import KnnOodScorer
from calibrant.errors import InputError

FEWEST_ROWS = 10
STRANGENESS_ROWS = 1000
_NUMBERS_FOR_THRESHOLDS = 1 << 23


@dataclass(frozen=True, slots=True)
class Reference:
    adjuster: Adjuster
    floor: float
    temperature: float
    labels: Vector
    decided: Vector
    accuracy: float
    published: Published
    baseline: Baseline
    opinions: dict[str, float]
    """What each opinion says of the reference itself."""
    strangeness: KnnOodScorer

    @classmethod
    def of(
        cls,
        data: LabelledData,
        adjuster: Adjuster,
        floor: float = 0.0,
        held_out: Vector | None = None,
    ) -> "Reference":
        """`held_out` is the version's out-of-fold decisions, if it was fitted on this dataset."""
        known = replace(data.known(), intake=adjuster.intake)
        if len(known) < FEWEST_ROWS:
            raise InputError(
                code="missing_labels" if len(known) == 0 else "too_few_rows",
                cause=f"The reference has {len(known)} labelled rows, and needs {FEWEST_ROWS}.",
                remedy="Name a labelled dataset as `reference`; a thousand rows or more is best.",
            )
        drawn = known.sample(census_size(data.classes))
        decided = decisions(data.outputs, positions(drawn), adjuster)
        accuracy = float(np.mean(decided == drawn.labels))
        if held_out is not None:
            accuracy -= _optimism(known, positions(drawn), decided, held_out)

        fewer = drawn.sample(max(_NUMBERS_FOR_THRESHOLDS // data.classes, 2000))
        temperature = fit_temperature(fewer.through(*adjuster.steps))
        census = Census.take(data.outputs, positions(fewer), adjuster, temperature)

        baseline = Baseline.of(known, adjuster, floor)
        sample, some = baseline.sample, some_rows(len(baseline.sample), STRANGENESS_ROWS)
        features = None if sample.features is None else sample.features[some]
        return cls(
            adjuster=adjuster,
            floor=floor,
            temperature=temperature,
            labels=drawn.labels,
            decided=decided,
            accuracy=accuracy,
            published=Published.of(census, fewer.labels, known.class_sizes / len(known)),
            baseline=baseline,
            opinions=opinions(sample, baseline).accuracies,
            strangeness=KnnOodScorer.of(sample.logits[some], features),
        )


def _optimism(known: LabelledData, places: Vector, decided: Vector, held_out: Vector) -> float:
    """How much more often the version is right on rows because it was fitted on them."""
    rows = np.concatenate(held_out_rows(known.labels))
    _, ours, theirs = np.intersect1d(places, positions(known)[rows], return_indices=True)
    labels = known.labels[rows[theirs]]
    gain = np.sum(decided[ours] == labels) - np.sum(held_out[theirs] == labels)
    return max(float(gain), 0.0) / max(len(labels), 1)
