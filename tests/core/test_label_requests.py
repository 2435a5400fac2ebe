"""Label requests: the draw, and the metrics that its labels give."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from calibrant.core.adjuster.adjuster import Adjuster, Threshold
from calibrant.core.adjuster.costs import AmountCosts, DenseCosts
from calibrant.core.arrays import softmax
from calibrant.core.outputs import OUT_OF_SCOPE, UNLABELLED, RowColumns
from calibrant.core.shift import label_requests
from calibrant.core.shift.label_requests import LabelRequest, labelled_metrics, request_labels
from calibrant.core.version import from_json
from calibrant.errors import InputError
from tests.support.shifts import BINARY, RAW, SPEC, binary, rows

VERSION = Adjuster(BINARY.classes, rule=Threshold(1, 0.15))
COSTS = AmountCosts((), np.array([[0, 5], [0, 5.0]]), np.array([[0, 0], [1, 0.0]]))
PRICED = replace(BINARY, costs=COSTS)
METRICS = ("accuracy", "precision", "recall", "cost")


def shifted(count):
    """Weighted rows with amounts, whose probabilities are wrong; and their true metrics."""
    data, rng = binary(0.2, 0, count, signal=0.7), np.random.default_rng(1)
    columns = RowColumns(
        weights=rng.integers(1, 4, count) * 1.0, amounts=rng.exponential(50, count)
    )
    outputs = replace(data.outputs, columns=columns)
    flagged, fraud, weights = VERSION.score(outputs).decided, data.labels, columns.weights
    truths = [
        np.average(flagged == fraud, weights=weights),
        np.average(fraud, weights=weights * flagged),
        np.average(flagged, weights=weights * fraud),
        np.average(COSTS.at(columns.amounts).between(fraud, flagged), weights=weights),
    ]
    return outputs, data.labels, truths


def test_rows_are_drawn_in_proportion_to_their_uncertainty():
    outputs = rows(60).outputs
    confidence = softmax(outputs.logits).max(axis=1)
    sizes = np.sqrt(confidence * (1 - confidence)) + 0.15
    drawn = [request_labels(RAW, SPEC, outputs, 10, seed).rows for seed in range(600)]
    assert {len(set(each)) for each in drawn} == {10}
    assert np.bincount(np.ravel(drawn)) / 600 == pytest.approx(10 * sizes / sizes.sum(), abs=0.06)


def test_metrics_are_unbiased_and_covered_though_the_probabilities_are_wrong():
    outputs, labels, truths = shifted(2000)
    requests = [request_labels(VERSION, PRICED, outputs, 100, seed) for seed in range(300)]
    found = [labelled_metrics(each, labels[each.rows], PRICED) for each in requests]
    for name, truth in zip(METRICS, truths, strict=True):
        intervals = [getattr(each, name) for each in found]
        assert np.mean([each.estimate for each in intervals]) == pytest.approx(truth, rel=0.05)
        assert 0.85 <= np.mean([each.low <= truth <= each.high for each in intervals]) < 0.99, name


def test_the_interval_of_a_cost_is_not_negative():
    data, costs = binary(0.01, 0), DenseCosts((), np.array([[0, 1], [500, 0.0]]))
    spec = replace(BINARY, costs=costs)
    request = request_labels(VERSION, spec, data.outputs, 30, 0)
    cost = labelled_metrics(request, np.zeros(30, int), spec).cost
    assert 0 == cost.low <= cost.estimate < cost.high


def test_a_sample_of_many_rows_gives_nearly_the_same_variance_of_cost(monkeypatch):
    outputs, _, _ = shifted(20_000)
    whole = request_labels(VERSION, PRICED, outputs, 100, 0).expected["cost"]
    monkeypatch.setattr(label_requests, "_VARIANCE_LOGITS", 10_000)
    sampled = request_labels(VERSION, PRICED, outputs, 100, 0).expected["cost"]
    assert (sampled.mean, sampled.values) == (whole.mean, whole.values)
    assert sampled.variance == pytest.approx(whole.variance, rel=0.25)


def test_labelling_every_row_gives_the_exact_metrics_after_a_trip_through_json():
    outputs, labels, truths = shifted(80)
    stored = json.dumps(asdict(request_labels(VERSION, PRICED, outputs, 500)))
    request = from_json(LabelRequest, json.loads(stored))
    found = labelled_metrics(request, labels[request.rows], PRICED)
    for name, truth in zip(METRICS, truths, strict=True):
        assert list(asdict(getattr(found, name)).values()) == pytest.approx([truth] * 3, abs=1e-5)


def test_skipped_rows_are_warned_of_and_rows_of_no_class_are_mistakes():
    request = request_labels(RAW, SPEC, rows(40).outputs, 40)
    labels = np.array(request.decided)
    labels[:10] = OUT_OF_SCOPE
    assert labelled_metrics(request, labels, SPEC).accuracy.estimate == pytest.approx(0.75)
    labels[:10] = UNLABELLED
    found = labelled_metrics(request, labels, SPEC)
    assert found.labelled_rows == 30 and "10 rows have no label" in found.warnings[0]
    assert found.accuracy.low < found.accuracy.high
    with pytest.raises(InputError, match="40 rows were requested"):
        labelled_metrics(request, labels[:39], SPEC)
