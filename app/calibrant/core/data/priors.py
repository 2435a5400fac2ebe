"""Class priors: the one that a caller names, and the one that some rows were drawn from."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Literal, TypeAlias

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.errors import InputError

NamedPrior: TypeAlias = Literal["validation", "balanced"] | Sequence[float] | Mapping[str, float]


def balanced(classes: int) -> Vector:
    return np.full(classes, 1 / classes)


def row_weights(
    labels: Vector, prior: Vector | None, sample_weights: Vector | None = None
) -> Vector:
    """Weights that sum to 1, under which the rows have `prior` among the classes that they hold.

    Within a class they are in proportion to `sample_weights`.
    """
    weights = np.ones(len(labels)) if sample_weights is None else sample_weights
    if prior is not None:
        totals = np.bincount(labels, weights)
        reweighted = weights * prior[labels] / np.where(totals > 0, totals, 1)[labels]
        weights = reweighted if reweighted.any() else weights
    return np.asarray(weights / weights.sum())


def effective_size(weights: Vector) -> float:
    """Kish's effective sample size; 0 without any weight."""
    if not np.any(weights):
        return 0.0
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def read_prior(named: NamedPrior, classes: Sequence[str]) -> Vector | None:
    """The prior that a caller named, summing to 1; None for `validation`."""
    if isinstance(named, str):
        return None if named == "validation" else balanced(len(classes))
    if isinstance(named, Mapping):
        known = set(classes)
        odd = chain((n for n in named if n not in known), (n for n in classes if n not in named))
        if (name := next(odd, None)) is not None:
            raise InputError(
                code="bad_prior",
                cause=f"The prior and the model disagree on whether {name!r:.80} is a class.",
                remedy="Give a share for each of the model's classes, and no others.",
            )
        named = [named[name] for name in classes]
    if len(named) != len(classes):
        raise InputError(
            code="bad_prior",
            cause=f"The prior has {len(named)} shares, but the model has {len(classes)} classes.",
            remedy="Give one share a class, in the order the classes were registered.",
        )
    shares = np.asarray(named, np.float64)
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.max() > 0):
        raise InputError(
            code="bad_prior",
            cause="The prior's shares are negative, not finite, or all 0.",
            remedy="Give each class its share or its count of the rows that you expect.",
        )
    shares = shares / shares.max()
    return np.asarray(shares / shares.sum())


_EXPECTED_ROWS = 3.0
"""A class that should have this many rows has none by chance one time in twenty."""
_POWERS = np.linspace(0, 1.5, 31)
_NATS_FOR_A_POWER = 3.0
"""The log likelihood ratio, about 20 to 1, by which a power of the counts must beat uniform."""


def left_out(sizes: Vector, counts: Vector | None = None) -> Vector:
    """Flags for classes that have no rows because nobody collected any, not because of chance.

    Chance explains absent classes when others were seen just once or twice: Good and Turing's
    share of unseen rows is then large, or Chao's number of unseen classes is. It also explains
    a class that is too rare in the training `counts` to be expected, if the rows follow those.
    """
    flags: Vector = sizes == 0
    if not flags.any():
        return flags
    if counts is not None:
        seen = counts[~flags] / counts[~flags].sum()
        if sizes[~flags] @ np.log(seen * len(seen)) >= 0:  # Likelier than uniform.
            flags = flags & (sizes.sum() * counts / counts.sum() > _EXPECTED_ROWS)
    sizes = np.ceil(sizes)
    absent, once, twice = (np.count_nonzero(sizes == size) for size in range(3))
    by_chance = once > 0.02 * sizes.sum() or absent <= 3 * once * (once + 1) / (2 * (twice + 1))
    return flags & (not by_chance)


def left_out_shift(sizes: Vector, counts: Vector | None = None) -> Vector:
    """Shifts to logits that take the classes that were left out from a softmax."""
    return np.where(left_out(sizes, counts), -1e4, 0.0)


def observed_prior(sizes: Vector, counts: Vector | None = None) -> Vector:
    """The prior that rows with these class sizes were drawn from. No class gets 0.

    Frequencies are shrunk towards a uniform prior, or a power of the training counts if they follow
    one, by as much as sampling noise explains the difference (the Dirichlet-multinomial's method
    of moments), and wholly if it is within two standard errors. Classes that were left out keep
    their share of that smooth prior.
    """
    sampled = ~left_out(sizes, counts)
    prior: Vector = np.ones(len(sizes)) if counts is None else _power_law(sizes, counts, sampled)
    prior /= prior[sampled].sum()
    rows, seen, smooth = sizes.sum(), sizes[sampled], prior[sampled]
    freedom = max(len(seen) - 1, 1)
    spread = ((seen - rows * smooth) ** 2 / (rows * smooth)).sum() / freedom
    if spread > 1 + 2 * np.sqrt(2 / freedom):
        strength = max((rows - spread) / (spread - 1), 1.0)
        prior[sampled] = (seen + strength * smooth) / (rows + strength)
    prior /= prior.sum()
    return prior


def _power_law(sizes: Vector, counts: Vector, sampled: Vector) -> Vector:
    """The likeliest power of the counts, or their 0th unless another is clearly likelier."""
    logs = np.log(np.maximum(counts, 1.0))
    laws = np.exp(_POWERS[:, None] * logs)
    fits = _POWERS * (logs @ sizes) - sizes.sum() * np.log(laws @ sampled)
    fits[0] += _NATS_FOR_A_POWER
    return np.array(laws[fits.argmax()])
