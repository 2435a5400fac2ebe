"""The single-model estimate, against independent references and made-up shifts."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, minimize
from scipy.stats import chi2_contingency

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.arrays import softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.outputs import Outputs
from calibrant.core.selection.folds import held_out_rows
from calibrant.core.shift import prior
from calibrant.core.shift.assessment import assess
from calibrant.core.shift.drift import same_mix
from calibrant.core.shift.estimate import estimate
from calibrant.core.shift.leading import Leading
from calibrant.core.shift.overlap import fingerprints, overlap
from calibrant.core.shift.reference import Reference
from calibrant.core.shift.transport import transport
from tests.support.data import long_tailed, real
from tests.support.shifts import FACTS, RAW, SKEWED, accuracy, rows


@pytest.fixture(scope="module")
def reference():
    return Reference.of(rows(), RAW)


def exact_costs(probabilities, sizes):
    """Each row's cost in the optimal assignment to that many seats a class."""
    costs = 1 - probabilities[:, np.repeat(np.arange(len(sizes)), sizes)]
    return costs[linear_sum_assignment(costs)]


@pytest.mark.parametrize(("classes", "sharpness"), [(2, 1), (5, 3), (5, 30), (60, 2), (60, 6)])
def test_transport_matches_the_exact_assignment(classes, sharpness):
    rng = np.random.default_rng(classes)
    logits = rng.normal(size=(300, classes)) + rng.normal(size=classes)
    probabilities, sizes = (
        softmax(sharpness * logits),
        rng.multinomial(300, [1 / classes] * classes),
    )
    plan = transport(Leading.of(probabilities), sizes / 300)
    exact = exact_costs(probabilities, sizes)
    assert plan.mean_cost == pytest.approx(exact.mean(), abs=0.002)
    assert plan.share_below(0.6) == pytest.approx(np.mean(exact <= 0.6), abs=0.01)


def test_the_published_methods_follow_their_definitions():
    before, after = rows(400), rows(400, seed=1, signal=0.6, bias=np.arange(5))
    prepared = Reference.of(before, RAW)
    then, now = (softmax(each.outputs.logits / prepared.temperature) for each in (before, after))
    right = accuracy(before)
    costs_then, costs_now = (exact_costs(each, before.class_sizes) for each in (then, now))
    expected = {
        "average_confidence": now.max(1).mean(),
        "doc": right + now.max(1).mean() - then.max(1).mean(),
        "atc": np.mean(now.max(1) > np.quantile(then.max(1), 1 - right)),
        "cot": 1 - costs_now.mean(),
        "cott": np.mean(costs_now < np.quantile(costs_then, right)),
    }
    found = asdict(estimate(prepared, after.outputs, FACTS).by_method)
    assert found == pytest.approx(expected, abs=0.008)


def test_em_finds_the_likeliest_mix():
    source = np.array([0.1, 0.2, 0.3, 0.2, 0.2])
    probabilities = softmax(rows(seed=2, mix=SKEWED).outputs.logits / 2).astype(float)
    best = minimize(
        lambda x: -np.log(probabilities @ (softmax(x[None])[0] / source)).mean(), [0] * 5
    )
    found = prior.em(Leading.of(probabilities), source)
    assert found == pytest.approx(softmax(best.x[None])[0], abs=1e-3)


def test_bbse_solves_the_confusion_matrix():
    before, after = rows(), rows(seed=3, mix=SKEWED)
    then, now = (each.outputs.logits.argmax(axis=1) for each in (before, after))
    confusion = np.histogram2d(then, before.labels, bins=5)[0] / before.class_sizes
    solved = np.linalg.solve(confusion, np.bincount(now) / len(now))
    assert prior.bbse(before.labels, then, now, np.full(5, 0.2)) == pytest.approx(solved, abs=1e-4)


def test_the_mix_test_is_pearsons_and_holds_its_level_with_a_row_a_class():
    rng = np.random.default_rng(0)
    before, now = rng.integers(8, size=3000), rng.choice(8, 2000, p=[0.15, 0.1] + [0.125] * 6)
    pearson = chi2_contingency([np.bincount(before), np.bincount(now)]).pvalue
    assert np.log(same_mix(before, now)) == pytest.approx(np.log(pearson), rel=0.05)
    for sizes in [(1000, 1000), (5000, 60)]:
        draws = [same_mix(*(rng.integers(1000, size=n) for n in sizes)) for _ in range(400)]
        assert np.mean(np.less(draws, 0.05)) < 0.09


def test_without_shift_the_estimate_is_close_and_no_drift_is_found(reference):
    for seed in range(1, 6):
        data = rows(seed=seed)
        found = assess(reference, data.outputs)
        assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.025)
        assert found.accuracy.high - found.accuracy.low < 0.07
        assert found.drift.kind == "none"


def test_label_shift_is_not_read_as_lost_accuracy(reference):
    data = rows(seed=4, mix=SKEWED)
    found = estimate(reference, data.outputs, FACTS)
    assert found.drift.kind == "class_mix"
    assert found.class_prior == pytest.approx(SKEWED, abs=0.04)
    assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.025)
    assert found.by_method.cot < accuracy(data) - 0.2


