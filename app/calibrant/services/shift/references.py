"""Choosing and preparing a reference, and finding the datasets to learn from beside it."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import sqlalchemy as sa

from calibrant.core.adjuster.inputs import DEFAULT_FLOOR
from calibrant.core.arrays import Vector
from calibrant.core.outputs import Outputs
from calibrant.core.selection.promotion import HeldOutRows
from calibrant.core.shift.assessment import lesson
from calibrant.core.shift.lessons import Lesson
from calibrant.core.shift.overlap import fingerprints, overlap
from calibrant.core.shift.reference import Reference
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.formats.export import parts
from calibrant.services import datasets, models, versions
from calibrant.services.datasets import DatasetRecord
from calibrant.services.versions import VersionRecord
from calibrant.storage.store import Store
from calibrant.storage.tables.models import Dataset, Model

T = TypeVar("T")

MOST_LESSONS = 20
_FEWEST_LESSON_ROWS = 100


class _Recent(Generic[T]):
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


_references = _Recent[Reference](3)
_lessons = _Recent[Lesson | None](1000)
_fingerprints = _Recent[Vector](50)


@dataclass(frozen=True, slots=True)
class Yardstick:
    """A version, and the labelled dataset that its targets are compared with."""

    store: Store
    model: Model
    version: VersionRecord
    dataset: DatasetRecord
    floor: float = 0.0

    @classmethod
    def find(cls, store: Store, name: str, number: int | None, dataset: str | None) -> "Yardstick":
        """By default, the live version and the dataset that it was fitted on."""
        model, version = models.get(store, name), versions.get(store, name, number)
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
        return cls(store, model, version, record).as_coarse_as(record.floor)

    def as_coarse_as(self, floor: float) -> "Yardstick":
        """For a target of rounded probabilities, whose zeros would otherwise look like drift."""
        if floor <= DEFAULT_FLOOR:
            return self
        return replace(self, floor=max(self.floor, 2.0 ** math.ceil(math.log2(floor))))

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

    def reference(self) -> Reference:
        return _references.get(self.key, self._prepare)

    def lessons(self, target: Outputs) -> dict[str, Lesson]:
        """From the newest labelled datasets, but for any that holds rows of the target."""
        found, seen, own = {}, {self.dataset.checksum, self.version.dataset_checksum}, None
        for name in self._labelled_datasets():
            try:
                record = datasets.get(self.store, self.model.name, name)
                if record.checksum in seen:
                    continue
                seen.add(record.checksum)
                learned, prints = self._study(record)
            except (InputError, NotFoundError, ConflictError):
                continue  # It does not suit this version, or has just been deleted.
            if learned is not None:
                own = fingerprints(target) if own is None else own
                if not overlap(own, prints):
                    found[name] = learned
        return found

    def _prepare(self) -> Reference:
        store, name = self.store, self.model.name
        adjuster = versions.load_adjuster(store, name, self.version.version)
        data = datasets.open_dataset(store, name, self.dataset.name)
        if self.version.version == 0:
            adjuster = replace(adjuster, intake=data.intake)
        return Reference.of(data, adjuster, self.floor, self._held_out())

    def _held_out(self) -> Vector | None:
        if self.version.dataset_checksum != self.dataset.checksum:
            return None
        with self.store.reading() as db:
            blob = versions.find(db, self.model, self.version.version).held_out
        return parts.parse(self.store.blobs.read(blob), HeldOutRows).decided if blob else None

    def _labelled_datasets(self) -> Sequence[str]:
        query = (
            sa.select(Dataset.name)
            .where(Dataset.model_id == self.model.id)
            .where(Dataset.record["labelled_rows"].as_integer() >= _FEWEST_LESSON_ROWS)
            .order_by(Dataset.created_at.desc())
            .limit(MOST_LESSONS)
        )
        with self.store.reading() as db:
            return db.scalars(query).all()

    def _study(self, record: DatasetRecord) -> tuple[Lesson | None, Vector]:
        data = datasets.open_dataset(self.store, self.model.name, record.name)
        learned = _lessons.get((self.key, record.checksum), lambda: lesson(self.reference(), data))
        return learned, _fingerprints.get(record.checksum, lambda: fingerprints(data.outputs))


def _no_reference(cause: str) -> InputError:
    remedy = "Name a labelled dataset from before the shift as `reference`."
    return InputError("missing_reference", cause, remedy)
