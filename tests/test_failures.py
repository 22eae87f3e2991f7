"""A full disk, a signal in mid-write, too little memory, and an output without Greek letters."""

import errno
import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import jax
import numpy as np
import pytest
from limits import files_up_to
from support import ROOT, made_up_draws
from typer.testing import CliRunner

import superstat as ss
from superstat.cli import app
from superstat.data.labelled import split
from superstat.fitting.many import fit_each
from superstat.spelling import SPELL_OUT

DATA = ROOT / "tests/data"
MODEL = ROOT / "models/train_delays.py"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It uses signals and limits.")


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, env=os.environ | environment, timeout=120)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def draws():
    return made_up_draws(β=np.random.default_rng(0).normal(size=(4, 1000)))


@pytest.fixture
def run(monkeypatch, tmp_path):
    """A command, on a file of values where it needs one, whose analysis is `stand_in`."""
    monkeypatch.chdir(tmp_path)
    np.savetxt("values.txt", np.random.default_rng(0).pareto(3, 200))
    on_values, on_model = ["values.txt", "--local", "exponential"], [str(MODEL)]
    inputs = {"fit": on_values, "series": on_values, "sample": on_model, "compare": on_model}

    def run(stand_in, command, *options):
        for name in ("fit", "fit_series", "sample", "compare_samplers"):
            monkeypatch.setitem(vars(ss), name, lambda *_, **__: stand_in())
        words = [command, *inputs.get(command, []), *options]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    return run


