"""The single-model estimate, against independent references and made-up shifts."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, minimize
from scipy.stats import chi2_contingency, logistic, norm

import calibrant
from calibrant.core.adjuster.adjuster import Adjuster, Threshold
from calibrant.core.adjuster.costs import AmountCosts, DenseCosts
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.arrays import softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import fit
from calibrant.core.outputs import Categorical, Outputs, RowColumns
from calibrant.core.request import FitRequest
from calibrant.core.selection.promotion import PromotionConditions
from calibrant.core.shift import label_shift
from calibrant.core.shift.base_estimates import Mixture
from calibrant.core.shift.drift import homogeneity_p_value
from calibrant.core.shift.estimate import adaptation, estimate, estimate_performance
from calibrant.core.shift.published import transport
from calibrant.core.shift.reference import Reference, common_floor, floor_of
from calibrant.core.shift.residuals import fingerprints, overlap
from calibrant.core.shift.sample import Decisions, TopProbabilities
from calibrant.errors import InputError
from tests.support import needs
from tests.support.data import long_tailed, real
from tests.support.shifts import BINARY, RAW, SKEWED, SPEC, accuracy, binary, rows

RAW_BINARY = Adjuster(BINARY.classes)


def of(reference, outputs):
    return estimate(reference, outputs, SPEC)


def even(count):
    return np.full(count, 1 / count)


def decided(indices):
    return Decisions(indices, even(len(indices)))


def holds(interval, truth):
    return interval.low <= truth <= interval.high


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
    plan = transport(TopProbabilities.of(probabilities), even(300), sizes / 300)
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
    found = asdict(estimate(prepared, after.outputs, SPEC).by_method)
    assert found == pytest.approx(expected, abs=0.008)


def test_em_finds_the_likeliest_mix():
    source = np.array([0.1, 0.2, 0.3, 0.2, 0.2])
    probabilities = softmax(rows(seed=2, mix=SKEWED).outputs.logits / 2).astype(float)
    best = minimize(
        lambda x: -np.log(probabilities @ (softmax(x[None])[0] / source)).mean(), [0] * 5
    )
    ratios = TopProbabilities.of(probabilities).over(source)
    found = label_shift.em(ratios, even(2000), label_shift.Source(source, 2000, np.ones(5)))
    assert found == pytest.approx(softmax(best.x[None])[0], abs=1e-3)


def test_bbse_solves_the_confusion_matrix():
    before, after = rows(), rows(seed=3, mix=SKEWED)
    then, now = (each.outputs.logits.argmax(axis=1) for each in (before, after))
    confusion = np.histogram2d(then, before.labels, bins=5)[0] / before.class_sizes
    solved = np.linalg.solve(confusion, np.bincount(now) / len(now))
    found = label_shift.bbse(before.labels, decided(then), decided(now), even(5))
    assert found == pytest.approx(solved, abs=1e-4)


def test_the_mix_test_is_pearsons_and_holds_its_level_with_a_row_a_class():
    rng = np.random.default_rng(0)
    before, now = rng.integers(8, size=3000), rng.choice(8, 2000, p=[0.15, 0.1] + [0.125] * 6)
    pearson = chi2_contingency([np.bincount(before), np.bincount(now)]).pvalue
    assert np.log(homogeneity_p_value(decided(before), decided(now))) == pytest.approx(
        np.log(pearson), rel=0.05
    )
    for sizes in [(1000, 1000), (5000, 60)]:
        draws = [
            homogeneity_p_value(*(decided(rng.integers(1000, size=n)) for n in sizes))
            for _ in range(400)
        ]
        assert np.mean(np.less(draws, 0.05)) < 0.09


def test_without_shift_the_estimate_is_close_and_no_drift_is_found(reference):
    for seed in range(1, 6):
        data = rows(seed=seed)
        found = of(reference, data.outputs)
        assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.025)
        assert found.accuracy.high - found.accuracy.low < 0.07
        assert found.drift.kind == "none"


def test_label_shift_is_not_read_as_lost_accuracy(reference):
    data = rows(seed=4, mix=SKEWED)
    found = estimate(reference, data.outputs, SPEC)
    assert found.drift.kind == "class_mix"
    assert found.class_prior == pytest.approx(SKEWED, abs=0.04)
    assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.025)
    assert found.by_method.cot < accuracy(data) - 0.2
    assert [each.name for each in found.moved_classes] == ["cat", "frog", "fish", "bird"]
    assert np.all(
        (found.class_prior_low <= SKEWED + 0.005) & (found.class_prior_high >= SKEWED - 0.005)
    )


def test_a_rare_class_that_becomes_common_costs_the_accuracy_that_it_should():
    data = binary(0.3, seed=6)
    found = estimate_performance(RAW_BINARY, BINARY, binary(0.03, seed=1), data.outputs)
    assert found.drift.kind == "class_mix"
    assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.05)
    assert holds(found.accuracy, accuracy(data))


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_a_mere_change_of_scale_is_reported_and_corrected(reference, factor):
    data = rows(seed=5)
    found = of(reference, Outputs(data.outputs.logits * np.float32(factor)))
    assert found.drift.logit_scale == pytest.approx(factor, rel=0.03)
    assert found.accuracy.estimate == pytest.approx(accuracy(data), abs=0.03)


def test_row_order_and_a_constant_added_to_each_row_change_nothing(reference):
    logits = rows(seed=6, signal=0.7).outputs.logits
    moved = logits[::-1] + np.arange(len(logits), dtype=np.float32)[:, None] % 50
    first, second = (of(reference, Outputs(each)).accuracy for each in (logits, moved))
    assert asdict(first) == pytest.approx(asdict(second), abs=1e-3)


def test_features_reveal_a_shift_that_the_logits_do_not():
    prepared, data = Reference.of(rows(features=True), RAW), rows(seed=7, features=True)
    features = data.outputs.features + np.array([0] * 5 + [3] * 3, np.float32)
    assert of(prepared, Outputs(data.outputs.logits, features=features)).drift.kind == "other"
    assert of(prepared, data.outputs).drift.kind == "none"


def test_a_thousand_classes_with_a_row_or_two_each():
    (spec, before), (_, after) = (long_tailed(1500, 1000, seed=seed) for seed in (0, 1))
    found = estimate(Reference.of(before, Adjuster(spec.classes)), after.outputs, spec)
    assert found.accuracy.estimate == pytest.approx(accuracy(after), abs=0.035)
    assert not found.drift.drifted


def test_what_a_version_gained_from_being_fitted_on_the_reference_is_taken_off():
    data = rows(300)
    outcome = fit(data, SPEC, FitRequest("temperature"))
    held_out = replace(outcome.metadata.metrics, accuracy=accuracy(data) - 0.05)
    metadata = replace(outcome.metadata, metrics=held_out)
    found = estimate_performance(outcome.adjuster, SPEC, data, data.outputs, metadata)
    assert found.reference_accuracy == pytest.approx(accuracy(data) - 0.05)
    assert found.accuracy.estimate == pytest.approx(accuracy(data) - 0.05, abs=0.002)


def test_decisions_that_are_no_class_count_as_not_right():
    costs = DenseCosts(("review",), np.column_stack([10 * (1 - np.eye(5)), np.ones(5)]))
    cautious, data = replace(RAW, rule=costs), rows(seed=8)
    chosen = cautious.score(data.outputs).decided
    found = estimate(Reference.of(rows(), cautious), data.outputs, replace(SPEC, costs=costs))
    assert np.mean(chosen == 5) > 0.1
    assert found.accuracy.estimate == pytest.approx(np.mean(chosen == data.labels), abs=0.03)
    assert found.cost == pytest.approx(costs.between(data.labels, chosen).mean(), rel=0.2)


def test_a_weak_miscalibrated_model_with_no_shift_keeps_its_accuracy():
    """Its probabilities say almost nothing of the prior, so EM alone wanders far."""

    def weak(seed, count):
        data = binary(0.22, seed, count, separation=0.4)
        return replace(data, outputs=Outputs(np.sinh(data.outputs.logits * 2 + [0, 2]).astype("f")))

    prepared = Reference.of(weak(0, 3000), RAW_BINARY)
    targets = [weak(seed, 1000) for seed in range(1, 21)]
    found = [estimate(prepared, each.outputs, BINARY) for each in targets]
    errors = [
        each.accuracy.estimate - accuracy(data) for each, data in zip(found, targets, strict=True)
    ]
    assert np.std([each.class_prior_by_method.em[1] for each in found]) > 0.04
    assert np.abs(errors).mean() < 0.02
    assert "so poorly" in found[0].warnings[0]
    assert sum(bool(each.moved_classes) for each in found) <= 1


def test_the_interval_spans_the_class_mixes_that_a_weak_model_cannot_tell_apart():
    """It nearly always decides for the commoner class, so its accuracy is that class's share."""
    covered = []
    for seed in range(30):
        before = binary(0.22, seed, 1200, separation=0.35)
        after = binary(np.random.default_rng(seed).uniform(0.1, 0.4), seed + 50, 800, 0.35)
        found = estimate_performance(RAW_BINARY, BINARY, before, after.outputs)
        covered.append(holds(found.accuracy, accuracy(after)))
    assert np.mean(covered) >= 0.85


