"""Versions, and the evidence that each carries."""

from collections.abc import Iterator
from typing import Any

from calibrant.client.records import Record, Records
from calibrant.client.results.figures import TITLES, Figures, before_and_after, span, written
from calibrant.client.tables import Table, text

_LEADERS_SHOWN = 5


class Metrics(Figures):
    """Out of fold. `change` holds a paired interval for each figure's change from `raw`."""

    rows: int
    raw: Figures
    change: Record


class Version(Record):
    version: int
    live: bool
    method: str
    objective: str | None
    params: Record
    metrics: Metrics | None
    warnings: list[str]
    device: str | None
    dataset: str | None
    prior: str | None
    includes: list[str]
    needs_features: bool
    curve: Record | None
    leaderboard: Records[Record] | None

    def row(self) -> dict[str, Any]:
        metrics = self["metrics"] or {}
        return {
            "version": self.version,
            "live": "live" if self.live else "",
            "method": self.method,
            "dataset": self.dataset,
            "accuracy": written("accuracy", metrics.get("accuracy")),
            "balanced": written("accuracy", metrics.get("balanced_accuracy")),
            "log loss": written("log_loss", metrics.get("log_loss")),
            "ECE": written("ece", metrics.get("ece")),
        }

    def tables(self) -> Iterator[Table]:
        name = f"Version {self.version}{' (live)' * self.live}"
        yield from fit_tables(name, self, self.cautions())


class Fit(Version):
    """A new version. `reason` says why it was promoted or not, if promotion was asked for."""

    promoted: bool
    reason: str | None

    def cautions(self) -> list[str]:
        return super().cautions() + ([self.reason] if self.reason else [])


def fit_tables(name: str, version: Record, notes: list[str]) -> Iterator[Table]:
    if (metrics := version["metrics"]) is None:
        yield Table(title=f"{name}: {version['method']}", notes=notes)
        return
    aim = f"{version['method']} for {TITLES[version['objective']]}"
    chosen = {k: v for k, v in version["params"].items() if not isinstance(v, dict | list)}
    yield Table(
        title=f"{name}: {aim}, on {version['dataset']}", notes=[text(chosen)] * bool(chosen)
    )
    if version.get("leaderboard"):
        yield _leaders(version["leaderboard"], version["objective"])
    title = f"Out of fold, on {metrics['rows']:,} rows"
    header = ("raw", "adjusted")
    yield before_and_after(metrics["raw"], metrics, metrics["change"], header, title, notes)


def _leaders(leaderboard: list[dict[str, Any]], objective: str) -> Table:
    """Candidates that were dropped early are left out, because their figures are on fewer rows."""
    rows = [
        (
            entry["name"],
            written(objective, entry["figure"]["estimate"]),
            span(objective, entry["figure"]),
            "chosen" * entry["chosen"],
        )
        for rank, entry in enumerate(leaderboard)
        if (rank < _LEADERS_SHOWN and not entry["dropped"]) or entry["chosen"]
    ]
    title = f"The finalists among {len(leaderboard)} candidates"
    return Table(("", TITLES[objective], "95% interval", ""), rows, title)
