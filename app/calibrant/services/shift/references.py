"""Choosing and preparing a reference, and finding the datasets to learn from beside it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import sqlalchemy as sa

from calibrant.core.arrays import Vector
from calibrant.core.outputs import Outputs
from calibrant.core.predict import refuse_for_tags
from calibrant.core.shift.estimate import Estimate, estimate, residual
from calibrant.core.shift.reference import Reference, common_floor, floor_of
from calibrant.core.shift.residuals import Residual, fingerprints, overlap
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.services import datasets, models, versions
from calibrant.services.datasets import DatasetRecord
from calibrant.services.versions import VersionRecord
from calibrant.storage.store import Store
from calibrant.storage.tables import Dataset, Model

T = TypeVar("T")

MAX_RESIDUAL_DATASETS = 20
_MIN_RESIDUAL_ROWS = 100


class _LruCache(Generic[T]):
    """The last few results. Their keys name all that they depend on, so none goes stale."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._kept: OrderedDict[Hashable, T] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        made = make()
        with self._lock:
            self._kept[key] = made
            if len(self._kept) > self._most:
                self._kept.popitem(last=False)
        return made


_references = _LruCache[Reference](3)
_cached_residuals = _LruCache[Residual | None](1000)
_fingerprints = _LruCache[Vector](50)


@dataclass(frozen=True, slots=True)
class StoredReference:
    """A version, and the labelled dataset that its targets are compared with."""

    store: Store
    model: Model
    version: VersionRecord
    dataset: DatasetRecord
    floor: float = 0.0

    @classmethod
    def find(
        cls, store: Store, name: str, number: int | None, dataset: str | None
    ) -> "StoredReference":
        """By default, the live version and its own dataset. No other ever stands in for that."""
        model, version = models.get(store, name), versions.get(store, name, number)
        refuse_for_tags(["estimate"] * (model.task == "multilabel"))
        if dataset is not None:
            record = datasets.get(store, name, dataset)
        elif version.dataset is None:
            raise _no_reference(f"Version {version.version} of {name!r} was fitted on no dataset.")
        else:
            try:
                record = datasets.get(store, name, version.dataset)
            except NotFoundError:
                cause = (
                    f"Version {version.version} was fitted on {version.dataset!r}, which is gone."
                )
                raise _no_reference(cause) from None
        return cls(store, model, version, record)

    def estimate(self, outputs: Outputs, learn: bool = True) -> Estimate:
        """With `learn`, the model's other labelled, shifted datasets correct the estimate."""
        spec, stored = models.load_spec(self.store, self.model.name), self.for_target(outputs)
        residuals = partial(stored._residuals, outputs) if learn else dict
        return estimate(stored.prepared(), outputs, spec, residuals)

    def for_target(self, outputs: Outputs) -> "StoredReference":
        """With probabilities as coarse as the target's, if those were rounded."""
        return replace(self, floor=common_floor(self.dataset.floor, floor_of(outputs)))

    @property
    def key(self) -> str:
        """Names all that the reference depends on. Version 0 changes with the model's head."""
        version = self.version.version or f"raw{self.model.revision}"
        return f"{self.model.id}/{version}/{self.dataset.checksum}/{self.floor}"

    @property
    def warnings(self) -> list[str]:
        dataset, version = self.dataset, self.version
        if dataset.name != version.dataset or dataset.checksum == version.dataset_checksum:
            return []
        return [
            f"The reference {dataset.name!r} has been replaced since version {version.version} "
            "was fitted on it, so its estimates rest on the new rows."
        ]

    def prepared(self) -> Reference:
        return _references.get(self.key, self._prepare)

    def _residuals(self, target: Outputs) -> dict[str, Residual]:
        """From the newest labelled datasets, but for any that holds rows of the target."""
        found, seen, own = {}, {self.dataset.checksum, self.version.dataset_checksum}, None
        for name in self._labelled_datasets():
            try:
                record = datasets.get(self.store, self.model.name, name)
                if record.checksum in seen:
                    continue
                seen.add(record.checksum)
                learned, theirs = self._residual_and_fingerprints(record)
            except (InputError, NotFoundError, ConflictError):
                continue  # It does not suit this version, or has just been deleted.
            if learned is not None:
                own = fingerprints(target) if own is None else own
                if not overlap(own, theirs):
                    found[name] = learned
        return found

    def _prepare(self) -> Reference:
        store, name = self.store, self.model.name
        adjuster = versions.load_adjuster(store, name, self.version.version)
        data = datasets.open_dataset(store, name, self.dataset.name)
        if self.version.version == 0:
            adjuster = replace(adjuster, intake=data.intake)
        fitted_here = self.version.dataset_checksum == self.dataset.checksum
        return Reference.of(data, adjuster, self.floor, self.version if fitted_here else None)

    def _labelled_datasets(self) -> Sequence[str]:
        query = (
            sa.select(Dataset.name)
            .where(Dataset.model_id == self.model.id)
            .where(Dataset.record["labelled_rows"].as_integer() >= _MIN_RESIDUAL_ROWS)
            .order_by(Dataset.created_at.desc())
            .limit(MAX_RESIDUAL_DATASETS)
        )
        with self.store.reading() as db:
            return db.scalars(query).all()

    def _residual_and_fingerprints(self, record: DatasetRecord) -> tuple[Residual | None, Vector]:
        data = datasets.open_dataset(self.store, self.model.name, record.name)
        learned = _cached_residuals.get(
            (self.key, record.checksum), lambda: residual(self.prepared(), data)
        )
        return learned, _fingerprints.get(record.checksum, lambda: fingerprints(data.outputs))


def _no_reference(cause: str) -> InputError:
    remedy = "Name a labelled dataset from before the shift as `reference`."
    return InputError("missing_reference", cause, remedy)
