"""Versions held in memory, so that a prediction needs neither the database nor the blob store."""

import logging
import math
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sqlalchemy as sa

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.one_vs_one import OneVsOne
from calibrant.core.adjuster.steps import Affine
from calibrant.core.predict import warm_up
from calibrant.errors import ConflictError, NotFoundError, UnavailableError
from calibrant.formats.export import parts
from calibrant.services import models, versions
from calibrant.storage.store import Store
from calibrant.storage.tables import Model, Resource, Version

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
"""How soon a change made by another process shows here."""

IDLE_SECONDS = 60
"""How long a version that is not live stays after it was last asked for by number.

None is dropped while the database is away."""

_PRODUCTS_A_LOGIT = 128
"""About how many multiplications BLAS does in the time that one logit takes to adjust."""


@dataclass(slots=True)
class Loaded:
    """One version of one model. A reply is made from one of these and nothing else."""

    model: str
    model_id: str
    number: int
    adjuster: Adjuster
    size: int
    row_work: Mapping[str, int]
    """What one row takes, in logits, for each kind of input and each optional output."""
    used: float
    named: float = -math.inf
    plans: dict[Any, Any] = field(default_factory=dict)
    """Kept here by `services.predictions`, so that they leave memory with the version."""

    def use(self, number: int | None) -> "Loaded":
        self.used = time.monotonic()
        if number is not None:
            self.named = self.used
        return self


@dataclass(frozen=True, slots=True)
class _Listing:
    """A model's versions at one revision."""

    model_id: str
    revision: int
    live: int
    keys: Mapping[int, str]
    """For each version, a key that no other content has had or will have."""


