"""Lines across models, against SciPy, brute force and the published figures."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from benchmarks.support.lca_zoo import zoos
from calibrant.core.shift.lines import Agreements, Zoo, aline, compare, fit_lines
from tests.support.needs import shared


def made_up(models=12, seed=0):
    rng = np.random.default_rng(seed)
    accuracy, lca = rng.uniform(0.6, 0.85, models).round(2), rng.uniform(5, 7, models)
    shifted = stats.norm.cdf(
        stats.norm.ppf(accuracy) - 0.4 * (lca - 4) + rng.normal(0, 0.05, models)
    )
    pairs = np.array(list(combinations(range(models), 2)))
    before = rng.uniform(0.6, 0.9, len(pairs))
    agreements = Agreements(pairs, before, before**3 + rng.normal(0, 0.02, len(pairs)))
    return Zoo(tuple(map(str, range(models))), accuracy, lca, shifted, agreements)


def hiding(zoo, model):
    return replace(
        zoo, ood_accuracy=np.where(np.arange(len(zoo.names)) == model, np.nan, zoo.ood_accuracy)
    )


def test_a_simple_line_is_scipys():
    zoo = made_up()
    line, fitted = fit_lines(zoo)["accuracy"], stats.linregress(zoo.id_accuracy, zoo.ood_accuracy)
    assert line.r2 == pytest.approx(fitted.rvalue**2)
    assert line.coefficients["id_accuracy"] == pytest.approx(fitted.slope)
    ranks = stats.spearmanr(zoo.id_accuracy, zoo.ood_accuracy).statistic
    assert line.rank_correlation == pytest.approx(abs(ranks))


def test_leave_one_out_error_is_that_of_really_leaving_each_out():
    zoo = made_up()
    without = [fit_lines(hiding(zoo, model)) for model in range(12)]
    for name, line in fit_lines(zoo).items():
        predicted = [lines[name].predicted[model] for model, lines in enumerate(without)]
        assert line.loo_mae == pytest.approx(np.abs(predicted - zoo.ood_accuracy).mean())


def test_aline_d_solves_the_papers_equations():
    zoo, probit = made_up(), stats.norm.ppf
    agreed = zoo.agreements
    slope = np.polyfit(probit(agreed.id), probit(agreed.ood), 1)[0]
    halves = np.eye(12)[agreed.pairs].mean(axis=1)
    sides = probit(agreed.ood) + slope * (halves @ probit(zoo.id_accuracy) - probit(agreed.id))
    solved = stats.norm.cdf(np.linalg.lstsq(halves, sides)[0])
    assert aline(agreed, zoo.id_accuracy)[1] == pytest.approx(solved)


def test_prediction_intervals_cover_nine_in_ten():
    covered = []
    for seed in range(150):
        zoo = replace(made_up(9, seed), agreements=None)
        (found,) = compare(hiding(zoo, 0)).estimates
        covered.append(found.low <= zoo.ood_accuracy[0] <= found.high)
    assert 0.85 <= np.mean(covered) <= 0.98


def test_a_model_that_lacks_a_figure_gets_the_best_line_that_covers_it():
    zoo = hiding(made_up(), 0)
    zoo.id_lca[0] = np.nan
    found = compare(zoo)
    assert found.best_line == "combined"
    assert found.estimates[0].line in ("accuracy", "aline_s", "aline_d")


def test_the_published_figures_are_reproduced():
    shared("lca-zoo")
    pairs = [(fit_lines(zoo), fit_lines(replace(zoo, agreements=None))) for zoo in zoos()]
    published = {
        "accuracy": [0.962, 0.075, 0.020, 0.009, 0.273],
        "lca": [0.339, 0.815, 0.779, 0.705, 0.915],
    }
    for name, r2 in published.items():
        assert [lines[name].r2 for lines, _ in pairs] == pytest.approx(r2, abs=0.0005)
    assert np.mean([lines["combined"].loo_mae for lines, _ in pairs]) <= 0.028
    assert np.mean([lines["combined"].loo_mae for _, lines in pairs]) <= 0.039
