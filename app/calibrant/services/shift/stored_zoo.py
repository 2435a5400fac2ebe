"""Accuracy, LCA distance and agreement of stored models, worked out from their datasets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.outputs import UNLABELLED
from calibrant.core.shift.agreement import Agreements
from calibrant.core.shift.census import census_size
from calibrant.core.shift.lines import Zoo
from calibrant.core.shift.sample import decisions, some_rows
from calibrant.errors import InputError
from calibrant.services import datasets, models, versions
from calibrant.storage.store import Store


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    model: str
    version: int | None
    id_dataset: str
    ood_dataset: str


@dataclass(frozen=True, slots=True)
class _Run:
    """A version's decisions on a dataset, or on a fixed sample of a very large one."""

    rows: int
    decided: Vector
    labels: Vector

    @property
    def known(self) -> Vector:
        return np.not_equal(self.labels, UNLABELLED)

    @property
    def accuracy(self) -> float:
        return (
            float(np.mean((self.decided == self.labels)[self.known]))
            if self.known.any()
            else np.nan
        )

    def renumbered(self, numbers: Vector) -> "_Run":
        labels = np.where(self.known, numbers[self.labels], UNLABELLED)
        return replace(self, decided=numbers[self.decided], labels=labels)


def measure(store: Store, members: Sequence[Member]) -> tuple[Zoo, list[str]]:
    """The zoo, and any warnings. Decisions are compared by name, so class order may differ."""
    numbers: dict[str, int] = {}
    before, after, distances, classes = [], [], [], None
    for member in members:
        spec = models.load_spec(store, member.model)
        classes = classes or set(spec.classes)
        if odd := sorted(classes ^ set(spec.classes)):
            raise InputError(
                code="different_classes",
                cause=f"{members[0].model!r} and {member.model!r} disagree on whether {odd[0]!r} "
                "is a class.",
                remedy="Compare models of the same task.",
            )
        names, (clean, shifted) = _runs(store, member)
        if not clean.known.any():
            raise InputError(
                code="missing_labels",
                cause=f"The dataset {member.id_dataset!r} of {member.model!r} has no labels.",
                remedy="Name a labelled in-distribution dataset as `id_dataset`.",
            )
        wrong = clean.known & (clean.decided != clean.labels) & (clean.decided < len(classes))
        if spec.hierarchy is None or not wrong.any():
            distances.append(np.nan)
        else:
            distances.append(
                spec.hierarchy.between(clean.labels[wrong], clean.decided[wrong]).mean()
            )
        own = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
        before.append(clean.renumbered(own))
        after.append(shifted.renumbered(own))

    agreements = _agreements(before, after)
    zoo = Zoo(
        names=tuple(member.name for member in members),
        id_accuracy=np.array([run.accuracy for run in before]),
        id_lca=np.array(distances),
        ood_accuracy=np.array([run.accuracy for run in after]),
        agreements=agreements,
    )
    return zoo, [_UNALIGNED] * (agreements is None)


_UNALIGNED = (
    "Agreement is not used, because the models' datasets do not hold the same inputs in the same "
    "order: their sizes or their labels differ."
)


def _runs(store: Store, member: Member) -> tuple[tuple[str, ...], list[_Run]]:
    number = versions.get(store, member.model, member.version).version
    adjuster, runs = versions.load_adjuster(store, member.model, number), []
    for name in (member.id_dataset, member.ood_dataset):
        data = datasets.open_dataset(store, member.model, name)
        rows = some_rows(len(data), census_size(data.classes))
        runs.append(_Run(len(data), decisions(data.outputs, rows, adjuster), data.labels[rows]))
    return adjuster.decisions, runs


def _agreements(before: list[_Run], after: list[_Run]) -> Agreements | None:
    if not (_aligned(before) and _aligned(after)):
        return None
    pairs = np.column_stack(np.triu_indices(len(before), 1))
    first, second = (
        np.array([np.mean(runs[a].decided == runs[b].decided) for a, b in pairs])
        for runs in (before, after)
    )
    return Agreements(pairs, first, second)


def _aligned(runs: list[_Run]) -> bool:
    """As far as can be told. A few labels may differ, as they do once some have been corrected."""
    if len({run.rows for run in runs}) > 1:
        return False
    fullest = max(runs, key=lambda run: int(run.known.sum()))
    differing = [(run.labels != fullest.labels)[run.known & fullest.known] for run in runs]
    return all(each.sum() <= 0.05 * len(each) for each in differing)
