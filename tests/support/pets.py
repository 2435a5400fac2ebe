"""A small model to put under strain, whose versions can be told apart by their answers."""

import io

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.steps import Affine
from calibrant.formats.export import parts
from calibrant.services import models, versions

CLASSES = ("cat", "dog", "bird")
LOGITS = {"logits": [[0.0, 0.0, 0.0]] * 8}


def stock(store, name="pets"):
    """Versions 1 to 3, made with no worker. For `LOGITS`, version n answers class n - 1."""
    model = models.register(store, name, CLASSES, np.array([900, 90, 10]))
    for shift in np.eye(3):
        adjuster = Adjuster(CLASSES, steps=(Affine.of(shift=shift),))
        with store.blobs.adding(parts.dump(adjuster)) as blob, models.editing(store, model) as edit:
            versions.add_version(*edit, adjuster, blob, {"method": "vector"})


def is_right(reply):
    """Whether every row of a reply to `LOGITS` comes from the version that it names."""
    answer = reply.json()
    return answer["indices"] == [max(answer["version"] - 1, 0)] * 8


def dataset(rows, seed=0):
    """The arguments of an httpx call that uploads this many labelled rows."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=rows)
    logits = (random.normal(size=(rows, 3)) + 2 * np.eye(3)[labels]).astype(np.float32)
    np.savez(buffer := io.BytesIO(), logits=logits, labels=labels)
    return {"content": buffer.getvalue(), "headers": {"Content-Type": "application/x-npz"}}
