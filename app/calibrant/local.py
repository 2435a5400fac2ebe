"""Fit a version and use it in this process, with no server.

Loading and predicting need numpy alone, so whatever fits, reports or reads files is imported by
the function that does so.
"""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import Costs
from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.data.columns import checked_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import KINDS, Kind, Task
from calibrant.core.predict import Predictor
from calibrant.core.version import HeldOutMetrics, VersionMetadata
from calibrant.errors import InputError
from calibrant.formats.export import parts, version_file
from calibrant.formats.python_values import (
    Data,
    DatasetOptions,
    FitOptions,
    as_outputs,
    given_twice,
    is_path,
    keyed,
    plain,
    replacing,
    row_columns,
)
from calibrant.results import records
from calibrant.results.display import OnProgress, Shown, Table
from calibrant.results.predictions import Predictions

if TYPE_CHECKING:
    from onnx import ModelProto

    from calibrant.core.methods.base import Fitted, Problem
    from calibrant.formats.datasets.in_memory import Rows

_LABEL_TYPES: dict[str, Any] = {"int": int, "float": float, "bool": "True".__eq__}
"""How a class's name becomes the caller's own value again, by the name of that value's type."""


@dataclass(frozen=True)
class LocalVersion(Shown):
    """A fitted version, as `calibrant.fit` and `calibrant.load` return it. Threads may share it.

    Example:
        >>> version = calibrant.fit(logits=z, labels=y)
        >>> version.predict(z_new).labels
        >>> version.save("version.safetensors")
    """

    adjuster: Adjuster = field(repr=False)
    metadata: Mapping[str, Any] = field(repr=False)
    """The version's record as JSON: its method, parameters, metrics and warnings."""
    fitted_on: LabelledData | None = field(default=None, repr=False, compare=False)
    """The reference for `estimate`. These rows are never saved or pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (parts.dump(self.adjuster, self.metadata),)

    @cached_property
    def classes(self) -> tuple[Any, ...]:
        """The classes in column order, of the type that they were given in."""
        restore = _LABEL_TYPES.get(self.metadata.get("label_type", ""), str)
        return tuple(map(restore, self.adjuster.classes))

    @property
    def metrics(self) -> "HeldOutMetrics | None":
        """Out-of-fold figures, beside the `raw` model's and the `change` between them."""
        return records.Version(self.metadata).metrics

    @property
    def warnings(self) -> list[str]:
        """What to know about the data and the fit before trusting this version."""
        return list(self.metadata["warnings"])

    def tables(self) -> Iterator[Table]:
        record = records.Version(self.metadata)
        return records.fit_tables("Fitted", record, record.notes())

    def predict(
        self,
        outputs: Data = None,
        *,
        logits: Data = None,
        probabilities: Data = None,
        features: Data = None,
        amounts: Data = None,
        segments: Data = None,
        top_k: int | None = None,
        include: str | Iterable[str] = (),
        prior: Data = None,
    ) -> Predictions:
        """Adjust a classifier's outputs, exactly as the service would.

        Args:
            outputs: An array, nested lists, a tensor or a data frame, of the kind that the
                version was fitted on. `logits`, `probabilities` and `features` name the kind.
            amounts: What is at stake in each row, if the version has costs by amount.
            segments: The segment columns that the version needs, as a mapping or a data frame.
            top_k: Also rank this many decisions for each row.
            include: Any of probabilities, logits, sets, ancestors, expected_cost and ood_scores.
            prior: The class prior to answer for: "balanced", or a share for each class.

        Example:
            >>> version.predict(z, include="probabilities").probabilities
        """
        adjuster, names = self.adjuster, [include] if isinstance(include, str) else include
        predictor = Predictor.asking(adjuster, top_k, names, plain(keyed(prior)))
        given = dict(zip(KINDS, (logits, probabilities, features), strict=True))
        if outputs is not None:
            if given[adjuster.input] is not None:
                raise given_twice(adjuster.input)
            given[adjuster.input] = outputs
        arrays = {k: as_outputs(v, k, adjuster.classes) for k, v in given.items() if v is not None}
        rows = max(map(len, arrays.values()), default=0)
        columns = checked_columns(rows, **row_columns(amounts=amounts, segments=segments))
        return self._predictions(predictor(predictor.checked(arrays, columns)).arrays)

    def report(
        self, data: Data = None, labels: Data = None, **rows: Unpack[DatasetOptions]
    ) -> records.Report:
        """Measure the version on labelled rows, which are given as to `calibrant.fit`.

        Example:
            >>> version.report(logits=z_test, labels=y_test).balanced_accuracy
        """
        from calibrant.core.metrics.report import report

        labelled, cautions = self._labelled(data, labels, rows)
        found = report(self.adjuster, labelled, self._spec)
        return records.Report({**asdict(found), "warnings": cautions})

    def compare(
        self,
        data: Data = None,
        labels: Data = None,
        *,
        baseline: "LocalVersion | None" = None,
        **rows: Unpack[DatasetOptions],
    ) -> records.Comparison:
        """Compare the version on labelled rows with `baseline`, by default the raw model.

        Example:
            >>> version.compare(logits=z_test, labels=y_test).change.log_loss.high
        """
        from calibrant.core.metrics.report import compare

        labelled, cautions = self._labelled(data, labels, rows)
        before = Adjuster(self.adjuster.classes, labelled.intake)
        if baseline is not None and (before := baseline.adjuster).classes != self.adjuster.classes:
            cause = "The baseline has other classes, or has them in another order."
            raise InputError("other_classes", cause, "Compare versions of one model.")
        found = asdict(compare(self.adjuster, before, labelled, self._spec))
        return records.Comparison({**found, "warnings": cautions})

    def estimate(
        self, data: Data = None, *, reference: Data = None, **rows: Unpack[DatasetOptions]
    ) -> records.Estimate:
        """Estimate accuracy and drift on rows that have no labels.

        Args:
            data: The new outputs, given as to `calibrant.fit`.
            reference: Labelled rows from before the shift, as a mapping of arrays, a data frame
                or a file. By default they are the rows of the fit, which a loaded version lacks.

        Example:
            >>> version.estimate(logits=z_today).accuracy
        """
        from calibrant.core.shift import LEVEL
        from calibrant.core.shift.estimate import estimate
        from calibrant.core.shift.reference import Reference

        known = self.fitted_on if reference is None else self._labelled(reference, None, {})[0]
        if known is None:
            raise InputError(
                code="missing_reference",
                cause="A saved version holds none of the rows that it was fitted on.",
                remedy='Pass labelled rows, as in reference={"logits": z, "labels": y}.',
            )
        outputs = self._rows(data, None, rows).read(self._spec, labelled=False).outputs
        found = estimate(Reference.of(known, self.adjuster), outputs, self._spec)
        return records.Estimate({**asdict(found), "rows": len(outputs), "level": LEVEL})

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a file for `calibrant.load` and `calibrant import`, or ONNX if it ends in `.onnx`.

        Example:
            >>> calibrant.load(version.save("version.safetensors")).classes
        """
        is_onnx = Path(path).suffix.lower() == ".onnx"
        with replacing(path) as file:
            if is_onnx:
                file.write_bytes(self.to_onnx().SerializeToString())
            else:
                file.write_bytes(parts.dump(self.adjuster, self.metadata))
        return Path(path)

    def to_onnx(self, input: Kind | None = None) -> "ModelProto":
        """An ONNX model that takes `input`, by default the kind that the version was fitted on.

        Example:
            >>> onnx.save(version.to_onnx("probabilities"), "version.onnx")
        """
        from calibrant.formats.export.onnx_model import standalone

        return standalone(self.adjuster, input)

    def append_to(
        self, classifier: "ModelProto", output: str | None = None, input: Kind | None = None
    ) -> "ModelProto":
        """A copy of an ONNX `classifier` with this version after it.

        Args:
            output: The classifier's tensor to adjust, if it has several.
            input: Whether that tensor holds logits, probabilities or features.

        Example:
            >>> version.append_to(onnx.load("classifier.onnx"), output="logits")
        """
        from calibrant.formats.export.onnx_model import appended

        return appended(self.adjuster, classifier, output, input)

    @cached_property
    def _spec(self) -> ModelSpec:
        """The model as it was at the fit. A version holds its costs and its hierarchy."""
        held, counts = list(parts.contents(self.adjuster)), self.metadata.get("counts")
        return ModelSpec(
            self.adjuster.classes,
            None if counts is None else np.array(counts),
            next((part for part in held if isinstance(part, Hierarchy)), None),
            next((part for part in held if isinstance(part, Costs)), None),
            self.adjuster.intake.head,
        )

    def _predictions(self, arrays: Mapping[str, Any]) -> Predictions:
        decisions = (*self.classes, *self.adjuster.decisions[len(self.classes) :])
        extras = self.adjuster.extras.items()
        names = {name: part.names for name, part in extras if hasattr(part, "names")}
        named = {}
        for name, array in arrays.items():
            if name.endswith("indices"):
                labels = name.replace("indices", "labels")
                named[labels], names[labels] = array, decisions
            named[name] = array
        return Predictions(named, self.classes, version=self.metadata.get("version"), names=names)

    def _rows(self, data: Data, labels: Data, options: DatasetOptions) -> "Rows":
        from calibrant.formats.datasets.in_memory import Rows

        rows = Rows(data, labels, **{"input": self.adjuster.input, **options})
        return _with_named_labels(rows, self.classes)

    def _labelled(
        self, data: Data, labels: Data, options: DatasetOptions
    ) -> tuple[LabelledData, list[str]]:
        dataset = self._rows(data, labels, options).read(self._spec)
        if not len(labelled := dataset.labelled(self._spec).known()):
            remedy = "Pass `labels`, or use `estimate`, which needs none."
            raise InputError("missing_labels", "These rows have no labels.", remedy)
        return labelled, list(dataset.warnings)


class _Options(DatasetOptions, FitOptions, total=False):
    """The rest of what `fit` takes."""


def fit(
    data: Data = None,
    labels: Data = None,
    *,
    classes: Data = None,
    counts: Data = None,
    hierarchy: Data = None,
    costs: Data = None,
    head: Data = None,
    task: Task = "multiclass",
    method: str = "auto",
    device: str = "cpu",
    progress: OnProgress = lambda done: None,
    **options: Unpack[_Options],
) -> LocalVersion:
    """Fit a version on a classifier's outputs for rows that it was not trained on.

    This is the service's fit job, in your process. Only outputs and labels are required. Every
    array may also be a list, a torch tensor, a data frame or the path of a file.

    Args:
        data: A whole dataset (a file, a data frame or a mapping of arrays), or an array of logits.
            Or name the outputs: `logits`, `probabilities` or `features`.
        labels: Each row's class, by name or by column index.
        classes: The classes in column order. By default they are the column indices, or else the
            sorted labels, as in scikit-learn. Predictions give labels of the same type.
        counts: How many training examples each class had, for long-tailed models.
        hierarchy: The classes' taxonomy, in any form that the service takes.
        costs: The cost of each mistake, with a row for each true class.
        head: The last linear layer, as an `nn.Linear` or a mapping of `weight` and `bias`.
        method: A method's name, or several joined by `+`. `auto` chooses by cross-validation.
        device: `cpu`, which uses numpy, or `cuda`, `cuda:N` or `auto`, which import torch.
        progress: Called with the share of the fit that is done.
        **options: The row columns (`weights`, `groups`, `amounts`, `segments`), how to read the
            data (`input`, `labels_are`), and the fields of a fit request (`objective`, `params`,
            `prior`, `coverage`, `coverage_by`, `target_accuracy`, `target`, `confidence`, `tags`,
            `description`).

    Example:
        >>> version = calibrant.fit(logits=z, labels=y, classes=names, counts=n, coverage=0.9)
        >>> print(version)
    """
    from calibrant.core import fit as core
    from calibrant.core.request import FitRequest, suggestion
    from calibrant.formats.datasets import in_memory

    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(options.keys() - _Options.__annotations__.keys()):
        remedy = suggestion(unknown[0], _Options.__annotations__)
        raise InputError("unknown_field", f"`fit` takes no {unknown[0]!r}.", remedy)
    asked = {name: given.pop(name) for name in FitOptions.__annotations__ if name in given}
    rows = in_memory.Rows(data, labels, **given)

    classes = rows.implied_classes() if classes is None else classes
    spec = in_memory.model_spec(classes, task)
    spec, cautions = in_memory.with_resources(spec, counts, hierarchy, costs, head)
    values = in_memory.listed_classes(classes) or spec.classes
    dataset = _with_named_labels(rows, values).read(spec)
    labelled, train = dataset.labelled(spec), None
    if (training_set := asked.get("params", {}).get("train")) is not None:
        train = in_memory.Rows(training_set).read(spec).labelled(spec)
        name = Path(training_set).name if is_path(training_set) else "train"
        asked["params"] = {**asked["params"], "train": name}
    request = FitRequest(method, **{name: plain(keyed(value)) for name, value in asked.items()})

    outcome = core.fit(
        labelled if device == "cpu" else _on_device(labelled, device),
        spec,
        request,
        train=train,
        trainers=_trainers(),
        progress=progress,
    )
    if not outcome.promotable:
        warnings.warn(" ".join(outcome.warnings), stacklevel=2)
    record = outcome.record()
    record["warnings"] = [*cautions, *dataset.warnings, *record["warnings"]]
    record["dataset"] = Path(data).name if is_path(data) else None
    record["counts"] = plain(spec.counts)
    if len(types := {type(value).__name__ for value in values}) == 1:
        record["label_type"] = types.pop()
    return LocalVersion(outcome.adjuster, record, labelled)


def load(path: str | os.PathLike[str]) -> LocalVersion:
    """Open a file that `LocalVersion.save` or `calibrant export` wrote. It holds no code.

    Example:
        >>> calibrant.load("version.safetensors").predict(z).labels
    """
    return _from_bytes(Path(path).read_bytes())


def _from_bytes(content: bytes) -> LocalVersion:
    adjuster, document = version_file.read(content)
    return LocalVersion(adjuster, document | VersionMetadata.of(adjuster, document).as_json())


def _with_named_labels(rows: "Rows", classes: Iterable[Any]) -> "Rows":
    """Where the classes are numbers, labels that are among them are names and not indices."""
    numbers = {value for value in classes if not isinstance(value, str)}
    if rows.labels_are or not numbers:
        return rows
    labels = {label for label in rows.distinct_labels() if label == label}
    return replace(rows, labels_are="names") if labels <= numbers | {-1, -100} else rows


def _on_device(data: LabelledData, device: str) -> LabelledData:
    from calibrant.training.run import on_device

    return on_device(data, device)


def _trainers() -> dict[str, Any]:
    """The methods that train, if torch is installed. It is imported only when one of them runs."""
    return {name: partial(_train, name) for name in ("csada", "lca-head") if find_spec("torch")}


def _train(name: str, data: LabelledData, problem: "Problem") -> "Fitted":
    from calibrant.training.trainers import TRAINERS

    is_numpy = data.backend.xp is np
    return TRAINERS[name](_on_device(data, "cpu") if is_numpy else data, problem)
