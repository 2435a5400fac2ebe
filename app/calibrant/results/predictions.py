"""A prediction's result: one class for the library and the client, and the API's schema too."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.formats.wire.answers import by_row, members
from calibrant.results.display import Shown, Table, percent
from calibrant.results.files import format_of, replacing

_ROWS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Ranking:
    """The best `top_k` decisions of each row, best first under the version's rule."""

    labels: Annotated[list[Any], list[list[str]]]
    indices: Annotated[Vector, list[list[int]]]
    confidences: Annotated[Vector, list[list[float]]]


class Predictions(Shown):
    """Each field has one entry a row, and is None unless it was asked for.

    Numbers are numpy arrays and names are lists. For a multi-label model, `labels`, `indices`
    and `confidences` hold a list for each row, with an entry for each tag that it has.

    A list is built when it is first read, so a
    caller who wants only `probabilities` of a million rows does not pay for their `labels`.

    Example:
        >>> found = version.predict(logits, top_k=3, include="probabilities")
        >>> found.labels[0], found.top_k.labels[0], found.probabilities.shape
    """

    # Each is annotated with its type in Python, its type in JSON, and its description in the API.
    version: Annotated[int | None, int]
    labels: Annotated[list[Any], list[str]]
    indices: Annotated[Vector, list[int]]
    confidences: Annotated[Vector, list[float], "The calibrated probability of each label."]
    top_k: Annotated[Ranking | None, Ranking | None]
    probabilities: Annotated[Vector | None, list[list[float]] | None]
    logits: Annotated[Vector | None, list[list[float | None]] | None, "Null for a masked class."]
    sets: Annotated[list[Any] | None, list[list[str]] | None]
    abstain: Annotated[Vector | None, list[bool] | None, "Always there if fitted for."]
    ancestors: Annotated[list[Any] | None, list[str] | None]
    expected_cost: Annotated[Vector | None, list[float] | None]
    ood_scores: Annotated[Vector | None, list[float] | None]

    def __init__(
        self,
        arrays: Mapping[str, Vector],
        classes: Sequence[Any],
        *,
        version: int | None = None,
        names: Mapping[str, Sequence[Any] | Vector] | None = None,
    ) -> None:
        """`arrays` are named as in an npz reply, with sets as flags that have a column a class.

        Those in `names` hold indices into their entry there.
        """
        self.version, self.classes = version, classes
        self._arrays, self._names = arrays, names or {}
        self._tags = arrays["labels"] if arrays["labels"].dtype == bool else None

    def __getattr__(self, name: str) -> Any:
        if name not in Predictions.__annotations__:
            raise AttributeError(f"Predictions have no field {name!r}.")
        value = self.__dict__[name] = self._ranking() if name == "top_k" else self._field(name)
        return value

    def __len__(self) -> int:
        return len(self._arrays["labels"])

    def __repr__(self) -> str:
        return f"Predictions(version={self.version}, rows={len(self)})"

    def to_dict(self) -> dict[str, Any]:
        """The fields of the JSON reply."""
        found = {name: getattr(self, name) for name in Predictions.__annotations__}
        found["top_k"] = self.top_k and asdict(self.top_k)
        return {name: value for name, value in found.items() if value is not None}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a `.csv`, `.parquet` or `.npz` file, laid out as a scoring job's is."""
        from calibrant.formats.wire.scores import write_columns

        form, classes = format_of(path, "csv", "parquet", "npz"), list(map(str, self.classes))
        source = self if form == "npz" else self._rows(slice(None))
        arrays: dict[str, Any] = {name: source._array(name, str) for name in self._arrays}
        with replacing(path) as partial:
            if form == "npz":
                with partial.open("wb") as file:
                    np.savez(file, **arrays, classes=np.array(classes, str))
            else:
                write_columns([arrays], classes, partial, "csv" if form == "csv" else "parquet")
        return Path(path)

    def tables(self) -> Iterator[Table]:
        shown = self._rows(slice(_ROWS_SHOWN))
        first, is_tags = shown._arrays, self._tags is not None
        columns: dict[str, Any] = {
            "row": range(len(shown)),
            "label": shown.labels,
            "confidence": [
                [*map(percent, c)] if is_tags else percent(c) for c in shown.confidences
            ],
            "runners-up": shown.top_k and [ranked[1:] for ranked in shown.top_k.labels],
            "set": shown.sets,
            "ancestor": shown.ancestors,
        }
        for name in ("abstain", "expected_cost", "ood_scores"):
            if name in first:
                columns[name.replace("_", " ").removesuffix("s")] = first[name].tolist()
        columns = {name: column for name, column in columns.items() if column is not None}
        left = len(self._rows(slice(None))) - len(shown)
        notes = [f"… and {left:,} more rows."] * (left > 0)
        if wide := [name for name in ("probabilities", "logits") if name in first]:
            notes.append(f"Too wide to show, but saved and in JSON: {' and '.join(wide)}.")
        yield Table(list(columns), list(zip(*columns.values(), strict=True)), notes=notes)

    def _ranking(self) -> Ranking | None:
        ranked = [self._field(f"top_k_{name}") for name in Ranking.__annotations__]
        return None if ranked[0] is None else Ranking(*ranked)

    def _field(self, name: str) -> Any:
        if (tags := self._tags) is not None and name in ("indices", "confidences"):
            flagged = (
                tags.nonzero()[-1] if name == "indices" else self._array("probabilities")[tags]
            )
            return by_row(flagged.tolist(), tags)
        if name not in self._arrays:
            return None
        if name == "sets" or (name == "labels" and tags is not None):
            return members(self.classes, self._arrays[name])
        array = self._array(name)
        return array.tolist() if name.endswith(("labels", "ancestors")) else array

    def _array(self, name: str, text: type = object) -> Vector:
        array: Vector = self._arrays[name]
        return np.asarray(self._names[name], text).take(array) if name in self._names else array

    def _rows(self, rows: slice) -> "Predictions":
        """Some of the rows, with each token as a row of its own."""
        axes = self._arrays["labels"].ndim - (self._tags is not None)
        flat = {name: a.reshape(-1, *a.shape[axes:])[rows] for name, a in self._arrays.items()}
        return Predictions(flat, self.classes, version=self.version, names=self._names)


def json_fields(result: type) -> dict[str, tuple[Any, str | None]]:
    """The JSON type and the description of each field of `Predictions` or `Ranking`."""
    hints = get_type_hints(result, include_extras=True)
    found = {name: (*get_args(hint)[1:], None) for name, hint in hints.items()}
    return {name: (kind, description) for name, (kind, description, *_) in found.items()}
