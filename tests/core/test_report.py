"""Reports against scikit-learn, scipy and loops."""

import re
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import AmountCosts
from calibrant.core.data.columns import checked_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import fit
from calibrant.core.metrics.calibration import ece
from calibrant.core.metrics.classes import groups_of
from calibrant.core.metrics.report import Options, compare, report
from calibrant.core.outputs import OUT_OF_SCOPE, Outputs
from calibrant.core.request import FitRequest
from calibrant.errors import InputError
from tests.support.data import long_tailed
from tests.support.penalties import random_dense, random_tree


def looped_ece(confidence, correct, edges):
    total = 0
    for at in range(len(edges) - 1):
        rows = ((confidence > edges[at]) | (at == 0)) & (confidence <= edges[at + 1])
        if rows.any():
            total += rows.mean() * abs(confidence[rows].mean() - correct[rows].mean())
    return total


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:The number of unique classes")
@pytest.mark.parametrize(("rows", "classes"), [(400, 2), (900, 12), (60, 40), (1500, 400)])
def test_metrics_agree_with_references(rows, classes):
    spec, data = long_tailed(rows, classes, sharpness=0.7)
    found = report(Adjuster(spec.classes), data, spec)
    y, p, every = data.labels, softmax(data.outputs.logits.astype(float), axis=1), range(classes)
    top, right, even = p.max(axis=1), p.argmax(axis=1) == y, np.linspace(0, 1, 16)
    expected = {
        "accuracy": right.mean(),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, p.argmax(axis=1)),
        "macro_f1": metrics.f1_score(y, p.argmax(axis=1), average="macro"),
        "log_loss": metrics.log_loss(y, p, labels=every),
        "brier": metrics.brier_score_loss(y, p, labels=every),
        "ece": looped_ece(top, right, even),
        "adaptive_ece": looped_ece(top, right, np.quantile(top, even)),
        "classwise_ece": np.mean([looped_ece(p[:, k], y == k, even) for k in every]),
    }
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, abs=1e-5)
    assert found.top_k_accuracy == {
        str(k): metrics.top_k_accuracy_score(y, p, k=k, labels=every)
        for k in (2, 3, 5, 10)
        if k < classes
    }

    recalls = metrics.recall_score(y, p.argmax(1), labels=every, average=None, zero_division=np.nan)
    assert [c.recall for c in found.per_class] == [None if np.isnan(r) else r for r in recalls]
    mistakes = metrics.confusion_matrix(y, p.argmax(axis=1), labels=every) * (1 - np.eye(classes))
    assert found.most_confused[0].rows == mistakes.max()
    assert sum(group.rows for group in found.groups.values() if group) == rows
    for entry in found.reliability:
        hits = round(entry.accuracy * entry.rows)
        wilson = stats.binomtest(hits, entry.rows).proportion_ci(method="wilson")
        assert (entry.low, entry.high) == pytest.approx(tuple(wilson), abs=1e-6)


@pytest.mark.parametrize("rows", [60, 63, 100])
def test_rows_without_mistakes_score_exactly_one_with_an_interval_below_it(rows):
    spec, data = long_tailed(rows, 3)
    perfect = replace(data, outputs=Outputs(np.eye(3, dtype=np.float32)[data.labels]))
    found = report(Adjuster(spec.classes), perfect, spec)
    assert found.accuracy == found.balanced_accuracy == 1
    assert {group.balanced_accuracy for group in found.groups.values()} == {1}
    assert found.intervals["balanced_accuracy"].low <= found.intervals["accuracy"].low < 0.97


def test_both_end_bins_are_closed():
    assert ece(np.array([0.0, 1.0]), np.array([True, False]), np.full(2, 0.5)) == 1


def test_a_masked_true_class_loses_a_finite_amount():
    spec, data = long_tailed(2, 3)
    data = replace(data, outputs=Outputs(np.array([[-np.inf, 0, 0]] * 2)), labels=np.array([0, 1]))
    expected = metrics.log_loss([0, 1], [[0, 0.5, 0.5]] * 2, labels=[0, 1, 2])
    assert report(Adjuster(spec.classes), data, spec).log_loss == pytest.approx(expected)


@pytest.mark.parametrize(
    ("counts", "groups"),
    [
        ([10, 900, 90], [2, 0, 1]),
        ([900, 10], [0, 2]),
        ([9, 8, 7, 6, 5, 4], [0, 0, 1, 1, 2, 2]),
        ([500] * 8 + [5], [0] * 8 + [2]),
    ],
)
def test_groups_are_thirds_that_keep_equal_counts_together(counts, groups):
    assert groups_of(np.array(counts)).tolist() == groups


