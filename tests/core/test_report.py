"""Reports against scikit-learn, scipy and loops."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.fit import fit
from calibrant.core.metrics.calibration import ece
from calibrant.core.metrics.classes import groups_of
from calibrant.core.metrics.report import compare, report
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest
from tests.support.data import long_tailed


def looped_ece(confidence, correct, edges):
    total = 0
    for at in range(len(edges) - 1):
        rows = ((confidence > edges[at]) | (at == 0)) & (confidence <= edges[at + 1])
        if rows.any():
            total += rows.mean() * abs(confidence[rows].mean() - correct[rows].mean())
    return total


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:The number of unique classes")
@pytest.mark.parametrize(("rows", "classes"), [(400, 2), (900, 12), (60, 40), (1500, 400)])
def test_figures_agree_with_references(rows, classes):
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
def test_rows_without_mistakes_score_exactly_one_and_leave_room_for_doubt(rows):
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
