"""A made-up classifier, and rows of it under shifts whose effect is known."""

import io

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import Outputs

CLASSES = ("cat", "dog", "bird", "fish", "frog")
SPEC, RAW = ModelSpec(CLASSES), Adjuster(CLASSES)
BINARY = ModelSpec(("ok", "fraud"))
SKEWED = np.array([0.6, 0.2, 0.1, 0.07, 0.03])


def rows(count=2000, *, seed=0, mix=None, signal=1.0, bias=0.0, features=False):
    """Right five times in six, and overconfident. `signal` below 1 blurs the classes together."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(CLASSES), count, p=mix)
    hidden = rng.standard_normal((count, len(CLASSES) + 3), np.float32)
    hidden[np.arange(count), labels] += 2.2 * signal
    logits = (3.5 * hidden[:, : len(CLASSES)] + bias).astype(np.float32)
    return LabelledData(
        Outputs(logits, features=hidden if features else None), labels, len(CLASSES)
    )


def binary(share, seed, count=4000, separation=2.0, signal=1.0):
    """Rows with this `share` of fraud, from a model whose log odds suit a share of 5%."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(count) < share).astype(int)
    score = rng.normal(size=count) + signal * separation * (labels - 0.5)
    odds = separation * score + np.log(0.05 / 0.95)
    return LabelledData(Outputs(np.column_stack([0 * odds, odds]).astype(np.float32)), labels, 2)


def accuracy(data):
    return np.mean(data.outputs.logits.argmax(axis=1) == data.labels)


def upload(api, model, name, data, labelled=True):
    file = io.BytesIO()
    np.savez(file, **data.outputs.arrays, **({"labels": data.labels} if labelled else {}))
    reply = api.put(
        f"/v1/models/{model}/datasets/{name}", files={"file": ("d.npz", file.getvalue())}
    )
    assert reply.is_success, reply.text


def register(api, model, classes=CLASSES):
    """A model with the labelled dataset `val`."""
    api.put(f"/v1/models/{model}", json={"classes": classes}).raise_for_status()
    upload(api, model, "val", rows())
    return f"/v1/models/{model}"


def fit(server, path, **more):
    body = {"dataset": "val", "method": "temperature", "promote": True, **more}
    job = server.wait(server.api.post(f"{path}/fits", json=body))
    assert job["status"] == "succeeded", job
