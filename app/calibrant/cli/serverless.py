"""A fit from files to a file, through the readers and the fitting code that the service uses."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import Kind
from calibrant.core.request import FitRequest
from calibrant.formats.datasets.dataset import read_dataset
from calibrant.formats.datasets.labels import LabelsAre
from calibrant.formats.export import parts
from calibrant.formats.python_values import replacing, staged_arrays
from calibrant.formats.resources.classes import read_classes
from calibrant.formats.resources.costs import read_costs
from calibrant.formats.resources.head import read_head
from calibrant.formats.resources.hierarchy import read_hierarchy
from calibrant.formats.source import Source
from calibrant.local import LocalVersion
from calibrant.results.display import Record, Table, progress_bar, text
from calibrant.results.records import fit_tables
from calibrant.tuning import tune_for_arrays


class LocalFit(Record):
    def tables(self) -> Iterator[Table]:
        return fit_tables("Fitted", self, self.cautions())


def read_spec(
    classes: Path, hierarchy: Path | None, costs: Path | None, head: Path | None
) -> ModelSpec:
    names, counts = read_classes(Source.of(classes))
    found: dict[str, Any] = {}
    for role, read, path in (
        ("hierarchy", read_hierarchy, hierarchy),
        ("costs", read_costs, costs),
    ):
        if path is not None:
            found[role], warnings = read(Source.of(path), names, None)
            _warn(warnings)
    if head is not None:
        with staged_arrays({"file": head}) as files:
            found["head"] = read_head(Source.of(files["file"]), len(names))
    return ModelSpec(names, counts, **found)


def read_labelled(
    file: Path,
    spec: ModelSpec,
    labels: Path | None = None,
    kind: Kind | None = None,
    labels_are: LabelsAre | None = None,
) -> LabelledData:
    with staged_arrays({"file": file, "labels": labels}) as files:
        dataset = read_dataset(files, spec, kind, labels_are)
    _warn(dataset.warnings)
    return dataset.labelled(spec)


def fit(
    data: LabelledData,
    name: str,
    spec: ModelSpec,
    asked: Mapping[str, Any],
    device: str,
    out: Path | None,
) -> LocalFit:
    """Here the parameter `train` names a file, where on a server it names a dataset."""
    tune_for_arrays()
    from calibrant.training.run import fit_on_device

    request, train = FitRequest(**asked), None
    if "train" in request.params:
        train = read_labelled(Path(str(request.params["train"])), spec)
    with progress_bar(request.method) as progress:
        outcome = fit_on_device(data, spec, request, device=device, train=train, progress=progress)
    record = outcome.record() | {"dataset": name}
    if out is not None:
        if out.suffix.lower() == ".onnx":
            content = LocalVersion(outcome.adjuster, record).to_onnx().SerializeToString()
        else:
            content = parts.dump(outcome.adjuster, record)
        with replacing(out) as partial:
            partial.write_bytes(content)
        typer.echo(f"Wrote {out}.", err=True)
    return LocalFit(record)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"Warning: {text(warning)}", err=True)
