"""PostgreSQL and S3, with processes that share no disk."""

import os

import pytest

from calibrant.errors import DamagedError, UnavailableError
from calibrant.services import upkeep
from calibrant.settings import Settings
from calibrant.storage import backends
from calibrant.storage.migrate import open_store
from tests.support.pets import CLASSES, LOGITS, dataset
from tests.support.server import Server, eventually

PETS = "/v1/models/pets"


@pytest.fixture
def bucket(s3, tmp_path):
    """A store on S3, whose cache has room for about two blobs of 1,000 bytes."""
    return open_store(
        Settings(data_dir=tmp_path, storage_url=s3.new_bucket(), blob_cache_bytes=2500)
    )


def test_replicas_start_together_share_the_work_and_move_to_a_laptop(postgres, s3, tmp_path):
    shared = {"database_url": postgres.new_database(), "storage_url": s3.new_bucket()}
    first, second = (Server(tmp_path / name, worker=False, **shared) for name in ("1", "2"))
    third, laptop = Server(tmp_path / "3", **shared), Server(tmp_path / "laptop", worker=False)
    try:
        third.add_worker()
        for replica in [first.launch(), second.launch()]:
            replica.ready()
        first.api.put(PETS, json={"classes": CLASSES}).raise_for_status()
        second.api.put(f"{PETS}/datasets/val", **dataset(600_000)).raise_for_status()
        second.api.put(f"{PETS}/datasets/small", **dataset(500)).raise_for_status()
        fit = first.api.post(f"{PETS}/fits", json={"dataset": "small", "method": "temperature"})
        assert second.wait(fit)["result"]["version"] == 1
        first.api.put(f"{PETS}/live", json={"version": 1}).raise_for_status()
        expected = first.api.post(f"{PETS}/predict", json=LOGITS).json()
        eventually(lambda: second.api.post(f"{PETS}/predict", json=LOGITS).json() == expected, 5)
        assert 'calibrant_jobs{status="succeeded"} 1.0' in second.api.get("/metrics").text
        assert "calibrant_workers 1.0" in first.api.get("/metrics").text

        assert first.run("backup", tmp_path / "backup").returncode == 0
        assert laptop.run("restore", tmp_path / "backup").returncode == 0
        assert laptop.start().api.post(f"{PETS}/predict", json=LOGITS).json() == expected
        assert laptop.api.get(f"{PETS}/datasets").json() == first.api.get(f"{PETS}/datasets").json()
    finally:
        for each in (first, second, third, laptop):
            each.close()


def test_the_cache_is_bounded_and_mends_itself(bucket, monkeypatch):
    monkeypatch.setattr(backends, "RECENT_SECONDS", 0)
    contents = {bucket.blobs.put(content): content for content in map(os.urandom, [1000] * 4)}
    cache = bucket.blobs.shelf.cache
    assert len(list(cache.iterdir())) == 2
    next(cache.iterdir()).write_bytes(b"rot")
    assert {key: bucket.blobs.path(key).read_bytes() for key in contents} == contents
    assert len(list(cache.iterdir())) == 2


def test_damage_in_the_bucket_is_found(bucket):
    key, shelf = bucket.blobs.put(b"whole"), bucket.blobs.shelf
    shelf.files.pipe_file(f"{shelf.url}/{key}", b"wholf")
    with pytest.raises(DamagedError):
        bucket.blobs.path(key, afresh=True)


def test_orphans_in_a_bucket_are_swept_once_old(bucket):
    key = bucket.blobs.put(b"orphan")
    assert upkeep.sweep(bucket) == []
    bucket.settings = bucket.settings.model_copy(update={"orphan_seconds": -5})
    assert upkeep.sweep(bucket) == [key]
    assert bucket.blobs.shelf.listing() == {}


def test_a_bucket_that_refuses_is_unavailable(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
    with pytest.raises(UnavailableError, match="blob store"):
        bucket.blobs.put(b"refused")
    assert list(bucket.scratch.iterdir()) == []
