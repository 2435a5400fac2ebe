"""Windows of traffic in storage: totals in the database, and rows and labels in files.

Every API process adds files of its own to a window, and any of them later merges and thins those.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from calibrant.core.arrays import Vector
from calibrant.core.outputs import UNLABELLED
from calibrant.core.shift.late_labels import is_labelled
from calibrant.errors import ConflictError, DamagedError, UnavailableError
from calibrant.formats.arrays.binary import map_tensors
from calibrant.limits import MIB
from calibrant.services import audit, models
from calibrant.services.traffic.sampling import (
    NO_ID,
    Buffer,
    Kept,
    SampledRows,
    Totals,
    merged,
    tensor_bytes,
)
from calibrant.storage.backends import Bucket
from calibrant.storage.disk import may_use_reserve
from calibrant.storage.store import Store, used_blobs
from calibrant.storage.tables import (
    AuditEntry,
    Model,
    OldTrafficLabel,
    StoredLabelRequest,
    TrafficLabel,
    TrafficPost,
    TrafficSample,
    TrafficWindow,
)

log = logging.getLogger(__name__)

Condition: TypeAlias = sa.ColumnElement[bool]

DAY = 86400
UNWRITTEN_SECONDS = 600
"""How long a process holds rows that it cannot write, and so how long posted labels await them."""
CLEARED = "traffic.delete"
"""The audit trail's action for deleting a model's traffic."""
_MOST_FILES = 16
_ANONYMOUS_ROWS = 1000
"""Kept in place of a window's dropped rows, so that its labels can still be tested for fairness."""
_MOST_VERIFIED = 100_000

_verified: set[str] = set()
"""Files that this process has checked. Finding an id then reads a few pages, and not all."""


class Window(NamedTuple):
    model_id: str
    version: int
    opens: int

    @classmethod
    def of(cls, row: TrafficWindow | TrafficSample | TrafficLabel) -> "Window":
        return cls(row.model_id, row.version, row.opens)

    def rows_in(self, table: Any) -> Condition:
        return sa.and_(*(getattr(table, name) == value for name, value in self._asdict().items()))


@dataclass(frozen=True, slots=True)
class Span:
    """Some of a model's windows. A time without a zone is in UTC."""

    version: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    def of(self, store: Store, model: Model) -> Condition:
        """A condition on `TrafficWindow`. Past their retention, only labelled windows are shown."""
        terms = [TrafficWindow.model_id == model.id]
        if days := store.settings.traffic_retention_days:
            terms.append((TrafficWindow.closes >= time.time() - days * DAY) | HAS_LABELS)
        if self.version is not None:
            terms.append(TrafficWindow.version == min(self.version, model.last_version + 1))
        if self.since is not None:
            terms.append(TrafficWindow.closes > _seconds(self.since))
        if self.until is not None:
            terms.append(TrafficWindow.opens < _seconds(self.until))
        return sa.and_(*terms)


def same_window(table: Any) -> Condition:
    return sa.and_(*(getattr(table, n) == getattr(TrafficWindow, n) for n in Window._fields))


HAS_LABELS = sa.exists().where(same_window(TrafficLabel)).correlate(TrafficWindow)


class Labels(NamedTuple):
    """A window's late labels, in order of the draws of their rows."""

    draws: Vector
    labels: Vector
    posted: Vector
    reused: Vector
    """Whether a label came that could not be used, because other rows have the same id."""

    def take(self, rows: Vector) -> "Labels":
        return Labels(*(array[rows] for array in self))

    def of(self, rows: SampledRows) -> tuple[Vector, Vector]:
        """Each row's label, and whether its id was found to be reused."""
        at = self.draws.searchsorted(rows.draws).clip(max=len(self.draws) - 1)
        labels, is_absent = self.labels[at], self.draws[at] != rows.draws
        labels[is_absent] = UNLABELLED
        return labels, self.reused[at] & ~is_absent


@dataclass(frozen=True, slots=True)
class StoredWindow:
    """One moment of a window, with its files mapped into memory."""

    row: TrafficWindow
    files: Sequence[TrafficSample]
    parts: list[SampledRows]
    """The rows of each file."""
    labels: Labels | None

    @property
    def totals(self) -> Totals:
        return totals_of(self.row)

    def labels_of(self, rows: SampledRows) -> tuple[Vector, Vector]:
        """As `Labels.of`, also for a window that has none."""
        if self.labels is not None:
            return self.labels.of(rows)
        shape = len(rows) if rows.flags is None else rows.flags.shape
        return np.full(shape, UNLABELLED, np.int8), np.zeros(len(rows), bool)


