"""The latent hierarchy."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

from calibrant.core.adjuster.hierarchy import Latent, Tree
from calibrant.core.arrays import log_softmax
from calibrant.core.data import latent_hierarchy as clustering
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.latent_hierarchy import k_means, latent_hierarchy
from calibrant.core.outputs import Outputs
from tests.support.penalties import names, table

CLASSES = np.arange(8)
PLANTED = sum(CLASSES[:, None] >> shift != CLASSES >> shift for shift in range(3))
"""The height at which two leaves of a full binary tree meet."""


def planted(labels):
    noise = np.random.default_rng(0).standard_normal((len(labels), 8))
    return (0.05 * noise - np.array([0, 1, 3, 9])[PLANTED][labels]).astype(np.float32)


@pytest.mark.parametrize("source", ["features", "logits", "log-probabilities", "many classes"])
def test_a_planted_tree_is_found(source, monkeypatch):
    labels = np.arange(160) % 8
    values = log_softmax(planted(labels)) if source == "log-probabilities" else planted(labels)
    if source == "many classes":
        monkeypatch.setattr(clustering, "MOST_TABLED_CLASSES", 4)
    outputs = Outputs(features=values) if source == "features" else Outputs(values)
    found, warnings = latent_hierarchy(
        LabelledData(outputs, labels, 8), names(8), source == "features"
    )
    assert isinstance(found, Tree if source == "many classes" else Latent)
    assert table(found, 8).tolist() == (PLANTED + (PLANTED > 0)).tolist()
    assert warnings == []


def test_an_absent_class_meets_the_others_at_the_root():
    labels = 1 + np.arange(140) % 7
    data = LabelledData(Outputs(planted(labels)), labels, 8)
    found, warnings = latent_hierarchy(data, names(8), from_features=False)
    assert table(found, 8)[0].tolist() == [0] + [4] * 7
    assert "'class-0'" in warnings[0]


def test_k_means_is_as_tight_as_scikit_learns():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((150, 10)) + 2 * rng.standard_normal((15, 10)).repeat(10, axis=0)
    members = k_means(points, 8, rng, restarts=10)
    inertia = sum(points[members == n].var(axis=0).sum() * sum(members == n) for n in range(8))
    assert inertia < 1.03 * KMeans(8, n_init=10, random_state=0).fit(points).inertia_


def test_identical_points_share_a_cluster():
    assert k_means(np.zeros((5, 3), np.float32), 4, np.random.default_rng(0)).tolist() == [0] * 5
