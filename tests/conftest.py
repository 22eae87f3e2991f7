import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest
from jax._src import compiler

from superstat import compiling
from superstat.data.files.cells import Format
from superstat.data.files.choice import Selection
from superstat.data.files.selection import select
from superstat.mcmc.xla import lowering

gc.set_threshold(200_000)  # As on the command line, and for the same reason.


def pytest_configure(config):
    """The processes of one run share its compiled programs, and leave the user's folder alone."""
    if "SUPERSTAT_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="superstat-tests-")
        os.environ["SUPERSTAT_CACHE"] = folder.name
        config.add_cleanup(folder.cleanup)


MAPS = Path("/proc/self/maps")


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """The suite compiles far more than a user does, and Linux ends a process at 65,530 maps."""
    yield
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > 30_000:
        compiling.forget_all()
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True)
def only_the_grids_in_use(request, monkeypatch):
    """A fit of a series compiles other sizes ahead, which only the tests of that need."""
    if request.path.stem not in ("test_series", "test_cli_data") or (
        request.node.get_closest_marker("slow") and request.path.stem == "test_series"
    ):
        monkeypatch.setattr("superstat.series.analysis.compile_usual_sizes", lambda _: None)


@pytest.fixture
def read(tmp_path):
    """Saves a file, unless its content is None, and reads a column of it."""

    def read(content, name="data.csv", column="wait", form=None, **options):
        path = tmp_path / name
        if content is not None:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return select([path], Selection(column, form=Format(**form or {}), **options))

    return read


# Quick tests of what XLA makes of a program, or that run long; and slow ones that only compile.
OPTIMISED = {
    "cache_folder",
    "caching",
    "cpu_code",
    "float_limits",
    "sample",
    "states",
    "unbatching",
}
UNOPTIMISED = {"boltzmann", "joint", "marginals", "mixing_laws", "pairs", "q_laws"}


@pytest.fixture(autouse=True)
def quick_compiling(request, monkeypatch):
    """Halves the time of tests that run each program once. The slow set runs optimised code."""
    module = request.path.stem.removeprefix("test_")
    if jax.default_backend() != "cpu" or (
        module not in UNOPTIMISED
        if request.node.get_closest_marker("slow")
        else module in OPTIMISED
    ):
        return
    usual, cheap = compiler.get_compile_options, lowering._known(lowering._OLDER_GENERATOR)

    def options(*arguments, env_options_overrides=None, **others):
        chosen = cheap | {"xla_backend_optimization_level": 0} | (env_options_overrides or {})
        return usual(*arguments, env_options_overrides=chosen, **others)

    monkeypatch.setattr(compiler, "get_compile_options", options)
    # So that other runs do not find these programs in the folder.
    libraries = compiling._libraries()
    monkeypatch.setattr(compiling, "_libraries", lambda: f"{libraries} unoptimised")
