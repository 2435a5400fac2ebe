"""Datasets over HTTP: the ways to send one, and what becomes of it."""

import gzip
import socket

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from calibrant.storage.store import used_blobs
from tests.support.files import PETS, WRITERS, written
from tests.support.server import eventually

Y = np.arange(60) % 3
Z = (np.random.default_rng(0).normal(size=(60, 3)) + 2 * np.eye(3)[Y]).astype(np.float32)
BODY = {"logits": Z.tolist(), "labels": Y.tolist()}


@pytest.fixture
def url(pets):
    return f"/v1/models/{pets}/datasets"


def leftovers(server):
    return list((server.data_dir / "scratch").glob("*/*"))


def orphans(server):
    """Blobs that no row holds. The shared server may be storing other tests' traffic meanwhile."""
    with server.store.reading() as db:
        return set(server.store.blobs.backend.listing()) - used_blobs(db)


def problem(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    return reply.json()["code"]


def test_every_way_of_sending_stores_the_same_dataset(api, url):
    csv = WRITERS["plain.csv"](Z, Y, PETS)
    logits, labels = (written(np.save, array) for array in (Z, Y))
    requests = [
        {"json": BODY},
        {"content": WRITERS["arrays.json"](Z, Y, PETS)},
        {"files": {"file": ("val.npz", WRITERS["compressed.npz"](Z, Y, PETS))}},
        {"files": {"file": ("val.parquet", WRITERS["wide.parquet"](Z, Y, PETS))}},
        {"files": {"logits": ("z.npy", logits), "labels": ("y.npy", labels)}},
        {"files": {"logits": logits, "labels": labels}, "data": {"features": ""}},
        {"files": {"file": ("z.npy", logits)}, "data": {"labels": str(Y.tolist())}},
        {"content": iter([csv[:99], csv[99:]]), "headers": {"content-type": "text/csv"}},
        {
            "content": gzip.compress(csv),
            "headers": {"content-type": "text/csv", "content-encoding": "gzip"},
        },
    ]
    replies = [api.put(f"{url}/d{n}", **request).json() for n, request in enumerate(requests)]
    assert {(reply["rows"], reply["checksum"]) for reply in replies} == {
        (60, replies[0]["checksum"])
    }
    stored = safetensors.numpy.load(api.get(f"{url}/d3/arrays").content)
    assert (stored["logits"].tolist(), stored["labels"].tolist()) == (
        BODY["logits"],
        BODY["labels"],
    )


def test_row_columns_are_the_same_by_every_way_in_and_survive_a_download(api, url):
    columns = {"weights": 1 + Y, "groups": np.arange(60) // 4, "amounts": Z[:, 0].round(2) ** 2}
    columns = {name: column.astype(float).round(4) for name, column in columns.items()}
    land = np.array(["fr", "de", ""])[Y]
    arrays = {"logits": Z, "labels": Y, **columns, "segment_land": land}
    table = pd.DataFrame(Z, columns=PETS).assign(label=Y, **columns, land=land)
    body = {name: column.tolist() for name, column in columns.items()}
    named = {"groups": "groups", "amounts": "amounts", "segments": "land"}
    requests = [
        {"json": {**BODY, **body, "segments": {"land": land.tolist()}}},
        {"files": {"file": ("val.npz", written(np.savez, **arrays))}},
        {"files": {name: written(np.save, array) for name, array in arrays.items()}},
        {"files": {"file": ("val.csv", table.to_csv())}, "params": named},
        {"files": {"file": ("val.parquet", table.to_parquet())}, "params": named},
        {"content": table.to_json(orient="records", double_precision=15), "params": named},
    ]
    replies = [api.put(f"{url}/d{n}", **request).json() for n, request in enumerate(requests)]
    download = api.get(f"{url}/d0/arrays").content
    replies.append(api.put(f"{url}/again", files={"file": ("d.safetensors", download)}).json())
    assert [reply.get("checksum", reply) for reply in replies] == [replies[0]["checksum"]] * 7
    assert replies[0]["row_columns"] == ["weights", "groups", "amounts", "segments.land"]
    np.testing.assert_array_equal(safetensors.numpy.load(download)["amounts"], columns["amounts"])


def test_rows_of_no_class_and_tags_are_counted(api, url, model_name):
    body = {**BODY, "labels": ["oos", None, *Y[2:].tolist()]}
    record = api.put(f"{url}/val?out_of_scope=oos", json=body).json()
    assert (record["labelled_rows"], record["out_of_scope_rows"]) == (58, 1)
    model = f"/v1/models/{model_name}-tags"
    api.put(f"{model}?task=multilabel", json={"classes": PETS}).raise_for_status()
    body = {"probabilities": [[0.9, 0.8, 0.1]] * 3, "labels": [["cat", "dog"], [], None]}
    record = api.put(f"{model}/datasets/val", json=body).json()
    assert (record["labelled_rows"], record["classes_seen"]) == (2, 2)
    assert problem(api.put(f"{model}/costs", json=[]), 422) == "not_for_multilabel"


def test_a_dry_run_says_what_was_understood_and_stores_nothing(api, pets, url):
    files = {"file": ("val.csv", "id,p_dog,p_cat,p_bird,note,y\n7,.7,.2,.1,x,1\n")}
    reading = api.put(f"{url}/val?dry_run=true", files=files).json()
    assert (reading["kind"], reading["input"]) == ("dataset", "probabilities")
    assert [(column["role"], column["class_name"]) for column in reading["columns"]] == [
        (None, None),
        *(("probabilities", name) for name in ("dog", "cat", "bird")),
        (None, None),
        ("labels", None),
    ]
    assert [reading["header"], *reading["preview"]] == [["label", *PETS], ["dog", 0.2, 0.7, 0.1]]
    for kind, body, row in (
        ("costs", [["cat", "dog", 4]], ["cat", 0, 4, 1]),
        ("hierarchy", {"a": {"b": ["cat", "dog"]}, "c": ["bird"]}, ["cat", "(any class) > a > b"]),
        ("head", {"weight": np.eye(3, 2).tolist()}, ["cat", 0, 2]),
    ):
        reading = api.put(f"/v1/models/{pets}/{kind}?dry_run=true", json=body).json()
        assert (reading["kind"], reading["preview"][0]) == (kind, row)
        assert api.get(f"/v1/models/{pets}/{kind}").status_code == 404
    assert api.get(url).json()["items"] == []


def test_files_are_known_by_their_contents(api, pets):
    probabilities = np.exp(Z) / np.exp(Z).sum(axis=1, keepdims=True)
    files = {
        "counts": ("a.csv", "name,count\nbird,5\ncat,900\ndog,90"),
        "costs": ("b.csv", "true,cat,dog,bird\ncat,0,1,2\ndog,1,0,2\nbird,9,5,0"),
        "hierarchy": ("c.csv", "parent,child\npet,cat\npet,dog\nwild,bird"),
        "labels": ("d.npy", written(np.save, Y)),
        "head": ("e.npz", written(np.savez, weight=np.eye(3, 5), bias=np.zeros(3))),
        "outputs": ("f.npy", written(np.save, probabilities)),
        "names": ("g.csv", "name\ncat\ndog\nbird"),
        "unknown": ("h.csv", "x,z\nu,a\nv,b"),
    }
    for path in ("/v1/inspect", f"/v1/models/{pets}/inspect"):
        found = {item["kind"]: item for item in api.post(path, files=files).json()["items"]}
        assert {kind: item["parts"] for kind, item in found.items()} == {
            **{
                kind: {"file": kind} for kind in ("counts", "costs", "hierarchy", "head", "unknown")
            },
            "classes": {"file": "names"},
            "dataset": {"file": "outputs", "labels": "labels"},
        }
        assert {tuple(item["classes"]) for item in found.values()} == {PETS}
        assert (found["dataset"]["input"], found["dataset"]["labelled_rows"]) == (
            "probabilities",
            60,
        )
        assert [column["name"] for column in found["unknown"]["columns"]] == ["x", "z"]
    for kind in ("costs", "hierarchy", "labels", "head", "outputs"):
        [item] = api.post("/v1/inspect", files={"one": files[kind]}).json()["items"]
        assert item["kind"] == kind.replace("outputs", "dataset")
    [item] = api.post("/v1/inspect", files={k: files[k] for k in ("labels", "outputs")}).json()[
        "items"
    ]
    assert (item["classes"], item["labelled_rows"]) == (["0", "1", "2"], 60)


def test_labels_are_never_stored_as_a_binary_models_outputs(api, model_name):
    api.put(f"/v1/models/{model_name}", json={"classes": ["no", "yes"]}).raise_for_status()
    files = {"file": ("val_labels.npy", written(np.save, Y % 2))}
    reply = api.put(f"/v1/models/{model_name}/datasets/val?input=probabilities", files=files)
    assert problem(reply, 422) == "labels_as_outputs"


def test_get_list_and_delete(api, url):
    record = api.put(f"{url}/val", json={**BODY, "labels": [-100, *Y[1:].tolist()]}).json()
    api.put(f"{url}/new", json={"probabilities": [[0.5, 0.5, 0]]}).raise_for_status()
    assert (record["labelled_rows"], record["kind"]) == (59, "logits")
    assert "1 of 60 rows are unlabelled" in record["warnings"][0]
    assert api.get(f"{url}/val").json() == record
    assert [item["name"] for item in api.get(url).json()["items"]] == ["new", "val"]
    assert api.delete(f"{url}/val").status_code == 204
    assert problem(api.get(f"{url}/val"), 404) == "dataset_not_found"
    assert problem(api.delete(f"{url}/val"), 404) == "dataset_not_found"


def test_a_dataset_is_replaced_only_when_asked(api, url):
    first = api.put(f"{url}/val", json=BODY).json()
    assert api.put(f"{url}/val", json=BODY).json() == first
    other = {"logits": [[1, 2, 3]]}
    assert problem(api.put(f"{url}/val", json=other), 409) == "dataset_exists"
    assert problem(api.put(f"{url}/val?replace=true", json={"logits": [[1]]}), 422) == "wrong_width"
    assert api.get(f"{url}/val").json() == first
    assert api.put(f"{url}/val?replace=true", json=other).json()["rows"] == 1


def test_query_parameters_say_what_the_file_cannot(api, model_name):
    api.put(f"/v1/models/{model_name}", json={"classes": ["1", "2", "3"]}).raise_for_status()
    url = f"/v1/models/{model_name}/datasets/val"
    files = {"file": ("val.csv", "1,2,3,label\n.8,.1,.1,1\n.1,.7,.2,2\n")}
    assert problem(api.put(url, files=files), 422) == "ambiguous_labels"
    assert (
        problem(api.put(f"{url}?labels_are=names", files=files), 422) == "probabilities_as_logits"
    )
    api.put(f"{url}?labels_are=names&input=probabilities", files=files).raise_for_status()
    assert safetensors.numpy.load(api.get(f"{url}/arrays").content)["labels"].tolist() == [0, 1]


def test_features_alone_wait_for_a_head(api, pets, url):
    record = api.put(f"{url}/val", json={"features": Z.tolist(), "labels": Y.tolist()}).json()
    assert "head" in record["warnings"][0]
    assert problem(api.get(f"{url}/val/report"), 422) == "missing_head"
    api.put(f"/v1/models/{pets}/head", json={"weight": np.eye(3, 4).tolist()}).raise_for_status()
    assert problem(api.get(f"{url}/val/report"), 422) == "wrong_width"
    api.put(f"/v1/models/{pets}/head", json={"weight": np.eye(3).tolist()}).raise_for_status()
    assert api.get(f"{url}/val/report").json()["accuracy"] == pytest.approx(
        (Z.argmax(1) == Y).mean()
    )


def test_labels_at_chance_are_not_promoted(server, api, pets, url):
    api.put(f"{url}/val", json={**BODY, "labels": ((Y + 1) % 3).tolist()}).raise_for_status()
    request = {"dataset": "val", "method": "temperature", "promote": True}
    job = server.wait(api.post(f"/v1/models/{pets}/fits", json=request))
    version = api.get(f"/v1/models/{pets}/versions/{job['result']['version']}").json()
    assert "class order may be wrong" in version["warnings"][0]
    assert (
        api.post(f"/v1/models/{pets}/predict", json={"logits": [[0, 1, 2]]}).json()["version"] == 0
    )


FORM = {"content-type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="logits"\r\n\r\n[[1, 2, 3]]'


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"content": b'{"logits": [[1, NaN, 3]]}'}, 422, "not_finite"),
        ({"json": {**BODY, "labels": ["cow"] * 60}}, 422, "unknown_label"),
        ({"content": b""}, 422, "invalid_json"),
        ({"files": {"file": ("val.pt", b"PK")}}, 415, "pickle"),
        ({"files": {"scores": ("z.npy", b"")}}, 422, "unknown_part"),
        ({"files": [("file", ("a.csv", b"")), ("file", ("b.csv", b""))]}, 422, "bad_form"),
        ({"files": {str(n): ("z.npy", b"") for n in range(17)}}, 413, "too_large"),
        ({"content": PART, "headers": FORM}, 422, "bad_form"),
        ({"content": PART.replace(b"name=", b"name*0*=;name*="), "headers": FORM}, 422, "bad_form"),
        ({"content": b"no form", "headers": FORM}, 422, "bad_form"),
        ({"content": b"<a/>", "headers": {"content-type": "text/xml"}}, 415, "unsupported_format"),
    ],
)
def test_a_refused_upload_leaves_nothing(server, api, url, request_, status, code):
    before = orphans(server)
    assert problem(api.put(f"{url}/val", **request_), status) == code
    assert api.get(url).json()["items"] == []
    eventually(lambda: orphans(server) <= before and not leftovers(server), 10)


