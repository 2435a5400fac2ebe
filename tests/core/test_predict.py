from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from calibrant.core.adjuster.adjuster import Adjuster, KeptDecisions, Threshold
from calibrant.core.adjuster.costs import AmountCosts, ExpectedCost
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.adjuster.steps import Affine
from calibrant.core.data.columns import checked_columns
from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from calibrant.errors import InputError
from calibrant.formats.export import parts
from tests.support.adjusters import ADJUSTERS, DENSE, PLAIN, K, rows_for

each_adjuster = pytest.mark.parametrize("adjuster", ADJUSTERS.values(), ids=ADJUSTERS)


def answers(adjuster, outputs, **asked):
    return Predictor.asking(adjuster, **asked)(outputs).arrays


def test_answers_follow_the_formula():
    logits = np.random.default_rng(0).normal(size=(50, K))
    (step,) = PLAIN.steps
    expected = softmax((logits - logits.mean(1, keepdims=True)) * step.scale + step.shift, axis=1)
    found = answers(PLAIN, Outputs(logits), top_k=3, include=["probabilities"])
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-6)
    np.testing.assert_allclose(found["confidences"], expected.max(1), atol=1e-6)
    np.testing.assert_array_equal(found["top_k_indices"], np.argsort(-expected)[:, :3])
    np.testing.assert_allclose(found["top_k_confidences"], -np.sort(-expected)[:, :3], atol=1e-6)


@each_adjuster
def test_the_first_rank_is_the_decision_and_no_rank_repeats(adjuster):
    found = answers(adjuster, rows_for(adjuster), top_k=99)
    np.testing.assert_array_equal(found["top_k_indices"][:, 0], found["indices"])
    np.testing.assert_allclose(found["top_k_confidences"][:, 0], found["confidences"], atol=1e-6)
    assert (np.sort(found["top_k_indices"]) == np.arange(len(adjuster.decisions))).all()


def test_ranks_follow_the_rule():
    adjuster = ADJUSTERS["everything"]
    found = answers(adjuster, rows_for(adjuster, 5), top_k=4, include=["probabilities"])
    cheapest = np.argsort(found["probabilities"] @ DENSE.matrix)[:, :4]
    np.testing.assert_array_equal(found["top_k_indices"], cheapest)


def test_many_ranks_begin_as_few_do():
    adjuster = type(PLAIN)(tuple(map(str, range(40))))
    tied = Outputs(rows_for(adjuster).logits.round())
    few, many = (answers(adjuster, tied, top_k=k)["top_k_indices"] for k in (10, 30))
    np.testing.assert_array_equal(few, many[:, :10])


@each_adjuster
def test_a_row_is_answered_alike_in_any_batch(adjuster):
    outputs = rows_for(adjuster, 140_000 if len(adjuster.classes) == 2 else 40_000)
    asked = {"top_k": 2, "include": ["logits", *adjuster.extras]}
    whole, last = answers(adjuster, outputs, **asked), answers(adjuster, outputs[-20:], **asked)
    for name, array in last.items():
        np.testing.assert_allclose(whole[name][-20:], array, atol=1e-4)


def test_a_prior_is_applied_by_bayes_rule():
    outputs = rows_for(PLAIN)
    before = answers(PLAIN, outputs, include=["probabilities"])["probabilities"] / PLAIN.prior
    after = answers(PLAIN, outputs, include=["probabilities"], prior="balanced")["probabilities"]
    np.testing.assert_allclose(after, before / before.sum(1, keepdims=True), atol=1e-6)


def test_abstention_needs_no_asking():
    assert Predictor.asking(ADJUSTERS["everything"], include=["sets,logits", "sets"]).include == (
        "sets",
        "logits",
        "abstain",
    )


@pytest.mark.parametrize(
    ("name", "asked", "words"),
    [
        ("affine", {"include": ["sets"]}, "coverage"),
        ("affine", {"include": ["probs"]}, "offers probabilities, logits"),
        ("affine", {"top_k": 0}, "1 or more"),
        ("affine", {"prior": "validation"}, "balanced"),
        ("affine", {"prior": [1, 2]}, "2 shares"),
        ("raw", {"prior": "balanced"}, "Fit a version"),
    ],
)
def test_what_cannot_be_answered_is_refused(name, asked, words):
    with pytest.raises(InputError, match=words):
        Predictor.asking(ADJUSTERS[name], **asked)


def test_logits_still_mask_where_a_retrained_head_replaces_them():
    adjuster = ADJUSTERS["retrained"]
    features = rows_for(adjuster).features
    favourites = answers(adjuster, Outputs(features=features))["indices"]
    logits = np.where(np.eye(K)[favourites], -np.inf, 0)
    assert (answers(adjuster, Outputs(logits, features=features))["indices"] != favourites).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rows", [1, 300, 40_000])
def test_narrow_probabilities_follow_the_formula(classes, rows):
    rng = np.random.default_rng(0)
    given = softmax(9 * rng.normal(size=(rows, classes)), axis=1).round(2)
    step = Affine.of(rng.uniform(0.5, 2, classes), rng.normal(size=classes), "logsumexp")
    floored = np.maximum(given, 1e-3)
    expected = softmax(np.log(floored / floored.sum(1)[:, None]) * step.scale + step.shift, axis=1)
    adjuster = Adjuster(PLAIN.classes[:classes], InputTransform(1e-3), (step,))
    found = answers(adjuster, Outputs(probabilities=given), include=["probabilities"])
    np.testing.assert_allclose(found["probabilities"], expected, rtol=2e-5)
    np.testing.assert_allclose(found["confidences"], expected.max(1), rtol=2e-5)
    assert found["probabilities"].flags.c_contiguous