def totals_of(row: TrafficWindow) -> Totals:
    return Totals(row.served, row.load, row.confidence_sum, np.frombuffer(row.decisions, "<i8"))


def read(store: Store, which: Condition, limit: int | None = None) -> Iterator[StoredWindow]:
    """The windows that meet a condition, the newest first. Each is opened when it is reached."""
    newest_first = TrafficWindow.opens.desc(), TrafficWindow.version.desc()
    query = sa.select(TrafficWindow).where(which).order_by(*newest_first).limit(limit)
    files = defaultdict(list)
    with store.reading() as db:
        if not (rows := db.scalars(query).all()):
            return
        which &= TrafficWindow.opens >= rows[-1].opens
        for file in db.scalars(sa.select(TrafficSample).join(TrafficWindow).where(which)):
            files[Window.of(file)].append(file)
        label_files = db.scalars(sa.select(TrafficLabel).join(TrafficWindow).where(which))
        labels = {Window.of(file): file.blob for file in label_files}
    for row in rows:
        window = Window.of(row)
        try:
            parts = [SampledRows.from_tensors(*mapped(store, f.blob)) for f in files[window]]
            known = Labels(**mapped(store, labels[window])[0]) if window in labels else None
        except ConflictError:  # Its files were replaced meanwhile.
            yield from read(store, window.rows_in(TrafficWindow))
        else:
            yield StoredWindow(row, files[window], parts, known)


def read_one(store: Store, window: Window) -> StoredWindow | None:
    return next(read(store, window.rows_in(TrafficWindow)), None)


def mapped(store: Store, key: str) -> tuple[dict[str, Vector], dict[str, str]]:
    """The arrays and metadata of a file. Raises `ConflictError` if it has just been deleted."""
    if key in _verified:
        with suppress(FileNotFoundError), store.blobs.backend.fetch(key).open("rb") as file:
            return map_tensors(file)
    if len(_verified) > _MOST_VERIFIED:
        _verified.clear()
    while True:
        with suppress(FileNotFoundError), store.blobs.path(key).open("rb") as file:
            _verified.add(key)
            return map_tensors(file)


def model_exists(db: Session, model_id: str) -> bool:
    """If so, the model cannot be deleted during this transaction."""
    query = sa.select(Model.id).where(Model.id == model_id)
    return db.scalar(query.with_for_update(read=True, key_share=True)) is not None


def append(store: Store, window: Window, buffer: Buffer) -> Totals | None:
    """Add a buffer to its window and give the new totals; None if the traffic has been deleted."""
    key, closes = window._asdict(), window.opens + store.settings.traffic_window_seconds
    empty = {"closes": closes, "served": 0, "confidence_sum": 0.0, "decisions": b"", "load": 0.0}
    with _new_files(store, window, buffer.rows()) as files, store.writing() as db:
        if not model_exists(db, window.model_id) or _cleared_since(db, window, buffer.began):
            _release(store, db, files)
            return None
        dialect = sqlite if store.database_file else postgresql
        # The update does nothing but lock a row that is there already.
        opening = dialect.insert(TrafficWindow).values(key | empty)
        db.execute(opening.on_conflict_do_update(index_elements=key, set_={"closes": closes}))
        row = db.get_one(TrafficWindow, key)
        totals = totals_of(row) + buffer.totals()
        row.served, row.load, row.confidence_sum = totals.served, totals.load, totals.confidence_sum
        row.decisions, row.unthinned = totals.decisions.tobytes(), row.unthinned + len(files)
        db.add_all(files)
        return totals


def merge_if_due(store: Store, window: Window) -> None:
    """Merge an open window's files once they are many or large.

    A file that is larger than all the smaller ones together is left, so a row is seldom rewritten.
    """
    with store.reading() as db:
        query = sa.select(TrafficSample.size).where(window.rows_in(TrafficSample))
        sizes = sorted(db.scalars(query))
    if len(sizes) > _MOST_FILES or sum(sizes[:-1]) > store.settings.traffic_sample_mb * MIB:
        while len(sizes) > 2 and sizes[-1] > sum(sizes[:-1]):
            sizes.pop()
        thin(store, window, largest=sizes[-1])


