"""Schemathesis over the whole OpenAPI document: no 500, and no reply that breaks its schema.

For a longer search, set SCHEMA_PHASES=examples,coverage,fuzzing SCHEMA_EXAMPLES=100 SCHEMA_SEED=7
and pass --timeout=0.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"
CLASSES = ["cat", "dog", "bird"]
HOOKS = Path(__file__).parents[1] / "support" / "schema_hooks.py"


def stock(server):
    """The model of the document's examples, with everything that a route can ask for.

    The spare one is there to be deleted.
    """
    labels = np.arange(90) % 3
    logits = (np.random.default_rng(0).normal(size=(90, 3)) + 2 * np.eye(3)[labels]).tolist()
    resources = {
        "": {"classes": CLASSES, "counts": [900, 90, 10]},
        "/head": {"weight": np.eye(3).tolist()},
        "/hierarchy": {"mammal": CLASSES[:2], "other": CLASSES[2:]},
        "/costs": {"matrix": (1 - np.eye(3)).tolist()},
        "/datasets/val": {"logits": logits, "features": logits, "labels": labels.tolist()},
    }
    for path, body in resources.items():
        for model in ("pets", "spare"):
            server.api.put(f"/v1/models/{model}{path}", json=body).raise_for_status()
    fit = {"dataset": "val", "method": "mla", "coverage": 0.9, "promote": True}
    assert server.wait(server.api.post("/v1/models/pets/fits", json=fit))["status"] == "succeeded"


def test_no_request_gets_a_server_error_or_a_reply_off_its_schema(start_server, tmp_path):
    server = start_server()
    stock(server)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--checks", CHECKS, "--no-shrink", "--continue-on-failure"]
    command += ["--phases", os.environ.get("SCHEMA_PHASES", "fuzzing")]
    command += ["--max-examples", os.environ.get("SCHEMA_EXAMPLES", "3")]
    command += ["--seed", os.environ.get("SCHEMA_SEED", "0"), "--generation-database", "none"]
    environment = {**os.environ, "SCHEMATHESIS_HOOKS": str(HOOKS), "NO_PROXY": "127.0.0.1"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Unexpected error" not in server.log
