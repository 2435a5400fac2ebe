"""The Python client. It speaks the public API, and imports neither torch nor the server."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

import httpx

from calibrant.client.jobs import Job, JobError
from calibrant.client.model import Model
from calibrant.client.transport import Transport
from calibrant.formats.python_values import (
    Data,
    as_arrow,
    is_frame,
    is_path,
    keyed,
    staged_arrays,
    staged_table,
)
from calibrant.results import records
from calibrant.results.display import Record, Records

__all__ = ["Client", "Job", "JobError", "Model"]

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """A connection to a Calibrant server. Threads may share it.

    Args:
        url: The server. By default it is CALIBRANT_URL, or else port 8000 on this machine.
        api_key: By default CALIBRANT_API_KEY.
        timeout: The most seconds that a request may go without any progress.
        retries: Further tries of a request that is safe to repeat.
        progress: Whether to show progress bars in terminals and notebooks.
        transport: An httpx transport, for tests or special TLS settings.

    Example:
        >>> model = Client().create_model("shop", classes, counts)
        >>> model.upload("val", logits=z, labels=y)
        >>> model.fit("val", promote=True)
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 300,
        retries: int = 3,
        progress: bool = True,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self.url = url or os.environ.get("CALIBRANT_URL") or DEFAULT_URL
        api_key = api_key or os.environ.get("CALIBRANT_API_KEY")
        self._transport = Transport(self.url, api_key, timeout, retries, progress, transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, as leaving `with Client() as client:` does."""
        self._transport.http.close()

    def model(self, name: str) -> Model:
        """The model called `name`. Nothing is sent until it is used.

        Example:
            >>> client.model("shop").predict(z).labels
        """
        return Model(self._transport, name)

    def create_model(
        self, name: str, classes: Data, counts: Data = None, *, task: str | None = None
    ) -> Model:
        """Register a model. Doing it again with the same classes keeps all that it holds.

        Args:
            classes: In column order, as a list, an `id2label` mapping, a data frame or a file.
            counts: How many training examples each class had.
            task: "multilabel" if a row may have any number of classes.

        Example:
            >>> model = client.create_model("fraud", ["ok", "fraud"])
        """
        model = self.model(name)
        is_table = is_path(classes) or is_frame(classes) or isinstance(classes, Mapping)
        counts_follow = counts is not None and (is_table or is_path(counts) or is_frame(counts))
        if not is_table:
            classes = {"classes": classes, "counts": None if counts_follow else keyed(counts)}
        with staged_table(classes, "classes") as parts:
            self._transport.upload("PUT", model.path, parts, query={"task": task})
        if counts_follow:
            model.counts.put(counts)
        return model

    def inspect(self, *files: str | os.PathLike[str], model: str | None = None) -> records.Readings:
        """Say what each file is taken to be, such as a dataset or costs. Nothing is stored.

        Args:
            model: The model to read them for. Without one, a class list must be among the files.

        Example:
            >>> print(client.inspect("classes.csv", "val.csv"))
        """
        path = "/v1/inspect" if model is None else f"{self.model(model).path}/inspect"
        with ExitStack() as staged:
            parts = {
                str(file): staged.enter_context(staged_arrays({"file": file}))["file"]
                for file in files
            }
            found = self._transport.upload("POST", path, parts)
        return records.Readings(map(records.Reading, found["items"]))

    def models(self) -> Records[records.ModelSummary]:
        """Every model, as in `print(client.models())`."""
        return Records(map(records.ModelSummary, self._transport.listing("/v1/models")))

    def methods(self) -> Records[records.Method]:
        """The methods, with what each needs and its parameters, as in `print(client.methods())`."""
        return Records(map(records.Method, self._transport.json("GET", "/v1/methods")))

    def job(self, job_id: str) -> Job:
        """The job with this id, as in `client.job(job_id).wait()`."""
        return Job.fetch(self._transport, job_id)

    def jobs(
        self, model: str | None = None, status: str | None = None, limit: int | None = 100
    ) -> Records[Job]:
        """The newest `limit` jobs, of one `model` or with one `status` if those are given.

        Example:
            >>> client.jobs("shop", status="running")
        """
        found = self._transport.listing("/v1/jobs", limit, model=model, status=status)
        return Records(Job(fields, self._transport) for fields in found)

    def line(
        self,
        models: Iterable[str | Mapping[str, Any]],
        *,
        agreements: Iterable[Mapping[str, Any]] | None = None,
        id_dataset: str | None = None,
        ood_dataset: str | None = None,
    ) -> records.Line:
        """Estimate accuracy under shift from the line through several models.

        Args:
            models: The names of stored models, or rows of their figures.
            agreements: Rows that say how often two models agree, for models given by figures.
            id_dataset: The labelled dataset that each stored model has.
            ood_dataset: The shifted dataset that each stored model has.

        Example:
            >>> client.line(names, id_dataset="clean", ood_dataset="shifted").estimates
        """
        fields = {
            "models": [{"name": each} if isinstance(each, str) else each for each in _rows(models)],
            "agreements": None if agreements is None else _rows(agreements),
            "id_dataset": id_dataset,
            "ood_dataset": ood_dataset,
        }
        path = "/v1/ood-estimates/line"
        return records.Line(self._transport.send_json("POST", path, fields, repeatable=True))

    def comparable_models(self) -> Records[Record]:
        """The groups of stored models that `line` can compare: those with the same classes."""
        groups = self._transport.json("GET", "/v1/ood-estimates/groups")["groups"]
        return Records(map(Record, groups))

    def audit(
        self, model: str | None = None, limit: int | None = 100
    ) -> Records[records.AuditEntry]:
        """Who promoted, replaced or deleted what: the newest `limit` entries, or one `model`'s.

        Example:
            >>> print(client.audit("shop"))
        """
        entries = self._transport.listing("/v1/audit", limit, model=model)
        return Records(map(records.AuditEntry, entries))

    def workers(self) -> Records[Record]:
        """The workers that are alive, as in `print(client.workers())`."""
        return Records(map(Record, self._transport.listing("/v1/workers")))


def _rows(table: Data) -> list[Any]:
    return list(as_arrow(table).to_pylist() if is_frame(table) else table)
