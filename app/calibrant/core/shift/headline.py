"""The headline estimate: a weighted mean of the opinions, with weights that the clues decide.

The weights come from a few small networks, which `benchmarks/shift_design.py` trains on real
models under known shifts. They only choose among opinions, so where all agree so does the result.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from calibrant.core.arrays import Array, Vector, namespace
from calibrant.core.shift.normal import probit

STRETCH = 0.5
"""The networks may scale the mean opinion by up to e to this power, either way."""
_FEWEST_ROWS = 50
"""The smallest targets that they were trained on."""
_TOO_THIN = (1.0, 1.4)
"""From two rows a class down to one. They saw little of that, so the plain mean takes over."""
_EVIDENCE = (3.0, 4.0)
"""Standard errors over which the networks take over from the `adapted` opinion."""


@dataclass(frozen=True, slots=True)
class Judgement:
    """All but `real_share` are on the probit scale."""

    change: float
    """From the reference's accuracy."""
    doubt: float
    """What the method's own error stays within nine times in ten."""
    real_share: float
    """How much of the change in mix that EM found is real, and not the model going astray."""
    situation: Vector
    """The networks' input. Shifts that are close here make for similar errors."""


def changes(opinions: Mapping[str, float], reference: Mapping[str, float]) -> Vector:
    """How far each opinion has moved from what it says of the reference."""
    now, before = ([each[name] for name in reference] for each in (opinions, reference))
    return np.subtract(probit(np.clip(now, 0.003, 0.997)), probit(np.clip(before, 0.003, 0.997)))


def judge(moved: Vector, clues: Mapping[str, float], rows: int, unexplained: float) -> Judgement:
    """`unexplained` is the evidence, in standard errors, of more than a change of mix.

    Without any, the `adapted` opinion is simply right, however far the mix has moved. A handful of
    rows gives no clues at all, and then the opinion that nothing changed rules.
    """
    learned = _learned()
    inputs = np.array([*moved, *(clues[name] for name in learned["clues"])])
    situation = np.arcsinh(inputs / learned["units"])
    votes, real = networks(situation[None], moved[None], learned)
    doubt = learned["doubt"] @ symptoms(votes, moved[None], situation[None])[0]
    unchanged, adapted = moved[:2]
    change = np.interp(clues["thinness"], _TOO_THIN, [votes.mean(), moved.mean()])
    change = np.interp(unexplained, _EVIDENCE, [adapted, change])
    change = np.interp(rows**2, [0, _FEWEST_ROWS**2], [unchanged, change])
    return Judgement(float(change), float(doubt), float(real.mean()), situation)


def networks(situations: Array, moved: Array, weights: Mapping[str, Array]) -> tuple[Array, Array]:
    """Each network's change and real share, as [networks, cases]. Torch trains this very code."""
    xp = namespace(situations)
    hidden = xp.tanh(situations @ weights["first"] + weights["first_bias"])
    outputs = hidden @ weights["second"] + weights["second_bias"]
    odds = xp.exp(outputs[..., 2:])
    mean = xp.sum(odds * moved, axis=-1) / xp.sum(odds, axis=-1)
    return mean * xp.exp(STRETCH * xp.tanh(outputs[..., 0])), (1 + xp.tanh(outputs[..., 1])) / 2


def symptoms(votes: Vector, moved: Vector, situations: Vector) -> Vector:
    """What the method's error grows with, as [cases, symptoms]."""
    change = np.abs(votes.mean(axis=0))
    sizes = np.abs(situations[:, moved.shape[1] :])
    columns = [change, np.sqrt(change), votes.std(axis=0), moved.std(axis=1), *sizes.T]
    return np.column_stack(columns)


@cache
def _learned() -> dict[str, Any]:
    stored = json.loads(files(__package__).joinpath("headline.json").read_text())
    return {name: value if name == "clues" else np.array(value) for name, value in stored.items()}
