"""The peers' calibrators. Run as a script in their own environment, which has no Calibrant.

    python calibrator_peers.py (losses | times) FOLDER

Replaces each `NAME.npz` in the folder with its answer, `NAME.json`.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from netcal.scaling import LogisticCalibration, TemperatureScaling
from probmetrics.calibrators import get_calibrator
from probmetrics.distributions import CategoricalLogits
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss


class Deployed(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its logits."""

    def fit(self, logits, labels):
        self.classes_ = np.arange(logits.shape[1])
        return self

    def decision_function(self, logits):
        return logits

    def predict(self, logits):
        return logits.argmax(axis=1)


def scikit_learn(method):
    def fit(logits, labels):
        rows, model = np.arange(len(labels)), FrozenEstimator(Deployed().fit(logits, labels))
        calibrated = CalibratedClassifierCV(model, method=method, cv=[(rows, rows)])
        return calibrated.fit(logits, labels).predict_proba

    return fit


def netcal(kind):
    def fit(logits, labels):
        # One-hot labels, or it would count only the classes that are present.
        fitted = kind().fit(softmax(logits, 1), np.eye(logits.shape[1])[labels], tensorboard=False)
        return lambda new: fitted.transform(softmax(new, 1))

    return fit


def probmetrics(method):
    def fit(logits, labels):
        fitted = get_calibrator(method)
        fitted.fit_torch(CategoricalLogits(torch.as_tensor(logits)), torch.as_tensor(labels))
        return lambda new: fitted.predict_proba(softmax(new, 1))

    return fit


PEERS = {
    "scikit-learn temperature": scikit_learn("temperature"),
    "scikit-learn sigmoid": scikit_learn("sigmoid"),
    "scikit-learn isotonic": scikit_learn("isotonic"),
    "netcal temperature": netcal(TemperatureScaling),
    "netcal logistic": netcal(LogisticCalibration),
    "probmetrics temperature": probmetrics("temp-scaling"),
    "probmetrics SVS": probmetrics("svs"),
    "probmetrics SMS": probmetrics("sms"),
}
TIMED = ("scikit-learn temperature", "probmetrics temperature", "probmetrics SVS")


def losses(job):
    """Each peer's test log loss; None where it refuses the rows."""
    logits, test = job["logits"].astype(np.float64), job["test_logits"].astype(np.float64)
    found = dict.fromkeys(PEERS)
    for name, fit in PEERS.items():
        try:
            probabilities = np.asarray(fit(logits, job["labels"])(test), np.float64)
            found[name] = log_loss(job["test_labels"], probabilities, labels=range(test.shape[1]))
        except (ValueError, RuntimeError, IndexError) as error:
            print(f"{name} failed: {error!s:.200}", file=sys.stderr)
    return found


def times(job):
    """Seconds for one fit, after a small one to warm up."""
    logits, labels, found = job["logits"], job["labels"], {}
    for name in TIMED:
        PEERS[name](logits[:200, :5], np.arange(200) % 5)
        start = time.perf_counter()
        PEERS[name](logits, labels)
        found[name] = time.perf_counter() - start
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task = {"losses": losses, "times": times}[sys.argv[1]]
    for path in sorted(Path(sys.argv[2]).glob("*.npz")):
        path.with_suffix(".json").write_text(json.dumps(task(dict(np.load(path)))))
        path.unlink()
