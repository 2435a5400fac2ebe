"""Held-out rows stay held out: folds, groups, copies of a row, and the class-order test."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import expit

from calibrant.core.adjuster.steps import Average
from calibrant.core.data.duplicates import deduplicated, row_hashes
from calibrant.core.fit import fit
from calibrant.core.methods import CALIBRATORS
from calibrant.core.request import FitRequest
from calibrant.core.selection.diagnostics import at_chance
from calibrant.core.selection.folds import held_out_rows
from calibrant.errors import InputError
from tests.support.calibration import (
    binary_rows,
    plain_spec,
    repeated,
    rows_of,
    truth,
    with_columns,
)
from tests.support.data import long_tailed


def test_folds_are_stratified_and_stop_when_there_are_enough_rows():
    labels = np.repeat([0, 1, 2], [50, 10, 5])
    assert [np.bincount(labels[r]).tolist() for r in held_out_rows(labels)] == [[10, 2, 1]] * 5
    assert [len(rows) for rows in held_out_rows(np.arange(60_000) % 7)] == [12_000]
    assert [len(rows) for rows in held_out_rows(np.arange(5_000) * 4)] == [1000, 1000]


def test_a_group_stays_in_one_fold_and_a_rare_class_is_spread_over_them():
    groups = np.random.default_rng(0).permutation(np.arange(300) // 6) * 7
    labels = np.isin(np.arange(300), np.unique(groups, return_index=True)[1][:5]).astype(int)
    folds = held_out_rows(labels, groups)
    assert np.array_equal(np.sort(np.concatenate(folds)), np.arange(300))
    assert [len(set(groups[rows])) for rows in folds] == [10] * 5
    assert [labels[rows].sum() for rows in folds] == [1] * 5


def test_two_groups_make_two_folds_and_one_is_refused():
    labels = np.arange(10) % 2
    assert len(held_out_rows(labels, np.arange(10) // 5)) == 2
    with pytest.raises(InputError, match="same group"):
        held_out_rows(labels, np.zeros(10, int))


@dataclass(frozen=True)
class Saw:
    """A step that changes nothing, and remembers the rows that its fit was given."""

    rows: frozenset

    def apply(self, logits):
        return logits


def rows_seen(steps):
    members = (member for step in steps if isinstance(step, Average) for member in step.members)
    own = (step.rows for step in steps if isinstance(step, Saw))
    return frozenset().union(*own, *map(rows_seen, members))


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("method", ["auto", "vector", "mla", "spline+count-aware"])
def test_no_fit_sees_a_row_that_it_is_scored_on_nor_its_copies_nor_its_group(
    method, grouped, monkeypatch
):
    spec, once = long_tailed(60, 3)
    counts = np.random.default_rng(0).integers(1, 4, 60)
    source = np.repeat(np.arange(60) // (4 if grouped else 1), counts)
    data = with_columns(repeated(once, counts), groups=source if grouped else None)

    def sources(rows):
        return frozenset(source[slice(None) if rows.index is None else rows.index].tolist())

    for name, real in CALIBRATORS.items():

        def recording(rows, problem, real=real):
            fitted = real.fit(rows, problem)
            return replace(fitted, steps=(*fitted.steps, Saw(sources(rows))))

        monkeypatch.setitem(CALIBRATORS, name, replace(real, fit=recording))

    outcome = fit(data, spec, FitRequest(method))

    everything = frozenset(source.tolist())
    assert rows_seen(outcome.adjuster.steps) == everything
    assert len(outcome.held_out.parts) == 5
    for adjuster, held_out in outcome.held_out.parts:
        assert rows_seen(adjuster.steps) == everything - sources(held_out)


def test_data_sent_five_times_over_fits_and_reports_as_when_sent_once():
    once = rows_of(*truth(100, 8, spread=1.5))
    five = once.take(np.tile(np.arange(100), 5))
    five = replace(five, outputs=once.outputs[five.index], index=None)
    expected, found = (fit(each, plain_spec(8), FitRequest(coverage=0.9)) for each in (once, five))
    assert found.fitted.params["chosen"] == expected.fitted.params["chosen"]
    assert found.metrics.log_loss == pytest.approx(expected.metrics.log_loss)
    assert found.metrics.change["log_loss"].high == pytest.approx(
        expected.metrics.change["log_loss"].high
    )
    assert found.adjuster.extras["sets"].thresholds == pytest.approx(
        expected.adjuster.extras["sets"].thresholds
    )


def tree(rows, leaves, seed=0, rate=0.0):
    """A model with a few scores, and labels that are drawn afresh for each row."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(rate, 2, leaves)[rng.integers(leaves, size=rows)]
    return binary_rows(odds, rng.random(rows) < expit(odds))


