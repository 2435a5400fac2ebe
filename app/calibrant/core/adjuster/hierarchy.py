"""How closely classes are related: the LCA distance of Shi et al. (2024), arXiv 2407.16067."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, Self, TypeAlias

import numpy as np

from calibrant.core.adjuster.base import Penalty, lazy, stored
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.arrays import Array, Sparse, Vector, beside, like, namespace, pick, transposed

Distance: TypeAlias = Literal["information", "depth"]

ROOT = "(any class)"
"""The name of a root that the user did not supply."""

MOST_TABLED_CLASSES = 2048
"""Up to here a K x K table of distances, 16 MB, may be kept. Levels that do not nest need one."""


@dataclass(frozen=True)
class Hierarchy(Penalty):
    """Groups of classes at several levels. Nodes are the groups, root first, then the classes.

    Deciding `j` for a true `k` loses f(k) - f(the deepest node that holds both), where f is a
    node's information, -log2 of its share of the classes, or its depth.
    """

    objective = "lca"
    actions = ()

    names: tuple[str, ...]
    """One for each node."""
    by: Distance

    @property
    @abstractmethod
    def levels(self) -> Vector:
        """[L, K]: the node that holds each class at each depth, from the root to the classes."""

    @property
    @abstractmethod
    def farthest(self) -> float:
        """The greatest distance between two classes."""

    @abstractmethod
    def masses(self, probabilities: Array) -> Array:
        """[nodes, N]: the probability of each node."""

    @abstractmethod
    def expected_from(self, true: Array, probabilities: Array) -> Array:
        """[N]: the distance from the true class, averaged over each row's probabilities."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.names[self.groups :]

    @property
    def groups(self) -> int:
        """The number of nodes that are not classes."""
        return len(self.names) - int(self.levels.shape[1])

    @lazy
    def depths(self) -> Vector:
        depths = np.zeros(len(self.names), np.intp)
        for depth in reversed(range(len(self.levels))):
            depths[self.levels[depth]] = depth
        return depths

    @lazy
    def sizes(self) -> Vector:
        """The number of classes under each node."""
        sizes = np.bincount(self.levels.ravel(), minlength=len(self.names))
        sizes[self.groups :] = 1
        return sizes

    @lazy
    def specificity(self) -> Vector:
        """f of each node; 0 at the root."""
        return (
            np.log2(self.sizes[0] / self.sizes) if self.by == "information" else self.depths * 1.0
        )

    def measured(self, by: Distance | None) -> Self:
        """The same hierarchy under another distance."""
        return self if by in (None, self.by) else replace(self, by=by)

    def lineage(self, classes: Array, probabilities: Array) -> tuple[Array, Array]:
        """[L, N] twice: the nodes from the root to one class a row, and their probabilities."""
        nodes = beside(self.levels, probabilities)[:, classes]
        return nodes, pick(self.masses(probabilities).T, nodes)

    def meet(self, true: Vector, decided: Vector) -> Vector:
        """The deepest node that holds both. An action that is no class is met only at the root."""
        is_class = decided < self.levels.shape[1]
        decided = decided * is_class
        nodes = np.zeros(np.broadcast_shapes(np.shape(true), np.shape(decided)), np.intp)
        for level in self.levels[1:]:
            np.copyto(nodes, level[true], where=level[true] == level[decided])
        return np.where(is_class, nodes, 0)

    def between(self, true: Vector, decided: Vector) -> Vector:
        own = self.specificity[self.groups :][true]
        return np.subtract(own, self.specificity[self.meet(true, decided)])


