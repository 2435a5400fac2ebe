"""Check the rows of a prediction request against the version that is to answer them."""

from dataclasses import dataclass
from typing import Any

from calibrant import limits
from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from calibrant.formats.predict_request import SEND_LESS, Rows, check_ids


@dataclass(frozen=True, slots=True)
class Batch:
    predictor: Predictor
    outputs: Outputs
    ids: list[Any] | None
    logits: int
    """Rows times classes: a measure of the work."""
    reply_values: int

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.outputs.arrays.values())


def checked_batch(rows: Rows, predictor: Predictor) -> Batch:
    outputs = predictor.checked(rows.arrays)
    count = len(outputs)
    logits, values = count * len(predictor.adjuster.classes), count * predictor.values_a_row
    limits.within(count, limits.PREDICT_ROWS, "rows", "the request", SEND_LESS)
    limits.within(logits, limits.PREDICT_LOGITS, "logits", "the request", SEND_LESS)
    limits.within(values, limits.REPLY_VALUES, "values", "the reply", SEND_LESS)
    if rows.ids is not None:
        check_ids(rows.ids, count)
    return Batch(predictor, outputs, rows.ids, logits, values)
