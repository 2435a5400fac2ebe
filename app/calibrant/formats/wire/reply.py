"""The body of a prediction's reply, in JSON or npz."""

import io
from typing import Any

import numpy as np
import orjson

from calibrant.core.arrays import row_slices
from calibrant.core.predict import PredictionArrays
from calibrant.formats.wire.answers import (
    as_document,
    as_npz_arrays,
)

_AT_ONCE = 1 << 13
"""Numbers that orjson writes before other threads get a turn."""


def to_json(version: int, answers: PredictionArrays) -> bytes:
    document = {name: sliced(value) for name, value in as_document(answers).items()}
    return dumps({"version": version, **document})


def to_npz(version: int, answers: PredictionArrays) -> bytes:
    arrays: dict[str, Any] = as_npz_arrays(answers)
    file = io.BytesIO()
    np.savez(file, version=version, **arrays)
    return file.getvalue()


def dumps(value: Any) -> bytes:
    """Strict JSON: infinities become null."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def sliced(value: Any) -> Any:
    """`value` ready for `dumps`. A large array is written now, a piece at a time."""
    if not isinstance(value, np.ndarray) or value.size <= _AT_ONCE:
        return value
    runs = row_slices(len(value), value[0].size, _AT_ONCE)
    return orjson.Fragment(b"[%b]" % b",".join(dumps(value[run])[1:-1] for run in runs))
