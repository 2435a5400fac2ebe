"""Peers run in environments of their own, so their pins never touch Calibrant's."""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "calibrant-benchmarks"

CALIBRATORS = (
    "torch==2.13.0",
    "scikit-learn==1.9.1",
    "probmetrics==1.3.0",
    "numba",  # probmetrics imports it without requiring it.
    "netcal==1.4.0",
)


def peer_python(name, *requirements):
    """The interpreter of the cached environment `name`, made with `requirements` on first use."""
    home = CACHE / "peers" / name
    python, stamp = home / "bin" / "python", home / "requirements.txt"
    wanted = "\n".join(requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run(
            [sys.executable, "-m", "venv", "--clear", "--upgrade-deps", home], check=True
        )
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, *requirements], check=True)
        stamp.write_text(wanted)
    return python
