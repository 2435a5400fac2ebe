"""`include=ood_scores`: how unlike the version's dataset each row is."""

from dataclasses import replace

from calibrant.core.arrays import host
from calibrant.core.extras.base import Evidence
from calibrant.core.parts.strangeness import BANK_ROWS, Strangeness

NAME = "ood_scores"

_MOST_NUMBERS = 1 << 23


def build(evidence: Evidence) -> Strangeness:
    data = replace(evidence.data, intake=evidence.adjuster.intake, steps=())
    width = data.classes + (0 if data.outputs.features is None else data.outputs.features.shape[1])
    batch = data.sample(min(BANK_ROWS, max(_MOST_NUMBERS // width, 200))).whole()
    return Strangeness.of(
        host(batch.logits), None if batch.features is None else host(batch.features)
    )
