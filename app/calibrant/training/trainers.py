"""The fits that retrain a head, `csada` and `lca-head`, and how they choose their settings."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice, product
from typing import Any

import numpy as np
import torch

from calibrant.core.adjuster.inputs import Head
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import observed_prior
from calibrant.core.methods.base import Fit, Fitted, Fold, Problem
from calibrant.core.methods.temperature import fit_temperature
from calibrant.core.metrics.intervals import Z95, ratio
from calibrant.core.metrics.scores import as_metric
from calibrant.core.selection.comparison import Candidate, CrossValidation
from calibrant.training.heads import BATCH, Loss, TrainableHead, cross_entropy
from calibrant.training.losses import CsadaLoss, LcaSoftLabelLoss, interpolate

Params = Mapping[str, Any]
Train = Callable[[Params], Iterator[tuple[Params, Head]]]
"""Trains under one setting and yields checkpoints, the same ones every time."""


@dataclass(frozen=True, slots=True)
class _Search:
    """A method's settings. `control` is the one that is plain cross-entropy."""

    name: str
    trainer: Callable[[LabelledData, Vector | None], Train]
    """From the rows to train on, and the class prior to draw batches by."""
    settings: Sequence[Params]
    control: Params


@dataclass(eq=False)
class _Checkpoint(Candidate):
    """The head at one `position` among those that training under `setting` yields."""

    setting: Params = field(default_factory=dict)
    position: int = 0
    params: Params = field(default_factory=dict)

    def head(self, train: Train) -> Head:
        """Trained again, since keeping every checkpoint's weights could fill the memory."""
        return next(islice(train(self.setting), self.position, None))[1]

    def fitted(self, head: Head, log_temperature: float) -> Fitted:
        temperature = float(np.exp(log_temperature))
        params = {**self.params, "temperature": temperature}
        return Fitted((Affine.of(1 / temperature),), params, head=head)


