"""Label requests: rows of a dataset or of traffic to label, and the metrics that labels give."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any

import numpy as np
import orjson
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.core.outputs import Outputs
from calibrant.core.predict import refuse_for_tags
from calibrant.core.shift.label_requests import (
    LabelledMetrics,
    LabelRequest,
    labelled_metrics,
    request_labels,
)
from calibrant.core.version import from_json
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.formats.datasets.labels import LabelsAre, read_labels
from calibrant.services import audit, datasets, models, versions
from calibrant.services.traffic import labels, windows
from calibrant.services.traffic.estimates import costs_checksum
from calibrant.services.traffic.sampling import (
    NO_ID,
    Kept,
    SampledRows,
    is_reused,
    of_commonest_kind,
)
from calibrant.services.traffic.windows import Span
from calibrant.storage.store import Store
from calibrant.storage.tables import Model, StoredLabelRequest, new_id, now


class LabelRequestRecord(BaseModel):
    id: str
    version: int = Field(description="The version whose decisions are measured.")
    dataset: str | None = Field(description="Null if the rows are from traffic.")
    rows: list[int | str] = Field(description="Row numbers from 0; for traffic, the same as `ids`.")
    ids: list[int | str] | None = Field(description="For traffic, the ids that were served.")
    created_at: datetime
    warnings: list[str]
    metrics: LabelledMetrics | None = Field(None, description="Null until labels are sent.")


def of_dataset(
    store: Store, name: str, dataset: str, count: int, number: int | None, seed: int | None = None
) -> LabelRequestRecord:
    """Draw `count` rows of a dataset, to measure the numbered version or else the live one."""
    model, number = models.get(store, name), versions.get(store, name, number).version
    outputs = datasets.open_dataset(store, name, dataset).outputs
    request = _draw(store, name, number, outputs, count, seed)
    fields = {"dataset": dataset, "rows": request.rows, "ids": None, "warnings": []}
    return _create(store, model, request, version=number, **fields)


def of_traffic(
    store: Store, name: str, span: Span, count: int, seed: int | None = None
) -> LabelRequestRecord:
    """Draw `count` of the rows that one version served with ids; by default the live one."""
    model, number = models.get(store, name), versions.get(store, name, span.version).version
    refuse_for_tags(["label-requests"] * (model.task == "multilabel"))
    parts, size, warnings = [], 0, []
    for stored in windows.read(store, Span(number, span.since, span.until).of(store, model)):
        if size >= labels.MOST_DATASET_BYTES:
            warnings.append("The span is too long to read whole, so its oldest rows are left out.")
            break
        if stored.row.kept <= Kept.WITH_IDS:
            parts += [rows[rows.keys != NO_ID] for rows in stored.parts]
            size += sum(file.size for file in stored.files)
            if any((rows.keys == NO_ID).any() for rows in stored.parts):
                warnings.append("Rows that were served without ids are not measured.")
    missing = labels.no_traffic(f"rows with ids of their own from version {number} of {name!r}")
    if not (chosen := of_commonest_kind(parts)):
        raise missing
    rows = SampledRows.join([parts[at] for at in chosen])
    reused = is_reused(rows.keys, rows.fingerprints)
    warnings += labels.reuse_warnings(len(np.unique(rows.keys[reused])))
    once = labels.first_of_each(rows)
    if not len(rows := rows[once[~reused[once]]]):
        raise missing
    request = _draw(store, name, number, labels.weighted(rows, 1 / rows.inclusion), count, seed)
    ids = rows[np.array(request.rows)].row_ids()
    fields = {"dataset": None, "rows": ids, "ids": ids, "warnings": list(dict.fromkeys(warnings))}
    return _create(store, model, request, version=number, **fields)


def get(store: Store, name: str, request_id: str) -> LabelRequestRecord:
    return _load(store, name, request_id)[0]


def answer(
    store: Store,
    name: str,
    request_id: str,
    given: Sequence[Any],
    labels_are: LabelsAre | None = None,
    out_of_scope: str | None = None,
) -> LabelledMetrics:
    """The metrics from a label for each requested row. Labels that are sent again replace these."""
    model, spec = models.get(store, name), models.load_spec(store, name)
    record, request, costs = _load(store, name, request_id)
    found = read_labels(given, spec, labels_are, out_of_scope)
    if costs != costs_checksum(store, model):  # Its expected costs are in the old table's units.
        request.expected.pop("cost", None)
    record.metrics = labelled_metrics(request, found, spec)
    content = _dump(record, request, costs)
    with store.blobs.adding(content) as blob, models.editing(store, model) as (db, _):
        _find(db, model, request_id).blob = blob
    return record.metrics


def delete(store: Store, name: str, request_id: str) -> None:
    with models.editing(store, name) as (db, model):
        db.delete(_find(db, model, request_id))
        audit.record(db, "label_request.delete", name, request=request_id)


def _draw(
    store: Store, name: str, number: int, outputs: Outputs, count: int, seed: int | None
) -> LabelRequest:
    adjuster = versions.load_adjuster(store, name, number)
    if outputs.kind == "features" and adjuster.intake.head is None:
        cause = f"The rows have only features, and version {number} of {name!r} has no head."
        raise InputError("missing_head", cause, "Name a version that has one, or send logits too.")
    return request_labels(adjuster, models.load_spec(store, name), outputs, count, seed)


def _create(store: Store, model: Model, request: LabelRequest, **fields: Any) -> LabelRequestRecord:
    record = LabelRequestRecord(id=new_id(), created_at=now(), **fields)
    content = _dump(record, request, costs_checksum(store, model))
    with store.blobs.adding(content) as blob, models.editing(store, model) as (db, _):
        row = record.model_dump(include={"id", "dataset", "created_at"})
        db.add(StoredLabelRequest(model_id=model.id, blob=blob, **row))
        audit.record(db, "label_request.create", model.name, request=record.id)
    return record


def _dump(record: LabelRequestRecord, request: LabelRequest, costs: str | None) -> bytes:
    document = {"record": record.model_dump_json(), "request": asdict(request), "costs": costs}
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _load(
    store: Store, name: str, request_id: str
) -> tuple[LabelRequestRecord, LabelRequest, str | None]:
    """The record, what the metrics need, and the checksum of the costs that it was drawn under."""
    while True:
        with store.reading() as db:
            blob = _find(db, models.find(db, name), request_id).blob
        try:
            document = orjson.loads(store.blobs.read(blob))
        except ConflictError:
            continue  # It was answered between reading its row and its file.
        record = LabelRequestRecord.model_validate_json(document["record"])
        return record, from_json(LabelRequest, document["request"]), document["costs"]


def _find(db: Session, model: Model, request_id: str) -> StoredLabelRequest:
    if request_id.isalnum() and (row := db.get(StoredLabelRequest, (model.id, request_id))):
        return row
    raise NotFoundError(
        code="label_request_not_found",
        cause=f"The model {model.name!r} has no label request {request_id[:140]!r}.",
        remedy="Check the id, or make a new request.",
    )