def test_the_mixtures_quantiles_are_those_of_draws_from_it():
    probabilities, errors = np.array([0.1, 0.5, 0.1, 0.3]), np.array([0, 0.1, 0.2, 0.4])
    values, offsets = np.array([1, -0.5, 0, 0.8]), np.array([0, 0, 0, -0.3])
    mixture, rng = Mixture(probabilities, np.eye(4), offsets, errors), np.random.default_rng(0)
    drawn = rng.choice(4, 200_000, p=probabilities)
    noise = rng.logistic(size=len(drawn)) * norm.ppf(0.95) / logistic.ppf(0.95)
    draws = (values + offsets)[drawn] + np.hypot(errors, 0.05)[drawn] * noise
    found = mixture.quantiles(values, np.full(4, 0.05**2))
    assert found == pytest.approx(np.quantile(draws, [0.5, 0.05, 0.95]), abs=0.01)


def test_intervals_cover_the_natural_shifts_of_tabular_models():
    covered, widths = [], []
    for path in sorted(needs.shared("tabular").glob("*.npz")):
        arrays = np.load(path)
        before, *shifted = (
            LabelledData(
                Outputs(probabilities=(p := arrays[key])), arrays[key[:-13] + "labels"], p.shape[1]
            )
            for key in [
                "val_probabilities",
                *(k for k in arrays if k.startswith("shift") and "prob" in k),
            ]
        )
        spec = ModelSpec(tuple(map(str, range(before.classes))))
        before = replace(before, intake=InputTransform(floor_of(before.outputs)))
        raw = Adjuster(spec.classes, before.intake)
        prepared = Reference.of(before, raw, common_floor(before.intake.floor)) if shifted else None
        for after in shifted:
            found = estimate(prepared, after.outputs, spec).accuracy
            covered.append(
                holds(found, np.mean(after.outputs.probabilities.argmax(axis=1) == after.labels))
            )
            widths.append(found.high - found.low)
    assert np.mean(covered) >= 0.85
    assert np.mean(widths) < 0.2


