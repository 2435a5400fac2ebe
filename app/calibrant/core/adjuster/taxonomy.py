"""Hierarchies over a model's classes, from edges that form any acyclic graph or from clusters."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.hierarchy import ROOT, Distance, Hierarchy, Latent, Tree
from calibrant.core.arrays import Vector
from calibrant.errors import InputError

Edge = tuple[str | None, str]
"""A parent and its child. A parent of None only says that the child exists."""


def build_tree(
    edges: Iterable[Edge], classes: Sequence[str], by: Distance = "information"
) -> tuple[Tree, list[str]]:
    """The tree, and a warning for each way in which it differs from the edges.

    A node with several parents keeps the deepest, and of those the first listed. Nodes with no
    class at or below them are dropped. Several roots get one above them. A class with classes
    below it is both a group and a member of that group, so that no mistake has distance 0.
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
    classes, by = document["classes"], document["by"]
    if document["kind"] == "clusters":
        return build_latent(np.array(document["clusters"]), classes, by)
    edges = ((edge["parent"], edge["child"]) for edge in document["edges"])
    return build_tree(edges, classes, by)[0]