def thin(store: Store, window: Window, kept: Kept = Kept.ALL, largest: float = np.inf) -> None:
    """Merge the files up to the size `largest`, and drop the rows that are no longer wanted."""
    while stored := read_one(store, window):
        kept, pairs = Kept(max(kept, stored.row.kept)), zip(stored.files, stored.parts, strict=True)
        old = {file.id: part for file, part in pairs if file.size <= largest}
        parts = merged(p for part in old.values() for p in _wanted(store, stored, part, kept))
        is_all, has_ids = len(old) == len(stored.files), any(part.keys.any() for part in parts)
        if is_all and not has_ids and _is_past(store, stored, kept):
            if delete(store, window, stored.row.revision):
                return
            continue
        with _new_files(store, window, parts) as files, store.writing() as db:
            if (row := _lock_if_unchanged(db, stored.row)) is None:
                _release(store, db, files)
                continue
            for file in db.scalars(sa.select(TrafficSample).where(window.rows_in(TrafficSample))):
                if file.id in old:
                    db.delete(file)
            db.add_all(files)
            row.kept = kept
            if is_all:
                row.unthinned -= stored.row.unthinned
            return


def save_labels(store: Store, stored: StoredWindow, labels: Labels) -> bool:
    """Replace a window's labels, unless it has been labelled or thinned since it was read."""
    key, content = Window.of(stored.row)._asdict(), tensor_bytes(labels._asdict())
    is_empty = not (is_labelled(labels.labels) | labels.reused).any()
    with store.blobs.adding(content) as blob, store.writing() as db:
        new = TrafficLabel(**key, blob=blob, size=len(content), is_counted=False)
        if (row := _lock_if_unchanged(db, stored.row)) and not is_empty:
            db.merge(new)
            return True
        if row and (old := db.get(TrafficLabel, key)):
            db.delete(old)
        store.release_blob(db, blob)
        return row is not None


def add_rows(store: Store, window: Window, parts: Sequence[SampledRows], replaced: Any) -> None:
    """Add rows to a window in place of those that the statement `replaced` deletes, if any."""
    with _new_files(store, window, parts) as files, store.writing() as db:
        if db.connection().execute(replaced).rowcount:
            db.add_all(files)
        else:
            _release(store, db, files)


def delete(store: Store, window: Window, revision: int | None = None) -> bool:
    """Delete a window and its files. False if it has moved on from `revision`."""
    with store.writing() as db:
        row = db.get(TrafficWindow, window._asdict(), with_for_update=True)
        if row is not None and revision not in (None, row.revision):
            return False
        _delete_all(store, db, window.rows_in)
        return True


def clear(store: Store, name: str) -> Model:
    """Delete a model's traffic. Other processes drop what they hold on finding the audit entry."""
    with models.editing(store, name) as (db, model):
        _delete_all(store, db, lambda table: table.model_id == model.id)
        requests = sa.select(StoredLabelRequest).filter_by(model_id=model.id, dataset=None)
        posts = sa.select(TrafficPost).filter_by(model_id=model.id)
        for row in (*db.scalars(requests), *db.scalars(posts)):
            db.delete(row)
        db.execute(sa.delete(OldTrafficLabel).filter_by(model_id=model.id))
        audit.record(db, CLEARED, name)
    return model


def stored_bytes(db: Session, model_id: str | None = None) -> int:
    """The size of a model's rows and labels, or of every model's."""
    total = 0
    for table in (TrafficSample, TrafficLabel):
        query = sa.select(sa.func.sum(table.size))
        total += int(db.scalar(query.filter_by(model_id=model_id) if model_id else query) or 0)
    return total


def expire(store: Store) -> None:
    """Thin the windows that have closed or aged, and then more until all fit under the cap."""
    now, settings, closes = time.time(), store.settings, TrafficWindow.closes
    may_use_reserve.set(True)
    old = closes < now - settings.traffic_retention_days * DAY
    older = old & (closes < now - settings.traffic_label_days * DAY)
    for kept, which in (
        (Kept.NONE, older & ((TrafficWindow.kept < Kept.NONE) | ~HAS_LABELS)),
        (Kept.WITH_IDS, old & (TrafficWindow.kept < Kept.WITH_IDS)),
        (Kept.ALL, (closes < now) & (TrafficWindow.unthinned > 0)),
    ):
        for window in _keys(store, which, closes):
            _thin_or_log(store, window, kept)

    is_recent = closes > now - DAY
    for age in (~is_recent, is_recent):
        for kept in (Kept.ALL, Kept.RARE_WITH_IDS, Kept.NONE):
            has_more = (TrafficWindow.kept < kept) | (TrafficWindow.unthinned > 0)
            for window in _keys(store, age & has_more, closes):
                with store.reading() as db:
                    if stored_bytes(db) <= settings.traffic_total_mb * MIB:
                        return
                _thin_or_log(store, window, kept)