def test_a_comparison_gives_the_paired_interval():
    spec, data = long_tailed(3000, 8)
    after, before = fit(data, spec, FitRequest("ala")).adjuster, Adjuster(spec.classes)
    new, old = (1.0 * (a.score(data.outputs).decided == data.labels) for a in (after, before))
    found = compare(after, before, data, spec)
    change, paired = found.change["accuracy"], stats.ttest_rel(new, old).confidence_interval()
    assert (change.low, change.high) == pytest.approx(tuple(paired), abs=1e-4)
    assert found.fixed - found.broken == (new - old).sum()


def with_columns(data, **columns):
    outputs = replace(data.outputs, columns=checked_columns(len(data), **columns))
    return replace(data, outputs=outputs)


def flattened(document, path=""):
    if not isinstance(document, dict | list):
        return {path: document}
    items = document.items() if isinstance(document, dict) else enumerate(document)
    return {k: v for key, item in items for k, v in flattened(item, f"{path}.{key}").items()}


@pytest.mark.parametrize("classes", [2, 6])
def test_whole_number_weights_give_the_metrics_of_repeated_rows(classes):
    (spec, data), rng = long_tailed(300, classes), np.random.default_rng(0)
    spec = replace(spec, costs=random_dense(rng, classes), hierarchy=random_tree(rng, classes))
    adjuster = fit(
        data, spec, FitRequest("vector", "cost", coverage=0.9, target_accuracy=0.8)
    ).adjuster
    weights, segments = rng.integers(4, size=300), {"shop": rng.integers(3, size=300)}
    weighted = with_columns(data, weights=weights, segments=segments)
    repeated = with_columns(data, segments=segments).take(np.repeat(np.arange(300), weights))

    counts = r"rows|count|low|high|changed|fixed|broken|critical|\d\.(predicted|mistakes)$"
    ranked_by_counts = "worst_segments|nodes|points"
    for result in (partial(report, adjuster), partial(compare, adjuster, Adjuster(spec.classes))):
        found, expected = (flattened(asdict(result(each, spec))) for each in (weighted, repeated))
        compared = [key for key in expected if not re.search(f"{counts}|{ranked_by_counts}", key)]
        assert len(compared) > 20
        assert {k: found[k] for k in compared} == pytest.approx(
            {k: expected[k] for k in compared}, abs=1e-5
        )


def test_intervals_use_the_effective_sample_size():
    spec, data = long_tailed(400, 3)

    def width(rows, metric="log_loss"):
        interval = report(Adjuster(spec.classes), rows, spec).intervals[metric]
        return interval.high - interval.low

    assert width(with_columns(data, weights=np.full(400, 50))) == pytest.approx(width(data))
    copies = replace(
        data, outputs=data.outputs[np.arange(2000) % 400], labels=np.tile(data.labels, 5)
    )
    assert width(with_columns(copies, groups=np.arange(2000) % 400)) == pytest.approx(width(data))
    skewed = with_columns(data, weights=np.where(np.arange(400) < 40, 100, 1))
    assert width(skewed, "accuracy") > 2 * width(data, "accuracy")


@pytest.mark.parametrize(("classes", "positive"), [(2, None), (2, 0), (5, 3), (5, None)])
def test_ranking_metrics_and_the_curve_agree_with_scikit_learn(classes, positive):
    spec, data = long_tailed(600, classes, sharpness=0.7)
    weights = np.random.default_rng(0).uniform(0.2, 2, 600)
    data = with_columns(
        replace(data, outputs=Outputs(data.outputs.logits.round(2 * classes - 4))), weights=weights
    )
    name = None if positive is None else spec.classes[positive]
    found = report(Adjuster(spec.classes), data, spec, Options(positive=name))
    p, truth = (
        softmax(data.outputs.logits.astype(float), axis=1).round(12),
        np.eye(classes)[data.labels],
    )
    column = positive if positive is not None else 1 if classes == 2 else slice(None)
    p, truth = p[:, column], truth[:, column]
    assert found.roc_auc == pytest.approx(metrics.roc_auc_score(truth, p, sample_weight=weights))
    assert found.average_precision == pytest.approx(
        metrics.average_precision_score(truth, p, sample_weight=weights)
    )
    if p.ndim == 2:
        assert found.curve is None
        return
    decided = data.outputs.logits.argmax(axis=1) == column
    for point in (*found.curve.points[::9], found.curve.version):
        flagged = decided if point is found.curve.version else p >= point.threshold
        assert point.precision.estimate == pytest.approx(
            np.average(truth, weights=weights * flagged)
        )
        assert point.recall.estimate == pytest.approx(np.average(flagged, weights=weights * truth))
        assert (
            point.rate.low <= np.average(flagged, weights=weights) + 1e-9 <= point.rate.high + 2e-9
        )


