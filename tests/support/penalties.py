"""Seeded hierarchies and costs, and naive references for them."""

import numpy as np

from calibrant.core.adjuster.costs import DenseCosts, SparseCosts
from calibrant.core.adjuster.hierarchy import build_latent, build_tree


def names(classes):
    return tuple(f"class-{number}" for number in range(classes))


def random_edges(rng, classes):
    """A forest of uneven depth, with unused leaves and with classes at inner nodes."""
    nodes = rng.permutation([*names(classes), *(f"group-{n}" for n in range(classes))]).tolist()
    return [
        (nodes[rng.integers(max(0, n - 8), n)] if n > 1 else None, node)
        for n, node in enumerate(nodes)
    ]


def random_tree(rng, classes, by="information"):
    return build_tree(random_edges(rng, classes), names(classes), by)[0]


def random_latent(rng, classes, by="depth"):
    clusters = np.array([rng.integers(2**level, size=classes) for level in (1, 2, 3)])
    return build_latent(clusters, names(classes), by)


def random_dense(rng, classes):
    matrix = 1 + rng.pareto(1.2, (classes, classes + 1))
    np.fill_diagonal(matrix, 0.1 * rng.random(classes))
    matrix[:, -1] = 0.6
    return DenseCosts(("review",), matrix)


def random_sparse(rng, classes):
    places = rng.choice(classes * (classes + 1), 2 * classes, replace=False)
    defaults = np.append(1 + rng.random(classes), 0.6)
    values = 5 * rng.random(len(places))
    return SparseCosts.of(defaults, *np.divmod(places, classes + 1), values, ("review",))


def table(penalty, classes):
    decisions = np.arange(classes + len(penalty.actions))
    return penalty.between(np.arange(classes)[:, None], decisions)
