"""Predictions over the wire: npz both ways, in batches that keep the server responsive."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.client.transport import Transport
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import check_same_rows
from calibrant.core.data.priors import read_prior
from calibrant.core.data.spec import ModelSpec
from calibrant.errors import InputError
from calibrant.formats.python_values import (
    Data,
    as_array,
    has_headings,
    is_path,
    keyed,
    nothing_given,
    plain,
    staged_arrays,
)
from calibrant.results.display import progress_bar
from calibrant.results.predictions import Predictions

BATCH_VALUES = 1 << 20
"""About as many numbers as travel in one request, or in its reply."""

_NPZ = {"Content-Type": "application/x-npz", "Accept": "application/x-npz"}
_WIDE = ("probabilities", "logits", "sets")


@dataclass(frozen=True, slots=True)
class Asked:
    version: int | None
    top_k: int | None
    include: list[str]
    prior: Data
    ids: Data


def predict(
    transport: Transport, path: str, given: Mapping[str, Data], asked: Asked
) -> Predictions:
    given = {kind: value for kind, value in given.items() if value is not None}
    if not given:
        raise nothing_given()
    prior = plain(keyed(asked.prior))
    by_name = any(_needs_reading(kind, value) for kind, value in given.items())
    wide = sum(name in entry for entry in asked.include for name in _WIDE)
    # A key that may only predict cannot read the model, so it is asked only when it must be.
    needs_classes = by_name or isinstance(prior, Mapping) or (wide and set(given) == {"features"})
    classes = transport.json("GET", path)["classes"] if needs_classes else ()

    if by_name:
        arrays = read_outputs(given, classes)
    else:
        arrays = {kind: as_array(value, kind) for kind, value in given.items()}
    if asked.ids is not None:
        arrays["ids"] = as_array(asked.ids, "ids")
    if isinstance(prior, Mapping):
        prior = read_prior(prior, classes)
    elif not isinstance(prior, str | None):
        prior = as_array(prior, "prior")
    fixed = {} if prior is None else {"prior": np.asarray(prior)}

    widths = {kind: int(np.prod(array.shape[1:])) for kind, array in arrays.items()}
    outputs = len(classes) or max(widths.get("logits", 2), widths.get("probabilities", 2))
    values = max(sum(widths.values()), wide * outputs + 3 * (asked.top_k or 0), 8)
    batches = list(_batches(arrays, max(BATCH_VALUES // values, 1)))

    query = {"version": asked.version, "top_k": asked.top_k, "include": asked.include}
    replies: list[dict[str, Vector]] = []
    with progress_bar("predict", transport.shows_progress and len(batches) > 1) as progress:
        for start, batch in batches:
            replies.append(reply := _send(transport, path, {**batch, **fixed}, query, start))
            query["version"], names = int(reply.pop("version")), reply.pop("classes", None)
            progress(len(replies) / len(batches))
    joined = {name: np.concatenate([each[name] for each in replies]) for name in replies[0]}
    assert isinstance(query["version"], int)
    return Predictions(joined, () if names is None else names.tolist(), version=query["version"])


def read_outputs(given: Mapping[str, Data], classes: Sequence[str]) -> dict[str, Vector]:
    """Files and data frames, read as an upload is. In the first place, one may hold any kinds."""
    from calibrant.formats.datasets.dataset import read_dataset

    whole = "logits" in given and _needs_reading("logits", given["logits"])
    parts = {"file" if whole and kind == "logits" else kind: v for kind, v in given.items()}
    with staged_arrays(parts) as files:
        found = read_dataset(files, ModelSpec(tuple(classes)), labels=False).outputs
    return {str(kind): array for kind, array in found.arrays.items()}


def _needs_reading(kind: str, value: Data) -> bool:
    by_name = has_headings(value) and kind != "features"
    return by_name or is_path(value) or isinstance(value, Mapping)


def _batches(arrays: Mapping[str, Vector], size: int) -> Iterator[tuple[int, Mapping[str, Vector]]]:
    rows = max(map(len, arrays.values()))
    if rows <= size:
        yield 0, arrays
        return
    check_same_rows({name: array.shape for name, array in arrays.items()})
    for start in range(0, rows, size):
        yield start, {name: array[start : start + size] for name, array in arrays.items()}


def _send(
    transport: Transport, path: str, arrays: dict[str, Any], query: Mapping[str, Any], start: int
) -> dict[str, Vector]:
    np.savez(body := io.BytesIO(), **arrays)
    options: dict[str, Any] = {"query": query, "headers": _NPZ, "content": body.getvalue()}
    try:
        reply = transport.send("POST", f"{path}/predict", repeatable=True, **options)
    except InputError as error:
        if not start:
            raise
        cause = f"In the batch that starts at row {start:,}: {error.cause}"
        raise type(error)(error.code, cause, error.remedy) from None
    return dict(np.load(io.BytesIO(reply.content)))
