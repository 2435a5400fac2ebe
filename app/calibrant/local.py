"""Fit a version and use it in this process, with no server.

Loading and predicting need numpy alone and should start quickly, so the code that fits, reports
and estimates is imported by the function that calls it.
"""

import os
import re
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, get_args

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import Costs
from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.duplicates import row_hashes
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import Kind, Outputs, Task
from calibrant.core.predict import Predictor
from calibrant.core.version import (
    HeldOutMetrics,
    HeldOutRows,
    Version,
    VersionMetadata,
    matching_rows,
)
from calibrant.errors import InputError
from calibrant.formats.datasets import in_memory
from calibrant.formats.export import parts, version_file
from calibrant.formats.python_values import (
    Data,
    DatasetArguments,
    DatasetOptions,
    FitOptions,
    as_column,
    check_choice,
    is_path,
    keyed,
    plain,
    refuse_unknown,
)
from calibrant.formats.wire.answers import reply_fields
from calibrant.results import records
from calibrant.results.display import OnProgress, Shown, Table
from calibrant.results.files import export_format, replacing
from calibrant.results.predictions import Predictions

if TYPE_CHECKING:
    from onnx import ModelProto

    from calibrant.core.fit import Outcome
    from calibrant.core.methods.base import Fitted, Problem
    from calibrant.core.request import FitRequest
    from calibrant.core.shift.label_requests import LabelRequest

_LABEL_TYPES: dict[str, Any] = {"int": int, "float": float, "bool": "True".__eq__}
"""How a class's name becomes the caller's own value again, by the name of that value's type."""


