"""Sampled rows, read back as a classifier's outputs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from calibrant.core.outputs import Outputs


def as_outputs(rows: Sequence[tuple[str, bytes]], classes: int) -> tuple[Outputs, list[int]]:
    """Rows' kinds and payloads as one set of arrays, and which of the rows are in it.

    Callers may send different arrays, so the commonest kind is taken. Features that came beside
    it are kept only if every row has as many.
    """

    def layout(kind: str, payload: bytes) -> tuple[str, int]:
        return kind, len(payload) // 4 if kind == "features" else classes

    kind, width = Counter(layout(*row) for row in rows).most_common(1)[0][0]
    kept = [number for number, row in enumerate(rows) if layout(*row) == (kind, width)]
    payloads = [rows[number][1] for number in kept]
    if len(set(map(len, payloads))) > 1:
        payloads = [payload[: 4 * width] for payload in payloads]
    table = np.frombuffer(b"".join(payloads), "<f4").reshape(len(kept), -1)
    beside = {"features": table[:, width:]} if table.shape[1] > width else {}
    return Outputs.of({kind: table[:, :width], **beside}), kept