@pytest.mark.parametrize(
    ("model", "split", "kind"), [("delay-nb", "test", "none"), ("wine-rf", "shift_red", "other")]
)
def test_a_local_version_is_not_told_of_a_class_mix_that_would_harm_it(model, split, kind):
    """EM alone moves the mix of each by far more than it has moved."""
    arrays = np.load(needs.shared("tabular") / f"{model}.npz")
    version = calibrant.fit(
        probabilities=arrays["val_probabilities"], labels=arrays["val_labels"], method="vector"
    )
    outputs, labels = (arrays[f"{split}_{key}"][:1000] for key in ("probabilities", "labels"))
    found = version.estimate(probabilities=outputs)
    before, after = (
        np.mean(version.predict(probabilities=outputs, prior=prior).indices == labels)
        for prior in (None, list(found.class_prior))
    )
    assert found.drift.kind == kind and holds(found.accuracy, before)
    assert after > before - 0.01


def test_a_new_population_keeps_a_binary_models_calibration_but_a_far_move_does_not():
    prepared, pool = Reference.of(binary(0.4, 1), RAW_BINARY), binary(0.4, 2, 8000)
    unsure = np.flatnonzero(np.abs(pool.outputs.logits[:, 1] + 2.5) < 2.5)
    population = LabelledData(pool.outputs[unsure], pool.labels[unsure], 2)
    broken = replace(pool, outputs=Outputs(pool.outputs.logits + np.float32([0, -4])))
    for data, base in [(population, "unchanged"), (broken, "realigned")]:
        found = estimate(prepared, data.outputs, BINARY)
        assert found.drift.kind == "other" and found.base_weights[base] > 0.75
        assert holds(found.accuracy, accuracy(data))


def test_intervals_cover_covariate_shift_that_looks_like_label_shift():
    """Each target favours one end of the model's score."""
    rng, covered, widths = np.random.default_rng(0), [], []
    for seed in range(20):
        separation, share = rng.uniform(0.7, 2.5), rng.uniform(0.1, 0.5)
        before, pool = (
            binary(share, seed, 2000, separation),
            binary(share, seed + 50, 4000, separation),
        )
        odds = pool.outputs.logits[:, 1]
        lean = rng.normal(0, 0.7) * (odds - odds.mean()) / odds.std()
        kept = np.flatnonzero(lean > rng.logistic(size=len(odds)))
        after = LabelledData(pool.outputs[kept], pool.labels[kept], 2)
        found = estimate_performance(RAW_BINARY, BINARY, before, after.outputs).accuracy
        covered.append(holds(found, accuracy(after)))
        widths.append(found.high - found.low)
    assert np.mean(covered) >= 0.8
    assert np.mean(widths) < 0.25