@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.8, 2.0])
@pytest.mark.parametrize(("name", "index"), [("binary", 0), ("binary", 1), ("affine", 3)])
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_a_threshold_decides_its_class_and_never_a_masked_one(name, index, threshold, kind):
    adjuster = replace(ADJUSTERS[name], rule=Threshold(index, threshold))
    found = answers(adjuster, rows_for(adjuster, kind=kind), top_k=2, include=["probabilities"])
    for row, chances in enumerate(found["probabilities"]):
        others = [k for k in np.argsort(-chances) if k != index and chances[k] > 0]
        flagged = not others or (chances[index] > 0 and chances[index] >= threshold)
        decided = index if flagged else others[0]
        assert found["indices"][row] == found["top_k_indices"][row, 0] == decided
        assert found["confidences"][row] == pytest.approx(chances[decided])


@pytest.mark.parametrize("name", ["raw", "1vs1", "everything", "tree", "retrained"])
def test_kept_decisions_are_exact_and_never_nest(name):
    live = ADJUSTERS[name]
    new = replace(PLAIN, steps=(Affine.of(0.3, np.arange(K)),))
    kept = parts.parse(parts.dump(new.keeping(PLAIN.keeping(live, 4), 5)))
    assert not isinstance(kept.rule.adjuster.rule, KeptDecisions)
    assert (kept.decision["version"], kept.decision["kept"]) == (4, live.decision)
    assert (kept.decisions, kept.needs) == (live.decisions, live.needs)

    outputs = rows_for(live)
    for prior in (None, "balanced"):
        ours = answers(kept, outputs, top_k=3, include=["probabilities"], prior=prior)
        theirs = answers(live, outputs, top_k=3, prior=None if live.prior is None else prior)
        chances = answers(new, outputs, include=["probabilities"], prior=prior)["probabilities"]
        np.testing.assert_array_equal(ours["indices"], theirs["indices"])
        np.testing.assert_array_equal(ours["top_k_indices"], theirs["top_k_indices"])
        np.testing.assert_array_equal(ours["probabilities"], chances)
        of_decision = np.c_[chances, np.zeros(200)][np.arange(200), ours["indices"]]
        np.testing.assert_allclose(ours["confidences"], of_decision, atol=1e-6)


def test_a_column_is_required_only_by_what_reads_it():
    costs = AmountCosts((), 1 - np.eye(K), np.eye(K, k=1))
    pricing, arrays = replace(PLAIN, extras={"expected_cost": ExpectedCost(costs)}), {}
    arrays["logits"] = rows_for(PLAIN, 3).logits
    assert len(Predictor.asking(pricing).checked(arrays)) == 3
    for predictor in (
        Predictor.asking(pricing, include=["expected_cost"]),
        Predictor.asking(replace(PLAIN, rule=costs)),
    ):
        with pytest.raises(InputError, match="`amounts`"):
            predictor.checked(arrays)
        assert len(predictor(predictor.checked(arrays, checked_columns(3, amounts=[1, 2, 3])))) == 3


@pytest.mark.parametrize(
    ("kind", "rows", "refused"),
    [("probabilities", 1, True), ("logits", 1, False), (None, 1, False), (None, 50, True)],
)
def test_probabilities_are_not_taken_for_logits(kind, rows, refused):
    adjuster = replace(PLAIN, intake=InputTransform(kind=kind))
    predictor, logits = Predictor.asking(adjuster), rows_for(PLAIN, rows).logits
    assert adjuster.input == (kind or "logits")
    assert len(predictor.checked({"logits": logits})) == rows
    if refused:
        with pytest.raises(InputError, match="probabilities"):
            predictor.checked({"logits": softmax(logits, axis=1)})
    else:
        assert len(predictor.checked({"logits": softmax(logits, axis=1)})) == rows


@each_adjuster
@pytest.mark.parametrize("kind", [None, "probabilities"])
def test_one_row_alone_is_answered_as_in_a_batch(adjuster, kind):
    outputs = rows_for(adjuster, 10, None if "features" in adjuster.needs else kind)
    batch = answers(adjuster, outputs)
    for row in range(10):
        for name, array in answers(adjuster, outputs[row : row + 1]).items():
            assert array.dtype == batch[name].dtype
            np.testing.assert_allclose(array[0], batch[name][row], atol=1e-6)


@pytest.mark.parametrize("anchor", ["none", "mean", "logsumexp"])
@pytest.mark.parametrize("scale", [0.4, (0.3, 0.7)])
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_two_classes_log_odds_agree_with_their_logits(anchor, scale, kind):
    logits = np.random.default_rng(0).normal(size=(400, 2)) * np.geomspace(0.1, 80, 400)[:, None]
    outputs = Outputs.of({kind: logits if kind == "logits" else softmax(logits, axis=1)})
    adjuster = Adjuster(("no", "yes"), steps=(Affine.of(scale, (0.2, -0.5), anchor),))
    found = answers(adjuster, outputs, include=["logits", "probabilities"])
    expected = softmax(found["logits"].astype(float), axis=1)
    np.testing.assert_allclose(found["probabilities"], expected, rtol=1e-4, atol=1e-29)
    np.testing.assert_array_equal(found["indices"], expected.argmax(axis=1))
    alone = Predictor.asking(adjuster).probabilities(outputs)
    np.testing.assert_array_equal(alone, found["probabilities"])
