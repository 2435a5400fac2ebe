"""Models, datasets, methods and the audit trail."""

from collections.abc import Iterator

from calibrant.client.records import Record
from calibrant.client.results.figures import version_name
from calibrant.client.tables import Table


class ModelSummary(Record):
    name: str
    class_count: int
    live_version: int
    resources: list[str]
    dataset_count: int
    version_count: int

    def row(self) -> dict[str, object]:
        return {
            "model": self.name,
            "classes": self.class_count,
            "datasets": self.dataset_count,
            "versions": self.version_count,
            "live": version_name(self.live_version),
            "has": self.resources or None,
        }


class ModelInfo(ModelSummary):
    classes: list[str]
    counts: list[int] | None

    def tables(self) -> Iterator[Table]:
        yield Table(rows=list({**self.row(), "classes": self.classes}.items()))


class Dataset(Record):
    name: str
    rows: int
    labelled_rows: int
    classes_seen: int
    kind: str
    features: int | None
    bytes: int
    warnings: list[str]

    columns = ("name", "kind", "rows", "labelled_rows", "features", "created_at")

    def tables(self) -> Iterator[Table]:
        features = f" with {self.features:,} features" if self.features else ""
        holds = f"{self.features:,} features" if self.kind == "features" else self.kind + features
        labels = f"{self.labelled_rows:,} labelled" if self.labelled_rows else "unlabelled"
        title = f"{self.name}: {self.rows:,} rows of {holds}, {labels}."
        yield Table(title=title, notes=self.cautions())


class Live(Record):
    version: int
    previous: int | None

    def tables(self) -> Iterator[Table]:
        before = "" if self.previous is None else f" Before it: {version_name(self.previous)}."
        yield Table(title=f"Live: {version_name(self.version)}.{before}")


class AuditEntry(Record):
    at: str
    actor: str
    action: str
    model: str | None
    detail: Record

    columns = ("at", "actor", "action", "model", "detail")


class Method(Record):
    name: str
    summary: str
    objective: str
    needs: list[str]
    params: Record

    columns = ("name", "summary", "needs")
