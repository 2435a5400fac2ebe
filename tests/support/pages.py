"""Setting up models for the dashboard's tests, and finding things on its pages."""

import io
from importlib.resources import files

import numpy as np

DEMO = files("calibrant.demo") / "data"


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def outputs(counts, rows, seed, skill=3.0):
    """The labels, and the logits of a classifier that leans towards its common classes."""
    random = np.random.default_rng(seed)
    labels = random.integers(len(counts), size=rows)
    logits = random.normal(size=(rows, len(counts))) + 0.5 * np.log(counts)
    logits[np.arange(rows), labels] += skill
    return {"logits": 2 * logits.astype(np.float32), "labels": labels}


def upload(api, model, dataset, arrays):
    file = {"file": ("rows.npz", npz(**arrays))}
    api.put(f"/v1/models/{model}/datasets/{dataset}", files=file).raise_for_status()


def fit(server, model, **request):
    job = server.wait(
        server.api.post(f"/v1/models/{model}/fits", json={"dataset": "val", **request})
    )
    assert job["status"] == "succeeded", job
    return job["result"]["version"]


def verdict(page):
    return page.get_by_role("region", name="Verdict")


def tile(page, label):
    """The lines of a headline figure: its value, then its notes."""
    return (
        page.locator(".figures > div").filter(has=page.get_by_text(label, exact=True)).locator("dd")
    )


def picture(page, title):
    return page.get_by_role("figure").filter(has=page.get_by_role("heading", name=title))


def tab(page, name):
    page.get_by_role("navigation", name="Model").get_by_role("link", name=name).click()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
