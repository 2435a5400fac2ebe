"""The tests' own tools bring in libraries that a plain install would lack."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


def test_every_library_that_the_source_imports_is_a_dependency():
    graph = grimp.build_graph("calibrant", include_external_packages=True, cache_dir=None)
    imported = {module.partition(".")[0] for module in graph.modules}
    providers, declared = packages_distributions(), names(PROJECT["dependencies"])
    libraries = imported - {"calibrant", *sys.stdlib_module_names}
    assert {name for name in libraries if not names(providers[name]) & declared} == set()


def test_every_dependency_is_pinned():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = names(line for line in lines if not line.startswith("#"))
    for requirements in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        assert names(requirements) - pinned <= {"calibrant"}