def begin_upload(server, path, length):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    head = f"PUT {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode())
    return connection


def test_an_abandoned_upload_leaves_nothing(server, api, url):
    with begin_upload(server, f"{url}/val", 10**8) as connection:
        connection.sendall(b" " * 3_000_000)
        eventually(lambda: leftovers(server))
    eventually(lambda: not leftovers(server))
    assert api.get(url).json()["items"] == []


@pytest.mark.parametrize(
    ("path", "length", "status"),
    [("{url}/val", 10**12, b"413"), ("/v1/models/none/datasets/val", 10**9, b"404")],
)
def test_a_hopeless_upload_is_refused_before_its_body(server, url, path, length, status):
    with begin_upload(server, path.format(url=url), length) as connection:
        assert connection.recv(100).split()[1] == status


def test_a_chunked_body_is_cut_off_at_the_limit(server, api, pets):
    reply = api.put(f"/v1/models/{pets}/counts", content=(b" " * 2**20 for _ in range(65)))
    assert problem(reply, 413) == "too_large" and not leftovers(server)


def test_names_never_become_paths(server, api, url, tmp_path):
    target = tmp_path / "escaped.csv"
    files = {"file": (f"{'../' * 12}{target}", WRITERS["plain.csv"](Z, Y, PETS))}
    assert api.put(f"{url}/named-by-a-user", files=files).status_code == 200
    assert not target.exists() and not list(server.data_dir.rglob("*named-by-a-user*"))
    for name in ("%2E%2E", "a%5Cb", "a%00"):
        assert problem(api.put(f"{url}/{name}", json=BODY), 422) == "bad_name"
