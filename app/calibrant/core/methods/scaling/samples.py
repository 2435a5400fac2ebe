"""The rows that a fit reads, the scale it reads them at, and the shift to the problem's prior."""

import numpy as np

from calibrant.core.adjuster.adjuster import prior_shift
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import best_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import observed_prior
from calibrant.core.methods.base import Problem
from calibrant.core.methods.temperature import fit_temperature

_PLENTY, _PLENTY_A_CLASS = 200_000, 1000
"""With these, sampling error costs under a thousandth of a nat a row."""
_MISTAKES_FOR_A_START = 30
_FLATTENED = 4.0
"""The ratio of two temperatures at which class biases, not overconfidence, explain the larger."""


def subsample(data: LabelledData, size: int = 1 << 21) -> LabelledData:
    """Rows holding about `size` numbers, in memory on the host: enough for a covariance."""
    data = data.without_features()
    width = max(data.classes, *(array.shape[1] for array in data.outputs.arrays.values()))
    return data.sample(min(max(size // width, 400), 20_000)).on_host()


def starting_rows(data: LabelledData) -> LabelledData:
    """A few rows for a first temperature; more where the model makes too few mistakes on those."""
    for size in (min(1 << 16, 4096 * data.classes), 1 << 20):
        sample = subsample(data, size)
        if len(sample) == len(data):
            return sample
        mistakes = np.count_nonzero(best_columns(sample.whole().logits) != sample.labels)
        if mistakes >= _MISTAKES_FOR_A_START:
            return sample
    return subsample(data, 1 << 23)


def fitting_rows(data: LabelledData, affordable: int) -> LabelledData:
    """As many rows as can still move a fit, up to `affordable`: more where a class is rare."""
    data = data.without_features()
    if len(data) <= min(_PLENTY, affordable):
        return data
    sizes = data.class_sizes
    wanted = max(_PLENTY, _PLENTY_A_CLASS * len(data) // sizes[sizes > 0].min())
    return data.sample(min(wanted, affordable))


def tempered(data: LabelledData) -> Affine:
    """The step to centred logits of a known scale, so that one set of priors suits any classifier.

    A temperature alone flattens logits that are biased enough to be mostly wrong, however well
    they rank the rows. Those lose each class's mean first.
    """
    sample, centre = starting_rows(data), Affine.of(anchor="mean")
    means = np.average(sample.through(centre).whole().logits, axis=0, weights=sample.weights)
    unbias = centre.then(Affine.of(shift=-means))
    plain = fit_temperature(sample)
    unbiased = fit_temperature(sample.through(Affine.of(shift=-means)))
    step, temperature = (unbias, unbiased) if plain > _FLATTENED * unbiased else (centre, plain)
    return step.then(Affine.of(1 / temperature))


def to_prior(data: LabelledData, problem: Problem) -> tuple[Affine, ...]:
    """The step, if any, from the rows' own class prior to the problem's."""
    if problem.prior is None:
        return ()
    return (prior_shift(observed_prior(data.class_totals, problem.spec.counts), problem.prior),)


def from_prior(data: LabelledData, problem: Problem) -> tuple[Affine, ...]:
    """The step that undoes `to_prior`."""
    return tuple(Affine.of(shift=-step.shift) for step in to_prior(data, problem))
