"""scikit-learn's, netcal's and probmetrics' calibrators, measured in their own environment."""

import hashlib
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.support.peers import CACHE, CALIBRATORS, peer_python

SCRIPT = Path(__file__).parent / "support" / "calibrator_peers.py"


def fit_times(data):
    """Seconds for each timed peer's bare fit to `data`, in memory."""
    with TemporaryDirectory() as folder:
        np.savez(Path(folder) / "job.npz", logits=data.whole().logits, labels=data.labels)
        _run("times", folder)
        return json.loads((Path(folder) / "job.json").read_text())


def held_out_losses(splits):
    """For each (validation, test) pair, every peer's test log loss. Answers are cached on disk."""
    folder = CACHE / "calibrator-losses"
    folder.mkdir(parents=True, exist_ok=True)
    answers = []
    for data, test in splits:
        job = {
            "logits": data.whole().logits,
            "labels": data.labels,
            "test_logits": test.whole().logits,
            "test_labels": test.labels,
        }
        key = hashlib.sha256(repr(CALIBRATORS).encode() + SCRIPT.read_bytes())
        for array in job.values():
            key.update(array.tobytes())
        answers.append(folder / f"{key.hexdigest()}.json")
        if not answers[-1].exists():
            np.savez(answers[-1].with_suffix(".npz"), **job)
    if not all(answer.exists() for answer in answers):
        _run("losses", folder)
    return [json.loads(answer.read_text()) for answer in answers]


def _run(task, folder):
    # Isolated, so that the script's neighbours and PYTHONPATH shadow nothing.
    python = peer_python("calibrators", *CALIBRATORS)
    subprocess.run([python, "-I", SCRIPT, task, folder], check=True)
