"""Train LightGBM on down-sampled, synthetic card payments, and save its scores for the demo.

python -m examples.train_fraud OUT_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier

TRAINING_ROWS, SAVED_ROWS = 200_000, 12_000
NEGATIVES_KEPT = 0.1
# Each channel's share of the payments, and its effect on the log odds. The model never sees it.
CHANNELS = {"in-store": (0.5, -0.9), "web": (0.3, 0.5), "app": (0.15, 0.0), "phone": (0.05, 1.2)}


def payments(rows: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Invented payments, of which about 1.3% are fraud."""
    shares, effects = np.array(list(CHANNELS.values())).T
    channel = rng.choice(len(CHANNELS), rows, p=shares)
    size, distance, velocity, card_age, hour = rng.normal(size=(5, rows))
    log_odds = -7.6 + effects[channel] + 0.6 * size + 1.5 * distance - 0.8 * card_age
    log_odds += 2.0 * np.maximum(velocity, 0) + 1.2 * (hour > 1) * (distance > 0)
    return {
        "features": np.column_stack([size, distance, velocity, card_age, hour]),
        "labels": (rng.random(rows) < 1 / (1 + np.exp(-log_odds))).astype(np.int8),
        "amounts": np.ceil(np.exp(4 + size)).astype(np.int32),
        "segment_channel": np.array(list(CHANNELS))[channel],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    folder, rng = parser.parse_args().out, np.random.default_rng(0)

    train = payments(TRAINING_ROWS, rng)
    kept = (train["labels"] == 1) | (rng.random(TRAINING_ROWS) < NEGATIVES_KEPT)
    model = LGBMClassifier(random_state=0, n_jobs=1, verbose=-1)
    model.fit(train["features"][kept], train["labels"][kept])
    print(f"Trained on {np.bincount(train['labels'][kept])} payments, legitimate and fraud.")

    for name in ("val", "test"):
        rows = payments(SAVED_ROWS, rng)
        scores = model.predict_proba(rows.pop("features"))[:, 1].astype(np.float32)
        np.savez_compressed(folder / f"fraud-{name}.npz", probabilities=scores, **rows)


if __name__ == "__main__":
    main()
