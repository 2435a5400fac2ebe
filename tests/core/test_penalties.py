"""Hierarchies and costs against naive transcriptions of their definitions."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import (
    AmountCosts,
    DenseCosts,
    SparseCosts,
    costs_document,
    costs_from,
)
from calibrant.core.adjuster.hierarchy import (
    Hierarchy,
    build_latent,
    build_tree,
    hierarchy_document,
    hierarchy_from,
)
from calibrant.core.arrays import softmax
from calibrant.core.outputs import Outputs, RowColumns
from calibrant.errors import InputError
from calibrant.formats.export import parts
from tests.support.penalties import (
    names,
    random_dense,
    random_edges,
    random_latent,
    random_sparse,
    random_tree,
    table,
)

HIERARCHIES = {
    "tree": random_tree,
    "tree by depth": partial(random_tree, by="depth"),
    "latent": random_latent,
    "latent by information": partial(random_latent, by="information"),
}
COSTS = {"dense": random_dense, "sparse": random_sparse}
PENALTIES = HIERARCHIES | COSTS


def cases(make):
    for seed, classes in enumerate([2, 3, 7, 20, 111]):
        rng = np.random.default_rng(seed)
        logits = rng.standard_normal((200, classes)) * rng.uniform(0, 8, (200, 1))
        yield make(rng, classes), classes, logits.astype(np.float32)


@pytest.mark.parametrize("by", ["information", "depth"])
@pytest.mark.parametrize("seed", range(5))
def test_tree_distances_follow_the_definition(by, seed):
    classes = names(15)
    edges = random_edges(np.random.default_rng(seed), len(classes))
    parent = {child: up for up, child in edges}

    def path(node):
        return [*path(parent[node]), node] if node else [None]

    paths = [path(name) for name in classes]
    inner = {node for each in paths for node in each[:-1]}
    paths = [[*each, f"{each[-1]} itself"] if each[-1] in inner else each for each in paths]

    def f(prefix):
        under = sum(each[: len(prefix)] == prefix for each in paths)
        return -np.log2(under / len(paths)) if by == "information" else len(prefix)

    naive = [[f(a) - f([x for x in a if x in b]) for b in paths] for a in paths]
    np.testing.assert_allclose(table(build_tree(edges, classes, by)[0], 15), naive, atol=1e-12)


def test_latent_classes_meet_at_the_deepest_shared_level_even_if_apart_above_it():
    latent = build_latent(np.array([[0, 0, 1, 1], [0, 1, 1, 2]]), names(4))
    assert table(latent, 4).tolist() == [[0, 2, 3, 3], [2, 0, 1, 3], [3, 1, 0, 2], [3, 3, 2, 0]]


def test_sparse_costs_are_their_entries_over_the_defaults():
    true, decided, values = np.array([2, 0, 1]), np.array([0, 3, 1]), np.array([9, 0.2, 0.1])
    costs = SparseCosts.of(np.array([1, 1, 2, 0.5]), true, decided, values, ("review",))
    assert table(costs, 3).tolist() == [[0, 1, 2, 0.2], [1, 0.1, 2, 0.5], [9, 1, 0, 0.5]]


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("kind", PENALTIES)
def test_expected_losses_and_decisions_match_the_dense_product(kind, convert):
    for penalty, classes, logits in cases(PENALTIES[kind]):
        naive = softmax(logits).astype(float) @ table(penalty, classes)
        scored = Adjuster(names(classes), rule=penalty).score(Outputs(convert(logits)))
        np.testing.assert_allclose(-np.asarray(scored.merits), naive, rtol=1e-5, atol=1e-4)
        chosen = naive[np.arange(len(naive)), np.asarray(scored.decided)]
        np.testing.assert_allclose(chosen, naive.min(axis=1), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("kind", PENALTIES)
def test_the_shortcut_settles_some_rows_and_a_masked_class_is_never_decided(kind):
    *_, (penalty, classes, logits) = cases(PENALTIES[kind])
    assert penalty.settles(logits.argmax(axis=1), softmax(logits)).any()
    logits[:, ::2] = -np.inf
    decided = Adjuster(names(classes), rule=penalty).score(Outputs(logits)).decided
    assert (decided % 2 == 1).all()


@pytest.mark.parametrize("kind", HIERARCHIES)
def test_expected_distance_from_the_truth_and_the_farthest(kind, monkeypatch):
    monkeypatch.setattr("calibrant.core.adjuster.hierarchy.MOST_TABLED_CLASSES", 10)
    for hierarchy, classes, logits in cases(HIERARCHIES[kind]):
        true, distances = np.arange(len(logits)) % classes, table(hierarchy, classes)
        naive = (softmax(logits) * distances[true]).sum(axis=1)
        np.testing.assert_allclose(hierarchy.expected_from(true, softmax(logits)), naive, atol=2e-5)
        assert hierarchy.farthest == pytest.approx(distances.max())
        assert distances[~np.eye(classes, dtype=bool)].min() > 0


@pytest.mark.parametrize("kind", COSTS)
def test_the_costs_of_mistakes_are_counted(kind):
    for costs, classes, _ in cases(COSTS[kind]):
        values, pairs = costs.mistakes()
        mistakes = table(costs, classes)[:, :classes][~np.eye(classes, dtype=bool)]
        assert np.repeat(values, pairs.astype(int)).tolist() == sorted(mistakes)


def test_actions_are_charged_by_name_after_the_costs_change():
    rule = DenseCosts(("review", "skip"), np.array([[0, 1, 0.3, 0.4], [1, 0, 0.3, 0.4]]))
    now = DenseCosts(("skip",), np.array([[0, 5, 0.9], [5, 0, 0.8]]))
    assert now.charged(np.array([0, 0, 1]), np.array([1, 2, 3]), rule).tolist() == [5, 0.3, 0.8]


@pytest.mark.parametrize("kind", PENALTIES)
def test_files_and_documents_keep_every_loss(kind):
    for penalty, classes, _ in cases(PENALTIES[kind]):
        if isinstance(penalty, Hierarchy):
            again = hierarchy_from(hierarchy_document(penalty))
        else:
            again = costs_from(costs_document(penalty, names(classes)))
        for copy in (again, parts.parse(parts.dump(penalty))):
            np.testing.assert_array_equal(table(copy, classes), table(penalty, classes))


def test_twenty_thousand_classes_need_no_square_matrix():
    classes, rng = names(20_000), np.random.default_rng(0)
    edges = [(f"g{n // 20}", name) for n, name in enumerate(classes)]
    tree = build_tree(edges + [(f"h{n // 30}", f"g{n}") for n in range(1000)], classes)[0]
    costs, logits = random_sparse(rng, 20_000), rng.standard_normal((13, 20_000), np.float32)
    tracemalloc.start()
    try:
        for rule in (tree, costs):
            assert len(Adjuster(classes, rule=rule).score(Outputs(logits)).decided) == 13
        assert costs.mistakes()[1].sum() == 20_000 * 19_999
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_costs_by_amount_are_each_rows_own_matrix():
    rng = np.random.default_rng(0)
    costs = AmountCosts(("review",), rng.random((3, 4)), rng.random((3, 4)) / 50)
    logits, amounts = rng.standard_normal((300, 3), np.float32), rng.uniform(0, 200, 300)
    tables = costs.matrix + amounts[:, None, None] * costs.per_amount
    adjuster = parts.parse(parts.dump(Adjuster(names(3), rule=costs)))
    decided = adjuster.score(Outputs(logits, columns=RowColumns(amounts=amounts))).decided
    assert (decided == np.einsum("nk,nkd->nd", softmax(logits), tables).argmin(axis=1)).all()

    true, again = np.arange(300) % 3, costs_from(costs_document(costs, names(3)))
    charged = again.charged(true, decided, costs, amounts)
    np.testing.assert_allclose(charged, tables[np.arange(300), true, decided])
    np.testing.assert_allclose(costs.at(float(amounts[0])).matrix, tables[0])
    with pytest.raises(InputError, match="no `amounts`"):
        costs.between(true, decided)
