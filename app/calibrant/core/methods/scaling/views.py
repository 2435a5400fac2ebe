"""The rows that a fit reads, the scale it reads them at, and the way back to the problem's mix."""

from dataclasses import replace

import numpy as np

from calibrant.core.adjuster.adjuster import prior_shift
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import best_columns, host
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import observed_prior
from calibrant.core.methods.base import Problem
from calibrant.core.methods.temperature import fit_temperature

_PLENTY, _PLENTY_A_CLASS = 200_000, 1000


def lean(data: LabelledData) -> LabelledData:
    """Without features, which are costly to copy, unless the logits come from them."""
    if data.intake.retrained or data.outputs.kind == "features":
        return data
    return replace(data, outputs=replace(data.outputs, features=None))


def subsample(data: LabelledData, size: int = 1 << 21) -> LabelledData:
    """Rows holding about `size` numbers: enough for a mean or a covariance."""
    data = lean(data)
    width = max(data.classes, *(array.shape[1] for array in data.outputs.arrays.values()))
    return data.sample(min(max(size // width, 400), 20_000))


def starting_rows(data: LabelledData) -> LabelledData:
    """A few rows for a first temperature; more where the model makes too few mistakes on those."""
    for size in (1 << 16, 1 << 20):
        sample = subsample(data, size)
        if np.count_nonzero(host(best_columns(sample.whole().logits)) != sample.labels) >= 30:
            return sample
    return subsample(data, 1 << 23)


def enough(data: LabelledData, affordable: int) -> LabelledData:
    """As many rows as can still move a fit, up to `affordable`: more where a class is rare."""
    sizes = data.class_sizes
    wanted = max(_PLENTY, _PLENTY_A_CLASS * len(data) // sizes[sizes > 0].min())
    return lean(data).sample(min(wanted, affordable))


def tempered(data: LabelledData) -> Affine:
    """The step to centred logits of a known scale, so that one set of priors suits any classifier.

    A temperature alone flattens logits that are biased enough to be mostly wrong, however well
    they rank the rows. Those lose each class's mean first.
    """
    sample, centre = starting_rows(data), Affine.of(anchor="mean")
    means = host(sample.through(centre).whole().logits).mean(axis=0)
    unbias = centre.then(Affine.of(shift=-means))
    plain, unbiased = (fit_temperature(sample.through(step)) for step in (centre, unbias))
    step, temperature = (unbias, unbiased) if plain > 4 * unbiased else (centre, plain)
    return step.then(Affine.of(1 / temperature))


def to_prior(data: LabelledData, problem: Problem) -> tuple[Affine, ...]:
    """The step, if any, from the rows' own class mix to the problem's."""
    if problem.prior is None:
        return ()
    return (prior_shift(observed_prior(data.class_sizes, problem.spec.counts), problem.prior),)


def from_prior(data: LabelledData, problem: Problem) -> tuple[Affine, ...]:
    """The step that undoes `to_mix`."""
    return tuple(Affine.of(shift=-step.shift) for step in to_prior(data, problem))
