"""Checks that every registered method must pass."""

import json
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest

from calibrant.core.fit import fit
from calibrant.core.methods import CALIBRATORS
from calibrant.core.selection import METHODS
from calibrant.formats.export import parts
from calibrant.training.devices import fit_on_device
from calibrant.training.trainers import TRAINERS
from tests.support.calibration import repeated, with_columns
from tests.support.equipped import NEED_LABELS, equipped, quick

every = pytest.mark.parametrize("method", sorted(METHODS))
with_labels = pytest.mark.parametrize("method", NEED_LABELS)


@cache
def fitted(method):
    spec, data = equipped(method)
    return fit_on_device(data, spec, quick(method), device="cpu"), data


@every
def test_probabilities_are_a_distribution(method):
    outcome, data = fitted(method)
    probabilities = outcome.adjuster.score(data.outputs).probabilities
    assert probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)


@every
def test_rows_do_not_affect_each_other(method):
    outcome, data = fitted(method)
    rows = np.random.default_rng(0).permutation(len(data))[:17]
    whole, some = (outcome.adjuster.score(o) for o in (data.outputs, data.outputs[rows]))
    assert np.array_equal(whole.decided[rows], some.decided)
    assert whole.probabilities[rows] == pytest.approx(some.probabilities, abs=1e-5)


@every
def test_it_survives_saving(method):
    outcome, data = fitted(method)
    loaded = parts.parse(parts.dump(outcome.adjuster))
    before, after = outcome.adjuster.score(data.outputs), loaded.score(data.outputs)
    assert np.array_equal(before.logits, after.logits)
    assert np.array_equal(before.decided, after.decided)
    assert json.loads(json.dumps(outcome.record(), allow_nan=False))["method"] == method


@with_labels
def test_each_row_is_held_out_once(method):
    outcome, _ = fitted(method)
    rows = np.concat([fold.rows for fold in outcome.fitted.folds])
    assert len(np.unique(rows)) == len(rows) == outcome.metrics.rows


@with_labels
def test_an_absent_class_gives_a_finite_fit_and_a_warning(method):
    spec, data = equipped(method, rows=120)
    outcome = fit(
        data.take(np.flatnonzero(data.labels != 1)), spec, quick(method), trainers=TRAINERS
    )
    assert np.isfinite(outcome.adjuster.score(data.outputs).logits).all()
    assert any("'class-1'" in warning for warning in outcome.warnings)


@every
def test_two_rows_are_enough(method):
    spec, data = equipped(method, rows=2)
    outcome = fit(data, spec, quick(method, coverage=0.9), trainers=TRAINERS)
    assert np.isfinite(outcome.adjuster.score(data.outputs).logits).all()
    assert json.dumps(outcome.record(), allow_nan=False)


PINNED = [name for name, method in CALIBRATORS.items() if name in NEED_LABELS and not method.trains]


@pytest.mark.parametrize(("method", "tied"), [*product(PINNED, [False, True]), ("auto", False)])
def test_whole_number_weights_fit_as_repeated_rows_do(method, tied):
    spec, data = equipped("beta" if method == "auto" else method, rows=150)
    rng = np.random.default_rng(0)
    if tied:  # Twelve outputs, whose rows keep their own labels one time in three.
        leaves = rng.integers(12, size=150)
        labels = np.where(rng.random(150) < 1 / 3, data.labels, data.labels[leaves])
        data = replace(data, outputs=data.outputs[leaves], labels=labels)
    counts = rng.integers(0, 3, 150) * np.where(data.labels == 0, 3, 1)
    request = replace(quick(method), inherit=False)
    expected, found, unweighted = (
        fit(rows, spec, request).adjuster.score(data.outputs).probabilities
        for rows in (repeated(data, counts), with_columns(data, weights=1.0 * counts), data)
    )
    assert found == pytest.approx(expected, abs=2e-3)
    assert found != pytest.approx(unweighted, abs=2e-3)
