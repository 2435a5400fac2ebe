"""A database that goes away, a disk that fills, and bytes that rot."""

import os
import subprocess
import time
from contextlib import closing, suppress

import psutil
import pytest

from calibrant.errors import UnavailableError
from calibrant.services import keys, models, versions
from calibrant.settings import Settings
from calibrant.storage import database
from calibrant.storage.migrate import open_store
from calibrant.storage.tables import Dataset, Version
from tests.support.needs import need
from tests.support.pets import LOGITS, dataset, is_right, stock
from tests.support.rig import halfway, submit, times_stored
from tests.support.rigged import RIGGED
from tests.support.server import Server, eventually

PETS = "/v1/models/pets"
OUTAGE_SECONDS = 30


def test_predictions_outlast_an_outage_of_postgresql(start_server, postgres, tmp_path):
    server = start_server(database_url=postgres.new_database(), api_key="root", **RIGGED)
    stock(server.store)
    caller = server.client(keys.create(server.store, "shop", ["predict"]))
    server.api.put(f"{PETS}/live", json={"version": 2}).raise_for_status()
    caller.post(f"{PETS}/predict", json=LOGITS).raise_for_status()
    job = halfway(server, tmp_path / "gate", model="busy")

    postgres.stop()
    try:
        (tmp_path / "gate").touch()
        ends = time.monotonic() + OUTAGE_SECONDS
        while time.monotonic() < ends:
            reply = caller.post(f"{PETS}/predict", json=LOGITS)
            assert (reply.json()["version"], is_right(reply)) == (2, True)
            write = server.api.put(f"{PETS}/live", json={"version": 3})
            assert (write.status_code, write.headers["Retry-After"]) == (503, "5")
            time.sleep(1)
        assert caller.post(f"{PETS}/predict?version=1", json=LOGITS).status_code == 503
        assert server.api.get("/readyz").status_code == 200
        assert "calibrant_database_up 0.0" in server.api.get("/metrics").text
    finally:
        postgres.start()

    server.api.put(f"{PETS}/live", json={"version": 3}).raise_for_status()
    assert caller.post(f"{PETS}/predict", json=LOGITS).json()["version"] == 3
    done = server.wait(job)
    assert (done["status"], done["runs"], times_stored(server, job)) == ("succeeded", 1, 1)
    assert server.wait(submit(server, "busy"))["status"] == "succeeded"


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    need(subprocess.run(mount, capture_output=True).returncode == 0, "the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert psutil.disk_usage(disk).free == 0


def test_a_full_disk_still_predicts_rolls_back_deletes_and_restarts(small_disk, tmp_path):
    server = Server(tmp_path, worker=False, workers=2, data_dir=small_disk / "data")
    with closing(server):
        api = server.start().api
        stock(server.store)
        api.put(f"{PETS}/datasets/large", **dataset(200_000)).raise_for_status()
        api.put(f"{PETS}/live", json={"version": 2}).raise_for_status()
        before = server.files()
        fill(small_disk)

        for version in [0, 1, 2, 3] * 5:  # New connections, so that both processes get some.
            headers = {"Connection": "close"}
            assert is_right(
                api.post(f"{PETS}/predict?version={version}", json=LOGITS, headers=headers)
            )
        assert 'rows_total{model="pets",version="3"} 40.0' in api.get("/metrics").text
        for refused in (
            api.put(f"{PETS}/datasets/val", **dataset(1000)),
            api.put("/v1/models/other", json={"classes": ["a", "b"]}),
        ):
            assert (refused.status_code, refused.json()["code"]) == (503, "disk_full")
        assert eventually(lambda: server.files() == before)

        for version in (1, 2, 3):
            assert api.put(f"{PETS}/live", json={"version": version}).json()["version"] == version
            fill(small_disk)
        server.kill()
        fill(small_disk)
        assert server.start().api.post(f"{PETS}/predict", json=LOGITS).json()["version"] == 3
        fill(small_disk)
        assert api.delete(f"{PETS}/datasets/large").status_code == 204
        assert api.put(f"{PETS}/datasets/val", **dataset(1000)).json()["rows"] == 1000


def flip_a_bit(path):
    """As a disk would: the size and the time stay as they were."""
    content, status = bytearray(path.read_bytes()), path.stat()
    content[-5] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_damage_is_found_by_checksum_and_never_answers(server, api, model_name):
    stock(server.store, model_name)
    path, model = f"/v1/models/{model_name}", models.get(server.store, model_name)
    api.put(f"{path}/datasets/val", **dataset(100))
    api.get(f"{path}/datasets/val/report").raise_for_status()
    with server.store.reading() as db:
        rows = [
            db.get(Dataset, (model.id, "val")),
            *(db.get(Version, (model.id, n)) for n in (1, 2)),
        ]
    files = [server.store.blobs.path(row.blob) for row in rows]
    flip_a_bit(files[0])
    flip_a_bit(files[1])
    files[2].unlink()

    refused = [api.post(f"{path}/predict?version={n}", json=LOGITS) for n in (1, 2)]
    refused.append(api.get(f"{path}/datasets/val/report"))
    assert [(r.status_code, r.json()["code"]) for r in refused] == [(500, "damaged_blob")] * 3
    assert is_right(api.post(f"{path}/predict?version=3", json=LOGITS))
    fit = api.post(f"{path}/fits", json={"dataset": "val", "method": "temperature"})
    assert server.wait(fit)["error"]["code"] == "damaged_blob"

    verified = server.run("verify")
    assert verified.returncode == 1
    for name in ("datasets/val", "versions/1", "versions/2"):
        assert f"{model_name}/{name}" in verified.stderr
    assert api.delete(path).status_code == 204


def test_a_frozen_writer_loses_its_lock(postgres, tmp_path, monkeypatch):
    store = open_store(Settings(data_dir=tmp_path, database_url=postgres.new_database()))
    stock(store)
    with pytest.raises(UnavailableError), monkeypatch.context() as patch:
        patch.setattr(database, "LOCK_MS", 300)
        with models.editing(store, "pets") as (_, frozen):
            patch.undo()
            assert versions.promote(store, "pets", 2).version == 2
            frozen.live_version = 3
    assert versions.get_live(store, "pets").version == 2


def test_a_frozen_postgresql_is_unavailable_rather_than_slow(postgres, tmp_path):
    store = open_store(Settings(data_dir=tmp_path, database_url=postgres.new_database()))
    stock(store)
    parent = psutil.Process(postgres.process.pid)
    parent.suspend()
    children = parent.children()
    try:
        for child in children:
            child.suspend()
        with pytest.raises(UnavailableError):
            versions.promote(store, "pets", 1)
    finally:
        for process in (*children, parent):
            process.resume()
    assert versions.promote(store, "pets", 2).previous == 0
