"""A Calibrant server, and what belongs to no one model."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import httpx

from calibrant.client.jobs import Job
from calibrant.client.model import Model
from calibrant.client.transport import Transport
from calibrant.formats.python_values import Data, as_arrow, is_frame, is_path, keyed, staged_table
from calibrant.results import records
from calibrant.results.display import Record, Records

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """`url` and `api_key` default to CALIBRANT_URL and CALIBRANT_API_KEY. Threads may share it.

    `timeout` is the most seconds that a request may go without any progress.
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
        self._transport.http.close()

    def model(self, name: str) -> Model:
        """A handle on a model. Nothing is sent until it is used."""
        return Model(self._transport, name)

    def create_model(self, name: str, classes: Data, counts: Data = None) -> Model:
        """Register the classes in column order, from a list, `id2label`, a data frame or a file.

        Doing it again with the same classes keeps all that the model holds.
        """
        model = self.model(name)
        is_table = is_path(classes) or is_frame(classes) or isinstance(classes, Mapping)
        counts_follow = counts is not None and (is_table or is_path(counts) or is_frame(counts))
        if not is_table:
            classes = {"classes": classes, "counts": None if counts_follow else keyed(counts)}
        with staged_table(classes, "classes") as parts:
            self._transport.upload("PUT", model.path, parts)
        if counts_follow:
            model.counts.put(counts)
        return model

    def models(self) -> Records[records.ModelSummary]:
        return Records(map(records.ModelSummary, self._transport.listing("/v1/models")))

    def methods(self) -> Records[records.Method]:
        return Records(map(records.Method, self._transport.json("GET", "/v1/methods")))

    def job(self, job_id: str) -> Job:
        return Job.fetch(self._transport, job_id)

    def jobs(
        self, model: str | None = None, status: str | None = None, limit: int | None = 100
    ) -> Records[Job]:
        """The newest first."""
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
        """Shifted accuracy across models: from their figures, or from stored models' datasets."""
        fields = {
            "models": [{"name": each} if isinstance(each, str) else each for each in _rows(models)],
            "agreements": None if agreements is None else _rows(agreements),
            "id_dataset": id_dataset,
            "ood_dataset": ood_dataset,
        }
        path = "/v1/ood-estimates/line"
        return records.Line(self._transport.send_json("POST", path, fields, repeatable=True))

    def audit(
        self, model: str | None = None, limit: int | None = 100
    ) -> Records[records.AuditEntry]:
        """Who promoted, replaced or deleted what, the newest first."""
        return Records(
            map(records.AuditEntry, self._transport.listing("/v1/audit", limit, model=model))
        )

    def workers(self) -> Records[Record]:
        return Records(map(Record, self._transport.listing("/v1/workers")))


def _rows(table: Data) -> list[Any]:
    return list(as_arrow(table).to_pylist() if is_frame(table) else table)
