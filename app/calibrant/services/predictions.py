"""Check the rows of a prediction request against the version that is to answer them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import flattened, for_each_token
from calibrant.core.data.columns import checked_columns
from calibrant.core.data.priors import NamedPrior
from calibrant.core.outputs import KINDS, NO_COLUMNS, Outputs, RowColumns
from calibrant.core.predict import Predictor
from calibrant.formats.wire.native import SEGMENT, SEND_LESS, Rows, bad_column
from calibrant.services.version_cache import Loaded

_WORK_A_VALUE = 32
"""Logits that can be adjusted in the time that one value of a JSON reply takes to write."""
_FEW_LABELS = 1_000
_CHARACTERS_A_VALUE = 8
"""In a reply with many labels, a long one counts as several values."""
_MOST_PLANS = 64


class Plan(NamedTuple):
    """What is asked of a version, and what each row of that takes."""

    predictor: Predictor
    values_a_row: int
    work_a_row: Mapping[str, int]
    """By the kind of input. See `Batch.work`."""
    few_rows: int
    """A request with no more rows than this is inside every limit."""


class Batch(NamedTuple):
    predictor: Predictor
    outputs: Outputs
    ids: list[Any] | None
    shape: tuple[int, ...] | None
    """The leading axes, such as (batch, tokens), if the rows came with more than one."""
    work: int
    """About how many logits could be adjusted in the time that answering takes."""
    reply_values: int


def planned(
    loaded: Loaded, top_k: int | None, include: tuple[str, ...], prior: NamedPrior | None
) -> Plan:
    """Check a request's options. Callers repeat theirs, so the version keeps the results."""
    if prior is None and (known := loaded.plans.get((top_k, include))):
        return known  # type: ignore[no-any-return]
    predictor = Predictor.asking(loaded.adjuster, top_k, include, prior)
    values, extras = predictor.values_a_row, [loaded.row_work.get(n, 0) for n in predictor.include]
    work: dict[str, int] = {
        kind: max(loaded.row_work[kind] + sum(extras), _WORK_A_VALUE * values) for kind in KINDS
    }
    few = min(_FEW_LABELS // (1 + predictor.top_k), limits.REPLY_VALUES // values)
    plan = Plan(predictor, values, work, few)
    if prior is None and len(loaded.plans) < _MOST_PLANS and sum(map(len, include)) < 200:
        loaded.plans[top_k, include] = plan
    return plan


def checked_batch(rows: Rows, plan: Plan) -> Batch:
    """Refuse rows that do not suit the version, or that are past a limit."""
    predictor, arrays, shape = plan.predictor, rows.arrays, None
    count = work = 0
    for kind, array in rows.arrays.items():
        if array.ndim > 2:
            arrays, shape = flattened(rows.arrays)
        count = len(arrays[kind]) if array.ndim else 0
        work += count * plan.work_a_row[kind]
    values = count * plan.values_a_row
    if count > plan.few_rows:
        longest = max(map(len, predictor.adjuster.decisions))
        values += count * (1 + predictor.top_k) * (longest // _CHARACTERS_A_VALUE)
        logits = count * len(predictor.adjuster.classes)
        limits.within(count, limits.PREDICT_ROWS, "rows", "the request", SEND_LESS)
        limits.within(logits, limits.PREDICT_LOGITS, "logits", "the request", SEND_LESS)
        limits.within(values, limits.REPLY_VALUES, "values", "the reply", SEND_LESS)
    ids, columns = None, NO_COLUMNS
    if rows.columns and count:
        ids, columns = _checked_columns(rows.columns, count, shape)
    return Batch(predictor, predictor.checked(arrays, columns), ids, shape, work, values)


def _checked_columns(
    given: Mapping[str, Vector], rows: int, shape: tuple[int, ...] | None
) -> tuple[list[Any] | None, RowColumns]:
    columns = {name: for_each_token(name, c, shape) if shape else c for name, c in given.items()}
    ids, amounts = columns.pop("ids", None), columns.pop("amounts", None)
    segments = {name.removeprefix(SEGMENT): column for name, column in columns.items()}
    return _checked_ids(ids, rows), checked_columns(rows, amounts=amounts, segments=segments)


def _checked_ids(array: Vector | None, rows: int) -> list[Any] | None:
    if array is None:
        return None
    if array.shape not in ((rows,), (rows, 1)):
        raise bad_column("ids", f"has shape {array.shape}, but there are {rows:,} rows")
    ids: list[Any] = array.ravel().tolist()
    for row, entry in enumerate(ids):
        if type(entry) is not int and not (
            type(entry) is str and len(entry) <= limits.ROW_ID_LENGTH and entry.isprintable()
        ):
            raise bad_column("ids", f"has something else in row {row}")
    return ids
