"""Labels that arrive after their rows were served: storing them, their metrics, and datasets."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import UNLABELLED, Outputs
from calibrant.core.shift.late_labels import (
    Realised,
    ServedRows,
    is_labelled,
    label_weights,
    realised_metrics,
)
from calibrant.errors import ConflictError, InputError
from calibrant.formats.datasets.labels import LabelsAre, read_labels
from calibrant.services import datasets, models
from calibrant.services.datasets import DatasetRecord
from calibrant.services.models import check_name
from calibrant.services.traffic import windows
from calibrant.services.traffic.sampling import (
    SampledRows,
    complete,
    id_keys,
    is_reused,
    of_commonest_kind,
    tensor_bytes,
)
from calibrant.services.traffic.windows import Condition, Labels, Span, StoredWindow, Window
from calibrant.storage.store import Store
from calibrant.storage.tables import TrafficPost, TrafficWindow

MOST_DATASET_BYTES = 256 * limits.MIB
_COMPARED_ROWS = 4000
"""The unlabelled rows of each window that its labelled ones are compared with."""
_MAX_REUSED = 0.05
_USE_NEW_IDS = "Give every row an id of its own, such as a UUID."


class Received(BaseModel):
    received: int = Field(description="How many different ids were sent.")
    matched: int = Field(description="How many of those are of rows that are kept.")
    reused: int = Field(description="How many were served for several rows, and so are not used.")
    warnings: list[str]


class _Post(NamedTuple):
    """Labels as they were posted, in order of `keys`."""

    keys: Vector
    labels: Vector
    posted: float


def post(
    store: Store,
    name: str,
    ids: Sequence[str | int],
    labels: Sequence[Any],
    labels_are: LabelsAre | None = None,
    out_of_scope: str | None = None,
) -> Received:
    """Label kept rows. A later label for an id replaces an earlier one, and None withdraws it."""
    model, spec = datasets.model_and_spec(store, name)
    if store.settings.traffic_retention_days == 0:
        raise ConflictError(
            code="monitoring_off",
            cause="This server keeps no traffic, so there are no rows to label.",
            remedy="Set CALIBRANT_TRAFFIC_RETENTION_DAYS above 0.",
        )
    if len(ids) != len(labels):
        cause = f"There are {len(ids):,} ids and {len(labels):,} labels."
        raise InputError("length_mismatch", cause, "Send one label for each id.")
    _check_ids(ids)
    given = read_labels(labels, spec, labels_are, out_of_scope)
    keys, from_end = np.unique(id_keys(ids)[::-1], return_index=True)
    new = _Post(
        keys, given[::-1][from_end].astype(np.int8 if given.ndim > 1 else "<i4"), time.time()
    )

    # A process that writes these rows after the search below finds the post instead.
    content = tensor_bytes({"keys": new.keys, "labels": new.labels})
    with store.blobs.adding(content) as blob, store.writing() as db:
        if windows.model_exists(db, model.id):
            db.add(TrafficPost(model_id=model.id, blob=blob, posted=new.posted))
    matched, reused = _apply(store, TrafficWindow.model_id == model.id, [new])
    return Received(
        received=len(keys), matched=matched, reused=reused, warnings=reuse_warnings(reused)
    )


def apply_posts(store: Store, window: Window, since: float) -> None:
    """Label rows that have just been written with what was posted while they were in memory."""
    query = sa.select(TrafficPost).filter_by(model_id=window.model_id)
    with store.reading() as db:
        rows = db.scalars(query.where(TrafficPost.posted >= since)).all()
    posts = []
    for row in rows:
        with suppress(ConflictError):  # It has just expired.
            posts.append(_Post(**windows.mapped(store, row.blob)[0], posted=row.posted))
    if posts:
        _apply(store, window.rows_in(TrafficWindow), posts)


def reuse_warnings(reused: int) -> list[str]:
    cause = f"{reused:,} ids were reused for different rows, so labels for them are left out."
    return [f"{cause} {_USE_NEW_IDS}"] if reused else []


@dataclass(slots=True)
class Evidence:
    """The labelled rows of some windows, and enough of the others to compare them with."""

    labelled: list[SampledRows] = field(default_factory=list)
    labels: list[Vector] = field(default_factory=list)
    unlabelled: list[SampledRows] = field(default_factory=list)
    reused: list[Vector] = field(default_factory=list)
    """The inclusion of each row whose label was left out because its id was reused."""

    @classmethod
    def of(cls, stored: StoredWindow) -> "Evidence":
        found, few = cls(), stored.totals.stratified(_COMPARED_ROWS)
        for rows in stored.parts if stored.labels else ():
            (labels, reused), rows = stored.labels_of(rows), rows.without_outputs()
            known = is_labelled(labels)
            found.labelled.append(rows[known])
            found.labels.append(labels[known])
            found.unlabelled.append(rows.thinned(few.take(rows.decided, mode="clip") * ~known))
            found.reused.append(rows.inclusion[reused])
        return found

    def __iadd__(self, other: "Evidence") -> "Evidence":
        self.labelled += other.labelled
        self.labels += other.labels
        self.unlabelled += other.unlabelled
        self.reused += other.reused
        return self

    @property
    def labelled_rows(self) -> int:
        return sum(map(len, self.labelled))

    @property
    def reused_rows(self) -> int:
        return sum(map(len, self.reused))

    @property
    def too_much_reuse(self) -> str | None:
        """Reuse shows only where both rows were kept, so each case that is seen stands for more."""
        cases = sum(float((1 / inclusion).sum()) for inclusion in self.reused)
        if cases <= _MAX_REUSED * (self.labelled_rows + self.reused_rows):
            return None
        return f"Many ids were reused, so labels may belong to other rows. {_USE_NEW_IDS}"

    def served_rows(self) -> tuple[ServedRows, Vector]:
        """The rows, and the place there of each labelled one.

        A retry is no new evidence, so it only adds its weight to the row that it repeats.
        """
        rows, known = SampledRows.join(self.labelled + self.unlabelled), np.concatenate(self.labels)
        labels = np.full((len(rows), *known.shape[1:]), UNLABELLED, known.dtype)
        labels[: len(known)] = known
        # Copies stay apart if only one has the label, or if two versions decided differently.
        kinds = 2 * rows.decided.astype(np.int64) + is_labelled(labels)
        _, first, places = np.unique(
            kinds * len(rows) + rows.originals(), return_index=True, return_inverse=True
        )
        rows, weights = rows[first], np.bincount(places, 1 / rows.inclusion)
        columns = labels[first], rows.outputs.columns.amounts, rows.flags
        return ServedRows(rows.decided, rows.confidences, weights, *columns), places[: len(known)]

    def metrics(self, spec: ModelSpec, target_class: str | None) -> Realised:
        """Without `target_class`, a binary model's precision and recall are of its rarer class."""
        if withheld := self.too_much_reuse:
            return Realised(self.labelled_rows, withheld=withheld)
        if not self.labelled_rows:
            return Realised()
        rows, _ = self.served_rows()
        target = None if target_class is None else spec.classes.index(target_class)
        if target is None and len(spec.classes) == 2 and rows.flags is None:
            first, second = np.bincount(rows.decided, rows.weights, 2)[:2]
            target = int(second <= 1.2 * first)
        return realised_metrics(rows, spec, target)


