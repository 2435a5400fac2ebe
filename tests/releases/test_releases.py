"""The data folder of every release still opens, and gives the answers that it gave."""

import json
import tarfile
from contextlib import closing
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

from calibrant import __version__
from calibrant.core.adjuster.base import STORED
from calibrant.core.selection import METHODS
from calibrant.formats.export import parts
from calibrant.settings import Settings
from calibrant.storage.migrate import open_store
from calibrant.storage.tables import Resource, Version
from tests.support.server import Server

HERE = Path(__file__).parent


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in members for at, leaf in leaves(item, f"{path}/{key}").items()}


def types_in(value):
    if is_dataclass(value):
        inner = [getattr(value, field.name) for field in fields(value)]
    else:
        inner = (
            value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
        )
    return {type(value)}.union(*map(types_in, inner))


@pytest.mark.parametrize("archive", sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name)
def test_it_predicts_as_it_did_and_finishes_its_queued_job(archive, tmp_path):
    expected = unpack(archive, tmp_path)
    with closing(Server(tmp_path)) as server:
        server.api.headers["Authorization"] = f"Bearer {expected['key']}"
        server.start()
        for case in expected["predictions"]:
            now = leaves(server.api.post(case["path"], json=case["body"]).json())
            # Later releases may add members, and processors differ in float32's last bits.
            for at, then in leaves(case["reply"]).items():
                same = pytest.approx(then, 1e-5, 1e-5) if isinstance(then, float) else then
                assert now.get(at) == same, (case["path"], at)
        assert server.wait(expected["queued_job"])["status"] == "succeeded"
        for model, rows in expected.get("labelled_traffic", {}).items():
            made = server.api.post(f"/v1/models/{model}/traffic/datasets", json={"name": "served"})
            assert made.raise_for_status().json()["labelled_rows"] == rows


def test_this_releases_folder_holds_every_method_and_every_stored_part(tmp_path):
    unpack(HERE / f"{__version__}.tar.xz", tmp_path)
    store = open_store(Settings(data_dir=tmp_path / "data"))
    with store.reading() as db:
        versions, resources = db.query(Version).all(), db.query(Resource).all()
    blobs = [row.blob for row in versions + resources] + [row.held_out for row in versions]
    found = types_in(tuple(parts.parse(store.blobs.read(blob)) for blob in blobs if blob))
    remedy = "run python -m tests.releases.generate"
    assert {row.record["method"] for row in versions} >= set(METHODS), remedy
    assert {name for name, kind in STORED.items() if kind not in found} == set(), remedy
