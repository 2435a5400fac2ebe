"""Predictions as callers see them: with names for indices, as plain values or as arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.predict import BY_CLASS, PredictionArrays


def as_document(answers: PredictionArrays) -> dict[str, Any]:
    """The fields of a JSON reply. Numbers stay in arrays, which orjson writes directly."""
    adjuster, arrays = answers.adjuster, dict(answers.arrays)
    document: dict[str, Any] = _choices(adjuster.decisions, arrays)
    if "top_k_indices" in arrays:
        document["top_k"] = _choices(adjuster.decisions, arrays, "top_k_")
    for name, array in arrays.items():
        if names := _names(answers, name):
            document[name] = _named(names, array)
        elif is_sets(array):
            document[name] = members(adjuster.classes, array)
        else:
            document[name] = np.ascontiguousarray(array)
    return document


def as_arrays(answers: PredictionArrays) -> dict[str, Vector]:
    """Rectangular arrays. Names are `object` arrays; sets stay flags, with a column a class."""
    arrays = {}
    for name, array in answers.arrays.items():
        if name.endswith("indices"):
            labels = _named(answers.adjuster.decisions, array)
            arrays[name.replace("indices", "labels")] = np.array(labels, object)
        names = _names(answers, name)
        arrays[name] = np.array(_named(names, array), object) if names else array
    return arrays


def as_npz_arrays(answers: PredictionArrays) -> dict[str, Vector]:
    """Names as text, which needs no pickle, and `classes` if any array has a column a class."""
    arrays = as_arrays(answers)
    if arrays.keys() & BY_CLASS:
        arrays["classes"] = np.array(answers.adjuster.classes)
    return {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()}


def is_sets(array: Vector) -> bool:
    return array.ndim == 2 and array.dtype == bool


def members(classes: Sequence[str], flags: Vector) -> list[list[str]]:
    """The names of the classes that each row flags."""
    rows, columns = np.divmod(np.flatnonzero(flags), flags.shape[1])
    flat = _named(classes, columns)
    starts = np.searchsorted(rows, np.arange(len(flags) + 1)).tolist()
    return [flat[start:stop] for start, stop in pairwise(starts)]


def _choices(names: Sequence[str], arrays: dict[str, Vector], prefix: str = "") -> dict[str, Any]:
    """Take a pair of indices and confidences out of `arrays`, and add their labels."""
    indices, confidences = arrays.pop(f"{prefix}indices"), arrays.pop(f"{prefix}confidences")
    return {"labels": _named(names, indices), "indices": indices, "confidences": confidences}


def _named(names: Sequence[str], indices: Vector) -> list[Any]:
    if indices.ndim == 1:
        return [names[index] for index in indices.tolist()]
    return [[names[index] for index in row] for row in indices.tolist()]


def _names(answers: PredictionArrays, name: str) -> Sequence[str]:
    """What an extra's answers index, if it answers with names."""
    return getattr(answers.adjuster.extras.get(name), "names", ())