def make_dataset(
    store: Store, name: str, dataset: str, span: Span, labelled_only: bool = True
) -> DatasetRecord:
    """From the newest rows that fit in memory, weighted to stand for what was served."""
    model = models.get(store, name)
    check_name("dataset", dataset)
    which, evidence = span.of(store, model), Evidence()
    parts, labels, size = [], [], 0
    for stored in windows.read(store, which & windows.HAS_LABELS if labelled_only else which):
        evidence += Evidence.of(stored)
        for rows, file in zip(stored.parts, stored.files, strict=True):
            known, _ = stored.labels_of(rows)
            wanted = np.flatnonzero(is_labelled(known) | (not labelled_only))
            parts.append(rows[wanted])
            labels.append(known[wanted])
            size += file.size * len(wanted) // len(rows)
        if size >= MOST_DATASET_BYTES:
            break
    if not (chosen := of_commonest_kind(parts)):
        raise no_traffic(f"{'labelled ' * labelled_only}rows of {name!r}")

    weights, refusal, warnings = [1 / part.inclusion for part in parts], None, []
    if evidence.labelled_rows:
        served, places = evidence.served_rows()
        found = label_weights(served)
        refusal = evidence.too_much_reuse or found.reason
        if found.sample == "weighted" and labelled_only:
            ends = np.cumsum([len(part) for part in parts])[:-1]
            factors = np.split((found.weights / served.weights)[places], ends)
            weights = [each * factor for each, factor in zip(weights, factors, strict=True)]
            warnings.append("Some kinds of rows were labelled more often. `weights` correct that.")
        elif found.sample == "weighted":
            refusal = refusal or (
                "The late labels are not a fair sample of these rows. "
                "Make the dataset with `labelled_only`, which weights them."
            )
    warnings += reuse_warnings(evidence.reused_rows)
    if refusal:
        warnings.append(f"{refusal} A version that is fitted on these rows is not promoted.")
    rows = SampledRows.join([parts[at] for at in chosen])
    once = first_of_each(rows)
    given, shares = (
        np.concatenate([each[at] for at in chosen])[once] for each in (labels, weights)
    )
    outputs = weighted(rows[once], shares)
    return datasets.add(
        store, name, dataset, outputs, given, warnings=warnings, promotion_refusal=refusal
    )


