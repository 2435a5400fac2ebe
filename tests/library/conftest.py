"""These tests need no server and no torch. `make test-lite` runs them on calibrant-lite."""

import numpy as np
import pytest


@pytest.fixture(scope="session")
def outputs():
    """Call it for (logits, labels) of a model whose logits are twice too large."""

    def draw(rows=600, classes=3, seed=0):
        rng = np.random.default_rng(seed)
        true = 2 * rng.normal(size=(rows, classes))
        labels = (true + rng.gumbel(size=true.shape)).argmax(axis=1)
        return (2 * true).astype(np.float32), labels

    return draw


@pytest.fixture(scope="session")
def payments():
    """Scores of a binary model that is too sure of fraud on the web, with row columns."""
    rng = np.random.default_rng(0)
    channel = rng.choice(["web", "shop"], 3000)
    log_odds = 2 * rng.normal(size=3000) - 3
    return {
        "probabilities": 1 / (1 + np.exp(-log_odds - 3 * (channel == "web"))),
        "labels": (rng.random(3000) < 1 / (1 + np.exp(-log_odds))).astype(int),
        "amounts": rng.lognormal(4, 1, 3000),
        "segments": {"channel": channel},
    }
