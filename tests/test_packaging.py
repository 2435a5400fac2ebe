"""The tests' own tools bring in libraries that a plain install would lack."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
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


def test_calibrant_lite_holds_and_declares_all_that_its_modules_import():
    lite = tomllib.loads((ROOT / "packaging/lite/pyproject.toml").read_text())
    held = tuple(
        path.removesuffix(".py").replace("/", ".")
        for path in lite["tool"]["hatch"]["build"]["only-include"]
    )
    graph = grimp.build_graph("calibrant", include_external_packages=True, cache_dir=None)
    modules = [module for module in graph.modules if module.startswith(held)]
    imported = {name for each in modules for name in graph.find_modules_directly_imported_by(each)}
    outside = {name for name in imported if not name.startswith(held)}
    extras = chain(*lite["project"]["optional-dependencies"].values())
    declared = names([*lite["project"]["dependencies"], *extras])
    providers = packages_distributions()
    libraries = outside - {"calibrant", *sys.stdlib_module_names}
    assert {name for name in libraries if not names(providers.get(name, ())) & declared} == {
        "torch"
    }


def test_every_dependency_is_pinned():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = names(line for line in lines if not line.startswith("#"))
    for requirements in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        assert names(requirements) - pinned <= {"calibrant"}
