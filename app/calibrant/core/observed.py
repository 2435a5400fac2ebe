"""The class mix that some labelled rows were drawn from."""

import numpy as np

from calibrant.core.arrays import Vector

_POWERS = np.linspace(0, 1.5, 31)
_NATS_FOR_A_POWER = 3.0


def left_out(sizes: Vector) -> Vector:
    """Flags for classes that have no rows because nobody collected any, not because of chance.

    Chance explains absent classes when others were seen just once or twice: Good and Turing's
    share of unseen rows is then large, or Chao's number of unseen classes is.
    """
    absent, once, twice = (int((sizes == size).sum()) for size in range(3))
    by_chance = once > 0.02 * sizes.sum() or absent <= 3 * once * (once + 1) / (2 * (twice + 1))
    flags: Vector = (sizes == 0) & (not by_chance)
    return flags


def bench(sizes: Vector) -> Vector:
    """Shifts to logits that take the classes that were left out from a softmax."""
    return np.where(left_out(sizes), -1e4, 0.0)


def observed_mix(sizes: Vector, counts: Vector | None = None) -> Vector:
    """The mix that rows with these class sizes were drawn from. No class gets 0.

    Frequencies are shrunk towards an even mix, or a power of the training counts if they follow
    one, by as much as sampling noise explains the difference (the Dirichlet-multinomial's method
    of moments), and wholly if it is within two standard errors. Classes that were left out keep
    their share of that smooth mix.
    """
    sampled = ~left_out(sizes)
    mix: Vector = np.ones(len(sizes)) if counts is None else _power_law(sizes, counts, sampled)
    mix /= mix[sampled].sum()
    rows, seen, smooth = sizes.sum(), sizes[sampled], mix[sampled]
    freedom = max(len(seen) - 1, 1)
    spread = ((seen - rows * smooth) ** 2 / (rows * smooth)).sum() / freedom
    if spread > 1 + 2 * np.sqrt(2 / freedom):
        strength = max((rows - spread) / (spread - 1), 1.0)
        mix[sampled] = (seen + strength * smooth) / (rows + strength)
    mix /= mix.sum()
    return mix


def _power_law(sizes: Vector, counts: Vector, sampled: Vector) -> Vector:
    """The likeliest power of the counts, or their 0th unless another is clearly likelier."""
    laws = np.maximum(counts, 1.0) ** _POWERS[:, None]
    fits = np.log(laws) @ sizes - sizes.sum() * np.log(laws @ sampled)
    fits[0] += _NATS_FOR_A_POWER
    return np.array(laws[fits.argmax()])
