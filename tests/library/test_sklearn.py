import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import calibrant
from calibrant.sklearn import CalibrantClassifier

X, Y = make_classification(1800, n_informative=4, n_redundant=12, weights=[0.7], random_state=0)
TRAIN, VAL, TEST = slice(600), slice(600, 1200), slice(1200, None)
BAYES = GaussianNB().fit(X[TRAIN], Y[TRAIN])


@pytest.mark.filterwarnings("ignore")  # Its datasets are noise.
def test_it_passes_scikit_learns_checks():
    check_estimator(CalibrantClassifier(LogisticRegression(), method="temperature", cv=3))


def test_a_frozen_estimator_is_calibrated_as_its_outputs_would_be():
    fitted = CalibrantClassifier(FrozenEstimator(BAYES)).fit(X[VAL], Y[VAL])
    version = calibrant.fit(probabilities=BAYES.predict_proba(X[VAL]), labels=Y[VAL])
    found = fitted.predict_proba(X[TEST])
    expected = version.predict(BAYES.predict_proba(X[TEST]), include="probabilities")
    assert np.array_equal(found, expected.probabilities)
    peer = CalibratedClassifierCV(FrozenEstimator(BAYES)).fit(X[VAL], Y[VAL])
    assert log_loss(Y[TEST], found) < log_loss(Y[TEST], peer.predict_proba(X[TEST]))
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X[TEST]), found)
    assert not hasattr(clone(fitted), "version_")


def test_sigmoid_is_platt_scaling():
    frozen = FrozenEstimator(LogisticRegression(C=1e-3).fit(X[TRAIN], Y[TRAIN]))
    ours, peer = (
        kind(frozen, method="sigmoid").fit(X[VAL], Y[VAL]).predict_proba(X[TEST])
        for kind in (CalibrantClassifier, CalibratedClassifierCV)
    )
    assert ours == pytest.approx(peer, abs=0.04)


def test_it_works_in_a_pipeline_under_a_grid_search():
    names = np.array(["ok", "fraud"])[Y]
    last = CalibrantClassifier(cv=TimeSeriesSplit(2), target={"class": "fraud", "recall": 0.9})
    grid = {"calibrantclassifier__method": ["temperature", "beta"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), last), grid, scoring="neg_log_loss", cv=2)
    decided = search.fit(X[:1200], names[:1200]).predict(X[TEST])
    assert recall_score(names[TEST], decided, pos_label="fraud") > 0.88


@pytest.mark.filterwarnings("ignore:The labels agree")
def test_groups_keep_an_estimator_from_scoring_its_own_rows():
    noise = np.random.default_rng(0).random(150) < 0.5
    rows = np.tile(np.arange(150), 3)
    jittered = X[rows] + np.random.default_rng(1).normal(0, 1e-3, X[rows].shape)
    memoriser = CalibrantClassifier(KNeighborsClassifier(1), method="temperature")
    assert memoriser.fit(jittered, noise[rows]).version_.metrics.accuracy > 0.9
    assert memoriser.fit(jittered, noise[rows], groups=rows).version_.metrics.accuracy < 0.65


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("estimator", [LogisticRegression(), KNeighborsClassifier()], ids=str)
def test_a_class_that_some_fold_never_saw_keeps_its_column(estimator):
    labels = np.r_[1, 2 * Y[1:300]]
    fitted = CalibrantClassifier(estimator, method="temperature").fit(X[:300], labels)
    assert fitted.predict_proba(X[TEST]).shape == (600, 3)
    assert fitted.version_.metrics.accuracy > 0.7


def test_amounts_and_extra_actions_reach_the_decisions():
    costs = {"matrix": [[0, 9, 1], [0, 0, 1]], "per_amount": [[0, 0, 0], [1, 0, 0]]}
    estimator = CalibrantClassifier(
        FrozenEstimator(BAYES), method="beta", objective="cost", costs=costs | {"actions": ["ask"]}
    )
    fitted = estimator.fit(X[VAL], Y[VAL], amounts=np.arange(600.0))
    assert fitted.predict_proba(X[TEST]).shape == (600, 2)
    assert set(fitted.predict(X[TEST], amounts=np.zeros(600))) == {0}
    assert {1, "ask"} <= set(fitted.predict(X[TEST], amounts=np.full(600, 50)))


def test_weights_and_segments_are_routed_through_a_pipeline(payments):
    scores, y, segments = (payments[name] for name in ("probabilities", "labels", "segments"))
    log_odds = np.log(scores / (1 - scores))[:, None]
    with config_context(enable_metadata_routing=True):
        last = CalibrantClassifier(LogisticRegression(), cv=2)
        last.set_fit_request(sample_weight=True, segments=True).set_predict_proba_request(
            segments=True
        )
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), last)
        pipeline.fit(log_odds, y, sample_weight=1 + 3 * (y == 0), segments=segments)
        found = pipeline.predict_proba(log_odds, segments=segments)[:, 1]
    assert last.version_.needs == ["segments.channel"]
    weights = 1 + 3 * (y == 0)
    assert np.average(found, weights=weights) == pytest.approx(
        np.average(y, weights=weights), rel=0.1
    )
    with pytest.raises(ValueError, match="channel"):
        last.predict_proba(log_odds)
