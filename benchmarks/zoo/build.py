"""Train each model of the zoo once, and keep its outputs in a cache folder."""

import sys
import time

import numpy as np
import torch
from torch import nn

from benchmarks.support.peers import CACHE
from benchmarks.zoo.models import DESIGN, LEFT_OUT, Recipe
from benchmarks.zoo.task import Task

FOLDER = CACHE / "zoo"
SHIFTED_ROWS = 2000


def _training_rows(recipe: Recipe, task: Task) -> np.ndarray:
    labels = task.train.labels[: recipe.rows]
    rng = np.random.default_rng(0)
    kept = recipe.tail ** rng.permutation(np.linspace(0, 1, task.classes))
    return np.flatnonzero(rng.random(len(labels)) < kept[labels])


def _train(recipe: Recipe, task: Task) -> nn.Sequential:
    torch.manual_seed(0)
    rows = _training_rows(recipe, task)
    inputs, labels = recipe.encode(task.train.inputs[rows]), torch.tensor(task.train.labels[rows])
    model = nn.Sequential(recipe.body(), nn.LazyLinear(task.classes))
    model(inputs[:2])
    optimiser = torch.optim.Adam(model.parameters(), weight_decay=recipe.decay, fused=True)
    steps = recipe.epochs * (len(rows) // 128)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.rate, steps)
    for _ in range(recipe.epochs):
        for batch in torch.randperm(len(rows))[: len(rows) // 128 * 128].split(128):
            seen = inputs[batch]
            if recipe.augment:
                seen = seen.roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3))
                seen = seen * (0.7 + 0.6 * torch.rand(len(seen), 1, 1, 1))
            loss = nn.functional.cross_entropy(
                model(seen), labels[batch], label_smoothing=recipe.smoothing
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return model.eval()


def _outputs(recipe: Recipe, left_out: bool) -> dict[str, np.ndarray]:
    task = recipe.task()
    body, head = _train(recipe, task)
    parts = {
        "reference": (task.reference.inputs, task.reference.labels),
        "pool": (task.pool.inputs, task.pool.labels),
    }
    for seed, (name, shift) in enumerate(
        {**task.shifts, **(task.unseen if left_out else {})}.items()
    ):
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(task.pool.labels))[:SHIFTED_ROWS]
        parts[name] = shift(task.pool.inputs[rows], rng), task.pool.labels[rows]
    arrays = {}
    with torch.no_grad():
        for name, (inputs, labels) in parts.items():
            features = torch.cat([body(batch) for batch in recipe.encode(inputs).split(128)])
            arrays[f"{name}/logits"] = head(features).numpy()
            arrays[f"{name}/features"] = features.half().numpy()
            arrays[f"{name}/labels"] = labels
    return arrays


def build() -> None:
    """Make whatever the cache lacks."""
    torch.set_flush_denormal(True)
    for role, recipes in {"design": DESIGN, "left-out": LEFT_OUT}.items():
        (FOLDER / role).mkdir(parents=True, exist_ok=True)
        for name, recipe in recipes.items():
            if not (path := FOLDER / role / f"{name}.npz").exists():
                started, partial = time.process_time(), FOLDER / "partial.npz"
                np.savez(partial, **_outputs(recipe, role == "left-out"))
                partial.rename(path)
                print(f"{name}: {time.process_time() - started:.0f} CPU s", file=sys.stderr)


if __name__ == "__main__":
    build()
