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


def summary(page):
    return page.get_by_role("region", name="Summary")


def tile(page, label):
    """The lines of a tile: its value, then its notes."""
    return (
        page.locator(".tiles > div").filter(has=page.get_by_text(label, exact=True)).locator("dd")
    )


def figure(page, title):
    return page.get_by_role("figure").filter(has=page.get_by_role("heading", name=title))


def tab(page, name):
    page.get_by_role("navigation", name="Model").get_by_role("link", name=name).click()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def too_wide(page):
    """The page and its tables, where they would scroll sideways."""
    return page.evaluate(
        """[document.documentElement, ...document.querySelectorAll(".scroller")]
            .filter((each) => each.scrollWidth > each.clientWidth)
            .map((each) => each.ariaLabel ?? "the page")"""
    )


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def drop(page, contents, zone="Drop files here"):
    """Choose files, given by name, as bytes or text."""
    files = [
        {"name": name, "mimeType": "", "buffer": data.encode() if isinstance(data, str) else data}
        for name, data in contents.items()
    ]
    page.get_by_label(zone).set_input_files(files)


def staged(page, title):
    """The entry of a dropped file, or of several whose names are joined by " + "."""
    return page.get_by_role("group", name=title, exact=True)


def cells(page, table):
    return page.get_by_role("region", name=table, exact=True).locator("tbody td")


def agree(page, verb="Make it live"):
    press(page.get_by_role("dialog"), verb)


def payments(rows, seed):
    """A rare-positive model's scores, which are too low in one channel."""
    random = np.random.default_rng(seed)
    odds, is_web = random.normal(-3, 2, rows), random.random(rows) < 0.5
    return {
        "probabilities": 1 / (1 + np.exp(-odds)),
        "labels": (random.random(rows) < 1 / (1 + np.exp(-odds - 2 * is_web))).astype(int),
        "amounts": random.uniform(1, 100, rows).round(2),
        "segment_channel": np.where(is_web, "web", "<b>shop</b>"),
    }
