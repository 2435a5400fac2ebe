"""Predictions over the wire: npz both ways, in batches that keep the server responsive."""

import io
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from calibrant.client.transport import Transport
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import check_same_rows
from calibrant.core.data.columns import categorical
from calibrant.core.data.priors import read_prior
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import KINDS
from calibrant.errors import InputError
from calibrant.formats.python_values import (
    UNNAMED,
    Data,
    DatasetArguments,
    as_array,
    as_column,
    as_json,
    is_path,
    is_whole,
    keyed,
    lists_labels,
    plain,
)
from calibrant.results.display import progress_bar
from calibrant.results.predictions import Predictions

BATCH_VALUES = 1 << 20
"""About as many numbers as travel in one request, or in its reply."""

_NPZ = "application/x-npz"
_WIDE = ("probabilities", "logits", "sets")
_MANY_LABELS = 1000
_LISTED_CLASSES = 200
"""How many classes to allow for when rows list only a few, and the model has not been read."""


def predict(
    transport: Transport,
    path: str,
    given: DatasetArguments,
    query: dict[str, Any],
    prior: Data,
    ids: Data,
) -> Predictions:
    """Predict for the model at `path`. `query` has `version`, `top_k` and `include`."""
    parts, prior = given.parts, plain(keyed(prior))
    wide = sum(name in entry for entry in query["include"] for name in _WIDE)
    must_read = any(is_whole(value) for name, value in parts.items() if name != "features")
    must_read |= is_path(parts.get("features"))
    # A key that may only predict cannot read the model, so it is asked only when it must be.
    needs_classes = must_read or isinstance(prior, Mapping) or (wide and set(parts) == {"features"})
    model = transport.json("GET", path) if needs_classes else {"classes": ()}
    if must_read:
        arrays = _read(transport, path, given, model, query)
    else:
        arrays = {name: _in_memory(value, name) for name, value in parts.items()}
    if ids is not None:
        arrays["ids"] = as_array(ids, "ids")
    if isinstance(prior, Mapping):
        prior = read_prior(prior, model["classes"])
    elif not isinstance(prior, str | None):
        prior = as_array(prior, "prior")
    fixed = {} if prior is None else {"prior": np.asarray(prior)}

    batches = list(_batches(arrays, len(model["classes"]), wide, query["top_k"] or 0))
    replies: list[dict[str, Vector]] = []
    with progress_bar("predict", transport.shows_progress and len(batches) > 1) as progress:
        for start, batch in batches:
            replies.append(reply := _send(transport, path, {**batch, **fixed}, query, start))
            query["version"], names = int(reply.pop("version")), reply.pop("classes", None)
            progress(len(replies) / len(batches))
    joined = {name: np.concatenate([each[name] for each in replies]) for name in replies[0]}
    classes, tables = () if names is None else names.tolist(), {}
    if (indices := joined.get("indices")) is not None and indices.size > _MANY_LABELS:
        # A list of the same few strings is several times quicker to build than one of new ones.
        row_of = np.zeros(indices.max() + 1, np.intp)
        row_of[indices.ravel()] = np.arange(indices.size)
        tables["labels"], joined["labels"] = joined["labels"].ravel()[row_of].tolist(), indices
    return Predictions(joined, classes, version=query["version"], names=tables)


def _read(
    transport: Transport,
    path: str,
    given: DatasetArguments,
    model: Mapping[str, Any],
    query: dict[str, Any],
) -> dict[str, Any]:
    """Files and data frames, read for the version that will answer."""
    from calibrant.formats.datasets.in_memory import prediction_arrays

    if query["version"] is None:
        query["version"] = model["live_version"]
    version = transport.json("GET", f"{path}/versions/{query['version']}")
    parts = {version["input"] if name == UNNAMED else name: v for name, v in given.parts.items()}
    spec = ModelSpec(tuple(model["classes"]), task=model["task"])
    named = DatasetArguments(parts, given.query)
    found = prediction_arrays(named, spec, version["input"], version["needs"])
    return {name: _in_memory(value, name) for name, value in found.items()}


def _in_memory(value: Data, name: str) -> Any:
    """An array that npz can hold, or rows that are mappings from label to score."""
    if name in (*KINDS, UNNAMED):
        return value if lists_labels(value) else as_array(value, name)
    column = as_column(value, name)
    if name == "amounts" or not isinstance(column, list):
        return as_array(column, name)
    cells = np.array(column, object)
    found = categorical(name, cells.ravel(), cells.size)
    return np.array([*found.values, ""])[found.codes].reshape(cells.shape)


def _batches(
    arrays: Mapping[str, Any], classes: int, wide: int, top_k: int
) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Runs of rows, sized by the request or its reply, which has `wide` arrays by class."""
    shapes = {
        name: (len(rows), classes or _LISTED_CLASSES) if lists_labels(rows) else rows.shape
        for name, rows in arrays.items()
    }
    tokens = max(math.prod(shape[1:-1]) for shape in shapes.values())
    widths = {name: math.prod(shape[1:]) for name, shape in shapes.items()}
    scores = max(widths.get(name, 2) for name in ("logits", "probabilities", UNNAMED))
    reply = wide * max(scores, tokens * classes) + 3 * top_k * tokens
    size = max(BATCH_VALUES // max(sum(widths.values()), reply, 8 * tokens), 1)
    if (rows := max(map(len, arrays.values()))) <= size:
        yield 0, arrays
        return
    check_same_rows(shapes)
    for start in range(0, rows, size):
        yield start, {name: array[start : start + size] for name, array in arrays.items()}


def _send(
    transport: Transport, path: str, arrays: dict[str, Any], query: Mapping[str, Any], start: int
) -> dict[str, Vector]:
    if any(map(lists_labels, arrays.values())):
        named = [name for name in arrays if name.startswith("segment_")]
        segments = {name.removeprefix("segment_"): arrays.pop(name) for name in named}
        content = as_json(arrays | ({"segments": segments} if segments else {}))
        media = "application/json"
    else:
        np.savez(body := io.BytesIO(), **arrays)
        content, media = body.getvalue(), _NPZ
    options: dict[str, Any] = {"headers": {"Content-Type": media, "Accept": _NPZ}, "query": query}
    try:
        reply = transport.send(
            "POST", f"{path}/predict", content=content, repeatable=True, **options
        )
    except InputError as error:
        if not start:
            raise
        cause = f"In the batch that starts at row {start:,}: {error.cause}"
        raise type(error)(error.code, cause, error.remedy) from None
    return dict(np.load(io.BytesIO(reply.content)))
