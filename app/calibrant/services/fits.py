"""Check a fit and queue it; then, on the worker, keep what it made."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from sqlalchemy.orm import Session

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.fit import Outcome
from calibrant.core.request import (
    FitRequest,
    check_fields,
    check_training_set,
    method_named,
    validate_request,
)
from calibrant.core.selection import promotion
from calibrant.core.selection.promotion import HeldOutRows, PromotionConditions
from calibrant.formats.export import parts
from calibrant.services import datasets, jobs, live, models, versions
from calibrant.services.datasets import DatasetRecord
from calibrant.services.jobs import JobRecord
from calibrant.storage.store import Store
from calibrant.storage.tables.models import Model


def submit(
    store: Store,
    model: str,
    dataset: str,
    request: FitRequest,
    promote: bool = False,
    idempotency_key: str | None = None,
    conditions: PromotionConditions | None = None,
) -> JobRecord:
    """Whatever can be known to fail is refused here, and nothing is stored."""
    owner, spec = models.get(store, model), models.load_spec(store, model)
    check_fields(request)
    body = {"dataset": dataset, **asdict(request), "promote": promote}
    if conditions is not None:
        body["conditions"] = asdict(conditions)
    if job := jobs.retried(store, owner, "fit", body, idempotency_key):
        return job
    record = datasets.get(store, model, dataset)
    method, has_features = method_named(request.method), record.features is not None
    validate_request(method, request, spec, rows=record.labelled_rows, has_features=has_features)
    if record.kind == "features":
        datasets.open_dataset(store, model, dataset)  # Refuses a missing or mismatched head.

    needed = [dataset]
    if (train := request.params.get("train")) is not None:
        rows = (datasets.open_dataset(store, model, n, need_logits=False) for n in (train, dataset))
        check_training_set(method, *rows)
        needed.append(train)
    return jobs.submit(store, owner, "fit", body, datasets=needed, idempotency_key=idempotency_key)


def keep(
    store: Store,
    model: Model,
    dataset: DatasetRecord,
    outcome: Outcome,
    *,
    promote: bool,
    job_id: str,
    succeed: Callable[[Session, dict[str, Any]], None],
) -> None:
    """Store the version, promote it if that is asked for and earned, and end the job, as one."""
    record = outcome.record() | {"dataset": dataset.name, "dataset_checksum": dataset.checksum}
    if train := outcome.request.params.get("train"):
        record["train_checksum"] = datasets.get(store, model.name, train).checksum
    rows = promotion.held_out_rows_of(outcome.adjuster, outcome.scores)
    with (
        store.blobs.adding(parts.dump(outcome.adjuster)) as blob,
        store.blobs.adding(parts.dump(rows)) as held_out,
    ):
        while True:
            rival = models.get(store, model.name).live_version
            verdict = promotion.Verdict(False, "Not promoted: the request did not ask for it.")
            if promote:
                verdict = promotion.judge(outcome, _rival(store, model, rival, dataset))
            with models.editing(store, model) as (db, current):
                if promote and current.live_version != rival:
                    continue  # Another went live meanwhile, and is the one to beat.
                number = versions.add_version(
                    db, current, outcome.adjuster, blob, record, job_id=job_id, held_out=held_out
                )
                if verdict.promoted:
                    live.make_live(db, current, number)
                result = {"version": number, "live": current.live_version, **asdict(verdict)}
                succeed(db, result | {"warnings": list(outcome.warnings)})
                return


def _rival(
    store: Store, model: Model, number: int, dataset: DatasetRecord
) -> Adjuster | HeldOutRows:
    """The live version, or its out-of-fold results if it was fitted on this very dataset."""
    if number != 0:
        with store.reading() as db:
            row = versions.find(db, models.find(db, model.name), number)
        if row.held_out and row.record["dataset_checksum"] == dataset.checksum:
            return parts.parse(store.blobs.read(row.held_out), HeldOutRows)
    return versions.load_adjuster(store, model.name, number)
