"""The layout's rules, and the examples in the docs."""

import ast
import graphlib
import re
import subprocess
import sys
from functools import cache

import pytest
from support import ROOT

import superstat as ss

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "superstat").rglob("*.py")
}
# The base of results reaches up into report/ when it is asked for a plot, a table or a page.
BASE_OF_RESULTS = {"superstat.presentable", "superstat.result"}


def names_in(node, for_types=False):
    """The full names of all that is imported, in functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "A relative import would escape these tests."
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    only_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if only_types and not for_types else ast.iter_child_nodes(node):
        yield from names_in(child, for_types)


@cache
def imports_of(module, for_types=False):
    return set(names_in(ast.parse(MODULES[module].read_text(encoding="utf-8")), for_types))


def imported_by(package):
    inside = (module for module in MODULES if f"{module}.".startswith(f"superstat.{package}."))
    return {name for module in inside for name in imports_of(module, for_types=True)}


def home_of(name):
    """The module that defines it, past a package's `__init__` that only hands it on."""
    if name in MODULES:
        return name
    module, _, last = name.rpartition(".")
    if MODULES[module].stem == "__init__":
        for source in imports_of(module):
            if source.startswith("superstat.") and source.endswith(f".{last}"):
                return home_of(source)
    return module


def modules_used_by(module):
    used = {home_of(name) for name in imports_of(module) if name.startswith("superstat.")}
    if module in BASE_OF_RESULTS:
        return {other for other in used if not other.startswith("superstat.report.")}
    return used


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module: modules_used_by(module) for module in MODULES}
    assert "superstat.mcmc.xla" in graph["superstat.mcmc.devices"]
    graphlib.TopologicalSorter(graph).prepare()  # Its error lists a cycle.


def test_the_sampler_uses_only_jax_numpy_and_optax():
    outside = {name.split(".")[0] for name in imported_by("mcmc")} - sys.stdlib_module_names
    assert outside == {"jax", "numpy", "optax", "superstat"}


# Each package imports only from those before it. Modules at the top level come first of all.
LAYERS = ["data", "laws", "mcmc", "sampling", "markov", "posterior", "fitting", "series", "report"]
LAYERS += ["demo", "cli"]


def test_every_package_imports_only_from_those_below_it():
    packages = {path.parent.name for path in (ROOT / "superstat").glob("*/__init__.py")}
    assert packages == set(LAYERS)
    for level, package in enumerate(LAYERS):
        used = {
            name.split(".")[1] for name in imported_by(package) if name.startswith("superstat.")
        }
        assert not used & set(LAYERS[level + 1 :]), package


def test_modules_at_the_top_level_import_no_package():
    for path in (ROOT / "superstat").glob("[!_]*.py"):
        used = {
            name.split(".")[1] for name in modules_used_by(f"superstat.{path.stem}") - {"superstat"}
        }
        assert not used & set(LAYERS), path.name


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "superstat", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compare" in result.stdout
    assert "typer" in result.stderr
    assert not re.search(r"\bjax\b", result.stderr)


def test_every_public_name_loads():
    assert {"fit", "local", "markov", "sample"} <= set(ss.__all__)
    assert all(getattr(ss, name) is not None for name in ss.__all__)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
