"""Every row's predicted class for every γ ≥ 0, from one pass over the logits.

Only a class that no rarer class outscores can ever win, and a row has a handful of those. As γ
grows the row passes from one to the next, so any objective is a step function of γ.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from calibrant.core.adjuster.base import Step
from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import Array, Vector, host, like, namespace, running_max
from calibrant.core.data.dataset import LabelledData

_WIDEST_LOG_SCALE = 20.0


class Family(Protocol):
    """One method under one choice of settings: a step for each value of γ."""

    @property
    def log_counts(self) -> Vector: ...

    @property
    def center(self) -> bool:
        """Whether each row's mean is taken out first."""

    @property
    def scales_classes(self) -> bool:
        """Whether γ gives each class a scale of its own, which no one temperature can undo."""

    @property
    def factors(self) -> Vector | None:
        """Factors under which the largest logit wins at γ = 0, if it does not as it is."""

    @property
    def settings(self) -> dict[str, Any]:
        """What sets it apart from the method's other families, as `params`."""

    def typical(self, temperature: float) -> float:
        """A γ to start looking from, for logits that need this temperature."""

    def step(self, gamma: float) -> Step: ...

    def crossing(self, leader: "Entries", rarer: "Entries") -> Vector:
        """The γ·(log n_leader − log n_rarer) at which the rarer class ties the leader, or inf."""


@dataclass(frozen=True, slots=True)
class Entries:
    """Entries of a matrix of logits, row by row."""

    rows: Vector
    classes: Vector
    logits: Vector

    def __getitem__(self, which: Vector | slice) -> "Entries":
        return Entries(self.rows[which], self.classes[which], self.logits[which])


def log_factors(logs: Vector) -> Vector:
    """Logarithms of class factors, about a geometric mean of 1 and safe in single precision."""
    centred: Vector = np.clip(logs - logs.mean(), -_WIDEST_LOG_SCALE, _WIDEST_LOG_SCALE)
    return centred.astype(np.float32)


_CHUNKS_AT_ONCE = 2
"""Most of the work is on a chunk's block maxima, which would be too few to repay a call."""


@dataclass(frozen=True, slots=True)
class Shortlist:
    """The classes that can win each row, rarest first, and each row's mean logit."""

    entries: Entries
    means: Vector

    @classmethod
    def of(cls, data: LabelledData, log_counts: Vector, family: Family) -> "Shortlist":
        order = np.argsort(log_counts, kind="stable")
        width = 1 << (len(order).bit_length() // 2)  # About √K, in whole SIMD registers.
        padded = np.pad(order, (0, -len(order) % width), mode="edge")
        columns, found = data.backend.put(padded), []
        for batch in data.batches(_CHUNKS_AT_ONCE):
            xp = namespace(batch.logits)
            scores, means = batch.logits, xp.mean(batch.logits, axis=1)
            if family.factors is not None:
                scores = (scores - family.center * means[:, None]) * like(family.factors, scores)
            ranked = xp.take(masked(scores, batch.mask), columns, axis=1)
            rows, places = _running_maxima(xp.reshape(ranked, (len(ranked), -1, width)))
            classes = columns[places]
            found.append((rows + batch.rows.start, classes, batch.logits[rows, classes], means))
        rows, classes, logits, means = (
            host(xp.concatenate(part)) for part in zip(*found, strict=True)
        )
        return cls(Entries(rows, classes, logits.astype(np.float64)), means)


def _running_maxima(blocks: Array) -> tuple[Array, Array]:
    """The row and place of each entry that beats all before it, given rows cut into blocks.

    Few blocks hold one, and their maxima say which.
    """
    xp, (_, count, width) = namespace(blocks), blocks.shape
    tops = xp.max(blocks, axis=2)
    before = _best_before(tops, like(np.full((len(tops), 1), -np.inf), tops))
    rows, which = xp.nonzero(tops > before)
    inside = xp.take(xp.reshape(blocks, (-1, width)), rows * count + which, axis=0)
    block, offsets = xp.nonzero(inside > _best_before(inside, before[rows, which][:, None]))
    return rows[block], which[block] * width + offsets


def _best_before(values: Array, start: Array) -> Array:
    return running_max(namespace(values).concatenate([start, values[:, :-1]], axis=1))


@dataclass(frozen=True, slots=True)
class Path:
    """The winners at γ = 0, then each γ at which a row passes from one class to another."""

    first: Vector
    gammas: Vector
    rows: Vector
    before: Vector
    after: Vector

    @classmethod
    def of(cls, shortlist: Shortlist, log_counts: Vector, family: Family) -> "Path":
        found = shortlist.entries
        if family.center:
            found = Entries(found.rows, found.classes, found.logits - shortlist.means[found.rows])
        left = np.arange(len(found.rows))
        gammas = np.append(_crossings(found[:-1], found[1:], log_counts, family), np.nan)
        # A class that is overtaken before it would take over never wins.
        while (passed := gammas[:-1] <= gammas[1:]).any():
            kept = np.flatnonzero(np.append(True, ~passed))
            left, gammas, gaps = left[kept], gammas[kept], np.flatnonzero(np.diff(kept) > 1)
            gammas[gaps] = _crossings(found[left[gaps]], found[left[gaps + 1]], log_counts, family)

        classes, at = found.classes[left], np.flatnonzero(gammas < np.inf)
        at = at[np.argsort(gammas[at])]
        first = classes[np.isnan(gammas)]
        return cls(first, gammas[at], found.rows[left[at]], classes[at + 1], classes[at])


def _crossings(rarer: Entries, commoner: Entries, log_counts: Vector, family: Family) -> Vector:
    """The γ at which each rarer class overtakes the commoner; NaN where their rows differ."""
    apart = np.abs(log_counts[commoner.classes] - log_counts[rarer.classes])
    with np.errstate(divide="ignore", invalid="ignore"):
        gammas: Vector = np.maximum(family.crossing(commoner, rarer) / apart, 0)
    gammas[np.isnan(gammas)] = np.inf
    gammas[rarer.rows != commoner.rows] = np.nan
    return gammas