def test_the_worst_segment_is_found_among_many_without_false_alarms():
    rng, spec = np.random.default_rng(0), ModelSpec(("no", "yes"))
    segments = {f"column-{at}": rng.integers(1000, size=20_000) for at in range(9)}
    segments["country"] = rng.choice(["de", "fr", "it", ""], 20_000, p=[0.6, 0.3, 0.02, 0.08])
    claimed = rng.beta(1, 9, 20_000)
    labels = (rng.random(20_000) < claimed + 0.2 * (segments["country"] == "it")).astype(int)
    data = LabelledData(Outputs(probabilities=np.column_stack([1 - claimed, claimed])), labels, 2)
    found = report(Adjuster(spec.classes), with_columns(data, segments=segments), spec)

    worst, rows = found.worst_segments[0], segments["country"] == "it"
    assert worst is found.segments["country"]["it"]
    assert (worst.predicted, worst.observed) == pytest.approx(
        (claimed[rows].mean(), labels[rows].mean())
    )
    every = [each for column in found.segments.values() for each in column.values()]
    assert len(every) == 9003
    assert [each for each in every if not each.gap.low <= 0 <= each.gap.high] == [worst]
    exact = stats.binomtest(labels[rows].sum(), rows.sum()).proportion_ci(1 - 0.05 / 9003)
    assert (worst.predicted - worst.gap.high, worst.predicted - worst.gap.low) == pytest.approx(
        tuple(exact)
    )


def test_each_row_costs_what_its_own_amount_says():
    (spec, data), amounts = long_tailed(300, 2), np.random.default_rng(0).exponential(100, 300)
    costs = AmountCosts((), np.array([[0, 30.0], [0, 30]]), np.array([[0, 0], [0.5, 0]]))
    spec, flagged = replace(spec, costs=costs), data.outputs.logits.argmax(axis=1)
    found = report(Adjuster(spec.classes), with_columns(data, amounts=amounts), spec)
    expected = np.where(flagged, 30, data.labels * amounts / 2).mean()
    assert (found.cost, found.costs.raw) == pytest.approx((expected, expected))
    assert sum(pair.count * pair.cost for pair in found.costs.pairs) == pytest.approx(
        300 * expected
    )

    assert report(Adjuster(spec.classes), data, spec).costs is None
    with pytest.raises(InputError, match="amounts"):
        report(Adjuster(spec.classes, rule=costs), data, spec)


def test_out_of_scope_rows_are_mistakes_unless_abstained_on():
    spec, data = long_tailed(1500, 4)
    outside, logits = np.arange(1500) % 5 == 0, data.outputs.logits.copy()
    logits[outside] /= 8
    data = replace(
        data, outputs=Outputs(logits), labels=np.where(outside, OUT_OF_SCOPE, data.labels)
    )
    outcome = fit(data, spec, FitRequest("temperature", target_accuracy=0.8))
    scored = outcome.adjuster.score(data.outputs)
    right, abstained = (
        scored.decided == data.labels,
        outcome.adjuster.extras["abstain"].answer(scored),
    )

    found, raw = report(outcome.adjuster, data, spec), report(Adjuster(spec.classes), data, spec)
    assert (raw.rows, raw.out_of_scope.rows) == (1500, 300)
    assert (raw.accuracy, outcome.metrics.raw.accuracy) == pytest.approx((right.mean(),) * 2)
    assert found.accuracy == pytest.approx((right | (abstained & outside)).mean())
    assert found.accuracy == pytest.approx(outcome.metrics.accuracy)
    assert found.out_of_scope.abstained.estimate == pytest.approx(abstained[outside].mean())
    assert found.abstention.accuracy.estimate == pytest.approx(right[~abstained].mean())
    assert raw.per_class[0].precision == pytest.approx(right[scored.decided == 0].mean())
    assert raw.log_loss == pytest.approx(
        report(Adjuster(spec.classes), data.known(), spec).log_loss
    )


def test_the_interval_of_a_change_allows_for_rare_rows_that_the_sample_missed():
    rng, spec = np.random.default_rng(0), ModelSpec(("no", "yes"))
    chance = np.where(rng.random(5000) < 0.6, 0.015, rng.uniform(0.1, 0.9, 5000))
    votes, labels = chance.round(1), (rng.random(5000) < chance).astype(int)  # Many are 0.
    data = LabelledData(Outputs(probabilities=np.column_stack([1 - votes, votes])), labels, 2)
    raw, covered = Adjuster(spec.classes), []
    for rows in np.arange(1000).reshape(20, 50):
        outcome = fit(data.take(rows), spec, FitRequest("beta"))
        truth = compare(outcome.adjuster, raw, data, spec).change
        found = outcome.metrics.change
        covered.append([found[k].low <= truth[k].estimate <= found[k].high for k in truth])
    assert np.mean(covered) >= 0.92
    assert np.mean(covered, axis=0).min() >= 0.85


def test_decisions_that_cannot_change_have_no_interval_of_change():
    spec, data = long_tailed(60, 3)
    change = fit(data, spec, FitRequest("temperature")).metrics.change
    assert (change["accuracy"].low, change["accuracy"].high) == (0, 0)
    assert change["log_loss"].low < change["log_loss"].high