def first_of_each(rows: SampledRows) -> Vector:
    """Row numbers in a random order that is the same every time, with a retried row only once."""
    once = np.unique(rows.originals())
    return np.asarray(once[np.argsort((rows.draws / rows.inclusion)[once])])


def weighted(rows: SampledRows, weights: Vector) -> Outputs:
    """The rows' outputs, with weights whose mean is 1 unless they are all the same."""
    outputs = complete(rows.outputs)
    if np.allclose(weights, weights[0]):
        return outputs
    return replace(outputs, columns=replace(outputs.columns, weights=weights / weights.mean()))


def no_traffic(what: str) -> InputError:
    return InputError(
        code="no_traffic",
        cause=f"No {what} are kept for that span.",
        remedy="Predict with `ids`, then post their labels; or widen the span.",
    )


def _check_ids(ids: Sequence[object]) -> None:
    for at, given in enumerate(ids):
        if type(given) is not int and not (
            type(given) is str and len(given) <= limits.ROW_ID_LENGTH and given.isprintable()
        ):
            cause = f"`ids.{at}` in the body is not a whole number or short, printable text."
            raise InputError("invalid_request", cause, "Send the ids as they were sent to predict.")


def _apply(store: Store, which: Condition, posts: Sequence[_Post]) -> tuple[int, int]:
    """Label rows in these windows. Returns how many ids were found, and how many were reused."""
    wanted, found = np.unique(np.concatenate([each.keys for each in posts])), []
    for stored in windows.read(store, which):
        for rows in stored.parts:
            hits = wanted[rows.keys.take(rows.keys.searchsorted(wanted), mode="clip") == wanted]
            if len(hits):
                at = np.isin(rows.keys, hits)
                found.append((Window.of(stored.row), rows.keys[at], rows.fingerprints[at]))
    if not found:
        return 0, 0
    keys, fingerprints = (np.concatenate([each[at] for each in found]) for at in (1, 2))
    reused = np.unique(keys[is_reused(keys, fingerprints)])
    for window in dict.fromkeys(each[0] for each in found):
        while (current := windows.read_one(store, window)) and current.parts:
            if windows.save_labels(store, current, _merged_labels(current, posts, reused)):
                break
    return len(np.unique(keys)), len(reused)


def _merged_labels(stored: StoredWindow, posts: Sequence[_Post], reused: Vector) -> Labels:
    """The label that was posted last stands, in whatever order the posts are applied."""
    keys, draws = (np.concatenate([getattr(p, n) for p in stored.parts]) for n in ("keys", "draws"))
    versions = [stored.labels] if stored.labels else []
    for each in posts:
        at = each.keys.searchsorted(keys).clip(max=len(each.keys) - 1)
        rows = np.flatnonzero(each.keys[at] == keys)
        labels = each.labels[at[rows]]
        # It is not known which row such a label is for, so it replaces none.
        is_unclear = np.isin(keys[rows], reused) & is_labelled(labels)
        labels[is_unclear] = UNLABELLED
        posted = np.where(is_unclear, 0.0, each.posted)
        versions.append(Labels(draws[rows], labels, posted, is_unclear))
    every = Labels(*map(np.concatenate, zip(*versions, strict=True)))
    newest_first = np.argsort(every.posted, kind="stable")[::-1]
    return every.take(newest_first[np.unique(every.draws[newest_first], return_index=True)[1]])
