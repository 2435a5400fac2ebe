"""Freeze a data folder of this release, and its answers: python -m tests.releases.generate

Run it once, just before a release. The archives of earlier releases are never changed.
"""

import io
import json
import lzma
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from calibrant import __version__
from calibrant.core.predict import ALWAYS_OFFERED
from calibrant.services import keys
from tests.support.server import Server
from tests.support.tasks import shops, tagged

PETS = ["cat", "dog", "bird", "fish"]
TREE = {"animal": {"mammal": ["cat", "dog"], "other": ["bird", "fish"]}}
DENSE = {"classes": PETS, "matrix": [[0, 1, 2, 2], [1, 0, 2, 2], [9, 5, 0, 1], [3, 3, 1, 0]]}
SPARSE = {"default": 1, "entries": [{"true": "bird", "predicted": "cat", "cost": 9}]}
PROMISES = {"coverage": 0.9, "target_accuracy": 0.9}


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return {"files": {"file": ("arrays.npz", file.getvalue())}}


def register(api, name, classes):
    """A made-up overconfident model with a head and a dataset. Returns some rows to predict."""
    random, count = np.random.default_rng(0), len(classes)
    centres, counts = random.normal(size=(count, 6)), np.geomspace(1000, 20, count).round()
    labels = random.integers(count, size=404)
    features = (centres[labels] + random.normal(size=(len(labels), 6))).astype(np.float32)
    weight, bias = 2 * centres, np.log(counts) - (centres**2).sum(axis=1)
    logits = (features @ weight.T + bias).astype(np.float32)
    path = f"/v1/models/{name}"
    api.put(path, json={"classes": classes, "counts": counts.tolist()}).raise_for_status()
    api.put(f"{path}/head", **npz(weight=weight, bias=bias)).raise_for_status()
    validation = npz(logits=logits[4:], features=features[4:], labels=labels[4:])
    api.put(f"{path}/datasets/val", **validation).raise_for_status()
    return {"logits": logits[:4].tolist(), "features": features[:4].tolist()}


def run(server, model, route="fits", **body):
    job = server.wait(
        server.api.post(f"/v1/models/{model}/{route}", json={"dataset": "val", **body})
    )
    assert job["status"] == "succeeded", job


def fill(server):
    """Versions of every method, with every kind of hierarchy and costs. Returns rows by model."""
    api = server.api
    rows = {"pets": register(api, "pets", PETS), "spam": register(api, "spam", ["ham", "spam"])}
    api.put("/v1/models/pets/hierarchy", json=TREE).raise_for_status()
    api.put("/v1/models/pets/costs", json=DENSE).raise_for_status()
    for method in api.get("/v1/methods").json():
        model = "spam" if "binary" in method["needs"] else "pets"
        prior = "balanced" if "prior" in method["needs"] else None
        run(server, model, method=method["name"], prior=prior)
    api.put("/v1/models/pets/costs", json=SPARSE).raise_for_status()
    run(server, "pets", "hierarchy/latent", replace=True)
    for method in ("min-cost", "min-lca"):
        run(server, "pets", method=method, **PROMISES)
    run(server, "pets", objective="f1")
    api.put("/v1/models/pets/live", json={"version": 2}).raise_for_status()
    return rows | {"fraud": fill_fraud(server), "topics": fill_topics(server)}


def fill_fraud(server):
    """Row columns, out-of-scope rows, and every decision rule of a binary model."""
    api, path = server.api, "/v1/models/fraud"
    logits, labels, segments, _ = shops(1500, 2, 1.5, seed=1)
    random = np.random.default_rng(0)
    names = np.array(["ok", "fraud", "other"])[np.where(random.random(1500) < 0.03, 2, labels)]
    columns = {"amounts": random.exponential(50, 1500), "segment_country": segments["country"]}
    weights = np.where(labels, 1, 20)
    api.put(path, json={"classes": ["ok", "fraud"]}).raise_for_status()
    costs = {"matrix": [[0, 5], [0, 5]], "per_amount": [[0, 0], [1, 0]]}
    api.put(f"{path}/costs", json=costs).raise_for_status()
    for name, arrays in {
        "val": {"logits": logits, "labels": names, **columns},
        "weighted": {"logits": logits, "labels": names, "weights": weights},
        "small": {"logits": logits[:80], "labels": names[:80]},
    }.items():
        api.put(f"{path}/datasets/{name}?out_of_scope=other", **npz(**arrays)).raise_for_status()
    run(server, "fraud", target={"recall": 0.8}, coverage=0.9, coverage_by="segment")
    run(server, "fraud", method="min-cost", target_accuracy=0.8)
    run(server, "fraud", dataset="weighted")
    run(server, "fraud", dataset="small")
    country = segments["country"][:4].tolist()
    return {
        "logits": logits[:4].tolist(),
        "amounts": [1, 9, 80, 700],
        "segments": {"country": country},
    }


def fill_topics(server):
    logits, labels, _ = tagged(200, seed=1, tags=4)
    body = {"classes": ["a", "b", "c", "d"], "task": "multilabel"}
    server.api.put("/v1/models/topics", json=body).raise_for_status()
    validation = npz(logits=logits, labels=labels)
    server.api.put("/v1/models/topics/datasets/val", **validation).raise_for_status()
    run(server, "topics", objective="f1")
    return {"logits": logits[:4].tolist()}


def answers(api, model, rows):
    path = f"/v1/models/{model}"
    versions = api.get(f"{path}/versions").json()["items"]
    for version in [{"version": 0, "includes": []}, *versions]:
        include = ",".join([*ALWAYS_OFFERED, *version["includes"]])
        asked = f"{path}/predict?version={version['version']}&top_k=2&include={include}"
        yield {
            "path": asked,
            "body": rows,
            "reply": api.post(asked, json=rows).raise_for_status().json(),
        }
    yield {
        "path": f"{path}/predict",
        "body": rows,
        "reply": api.post(f"{path}/predict", json=rows).json(),
    }


def label_traffic(api, rows):
    """Labelled rows never expire, so they are still there whenever the folder is opened."""
    ids, path = ["a", "b", "c", "d"], "/v1/models/spam"
    api.post(f"{path}/predict", json={**rows, "ids": ids}).raise_for_status()
    labels = {"ids": ids, "labels": ["ham", "spam", "ham", "ham"]}
    api.post(f"{path}/traffic/labels", json=labels).raise_for_status()
    return {"spam": len(ids)}


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with closing(Server(folder, device="cpu")) as server:
            rows = fill(server.start())
            predictions = [
                each for model in rows for each in answers(server.api, model, rows[model])
            ]
            labelled = label_traffic(server.api, rows["spam"])
            server.stop()
        with closing(Server(folder, worker=False)) as server:
            fit = {"dataset": "val", "method": "temperature"}
            queued = server.start().api.post("/v1/models/spam/fits", json=fit).json()["id"]
            document = server.api.get("/openapi.json").content
            key = keys.create(server.store, "fixture", ["admin"])
            server.stop()
        expected = {"key": key, "queued_job": queued, "predictions": predictions}
        expected["labelled_traffic"] = labelled
        (folder / "expected.json").write_text(json.dumps(expected))
        Path(__file__).with_name(f"{__version__}.openapi.xz").write_bytes(lzma.compress(document))
        (folder / "data" / "calibrant.reserve").unlink(missing_ok=True)
        with tarfile.open(Path(__file__).with_name(f"{__version__}.tar.xz"), "w:xz") as archive:
            for member in ("data", "expected.json"):
                archive.add(folder / member, member)


if __name__ == "__main__":
    main()
