"""The `lca` and `costs` sections of a report, against row-by-row loops and published figures."""

from dataclasses import replace

import numpy as np
import pytest

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.arrays import softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.report import Options, report
from calibrant.core.outputs import Outputs
from tests.support.data import long_tailed, real
from tests.support.penalties import names, random_dense, random_latent, random_tree, table


@pytest.mark.parametrize(
    ("name", "split", "expected"),
    [
        ("clinc-lt", "test", 5.3738),
        ("cifar100", "test", 5.1959),
        ("imagenet-sample", "clean", 5.5166),
        ("imagenet-sample", "shift-blur", 6.8545),
    ],
)
def test_lca_over_mistakes_on_real_models(name, split, expected):
    spec, data = real(name, split)
    lca = report(Adjuster(spec.classes, data.intake), data, spec).lca
    assert lca.mistakes == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("by", ["information", "depth"])
@pytest.mark.parametrize("make", [random_tree, random_latent])
def test_lca_figures_follow_their_definitions(make, by):
    spec, data = long_tailed(400, 12)
    hierarchy, labels = make(np.random.default_rng(0), 12), data.labels
    spec = replace(spec, hierarchy=hierarchy)
    lca = report(Adjuster(spec.classes), data, spec, Options(by, top_k=3)).lca

    rows = table(hierarchy.measured(by), 12)[labels]
    ranked = np.argsort(-data.outputs.logits, axis=1)[:, :3]
    top, wrong = np.take_along_axis(rows, ranked, axis=1), ranked[:, 0] != labels
    assert (lca.mistakes, lca.all) == pytest.approx((top[wrong, 0].mean(), top[:, 0].mean()))
    assert lca.expected == pytest.approx((softmax(data.outputs.logits) * rows).sum() / 400, 1e-5)
    assert (lca.top_k.all, lca.top_k.best) == pytest.approx((top.mean(), top.min(axis=1).mean()))
    assert lca.top_k.mistakes == pytest.approx(top[top.min(axis=1) > 0].mean())
    assert lca.intervals["all"].low < lca.all < lca.intervals["all"].high

    assert sum(bar.distance * bar.share for bar in lca.severities) == pytest.approx(lca.mistakes)
    assert sum(node.mistakes for node in lca.nodes) == wrong.sum()
    assert lca.levels[-1].accuracy == pytest.approx(1 - wrong.mean())
    worst = max(top[labels == label, 0].mean() for label in range(12))
    assert lca.worst_classes[0].distance == pytest.approx(worst)
    totals = np.bincount(labels * 12 + ranked[:, 0], top[:, 0])
    assert lca.worst_pairs[0].share == pytest.approx(totals.max() / totals.sum())


def test_no_mistakes_give_null():
    rng, labels = np.random.default_rng(0), np.arange(8) % 4
    spec = ModelSpec(names(4), hierarchy=random_tree(rng, 4), costs=DenseCosts((), 1 - np.eye(4)))
    found = report(Adjuster(names(4)), LabelledData(Outputs(np.eye(4)[labels]), labels, 4), spec)
    lca = found.lca
    assert (lca.mistakes, lca.intervals["mistakes"], lca.top_k.mistakes) == (None, None, None)
    assert (lca.all, lca.severities, lca.worst_pairs, lca.worst_classes) == (0, [], [], [])
    assert (found.cost, found.costs.pairs, found.costs.critical.after) == (0, [], 0)


def test_one_mistake_has_a_distance_but_no_interval():
    labels = np.arange(8) % 4
    spec = ModelSpec(names(4), hierarchy=random_tree(np.random.default_rng(0), 4))
    data = LabelledData(Outputs(np.eye(4)[[1, *labels[1:]]]), labels, 4)
    lca = report(Adjuster(names(4)), data, spec).lca
    assert lca.mistakes == pytest.approx(8 * lca.all)
    assert lca.intervals["mistakes"] is None


def test_cost_figures_count_actions_and_critical_errors():
    (spec, data), rng = long_tailed(600, 6), np.random.default_rng(0)
    costs, labels = random_dense(rng, 6), data.labels
    spec = replace(spec, costs=costs, hierarchy=random_tree(rng, 6))
    adjuster = Adjuster(spec.classes, rule=costs)
    found = report(adjuster, data, spec, Options(critical=3))

    decided = (softmax(data.outputs.logits) @ costs.matrix).argmin(axis=1)
    after = costs.matrix[labels, decided]
    before = costs.matrix[labels, data.outputs.logits.argmax(axis=1)]
    assert (found.cost, found.costs.raw) == pytest.approx((after.mean(), before.mean()))
    assert found.costs.change.estimate == pytest.approx((after - before).mean())
    critical = found.costs.critical
    assert (critical.before, critical.after) == ((before >= 3).sum(), (after >= 3).sum())
    assert found.costs.actions == {"review": pytest.approx(np.mean(decided == 6))}
    assert found.costs.actions["review"] > 0
    totals = np.bincount(labels * 7 + decided, after)
    assert found.costs.pairs[0].count * found.costs.pairs[0].cost == pytest.approx(totals.max())

    without_the_action = replace(spec, costs=DenseCosts((), costs.matrix[:, :6]))
    assert report(adjuster, data, without_the_action).cost == pytest.approx(found.cost)
