"""One model on a server."""

import logging
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from calibrant.client import resources
from calibrant.client.jobs import Job
from calibrant.client.transport import Transport, segment
from calibrant.errors import ConflictError
from calibrant.formats.python_values import (
    UNNAMED,
    Data,
    DatasetArguments,
    DatasetOptions,
    FitOptions,
    keyed,
    staged_arrays,
)
from calibrant.results import records
from calibrant.results.display import Records, progress_bar
from calibrant.results.files import export_format, format_of

if TYPE_CHECKING:
    from calibrant.core.outputs import Kind
    from calibrant.results.predictions import Predictions

log = logging.getLogger("calibrant")


class _FitOptions(FitOptions, total=False):
    promote: bool


class Model:
    """One model on a server, from `Client.model` or `Client.create_model`.

    Wherever a `version` can be named, None means the live one and 0 the raw model.

    Example:
        >>> model.upload("val", logits=z, labels=y)
        >>> model.fit("val", promote=True)
        >>> model.predict(z_new).labels
    """

    def __init__(self, transport: Transport, name: str) -> None:
        self.name, self.path = name, f"/v1/models/{segment(name)}"
        self._transport = transport
        self.counts = resources.Resource(transport, f"{self.path}/counts", records.Counts)
        self.costs = resources.Resource(transport, f"{self.path}/costs", records.Costs)
        self.hierarchy = resources.Hierarchy(transport, f"{self.path}/hierarchy", records.Hierarchy)
        self.head = resources.Resource(transport, f"{self.path}/head", records.Head)
        self.traffic = resources.Traffic(transport, f"{self.path}/traffic")

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def info(self) -> records.ModelInfo:
        """Its classes, counts and live version, as in `model.info().classes`."""
        return records.ModelInfo(self._get(""))

    def delete(self) -> None:
        """Delete the model, with its datasets, versions and traffic."""
        self._transport.send("DELETE", self.path)

    @overload
    def upload(
        self,
        name: str,
        data: Data = None,
        *,
        labels: Data = None,
        replace: bool = False,
        dry_run: Literal[False] = False,
        **options: Unpack[DatasetOptions],
    ) -> records.Dataset: ...
    @overload
    def upload(
        self,
        name: str,
        data: Data = None,
        *,
        labels: Data = None,
        replace: bool = False,
        dry_run: bool,
        **options: Unpack[DatasetOptions],
    ) -> records.Dataset | records.Reading: ...
    def upload(
        self,
        name: str,
        data: Data = None,
        *,
        labels: Data = None,
        replace: bool = False,
        dry_run: bool = False,
        **options: Unpack[DatasetOptions],
    ) -> records.Dataset | records.Reading:
        """Store a dataset. Every array may also be a list, a tensor, a series or a path.

        Args:
            data: A whole dataset (a file, a data frame or a mapping of arrays), or bare outputs.
            labels: Each row's class. Beside a whole table, it may be the name of a column.
            replace: Whether to discard another dataset of this name.
            dry_run: Store nothing, and say how the data would be read.
            **options: `logits`, `probabilities` or `features`; the row columns `weights`,
                `groups`, `amounts` and `segments`, as values or as names of the table's columns;
                `outputs`, the table's columns of outputs; `input`, the kind of outputs that do not
                name theirs; `labels_are`; and `out_of_scope`, the label of rows of no class.

        Example:
            >>> model.upload("val", logits=z, labels=y, groups=patients)
            >>> model.upload("val", "val.csv", labels="churned", segments=["country"])
        """
        given = DatasetArguments.of(data, {"labels": labels, **options})
        query = {**given.query, "replace": replace, "dry_run": dry_run or None}
        with (
            staged_arrays(given.parts) as parts,
            progress_bar(f"{self.name}: {name}", self._transport.shows_progress) as progress,
        ):
            path = self.path + _dataset(name)
            stored = self._transport.upload("PUT", path, parts, query=query, progress=progress)
        return records.Reading(stored) if dry_run else records.Dataset(stored)

    def datasets(self) -> Records[records.Dataset]:
        """Every dataset of the model, as in `print(model.datasets())`."""
        return Records(map(records.Dataset, self._transport.listing(f"{self.path}/datasets")))

    def dataset(self, name: str) -> records.Dataset:
        """What is stored under `name`, as in `model.dataset("val").labelled_rows`."""
        return records.Dataset(self._get(_dataset(name)))

    def download_dataset(self, name: str, path: str | os.PathLike[str]) -> Path:
        """Save a dataset, as in `model.download_dataset("val", "val.safetensors")`."""
        format_of(path, "safetensors")
        return self._transport.download(f"{self.path}{_dataset(name)}/arrays", path)

    def delete_dataset(self, name: str) -> None:
        """Delete a dataset, as in `model.delete_dataset("val")`. Its versions stay."""
        self._transport.send("DELETE", self.path + _dataset(name))

    def submit(self, dataset: str, method: str = "auto", **options: Unpack[_FitOptions]) -> Job:
        """Queue a fit and return at once. The arguments are those of `fit`.

        Example:
            >>> version = model.fitted(model.submit("val", "ala"))
        """
        prior = keyed(options.get("prior"))
        fields = {"dataset": dataset, "method": method, **options, "prior": prior}
        return Job.start(self._transport, f"{self.path}/fits", fields)

    def fit(
        self, dataset: str, method: str = "auto", **options: Unpack[_FitOptions]
    ) -> records.Fit:
        """Fit a version and wait for it. Ctrl-C cancels the job.

        Args:
            dataset: The name of a labelled dataset.
            method: A method's name, or several joined by `+`. `auto` chooses by cross-validation.
            **options: `objective`, `params`, `prior`, `coverage`, `coverage_by`,
                `target_accuracy`, `target`, `confidence`, `inherit`, `tags` and `description`.
                `promote=True` makes the version live if it passes the promotion guard.

        Example:
            >>> model.fit("val", target={"class": "fraud", "recall": 0.8}, promote=True).promoted
        """
        return _logged(self.fitted(self.submit(dataset, method, **options)))

    def fitted(self, job: Job) -> records.Fit:
        """Wait for the version of a `job` from `submit`. Ctrl-C cancels the job."""
        result = job.finish()["result"]
        reason = result["reason"] if job["request"].get("promote") else None
        version = self.version(result["version"])
        return records.Fit({**version, "promoted": result["promoted"], "reason": reason})

    def adapt(
        self,
        dataset: str,
        *,
        reference: str | None = None,
        version: int | None = None,
        method: str = "auto",
        promote: bool = False,
    ) -> records.Fit:
        """Fit a version for the class prior that is estimated on `dataset`, without its labels.

        Args:
            reference: A labelled dataset to fit on; by default that of `version`.
            promote: Make it live, if label shift explains the drift and the gain is sure.

        Example:
            >>> model.adapt("today", promote=True).reason
        """
        path = f"{self.path}{_dataset(dataset)}/ood-estimate/adapt"
        fields = {"reference": reference, "version": version, "method": method, "promote": promote}
        return _logged(self.fitted(Job.start(self._transport, path, fields)))

    def versions(self) -> Records[records.Version]:
        """Every version, the newest first, without their curves and leaderboards."""
        return Records(map(records.Version, self._transport.listing(f"{self.path}/versions")))

    def version(self, version: int | None = None) -> records.Version:
        """The whole record of a version, as in `model.version(2).metrics.log_loss`."""
        return records.Version(self._get(self._version(version)))

    def annotate(
        self,
        version: int | None = None,
        *,
        tags: Mapping[str, str | None] | None = None,
        description: str | None = None,
    ) -> records.Version:
        """Add to a version's `tags`, where None removes one, or replace its `description`.

        Example:
            >>> model.annotate(2, tags={"mlflow_run": run_id})
        """
        path, fields = (
            self.path + self._version(version),
            {"tags": tags, "description": description},
        )
        return records.Version(self._transport.send_json("PATCH", path, fields, repeatable=True))

    def delete_version(self, version: int) -> None:
        """Delete a version that is not live, as in `model.delete_version(2)`."""
        self._transport.send("DELETE", self.path + self._version(version))

    def live(self) -> records.Live:
        """The numbers of the live version and of the `previous` one."""
        return records.Live(self._get("/live"))

    def promote(self, version: int, *, expected: int | None = None) -> records.Live:
        """Make a version live, whatever its metrics.

        Args:
            expected: The version that you believe is live. If another is, nothing changes.

        Example:
            >>> model.promote(2, expected=1)
        """
        path, fields = f"{self.path}/live", {"version": version, "expected": expected}
        live = self._transport.send_json("PUT", path, fields, repeatable=expected is None)
        return records.Live(live)

    def rollback(self) -> records.Live:
        """Go back to the version that was live before this one."""
        if (live := self.live()).previous is None:
            cause = f"{self.name!r} has no earlier live version to go back to."
            raise ConflictError("no_previous_version", cause, "Promote one; 0 is the raw model.")
        return self.promote(live.previous, expected=live.version)

    def export(
        self,
        path: str | os.PathLike[str],
        version: int | None = None,
        *,
        input: "Kind | None" = None,
        format: str | None = None,
        rows: bool = False,
    ) -> Path:
        """Save a version, to apply it without this server.

        Args:
            path: A `.safetensors` file for `calibrant.load`, an `.onnx` file, or Triton's folder.
            input: What ONNX takes; by default the kind that the version was fitted on.
            format: "safetensors", "onnx" or "triton"; by default the extension says.
            rows: Keep the dataset's rows that a version from release 0.1.0 holds for `ood_scores`.

        Example:
            >>> model.export("repository/fraud", format="triton")
        """
        route, query = f"{self.path}{self._version(version)}/export", {"rows": rows or None}
        if (format := export_format(path, format)) != "triton":
            return self._transport.download(route, path, format=format, input=input, **query)
        from calibrant.local import from_bytes

        content = self._transport.send("GET", route, query=query).content
        return from_bytes(content).save(path, format, input=input)

    def import_version(self, path: str | os.PathLike[str]) -> records.Version:
        """Add a saved version, and register the model if it is new. It does not go live.

        Example:
            >>> model.promote(model.import_version("version.safetensors").version)
        """
        with staged_arrays({"file": path}) as parts:
            added = self._transport.upload("POST", f"{self.path}/versions/import", parts)
        return records.Version(added)

    def predict(
        self,
        outputs: Data = None,
        *,
        logits: Data = None,
        probabilities: Data = None,
        features: Data = None,
        amounts: Data = None,
        segments: Data = None,
        version: int | None = None,
        top_k: int | None = None,
        include: str | Iterable[str] = (),
        prior: Data = None,
        ids: Data = None,
    ) -> "Predictions":
        """Adjust any number of rows. One version answers them all, even during a promotion.

        Args:
            outputs: An array, a tensor, a data frame, a file, or rows like {"cat": -0.2}, of the
                kind that the version was fitted on. `logits`, `probabilities` and `features` name
                the kind. With extra axes, such as tokens, the answers have them too.
            amounts: What is at stake in each row, or the name of the table's column for that.
            segments: Segment columns by name. A table gives those that the version needs.
            top_k: Also rank this many decisions for each row.
            include: Any of probabilities, logits, sets, ancestors, expected_cost and ood_scores.
            prior: The class prior to answer for: "balanced", or a share for each class.
            ids: An id for each row, to match late labels by.

        Example:
            >>> model.predict(z, include="probabilities").probabilities
        """
        from calibrant.client import predictions

        named = {"logits": logits, "probabilities": probabilities, "features": features}
        columns = {"amounts": amounts, "segments": segments}
        given = DatasetArguments.to_predict(outputs, named | columns, UNNAMED)
        query = {"version": version, "top_k": top_k, "include": _names(include)}
        return predictions.predict(self._transport, self.path, given, query, prior, ids)

    def score(
        self,
        dataset: str,
        path: str | os.PathLike[str],
        *,
        version: int | None = None,
        top_k: int | None = None,
        include: str | Iterable[str] = (),
        prior: Data = None,
    ) -> Path:
        """Predict for a stored dataset on a worker, into a `.parquet`, `.csv` or `.npz` file.

        The other arguments are those of `predict`.

        Example:
            >>> model.score("test", "scores.parquet", include="probabilities")
        """
        fields = {"format": format_of(path, "parquet", "csv", "npz"), "version": version}
        asked = {**fields, "top_k": top_k, "include": _names(include), "prior": keyed(prior)}
        job = Job.start(self._transport, f"{self.path}{_dataset(dataset)}/scores", asked).finish()
        saved = self._transport.download(f"{job.path}/download", path)
        job.delete()
        return saved

    def report(
        self, dataset: str, version: int | None = None, *, positive: Any = None, **options: Any
    ) -> records.Report:
        """Measure a version on a labelled dataset, without the rows that it was fitted on.

        Args:
            positive: The class for ROC-AUC and the precision-recall curve.
            **options: The route's other query parameters, such as `by` and `keep_shared`.

        Example:
            >>> model.report("test").balanced_accuracy
        """
        query = {"version": version, "class": None if positive is None else str(positive)} | options
        return records.Report(self._get(f"{_dataset(dataset)}/report", **query))

    def save_report(
        self,
        dataset: str,
        path: str | os.PathLike[str],
        version: int | None = None,
        baseline: int = 0,
    ) -> Path:
        """Save a report against `baseline`, with its charts, as a page that needs no server.

        Example:
            >>> model.save_report("test", "report.html")
        """
        format_of(path, "html")
        page = f"{self.path}{_dataset(dataset)}/report.html"
        return self._transport.download(page, path, version=version, baseline=baseline)

    def compare(
        self, dataset: str, version: int | None = None, baseline: int = 0
    ) -> records.Comparison:
        """Compare a version with `baseline` on a labelled dataset, with paired intervals.

        Example:
            >>> model.compare("test", 2, baseline=1).change.log_loss.high
        """
        path = f"{_dataset(dataset)}/compare"
        return records.Comparison(self._get(path, version=version, baseline=baseline))

    def estimate(
        self,
        dataset: str,
        version: int | None = None,
        reference: str | None = None,
        *,
        learn: bool = True,
    ) -> records.Estimate:
        """Estimate accuracy, label shift and drift on a dataset, without its labels.

        Args:
            reference: A labelled dataset from before the shift; by default the version's own.
            learn: Whether the model's other labelled datasets may correct the estimate.

        Example:
            >>> model.estimate("today").accuracy
        """
        path = f"{_dataset(dataset)}/ood-estimate"
        return records.Estimate(self._get(path, version=version, reference=reference, learn=learn))

    def request_labels(
        self,
        dataset: str | None = None,
        rows: int = 100,
        *,
        version: int | None = None,
        seed: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> records.LabelRequest:
        """Pick the rows whose labels say the most about accuracy. `answer_labels` takes those.

        Args:
            dataset: The dataset to pick `rows` from. Without one, `ids` are picked from traffic.
            rows: How many to pick.
            seed: Makes the choice repeatable.
            since, until: The stretch of traffic to pick from.

        Example:
            >>> request = model.request_labels("today", 100)
            >>> model.answer_labels(request, [look_at(row) for row in request.rows]).accuracy
        """
        path = f"{self.path}{'/traffic' if dataset is None else _dataset(dataset)}/label-requests"
        fields = {"rows": rows, "version": version, "seed": seed, **resources.span(since, until)}
        return records.LabelRequest(self._transport.send_json("POST", path, fields))

    def answer_labels(
        self,
        request: records.LabelRequest | str,
        labels: Data,
        *,
        labels_are: str | None = None,
        out_of_scope: str | int | None = None,
    ) -> records.LabelledMetrics:
        """Unbiased metrics of all the rows, from the `labels` of a request's rows, in its order.

        `request` is what `request_labels` gave, or its id. A label of None skips its row.
        """
        path = self.path + _label_request(request)
        query = {"labels_are": labels_are, "out_of_scope": out_of_scope}
        found = self._transport.send_json(
            "PUT", path, {"labels": labels}, query=query, repeatable=True
        )
        return records.LabelledMetrics(found)

    def label_request(self, request: records.LabelRequest | str) -> records.LabelRequest:
        """A label request by its id, with its `metrics` once it has been answered."""
        return records.LabelRequest(self._get(_label_request(request)))

    def delete_label_request(self, request: records.LabelRequest | str) -> None:
        """Delete a label request, given as itself or by its id."""
        self._transport.send("DELETE", self.path + _label_request(request))

    def boundary_angles(self, gammas: Mapping[str, float | None] | None = None) -> records.Angles:
        """Compare ALA, MLA and 1vs1, at each one's newest γ unless `gammas` gives another.

        Example:
            >>> model.boundary_angles({"mla": 0.1}).mla_gap
        """
        return records.Angles(self._get("/boundary-angles", **(gammas or {})))

    def _get(self, path: str, **query: Any) -> Any:
        return self._transport.json("GET", self.path + path, query=query)

    def _version(self, version: int | None) -> str:
        return f"/versions/{self.live().version if version is None else int(version)}"


def _logged(fit: records.Fit) -> records.Fit:
    """A script that goes on to predict would otherwise not learn that its version is not live."""
    if fit.reason and not fit.promoted:
        log.warning("%s", fit.reason)
    return fit


def _dataset(name: str) -> str:
    return f"/datasets/{segment(name)}"


def _label_request(request: records.LabelRequest | str) -> str:
    return f"/label-requests/{segment(request if isinstance(request, str) else request.id)}"


def _names(include: str | Iterable[str]) -> list[str]:
    return [include] if isinstance(include, str) else list(include)
