"""The fits that retrain a head, built from the same losses that users put in their own loops."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from itertools import product
from typing import Any

import torch

from calibrant.core.adjuster.inputs import Head
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fit, Fitted, Problem
from calibrant.training.csada import CsadaLoss
from calibrant.training.heads import BATCH, Loss, TrainableHead, cross_entropy
from calibrant.training.selection import Params, Recipe, Run, retrain
from calibrant.training.soft_labels import LcaSoftLabelLoss, interpolate


def fit_csada(data: LabelledData, problem: Problem) -> Fitted:
    costs, pinned = problem.spec.costs, problem.params
    assert costs is not None
    start = TrainableHead.start(data, problem.spec.head, pinned.get("hidden", 0))
    longest = _steps(data, problem)
    stops = {longest} if "steps" in pinned else {longest // part for part in (8, 4, 2, 1)}
    fixed = {"hidden": pinned.get("hidden", 0), "epsilon": pinned.get("epsilon", 0.5)}

    def prepare(rows: LabelledData, mix: Vector | None) -> Run:
        def run(setting: Params) -> Iterator[tuple[Params, Head]]:
            head, generator = deepcopy(start), torch.Generator().manual_seed(0)
            loss = CsadaLoss(
                costs, fixed["epsilon"], setting["lambda"], setting["tau"], generator=generator
            )
            for step in head.descend(loss, rows, mix, longest):
                if step in stops:
                    yield {**setting, "steps": step, **fixed}, head.export()

        return run

    settings = _grid(pinned, {"lambda": (0.25, 1.0), "tau": (1.0, 3.0)})
    return retrain(Recipe("csada", prepare, settings, {"lambda": 0.0, "tau": 0.0}), data, problem)


def fit_lca_head(data: LabelledData, problem: Problem) -> Fitted:
    hierarchy, pinned = problem.spec.hierarchy, problem.params
    assert hierarchy is not None
    start, steps = TrainableHead.start(data, problem.spec.head), _steps(data, problem)
    shares = [pinned["alpha"]] if "alpha" in pinned else [0.1, 0.25, 0.5, 0.75, 1.0]
    control = {"alpha": 0.0}

    def prepare(rows: LabelledData, mix: Vector | None) -> Run:
        def trained(loss: Loss) -> TrainableHead:
            head = deepcopy(start)
            deque(head.descend(loss, rows, mix, steps), maxlen=0)
            return head

        plain = cache(lambda: trained(cross_entropy))

        def run(setting: Params) -> Iterator[tuple[Params, Head]]:
            if setting is control:
                yield {**control, "steps": steps}, plain().export()
                return
            loss = LcaSoftLabelLoss(hierarchy, setting["lambda"], setting["power"], setting["form"])
            soft = trained(lambda head, inputs, labels: loss(head(inputs), labels))
            for share in shares:
                params = {**setting, "alpha": share, "steps": steps}
                yield params, interpolate(plain(), soft, share).export()

        return run

    settings = _grid(pinned, {"form": ("ce", "bce"), "lambda": (0.03, 1.0), "power": (25.0, 1.0)})
    return retrain(Recipe("lca-head", prepare, settings, control), data, problem)


def _steps(data: LabelledData, problem: Problem) -> int:
    """About eight passes over the rows, within bounds that keep a job short."""
    rows = len(data if problem.train is None else problem.train)
    return int(problem.params.get("steps", min(max(8 * rows // BATCH, 32), 256)))


def _grid(pinned: Params, tried: Mapping[str, Sequence[Any]]) -> list[Params]:
    choices = [[pinned[name]] if name in pinned else values for name, values in tried.items()]
    return [dict(zip(tried, values, strict=True)) for values in product(*choices)]


TRAINERS: dict[str, Fit] = {"csada": fit_csada, "lca-head": fit_lca_head}