def fit_csada(data: LabelledData, problem: Problem) -> Fitted:
    """Fine-tune the head with `CsadaLoss`, and choose λ, τ and when to stop."""
    costs, pinned = problem.spec.costs, problem.params
    assert costs is not None
    start = TrainableHead.start(data, problem.spec.head, pinned.get("hidden", 0))
    longest = _steps(data, problem)
    stops = {longest} if "steps" in pinned else {longest // part for part in (8, 4, 2, 1)}
    fixed = {"hidden": pinned.get("hidden", 0), "epsilon": pinned.get("epsilon", 0.5)}

    def trainer(rows: LabelledData, prior: Vector | None) -> Train:
        amount = _mean_amounts(data if rows.columns.amounts is None else rows)

        def train(setting: Params) -> Iterator[tuple[Params, Head]]:
            head, generator = deepcopy(start), torch.Generator().manual_seed(0)
            strengths = fixed["epsilon"], setting["lambda"], setting["tau"]
            loss = CsadaLoss(costs, *strengths, generator=generator, amount=amount)
            for step in head.descend(loss, rows, prior, longest):
                if step in stops:
                    yield {**setting, "steps": step, **fixed}, head.export()

        return train

    settings = _grid(pinned, {"lambda": (0.25, 1.0), "tau": (1.0, 3.0)})
    return _retrain(_Search("csada", trainer, settings, {"lambda": 0.0, "tau": 0.0}), data, problem)


def fit_lca_head(data: LabelledData, problem: Problem) -> Fitted:
    """Fine-tune the head with `LcaSoftLabelLoss`, and choose its settings and the interpolation."""
    hierarchy, pinned = problem.spec.hierarchy, problem.params
    assert hierarchy is not None
    start, steps = TrainableHead.start(data, problem.spec.head), _steps(data, problem)
    shares = [pinned["alpha"]] if "alpha" in pinned else [0.1, 0.25, 0.5, 0.75, 1.0]
    control = {"alpha": 0.0}

    def trainer(rows: LabelledData, prior: Vector | None) -> Train:
        def trained(loss: Loss) -> TrainableHead:
            head = deepcopy(start)
            deque(head.descend(loss, rows, prior, steps), maxlen=0)
            return head

        plain = cache(lambda: trained(cross_entropy))

        def train(setting: Params) -> Iterator[tuple[Params, Head]]:
            if setting is control:
                yield {**control, "steps": steps}, plain().export()
                return
            loss = LcaSoftLabelLoss(hierarchy, setting["lambda"], setting["power"], setting["form"])
            soft = trained(lambda head, inputs, labels: loss(head(inputs), labels))
            for share in shares:
                params = {**setting, "alpha": share, "steps": steps}
                yield params, interpolate(plain(), soft, share).export()

        return train

    settings = _grid(pinned, {"form": ("ce", "bce"), "lambda": (0.03, 1.0), "power": (25.0, 1.0)})
    return _retrain(_Search("lca-head", trainer, settings, control), data, problem)


def _retrain(search: _Search, data: LabelledData, problem: Problem) -> Fitted:
    """Cross-validate every checkpoint, and train the best on all the rows, or on `problem.train`.

    The figures are nested: each fold is scored under the checkpoint that the other folds prefer.
    """
    validation = CrossValidation(data, problem)
    folds, prior = range(len(validation.held_out)), problem.prior
    if problem.train is None:
        final = search.trainer(data, prior)
        trainers = [search.trainer(validation.training(fold) or data, prior) for fold in folds]
    else:  # It may be far larger than the device's memory, so it is sent a batch at a time.
        prior = observed_prior(data.class_totals, problem.spec.counts) if prior is None else prior
        train = replace(problem.train, backend=data.backend, check_cancelled=data.check_cancelled)
        final = search.trainer(train, prior)
        trainers = [final] * len(folds)

    raw = Candidate("raw")
    for _ in folds:
        validation.record(raw, Fitted(), keep=False)
    controls = _checkpoints(search.control, trainers, validation)
    candidates = []
    for done, setting in enumerate(search.settings, 1):
        problem.progress(done / (len(search.settings) + 2))
        candidates += _checkpoints(setting, trainers, validation)

    (picks, own), plain = validation.nested(candidates), validation.nested(controls)[1]
    winner, head_of = validation.best(candidates), cache(_Checkpoint.head)
    heads = [head_of(pick, train) for pick, train in zip(picks, trainers, strict=True)]
    logs = np.log(
        [_temperature(heads[n], data.take(validation.held_out[n]), problem) for n in folds]
    )
    others = (logs.sum() - logs) / (len(logs) - 1) if len(logs) > 1 else logs

    def metric(losses: Vector) -> float:
        return float(as_metric(problem.objective, validation.mean(losses)))

    def beats(losses: Vector) -> bool:
        gap, error = validation.gap(own, losses)
        return gap + Z95 * error < 0

    name, warnings = search.name, []
    found = f"on held-out rows its {problem.objective} is {metric(own):.4g}"
    if not beats(raw.losses):
        how = "" if validation.gap(own, raw.losses)[0] >= 0 else " beyond chance"
        warnings.append(
            f"{name} did not help{how}: {found}, and the raw model's is {metric(raw.losses):.4g}. "
            "This version will not be promoted automatically. Try `auto` with this objective."
        )
    elif not beats(plain):
        warnings.append(
            f"The gain may come from retraining alone, not from {name}: {found}, and a head "
            f"retrained with plain cross-entropy gives {metric(plain):.4g}."
        )
    return replace(
        winner.fitted(head_of(winner, final), logs.mean()),
        details={
            "held_out": {"raw": metric(raw.losses), "plain_head": metric(plain), name: metric(own)},
            "candidates": [
                {"params": each.params, "held_out": metric(each.losses)}
                for each in [*controls, *candidates]
            ],
        },
        warnings=tuple(warnings),
        folds=tuple(
            Fold(validation.held_out[n], picks[n].fitted(heads[n], others[n])) for n in folds
        ),
        promotable=beats(raw.losses),
    )


def _checkpoints(
    setting: Params, trainers: Sequence[Train], validation: CrossValidation
) -> list[_Checkpoint]:
    """The checkpoints of one setting, scored on every fold. Folds may share one trainer."""
    found: list[_Checkpoint] = []
    for train in dict.fromkeys(trainers):
        for position, (params, head) in enumerate(train(setting)):
            if position == len(found):
                found.append(_Checkpoint("head", setting=setting, position=position, params=params))
            for _ in range(trainers.count(train)):
                validation.record(found[position], Fitted(head=head), keep=False)
    return found


def _temperature(head: Head, part: LabelledData, problem: Problem) -> float:
    through = replace(part, intake=replace(part.intake, head=head, retrained=True))
    return fit_temperature(through, part.shares(problem.prior))


def _mean_amounts(data: LabelledData) -> Vector | None:
    """The weighted mean amount of each class, at which CSADA ranks the costs of its mistakes."""
    if (amounts := data.columns.amounts) is None:
        return None
    shares = data.shares()
    totals = np.bincount(data.labels, shares * amounts, data.classes)
    return ratio(totals, np.bincount(data.labels, shares, data.classes))


def _steps(data: LabelledData, problem: Problem) -> int:
    """About eight passes over the rows, within bounds that keep a job short."""
    rows = len(data if problem.train is None else problem.train)
    return int(problem.params.get("steps", min(max(8 * rows // BATCH, 32), 256)))


def _grid(pinned: Params, tried: Mapping[str, Sequence[Any]]) -> list[Params]:
    choices = [[pinned[name]] if name in pinned else values for name, values in tried.items()]
    return [dict(zip(tried, values, strict=True)) for values in product(*choices)]


TRAINERS: dict[str, Fit] = {"csada": fit_csada, "lca-head": fit_lca_head}
