"""One size of model, as files to send, and the times that are taken with it."""

import csv
import json
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.support.data import long_tailed
from benchmarks.support.service import costs, edges
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from tests.support.server import Server

FEATURES = 64
BATCH = 256
TOKENS = 10
COLUMNS = {"amounts": "amount", "groups": "card", "segments": "country"}
"""The row columns of payments.parquet."""
AMOUNT_COSTS = {"matrix": [[0, 5], [0, 5]], "per_amount": [[0, 0], [1, 0]]}
TARGET = {"class": "fraud", "recall": 0.8}
LINE = [
    {
        "name": f"m{n}",
        "id_accuracy": 0.6 + n / 50,
        "id_lca": 6 - n % 5 / 9,
        "ood_accuracy": 0.3 + n / 40,
    }
    for n in range(12)
]


@dataclass
class Scene:
    server: Server
    folder: Path
    spec: ModelSpec
    data: LabelledData
    times: dict = field(default_factory=dict)
    """Seconds by surface and name; None for what failed."""

    @classmethod
    def of(cls, server, folder, rows, classes):
        spec, data = long_tailed(rows, classes, features=FEATURES)
        shifted = long_tailed(rows, classes, seed=1, sharpness=1.2)[1]
        np.savez(folder / "val.npz", labels=data.labels, **data.outputs.arrays)
        np.savez(folder / "shifted.npz", logits=shifted.outputs.logits)
        weight = np.random.default_rng(0).standard_normal((classes, FEATURES), np.float32)
        np.savez(folder / "head.npz", weight=weight, bias=np.zeros(classes, np.float32))

        _write_other_kinds(folder, data)

        names, tree = spec.classes, edges(spec.classes)["edges"]
        matrix = zip(names, costs(names)["matrix"], strict=True)
        tables = {
            "classes": [("name", "count"), *zip(names, spec.counts, strict=True)],
            "hierarchy": [("parent", "child"), *(edge.values() for edge in tree)],
            "costs": [("true", *names), *((name, *row) for name, row in matrix)],
            "labels": [
                ("id", "label"),
                *((n, names[k]) for n, k in enumerate(data.labels[:BATCH])),
            ],
            "two": [("name",), ("ok",), ("fraud",)],
            "line": [LINE[0], *(model.values() for model in LINE)],
        }
        for name, table in tables.items():
            with (folder / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(table)
        return cls(server, folder, spec, data)

    @property
    def batch(self):
        """Some logits, with the ids and labels that late labelling needs."""
        labels = [self.spec.classes[label] for label in self.data.labels[:BATCH]]
        return self.data.outputs.logits[:BATCH], list(range(len(labels))), labels

    @property
    def listed(self):
        """A batch of rows that give only their top five labels."""
        names, rows = self.spec.classes, self.batch[0]
        return [{names[at]: float(row[at]) for at in row.argsort()[-5:]} for row in rows]

    def time(self, surface, name, work):
        """Run `work` once. A failure is noted, so that the rest are still timed."""
        start = time.perf_counter()
        try:
            result = work()
        except Exception as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            self.times[surface, name] = None
            return None
        self.times[surface, name] = time.perf_counter() - start
        return result


def _write_other_kinds(folder, data):
    """As many rows again: of a binary model with row columns, of tokens, and of tags."""
    logits, rng = data.outputs.logits, np.random.default_rng(0)
    rows, classes = logits.shape
    country, log_odds = rng.integers(20, size=rows), 2 * rng.normal(size=rows) - 2
    payments = {
        "probability": 1 / (1 + np.exp(-log_odds - 1 - country / 20)),
        "label": (rng.logistic(size=rows) < log_odds).astype(int),
        "weights": rng.integers(1, 4, rows),
        "amount": rng.lognormal(4, 1, rows),
        "card": np.arange(rows) // 3,
        "country": np.char.add("c", country.astype(str)),
    }
    pyarrow.parquet.write_table(pa.table(payments), folder / "payments.parquet")
    (folder / "amount-costs.json").write_text(json.dumps(AMOUNT_COSTS))
    whole = rows // TOKENS * TOKENS
    tokens = logits[:whole].reshape(-1, TOKENS, classes)
    np.savez(folder / "tokens.npz", logits=tokens, labels=data.labels[:whole].reshape(-1, TOKENS))
    tags = logits - logits.mean() - 3
    np.savez(folder / "tags.npz", logits=tags, labels=rng.logistic(size=tags.shape) < tags)
