"""The results that the client and the library return, and the tables that each shows as.

A result that the core computes is declared there. Its record here inherits that declaration for
type checkers only, so that importing the client does not import numpy.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from calibrant.results.display import (
    Figure,
    Record,
    Records,
    Table,
    figure,
    label,
    percent,
    text,
    when,
)

if TYPE_CHECKING:
    from calibrant.core.methods.longtail.angles import Angles as _Angles
    from calibrant.core.metrics.report import Comparison as _Comparison
    from calibrant.core.metrics.report import Report as _Report
    from calibrant.core.shift.estimate import Estimate as _Estimate
    from calibrant.core.shift.label_requests import LabelledMetrics as _LabelledMetrics
    from calibrant.core.version import VersionMetadata as _Version
    from calibrant.formats.reading import Reading as _Reading
else:
    _Angles = _Comparison = _Estimate = _LabelledMetrics = _Reading = _Report = _Version = object

TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "log_loss": "log loss",
    "brier": "Brier score",
    "ece": "ECE",
    "cost": "mean cost",
    "lca": "LCA distance",
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "micro_precision": "micro precision",
    "micro_recall": "micro recall",
}
_LOSSES = ("log_loss", "brier", "ece", "cost", "lca")
_RATES = {"precision": "precision", "recall": "recall", "rate": "share flagged"}


def written(name: str, value: float | None) -> Figure | None:
    return percent(value) if _is_share(name) else figure(value)


def span(name: str, interval: Mapping[str, float] | None) -> Figure | None:
    if interval is None:
        return None
    return Figure(f"{written(name, interval['low'])} to {written(name, interval['high'])}")


def _share(interval: Mapping[str, float] | None) -> str | None:
    """Such as "80.1% (77.0% to 83.2%)"."""
    if interval is None:
        return None
    return f"{interval['estimate']:.1%} ({span('accuracy', interval)})"


def _operating_point(point: Mapping[str, Any] | None) -> Iterator[Table]:
    if point:
        rows = [(title, _share(point[name])) for name, title in _RATES.items()]
        at = (
            "" if point["threshold"] is None else f" from a probability of {point['threshold']:.4g}"
        )
        yield Table(
            rows=[*rows, ("F1", figure(point["f1"]))], title=f"Flagging {point['name']}{at}"
        )


def before_and_after(
    before: Mapping[str, Any],
    after: Mapping[str, Any],
    changes: Mapping[str, Mapping[str, float]],
    header: Sequence[str],
    title: str,
    notes: Sequence[str] = (),
) -> Table:
    """A row for each metric. A change is better or worse only if its interval leaves out 0."""
    rows = []
    for name, heading in TITLES.items():
        if before.get(name) is None:
            continue
        bounds, verdict = None, ""
        if change := changes.get(name):
            bounds = Figure(f"{_signed(name, change['low'])} to {_signed(name, change['high'])}")
            if change["low"] > 0 or change["high"] < 0:
                verdict = "better" if (change["high"] < 0) == (name in _LOSSES) else "worse"
        pair = written(name, before[name]), written(name, after[name])
        rows.append((heading, *pair, _signed(name, after[name] - before[name]), bounds, verdict))
    return Table(("", *header, "change", "95% interval", ""), rows, title, notes)


def version_name(number: int) -> str:
    return f"version {number}" if number else "raw"


def _title(record: Record, subject: str) -> str:
    """A server's results say which dataset and version they are about."""
    if "dataset" not in record:
        return subject
    return f"{record['dataset']}, {version_name(record['version'])}: {subject}"


def _is_share(name: str) -> bool:
    return name.endswith("accuracy")


def _signed(name: str, change: float) -> Figure:
    """Shares change by points."""
    return Figure(f"{100 * change:+z.1f}" if _is_share(name) else f"{change:+z.3f}")


_LEADERS_SHOWN = 5


class Version(Record, _Version):
    """A stored version: how it was fitted, how it decides, and its out-of-fold `metrics`."""

    version: int
    live: bool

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
            "tags": self.get("tags") or None,
        }

    def tables(self) -> Iterator[Table]:
        name = f"Version {self.version}{' (live)' * self.live}"
        yield from fit_tables(name, self, self.notes())


