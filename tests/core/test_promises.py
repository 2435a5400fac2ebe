"""Operating points, abstention and prediction sets keep their promises on new rows."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import beta, norm
from sklearn.metrics import f1_score

import calibrant
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import fit
from calibrant.core.metrics.curves import NEVER, Curve
from calibrant.core.outputs import OUT_OF_SCOPE, Outputs
from calibrant.core.request import FitRequest
from calibrant.core.uncertainty.operating_points import choose_threshold
from calibrant.core.uncertainty.sets import covering
from calibrant.errors import InputError
from tests.support.data import long_tailed, real

SEPARATION = 2.0


def binary(rows, seed, share=0.2):
    """Log odds of a down-sampled model, and labels. Scores are unit normals `SEPARATION` apart."""
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < share
    return SEPARATION * (rng.standard_normal(rows) + SEPARATION * (labels - 0.5)), labels


def truly(threshold, share=0.2):
    """The population's figures at a threshold on `expit` of those log odds."""
    cut = np.log(threshold / (1 - threshold)) / SEPARATION
    recall, false_alarms = norm.sf(cut - SEPARATION / 2), norm.sf(cut + SEPARATION / 2)
    rate = share * recall + (1 - share) * false_alarms
    return {"recall": recall, "precision": share * recall / rate, "rate": rate}


def fitted(logits, labels, method="temperature", **request):
    return calibrant.fit(logits=logits, labels=labels * 1, method=method, **request)


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize(("metric", "target"), [("recall", 0.8), ("precision", 0.7), ("rate", 0.1)])
def test_a_target_is_met_as_often_as_asked_and_no_more(metric, target, copies):
    met = []
    for seed in range(200):
        logits, labels = (each.repeat(copies) for each in binary(600, seed))
        groups = np.arange(600).repeat(copies) if copies > 1 else None
        choice = choose_threshold(expit(logits), labels, metric, target, None, 0.8, groups)
        met.append((truly(choice.threshold)[metric] >= target) != (metric == "rate"))
    assert 0.75 <= np.mean(met) <= 0.92


def test_the_recall_threshold_is_the_order_statistic_of_the_beta_law():
    scores = np.linspace(0.99, 0.01, 50)
    rank = next(k for k in range(1, 51) if beta.sf(0.8, k, 51 - k) >= 0.9)
    choice = choose_threshold(scores, scores > 0, "recall", 0.8)
    assert np.count_nonzero(scores >= choice.threshold) == rank
    assert choice.bound == pytest.approx(beta.ppf(0.1, rank, 51 - rank))


def test_uneven_weights_leave_fewer_effective_rows():
    scores, weights = np.linspace(0.99, 0.01, 40), np.resize([100.0, 1, 1, 1, 1], 40)
    assert choose_threshold(scores, scores > 0, "recall", 0.8, np.full(40, 7.0)).met
    assert not choose_threshold(scores, scores > 0, "recall", 0.8, weights).met


def test_scores_that_say_nothing_seldom_show_a_precision_just_out_of_reach():
    draws = (np.random.default_rng(seed).random((2, 500)) for seed in range(200))
    assert np.mean([choose_threshold(a, b < 0.69, "precision", 0.7).met for a, b in draws]) < 0.14


@pytest.mark.parametrize(
    ("target", "rows", "words"),
    [
        ({"precision": 0.999}, 500, "The best threshold"),
        ({"recall": 0.95}, 60, "takes 45 rows"),
        ({"rate": 0.001}, 500, "flags no row"),
    ],
)
def test_a_target_out_of_reach_says_what_the_best_threshold_gives(target, rows, words):
    logits, labels = binary(rows, 0)
    data = LabelledData(Outputs(np.c_[0 * logits, logits]), labels * 1, 2)
    outcome = fit(data, ModelSpec(("no", "yes")), FitRequest("beta", target=target))
    assert any(words in warning for warning in outcome.warnings)
    assert outcome.refusal
    assert ("never 'yes'" in outcome.record()["decision"]["summary"]) == ("recall" not in target)
    assert set(outcome.adjuster.score(data.outputs).decided) == {int("recall" in target)}


@pytest.mark.parametrize("method", ["temperature", "isotonic"])
def test_a_fit_meets_its_target_on_tied_scores(method):
    (logits, labels), (new, truth) = binary(2000, 0), binary(20_000, 1)
    version = fitted(logits.round(), labels, method, target={"recall": 0.8})
    assert 0.8 <= np.mean(version.predict(new.round()).indices[truth]) < 0.93


def test_a_target_for_one_of_many_classes():
    (_, data), (_, test) = long_tailed(3000, 5), long_tailed(10_000, 5, seed=1)
    version = fitted(data.outputs.logits, data.labels, "vector", target={"class": 2, "recall": 0.9})
    decided = np.array(version.predict(test.outputs.logits).indices)
    assert 0.89 <= np.mean(decided[test.labels == 2] == 2) < 0.95
    assert len(set(decided)) == 5


