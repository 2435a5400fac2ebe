"""What every peer does for a request: MLA, softmax, the best class and its probability."""

import os

import numpy as np

PORT = int(os.environ["PEER_PORT"])
SCALE = np.load(os.environ["PEER_SCALE"])


def adjust(logits):
    scaled = np.asarray(logits, np.float32) * SCALE
    odds = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return scaled.argmax(axis=1), 1 / odds.sum(axis=1)
