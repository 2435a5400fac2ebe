"""Versions that are no longer used leave memory."""

import weakref

from calibrant.services import live, version_cache
from tests.support.pets import stock
from tests.support.server import eventually


def test_an_idle_version_is_dropped_unless_it_is_live(store, monkeypatch):
    monkeypatch.setattr(version_cache, "IDLE_SECONDS", -1)
    stock(store)
    live.promote(store, "pets", 2)
    cache = version_cache.VersionCache(store, 2**30)
    assert [cache.get("pets", number).number for number in (2, 1)] == [2, 1]
    with cache.following():
        eventually(lambda: cache.peek("pets", 1) is None, 30, pause=0.3)
    assert cache.peek("pets", None).number == 2


def test_a_version_that_was_only_ever_the_live_one_leaves_with_the_next_promotion(store):
    stock(store)
    live.promote(store, "pets", 2)
    cache = version_cache.VersionCache(store, 2**30)
    superseded = weakref.ref(cache.get("pets", None).adjuster.steps[0].scale)
    named = cache.get("pets", 1)
    with cache.following():
        live.promote(store, "pets", 0)
        eventually(lambda: superseded() is None, 30, pause=0.1)
    assert cache.peek("pets", 1) is named