def test_f1_comes_near_the_best_in_hindsight():
    (logits, labels), (new, truth) = binary(2000, 0, 0.05), binary(40_000, 1, 0.05)
    decided = fitted(logits, labels, objective="f1").predict(new).indices
    assert f1_score(truth, decided) > Curve.of(expit(new), truth).f1.max() - 0.015


def test_macro_f1_beats_the_likeliest_class_on_a_skewed_prior():
    rng, prior = np.random.default_rng(0), np.array([0.8, 0.15, 0.04, 0.01])
    labels = rng.choice(4, 20_000, p=prior)
    logits = 1.2 * (rng.standard_normal((20_000, 4)) + 1.2 * np.eye(4)[labels]) + np.log(prior)
    decided = fitted(logits[:4000], labels[:4000], objective="f1").predict(logits[4000:]).indices
    plain = f1_score(labels[4000:], logits[4000:].argmax(axis=1), average="macro")
    assert f1_score(labels[4000:], decided, average="macro") > plain + 0.02


def test_abstention_meets_its_target_with_the_confidence_asked_for():
    (new, truth), met, answered = binary(20_000, 99, 0.5), [], []
    for seed in range(30):
        answers = fitted(*binary(400, seed, 0.5), target_accuracy=0.9).predict(new)
        kept = ~np.array(answers.abstain)
        met.append(np.mean((answers.indices == truth)[kept]) >= 0.9)
        answered.append(kept.mean())
    assert np.mean(met) >= 0.8
    assert np.mean(answered) > 0.65  # The population allows 0.82.


@pytest.mark.filterwarnings("ignore:There are only 20")
def test_rows_that_cannot_show_the_accuracy_say_so():
    version = fitted(*binary(20, 0), target_accuracy=0.95)
    assert version.adjuster.extras["abstain"].threshold == NEVER
    assert any("cannot show an accuracy of 0.95" in warning for warning in version.warnings)


