"""The principal directions of logits or features, through which classes' scores are mixed."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Array, Vector, like

_SPARE_DIRECTIONS = 8


def affordable_rank(classes: int) -> int:
    """As many directions as keep a mixing near 32,000 weights."""
    return min(max((1 << 15) // classes, 8), 256)


@dataclass(frozen=True, slots=True)
class Directions:
    """`(rows - centre) @ basis` has uncorrelated columns, largest first, and a mean square of 1."""

    centre: Vector
    basis: Vector

    @classmethod
    def of(cls, rows: Vector, rank: int) -> "Directions":
        """At most `rank` of them."""
        centre = rows.mean(axis=0)
        rows = rows - centre
        span = _leading_span(rows, min(rank + _SPARE_DIRECTIONS, *rows.shape))
        projected = (rows @ span).astype(np.float64)
        variances, turn = np.linalg.eigh(projected.T @ projected / len(rows))
        kept = np.flatnonzero(variances > 1e-8 * variances[-1])[::-1][:rank]
        # Halfway to whitening: small directions may matter, but less often than large ones.
        deviations = np.sqrt(variances[kept])
        return cls(centre, span @ turn[:, kept] / np.sqrt(deviations * deviations.sum()))

    def project(self, rows: Array) -> Array:
        return rows @ like(self.basis, rows) - like(self.centre @ self.basis, rows)


def _leading_span(rows: Vector, width: int) -> Vector:
    """Orthonormal columns, by subspace iteration (Halko, Martinsson and Tropp, 2011)."""
    if width == rows.shape[1]:
        return np.eye(width, dtype=np.float32)
    span = np.random.default_rng(0).standard_normal((rows.shape[1], width), np.float32)
    for _ in range(2):
        span = np.linalg.qr(rows.T @ (rows @ span))[0]
    return span
