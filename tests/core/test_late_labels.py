"""Realised metrics under each way in which rows come to be labelled."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_score, recall_score

from calibrant.core.shift.late_labels import ServedRows, realised_metrics
from tests.support.late_labels import SELECTIONS, SPEC, served


def test_weighted_metrics_match_scikit_learn():
    rows, truth = served("alerts, and 3% at random", seed=0)
    found, known = realised_metrics(rows, SPEC, 1), rows.labelled
    weights = 1 / np.array([known[rows.decided == each].mean() for each in (0, 1)])[rows.decided]
    given = truth[known], rows.decided[known]
    for interval, score in [
        (found.accuracy, accuracy_score),
        (found.precision, precision_score),
        (found.recall, recall_score),
    ]:
        assert interval.estimate == pytest.approx(score(*given, sample_weight=weights[known]))


def test_the_interval_of_a_cost_is_not_negative():
    labels = np.array([1] + [0] * 99)
    rows = ServedRows(np.zeros(100, int), np.full(100, 0.99), np.ones(100), labels)
    cost = realised_metrics(rows, SPEC, 1).cost
    assert (cost.low, cost.estimate) == (0, pytest.approx(0.05))


@pytest.mark.parametrize("selection", SELECTIONS)
def test_labels_are_weighted_to_cover_the_truth_or_are_withheld(selection):
    expected, covered = SELECTIONS[selection][0], []
    for seed in range(20):
        rows, truth = served(selection, seed)
        found = realised_metrics(rows, SPEC, 1)
        assert found.label_sample == expected
        if expected == "unfair":
            assert found.accuracy is found.recall is found.cost is None
        else:
            covered.append(
                found.accuracy.low <= np.mean(truth == rows.decided) <= found.accuracy.high
            )
    assert covered.count(False) <= 3


def test_a_few_labels_among_many_rows_give_no_metric():
    rows, _ = served("2% at random", seed=0, count=500)
    found = realised_metrics(rows, SPEC, 1)
    assert 0 < found.labelled_rows < 20
    assert found.accuracy is None
    assert "too few" in found.withheld
