"""Pairs of a labelled reference and a shifted target, cut from a model's cached outputs."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.support.data import SHARED
from benchmarks.support.peers import CACHE
from benchmarks.zoo import tables
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.arrays import softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import Outputs
from calibrant.core.shift.reference import Reference, common_floor, floor_of

SHARED_LEFT_OUT = ("gsseduc", "satimage", "cancel", "imdb")


@dataclass(frozen=True)
class Rows:
    logits: np.ndarray
    """For a tabular model, these are its probabilities."""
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


@dataclass(frozen=True)
class Model:
    """A model's reference and cases. Models of one `data_set` are left out together."""

    name: str
    source: str
    kind: str
    reference: Rows
    cases: list[Case]

    @property
    def data_set(self) -> str:
        return self.name.split("-")[0]

    def labelled(self, rows: Rows, features: bool = False) -> LabelledData:
        outputs = Outputs.of(
            {self.kind: rows.logits, "features": rows.features if features else None}
        )
        intake = InputTransform(floor_of(outputs))
        return LabelledData(outputs, rows.labels, rows.logits.shape[1], intake)

    def prepared(self, features: bool = False) -> tuple[Reference, ModelSpec]:
        """The reference under the unadjusted model."""
        data = self.labelled(self.reference, features)
        spec = ModelSpec(tuple(map(str, range(data.classes))))
        floor = common_floor(data.intake.floor)
        return Reference.of(data, Adjuster(spec.classes, data.intake), floor), spec


def models(role: str, zoo: bool = True) -> Iterator[Model]:
    """The models of one of `tables.ROLES`."""
    for path in sorted((SHARED / "tabular").glob("*.npz")):
        if role == ("test" if path.stem.split("-")[0] in SHARED_LEFT_OUT else "design"):
            yield _tabular(path, "shared tables")
    for path in tables.build(tables.ROLES[role]):
        yield _tabular(path, "R tables")
    left_out = role == "test"
    paths = sorted((CACHE / "zoo" / ("left-out" if left_out else role)).glob("*.npz"))
    for number, path in enumerate(paths if zoo else ()):
        reference, pool, corrupted = load(path)
        rng = np.random.default_rng(number if left_out else zlib.crc32(path.stem.encode()))
        yield Model(path.stem, "zoo", "logits", reference, list(cases(pool, corrupted, rng)))


def _tabular(path: Path, source: str) -> Model:
    """Up to four runs of 1,000 test rows, four thinnings of the classes, and each natural shift."""
    with np.load(path) as arrays:
        names = [key.removesuffix("_labels") for key in arrays if key.endswith("_labels")]
        splits = {
            n: Rows(*[arrays[f"{n}_probabilities"]] * 2, arrays[f"{n}_labels"]) for n in names
        }
    reference, test = splits.pop("val"), splits.pop("test")
    starts = range(0, min(len(test) - 999, 4000), 1000)
    found = [Case("none", f"none{at // 1000}", test[at : at + 1000]) for at in starts]
    rng, classes = np.random.default_rng(zlib.crc32(path.stem.encode())), test.logits.shape[1]
    common = np.bincount(test.labels, minlength=classes) > 0.005 * len(test)
    for draw, spread in enumerate((0.5, 1, 1, 2)):
        kept = np.exp(spread * rng.normal(size=classes))
        rows = test[rng.random(len(test)) < kept[test.labels] / kept[common].max()][:2000]
        found += [Case("label shift", f"mix{draw}", rows)] * (len(rows) >= 200)
    if "missing" in splits:
        found.append(Case("missing inputs", "missing", splits.pop("missing")))
    found += [Case("natural", name.removeprefix("shift_"), rows) for name, rows in splits.items()]
    return Model(path.stem, source, "probabilities", reference, found)
