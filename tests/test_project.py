"""The layout's rules, and the examples in the docs."""

import ast
import re
import subprocess
import sys

import pytest
from support import ROOT

import superstat as ss

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imported_by(package):
    for path in (ROOT / "superstat" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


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


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "superstat", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compare" in result.stdout
    assert "typer" in result.stderr
    assert not re.search(r"\bjax\b", result.stderr)


def test_every_public_name_loads():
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