@pytest.mark.parametrize(
    ("rows", "leaves", "rate"), [(50, 4, 0), (200, 12, -4), (300, 400, -7), (2000, 300, 0)]
)
def test_honest_ties_are_not_taken_for_copies(rows, leaves, rate):
    kept = [len(deduplicated(tree(rows, leaves, seed, rate))) for seed in range(30)]
    assert kept == [rows] * 30


def test_copies_are_merged_beside_a_large_block_of_ties():
    logits, labels = truth(300, 2)
    counts = np.where(np.arange(300) % 2, 3, 1)
    odds = np.append(np.repeat(logits[:, 1] - logits[:, 0], counts), np.full(400, -9))
    merged = deduplicated(binary_rows(odds, np.append(np.repeat(labels, counts), [0] * 400)))
    assert merged.columns.weights.tolist() == [*counts, *[1] * 400]


def test_rows_that_differ_in_their_amounts_are_not_copies():
    twice = repeated(rows_of(*truth(100, 3)), 2)
    assert len(deduplicated(twice)) == 100
    assert len(deduplicated(with_columns(twice, amounts=np.arange(200.0)))) == 200


def test_a_table_of_counts_fits_as_the_rows_that_it_counts():
    data = tree(3000, 6)
    _, first, counts = np.unique(row_hashes(data), return_index=True, return_counts=True)
    table = binary_rows(3 * data.outputs.logits[first, 1], data.labels[first])
    expected, found = (
        fit(each, plain_spec(2), FitRequest())
        for each in (repeated(table, counts), with_columns(table, weights=1.0 * counts))
    )
    assert found.metrics.log_loss == pytest.approx(expected.metrics.log_loss, rel=1e-4)
    assert found.metrics.log_loss < 0.9 * found.metrics.raw.log_loss


@pytest.mark.parametrize("classes", [3, 500])
def test_a_rows_hash_depends_on_its_content_alone(classes):
    logits, labels = truth(400, classes)
    logits[:, :-2], logits[:, -1] = 0, abs(logits[:, -1])
    hashes = row_hashes(rows_of(logits, labels))
    assert len(set(hashes.tolist())) == 400
    some = rows_of(logits[::-7].astype(np.float64), labels[::-7], features=logits[::-7])
    assert np.array_equal(row_hashes(some), hashes[::-7])
    assert not np.isin(row_hashes(rows_of(logits, (labels + 1) % classes)), hashes).any()


def scored(rows, positives, separation, seed):
    labels = np.arange(rows) < positives
    odds = np.random.default_rng(seed).normal(separation * (labels - 0.5), 1)
    return binary_rows(separation * odds + np.log(positives / (rows - positives)), labels)


@pytest.mark.parametrize(
    ("rows", "positives", "separation"), [(50, 25, 0.8), (50, 1, 1.0), (1000, 8, 0.8), (20, 5, 1.5)]
)
def test_a_small_or_rare_positive_set_is_not_suspected(rows, positives, separation):
    assert sum(at_chance(scored(rows, positives, separation, seed)) for seed in range(60)) <= 1


@pytest.mark.parametrize(("rows", "positives"), [(50, 20), (200, 6), (5000, 30)])
def test_swapped_classes_are_caught(rows, positives):
    sets = (scored(rows, positives, 1.5, seed) for seed in range(20))
    assert all(at_chance(replace(data, labels=1 - data.labels)) for data in sets)


def test_labels_that_are_off_by_one_among_similar_classes_are_caught():
    logits, labels = truth(600, 20, spread=6)
    logits += 0.3 * np.roll(logits, 1, axis=1)
    assert not at_chance(rows_of(logits, labels))
    assert at_chance(rows_of(logits, (labels + 1) % 20))


def test_a_model_that_never_predicts_its_rare_class_is_not_suspected():
    logits, labels = truth(600, 2)
    assert not at_chance(rows_of(logits + np.float32([50, 0]), labels))
