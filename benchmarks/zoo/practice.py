"""Varied problems made from the design models, read as the headline estimate reads them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.zoo.cases import Rows, cases, load
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.steps import Affine
from calibrant.core.data.dataset import LabelledData
from calibrant.core.outputs import Outputs
from calibrant.core.shift.baseline import Baseline
from calibrant.core.shift.clues import Clues, clues
from calibrant.core.shift.opinions import opinions
from calibrant.core.shift.sample import Sample

VIEWS = 30
CASES_A_VIEW = 20


@dataclass(frozen=True)
class Exercise:
    """What the headline sees, and the answers: the accuracy, and how much of EM's mix is real."""

    model: str
    kind: str
    reference_accuracy: float
    reference_opinions: dict[str, float]
    opinions: dict[str, float]
    clues: Clues
    rows: int
    reference_rows: int
    accuracy: float
    real_share: float


def exercises(path: Path, rng: np.random.Generator) -> Iterator[Exercise]:
    """Each view has its own classes, sizes, mix and decision rule, so no model is recognised."""
    reference, pool, corrupted = load(path)
    for _ in range(VIEWS):
        view = _view(reference + pool, corrupted, rng)
        if len(view[0]) >= 100:
            yield from _exercises(path.stem, *view, rng)


def _view(clean: Rows, corrupted: dict[str, Rows], rng: np.random.Generator):
    classes = clean.logits.shape[1]
    if rng.random() < 0.5:
        sizes = np.bincount(clean.labels, minlength=classes)
        wanted = round(np.exp(rng.uniform(np.log(max(2, classes // 8)), np.log(classes))))
        wanted = 2 if rng.random() < 0.2 else wanted
        kept = np.sort(rng.choice(classes, wanted, replace=False, p=sizes / sizes.sum()))
        clean, classes = clean.among(kept), wanted
        corrupted = {name: rows.among(kept) for name, rows in corrupted.items()}
    if rng.random() < 0.2:
        seed = rng.integers(1 << 30)  # The same seed skews every split to the same mix.
        clean = clean.skewed(np.random.default_rng(seed), 1)
        corrupted = {n: r.skewed(np.random.default_rng(seed), 1) for n, r in corrupted.items()}
    clean = clean.drawn(rng, len(clean))
    is_thin = rng.random() < (0.35 if classes > 50 else 0.1)
    rows = min(rng.integers(150, 500) if is_thin else 2500, len(clean) // 2)
    most = rng.integers(150, 500) if rng.random() < (0.6 if is_thin else 0.1) else 2000
    return clean[:rows], clean[rows:], corrupted, most


def _exercises(model, reference, pool, corrupted, most, rng) -> Iterator[Exercise]:
    classes = reference.logits.shape[1]
    features = reference.features if rng.random() < 0.4 else None
    data = LabelledData(Outputs(reference.logits, features=features), reference.labels, classes)
    adjuster = Adjuster(tuple(map(str, range(classes))))
    if rng.random() < 0.5:
        fitted = Baseline.of(data, adjuster).calibration
        bias = fitted.bias + rng.normal(0, 0.5, classes) * (rng.random() < 0.3)
        adjuster = replace(adjuster, steps=(Affine.of(fitted.scale, bias),))
    base = Baseline.of(data, adjuster)
    own = opinions(base.sample, base).accuracies

    offered = list(cases(pool, corrupted, rng))
    for choice in rng.choice(len(offered), CASES_A_VIEW, replace=False):
        target = offered[choice].target.drawn(rng, most)
        if len(target) < 50:
            continue
        outputs = Outputs(target.logits, features=None if features is None else target.features)
        sample = Sample.read(outputs, np.arange(len(target)), adjuster, 0.0)
        opinion = opinions(sample, base)
        claimed = opinion.mix - base.mix
        real = np.bincount(target.labels, minlength=classes) / len(target) - base.mix
        yield Exercise(
            model=model,
            kind=offered[choice].kind,
            reference_accuracy=base.correct.mean(),
            reference_opinions=own,
            opinions=opinion.accuracies,
            clues=clues(sample, base, opinion),
            rows=len(target),
            reference_rows=len(reference),
            accuracy=np.mean(sample.decided == target.labels),
            real_share=np.clip(real @ claimed / max(claimed @ claimed, 1e-12), 0, 1),
        )
