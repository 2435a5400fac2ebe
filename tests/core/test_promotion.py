"""The promotion guard, what a refit inherits, and rows recognised by their content."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score

from calibrant.core.adjuster.adjuster import Adjuster, Threshold
from calibrant.core.adjuster.costs import AmountCosts
from calibrant.core.data.columns import checked_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import fit
from calibrant.core.metrics.scores import Scores
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest, inherited_fields, read_target
from calibrant.core.selection.diagnostics import AT_CHANCE
from calibrant.core.selection.promotion import _f1_losses
from calibrant.core.version import Version, VersionMetadata, matching_rows
from calibrant.errors import InputError
from tests.support.data import long_tailed


def raw(spec):
    return Version.raw(Adjuster(spec.classes))


def down_sampled(rows, prior, seed=0):
    """A weak model that is calibrated for an even prior, on rows that follow `prior`."""
    rng, classes = np.random.default_rng(seed), len(prior)
    labels = rng.permutation(
        np.repeat(np.arange(classes), np.round(rows * np.array(prior)).astype(int))
    )
    logits = rng.standard_normal((len(labels), classes)) + np.eye(classes)[labels]
    spec = ModelSpec(tuple("abcde"[:classes]))
    return spec, LabelledData(Outputs(logits.astype(np.float32)), labels, classes)


def test_labels_in_another_class_order_are_not_promoted():
    spec, data = long_tailed(600, 8)
    outcome = fit(replace(data, labels=(data.labels + 1) % 8), spec, FitRequest("temperature"))
    assert AT_CHANCE in outcome.warnings
    assert not outcome.judge(raw(spec)).promoted


def test_the_guard_compares_on_the_new_objective():
    spec, data = long_tailed(1500, 8)
    good, bad = (fit(data, spec, FitRequest("ala", params=pin)) for pin in ({}, {"gamma": -1}))
    for live in (raw(spec), good.version):
        assert good.judge(live).promoted
        assert not bad.judge(live).promoted
    assert "balanced accuracy" in bad.judge(raw(spec)).reason


@pytest.mark.parametrize("prior", [[0.96, 0.04], [0.9, 0.06, 0.04]])
@pytest.mark.parametrize("rows", [50, 2000])
def test_rare_classes_keep_their_recall(prior, rows):
    _, test = down_sampled(2000, prior, seed=99)
    for seed in range(5):
        spec, data = down_sampled(rows, prior, seed)
        decided = fit(data, spec, FitRequest("vector")).adjuster.score(test.outputs).decided
        rare = test.labels > 0
        before = (test.outputs.logits.argmax(axis=1) == test.labels)[rare].mean()
        assert (decided == test.labels)[rare].mean() > 0.75 * before


def test_rare_classes_that_gain_recall_get_the_new_decisions():
    spec, data = down_sampled(3000, [0.8, 0.2])
    neglectful = replace(data, outputs=Outputs(data.outputs.logits + np.float32([4, 0])))
    assert fit(neglectful, spec, FitRequest("vector")).adjuster.rule is None


def test_an_overfitted_live_version_is_not_scored_on_its_own_rows():
    spec, grown = long_tailed(700, 12)
    live = fit(grown.take(np.arange(600)), spec, FitRequest("vector")).version
    # Its answers are made perfect on the rows that it saw, but its out-of-fold results stay.
    memorised = replace(live.adjuster, steps=(Memory(grown.take(np.arange(600)), live.adjuster),))
    challenger = fit(grown, spec, FitRequest("count-aware"))
    assert challenger.judge(replace(live, adjuster=memorised)).promoted
    assert not challenger.judge(replace(live, adjuster=memorised, held_out=None)).promoted


class Memory:
    def __init__(self, data, adjuster):
        self.labels, self.adjuster = (
            dict(zip(data.outputs.logits[:, 0], data.labels, strict=False)),
            adjuster,
        )

    def apply(self, logits):
        adjusted = self.adjuster.score(Outputs(logits)).logits
        for row, key in enumerate(logits[:, 0]):
            if key in self.labels:
                adjusted[row, self.labels[key]] += 30
        return adjusted


def test_a_version_that_needs_a_column_is_not_promoted_over_one_that_does_not():
    spec, data = down_sampled(1000, [0.8, 0.2])
    costs = AmountCosts((), np.array([[0, 1.0], [0, 1]]), np.array([[0, 0], [1.0, 0]]))
    columns = checked_columns(1000, amounts=np.random.default_rng(0).exponential(4, 1000))
    spec, priced = (
        replace(spec, costs=costs),
        replace(data, outputs=replace(data.outputs, columns=columns)),
    )
    outcome = fit(priced, spec, FitRequest("vector", "cost"))
    assert outcome.metrics.change["cost"].high < 0
    assert "needs `amounts`" in outcome.judge(raw(spec)).reason
    assert outcome.judge(outcome.version).promoted

    assert fit(data, spec, FitRequest("vector")).metrics.cost is None
    with pytest.raises(InputError, match="inherit"):
        fit(data, spec, FitRequest("vector"), live=outcome.version)


def test_a_version_that_went_live_during_the_fit_keeps_its_promises():
    spec, data = long_tailed(600, 4)
    live = fit(data, spec, FitRequest("vector", coverage=0.9)).version
    assert "`coverage`" in fit(data, spec, FitRequest("vector")).judge(live).reason
    assert fit(data, spec, FitRequest("vector", inherit=False)).judge(live).promoted


def test_a_new_target_needs_no_gain_when_the_live_version_misses_it():
    spec, data = down_sampled(4000, [0.8, 0.2])
    live = fit(data, spec, FitRequest("vector", "log_loss")).version
    request = FitRequest("vector", target={"recall": 0.8})
    assert fit(down_sampled(1500, [0.8, 0.2], 1)[1], spec, request, live=live).judge(live).promoted


@pytest.mark.parametrize("rule", [None, Threshold(2, 0.3)])
def test_f1_is_tested_by_its_influence_function(rule):
    spec, data = down_sampled(400, [0.6, 0.25, 0.15])
    adjuster, weights = Adjuster(spec.classes, rule=rule), np.full(400, 1 / 400)
    scores = Scores.of([(adjuster, data)])

    def f1(weights):
        labels = None if rule is None else [2]
        return f1_score(
            data.labels, scores.decided, labels=labels, average="macro", sample_weight=weights
        )

    losses = _f1_losses(scores, weights, adjuster)
    nudged = weights * np.random.default_rng(0).uniform(0.99, 1.01, 400)
    assert 1 - losses.mean() == pytest.approx(f1(weights))
    assert 1 - np.average(losses, weights=nudged) == pytest.approx(f1(nudged), abs=1e-6)


TARGET = {"class": "b", "recall": 0.8}
MLA = {"method": "mla", "objective": "balanced_accuracy", "prior": "balanced"}
MIXED = {"method": "mla", "objective": "accuracy", "prior": "explicit", "prior_shares": [0.9, 0.1]}
TARGETED = {"method": "auto", "objective": "log_loss", "target": TARGET, "confidence": 0.95}


@pytest.mark.parametrize(
    ("live", "request_", "expected"),
    [
        (MLA, {}, {"objective": "balanced_accuracy"}),
        (MLA, {"objective": "log_loss"}, {}),
        (MLA, {"prior": [9, 1]}, {"objective": "accuracy"}),
        (MIXED, {"method": "mla"}, {"objective": "accuracy", "prior": [0.9, 0.1]}),
        (MIXED, {"method": "ala"}, {}),
        (MIXED, {"inherit": False}, {}),
        (TARGETED, {"method": "beta"}, {"target": TARGET, "confidence": 0.95}),
        (TARGETED, {"objective": "f1"}, {}),
        (TARGETED, {"target": {"rate": 0.1}}, {"confidence": 0.95}),
    ],
)
def test_a_refit_inherits_only_what_it_leaves_open(live, request_, expected):
    assert inherited_fields(FitRequest(**request_), VersionMetadata(**live)) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"coverage": 90},
        {"confidence": "high"},
        {"objective": "auc"},
        {"prior": "even"},
        {"coverage_by": "row"},
        {"tags": {"run": 7}},
        {"description": "\0"},
        {"target": 0.8},
        {"target": {"recall": 0.8}},
        {"target": {"class": "z", "recall": 0.8}},
        {"target": {"class": "a"}},
        {"target": {"class": "a", "recall": 0.8, "rate": 0.1}},
        {"target": {"class": "a", "recall": 80}},
        {"target": {"class": "a", "recall": 0.8}, "objective": "accuracy"},
    ],
)
def test_a_bad_request_is_refused_by_the_name_of_its_field(fields):
    spec, data = down_sampled(30, [0.4, 0.3, 0.3])
    with pytest.raises(InputError, match=f"`{next(iter(fields))}"):
        fit(data, spec, FitRequest(**fields))


def test_a_binary_target_is_about_the_second_class_unless_it_names_one():
    spec = ModelSpec(("1", "0"))
    assert read_target(FitRequest(target={"rate": 0.1}), spec).column == 1
    assert read_target(FitRequest(target={"class": 1, "rate": 0.1}), spec).column == 0


@pytest.mark.parametrize("distinct", [6, 300, 5000, 2**60])
def test_tied_rows_of_unrelated_datasets_are_not_taken_for_shared_ones(distinct):
    rng = np.random.default_rng(0)
    for rows in (50, 1000, 10_000):
        for _ in range(10):
            old, new = (
                rng.integers(distinct, size=size).astype(np.uint64) for size in (1000, rows)
            )
            assert (matching_rows(old, new) == -1).all()
        places = matching_rows(old, np.append(old, new))
        assert places[:1000].tolist() == list(range(1000))


def test_shared_rows_are_found_in_any_order_and_number():
    rng = np.random.default_rng(0)
    hashes = rng.integers(2**60, size=3000).astype(np.uint64)
    for rows in (np.arange(900, 3000), np.arange(100), np.arange(3000)):
        rows = rng.permutation(rows)
        assert np.array_equal(
            matching_rows(hashes[:1000], hashes[rows]), np.where(rows < 1000, rows, -1)
        )


def test_one_clear_positive_does_not_license_fewer_alerts():
    logits = np.stack([np.zeros(50), np.append(np.linspace(-4, 0.2, 49), 4)], 1).astype(np.float32)
    data = LabelledData(Outputs(logits), np.append(np.zeros(49, int), 1), 2)
    outcome = fit(data, ModelSpec(("ok", "fraud")), FitRequest("isotonic"))
    assert (outcome.adjuster.score(data.outputs).decided == logits.argmax(axis=1)).all()
