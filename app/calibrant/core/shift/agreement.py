"""Agreement-on-the-line (Baek et al., arXiv 2206.13089): accuracy from how often models agree."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift.normal import probit, unprobit


@dataclass(frozen=True, slots=True)
class Agreements:
    """For pairs of models, by number, the share of rows on which both predict the same class."""

    pairs: Vector
    id: Vector
    ood: Vector

    def model_means(self, values: Vector, models: int) -> Vector:
        """The mean of `values` over each model's pairs; NaN for a model in none."""
        totals = np.bincount(self.pairs.ravel(), np.repeat(values, 2), models)
        counts = np.bincount(self.pairs.ravel(), minlength=models)
        return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def aline(agreements: Agreements, id_accuracy: Vector) -> tuple[Vector, Vector]:
    """ALine-S's and ALine-D's shifted accuracies. Neither looks at a shifted label.

    ALine-D's equations are solved for each model's distance from ALine-S. That is the paper's
    answer when all pairs are given, and the solution nearest to ALine-S when too few are.
    """
    before, after = probit(agreements.id), probit(agreements.ood)
    slope, intercept = np.polyfit(before, after, 1)
    simple = slope * probit(id_accuracy) + intercept

    residuals = after - (slope * before + intercept)
    models, ends = len(id_accuracy), agreements.pairs.ravel()
    gram = np.diag(np.bincount(ends, minlength=models)).astype(np.float64)
    np.add.at(gram, (ends, agreements.pairs[:, ::-1].ravel()), 1)
    moments = 2 * np.bincount(ends, np.repeat(residuals, 2), models)
    return unprobit(simple), unprobit(simple + np.linalg.lstsq(gram, moments)[0])