class VersionCache:
    """`peek` takes no lock: each dictionary is changed only by whole entries."""

    def __init__(self, store: Store, capacity: int) -> None:
        self._store, self._capacity = store, capacity
        self._listings: dict[str, _Listing] = {}
        self._loaded: dict[str, Loaded] = {}
        self._listing_lock, self._loading_lock = threading.Lock(), threading.Lock()

    def peek(self, model: str, number: int | None) -> Loaded | None:
        """The numbered or else the live version, if it is in memory."""
        if (listing := self._listings.get(model)) is None:
            return None
        key = listing.keys.get(listing.live if number is None else number, "")
        if loaded := self._loaded.get(key):
            loaded.use(number)
        return loaded

    def get(self, model: str, number: int | None) -> Loaded:
        """Like `peek`, but it loads what is missing, so it may block."""
        while not (loaded := self.peek(model, number)):
            listing = self._relist(model)
            with suppress(ConflictError):  # It changed between the listing and the loading.
                wanted = listing.live if number is None else number
                return self._load(model, listing, wanted).use(number)
        return loaded

    def numbers(self, model: str) -> list[int]:
        return sorted((self._listings.get(model) or self._relist(model)).keys)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keep up with changes: this process's at once, and the others' by polling."""
        stop = threading.Event()
        threading.Thread(target=self._follow, args=(stop,), name="versions", daemon=True).start()
        self._store.watchers.append(self._changed)
        try:
            yield
        finally:
            self._store.watchers.remove(self._changed)
            stop.set()

    def _changed(self, model: str) -> None:
        try:
            with _held(self._listing_lock):  # Waits for a first listing that predates the change.
                if model not in self._listings:
                    return
            self._relist(model)
        except Exception:  # The change is committed, so its request must not fail here.
            self._listings.pop(model, None)

    def _follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            try:
                self._poll()
            except UnavailableError:
                pass  # What is in memory keeps answering.
            except Exception:
                log.exception("Could not check for changed models")

    def _poll(self) -> None:
        if not (known := self._listings.copy()):
            return
        query = sa.select(Model.name, Model.id, Model.revision).where(Model.name.in_(known))
        with self._store.reading() as db:
            current = {name: (model_id, revision) for name, model_id, revision in db.execute(query)}
        for model, listing in known.items():
            if current.get(model) != (listing.model_id, listing.revision):
                with suppress(NotFoundError):
                    self._relist(model)
        self._drop_idle()

    def _drop_idle(self) -> None:
        """Or each version that was ever live would stay until the cache is full."""
        live = {listing.keys.get(listing.live) for listing in self._listings.copy().values()}
        for key, loaded in self._loaded.copy().items():
            if key not in live and loaded.named < time.monotonic() - IDLE_SECONDS:
                self._loaded.pop(key, None)

    def _relist(self, model: str) -> _Listing:
        """Under a lock, so that an older reading never replaces a newer one."""
        with _held(self._listing_lock):
            keys: set[str] = set()
            try:
                listing = self._listings[model] = _read_listing(self._store, model)
                keys.update(listing.keys.values())
            except NotFoundError:
                self._listings.pop(model, None)
                self._forget(model, keys)
                raise
            self._forget(model, keys)
            return listing

    def _forget(self, model: str, but: set[str]) -> None:
        for key, loaded in self._loaded.copy().items():
            if loaded.model == model and key not in but:
                self._loaded.pop(key, None)

    def _load(self, model: str, listing: _Listing, number: int) -> Loaded:
        if (key := listing.keys.get(number)) is None:
            raise versions.no_version(model, number, listing.live)
        with _held(self._loading_lock):
            if loaded := self._loaded.get(key):
                return loaded
            if number:
                adjuster = parts.parse(self._store.blobs.read(key), Adjuster)
            else:
                adjuster = versions.load_adjuster(self._store, model, 0)
                if _read_listing(self._store, model).keys[0] != key:
                    raise ConflictError("changed_meanwhile", "The raw model has just changed.")
            warm_up(adjuster)
            size = _footprint(adjuster)
            work, now = _row_work(adjuster), time.monotonic()
            loaded = Loaded(model, listing.model_id, number, adjuster, size, work, now)
            self._evict_for(size)
            self._loaded[key] = loaded
            return loaded

    def _evict_for(self, size: int) -> None:
        """Drop the versions that have gone unused for longest."""
        entries = sorted(self._loaded.copy().items(), key=lambda entry: entry[1].used)
        excess = size + sum(loaded.size for _, loaded in entries) - self._capacity
        for key, loaded in entries:
            if excess <= 0:
                return
            self._loaded.pop(key, None)
            excess -= loaded.size


def _read_listing(store: Store, name: str) -> _Listing:
    with store.reading() as db:
        model = models.find(db, name)
        stored = db.execute(
            sa.select(Version.number, Version.blob).where(Version.model_id == model.id)
        )
        keys = {row.number: row.blob for row in stored}
        resources = db.scalars(sa.select(Resource.blob).where(Resource.model_id == model.id))
        keys[0] = " ".join([model.id, *sorted(resources)])
    return _Listing(model.id, model.revision, model.live_version, keys)


@contextmanager
def _held(lock: threading.Lock) -> Iterator[None]:
    """Hold `lock`, without queueing for long behind calls to a store that does not answer."""
    if not lock.acquire(timeout=5):
        cause = "The version is not in memory, and its store is slow to answer."
        raise UnavailableError("version_unavailable", cause, "Try again shortly.")
    try:
        yield
    finally:
        lock.release()


def _row_work(adjuster: Adjuster) -> dict[str, int]:
    """Each stored number is taken for one multiplication a row."""
    classes = len(adjuster.classes)

    def work(part: object) -> int:
        found = list(parts.contents(part))
        products = sum(value.size for value in found if isinstance(value, np.ndarray))
        products += classes**2 * any(isinstance(value, OneVsOne) for value in found)
        return products // _PRODUCTS_A_LOGIT

    scores = classes + work((adjuster.steps, adjuster.rule))
    if adjuster.rule is None and all(isinstance(step, Affine) for step in adjuster.steps):
        scores = classes // 8  # These are quickest on the core whose cache holds the body.
    extras = {name: work(extra) for name, extra in adjuster.extras.items()}
    if getattr(adjuster.extras.get("abstain"), "ood_weights", None) is not None:
        extras["abstain"] = extras["ood_scores"]
    features = scores + work(adjuster.intake)
    return {"logits": scores, "probabilities": scores, "features": features, **extras}


def _footprint(adjuster: Adjuster) -> int:
    """About how many bytes it holds, with the tables that its parts have worked out."""
    return sum(
        value.nbytes if isinstance(value, np.ndarray) else sys.getsizeof(value)
        for value in parts.contents(adjuster)
    )
