"""Predictions as callers see them: with names for indices, in the shape that the input had."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.predict import PredictionArrays


def reply_fields(
    answers: PredictionArrays, shape: tuple[int, ...] | None = None
) -> Iterator[tuple[str, Vector, Sequence[str]]]:
    """Each field of a reply: its name, its array, and the names that the array indexes, if any.

    `shape` is that of the input's leading axes, such as (batch, tokens). `sets`, and the `labels`
    of a multi-label model, are flags with a column a class.
    """
    adjuster, arrays = answers.adjuster, dict(answers.arrays)
    if adjuster.intake.task == "multilabel":
        tags = {"labels": arrays.pop("indices"), "probabilities": arrays.pop("confidences")}
        arrays = tags | arrays
    for name, array in arrays.items():
        if shape:
            array = array.reshape(*shape, *array.shape[1:])
        if name.endswith("indices"):
            yield name.replace("indices", "labels"), array, adjuster.decisions
        yield name, array, getattr(adjuster.extras.get(name), "names", ())


def as_arrays(
    answers: PredictionArrays, shape: tuple[int, ...] | None = None, text: type = object
) -> dict[str, Vector]:
    """The fields as rectangular arrays. Names have the type `text`, and sets stay flags."""
    arrays = {}
    for name, array, names in reply_fields(answers, shape):
        if names and array.size < len(names):
            array = np.array(named(names, array), text)
        elif names:
            array = np.array(names, text).take(array)
        arrays[name] = array
    return arrays


def is_one_decision(answers: PredictionArrays, shape: tuple[int, ...] | None) -> bool:
    """Whether there is one row and nothing optional: the commonest reply, which has a short cut."""
    return len(answers.arrays) == 2 and answers.arrays["indices"].shape == (1,) and not shape


def named(names: Sequence[str], indices: Vector) -> list[Any]:
    """`names[index]` for each index, in lists nested as the array's axes are."""
    if indices.size > len(names):
        return list(np.array(names, object).take(indices).tolist())
    flat = [names[index] for index in indices.ravel().tolist()]
    return flat if indices.ndim == 1 else _nested(flat, indices.shape)


def members(classes: Sequence[Any], flags: Vector) -> list[Any]:
    """The names of the classes that each row flags."""
    return by_row(named(classes, np.flatnonzero(flags) % flags.shape[-1]), flags)


def by_row(flat: Any, flags: Vector) -> list[Any]:
    """`flat` has an entry for each flag that is set. Cut it into one piece for each row."""
    edges = np.flatnonzero(flags).searchsorted(np.arange(0, flags.size + 1, flags.shape[-1]))
    return _nested([flat[start:stop] for start, stop in pairwise(edges.tolist())], flags.shape[:-1])


def _nested(flat: list[Any], shape: tuple[int, ...]) -> list[Any]:
    for size in shape[:0:-1]:
        flat = [flat[start : start + size] for start in range(0, len(flat), size)]
    return flat
