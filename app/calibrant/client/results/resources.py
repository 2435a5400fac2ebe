"""Counts, hierarchies, costs and heads. Tables show their beginnings; the fields hold it all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from calibrant.client.records import Record
from calibrant.client.tables import Table

_ROWS_SHOWN = 20
_COLUMNS_SHOWN = 10


class Counts(Record):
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
        rows = [
            (name, *row[:_COLUMNS_SHOWN])
            for name, row in zip(self.classes, self.matrix, strict=True)
        ]
        title = "The cost of each prediction"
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
    return Table(header, rows[:_ROWS_SHOWN], title, more + record.cautions())
