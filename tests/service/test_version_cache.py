import weakref
from contextlib import contextmanager

import numpy as np
import pytest

from calibrant.errors import DamagedError, NotFoundError, UnavailableError
from calibrant.formats.export import parts
from calibrant.services import exports, models, version_cache, versions
from calibrant.services.version_cache import VersionCache
from calibrant.storage.store import Store
from tests.support.adjusters import ADJUSTERS, HEAD, PLAIN
from tests.support.pets import stock
from tests.support.server import eventually


def add(store, adjuster=PLAIN):
    return exports.import_version(store, "m", parts.dump(adjuster)).version


@pytest.fixture
def cache(store):
    """As another process would have it: it hears nothing of the changes made through `store`."""
    elsewhere = Store(store.settings)
    cache = VersionCache(elsewhere, 1 << 30)
    with cache.following():
        yield cache
    elsewhere.close()


def test_it_follows_other_processes(store, cache):
    add(store)
    assert cache.get("m", None).number == 0
    assert cache.get("m", add(store)).number == 2
    versions.promote(store, "m", 1)
    eventually(lambda: cache.get("m", None).number == 1)

    models.put_resource(store, models.get(store, "m"), "head", HEAD)
    eventually(lambda: cache.get("m", 0).adjuster.intake.head)

    models.delete(store, "m")
    add(store, ADJUSTERS["binary"])
    eventually(lambda: cache.get("m", 1).adjuster.classes == ("no", "yes"))
    with pytest.raises(NotFoundError):
        cache.get("m", 2)


def test_it_answers_while_the_database_is_away(store, monkeypatch):
    cache, failures = VersionCache(store, 1 << 30), []
    add(store), add(store)
    loaded = cache.get("m", 1)

    @contextmanager
    def away():
        failures.append(1)
        raise UnavailableError("database_unavailable", "Away.")
        yield

    monkeypatch.setattr(store, "reading", away)
    with cache.following():
        eventually(lambda: len(failures) > 1)
        assert cache.get("m", 1) is loaded
        with pytest.raises(UnavailableError):
            cache.get("m", 2)


def test_the_least_recently_used_version_makes_room(store):
    for _ in range(3):
        add(store)
    size = VersionCache(store, 0).get("m", 1).size
    assert size > HEAD.weight.nbytes
    cache = VersionCache(store, int(2.5 * size))
    for number in (1, 2, 1, 3):
        cache.get("m", number)
    assert [number for number in (1, 2, 3) if cache.peek("m", number)] == [1, 3]


def test_a_damaged_version_never_answers(store):
    add(store)
    files = (p for p in (store.settings.data_dir / "blobs").rglob("*") if p.is_file())
    (path,) = (file for file in files if file.read_bytes() == parts.dump(PLAIN))
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    content[-1] ^= 1
    path.chmod(0o600)
    path.write_bytes(content)
    with pytest.raises(DamagedError):
        VersionCache(store, 1 << 30).get("m", 1)


def test_an_idle_version_is_dropped_unless_it_is_live(store, monkeypatch):
    monkeypatch.setattr(version_cache, "IDLE_SECONDS", -1)
    stock(store)
    versions.promote(store, "pets", 2)
    cache = VersionCache(store, 2**30)
    assert [cache.get("pets", number).number for number in (2, 1)] == [2, 1]
    with cache.following():
        eventually(lambda: cache.peek("pets", 1) is None, 30, pause=0.3)
    assert cache.peek("pets", None).number == 2


def test_a_version_that_was_only_ever_the_live_one_leaves_with_the_next_promotion(store):
    stock(store)
    versions.promote(store, "pets", 2)
    cache = VersionCache(store, 2**30)
    superseded = weakref.ref(cache.get("pets", None).adjuster.steps[0].scale)
    named = cache.get("pets", 1)
    with cache.following():
        versions.promote(store, "pets", 0)
        eventually(lambda: superseded() is None, 30, pause=0.1)
    assert cache.peek("pets", 1) is named
