"""Check the rows of a prediction request against the version that is to answer them."""

from dataclasses import dataclass
from typing import Any

from calibrant import limits
from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from calibrant.formats.wire.request import SEND_LESS, Rows, check_ids

_WORK_A_VALUE = 32
_FEW_LABELS = 1_000
_CHARACTERS_A_VALUE = 8
"""In a reply with many labels, a long one counts as several values."""


@dataclass(frozen=True, slots=True)
class Batch:
    predictor: Predictor
    outputs: Outputs
    ids: list[Any] | None
    work: int
    """About how many logits could be adjusted in the time that answering takes."""
    reply_values: int

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.outputs.arrays.values())


def checked_batch(rows: Rows, predictor: Predictor) -> Batch:
    outputs = predictor.checked(rows.arrays)
    count = len(outputs)
    logits, values = count * len(predictor.adjuster.classes), count * predictor.values_a_row
    if (labels := count * (1 + predictor.top_k)) > _FEW_LABELS:
        values += labels * (max(map(len, predictor.adjuster.decisions)) // _CHARACTERS_A_VALUE)
    limits.within(count, limits.PREDICT_ROWS, "rows", "the request", SEND_LESS)
    limits.within(logits, limits.PREDICT_LOGITS, "logits", "the request", SEND_LESS)
    limits.within(values, limits.REPLY_VALUES, "values", "the reply", SEND_LESS)
    if rows.ids is not None:
        check_ids(rows.ids, count)
    return Batch(predictor, outputs, rows.ids, max(logits, _WORK_A_VALUE * values), values)
