"""What a test needs from the machine. Without it the test skips, except in CI, where it fails."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"


def need(found, what):
    """Return `found` if it is anything; otherwise skip for want of `what`."""
    if not found:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI skips nothing, and needs {what}")
        pytest.skip(f"needs {what}")
    return found


def shared(*parts):
    """The path of some real model outputs, which are kept beside the repository."""
    path = SHARED.joinpath(*parts)
    need(path.exists(), f"../shared/data/{'/'.join(parts)}")
    return path