def test_out_of_scope_rows_count_as_mistakes_and_the_ood_score_finds_them():
    def rows(count, seed):
        """A fifth are as confident as the rest, but their features point elsewhere."""
        data = long_tailed(count, 4, seed=seed, features=6)[1]
        outside = np.arange(count) % 5 == 0
        features = data.outputs.features.copy()
        features[outside] = np.random.default_rng(seed).standard_normal((count // 5, 6))
        labels = np.where(outside, OUT_OF_SCOPE, data.labels)
        return replace(data, outputs=Outputs(data.outputs.logits, features=features), labels=labels)

    test, request = rows(5000, 1), FitRequest("ala", target_accuracy=0.85)
    outcome = fit(rows(1500, 0), long_tailed(1, 4)[0], request)
    scored = outcome.adjuster.score(test.outputs)
    kept = ~outcome.adjuster.extras["abstain"].answer(scored)
    assert np.mean((scored.decided == test.labels)[kept]) >= 0.85
    assert kept.mean() > 0.4
    blind = outcome.adjuster.score(Outputs(test.outputs.logits))
    assert outcome.adjuster.extras["abstain"].answer(blind).all()
    assert any("every row without features" in warning for warning in outcome.warnings)


@pytest.mark.parametrize("rows", [9, 19, 100, 333])
def test_the_threshold_of_sets_is_the_conformal_quantile(rows):
    values = np.random.default_rng(rows).random(rows)
    rank = -(-(rows + 1) * 9 // 10)
    assert covering(values, np.full(rows, 1 / rows), 0.9) == np.sort(values)[::-1][rank - 1]


def test_too_few_rows_give_full_sets_and_a_warning():
    data = long_tailed(8, 3)[1]
    version = fitted(data.outputs.logits, data.labels, coverage=0.95)
    assert {len(each) for each in version.predict(data.outputs.logits, include="sets").sets} == {3}
    assert any("too few" in warning for warning in version.warnings)


def test_class_sets_cover_every_class_and_pool_the_rare_ones():
    (_, data), (_, test) = long_tailed(6000, 6), long_tailed(12_000, 6, seed=1)

    def worst(by):
        version = fitted(data.outputs.logits, data.labels, coverage=0.9, coverage_by=by)
        hits = covered(version, test.outputs.logits, test.labels)
        return min(hits[test.labels == k].mean() for k in range(6))

    assert worst("marginal") < 0.8 < 0.86 < min(worst("class"), worst(None))
    rows = (data.labels < 3) | ((data.labels < 5) & (np.arange(6000) < 120))
    version = fitted(
        data.outputs.logits[rows], data.labels[rows], coverage=0.9, coverage_by="class"
    )
    thresholds = version.adjuster.extras["sets"].thresholds
    assert thresholds[3] == thresholds[4] == thresholds[5] > 0
    assert len(set(thresholds)) == 4


def covered(version, logits, labels, **columns):
    sets = version.predict(logits, include="sets", **columns).sets
    return np.array([label in members for label, members in zip(labels * 1, sets, strict=True)])


@pytest.mark.parametrize("coverage", [0.75, 0.8, 0.88])
def test_sets_hold_the_whole_of_a_tied_block(coverage):
    (new, truth), found = binary(3000, 99, 0.5), []
    for seed in range(8):
        logits, labels = binary(600, seed, 0.5)
        version = fitted(
            (logits / 4).round(), labels, "beta", coverage=coverage, coverage_by="marginal"
        )
        found.append(covered(version, (new / 4).round(), truth).mean())
    assert min(found) >= coverage - 0.02


def test_default_sets_hold_a_rare_positive():
    (logits, labels), (new, truth) = binary(4000, 0, 0.02), binary(20_000, 1, 0.02)
    default, marginal = (
        covered(fitted(logits, labels, "beta", coverage=0.9, coverage_by=by), new, truth)
        for by in (None, "marginal")
    )
    assert marginal[truth].mean() < 0.1
    assert default[truth].mean() > 0.85
    assert default.mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(("positives", "warns"), [(2, True), (8, True), (9, False)])
def test_a_class_with_too_few_rows_for_its_own_coverage_is_named(positives, warns):
    labels = np.arange(50) < positives
    logits = np.random.default_rng(0).normal(size=50) + 2 * labels - 3
    version = calibrant.fit(logits=logits, labels=1 * labels, coverage=0.9)
    assert any("under 9 labelled rows, such as '1'" in each for each in version.warnings) == warns


def test_default_sets_stay_small_with_many_classes():
    spec, data, test = real("clinc-lt", "val", "test")
    adjuster = fit(data, spec, FitRequest("ala", coverage=0.9)).adjuster
    members = adjuster.extras["sets"].answer(adjuster.score(test.outputs.map(np.float32)))
    assert members.sum(axis=1).mean() < 1.3


def test_sets_cover_rarely_masked_labels_and_refuse_often_masked_ones():
    data = long_tailed(2000, 5)[1]

    def masking(every):
        logits, rows = data.outputs.logits.copy(), np.arange(0, 2000, every)
        logits[rows, data.labels[rows]] = -np.inf
        return logits

    version = fitted(masking(20), data.labels, coverage=0.9)
    assert covered(version, masking(20), data.labels).mean() >= 0.9
    with pytest.raises(InputError, match="In 25% of the rows the true class is masked"):
        fitted(masking(4), data.labels, coverage=0.9)


def test_sets_cover_each_segment_and_need_its_column():
    def rows(count, seed):
        logits, labels = binary(count, seed, 0.5)
        hard = np.arange(count) % 5 == 0
        logits[hard] = np.random.default_rng(seed).permutation(logits[hard])
        return logits, labels, {"site": np.where(hard, "hard", "easy")}

    (logits, labels, segments), (new, truth, sites) = rows(3000, 0), rows(5000, 1)
    hard, asked = sites["site"] == "hard", {"coverage": 0.9, "segments": segments}
    whole = fitted(logits, labels, coverage_by="marginal", **asked)
    version = fitted(logits, labels, coverage_by="segment", **asked)
    hits = covered(version, new, truth, segments=sites)
    assert covered(whole, new, truth)[hard].mean() < 0.8
    assert [hits[hard].mean(), hits[~hard].mean()] == pytest.approx([0.9, 0.9], abs=0.03)
    unseen = covered(version, new, truth, segments={"site": ["new"] * 5000})
    np.testing.assert_array_equal(unseen, covered(whole, new, truth))
    with pytest.raises(InputError, match="'site'"):
        version.predict(new, include="sets")


def test_default_sets_hold_a_hard_class_that_has_few_rows():
    def rows(seed, each):
        labels = np.arange(16).repeat(each)
        margins = np.where(labels == 0, 1.2, 2.5)[:, None] * np.eye(16)[labels]
        return np.random.default_rng(seed).standard_normal(margins.shape) + margins, labels

    (new, truth), held = rows(99, 300), []
    for seed in range(12):
        version = fitted(*rows(seed, 12), coverage=0.9)
        held += [0 in each for each in version.predict(new[truth == 0], include="sets").sets]
    assert np.mean(held) >= 0.85


@pytest.mark.parametrize(("metric", "target"), [("precision", 0.7), ("rate", 0.15)])
def test_out_of_scope_rows_count_against_a_target(metric, target):
    def rows(count, seed):
        logits, labels = binary(count, seed)
        strangers = np.random.default_rng(seed).normal(2, 1, count // 4)
        return np.append(logits, strangers), np.append(labels, [9] * len(strangers))

    version = fitted(*rows(2000, 0), classes=[0, 1], out_of_scope=9, target={metric: target})
    logits, labels = rows(20_000, 1)
    flagged = version.predict(logits).indices == 1
    found = np.mean(labels[flagged] == 1) if metric == "precision" else flagged.mean()
    assert 0 < (found - target) * (1 if metric == "precision" else -1) < 0.1