WRITERS = {
    "a.nc": ss.save,
    "a.html": lambda result, path: result.report(path),
    **dict.fromkeys(["a.png", "a.pdf", "a.svg"], lambda result, path: result.plot(path)),
    **dict.fromkeys(["a.csv", "a.tex"], lambda result, path: ss.export(result.summary(), path)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_names_the_file_and_keeps_the_old_one_and_the_result(name, draws, tmp_path):
    (path := tmp_path / name).write_bytes(b"old")
    WRITERS[name](draws, path)
    before = contents(tmp_path)
    with files_up_to(len(before[name]) // 2), pytest.raises(OSError, match="too large") as failure:
        WRITERS[name](draws, path)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(path))
    assert contents(tmp_path) == before
    ss.save(draws, tmp_path / "later.nc")
    np.testing.assert_array_equal(ss.load(tmp_path / "later.nc")["β"], draws["β"])


def test_a_folder_of_tables_is_replaced_whole_or_not_at_all(tmp_path):
    series = ss.load(DATA / "series_format_1.nc")
    sizes = {path: path.stat().st_size for path in ss.export(series, tmp_path)}
    largest = max(sizes, key=sizes.get)
    assert largest != next(iter(sizes))
    for path in sizes:
        path.write_bytes(b"old")
    with files_up_to(sizes[largest] - 1), pytest.raises(OSError, match=largest.name):
        ss.export(series, tmp_path)
    assert set(contents(tmp_path).values()) == {b"old"}


@on_linux
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_in_mid_write_leaves_no_draft(name, tmp_path):
    script = f"""
import signal, sys
from superstat.report.files import replacing
signal.signal(signal.{name}, signal.SIG_DFL)
with replacing(sys.argv[1]) as first, replacing(sys.argv[1] + "2") as second:
    first.write_text("half"), second.write_text("half")
    signal.raise_signal(signal.{name})
"""
    (tmp_path / "a").write_bytes(b"old")
    result = python("-c", script, tmp_path / "a")
    assert (result.returncode, contents(tmp_path)) == (-getattr(signal, name), {"a": b"old"})


def test_saving_works_in_a_thread_and_leaves_the_handlers_of_signals(draws, tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    ss.save(draws, tmp_path / "main.nc")
    with ThreadPoolExecutor() as threads:
        threads.submit(ss.save, draws, tmp_path / "thread.nc").result()
    assert (signal.getsignal(signal.SIGTERM), len(contents(tmp_path))) == (before, 2)


def test_one_failed_output_loses_neither_the_others_nor_the_answer(run, tmp_path):
    fit = ss.load(DATA / "fit_format_1.nc")
    with files_up_to(20 * 1024):
        result = run(lambda: fit, "fit", "--out", "fit.nc", "--tables", "tables", "--json")
    assert (result.exit_code, json.loads(result.stdout)["best"]) == (2, fit.best)
    assert result.stderr == "Error: fit.nc was not written. File too large.\nWrote tables\n"
    assert {path.name for path in tmp_path.iterdir()} == {"values.txt", "tables"}


def test_draws_that_cannot_be_saved_are_still_summarised(run, draws):
    with files_up_to(1024):
        result = run(lambda: draws, "sample", "--out", "draws.nc")
    assert (result.exit_code, result.stdout) == (2, f"{draws}\n")


@on_linux
def test_an_answer_that_cannot_be_printed_is_an_error():
    script = "import sys, superstat.cli as cli; sys.stdout = open('/dev/full', 'w'); cli.main()"
    result = python("-c", script, "--help")
    assert (result.returncode, result.stderr.count(b"\n")) == (2, 1)
    assert b"No space left" in result.stderr


@on_linux
def test_a_save_without_the_memory_for_it_raises():
    script = """
import resource, numpy, psutil
from superstat.report.tree import Tree
tree = Tree()
tree.put_arrays(first=numpy.ones(3))
tree.as_netcdf()  # This loads the libraries.
tree.put_arrays(x=numpy.random.default_rng(0).random(10**7))
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 5 * 10**7] * 2)
tree.as_netcdf()
"""
    result = python("-c", script)
    assert result.returncode == 1
    assert b"MemoryError" in result.stderr.splitlines()[-1]


def exhaust_numpy():
    np.empty(2**60, np.uint8)


def exhaust_jax():
    jax.numpy.zeros(2**48, np.uint8).block_until_ready()


def exhaust_duckdb():
    config = {"memory_limit": "1MB", "temp_directory": ""}
    duckdb.connect(config=config).sql("SELECT list(range) FROM range(10_000_000)").fetchall()


def exhaust_a_reader():
    try:
        exhaust_duckdb()
    except duckdb.Error as error:
        raise ss.InputError("The file cannot be read.") from error


@pytest.mark.parametrize(
    ("command", "exhaust"),
    [
        ("fit", exhaust_duckdb),
        ("series", exhaust_a_reader),
        ("sample", exhaust_jax),
        ("compare", exhaust_numpy),
        ("demo", exhaust_numpy),
    ],
)
def test_running_out_of_memory_gets_one_line_of_advice(run, command, exhaust):
    result = run(exhaust, command)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, line[:21]) == (2, "Error: Out of memory.")


def test_a_fault_in_the_code_keeps_its_traceback(run):
    with pytest.raises(ZeroDivisionError):
        run(lambda: 1 / 0, "sample")


def test_a_lack_of_memory_is_no_fault_of_a_group():
    def fit_one(*_):
        raise ValueError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes.")

    with pytest.raises(ValueError, match="RESOURCE_EXHAUSTED"):
        fit_each(fit_one, split({"a": np.arange(20.0)}, None, None, None), 0, None, 1, False)


@pytest.mark.parametrize(
    ("text", "encoding", "spelled"),
    [
        ("χ², β₀ ≥ −1 ± 2, Γ", "cp1252", "chi², beta0 >= -1 ± 2, Gamma"),
        ("χ², β₀ ≥ −1 ± 2, Γ", "ascii", "chi^2, beta0 >= -1 +/- 2, Gamma"),
        ("Győr… 東", "ascii", r"Gyor... \u6771"),
        ("β \udcff", "utf-8", r"β \udcff"),
    ],
)
def test_what_an_encoding_lacks_is_spelled_out(text, encoding, spelled):
    assert text.encode(encoding, SPELL_OUT).decode(encoding) == spelled


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_help_is_readable_in_any_encoding(encoding):
    result = python("-m", "superstat", "--help", PYTHONIOENCODING=encoding, COLUMNS="200")
    assert result.returncode == 0
    assert "hidden beta" in result.stdout.decode(encoding)


@pytest.mark.slow
def test_answers_errors_progress_and_files_need_no_unicode(tmp_path):
    script = """
import sys
import superstat as ss
from superstat import cli
from superstat.cli.shared import print_json, show
from superstat.progress import progress_bar
def command(**_):
    with progress_bar("\\u03c7", True) as report:
        report("fitting", 1, 2)
    results = [ss.load(path) for path in sys.argv[2:]]
    for result in results:
        show(result)
        ss.export(result, sys.argv[1])
    print_json({"name": "\\u03b2"})
    raise ss.InputError("No \\u03b2.")
cli.app = command
cli.main()
"""
    files = [DATA / f"{kind}_format_1.nc" for kind in ("fit", "series", "mixing", "groups")]
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    result = python(*strict, "-c", script, tmp_path, *files, PYTHONIOENCODING="ascii", TERM="xterm")
    answers, brace, rest = result.stdout.decode("ascii").rpartition("{")
    assert "beta" in answers
    assert "\\u" not in answers
    assert json.loads(brace + rest) == {"name": "β"}
    errors = result.stderr.decode("ascii")
    assert "chi: fitting" in errors
    assert (result.returncode, errors[-16:]) == (2, "Error: No beta.\n")
    assert f"{ROOT / 'superstat'}" not in errors


@pytest.mark.parametrize("kind", ["series", "mixing", "groups"])
def test_a_script_can_print_a_result_in_cp1252(kind, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    print(ss.load(DATA / f"{kind}_format_1.nc"), flush=True)
    assert b"beta " in written.getvalue()