@stored("tree")
@dataclass(frozen=True)
class Tree(Hierarchy):
    """A parent array with the groups in order of depth. Its work is linear in the nodes."""

    parents: Vector
    """The parent of each node; the root is its own."""

    @lazy
    def levels(self) -> Vector:
        """A class that lies above the deepest level stands for itself on the levels below it."""
        classes = np.arange(self.parents.max() + 1, len(self.parents))
        climb = [classes]
        while climb[-1].any():
            climb.append(self.parents[climb[-1]])
        paths = np.stack(climb)
        steps_up = np.count_nonzero(paths, axis=0) - np.arange(len(paths))[:, None]
        return np.take_along_axis(paths, np.maximum(steps_up, 0), axis=0)

    @property
    def farthest(self) -> float:
        return float(self.specificity.max() - self.specificity[self.sizes == self.sizes[0]].max())

    @lazy
    def _tiers(self) -> list[slice]:
        """The groups at each depth below the root."""
        ends = np.cumsum(np.bincount(self.depths[: self.groups])).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @lazy
    def _children(self) -> list[Sparse]:
        """Sums over children, deepest first."""
        tiers = (np.flatnonzero(self.depths == depth) for depth in range(self.depths.max(), 0, -1))
        return [Sparse.of(self.parents[nodes], nodes) for nodes in tiers]

    @lazy
    def _gains(self) -> Vector:
        """What each node adds to its parent's specificity, as a column."""
        return (self.specificity - self.specificity[self.parents]).astype(np.float32)[:, None]

    def masses(self, probabilities: Array) -> Array:
        masses = transposed(probabilities, after=self.groups)
        for children in self._children:
            children.multiply(masses, into=masses)
        return masses

    def expected(self, probabilities: Array) -> Array:
        # E f(true) - E f(meeting node); the latter is the sum of gain x mass down to the decision.
        sums = self.masses(probabilities)
        sums *= like(-self._gains, sums)
        sums[0] = probabilities @ like(self.specificity[self.groups :], sums)
        parents = beside(self.parents, sums)
        for tier in (*self._tiers, slice(self.groups, None)):
            sums[tier] += sums[parents[tier]]
        return sums[self.groups :].T

    @lazy
    def _sure_above(self) -> Vector:
        """One half, and more for a class that is less specific than others."""
        own, gains = self.specificity[self.groups :], self._gains[self.groups :, 0]
        deeper = own.max() - own
        return np.where(gains > 0, (gains + deeper) / np.maximum(2 * gains + deeper, 1e-9), 1.0)

    def settles(self, likeliest: Array, probabilities: Array) -> Array:
        return pick(probabilities, likeliest) > like(self._sure_above, probabilities)[likeliest]

    @lazy
    def _table(self) -> Vector:
        certain = np.eye(len(self.classes), dtype=np.float32)
        return np.ascontiguousarray(self.expected(certain) * (1 - certain))

    def expected_from(self, true: Array, probabilities: Array) -> Array:
        xp = namespace(probabilities)
        if probabilities.shape[1] <= MOST_TABLED_CLASSES:  # Several times faster than the fold.
            return xp.einsum("nk,nk->n", probabilities, like(self._table, probabilities)[true])
        nodes, masses = self.lineage(true, probabilities)
        specificity = like(self.specificity, masses)[nodes]
        return xp.sum(xp.diff(specificity, axis=0) * xp.abs(1 - masses[1:]), axis=0)


@stored("latent")
@dataclass(frozen=True)
class Latent(Hierarchy):
    """Clusterings that need not nest, so distances are looked up in a K x K table."""

    clusters: Vector
    """The `levels`."""

    @property
    def levels(self) -> Vector:
        return self.clusters

    @property
    def farthest(self) -> float:
        return float(self._table.matrix.max())

    @lazy
    def _table(self) -> DenseCosts:
        classes = np.arange(self.levels.shape[1])
        return DenseCosts((), self.between(classes[:, None], classes).astype(np.float32))

    @lazy
    def _members(self) -> Sparse:
        above = self.levels[:-1]
        return Sparse.of(above.ravel(), np.tile(self.levels[-1], len(above)))

    def masses(self, probabilities: Array) -> Array:
        masses = transposed(probabilities, after=self.groups)
        self._members.multiply(masses, into=masses)
        return masses

    def expected(self, probabilities: Array) -> Array:
        return self._table.expected(probabilities)

    def settles(self, likeliest: Array, probabilities: Array) -> Array:
        return self._table.settles(likeliest, probabilities)

    def expected_from(self, true: Array, probabilities: Array) -> Array:
        distances = like(self._table.matrix, probabilities)[true]
        return namespace(probabilities).einsum("nk,nk->n", probabilities, distances)
