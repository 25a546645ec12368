"""Imports go down the list of layers and form no cycle."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[1] / "src" / "probreg"
FILES = sorted(path for path in SOURCE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd"))
# For each package, its members from the top layer down.
LAYERS = {
    "probreg": [
        {"storage", "integrations", "plots", "cython_api", "_config"},
        {"estimators"},
        {"risk"},
        {"inference", "scoring", "timeseries"},
        {"nonlinear"},
        {"linear"},
        {"_results", "_formula"},
        {"_data"},
        {"families"},
        {"distributions", "weights"},
        {"_linalg"},
        {"_runtime", "_validation"},
        {"errors", "_typing", "_version"},
        {"_core"},
    ],
    "probreg.linear": [
        {"bayes", "joint", "fixed_effects"},
        {"elliptical", "glm", "distributional"},
        {"effects"},
        {"mixed", "separation"},
    ],
    "probreg.nonlinear": [{"tree", "boosting", "neural"}, {"training"}],
    "probreg._core": [
        {"panel", "volatility"},
        {"glm", "elliptical", "tree", "neural", "effects"},
        {"design", "families"},
        {"distributions", "optimize"},
        {"linalg"},
        {"runtime"},
    ],
}
INDEPENDENT_PACKAGES = ("probreg.linear", "probreg.nonlinear")


def get_module_name(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


def build_import_graph():
    """Return each module's imports, counting those that are lazy, inside a function, or only for type checking."""
    graph = {get_module_name(path): set() for path in FILES}
    for path in FILES:
        text, imported = path.read_text(), graph[get_module_name(path)]
        imported.update(re.findall(r"^\s*(?:lazy )?c?import (probreg[\w.]*)", text, re.MULTILINE))
        pattern = r"^\s*(?:lazy )?from (probreg[\w.]*) c?import (\([^)]*\)|.*)"
        for package, names in re.findall(pattern, text, re.MULTILINE):
            members = (f"{package}.{name}" for name in re.findall(r"\w+", re.sub(r" as \w+|#.*", "", names)))
            imported.update(member if member in graph else package for member in members)
        imported.discard(get_module_name(path))
    return graph


GRAPH = build_import_graph()


@pytest.mark.parametrize("package", LAYERS)
def test_imports_go_down_layers(package):
    depths = {name: depth for depth, layer in enumerate(LAYERS[package]) for name in layer}
    members = {module: module.removeprefix(package + ".").split(".")[0] for module in GRAPH}
    members = {module: member for module, member in members.items() if module.startswith(package + ".")}
    assert set(members.values()) == set(depths)
    min_step = int(package in INDEPENDENT_PACKAGES)
    violations = [
        f"{module} imports {target}"
        for module, member in members.items()
        for target in GRAPH[module] & members.keys()
        if members[target] != member and depths[members[target]] - depths[member] < min_step
    ]
    assert violations == []


def test_imports_form_no_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(GRAPH)


def test_compiled_source_is_under_core():
    compiled = {path for path in FILES if path.suffix != ".py" and SOURCE / "_core" not in path.parents}
    assert {path.name for path in compiled} == {"cython_api.pyx", "cython_api.pxd"}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (r"cimport.*cython_(blas|lapack)|cython_(blas|lapack) cimport", "blas.pyx"),
        (r"cython\.parallel", "thread_team.pyx"),
    ],
)
def test_library_is_used_by_one_module(pattern, expected):
    assert [path.name for path in FILES if re.search(pattern, path.read_text())] == [expected]
