"""What a model has one of: counts, costs, a hierarchy, a head, and its live traffic."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic

from calibrant.client.jobs import Job
from calibrant.client.transport import Transport
from calibrant.errors import InputError
from calibrant.formats.python_values import Data, plain, staged_arrays, staged_table
from calibrant.results import records
from calibrant.results.display import R, Record

_LABELS_A_REQUEST = 10_000


class Resource(Generic[R]):
    """A model's `counts`, `costs`, `hierarchy` or `head`.

    Example:
        >>> model.costs.put([[0, 1], [20, 0]])
        >>> model.costs.get().matrix
    """

    def __init__(self, transport: Transport, path: str, reply: type[R]) -> None:
        self._transport, self._path, self._reply = transport, path, reply

    def put(self, table: Data, **options: Any) -> R:
        """Store a file, a data frame or JSON. A head may be an `nn.Linear`, or a mapping of arrays.

        `options` are the route's query parameters, such as a hierarchy's `by`.
        """
        return self._reply(self._send(table, options))

    def check(self, table: Data, **options: Any) -> records.Reading:
        """A dry run of `put`: say how `table` would be read, and store nothing."""
        return records.Reading(self._send(table, {**options, "dry_run": True}))

    def get(self) -> R:
        """What is stored."""
        return self._reply(self._transport.json("GET", self._path))

    def delete(self) -> None:
        """Delete it. Versions that were fitted with it keep their own copy."""
        self._transport.send("DELETE", self._path)

    def _send(self, table: Data, query: Mapping[str, Any]) -> Any:
        name = self._path.rpartition("/")[2]
        with (
            staged_arrays({"file": table}) if name == "head" else staged_table(table, name) as parts
        ):
            return self._transport.upload("PUT", self._path, parts, query=query)


class Hierarchy(Resource[records.Hierarchy]):
    """A model's taxonomy of classes, given or built from a dataset."""

    def build(
        self,
        dataset: str,
        *,
        vectors: str | None = None,
        by: str | None = None,
        replace: bool = False,
    ) -> records.Hierarchy:
        """Cluster the classes of a labelled dataset, and store that latent hierarchy.

        Args:
            vectors: Whether to cluster the classes' mean "features" or "logits".
            by: The LCA distance: "information" or "depth".
            replace: Whether to discard a hierarchy that is stored already.

        Example:
            >>> model.hierarchy.build("val")
        """
        fields = {"dataset": dataset, "vectors": vectors, "by": by, "replace": replace}
        Job.start(self._transport, f"{self._path}/latent", fields).finish()
        return self.get()


class Traffic:
    """What `predict` has served.

    Example:
        >>> model.predict(z, ids=ids)
        >>> model.traffic.label(ids, true_labels)
        >>> print(model.traffic.get())
    """

    def __init__(self, transport: Transport, path: str) -> None:
        self._transport, self._path = transport, path

    def get(
        self,
        *,
        version: int | None = None,
        reference: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
    ) -> records.Timeline:
        """Estimated and realised accuracy, label shift and drift, for each window of time.

        Args:
            version: Only this version's windows.
            reference: The labelled dataset to compare with; by default the version's own.
            since, until, limit: Which windows, and the most of them.
        """
        query = {"version": version, "reference": reference, "limit": limit, **span(since, until)}
        return records.Timeline(self._transport.json("GET", self._path, query=query))

    def label(
        self,
        ids: Data,
        labels: Data,
        *,
        labels_are: str | None = None,
        out_of_scope: str | int | None = None,
    ) -> Record:
        """Give the true `labels` of rows that were sent with `ids`.

        `labels_are` says whether numbers are "names" or "indices", where they could be either.
        `out_of_scope` is the label of rows that belong to no class.
        """
        ids, labels = plain(ids), plain(labels)
        if len(ids) != len(labels):
            cause = f"There are {len(ids):,} ids but {len(labels):,} labels."
            raise InputError("length_mismatch", cause, "Give one label for each id.")
        path, query = (
            f"{self._path}/labels",
            {"labels_are": labels_are, "out_of_scope": out_of_scope},
        )
        totals: dict[str, Any] = {"received": 0, "matched": 0}
        for start in range(0, len(ids), _LABELS_A_REQUEST):
            rows = slice(start, start + _LABELS_A_REQUEST)
            fields = {"ids": ids[rows], "labels": labels[rows]}
            reply = self._transport.send_json("POST", path, fields, query=query, repeatable=True)
            for name, value in reply.items():  # Counts add up, and so do lists of warnings.
                totals[name] = totals[name] + value if name in totals else value
        return Record(totals)

    def save(
        self,
        name: str,
        *,
        version: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        labelled_only: bool = True,
    ) -> records.Dataset:
        """Keep the sampled rows as the dataset `name`, to refit on.

        Example:
            >>> model.fit(model.traffic.save("this-week").name, promote=True)
        """
        fields = {"name": name, "version": version, "labelled_only": labelled_only}
        fields |= span(since, until)
        return records.Dataset(self._transport.send_json("POST", f"{self._path}/datasets", fields))

    def delete(self) -> None:
        """Delete all of the model's traffic."""
        self._transport.send("DELETE", self._path)


def span(since: datetime | None, until: datetime | None) -> Mapping[str, str]:
    """A time without a zone is local, as everywhere in Python."""
    ends = {"since": since, "until": until}
    return {name: end.astimezone().isoformat() for name, end in ends.items() if end}
