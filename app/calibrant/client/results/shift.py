"""Estimates of accuracy where there are no labels."""

from collections.abc import Iterator, Mapping
from typing import Any

from calibrant.client.records import Record, Records, label, when
from calibrant.client.results.figures import Interval, span, version_name
from calibrant.client.tables import Table, figure, percent

_DRIFT = {"none": "none found", "class_mix": "the class mix", "other": "the inputs"}


class Estimate(Record):
    version: int
    reference: str
    rows: int
    level: float
    accuracy: Interval
    reference_accuracy: float
    balanced_accuracy: float
    by_method: Record
    class_prior: list[float]
    drift: Record
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        interval = f"{self.level:.0%} interval {span('accuracy', self.accuracy)}"
        rows = [
            ("estimated accuracy", f"{self.accuracy.estimate:.1%} ({interval})"),
            (f"accuracy on {self.reference}", percent(self.reference_accuracy)),
            ("drift", _drift(self.drift)),
        ]
        title = f"{self.rows:,} rows, {version_name(self.version)}, without their labels"
        yield Table(rows=rows, title=title, notes=self.cautions())
        methods = [(label(name), percent(value)) for name, value in self["by_method"].items()]
        yield Table(("published method", "estimate"), methods)


class Line(Record):
    lines: Record
    best_line: str | None
    estimates: Records[Record]
    ranking: list[str]
    ranking_only: bool
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        if lines := [
            (name, figure(each["r2"]), figure(each["rank_correlation"]), figure(each["loo_mae"]))
            for name, each in self["lines"].items()
            if each
        ]:
            yield Table(("line", "R²", "rank correlation", "leave-one-out error"), lines)
        if estimates := [
            (
                each.name,
                percent(each.estimate),
                span("accuracy", each),
                each.line,
                each.extrapolated,
            )
            for each in self.estimates
        ]:
            yield Table(
                ("model", "shifted accuracy", "interval", "line", "extrapolated"), estimates
            )
        yield Table(rows=[("best first", self.ranking)], notes=self.cautions())


class Timeline(Record):
    enabled: bool
    window_seconds: int
    classes: list[str]
    windows: Records[Record]
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        rows = [
            (
                *(when(each.start), each.version, each.rows),
                *(_estimate(each.accuracy), _estimate(each.realised_accuracy), _drift(each.drift)),
            )
            for each in self.windows
        ]
        notes = self.cautions() or ["No predictions have been recorded yet."] * (not rows)
        yield Table(("from", "version", "rows", "estimated", "realised", "drift"), rows, "", notes)


def _estimate(interval: Mapping[str, float] | None) -> str | None:
    return None if interval is None else percent(interval["estimate"])


def _drift(drift: Mapping[str, Any] | None) -> str | None:
    return None if drift is None else _DRIFT[drift["kind"]]
