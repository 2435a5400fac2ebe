"""Hierarchies and costs as the JSON that the service replies with, and back again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calibrant.core.parts.costs import Costs, DenseCosts, SparseCosts
from calibrant.core.parts.hierarchy import Hierarchy, Tree
from calibrant.core.taxonomy import build_latent, build_tree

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


def costs_document(costs: Costs, classes: Sequence[str]) -> Document:
    about = {"classes": classes, "actions": costs.actions}
    if isinstance(costs, DenseCosts):
        return {"kind": "matrix", **about, "matrix": costs.matrix.tolist()}
    assert isinstance(costs, SparseCosts)
    names = (*classes, *costs.actions)
    values, counts = np.unique(costs.defaults[: len(classes)], return_counts=True)
    default = float(values[counts.argmax()])
    pairs = zip(costs.true.tolist(), costs.decided.tolist(), costs.values.tolist(), strict=True)
    return {
        "kind": "sparse",
        **about,
        "default": default,
        "defaults": {
            name: cost
            for name, cost in zip(names, costs.defaults.tolist(), strict=True)
            if cost != default
        },
        "entries": [
            {"true": names[true], "predicted": names[decided], "cost": cost}
            for true, decided, cost in pairs
            if cost or true != decided
        ],
    }


def costs_from(document: Document) -> Costs:
    actions = tuple(document["actions"])
    if document["kind"] == "matrix":
        return DenseCosts(actions, np.array(document["matrix"], np.float64))
    place = {name: index for index, name in enumerate((*document["classes"], *actions))}
    entries = document["entries"]
    return SparseCosts.of(
        np.array([document["defaults"].get(name, document["default"]) for name in place], float),
        np.array([place[entry["true"]] for entry in entries], np.int64),
        np.array([place[entry["predicted"]] for entry in entries], np.int64),
        np.array([entry["cost"] for entry in entries], float),
        actions,
    )