@pytest.mark.parametrize(
    ("score", "jitter", "share"), [(-7, 0, 1), (0, 0, 1), (-4, 0.1, 1), (-2, 0, 0.7)]
)
def test_a_model_stuck_on_one_score_gets_no_estimate(score, jitter, share):
    spec = replace(BINARY, costs=DenseCosts((), np.array([[0, 1], [20, 0.0]])))
    logits = binary(0.05, seed=2, count=500).outputs.logits
    stuck = int(share * 500)
    logits[:stuck, 1] = score + jitter * np.random.default_rng(0).normal(size=stuck)
    found = estimate_performance(RAW_BINARY, spec, binary(0.05, seed=1), Outputs(logits))
    assert "stuck" in found.withheld and found.warnings == [found.withheld]
    assert found.accuracy is found.cost is found.recall is found.balanced_accuracy is None
    assert (found.drift.kind, found.moved_classes) == ("other", [])


def test_a_model_that_always_repeated_its_scores_is_not_called_stuck():
    before, after = (binary(0.02, seed) for seed in (1, 2))
    coarse = [
        Outputs(probabilities=softmax(each.outputs.logits).round(1)) for each in (before, after)
    ]
    assert np.mean(coarse[1].probabilities[:, 1] == 0) > 0.8
    found = estimate_performance(RAW_BINARY, BINARY, replace(before, outputs=coarse[0]), coarse[1])
    assert holds(found.accuracy, accuracy(after))


def test_no_rare_class_of_a_long_tail_seems_to_grow_without_a_shift():
    prior = np.geomspace(1, 0.002, 200) / np.geomspace(1, 0.002, 200).sum()

    def drawn(seed):
        rng = np.random.default_rng(seed)
        labels = rng.choice(200, 2000, p=prior)
        evidence = rng.normal(size=(2000, 200)) + 2 * np.eye(200)[labels]
        return LabelledData(Outputs((3 * evidence + np.log(prior)).astype("f")), labels, 200)

    before, spec = drawn(0), ModelSpec(tuple(map(str, range(200))))
    prepared = Reference.of(before, Adjuster(spec.classes))
    assert np.count_nonzero(before.class_sizes == 0) > 20
    for seed in (1, 2):
        found = estimate(prepared, drawn(seed).outputs, spec)
        assert (found.drift.kind, found.moved_classes) == ("none", [])
        assert np.max(found.class_prior - 2 * prior) < 0.005
        assert np.mean((found.class_prior_low <= prior) & (prior <= found.class_prior_high)) > 0.88


def test_adapting_is_refused_unless_label_shift_explains_the_drift(reference):
    assert "not clearly changed" in adaptation(reference, rows(seed=1).outputs).refusal
    biased = rows(seed=2, signal=0.6, bias=np.array([4, 0, 0, 0, 0]))
    assert "does not explain" in adaptation(reference, biased.outputs).refusal
    found = adaptation(reference, rows(seed=3, mix=SKEWED).outputs)
    (least,) = found.plausible_priors
    assert found.refusal is None
    assert 0.2 < least[0] < found.prior[0]


def test_small_moves_of_many_classes_are_sure_together_though_none_is_alone():
    (_, before), (spec, pool) = long_tailed(3000, 100), long_tailed(6000, 100, seed=1)
    kept = np.flatnonzero((pool.labels < 50) | (np.arange(6000) % 2 == 0))[:2000]
    found = adaptation(Reference.of(before, Adjuster(spec.classes)), pool.outputs[kept])
    (least,) = found.plausible_priors
    assert found.refusal is None
    assert 0.52 < sum(least[:50]) < sum(found.prior[:50]) < 0.7


@pytest.mark.parametrize(("separation", "promoted"), [(2.5, True), (1.6, False)])
def test_the_gain_from_adapting_must_survive_the_priors_uncertainty(separation, promoted):
    """For a weak classifier, the same outputs could as well come from covariate shift."""
    before, after = (binary(share, 3, 4000, separation) for share in (0.2, 0.45))
    found = adaptation(Reference.of(before, RAW_BINARY), after.outputs)
    old, new = (
        fit(before, BINARY, FitRequest("vector", "log_loss", prior=p)) for p in (None, found.prior)
    )
    assert found.refusal is None and new.judge(old.version, PromotionConditions()).promoted
    conditions = PromotionConditions(priors=found.plausible_priors)
    assert new.judge(old.version, conditions).promoted == promoted


