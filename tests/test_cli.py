import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT
from typer.testing import CliRunner

import superstat as ss
from superstat.cli import app
from superstat.demo import flight_data

DELAYS = ROOT / "models/train_delays.py"
FLIGHTS = ROOT.parent / "shared/data/nyc_flights_2013.csv.gz"
HEADER = "import numpyro\nfrom numpyro import distributions as dist\n"
NORMAL = HEADER + "def model():\n    numpyro.sample('x', dist.Normal())\n"


def run(*arguments):
    return CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


def test_sample_prints_json_and_saves_the_same_draws(tmp_path):
    result = run("sample", DELAYS, "--json", "--seed", 3, "--out", tmp_path / "draws.nc")
    assert result.exit_code == 0
    report, saved = json.loads(result.stdout), ss.load(tmp_path / "draws.nc")
    assert (report["converged"], report["seed"]) == (True, 3)
    assert report["summary"]["delay"]["median"] == pytest.approx(np.median(saved["delay"]))


@pytest.mark.slow
def test_sample_keeps_the_named_sites_and_thins():
    report = json.loads(run("sample", DELAYS, "--keep", "delay", "--thin", 2, "--json").stdout)
    assert (list(report["summary"]), report["thin"]) == (["delay"], 2)
    refused = run("sample", DELAYS, "--keep", "delay, rate")
    assert refused.exit_code == 2
    assert "'rate'" in refused.stderr


def test_an_unconverged_run_exits_with_1_and_valid_json():
    result = run("sample", DELAYS, "--draws", 3, "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["effective_draws"] is None


@pytest.mark.slow
def test_compare_agrees_and_plots(tmp_path):
    result = run("compare", DELAYS, "--plot", tmp_path / "tails.png")
    assert result.exit_code == 0
    assert result.stdout.startswith("Verdict: agree")
    assert (tmp_path / "tails.png").read_bytes().startswith(b"\x89PNG")


def test_disagreement_exits_with_1_and_the_files_own_output_stays_out_of_the_json(tmp_path):
    (tmp_path / "neighbour_law.py").write_text(HEADER + "law = dist.Normal(0.0, 1.2)\n")
    path = tmp_path / "model.py"
    text = NORMAL + "from neighbour_law import law\nprint('hello')\nexact = {'x': law}\n"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = run("compare", path, "--samplers", "hmc", "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["verdict"] == "disagree"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x = 1\n", [], "function named `model`"),
        ("def model(:\n", [], "line 1"),
        ("import no_such_package\n", [], "line 1: ModuleNotFoundError"),
        (HEADER + "def model():\n    typo\n", [], "line 4: NameError"),
        (
            HEADER + "def model():\n    numpyro.sample('k', dist.Poisson(1))\n",
            [],
            "'k' is discrete",
        ),
        (NORMAL + "data = {'y': 1}\n", [], "unexpected keyword argument 'y'"),
        (NORMAL, ["--sampler", "gibbs"], "hmc, nuts"),
        (NORMAL, ["--chains", 0], "chains must be"),
        (NORMAL, ["--out", "no/such/folder.nc"], "missing or not writable"),
        (NORMAL, ["--out", "model.py"], "ends in .nc"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(tmp_path, text, options, message):
    (tmp_path / "model.py").write_text(text)
    result = run("sample", tmp_path / "model.py", *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.skipif(not FLIGHTS.exists(), reason="the whole flight table is not in ../shared")
def test_the_extract_holds_every_late_arrival():
    late, extract = pd.read_csv(FLIGHTS).query("arr_delay >= 1")["arr_delay"], flight_data()
    np.testing.assert_array_equal(
        np.repeat(extract["minutes"], extract["flights"].astype(int)), np.sort(late)
    )


@pytest.mark.slow
def test_the_demo_agrees_and_finds_the_reference_fit(tmp_path):
    result = run("demo", "--json", "--plots", tmp_path)
    assert result.exit_code == 0
    report = json.loads(result.stdout)
    assert [part["verdict"] for part in report.values()] == ["agree"] * 3
    assert len(list(tmp_path.glob("*.png"))) == 2
    medians = [row for row in report["flights"]["table"] if row["level"] == 0.5]
    # Four Monte Carlo errors, and half a unit of the reference's last digit.
    for site, reference, rounding in [("q", 1.2516, 5e-5), ("b", 0.04944, 5e-6)]:
        row = next(row for row in medians if row["quantity"] == site)
        for sampler in ("hmc", "nuts"):
            assert abs(row[sampler] - reference) < 4 * row[f"{sampler}_mcse"] + rounding
    fit = report["flights"]["fit"]
    assert fit["families"]["chi2"]["q"]["median"] == pytest.approx(1.2516, abs=0.0023)
    assert not fit["ranking"]["chi2"]["adequate"]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "models").glob("*.py")), ids=lambda path: path.stem)
def test_every_model_file_agrees(path, tmp_path):
    if path.stem == "stochastic_volatility":
        # NUTS is slow in 3,003 dimensions. `make benchmark` compares that model at full length.
        text, path = path.read_text("utf-8"), tmp_path / path.name
        path.write_text(f"{text}\ndata = prepare(data['x'][:600])\n", "utf-8")
    fewer = {"stochastic_volatility": 400, "double_well": 1000, "kappa_plasma": 1000}.get(path.stem)
    result = run("compare", path, *(["--effective-draws", str(fewer)] if fewer else []))
    assert result.exit_code == 0, result.stdout


@pytest.mark.slow
def test_ctrl_c_stops_a_run_that_would_take_hours():
    script = (
        "import signal, superstat as ss\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"{NORMAL}"
        "ss.sample(model, sampler=ss.HMC(1e-5, 10**5, 1.0), warmup=10**6, progress=True)\n"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        try:
            seen = b""
            while seen.count(b"warm-up") < 3:
                seen += (more := process.stderr.read1())
                assert more, seen
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