class Fit(Version):
    """A new version. `reason` says why it was promoted or not, if promotion was asked for."""

    promoted: bool
    reason: str | None

    def notes(self) -> list[str]:
        return super().notes() + ([self.reason] if self.reason else [])


def fit_tables(name: str, version: Record, notes: list[str]) -> Iterator[Table]:
    """How a version was fitted and how it decides, its leaderboard, and its out-of-fold metrics."""
    metrics, objective = version["metrics"], version["objective"]
    title = f"{name}: {version['method']}"
    title += f" for {TITLES.get(objective, 'F1')}" if objective else ""
    title += f", on {version['dataset']}" if version["dataset"] else ""
    facts = {
        "parameters": {
            k: v for k, v in version["params"].items() if not isinstance(v, dict | list)
        },
        "takes": [version["input"], *(n for n in version["needs"] if n != version["input"])],
        "decides": version["decision"]["summary"],
        **{name: version[name] for name in ("inherited", "tags", "description")},
    }
    yield Table(rows=[f for f in facts.items() if f[1]], title=title, notes=notes * (not metrics))
    if version.get("leaderboard"):
        yield _leaders(version["leaderboard"], version["method"], objective)
    if metrics:
        yield from _operating_point(metrics.get("operating_point"))
        title, header = f"Out of fold, on {metrics['rows']:,} rows", ("raw", "adjusted")
        yield before_and_after(metrics["raw"], metrics, metrics["change"], header, title, notes)


def _leaders(leaderboard: list[dict[str, Any]], method: str, objective: str) -> Table:
    """Candidates that were dropped early are left out, because their metrics are on fewer rows."""
    # Release 0.1.0 did not record the metric. These two methods compare probabilities.
    unrecorded = "log_loss" if method in ("min-cost", "min-lca") else objective
    metric = leaderboard[0].get("metric", unrecorded)
    rows = [
        (
            entry["name"],
            written(metric, entry["figure"]["estimate"]),
            span(metric, entry["figure"]),
            "chosen" * entry["chosen"],
        )
        for rank, entry in enumerate(leaderboard)
        if (rank < _LEADERS_SHOWN and not entry["dropped"]) or entry["chosen"]
    ]
    title = f"The finalists among {len(leaderboard)} candidates"
    return Table(("", TITLES[metric], "95% interval", ""), rows, title)


_CLASSES_SHOWN = 10
_PAIRS_SHOWN = 5


class Report(Record, _Report):
    """How a version does on labelled rows. `dataset` and `version` come only from a server."""

    dataset: str
    version: int
    in_sample: bool
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        metrics = {**self, "lca": (self.get("lca") or {}).get("all")}
        rows = [
            (title, written(name, metrics[name]), span(name, self["intervals"].get(name)))
            for name, title in TITLES.items()
            if metrics.get(name) is not None
        ]
        title = _title(self, f"{self.rows:,} rows")
        yield Table(("", "value", "95% interval"), rows, title, self.notes())
        yield from _operating_point((self.get("curve") or {}).get("version"))
        if promises := list(self._promises()):
            yield Table(rows=promises)
        if segments := [
            (
                *(each["column"], each["value"], each["rows"]),
                *(
                    percent(each["predicted"]),
                    percent(each["observed"]),
                    span("accuracy", each["gap"]),
                ),
            )
            for each in self["worst_segments"][:_CLASSES_SHOWN]
        ]:
            header = (
                "column",
                "value",
                "rows",
                "predicted",
                "observed",
                "gap, 95% for all at once",
            )
            yield Table(header, segments, "Worst-calibrated segments")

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
            for each in sorted(seen, key=lambda each: each.recall or 0)[:_CLASSES_SHOWN]
        ]
        yield Table(("", "trained on", "rows", "recall", "precision"), weakest, "Weakest classes")

        if confused := [
            (pair.true, pair.predicted, pair.rows, percent(pair.share))
            for pair in self.most_confused[:_PAIRS_SHOWN]
        ]:
            yield Table(("true", "predicted", "rows", "of the class"), confused, "Most confused")

    def _promises(self) -> Iterator[tuple[str, str]]:
        if sets := self["sets"]:
            covered = _share(sets["coverage_interval"])
            yield (
                f"{sets['target']:.0%} sets",
                f"cover {covered}, mean size {sets['mean_size']:.2f}",
            )
        if abstention := self["abstention"]:
            rest = _share(abstention["accuracy"]) or "nothing is answered"
            yield "abstains on", f"{abstention['flagged']:.1%}; accuracy on the rest {rest}"
        if outside := self["out_of_scope"]:
            yield (
                "out of scope",
                f"{outside['rows']:,} rows; abstains on {_share(outside['abstained'])}",
            )


