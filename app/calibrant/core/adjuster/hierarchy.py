"""Class hierarchies: the LCA distance (Shi et al., arXiv 2407.16067), and how one is built."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.base import Penalty, lazy, stored
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.arrays import Array, Sparse, Vector, beside, like, namespace, pick, transposed
from calibrant.errors import InputError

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


Edge = tuple[str | None, str]
"""A parent and its child. A parent of None only says that the child exists."""


def build_tree(
    edges: Iterable[Edge], classes: Sequence[str], by: Distance = "information"
) -> tuple[Tree, list[str]]:
    """The tree, and a warning for each way in which it differs from the edges.

    A node with several parents keeps the deepest, and of those the first listed. Nodes with no
    class at or below them are dropped. Several roots get one above them. A class with classes
    below it is both a group and a member of that group, so that no mistake has distance 0.

    Args:
        edges: Pairs of a parent and its child, which may form any acyclic graph.
        classes: The model's classes, in column order. Each must be a node.
        by: Whether distances count information or depth.

    Example:
        tree, warnings = build_tree([("dog", "beagle"), ("dog", "pug")], ["beagle", "pug"])
    """
    candidates: dict[str, list[str]] = {}
    for parent, child in dict.fromkeys(edges):
        candidates.setdefault(child, [])
        if parent is not None:
            candidates[child].append(parent)
            candidates.setdefault(parent, [])
    _require(classes, candidates)
    parents, depths = _choose_parents(candidates)

    above: dict[str, None] = {}
    for name in classes:
        while name in parents and (name := parents[name]) not in above:
            above[name] = None
    groups = sorted(above, key=depths.__getitem__)
    kept = dict.fromkeys([*groups, *classes])
    depth = max(depths[name] for name in classes)
    limits.within(depth, limits.HIERARCHY_DEPTH, "levels", "the hierarchy", "Merge some of them.")
    if not groups and not set(classes).isdisjoint(parents.values()):
        raise InputError(
            code="hierarchy_upside_down",
            cause="In this hierarchy the classes are parents, and none of them is a child.",
            remedy="Put the broader node of each edge under `parent`.",
        )

    added = [ROOT] if sum(name not in parents for name in kept) > 1 else []
    place = {name: len(added) + number for number, name in enumerate(groups)}
    links = [0] * len(added) + [place[parents[name]] if name in parents else 0 for name in groups]
    links += [
        place[name] if name in place else place[parents[name]] if name in parents else 0
        for name in classes
    ]
    tree = Tree((*added, *groups, *classes), by, np.array(links, np.int64))

    notes = {
        "Nodes with several parents keep the deepest": [n for n in kept if len(candidates[n]) > 1],
        "Nodes with no class at or below them are left out": [n for n in depths if n not in kept],
        "Classes with other classes below them count as one more member of their own group": [
            name for name in classes if name in place
        ],
    }
    warnings = [f"{note}: {some(names)}." for note, names in notes.items() if names]
    if len(classes) > 2 and len(set(links[-len(classes) :])) == 1:
        warnings.append("All the classes have one parent, so no mistake is milder than another.")
    return tree, warnings


def build_latent(clusters: Vector, classes: Sequence[str], by: Distance = "depth") -> Latent:
    """From each class's cluster [levels, K], coarsest first, without the root and the classes."""
    names, levels = [ROOT], [np.zeros(len(classes), np.int64)]
    for level in clusters:
        _, first, members, sizes = np.unique(level, True, True, True)
        levels.append(len(names) + members)
        names += [
            classes[one] if size == 1 else f"{classes[one]} and {size - 1} more"
            for one, size in zip(first, sizes, strict=True)
        ]
    levels.append(len(names) + np.arange(len(classes)))
    return Latent((*names, *classes), by, np.stack(levels))


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def _require(classes: Sequence[str], nodes: dict[str, list[str]]) -> None:
    if missing := [name for name in classes if name not in nodes]:
        raise InputError(
            code="missing_class",
            cause=f"The hierarchy lacks {len(missing):,} of the model's {len(classes):,} classes: "
            f"{some(missing)}.",
            remedy="Give every class a place, spelled as it was registered.",
        )


def _choose_parents(candidates: dict[str, list[str]]) -> tuple[dict[str, str], dict[str, int]]:
    """The one parent of each node that has any, and every node's depth."""
    try:
        downwards = list(TopologicalSorter(candidates).static_order())
    except CycleError as error:
        cycle = error.args[1]
        shown = " > ".join(map(repr, cycle[:12])) + (" > ..." if len(cycle) > 12 else "")
        raise InputError(
            code="hierarchy_cycle",
            cause=f"The hierarchy has a cycle: {shown}.",
            remedy="Remove one of these edges, or rename a group that shares a name with a member.",
        ) from None
    parents: dict[str, str] = {}
    depths: dict[str, int] = {}
    for name in downwards:
        if candidates[name]:
            parents[name] = max(candidates[name], key=depths.__getitem__)
        depths[name] = depths[parents[name]] + 1 if name in parents else 0
    return parents, depths


Document = Mapping[str, Any]


def hierarchy_document(hierarchy: Hierarchy) -> Document:
    """The hierarchy as JSON, which `hierarchy_from` reads back."""
    about = {"by": hierarchy.by, "classes": hierarchy.classes, "depth": len(hierarchy.levels) - 1}
    if not isinstance(hierarchy, Tree):
        levels = hierarchy.levels[1:-1]
        clusters = levels - levels.min(axis=1, keepdims=True)
        return {"kind": "clusters", **about, "clusters": clusters.tolist()}
    edges = [
        {"parent": hierarchy.names[parent], "child": child}
        for parent, child in zip(hierarchy.parents.tolist(), hierarchy.names, strict=True)
        if hierarchy.names[parent] != child
    ]
    return {"kind": "tree", **about, "edges": edges}


def hierarchy_from(document: Document) -> Hierarchy:
    """The hierarchy in a `hierarchy_document`, such as the service's `GET .../hierarchy` gives."""
    classes, by = document["classes"], document["by"]
    if document["kind"] == "clusters":
        return build_latent(np.array(document["clusters"]), classes, by)
    edges = ((edge["parent"], edge["child"]) for edge in document["edges"])
    return build_tree(edges, classes, by)[0]
