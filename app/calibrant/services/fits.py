"""Check a fit and queue it; then, on the worker, store its version and perhaps promote it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy.orm import Session

from calibrant.core.fit import Outcome
from calibrant.core.request import (
    FitRequest,
    check_fields,
    check_training_set,
    inherited_fields,
    method_named,
    validate_request,
)
from calibrant.core.selection.promotion import PromotionConditions, Verdict
from calibrant.formats.export import parts
from calibrant.services import datasets, jobs, models, versions
from calibrant.services.datasets import DatasetRecord
from calibrant.services.jobs import JobRecord
from calibrant.storage.store import Store
from calibrant.storage.tables import Model


def submit(
    store: Store,
    model: str,
    dataset: str,
    request: FitRequest,
    promote: bool = False,
    idempotency_key: str | None = None,
    conditions: PromotionConditions | None = None,
) -> JobRecord:
    """Queue a fit. Whatever can be known to fail is refused here, and nothing is stored.

    The request is checked with what it would inherit now, but inherits when the job starts.
    """
    owner, spec = models.get(store, model), models.load_spec(store, model)
    check_fields(request)
    body = {"dataset": dataset, **asdict(request), "promote": promote}
    if conditions is not None:
        body["conditions"] = asdict(conditions)
    if job := jobs.retried(store, owner, "fit", body, idempotency_key):
        return job
    record = datasets.get(store, model, dataset)
    request = replace(request, **inherited_fields(request, versions.get(store, model), spec))
    method, has_features = method_named(request.method), record.features is not None
    validate_request(
        method,
        request,
        spec,
        rows=record.labelled_rows,
        has_features=has_features,
        columns=record.row_columns,
    )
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
    conditions: PromotionConditions | None = None,
    job_id: str,
    succeed: Callable[[Session, dict[str, Any]], None],
) -> None:
    """In one transaction: store the version, promote it if the guard allows, and end the job."""
    if dataset.promotion_refusal:
        conditions = PromotionConditions(dataset.promotion_refusal)
    record = outcome.record() | {"dataset": dataset.name, "dataset_checksum": dataset.checksum}
    if train := outcome.request.params.get("train"):
        record["train_checksum"] = datasets.get(store, model.name, train).checksum
    results = outcome.version.held_out
    with (
        store.blobs.adding(parts.dump(outcome.adjuster)) as blob,
        store.blobs.adding(parts.dump(results)) if results else nullcontext() as held_out,
    ):
        while True:
            incumbent = versions.load(store, model.name) if promote else None
            verdict = Verdict.refused("the request did not ask for it.")
            if incumbent is not None:
                verdict = outcome.judge(incumbent, conditions)
            with models.editing(store, model) as (db, current):
                if incumbent is not None and versions.was_live_chosen_since(db, current, job_id):
                    verdict = Verdict.refused(
                        "someone changed the live version after this fit was submitted, and their "
                        "choice stands. Promote it yourself if you want it."
                    )
                elif incumbent is not None and current.live_version != incumbent.number:
                    continue  # Another job's version went live meanwhile, and is the one to beat.
                number = versions.add_version(
                    db, current, outcome.adjuster, blob, record, job_id=job_id, held_out=held_out
                )
                if verdict.promoted:
                    versions.make_live(db, current, number, job_id)
                result = {"version": number, "live": current.live_version, **asdict(verdict)}
                succeed(db, result | {"warnings": list(outcome.warnings)})
                return
