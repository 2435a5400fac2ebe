"""Write and read an exported version. Its checksum shows that it is whole, not that it works."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.hierarchy import MOST_TABLED_CLASSES, Latent, Tree
from calibrant.core.outputs import Kind
from calibrant.core.predict import INCLUDES, warm_up
from calibrant.formats.export import parts
from calibrant.formats.wire.answers import as_arrays

ExportFormat: TypeAlias = Literal["safetensors", "onnx"]


def write(
    adjuster: Adjuster,
    metadata: Mapping[str, Any],
    format: ExportFormat = "safetensors",
    kind: Kind | None = None,
) -> bytes:
    """The bytes of an exported version. `kind` is what an ONNX model takes as its input."""
    if format == "safetensors":
        return parts.dump(adjuster, metadata)
    from calibrant.formats.export.onnx_model import standalone  # Only this needs `onnx`.

    return bytes(standalone(adjuster, kind).SerializeToString())


def read(data: bytes) -> tuple[Adjuster, dict[str, Any]]:
    """The version in a safetensors file and its metadata, after a trial prediction."""
    adjuster, metadata = parts.parse_with_metadata(data, Adjuster)
    warm_up(Adjuster(("a", "b", "c")))  # If even the raw model fails, the file is not to blame.
    with parts.trial("predict"), np.errstate(all="ignore"):
        _try_out(adjuster)
    return adjuster, metadata


def _try_out(adjuster: Adjuster) -> None:
    classes, names = len(adjuster.classes), adjuster.decisions
    if classes < 2 or len(set(names)) < len(names) or not all(type(n) is str for n in names):
        raise ValueError("its classes are not two or more different names")
    if not set(adjuster.extras) <= set(INCLUDES):
        raise ValueError("it has an optional output that this release does not know")
    if adjuster.prior is not None and not np.isfinite(adjuster.prior.reshape(classes)).all():
        raise ValueError("its prior is not finite")
    for value in parts.contents(adjuster):
        _check_bounded(value)
    answers = warm_up(adjuster)
    probabilities = answers.arrays["probabilities"]
    if probabilities.shape != (2, classes) or not np.isfinite(probabilities).all():
        raise ValueError("it does not give a probability for each class")
    if (head := adjuster.intake.head) and head.apply(np.ones((1, head.width))).shape != (
        1,
        classes,
    ):
        raise ValueError("its head does not give a logit for each class")
    as_arrays(answers)


def _check_bounded(value: object) -> None:
    """Refuse what could take unbounded time or memory to try out."""
    if isinstance(value, np.ndarray) and value.ndim > 2:
        raise ValueError(f"it has an array of shape {value.shape}")
    if isinstance(value, Latent) and value.clusters.shape[1] > MOST_TABLED_CLASSES:
        raise ValueError("its latent hierarchy has too many classes")
    if isinstance(value, Tree):
        nodes = value.parents
        for _ in range(limits.HIERARCHY_DEPTH + 1):
            nodes = value.parents[nodes]
        if nodes.any():
            raise ValueError("its hierarchy has a cycle, or is too deep")