class Comparison(Record, _Comparison):
    """Two versions on the same labelled rows. Only a server names and numbers them."""

    dataset: str
    version: int
    baseline: int
    in_sample: bool
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        header: Sequence[str] = ("before", "after")
        if "version" in self:
            header = version_name(self.baseline), version_name(self.version)
        title = _title(self, f"{self.rows:,} rows, {self.fixed:,} fixed, {self.broken:,} broken")
        notes = self.notes()
        yield before_and_after(self["before"], self["after"], self["change"], header, title, notes)
        if groups := [
            (name, old["classes"], percent(old["accuracy"]), percent(new["accuracy"]))
            for name, old in self["groups_before"].items()
            if (new := self["groups_after"][name])
        ]:
            yield Table(("", "classes", *header), groups, "Accuracy by training count")


class Angles(Record, _Angles):
    """The angles of the decision boundaries between pairs of classes, by method."""

    def tables(self) -> Iterator[Table]:
        fields = ("count_ratio", "ala", "mla", "one_vs_one")
        rows = [
            (pair.common, pair.rare, *(figure(getattr(pair, name), ",.1f") for name in fields))
            for pair in self.pairs[:: -(-len(self.pairs) // _CLASSES_SHOWN) or 1]
        ]
        gaps = f"MLA {self.mla_gap:.1f}°, ALA {figure(self.ala_gap, '.1f') or '–'}°"
        header = ("common", "rare", "count ratio", "ALA", "MLA", "1vs1")
        yield Table(header, rows, "Boundary angles, in degrees", [f"Mean gap to 1vs1: {gaps}."])


_DRIFT = {"none": "none found", "class_mix": "label shift", "other": "more than label shift"}


class Estimate(Record, _Estimate):
    """Accuracy, label shift and drift on rows that have no labels."""

    def tables(self) -> Iterator[Table]:
        reference = self.get("reference", "the reference")
        rows = [(f"estimated {name}", value) for name, value in _estimates(self, "cost_interval")]
        rows.append((f"accuracy on {reference}", percent(self.reference_accuracy)))
        rows.append(("drift", _drift(self["drift"])))
        subject = f"{self.rows:,} rows without their labels, with {self.level:.0%} intervals"
        yield Table(rows=rows, title=_title(self, subject), notes=self.notes())
        if moved := self["moved_classes"][:_CLASSES_SHOWN]:
            shares = [(each["name"], percent(each["reference"]), _share(each)) for each in moved]
            yield Table(("", "in the reference", "now"), shares, "Classes that surely moved")
        if self["accuracy"]:
            methods = [(label(name), percent(value)) for name, value in self["by_method"].items()]
            yield Table(("published method", "estimate"), methods)


class LabelRequest(Record):
    """The `rows` that are worth labelling: their numbers in a dataset, or their ids in traffic."""

    id: str
    version: int
    dataset: str | None
    rows: list[Any]
    metrics: Record | None
    warnings: list[str]


class LabelledMetrics(Record, _LabelledMetrics):
    """Unbiased metrics of all the rows, from the labels of those that were requested."""

    def tables(self) -> Iterator[Table]:
        title = f"From {self.labelled_rows:,} labels, with {self.level:.0%} intervals"
        yield Table(rows=list(_estimates(self, "cost")), title=title, notes=self.notes())


def _estimates(record: Mapping[str, Any], cost: str) -> Iterator[tuple[str, str | None]]:
    """Accuracy, the target class's precision and recall, and the field `cost`, where given."""
    yield "accuracy", _share(record["accuracy"]) or f"withheld: {record.get('withheld')}"
    for name in ("precision", "recall"):
        if record[name]:
            target = record["target_class"]  # A multi-label model has none.
            yield f"micro {name}" if target is None else f"{name} of {target}", _share(record[name])
    if interval := record[cost]:
        yield "mean cost", f"{interval['estimate']:.3f} ({span('cost', interval)})"


class Line(Record):
    """Accuracy under shift, estimated from the line through several models."""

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
        yield Table(rows=[("best first", self.ranking)], notes=self.notes())


class Timeline(Record):
    """A model's live traffic, in windows of time."""

    enabled: bool
    window_seconds: int
    classes: list[str]
    windows: Records[Record]
    realised: Records[Record]
    stored_bytes: int
    warnings: list[str]

    def tables(self) -> Iterator[Table]:
        rows = [
            (
                *(when(each.start), each.version, each.rows),
                *(_estimate(each.accuracy), _estimate(each.realised_accuracy), _drift(each.drift)),
                [label(state) for state in each.states] or "",
            )
            for each in self.windows
        ]
        notes = self.notes() or ["No predictions have been recorded yet."] * (not rows)
        header = ("from", "version", "rows", "estimated", "realised", "drift", "")
        yield Table(header, rows, "", notes)
        for each in self["realised"]:
            title = f"From {each['labelled_rows']:,} late labels, {version_name(each['version'])}"
            yield Table(rows=list(_estimates(each, "cost")), title=title)


def _estimate(interval: Mapping[str, float] | None) -> str | None:
    return None if interval is None else percent(interval["estimate"])


def _drift(drift: Mapping[str, Any] | None) -> str | None:
    return None if drift is None else _DRIFT[drift["kind"]]


class ModelSummary(Record):
    """A model in a list of them."""

    name: str
    task: str
    class_count: int
    live_version: int
    resources: list[str]
    dataset_count: int
    version_count: int

    def row(self) -> dict[str, object]:
        return {
            "model": self.name,
            "task": self.task,
            "classes": self.class_count,
            "datasets": self.dataset_count,
            "versions": self.version_count,
            "live": version_name(self.live_version),
            "has": self.resources or None,
        }


class ModelInfo(ModelSummary):
    """A model, with its classes in column order."""

    classes: list[str]
    counts: list[int] | None

    def tables(self) -> Iterator[Table]:
        yield Table(rows=list({**self.row(), "classes": self.classes}.items()))


class Dataset(Record):
    """A stored dataset."""

    name: str
    rows: int
    labelled_rows: int
    classes_seen: int
    kind: str
    features: int | None
    row_columns: list[str]
    out_of_scope_rows: int
    bytes: int
    warnings: list[str]

    _listed = ("name", "kind", "rows", "labelled_rows", "features", "created_at")

    def tables(self) -> Iterator[Table]:
        features = f" with {self.features:,} features" if self.features else ""
        holds = f"{self.features:,} features" if self.kind == "features" else self.kind + features
        labels = f"{self.labelled_rows:,} labelled" if self.labelled_rows else "unlabelled"
        labels += f", {self.out_of_scope_rows:,} out of scope" * bool(self.out_of_scope_rows)
        title = f"{self.name}: {self.rows:,} rows of {holds}, {labels}."
        columns = [f"Row columns: {text(self.row_columns)}."] * bool(self.row_columns)
        yield Table(title=title, notes=columns + self.notes())


class Reading(Record, _Reading):
    """What some files are taken to be, from a dry run. Nothing was stored."""

    def tables(self) -> Iterator[Table]:
        title = f"{text(list(self['parts'].values())) or 'This'} would be read as {self.kind}"
        if self.kind == "dataset" and not self["error"]:
            title += f": {self.rows:,} rows of {self.input}, {self.labelled_rows:,} labelled"
        notes = [f"Classes, in order: {text(self.classes)}."] * bool(self.classes)
        if error := self["error"]:
            notes.append(f"It would be refused. {error['cause']} {error['remedy']}")
        roles = [(each["name"], each["role"] or "not read") for each in self["columns"]]
        yield _first_rows(self, ("column", "read as"), roles, f"{title}.")
        yield Table(self.header, self.preview, "The first rows" * bool(self.preview), notes)


class Readings(Records[Reading]):
    """Several readings, each shown in full."""

    def tables(self) -> Iterator[Table]:
        return (table for reading in self for table in reading.tables())


class Live(Record):
    """Which version answers predictions, and which one did before."""

    version: int
    previous: int | None

    def tables(self) -> Iterator[Table]:
        before = "" if self.previous is None else f" Before it: {version_name(self.previous)}."
        yield Table(title=f"Live: {version_name(self.version)}.{before}")


class AuditEntry(Record):
    """A change, and who made it."""

    at: str
    actor: str
    action: str
    model: str | None
    detail: Record

    _listed = ("at", "actor", "action", "model", "detail")


class Method(Record):
    """A method that a fit can name."""

    name: str
    summary: str
    objective: str
    needs: list[str]
    params: Record

    _listed = ("name", "summary", "needs")


_ROWS_SHOWN = 20
_COLUMNS_SHOWN = 10


class Counts(Record):
    """How many training examples each class had."""

    classes: list[str]
    counts: list[int]

    def tables(self) -> Iterator[Table]:
        yield _first_rows(
            self, ("class", "count"), list(zip(self.classes, self.counts, strict=True))
        )


class Hierarchy(Record):
    """A `tree` has `edges`; a latent hierarchy has `clusters`."""

    kind: str
    by: str
    classes: list[str]
    depth: int

    def tables(self) -> Iterator[Table]:
        groups: dict[Any, list[str]] = defaultdict(list)
        for edge in self.get("edges", ()):
            groups[edge["parent"]].append(edge["child"])
        for level, clusters in enumerate(self.get("clusters", ())):
            for name, cluster in zip(self.classes, clusters, strict=True):
                groups[f"level {level}, cluster {cluster}"].append(name)
        title = f"A hierarchy of depth {self.depth}, with distance by {self.by}"
        yield _first_rows(self, ("group", "holds"), list(groups.items()), title)


class Costs(Record):
    """A `matrix`, or sparse `entries` with a `default`."""

    kind: str
    classes: list[str]
    actions: list[str]

    def tables(self) -> Iterator[Table]:
        if "matrix" not in self:
            entries = [tuple(entry.values()) for entry in self["entries"]]
            title = f"Mistakes cost {self.default:g} unless listed"
            yield _first_rows(self, ("true", "predicted", "cost"), entries, title)
            return
        decisions = self.classes + self.actions
        titles = {"matrix": "The cost of each prediction", "per_amount": "Plus, times the amount"}
        for field, title in titles.items():
            if matrix := self.get(field):
                named = zip(self.classes, matrix, strict=True)
                rows = [(name, *row[:_COLUMNS_SHOWN]) for name, row in named]
                if len(decisions) > _COLUMNS_SHOWN:
                    title += f": the first {_COLUMNS_SHOWN} of {len(decisions):,} columns"
                yield _first_rows(self, ("true", *decisions[:_COLUMNS_SHOWN]), rows, title)


class Head(Record):
    """`get` also gives `weight` and `bias`."""

    classes: int
    features: int

    def tables(self) -> Iterator[Table]:
        yield Table(title=f"A head from {self.features:,} features to {self.classes:,} classes.")


def _first_rows(
    record: Record, header: Sequence[str], rows: Sequence[Sequence[Any]], title: str = ""
) -> Table:
    more = [f"… and {len(rows) - _ROWS_SHOWN:,} more rows."] * (len(rows) > _ROWS_SHOWN)
    return Table(header, rows[:_ROWS_SHOWN], title, more + record.notes())
