"""Retraining a head: what it starts from, what it exports, and when it may be promoted."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from calibrant.core.adjuster.costs import AmountCosts, DenseCosts
from calibrant.core.adjuster.hierarchy import build_tree
from calibrant.core.adjuster.inputs import Head
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.scores import Scores
from calibrant.core.outputs import Outputs, RowColumns
from calibrant.core.request import FitRequest
from calibrant.training.devices import fit_on_device
from calibrant.training.heads import TrainableHead, cross_entropy

CLASSES = ("a", "b", "c")
MEANS = np.array([[1, 0], [-0.5, 0.87], [-0.5, -0.87]], np.float32) * 1.5
TREE = build_tree([("root", "ab"), ("root", "c"), ("ab", "a"), ("ab", "b")], CLASSES)[0]
QUICK = {"steps": 40, "lambda": 1.0, "tau": 3.0}


def gaussians(rows, costs=None, bias=(0, 0, 0), seed=0):
    """Three classes under the head that is best for accuracy, but for `bias`."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rows)
    features = 50 * (MEANS[labels] + rng.standard_normal((rows, 2), np.float32))
    head = Head(MEANS / 50, np.array(bias, np.float32))
    matrix = 1 - np.eye(3) if costs is None else np.array(costs, float)
    spec = ModelSpec(CLASSES, None, TREE, DenseCosts((), matrix), head)
    return spec, LabelledData(Outputs(head.apply(features), features=features), labels, 3)


def test_without_a_stored_head_the_start_is_recovered_from_the_logits():
    _, data = gaussians(200, bias=(1, 0, -1))
    start = TrainableHead.start(data, None).export()
    np.testing.assert_allclose(start.apply(data.outputs.features), data.outputs.logits, atol=1e-4)


def test_a_hidden_layer_is_exported_as_it_computes():
    spec, data = gaussians(200)
    head = TrainableHead.start(data, spec.head, hidden=8)
    assert list(head.descend(cross_entropy, data, None, 5)) == [1, 2, 3, 4, 5]
    assert head.outward.any()
    logits = head((torch.tensor(data.outputs.features) - head.centre) / head.spread)
    exported = head.export().apply(data.outputs.features)
    np.testing.assert_allclose(exported, logits.detach(), atol=1e-4)


def test_csada_moves_a_costly_boundary_and_plain_retraining_does_not():
    costs = [[0, 30, 1], [1, 0, 1], [1, 1, 0]]
    (spec, data), (_, test) = gaussians(1000, costs), gaussians(4000, costs, seed=1)
    outcome = fit_on_device(data, spec, FitRequest("csada", params=QUICK))
    assert (outcome.promotable, outcome.warnings) == (True, ())
    features_only = replace(test, outputs=Outputs(features=test.outputs.features))
    cost = Scores.of([(outcome.adjuster, features_only)]).losses("cost", spec).mean()
    held_out = outcome.fitted.details["held_out"]
    assert cost < 0.6 * min(held_out["raw"], held_out["plain_head"])
    assert held_out["csada"] == pytest.approx(outcome.metrics.cost)


def test_csada_that_cannot_help_says_so_and_is_not_promotable():
    spec, data = gaussians(300)
    outcome = fit_on_device(data, spec, FitRequest("csada", params={**QUICK, "hidden": 4}))
    assert not outcome.promotable
    assert "csada did not help" in outcome.warnings[0]


def test_lca_head_trains_on_a_named_dataset_and_chooses_on_the_other():
    (spec, data), (_, train) = gaussians(500, bias=(0, 0, 3)), gaussians(500, seed=1)
    request = FitRequest("lca-head", params={"steps": 150, "power": 1.0, "lambda": 1.0})
    outcome = fit_on_device(data, spec, request, train=train)
    assert outcome.metrics.change["lca"].high < 0
    tried = [candidate["params"] for candidate in outcome.fitted.details["candidates"]]
    assert {params.get("form") for params in tried} == {None, "ce", "bce"}
    assert {params["alpha"] for params in tried} > {0, 0.5, 1}


def with_columns(data, **columns):
    return replace(data, outputs=replace(data.outputs, columns=RowColumns(**columns)))


def test_weights_move_the_head_and_groups_share_a_fold():
    spec, data = gaussians(240)
    counts, groups = np.where(data.labels == 0, 8, 1), np.arange(240) // 8
    request = FitRequest("csada", params={**QUICK, "lambda": 0.0})
    weighted = fit_on_device(with_columns(data, weights=1.0 * counts, groups=groups), spec, request)
    held_out = [set(groups[fold.rows]) for fold in weighted.fitted.folds]
    assert sum(map(len, held_out)) == 30
    unweighted = fit_on_device(data, spec, request)
    common, even = (o.adjuster.score(data.outputs).decided == 0 for o in (weighted, unweighted))
    assert common.mean() > even.mean() + 0.05


def test_csada_aims_at_the_class_whose_rows_have_large_amounts():
    spec, data = gaussians(600)
    spec = replace(spec, costs=AmountCosts((), 1 - np.eye(3), 1 - np.eye(3)))
    data = with_columns(data, amounts=np.where(data.labels == 2, 40.0, 0.0))
    outcome = fit_on_device(data, spec, FitRequest("csada", params=QUICK))
    held_out = outcome.fitted.details["held_out"]
    assert held_out["csada"] < 0.7 * min(held_out["raw"], held_out["plain_head"])
    assert held_out["csada"] == pytest.approx(outcome.metrics.cost)


@pytest.mark.parametrize(("method", "params"), [("csada", {"tau": 1}), ("lca-head", {"power": 1})])
def test_two_rows_give_a_finite_head(method, params):
    spec, data = gaussians(2)
    outcome = fit_on_device(data, spec, FitRequest(method, params={**params, "steps": 2}))
    assert np.isfinite(outcome.adjuster.score(data.outputs).probabilities).all()
    assert not outcome.promotable
