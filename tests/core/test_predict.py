import numpy as np
import pytest
from scipy.special import softmax

from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from calibrant.errors import InputError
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
