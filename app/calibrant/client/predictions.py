"""Predictions over the wire: npz both ways, in batches that keep the server responsive."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from calibrant import local
from calibrant.client.files import format_of, replacing
from calibrant.client.inputs import Data, is_path, nothing_given, plain, staged_arrays
from calibrant.client.progress import progress_bar
from calibrant.client.tables import Shown, Table, percent
from calibrant.client.transport import Transport
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import check_same_rows
from calibrant.core.data.priors import read_prior
from calibrant.core.data.spec import ModelSpec
from calibrant.errors import InputError
from calibrant.formats.datasets.in_memory import as_array
from calibrant.formats.headings import has_headings, keyed
from calibrant.formats.wire.answers import members

BATCH_VALUES = 1 << 20
"""About as many numbers as travel in one request, or in its reply."""

_NPZ = {"Content-Type": "application/x-npz", "Accept": "application/x-npz"}
_WIDE = ("probabilities", "logits", "sets")
_ROWS_SHOWN = 10


@dataclass(frozen=True, kw_only=True, repr=False)
class Predictions(Shown, local.Predictions):
    """One entry a row. What was not asked for is None."""

    version: int
    classes: Sequence[str]
    """What the columns of `probabilities` and `logits` stand for, if either was asked for."""
    arrays: Mapping[str, Vector]
    """The reply as it came, with sets as flags that have a column a class."""

    @classmethod
    def of(
        cls, version: int, arrays: Mapping[str, Vector], classes: Sequence[str]
    ) -> "Predictions":
        found: dict[str, Any] = {
            name: array.tolist() if array.dtype.kind in "UO" else array
            for name, array in arrays.items()
        }
        if "sets" in found:
            found["sets"] = members(classes, found["sets"])
        if "top_k_labels" in found:
            ranked = (found.pop(f"top_k_{name}") for name in ("labels", "indices", "confidences"))
            found["top_k"] = local.Ranking(*ranked)
        return cls(version=version, classes=classes, arrays=arrays, **found)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Predictions(version={self.version}, rows={len(self)})"

    def to_dict(self) -> dict[str, Any]:
        """The fields of the JSON reply."""
        found = {each.name: getattr(self, each.name) for each in fields(local.Predictions)}
        found["top_k"] = self.top_k and asdict(self.top_k)
        return {"version": self.version} | {k: v for k, v in found.items() if v is not None}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a `.csv`, `.parquet` or `.npz` file, laid out as `Model.score` does."""
        from calibrant.formats.wire.scores import write_columns

        form = format_of(path, "csv", "parquet", "npz")
        with replacing(path) as partial:
            if form == "npz":
                arrays: dict[str, Any] = {**self.arrays, "classes": np.array(self.classes, str)}
                with partial.open("wb") as file:
                    np.savez(file, **arrays)
            else:
                write_columns(
                    [self.arrays], self.classes, partial, "csv" if form == "csv" else "parquet"
                )
        return Path(path)

    def tables(self) -> Iterator[Table]:
        shown = min(len(self), _ROWS_SHOWN)
        columns: dict[str, Any] = {
            "row": range(shown),
            "label": self.labels,
            "confidence": map(percent, self.confidences),
            "runners-up": self.top_k and [labels[1:] for labels in self.top_k.labels[:shown]],
            "set": self.sets,
            "ancestor": self.ancestors,
        }
        for name in ("abstain", "expected_cost", "ood_scores"):
            if name in self.arrays:
                columns[name.replace("_", " ").removesuffix("s")] = self.arrays[name][
                    :shown
                ].tolist()
        columns = {name: column for name, column in columns.items() if column is not None}
        more = [f"… and {len(self) - shown:,} more rows."] * (len(self) > shown)
        if wide := [name for name in ("probabilities", "logits") if name in self.arrays]:
            more.append(f"Too wide to show, but saved and in JSON: {' and '.join(wide)}.")
        yield Table(list(columns), list(zip(*columns.values(), strict=False)), notes=more)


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
    return Predictions.of(query["version"], joined, () if names is None else names.tolist())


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
