"""How long a blob lives."""

import os

import numpy as np
import pytest

from calibrant.core.data.spec import Counts
from calibrant.errors import ConflictError, InputError, UnavailableError
from calibrant.services import jobs, maintenance, models, versions
from calibrant.storage import queue
from calibrant.storage.store import used_blobs
from tests.support.pets import CLASSES, stock


def stored(store):
    return set(store.blobs.backend.listing())


def used(store):
    with store.reading() as db:
        return used_blobs(db)


def test_a_blob_goes_with_its_row(store):
    stock(store)
    models.put_resource(store, models.get(store, "pets"), "counts", Counts(np.arange(1, 4)))
    versions.delete(store, "pets", 1)
    assert stored(store) == used(store)
    assert len(used(store)) == 3
    models.delete(store, "pets")
    assert stored(store) == set()


def test_a_change_that_rolls_back_keeps_the_old_blob_and_drops_the_new(store):
    stock(store)
    before = stored(store)
    with (
        pytest.raises(InputError),
        store.blobs.adding(b"new") as blob,
        models.editing(store, "pets") as (db, model),
    ):
        models.set_resource(db, model, "counts", blob)
        db.flush()
        raise InputError("late", "Found late.")
    assert stored(store) == used(store) == before


def test_a_blob_stays_if_its_commit_may_have_been_made(store):
    with pytest.raises(UnavailableError), store.blobs.adding(b"new") as blob:
        raise UnavailableError("database_unavailable", "It went away.")
    assert store.blobs.read(blob) == b"new"


def test_a_blob_stays_if_something_fails_after_its_commit(store):
    stock(store)
    with pytest.raises(KeyError), store.blobs.adding(b"new") as blob:
        with models.editing(store, "pets") as (db, model):
            models.set_resource(db, model, "counts", blob)
        raise KeyError
    assert store.blobs.read(blob) == b"new"


def test_input_checked_against_other_classes_is_not_stored(store):
    stale = models.register(store, "pets", CLASSES)
    models.register(store, "pets", CLASSES[::-1])
    with pytest.raises(ConflictError):
        models.put_resource(store, stale, "counts", Counts(np.arange(1, 4)))
    assert stored(store) == set()


def test_the_sweeper_takes_only_its_own_old_orphans(store):
    stock(store)
    folder = store.blobs.backend.root
    (folder / f"{'0' * 40}-{'0' * 32}").write_text("a blob that another database wrote")
    (folder / "notes.txt").write_text("someone's own file")
    orphan = store.blobs.put(b"old")
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    store.blobs.put(b"about to be committed")
    before = stored(store)
    assert maintenance.sweep(store) == [orphan]
    assert stored(store) == before - {orphan}


def test_the_sweeper_drops_the_queues_record_of_a_deleted_job(store):
    model = models.register(store, "pets", CLASSES)
    gone, waiting = (jobs.submit(store, model, "fit", {}).id for _ in range(2))
    jobs.cancel(store, gone)
    jobs.delete(store, gone)
    maintenance.sweep(store)
    with store.reading() as db:
        assert db.scalars(queue.workflows.select()).all() == [waiting]
