"""Apply an exported version in this process. It needs numpy and nothing else."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector
from calibrant.core.data.priors import NamedPrior
from calibrant.core.outputs import KINDS, Kind
from calibrant.core.predict import Predictor
from calibrant.formats.datasets.in_memory import as_outputs
from calibrant.formats.export import version_file
from calibrant.formats.headings import keyed
from calibrant.formats.wire.answers import as_document

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True, slots=True)
class Ranking:
    """The best `top_k` decisions of each row, best first."""

    labels: list[list[str]]
    indices: Vector
    confidences: Vector


@dataclass(frozen=True, slots=True)
class Predictions:
    """The fields of the service's reply, one entry a row. Those not asked for are None."""

    labels: list[str]
    indices: Vector
    confidences: Vector
    top_k: Ranking | None = None
    probabilities: Vector | None = None
    logits: Vector | None = None
    sets: list[list[str]] | None = None
    abstain: Vector | None = None
    ancestors: list[str] | None = None
    expected_cost: Vector | None = None
    ood_scores: Vector | None = None


@dataclass(frozen=True, slots=True)
class LocalVersion:
    """A version that answers without a server. Threads may share it."""

    adjuster: Adjuster = field(repr=False)
    metadata: Mapping[str, Any] = field(repr=False)
    """What the server knew of it: its method, parameters and metrics."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.adjuster.classes

    def predict(
        self,
        logits: Any = None,
        *,
        probabilities: Any = None,
        features: Any = None,
        top_k: int | None = None,
        include: str | Iterable[str] = (),
        prior: NamedPrior | None = None,
    ) -> Predictions:
        """Answer as the service would, for arrays, nested lists, torch tensors or data frames."""
        names = [include] if isinstance(include, str) else include
        predictor = Predictor.asking(self.adjuster, top_k, names, keyed(prior))
        given = zip(KINDS, (logits, probabilities, features), strict=True)
        arrays = {
            kind: as_outputs(data, kind, self.classes) for kind, data in given if data is not None
        }
        answers = as_document(predictor(predictor.checked(arrays)))
        if "top_k" in answers:
            answers["top_k"] = Ranking(**answers["top_k"])
        return Predictions(**answers)

    def to_onnx(self, input: Kind | None = None) -> "ModelProto":
        """An ONNX model that takes `input`: by default logits, or features if it needs those."""
        from calibrant.formats.export.onnx_model import standalone

        return standalone(self.adjuster, input)

    def append_to(
        self, classifier: "ModelProto", output: str | None = None, input: Kind | None = None
    ) -> "ModelProto":
        """A copy of an ONNX model with this version after its tensor `output`, which is `input`."""
        from calibrant.formats.export.onnx_model import appended

        return appended(self.adjuster, classifier, output, input)


def load(path: str | os.PathLike[str]) -> LocalVersion:
    """Open a file that `calibrant export` or `calibrant fit --out` wrote."""
    return LocalVersion(*version_file.read(Path(path).read_bytes()))