def expire_posts(store: Store) -> None:
    """Forget posted labels once no process can still hold their rows."""
    query = sa.select(TrafficPost).where(TrafficPost.posted < time.time() - UNWRITTEN_SECONDS)
    with store.reading() as db:
        if db.scalar(query.limit(1)) is None:
            return
    with store.writing() as db:
        for post in db.scalars(query.with_for_update()).all():
            db.delete(post)


def expire_cache(store: Store) -> None:
    """Remove this replica's copies of the files that other replicas have deleted from a bucket."""
    if isinstance(bucket := store.blobs.backend, Bucket):
        cached = list(bucket.cache.glob(f"{store.tag}*"))
        with store.reading() as db:
            used = used_blobs(db)
        for path in (path for path in cached if path.name not in used):
            path.unlink(missing_ok=True)


def _thin_or_log(store: Store, window: Window, kept: Kept) -> None:
    try:
        thin(store, window, kept)
    except (DamagedError, UnavailableError) as error:
        if error.code not in ("damaged_blob", "disk_full"):  # After those, others can still go.
            raise
        log.warning("A window of traffic cannot be thinned: %s", error.cause)


def _wanted(store: Store, stored: StoredWindow, rows: SampledRows, kept: Kept) -> list[SampledRows]:
    """The rows that stay whole, and an anonymous few of those that do not."""
    totals, labelled = stored.totals, is_labelled(stored.labels_of(rows)[0])
    rare = rows.rare_chances(totals, store.settings)
    chances = np.where(labelled, 1.0, np.maximum(rare, totals.uniform))
    if kept == Kept.ALL:
        return [rows.thinned(chances)]
    by_level = {Kept.WITH_IDS: rows.keys != NO_ID, Kept.RARE_WITH_IDS: rare > 0}
    stays = labelled | by_level.get(kept, False)
    others = rows.anonymous()[~stays]
    few = totals.stratified(_ANONYMOUS_ROWS).take(others.decided, mode="clip")
    whole = rows.thinned(chances * stays)
    # Without a label, or the hope of one, there is nothing to compare them with.
    return [whole] if kept == Kept.NONE and not stored.labels else [whole, others.thinned(few)]


def _is_past(store: Store, stored: StoredWindow, kept: Kept) -> bool:
    """Whether the window's totals have had their retention."""
    oldest = time.time() - store.settings.traffic_retention_days * DAY
    return kept > Kept.ALL and stored.row.closes < oldest


def _keys(store: Store, which: Condition, order: Any) -> list[Window]:
    key = (getattr(TrafficWindow, name) for name in Window._fields)
    with store.reading() as db:
        return [Window(*row) for row in db.execute(sa.select(*key).where(which).order_by(order))]


@contextmanager
def _new_files(
    store: Store, window: Window, parts: Sequence[SampledRows]
) -> Iterator[list[TrafficSample]]:
    with ExitStack() as stack:
        files = []
        for content in (part.to_bytes() for part in parts):
            blob = stack.enter_context(store.blobs.adding(content))
            files.append(TrafficSample(**window._asdict(), blob=blob, size=len(content)))
        yield files


def _release(store: Store, db: Session, files: Sequence[TrafficSample]) -> None:
    for file in files:
        store.release_blob(db, file.blob)


def _lock_if_unchanged(db: Session, seen: TrafficWindow) -> TrafficWindow | None:
    """The window's row, locked and with its revision raised, if that is still the one seen."""
    if not model_exists(db, seen.model_id):
        return None
    row = db.get(TrafficWindow, Window.of(seen)._asdict(), with_for_update=True)
    if row is None or row.revision != seen.revision:
        return None
    row.revision += 1
    return row


def _delete_all(store: Store, db: Session, condition_for: Any) -> None:
    for table in (TrafficSample, TrafficLabel):
        for blob in db.scalars(sa.select(table.blob).where(condition_for(table))):
            store.release_blob(db, blob)
    db.connection().execute(sa.delete(TrafficWindow).where(condition_for(TrafficWindow)))


def _cleared_since(db: Session, window: Window, seconds: float) -> bool:
    entries = sa.select(AuditEntry.id).join(Model, Model.name == AuditEntry.model)
    later = AuditEntry.at > datetime.fromtimestamp(seconds, UTC)
    query = entries.where(Model.id == window.model_id, AuditEntry.action == CLEARED, later)
    return db.scalar(query.limit(1)) is not None


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