@pytest.mark.parametrize("share", [0.05, 0.15])
def test_precision_recall_and_cost_follow_a_threshold_and_each_rows_amount(share):
    def with_amounts(data, mean):
        amounts = np.random.default_rng(mean).exponential(mean, len(data))
        return replace(data, outputs=replace(data.outputs, columns=RowColumns(amounts=amounts)))

    costs = AmountCosts((), np.array([[0, 5], [0, 5.0]]), np.array([[0, 0], [1, 0.0]]))
    version, spec = replace(RAW_BINARY, rule=Threshold(1, 0.1)), replace(BINARY, costs=costs)
    before, after = (
        with_amounts(binary(0.05, 1, 8000), 50),
        with_amounts(binary(share, 2, 8000), 200),
    )
    found = estimate_performance(version, spec, before, after.outputs)
    flagged, fraud = version.score(after.outputs).decided == 1, after.labels == 1
    cost = costs.at(after.columns.amounts).between(after.labels, 1 * flagged).mean()
    assert found.target_class == "fraud"
    for interval, truth in [
        (found.accuracy, np.mean(flagged == fraud)),
        (found.precision, fraud[flagged].mean()),
        (found.recall, flagged[fraud].mean()),
        (found.cost_interval, cost),
    ]:
        assert holds(interval, truth)
        assert interval.high - interval.low < 0.85 * truth
    bare = estimate_performance(version, spec, before, Outputs(after.outputs.logits))
    assert bare.cost is None and "`amounts`" in bare.warnings[-1]


def test_weights_count_as_repeated_rows_but_widen_the_interval():
    def both(data, counts):
        weighted = replace(data.outputs, columns=RowColumns(weights=counts[data.labels] * 1.0))
        repeated = np.repeat(np.arange(len(data)), counts[data.labels])
        return replace(data, outputs=weighted), LabelledData(
            data.outputs[repeated], data.labels[repeated], 2
        )

    references, targets = (
        both(binary(0.4, 1), np.array([4, 1])),
        both(binary(0.4, 2), np.array([1, 2])),
    )
    weighted, repeated = (
        estimate_performance(RAW_BINARY, BINARY, before, after.outputs)
        for before, after in zip(references, targets, strict=True)
    )
    assert weighted.reference_prior == pytest.approx(repeated.reference_prior)
    assert weighted.class_prior == pytest.approx(repeated.class_prior, abs=0.025)
    assert weighted.accuracy.estimate == pytest.approx(repeated.accuracy.estimate, abs=0.015)
    assert asdict(weighted.by_method) == pytest.approx(asdict(repeated.by_method), abs=0.005)
    assert weighted.recall.low < repeated.recall.low


def test_a_version_that_calibrates_by_segment_is_scored_with_the_rows_segments():
    def by_country(seed):
        data, abroad = (
            binary(0.2, seed, 2000),
            np.random.default_rng(seed + 9).integers(2, size=2000),
        )
        logits = data.outputs.logits + np.outer(abroad, [0, 3]).astype("f")
        columns = RowColumns(segments={"country": Categorical(abroad, ("home", "abroad"))})
        return replace(data, outputs=Outputs(logits, columns=columns))

    before, after = by_country(1), by_country(2)
    adjuster = fit(before, BINARY, FitRequest()).adjuster
    assert "segments.country" in adjuster.needs
    truth = np.mean(adjuster.score(after.outputs).decided == after.labels)
    found = estimate_performance(adjuster, BINARY, before, after.outputs).accuracy
    assert found.estimate == pytest.approx(truth, abs=0.025)
    with pytest.raises(InputError, match="country"):
        estimate_performance(adjuster, BINARY, before, Outputs(after.outputs.logits))


def test_a_multi_label_model_is_refused_by_name():
    with pytest.raises(InputError, match="multi-label"):
        estimate_performance(RAW, replace(SPEC, task="multilabel"), rows(50), rows(50).outputs)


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
            found = estimate(
                prepared, Outputs(logits), replace(SPEC, costs=DenseCosts((), 1 - np.eye(5)))
            )
            if not found.withheld:
                assert (
                    0 <= found.accuracy.low <= found.accuracy.estimate <= found.accuracy.high <= 1
                )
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