def test_a_rare_class_that_becomes_common_costs_the_accuracy_that_it_should():
    def fraud(share, seed):
        rng = np.random.default_rng(seed)
        labels = (rng.random(4000) < share).astype(int)
        odds = 2 * (rng.normal(size=4000) + 2 * labels - 1) + np.log(0.03 / 0.97)
        return LabelledData(
            Outputs(np.column_stack([0 * odds, odds]).astype(np.float32)), labels, 2
        )

    data = fraud(0.3, seed=6)
    found = assess(Reference.of(fraud(0.03, seed=1), Adjuster(("ok", "fraud"))), data.outputs)
    assert found.drift.kind == "class_mix"
    assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.05)


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_a_mere_change_of_scale_is_reported_and_corrected(reference, factor):
    data = rows(seed=5)
    found = assess(reference, Outputs(data.outputs.logits * np.float32(factor)))
    assert found.drift.logit_scale == pytest.approx(factor, rel=0.03)
    assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.03)


def test_row_order_and_a_constant_added_to_each_row_change_nothing(reference):
    logits = rows(seed=6, signal=0.7).outputs.logits
    moved = logits[::-1] + np.arange(len(logits), dtype=np.float32)[:, None] % 50
    first, second = (assess(reference, Outputs(each)).accuracy for each in (logits, moved))
    assert asdict(first) == pytest.approx(asdict(second), abs=1e-3)


def test_features_reveal_a_shift_that_the_logits_do_not():
    prepared, data = Reference.of(rows(features=True), RAW), rows(seed=7, features=True)
    features = data.outputs.features + np.array([0] * 5 + [3] * 3, np.float32)
    assert assess(prepared, Outputs(data.outputs.logits, features=features)).drift.kind == "other"
    assert assess(prepared, data.outputs).drift.kind == "none"


def test_a_thousand_classes_with_a_row_or_two_each():
    (spec, before), (_, after) = (long_tailed(1500, 1000, seed=seed) for seed in (0, 1))
    found = assess(Reference.of(before, Adjuster(spec.classes)), after.outputs)
    assert found.accuracy.estimate == pytest.approx(accuracy(after), abs=0.035)
    assert not found.drift.drifted


def test_what_a_version_gained_from_being_fitted_on_the_reference_is_taken_off():
    data = rows()
    order = np.concatenate(held_out_rows(data.labels))
    decided = data.outputs.logits.argmax(axis=1)[order]
    decided[np.flatnonzero(decided == data.labels[order])[:100]] += 1
    assert Reference.of(data, RAW, held_out=decided).accuracy == pytest.approx(
        accuracy(data) - 0.05
    )


def test_decisions_that_are_no_class_count_as_not_right():
    costs = DenseCosts(("review",), np.column_stack([10 * (1 - np.eye(5)), np.ones(5)]))
    cautious, data = replace(RAW, rule=costs), rows(seed=8)
    decided = cautious.score(data.outputs).decided
    found = estimate(Reference.of(rows(), cautious), data.outputs, replace(FACTS, costs=costs))
    assert np.mean(decided == 5) > 0.1
    assert found.accuracy.estimate == pytest.approx(np.mean(decided == data.labels), abs=0.03)
    assert found.cost == pytest.approx(costs.between(data.labels, decided).mean(), rel=0.2)


def odd_logits():
    usual = rows(60).outputs.logits
    yield from (usual, usual[:1], np.zeros_like(usual), usual * 1e6, usual * 1e-20)
    yield np.tile(usual[:1], (60, 1))
    yield np.where(np.arange(5) > 2, -np.inf, usual).astype(np.float32)
    yield np.where(usual == usual.max(axis=1, keepdims=True), 0, -np.inf).astype(np.float32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("before", [each for each in odd_logits() if len(each) > 1])
def test_degenerate_data_still_gives_finite_figures(before):
    for labels in (rows(60).labels, before.argmax(axis=1), np.zeros(60, int)):
        prepared = Reference.of(LabelledData(Outputs(before), labels, 5), RAW)
        for logits in odd_logits():
            found = estimate(prepared, Outputs(logits), FACTS)
            assert 0 <= found.accuracy.low <= found.accuracy.estimate <= found.accuracy.high <= 1
            assert sum(found.class_prior) == pytest.approx(1)
            assert "nan" not in repr(found) and "inf" not in repr(found)


def test_shared_rows_are_recognised_in_any_order_and_precision():
    logits, others = (rows(30_000, seed=seed).outputs.logits for seed in (0, 1))
    whole = fingerprints(Outputs(logits))
    assert overlap(whole, fingerprints(Outputs(logits[::-100].astype(np.float16))))
    assert not overlap(whole, fingerprints(Outputs(others)))


def test_the_published_errors_on_the_shared_sets_are_reproduced():
    shifts = {
        "fashion-lt": [f"shift-{k}" for k in ("noise", "occlude", "blur", "contrast", "rotate")],
        "clinc-lt": ["shift-typos"],
    }
    errors = []
    for name, splits in shifts.items():
        spec, validation, *targets = real(name, "val", *splits)
        prepared = Reference.of(validation, Adjuster(spec.classes))
        for data in targets:
            found = asdict(estimate(prepared, data.outputs, spec).by_method)
            errors.append([100 * abs(each - accuracy(data)) for each in found.values()])
    assert np.mean(errors, axis=0) == pytest.approx([5.2, 5.4, 17.8, 9.7, 11.4], abs=0.15)
