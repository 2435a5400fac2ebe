"""Headline figures, written the same way wherever they appear."""

from collections.abc import Mapping, Sequence
from typing import Any

from calibrant.client.records import Record
from calibrant.client.tables import Figure, Table, figure, percent

TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "cost": "mean cost",
    "lca": "LCA distance",
}


class Interval(Record):
    estimate: float
    low: float
    high: float


class Figures(Record):
    accuracy: float
    balanced_accuracy: float
    log_loss: float
    brier: float
    ece: float
    cost: float | None
    lca: float | None


def written(name: str, value: float | None) -> Figure | None:
    return percent(value) if _is_share(name) else figure(value)


def span(name: str, interval: Mapping[str, float] | None) -> Figure | None:
    if interval is None:
        return None
    return Figure(f"{written(name, interval['low'])} to {written(name, interval['high'])}")


def before_and_after(
    before: Mapping[str, Any],
    after: Mapping[str, Any],
    changes: Mapping[str, Mapping[str, float]],
    header: Sequence[str],
    title: str,
    notes: Sequence[str] = (),
) -> Table:
    """A row a figure. A change is called better or worse only if its interval leaves out 0."""
    rows = []
    for name, heading in TITLES.items():
        if before.get(name) is None:
            continue
        bounds, verdict = None, ""
        if change := changes.get(name):
            bounds = Figure(f"{_signed(name, change['low'])} to {_signed(name, change['high'])}")
            if change["low"] > 0 or change["high"] < 0:
                verdict = "better" if (change["low"] > 0) == _is_share(name) else "worse"
        pair = written(name, before[name]), written(name, after[name])
        rows.append((heading, *pair, _signed(name, after[name] - before[name]), bounds, verdict))
    return Table(("", *header, "change", "95% interval", ""), rows, title, notes)


def version_name(number: int) -> str:
    return f"version {number}" if number else "raw"


def _is_share(name: str) -> bool:
    return name.endswith("accuracy")


def _signed(name: str, change: float) -> Figure:
    """Shares change by points."""
    return Figure(f"{100 * change:+z.1f}" if _is_share(name) else f"{change:+z.3f}")
