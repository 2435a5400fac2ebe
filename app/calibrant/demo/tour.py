"""What the demo does, as any client could."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from calibrant.client import Client, Model
from calibrant.demo.files import DATA
from calibrant.local import load
from calibrant.results.display import Table, figure, percent
from calibrant.results.records import Fit, Report

WINDOW_SECONDS = 1
"""So short that a few seconds of traffic draw a timeline."""

_OTHER_METHODS = ("temperature", "ala", "mla", "1vs1", "min-lca", "min-cost")
_SHARES_SHIFTED = (0, 0, 0, 0.25, 0.5, 0.75, 1, 1)
_ROWS_A_WINDOW = 500
_UNLABELLED_MODELS = ("mlp-16", "cnn-8")
_FRAUD_COSTS = {"matrix": [[0, 5], [0, 5]], "per_amount": [[0, 0], [1, 0]]}
_FRAUD_FITS: dict[str, dict[str, Any]] = {
    "auto": {},
    "80% recall (live)": {"target": {"class": "fraud", "recall": 0.8}},
    "min-cost": {"method": "min-cost"},
}

console = Console(highlight=False, markup=False, soft_wrap=True)


def take(client: Client, *, invite: bool) -> None:
    console.print("A network was trained on Fashion-MNIST cut to a long tail: from 5,000 t-shirts")
    console.print("down to 50 ankle boots. Calibrant sees only its outputs.\n")
    _step("Uploading its classes, hierarchy, costs and logits")
    model = store_fashion(client)
    _step("Uploading eight smaller networks, to compare under shift")
    _store_zoo(client)
    _step(f"Fitting auto, {', '.join(_OTHER_METHODS)}")
    live = fit_first_version(model)
    jobs = {method: model.submit("val", method) for method in _OTHER_METHODS}
    _step("Serving traffic from a camera that is getting worse")
    _send_traffic(model)
    versions = {method: job.wait()["result"]["version"] for method, job in jobs.items()}
    versions = {"raw": 0, **versions, "auto" + " (live)" * live.promoted: live.version}

    reports = {name: model.report("test", number) for name, number in versions.items()}
    console.print()
    console.print(_before_and_after(reports), soft_wrap=False)
    if estimate := model.estimate("shifted").accuracy:
        console.print(
            f"\nOn blurred, noisy images the accuracy estimated without labels is "
            f"{estimate.estimate:.1%}\n({estimate.low:.1%} to {estimate.high:.1%}). "
            f"With their labels it turns out to be {model.report('shifted').accuracy:.1%}."
        )
    _show_fraud(client)
    if invite:
        _invite(client.url, model)


def _show_fraud(client: Client) -> None:
    console.print("\nA LightGBM model scores synthetic payments. It was trained on all the fraud")
    console.print("but a tenth of the other payments, so its probabilities are far too high.\n")
    _step("Uploading its scores, with each payment's amount and channel")
    model = client.create_model("fraud", ["ok", "fraud"])
    model.costs.put(_FRAUD_COSTS)
    for name in ("val", "test"):
        model.upload(name, DATA / f"fraud-{name}.npz")
    _step("Fitting probabilities alone, a threshold for 80% recall, and least cost")
    jobs = {name: model.submit("val", **options) for name, options in _FRAUD_FITS.items()}
    versions = {"raw": 0} | {name: job.wait()["result"]["version"] for name, job in jobs.items()}
    model.promote(versions["80% recall (live)"])

    rows = []
    for name, number in versions.items():
        report = model.report("test", number)
        rates = (report["curve"]["version"][rate] for rate in ("rate", "recall", "precision"))
        shares = (percent(rate and rate["estimate"]) for rate in rates)
        rows.append((name, *shares, figure(report.log_loss), figure(report.cost, ".2f")))
    header = ("", "alerts", "recall", "precision", "log loss", "cost")
    title = f"Before and after: {report.rows:,} test payments that no fit saw"
    notes = [
        "auto calibrates the probabilities and keeps the raw model's alerts.",
        "An alert costs 5 to review, and a missed fraud costs its amount.",
    ]
    console.print()
    console.print(Table(header, rows, title, notes), soft_wrap=False)


def store_fashion(client: Client) -> Model:
    model = client.create_model("fashion", DATA / "classes.csv")
    model.hierarchy.put(DATA / "hierarchy.csv")
    model.costs.put(DATA / "costs.csv")
    model.head.put(DATA / "head.npz")
    for name in ("val", "test", "shifted"):
        model.upload(name, DATA / f"{name}.npz")
    return model


def fit_first_version(model: Model) -> Fit:
    return model.fit("val", params={"features": False}, coverage=0.9, promote=True)


def _store_zoo(client: Client) -> None:
    """Two have no shifted labels, so the line through the others has something to estimate."""
    zoo = np.load(DATA / "zoo.npz")
    for name, test, shifted in zip(zoo["names"], zoo["test"], zoo["shifted"], strict=True):
        model = client.create_model(f"zoo-{name}", DATA / "classes.csv")
        model.hierarchy.put(DATA / "hierarchy.csv")
        model.upload("clean", logits=test, labels=zoo["labels"])
        labels = None if name in _UNLABELLED_MODELS else zoo["labels"]
        model.upload("shifted", logits=shifted, labels=labels)


def _send_traffic(model: Model) -> None:
    """A batch a window, with more and more of it shifted. The last ones await their labels."""
    clean, shifted = (dict(np.load(DATA / f"{name}.npz")) for name in ("test", "shifted"))
    draw = np.random.default_rng(0).choice
    late: dict[int, int] = {}
    for window, share in enumerate(_SHARES_SHIFTED):
        time.sleep(WINDOW_SECONDS - time.time() % WINDOW_SECONDS)
        rows = draw(len(shifted["labels"]), _ROWS_A_WINDOW, replace=False)
        worse = np.arange(_ROWS_A_WINDOW)[:, None] < share * _ROWS_A_WINDOW
        sent = {
            k: np.where(worse, shifted[k][rows], clean[k][rows]) for k in ("logits", "features")
        }
        ids = range(window * _ROWS_A_WINDOW, (window + 1) * _ROWS_A_WINDOW)
        model.predict(sent["logits"], features=sent["features"], ids=ids)
        if window < len(_SHARES_SHIFTED) - 1:
            late.update(zip(ids, clean["labels"][rows], strict=True))
    model.traffic.label(list(late), list(late.values()))


def _before_and_after(reports: dict[str, Report]) -> Table:
    groups = ("head", "middle", "tail")
    rows = [
        (
            name,
            percent(report.accuracy),
            *(percent(report["groups"][group]["accuracy"]) for group in groups),
            *(figure(value) for value in (report.log_loss, report.ece)),
            figure(report.cost, ".2f"),
        )
        for name, report in reports.items()
    ]
    title = f"Before and after: accuracy on {reports['raw'].rows:,} test images that no fit saw"
    notes = [
        "The head is the classes commonest in training, and the tail the rarest.",
        "min-cost makes more mistakes on purpose, where they are cheap.",
    ]
    return Table(("", "overall", *groups, "log loss", "ECE", "cost"), rows, title, notes)


def _invite(url: str, model: Model) -> None:
    """Offer a test image that the raw model gets wrong and the live version gets right."""
    test = np.load(DATA / "test.npz")
    logits, labels = test["logits"].astype(float).round(1), test["labels"]
    with tempfile.TemporaryDirectory() as folder:  # Here, so as not to add to the traffic.
        exported = load(model.export(Path(folder, "live.safetensors")))
    raw, live = logits.argmax(axis=1), exported.predict(logits)
    fixed = (raw != labels) & (live.indices == labels)
    row = int(np.argmax(fixed * live.confidences))
    body = json.dumps({"logits": [logits[row].tolist()]}, separators=(",", ":"))
    wrong, right = exported.classes[raw[row]], live.labels[row]
    console.print(f"\nThe raw model says {wrong} for this {right}. Ask Calibrant:\n")
    console.print(
        f"  curl {url}{model.path}/predict -H 'Content-Type: application/json' -d '{body}'\n",
        style="cyan",
    )
    pages = f"{url}/#/models/{model.name} and {url}/#/models/fraud"
    console.print(f"Dashboard  {pages}\nAPI docs   {url}/docs", style="bold")
    console.print("\nCtrl-C stops the demo and deletes its data. `calibrant serve` keeps yours.")


def _step(text: str) -> None:
    console.print(f"  {text}…", style="dim")
