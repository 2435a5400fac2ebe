"""Pairs of a labelled reference and a shifted target, cut from a model's cached outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calibrant.core.arrays import softmax


@dataclass(frozen=True)
class Rows:
    logits: np.ndarray
    features: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows) -> "Rows":
        return Rows(self.logits[rows], self.features[rows], self.labels[rows])

    def __add__(self, other: "Rows") -> "Rows":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Rows(*map(np.concatenate, pairs))

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.logits.argmax(axis=1) == self.labels))

    @property
    def overconfidence(self) -> float:
        return float(softmax(self.logits).max(axis=1).mean()) - self.accuracy

    def drawn(self, rng: np.random.Generator, most: int) -> "Rows":
        return self[rng.permutation(len(self))[:most]]

    def skewed(self, rng: np.random.Generator, spread: float) -> "Rows":
        """Thin out each class by its own log-normal factor. No row is repeated."""
        kept = np.exp(spread * rng.normal(size=self.logits.shape[1]))[self.labels]
        return self[rng.random(len(self)) < kept / np.quantile(kept, 0.85)]

    def leaning(self, rng: np.random.Generator) -> "Rows":
        """Favour the rows that lie far along a random direction of the features."""
        along = self.features @ rng.normal(size=self.features.shape[1])
        return self[(along - along.mean()) / along.std() > rng.logistic(scale=0.5, size=len(self))]

    def among(self, classes: np.ndarray) -> "Rows":
        """The smaller problem of telling only these classes, in rising order, apart."""
        kept = self[np.isin(self.labels, classes)]
        return Rows(kept.logits[:, classes], kept.features, classes.searchsorted(kept.labels))


@dataclass(frozen=True)
class Case:
    kind: str
    name: str
    target: Rows


def load(path: Path) -> tuple[Rows, Rows, dict[str, Rows]]:
    """The reference, more rows like it, and the corrupted rows by name."""
    with np.load(path) as arrays:
        splits = {
            name: Rows(*(arrays[f"{name}/{key}"] for key in ("logits", "features", "labels")))
            for name in dict.fromkeys(key.split("/")[0] for key in arrays)
        }
    return splits.pop("reference"), splits.pop("pool"), splits


def cases(pool: Rows, corrupted: dict[str, Rows], rng: np.random.Generator) -> Iterator[Case]:
    """Every corruption; and no shift, label shift, and blends of these, drawn by `rng`."""
    for draw in range(3):
        yield Case("none", f"none-{draw}", pool.drawn(rng, 2000))
    for draw, spread in enumerate((0.5, 1, 1, 1.5, 2, 3)):
        yield Case("label shift", f"mix-{draw}", pool.skewed(rng, spread).drawn(rng, 2000))
    for draw in range(2):
        yield Case("subpopulation", f"leaning-{draw}", pool.leaning(rng).drawn(rng, 2000))
    for factor in (rng.uniform(0.3, 0.9), rng.uniform(1.1, 3)):
        rows = pool.drawn(rng, 2000)
        yield Case(
            "logit scale",
            f"scale-{factor:.1f}",
            replace(rows, logits=rows.logits * np.float32(factor)),
        )
    for name, rows in corrupted.items():
        yield Case("corruption", name, rows)
    for name in rng.choice(list(corrupted), 6, replace=False):
        yield Case("corruption and label shift", f"{name}+mix", corrupted[name].skewed(rng, 1))
    for name in rng.choice(list(corrupted), 3, replace=False):
        blend = corrupted[name].drawn(rng, 700) + pool.drawn(rng, 1300)
        yield Case("some rows corrupted", f"{name}+clean", blend)
