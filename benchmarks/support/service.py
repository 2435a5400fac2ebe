"""A real server to measure, with default settings and a key, and a model to put in it."""

import io
import secrets
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from tests.support.server import Server


@contextmanager
def running_server(**settings):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), api_key=secrets.token_hex(24), **settings)
        with closing(server):
            yield server.start()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def edges(classes):
    """A tree in which every node has up to ten children."""
    found, level = [], list(classes)
    while len(level) > 1:
        parents = [f"group-{len(found) + at // 10}" for at in range(len(level))]
        found += [{"parent": p, "child": c} for p, c in zip(parents, level, strict=True)]
        level = list(dict.fromkeys(parents))
    return {"edges": found}


def costs(classes):
    """A full, asymmetric matrix with a heavy tail."""
    matrix = 1 + np.random.default_rng(0).pareto(1.2, (len(classes),) * 2).round(2)
    np.fill_diagonal(matrix, 0)
    return {"classes": list(classes), "matrix": matrix.tolist()}


def listed_costs(classes):
    """Three costly mistakes a class; the others cost 1."""
    rng, count = np.random.default_rng(0), len(classes)
    entries = [
        {"true": name, "predicted": classes[(at + 1 + step) % count], "cost": 2 + rng.pareto(1.2)}
        for at, name in enumerate(classes)
        for step in rng.choice(count - 1, 3, replace=False)
    ]
    return {"default": 1, "entries": entries}


def upload(api, model, dataset, data):
    arrays = {**data.outputs.arrays, "labels": data.labels}
    files = {name: (f"{name}.npy", npy(array)) for name, array in arrays.items()}
    return api.put(f"/v1/models/{model}/datasets/{dataset}", files=files).raise_for_status()


def finished(server, reply):
    """The result of the job that `reply` started."""
    job = server.wait(reply)
    if job["status"] != "succeeded":
        raise RuntimeError(f"A job ended as {job['status']}: {job['error']}")
    return job["result"]