@dataclass(frozen=True, eq=False, repr=False)
class LocalVersion(Shown):
    """A fitted version, as `calibrant.fit` and `calibrant.load` return it. Threads may share it.

    Example:
        >>> version = calibrant.fit(logits=z, labels=y)
        >>> version.predict(z_new).labels
        >>> version.save("version.safetensors")
    """

    adjuster: Adjuster
    metadata: Mapping[str, Any]
    """The version's record as JSON: its `method`, `params`, `decision`, `needs` and so on.

    Its fields are attributes of the version too.
    """
    fitted_on: LabelledData | None = None
    """The reference for `estimate`. These rows are never saved or pickled."""
    held_out: HeldOutRows | None = None

    def __repr__(self) -> str:
        return f"LocalVersion(method={self.metadata['method']!r}, classes={len(self.classes)})"

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("metadata", ()):
            raise AttributeError(f"LocalVersion has no attribute {name!r}.")
        return getattr(records.Version(self.metadata), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_bytes, (parts.dump(self.adjuster, self.metadata),)

    @cached_property
    def classes(self) -> tuple[Any, ...]:
        """The classes in column order, of the type that they were given in."""
        restore = _LABEL_TYPES.get(self.metadata.get("label_type", ""), str)
        return tuple(map(restore, self.adjuster.classes))

    @property
    def metrics(self) -> "HeldOutMetrics | None":
        """Out-of-fold metrics, beside the `raw` model's and the `change` between them."""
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
            outputs: An array, a tensor, a data frame, a file, or rows like {"cat": -0.2}, of the
                kind that the version was fitted on. `logits`, `probabilities` and `features` name
                the kind. With extra axes, such as tokens, the answers have them too.
            amounts: What is at stake in each row, if the version has costs by amount.
            segments: The segment columns that the version needs, as a mapping or a data frame.
            top_k: Also rank this many decisions for each row.
            include: Any of probabilities, logits, sets, ancestors, expected_cost and ood_scores.
            prior: The class prior to answer for: "balanced", or a share for each class.

        Example:
            >>> version.predict(z, include="probabilities").probabilities
        """
        adjuster, names = self.adjuster, [include] if isinstance(include, str) else include
        if top_k is None and prior is None and not include:
            predictor = self._plain_predictor
        else:
            predictor = Predictor.asking(adjuster, top_k, names, plain(keyed(prior)))
        named = {"logits": logits, "probabilities": probabilities, "features": features}
        named |= {"amounts": amounts, "segments": segments}
        given = DatasetArguments.to_predict(outputs, named, adjuster.input)
        arrays, columns, shape = in_memory.prediction_rows(given, self._spec, predictor)
        fields, tables = {}, dict[str, Any]()
        for name, array, table in reply_fields(
            predictor(predictor.checked(arrays, columns)), shape
        ):
            fields[name] = array
            if table and not name.endswith("labels"):
                tables[name] = table
            elif table and self._decisions is not None:
                tables[name] = self._decisions
        return Predictions(fields, self.classes, version=self.metadata.get("version"), names=tables)

    def report(
        self,
        data: Data = None,
        labels: Data = None,
        *,
        positive: Any = None,
        **rows: Unpack[DatasetOptions],
    ) -> records.Report:
        """Measure the version on labelled rows, which are given as to `calibrant.fit`.

        Args:
            positive: The class for ROC-AUC and the precision-recall curve. By default it is that
                of the version's threshold, or the second of two.

        Example:
            >>> version.report(logits=z_test, labels=y_test).balanced_accuracy
        """
        from calibrant.core.metrics.report import Options, report

        labelled, context = self._labelled(data, labels, rows)
        options = Options(positive=None if positive is None else str(positive))
        return records.Report(
            asdict(report(self.adjuster, labelled, self._spec, options)) | context
        )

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

        labelled, context = self._labelled(data, labels, rows)
        before = Adjuster(self.adjuster.classes, labelled.intake)
        if baseline is not None and (before := baseline.adjuster).classes != self.adjuster.classes:
            cause = "The baseline has other classes, or has them in another order."
            raise InputError("other_classes", cause, "Compare versions of one model.")
        found = asdict(compare(self.adjuster, before, labelled, self._spec))
        return records.Comparison(found | context)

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
        from calibrant.core.shift.estimate import estimate_performance

        known = self.fitted_on if reference is None else self._labelled(reference, None, {})[0]
        if known is None:
            raise InputError(
                code="missing_reference",
                cause="A saved version holds none of the rows that it was fitted on.",
                remedy='Pass labelled rows, as in reference={"logits": z, "labels": y}.',
            )
        fitted = VersionMetadata.of(self.adjuster, self.metadata) if reference is None else None
        outputs = self._unlabelled(data, rows)
        return records.Estimate(
            asdict(estimate_performance(self.adjuster, self._spec, known, outputs, fitted))
        )

    def request_labels(
        self,
        data: Data = None,
        *,
        rows: int = 100,
        seed: int | None = None,
        **outputs: Unpack[DatasetOptions],
    ) -> "LabelRequest":
        """Pick the rows whose labels say the most about accuracy. `answer_labels` takes those.

        Args:
            data: Unlabelled outputs, given as to `calibrant.fit`.
            rows: How many to pick.
            seed: Makes the choice repeatable.

        Example:
            >>> request = version.request_labels(z_today, rows=100)
            >>> version.answer_labels(request, [look_at(row) for row in request.rows]).accuracy
        """
        from calibrant.core.shift.label_requests import request_labels

        return request_labels(
            self.adjuster, self._spec, self._unlabelled(data, outputs), rows, seed
        )

    def answer_labels(self, request: "LabelRequest", labels: Data) -> records.LabelledMetrics:
        """Unbiased metrics of all the rows, from the `labels` of a request's rows, in its order."""
        from calibrant.core.shift.label_requests import labelled_metrics
        from calibrant.formats.datasets.labels import read_labels

        query = {"out_of_scope": self.metadata.get("out_of_scope")}
        query = _with_named_labels(DatasetArguments({"labels": labels}, query), self.classes).query
        indices = read_labels(as_column(labels, "labels"), self._spec, **query)
        return records.LabelledMetrics(asdict(labelled_metrics(request, indices, self._spec)))

    def save(
        self, path: str | os.PathLike[str], format: str | None = None, *, input: Kind | None = None
    ) -> Path:
        """Write the version. It holds none of the rows that it was fitted on.

        Args:
            path: A file for `calibrant.load` and `calibrant import`, or an `.onnx` file.
            format: "safetensors" or "onnx" whatever the name, or "triton" for a model folder.
            input: What ONNX takes; by default the kind that the version was fitted on.

        Example:
            >>> calibrant.load(version.save("version.safetensors")).classes
        """
        path = Path(path)
        format = export_format(
            path, format or ("onnx" if path.suffix == ".onnx" else "safetensors")
        )
        if format == "triton":
            from calibrant.formats.export.onnx_model import triton_files

            files = triton_files(self.adjuster, path.resolve().name, input)
            (path / "1").mkdir(parents=True, exist_ok=True)
        else:
            kind: version_file.ExportFormat = "onnx" if format == "onnx" else "safetensors"
            files = {"": version_file.write(self.adjuster, self.metadata, kind, input)}
        for name, content in files.items():
            with replacing(path / name) as file:
                file.write_bytes(content)
        return path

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
            self.adjuster.intake.task,
        )

    @cached_property
    def _decisions(self) -> Vector | None:
        """The label of each decision, unless the labels are the indices themselves."""
        labels = [*self.classes, *self.adjuster.decisions[len(self.classes) :]]
        are_indices = type(labels[0]) is int and labels == list(range(len(labels)))
        return None if are_indices else np.array(labels, object)

    @cached_property
    def _plain_predictor(self) -> Predictor:
        return Predictor.asking(self.adjuster)

    def _arguments(self, data: Data, labels: Data, options: DatasetOptions) -> DatasetArguments:
        defaults = {"input": self.adjuster.input, "out_of_scope": self.metadata.get("out_of_scope")}
        given = DatasetArguments.of(data, {**defaults, **options, "labels": labels})
        return _with_named_labels(in_memory.with_columns(given, self.adjuster.needs), self.classes)

    def _unlabelled(self, data: Data, options: DatasetOptions) -> Outputs:
        given = self._arguments(data, None, {**options, "out_of_scope": None})
        return in_memory.dataset(given, self._spec, labels=False).outputs

    def _labelled(
        self, data: Data, labels: Data, options: DatasetOptions
    ) -> tuple[LabelledData, dict[str, Any]]:
        """The rows, and a result's `in_sample` and `warnings`."""
        dataset = in_memory.dataset(self._arguments(data, labels, options), self._spec)
        if not len(known := (labelled := dataset.labelled(self._spec)).known()):
            remedy = "Pass `labels`, or use `estimate`, which needs none."
            raise InputError("missing_labels", "These rows have no labels.", remedy)
        fitted, shared = None if self.held_out is None else self.held_out.hashes, 0
        if fitted is not None:
            shared = int(np.count_nonzero(matching_rows(fitted, row_hashes(known)) >= 0))
        flattered = f"The version was fitted on {shared:,} of these rows, which flatter it."
        notes = [*dataset.warnings, *[flattered] * bool(shared)]
        return labelled, {"in_sample": bool(shared), "warnings": notes}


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
    task: Task | None = None,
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
        task: "multilabel" if a row may have any number of classes.
        method: A method's name, or several joined by `+`. `auto` chooses by cross-validation.
        device: `cpu`, which uses numpy, or `cuda` or `cuda:N`. `auto` takes whichever is faster
            for data of this size. All but `cpu` import torch.
        progress: Called with the share of the fit that is done.
        **options: The row columns `weights`, `groups`, `amounts` and `segments`, as values or as
            names of the table's columns. How to read the data: `outputs`, `input`, `labels_are`
            and `out_of_scope`. The fields of a fit request: `objective`, `params`, `prior`,
            `coverage`, `coverage_by`, `target_accuracy`, `target`, `confidence`, `tags` and
            `description`.

    Example:
        >>> version = calibrant.fit(logits=z, labels=y, classes=names, counts=n, coverage=0.9)
        >>> print(version)
    """
    from calibrant.core.request import FitRequest
    from calibrant.core.selection.diagnostics import at_chance

    refuse_unknown(options, _Options.__annotations__)
    check_choice("task", task, get_args(Task))
    check_choice("device", re.sub(r"^cuda:\d+$", "cuda", str(device)), ("cpu", "cuda", "auto"))
    rest: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    asked = {name: rest.pop(name) for name in FitOptions.__annotations__ if name in rest}
    given = DatasetArguments.of(data, {"labels": labels, **rest})

    values = in_memory.implied_classes(given, task, head) if classes is None else classes
    spec, remarks = in_memory.model_spec(values, task, counts, hierarchy, costs, head)
    values = in_memory.listed_classes(values) or _typed_as_labels(spec.classes, given)
    dataset = in_memory.dataset(_with_named_labels(given, values), spec)
    labelled, train = dataset.labelled(spec), None
    is_sorted = classes is None and spec.task == "multiclass" and values != list(range(len(values)))
    if is_sorted and at_chance(labelled.known()):
        raise InputError(
            code="missing_classes",
            cause=f"The labels do not agree with outputs in the order {reprlib.repr(values)}.",
            remedy="Pass `classes`, in the order of the columns. A lone score is the second's.",
        )
    if isinstance(params := asked.get("params"), Mapping) and params.get("train") is not None:
        rows = params["train"]
        train = in_memory.dataset(DatasetArguments.of(rows, {}), spec).labelled(spec)
        asked["params"] = {**params, "train": Path(rows).name if is_path(rows) else "train"}
    if isinstance(target := asked.get("target"), Mapping) and target.get("class") in values:
        asked["target"] = {**target, "class": spec.classes[list(values).index(target["class"])]}
    request = FitRequest(method, **{name: plain(keyed(value)) for name, value in asked.items()})

    outcome = fit_on(str(device), labelled, spec, request, train=train, progress=progress)
    if not outcome.promotable:
        warnings.warn(" ".join(outcome.warnings), stacklevel=2)
    record = outcome.record()
    record["warnings"] = [*remarks, *dataset.warnings, *record["warnings"]]
    record["dataset"] = Path(data).name if is_path(data) else None
    record["counts"], record["out_of_scope"] = plain([spec.counts, rest.get("out_of_scope")])
    if len(types := {type(value).__name__ for value in values}) == 1:
        record["label_type"] = types.pop()
    return LocalVersion(outcome.adjuster, record, labelled, outcome.version.held_out)


def fit_on(
    device: str,
    data: LabelledData,
    spec: ModelSpec,
    request: "FitRequest",
    *,
    live: Version | None = None,
    train: LabelledData | None = None,
    progress: OnProgress = lambda done: None,
    fastest: bool = False,
) -> "Outcome":
    """Choose the backend and run the core's fit, for the library, the command line or a worker.

    `cpu` computes with numpy, and a named GPU with torch. With `auto` or `fastest`, only data that
    is large enough to gain goes to torch. Multi-label fits always use numpy. A method that trains
    imports torch when it runs, and the method `auto` leaves it out if torch is not installed.
    """
    from calibrant.core.fit import fit
    from calibrant.core.request import method_named
    from calibrant.core.selection import METHODS

    has_torch, trains = find_spec("torch") is not None, method_named(request.method).trains
    if not has_torch and (trains or device not in ("cpu", "auto")):
        what = f"The method {request.method!r}" if trains else f"The device {device!r:.80}"
        cause = f"{what} needs torch, which is not installed."
        raise InputError("missing_torch", cause, "Install torch, or use `auto`.")
    if has_torch and device != "cpu":
        from calibrant.training.devices import resolve_device

        device, fastest = resolve_device(device), fastest or device == "auto"
    use_torch = has_torch and (_gains_from_torch(data, device) if fastest else device != "cpu")
    if use_torch and spec.task != "multilabel":
        from calibrant.training.devices import fit_on_device

        return fit_on_device(
            data, spec, request, device=device, live=live, train=train, progress=progress
        )
    trained = [name for name, method in METHODS.items() if method.trains and has_torch]
    trainers = {name: partial(_train, name) for name in trained}
    return fit(data, spec, request, live=live, train=train, trainers=trainers, progress=progress)


def _gains_from_torch(data: LabelledData, device: str) -> bool:
    """Whether torch measured faster than numpy at this size. See docs/benchmarks/gpu.md."""
    if device == "cpu":
        return data.classes > 32 and len(data) * data.classes >= 1 << 23
    return len(data) * (data.classes - 2) >= 1 << 17


def load(path: str | os.PathLike[str]) -> LocalVersion:
    """Open a file that `LocalVersion.save` or `calibrant export` wrote. It holds no code.

    Example:
        >>> calibrant.load("version.safetensors").predict(z).labels
    """
    return from_bytes(Path(path).read_bytes())


def from_bytes(content: bytes) -> LocalVersion:
    """As `load`, from the contents of the file."""
    adjuster, document = version_file.read(content)
    return LocalVersion(adjuster, document | VersionMetadata.of(adjuster, document).as_json())


def _typed_as_labels(names: Sequence[str], given: DatasetArguments) -> Sequence[Any]:
    """The classes of a file are text. Those that spell whole-number labels are numbers."""
    labels = in_memory.distinct_labels(given.parts.get("labels"))
    are_numbers = all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in names)
    return list(map(int, names)) if are_numbers and set(map(type, labels)) == {int} else names


def _with_named_labels(given: DatasetArguments, classes: Sequence[Any]) -> DatasetArguments:
    """Where the classes are numbers, labels that are all among them are names, not indices."""
    numbers = [value for value in classes if not isinstance(value, str)]
    if "labels_are" in given.query or numbers == list(range(len(numbers))):
        return given
    labels = in_memory.distinct_labels(given.parts.get("labels"), given.query.get("out_of_scope"))
    if not set(labels) <= {*numbers, -1, -100}:
        return given
    return replace(given, query={**given.query, "labels_are": "names"})


def _train(name: str, data: LabelledData, problem: "Problem") -> "Fitted":
    from calibrant.training.trainers import TRAINERS

    return TRAINERS[name](data, problem)
