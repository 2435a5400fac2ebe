"""Figures on labelled data."""

from collections.abc import Iterator

from calibrant.client.records import Record, Records
from calibrant.client.results.figures import (
    TITLES,
    Figures,
    before_and_after,
    span,
    version_name,
    written,
)
from calibrant.client.tables import Table, figure, percent

_CLASSES_SHOWN = 10
_PAIRS_SHOWN = 5


class ClassFigures(Record):
    name: str
    count: float | None
    group: str | None
    rows: int
    recall: float | None
    precision: float | None
    f1: float | None
    log_loss: float | None


class Report(Record):
    dataset: str
    version: int
    rows: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    log_loss: float
    brier: float
    ece: float
    cost: float | None
    lca: Record | None
    intervals: Record
    groups: Record
    per_class: Records[ClassFigures]
    most_confused: Records[Record]
    reliability: Records[Record]
    in_sample: bool
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        figures = {**self, "lca": (self.get("lca") or {}).get("all")}
        rows = [
            (title, written(name, figures[name]), span(name, self["intervals"].get(name)))
            for name, title in TITLES.items()
            if figures.get(name) is not None
        ]
        title = f"{self.dataset}, {version_name(self.version)}: {self.rows:,} rows"
        yield Table(("", "value", "95% interval"), rows, title, self.cautions())

        if groups := [
            (name, each["classes"], each["rows"], percent(each["accuracy"]), figure(each["ece"]))
            for name, each in self["groups"].items()
            if each
        ]:
            yield Table(("", "classes", "rows", "accuracy", "ECE"), groups, "By training count")

        seen = [each for each in self.per_class if each.recall is not None]
        weakest = [
            (
                each.name,
                figure(each.count, ",.0f"),
                each.rows,
                percent(each.recall),
                percent(each.precision),
            )
            for each in sorted(seen, key=lambda each: each["recall"])[:_CLASSES_SHOWN]
        ]
        yield Table(("", "trained on", "rows", "recall", "precision"), weakest, "Weakest classes")

        if confused := [
            (pair.true, pair.predicted, pair.rows, percent(pair.share))
            for pair in self.most_confused[:_PAIRS_SHOWN]
        ]:
            yield Table(("true", "predicted", "rows", "of the class"), confused, "Most confused")


class Comparison(Record):
    dataset: str
    version: int
    baseline: int
    rows: int
    before: Figures
    after: Figures
    change: Record
    groups_before: Record
    groups_after: Record
    fixed: int
    broken: int
    in_sample: bool
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        header = version_name(self.baseline), version_name(self.version)
        title = f"{self.dataset}: {self.rows:,} rows, {self.fixed:,} fixed, {self.broken:,} broken"
        notes = self.cautions()
        yield before_and_after(self.before, self.after, self["change"], header, title, notes)
        if groups := [
            (name, old["classes"], percent(old["accuracy"]), percent(new["accuracy"]))
            for name, old in self["groups_before"].items()
            if (new := self["groups_after"][name])
        ]:
            yield Table(("", "classes", *header), groups, "Accuracy by training count")


class Angles(Record):
    gammas: Record
    ala_gap: float | None
    mla_gap: float
    pairs: Records[Record]

    def tables(self) -> Iterator[Table]:
        fields = ("count_ratio", "ala", "mla", "one_vs_one")
        rows = [
            (pair.common, pair.rare, *(figure(pair[name], ",.1f") for name in fields))
            for pair in self.pairs[:: -(-len(self.pairs) // _CLASSES_SHOWN) or 1]
        ]
        gaps = f"MLA {self.mla_gap:.1f}°, ALA {figure(self.ala_gap, '.1f') or '–'}°"
        header = ("common", "rare", "count ratio", "ALA", "MLA", "1vs1")
        yield Table(header, rows, "Boundary angles, in degrees", [f"Mean gap to 1vs1: {gaps}."])
