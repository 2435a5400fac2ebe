"""Train the networks behind the headline estimate, on the zoo's design models only.

This rewrites `app/calibrant/core/shift/headline.json`. It takes about four minutes.
"""

import json
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import ndtr

from benchmarks.support.timing import print_table
from benchmarks.zoo.build import FOLDER, build
from benchmarks.zoo.practice import exercises
from calibrant.core.shift import LEVEL, headline
from calibrant.core.shift.intervals import anchor, sampling_error

NETWORKS, HIDDEN, STEPS, DECAY = 6, 12, 400, 3e-5
FOLDS = ("fashion-cnn", "fashion", "shirts nouns", "outfits deeds", "kinds", "notions")
"""Related models are left out together. A model is in the first fold that its name starts with."""


class Practice:
    """The exercises as arrays."""

    def __init__(self, done):
        self.clues = list(done[0].clues.values)
        self.moved = np.array([headline.changes(e.opinions, e.reference_opinions) for e in done])
        inputs = np.hstack([self.moved, [[e.clues.values[c] for c in self.clues] for e in done]])
        self.units = np.abs(inputs).mean(axis=0)
        self.situations = np.arcsinh(inputs / self.units)
        self.start = np.array([anchor(e.reference_accuracy, e.reference_rows) for e in done])
        self.end = np.array([anchor(e.accuracy, e.rows) for e in done])
        self.accuracy = np.array([e.accuracy for e in done])
        self.real_share = np.array([e.real_share for e in done])
        self.mix_distance = np.array([e.clues.values["mix_distance"] for e in done])
        self.noise = np.array([sampling_error(e.rows, e.reference_rows, e.accuracy) for e in done])
        self.kinds = np.array([e.kind for e in done])
        self.models = np.array([e.model for e in done])
        starts = [[e.model.startswith(tuple(fold.split())) for fold in FOLDS] for e in done]
        self.folds = np.argmax(starts, axis=1)


def train(practice, rows):
    """Each network learns from its own random weighting of the models, so they differ in doubt."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = np.unique(practice.models[rows], return_inverse=True)[1]
    shares = rng.gamma(2, size=(NETWORKS, model.max() + 1))[:, model]
    names = ("situations", "moved", "start", "accuracy", "real_share", "mix_distance")
    arrays = [*(getattr(practice, name)[rows] for name in names), shares / shares.sum(1)[:, None]]
    situations, moved, start, accuracy, real_share, mix_distance, shares = (
        torch.tensor(array, dtype=torch.float32) for array in arrays
    )
    outputs = moved.shape[1] + 2
    weights = {
        "first": 0.1 * torch.randn(NETWORKS, situations.shape[1], HIDDEN),
        "first_bias": torch.zeros(NETWORKS, 1, HIDDEN),
        "second": 0.1 * torch.randn(NETWORKS, HIDDEN, outputs),
        "second_bias": torch.zeros(NETWORKS, 1, outputs),
    }
    optimiser = torch.optim.Adam([each.requires_grad_() for each in weights.values()], 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        change, real = headline.networks(situations, moved, weights)
        errors = (torch.special.ndtr(start + change) - accuracy).abs()
        errors = errors + 0.2 * mix_distance * (real - real_share).abs()
        size = weights["first"].square().sum() + weights["second"].square().sum()
        optimiser.zero_grad()
        ((shares * errors).sum() + DECAY * size).backward()
        optimiser.step()
        schedule.step()
    return {name: each.detach().numpy().astype(float) for name, each in weights.items()}


def cross_validate(practice):
    """Each network's vote on each exercise, from networks that never met its model."""
    votes = np.empty((NETWORKS, len(practice.folds)))
    for fold in range(len(FOLDS)):
        out = practice.folds == fold
        weights = train(practice, ~out)
        votes[:, out] = headline.networks(practice.situations[out], practice.moved[out], weights)[0]
    return votes


def fit_doubt(practice, votes):
    """Quantile regression of the cross-validated errors, which include sampling's, on symptoms."""
    errors = np.abs(practice.start + votes.mean(axis=0) - practice.end)
    symptoms = headline.symptoms(votes, practice.moved, practice.situations)

    def pinball(coefficients):
        excess = errors - np.hypot(symptoms @ coefficients, practice.noise)
        return 100 * np.maximum(LEVEL * excess, (LEVEL - 1) * excess).mean()

    start = np.full(symptoms.shape[1], 0.02)
    return minimize(pinball, start, bounds=[(0, None)] * len(start)).x


def main():
    build()
    paths = sorted((FOLDER / "design").glob("*.npz"))
    rngs = map(np.random.default_rng, range(len(paths)))
    practice = Practice([e for pair in zip(paths, rngs, strict=True) for e in exercises(*pair)])
    write(practice)


def write(practice):
    votes = cross_validate(practice)
    errors = 100 * np.abs(ndtr(practice.start + votes.mean(axis=0)) - practice.accuracy)
    groups = [
        (name, by == name) for by in (practice.kinds, practice.models) for name in np.unique(by)
    ]
    print_table(
        ["exercises", "number", "cross-validated error, points"],
        ([name, rows.sum(), f"{errors[rows].mean():.2f}"] for name, rows in groups),
    )
    weights = train(practice, np.ones(len(errors), bool))
    learned = {"units": practice.units, "doubt": fit_doubt(practice, votes), **weights}
    entries = {"clues": practice.clues} | {k: v.round(4).tolist() for k, v in learned.items()}
    lines = (f'"{name}": {json.dumps(value)}' for name, value in entries.items())
    Path(headline.__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
