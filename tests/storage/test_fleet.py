"""PostgreSQL and S3, with processes that share no disk."""

import os
import sys
from importlib import import_module

import pytest

from calibrant.errors import ConflictError, DamagedError, InputError, UnavailableError
from calibrant.services import maintenance
from calibrant.settings import Settings
from calibrant.storage import backends
from calibrant.storage.migrate import open_store
from calibrant.storage.store import Store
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
    cache = bucket.blobs.backend.cache
    assert len(list(cache.iterdir())) == 2
    next(cache.iterdir()).write_bytes(b"rot")
    assert {key: bucket.blobs.path(key).read_bytes() for key in contents} == contents
    assert len(list(cache.iterdir())) == 2


def test_damage_in_the_bucket_is_found(bucket):
    key, backend = bucket.blobs.put(b"whole"), bucket.blobs.backend
    backend.files.pipe_file(f"{backend.url}/{key}", b"wholf")
    with pytest.raises(DamagedError):
        bucket.blobs.path(key, afresh=True)


def test_orphans_in_a_bucket_are_swept_once_old(bucket):
    key = bucket.blobs.put(b"orphan")
    assert maintenance.sweep(bucket, requested=True) == []
    bucket.settings = bucket.settings.model_copy(update={"orphan_seconds": -5})
    assert maintenance.sweep(bucket) == []  # On SQLite, it could be a copy's sweep.
    assert maintenance.sweep(bucket, requested=True) == [key]
    assert bucket.blobs.backend.listing() == {}


def test_abandoned_multipart_uploads_are_swept_once_old(bucket):
    files = bucket.blobs.backend.files
    name, prefix, _ = files.split_path(bucket.blobs.backend.url)
    ours, theirs = f"{prefix}/{bucket.tag}abandoned", "elsewhere/in-progress"
    for key in (ours, theirs):
        upload = files.call_s3("create_multipart_upload", Bucket=name, Key=key)["UploadId"]
        files.call_s3("upload_part", Bucket=name, Key=key, UploadId=upload, PartNumber=1, Body=b"1")

    def left_by_a_sweep():
        maintenance.sweep(bucket)
        return {upload["Key"] for upload in files.list_multipart_uploads(name)}

    assert left_by_a_sweep() == {ours, theirs}
    bucket.settings = bucket.settings.model_copy(update={"orphan_seconds": -5})
    assert left_by_a_sweep() == {theirs}


def test_a_bucket_belongs_to_one_database(bucket, tmp_path):
    with pytest.raises(ConflictError, match="belongs to another database"):
        open_store(Settings(data_dir=tmp_path / "other", storage_url=bucket.settings.storage_url))


def test_a_wrong_secret_stops_a_start_a_sweep_and_a_write(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
    with pytest.raises(UnavailableError, match=r"signature.*AWS_"):
        open_store(bucket.settings)
    refused = Store(bucket.settings)
    with pytest.raises(UnavailableError, match="blob store"):
        maintenance.sweep(refused)
    with pytest.raises(UnavailableError, match="blob store"):
        refused.blobs.put(b"refused")
    assert list(refused.scratch.iterdir()) == []


def test_a_bucket_without_s3fs_stops_a_start(s3, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setattr(import_module("fsspec.registry"), "registry", {})
    with pytest.raises(InputError, match="s3fs"):
        open_store(Settings(data_dir=tmp_path, storage_url=s3.new_bucket()))
