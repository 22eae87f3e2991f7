"""The commands `fit` and `series`."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from fits import waits
from scipy import stats
from support import FALSE_ALARM_RATE, ROOT
from typer.testing import CliRunner

import superstat as ss
from superstat.cli import app

DATA = ROOT.parent / "shared/data"
EXPONENTIAL = ["--local", "exponential", "--families", "chi2"]
GAUSSIAN = ["--local", "gaussian", "--families", "chi2"]


@pytest.fixture
def run():
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_a_mistake_gets_a_message_in_the_terms_of_the_command(run, tmp_path):
    np.savetxt(path := tmp_path / "returns.txt", waits(50) - 1)
    result = run("fit", path, *EXPONENTIAL)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "set --xmin" in result.stderr
    assert "--local gaussian" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--report", "page.csv"], "ends in .html"),
        (["--out", "none/fit.nc"], "missing or not writable"),
        (["--tables", "."], "would overwrite"),
        (["--return-level", "0.01"], "give 100"),
        (["--side", "left"], "upper, lower or both"),
        (["--diff", 1, "--diff", 64], "given 2 times"),
        (["--encoding", "zip"], "no text encoding"),
        (["--by", "site"], "no column 'site' for --by"),
    ],
)
def test_an_option_that_cannot_work_stops_the_run(run, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("ranking.csv", waits(50))
    result = run("fit", "ranking.csv", *EXPONENTIAL, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_one_command_gives_an_answer_on_one_screen_and_all_the_files(run, tmp_path):
    np.savetxt(path := tmp_path / "waits.txt", waits(90), header="<i>wait")
    files = {"out": "fit.nc", "report": "fit.html", "plot": "fit.svg", "tables": "tables"}
    options = [f"--{option}={tmp_path / name}" for option, name in files.items()]
    lines = run("fit", path, *EXPONENTIAL, *options, "--exceedance", 3).stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    fit, page = ss.load(tmp_path / "fit.nc"), (tmp_path / "fit.html").read_text("utf-8")
    assert float(lines[-1].split()[2]) == pytest.approx(fit.exceedance(3)["median"].item(), 0.05)
    assert (fit.name, fit.notes[0]) == ("<i>wait", "90 rows read, 0 with no value.")
    assert "superstat fit waits.txt --local exponential --families chi2 --exceedance 3<" in page
    assert str(tmp_path) not in page
    assert (tmp_path / "fit.svg").exists()
    assert (tmp_path / "tables/estimates.tex").exists()


@pytest.mark.slow
@pytest.mark.skipif(not DATA.is_dir(), reason="The public data sets are not at hand.")
def test_published_files_give_their_reference_fits(run):
    quakes = ["--waiting-times", "--where", "mag >= 4.5", "--column", "time"]
    for name, options, count, q, error in [
        ("nyc*", [*EXPONENTIAL, "--column", "arr_delay", "--xmin", 1], 133_004, 1.2516, 0.0023),
        ("birm*", [*EXPONENTIAL, "--column", "dep_delay_min", "--xmin", 1], 25_469, 1.2635, 0.0045),
        ("knmi*", [*EXPONENTIAL, "--column", "RH", "--xmin", 1], 6254, 1.256, 0.011),
        ("usgs*", [*EXPONENTIAL, *quakes], 7591, 1.361, 0.010),
        ("danish*", [*EXPONENTIAL, "--xmin", 1], 2167, 1.379, 0.013),
        ("mary*", [*GAUSSIAN, "--column", "nox", "--diff", 1], 62_861, 1.614, 0.005),
        ("TOA5*", [*GAUSSIAN, "--column", "Ux", "--diff", 1], 17_999, 1.526, 0.010),
    ]:
        report = json.loads(run("fit", *DATA.glob(name), *options, "--json").stdout)
        assert report["count"] == count
        assert report["families"]["chi2"]["q"]["median"] == pytest.approx(q, abs=error)
    london = run("fit", *DATA.glob("laqn*"), *EXPONENTIAL, "--xmin", 0)
    assert london.exit_code == 0
    assert "35,040 rows read, 1,407 with no value" in london.stdout


@pytest.mark.slow
def test_a_series_keeps_its_gaps(run, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.exponential(1 / rng.gamma(2, size=60).repeat(50))
    values[100:130] = np.nan
    np.savetxt(path := tmp_path / "waits.txt", values)
    np.savetxt(later := tmp_path / "later.txt", values[:100])
    options = "--dynamics", "jumps", "--later", later, "--backtest", "--filtered", "--json"
    report = json.loads(run("series", path, *EXPONENTIAL, *options, "--tables", tmp_path).stdout)
    assert (tmp_path / "one_step.csv").read_text().count("beta_median") == 1
    assert (len(report["one_step"]), report["backtest"][1]["expected"]) == (100, 12)
    score = np.mean([row["log_density"] for row in report["one_step"]])
    assert report["later_score"][0]["observed"] == pytest.approx(score)
    assert report["has_time_scale"]
    assert (report["count"], report["rows"]["missing"]) == (2970, 30)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It sets the cache folder as Linux does.")
def test_a_second_run_on_other_data_compiles_nothing(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "SUPERSTAT_"))}

    def fit(values, cache):
        command = [sys.executable, "-m", "superstat", "fit", "-", *EXPONENTIAL]
        text, env = "\n".join(map(str, values)), environment | {"XDG_CACHE_HOME": str(cache)}
        result = subprocess.run(command, input=text, env=env, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return set(tmp_path.glob("superstat/compiled/*"))

    first = fit(waits(500), tmp_path)
    assert first
    assert fit(np.rint(9 * waits(3000, seed=1)), tmp_path) == first
    (tmp_path / "file").touch()
    assert fit(waits(500), tmp_path / "file") == first


def q_of(run, path, *options):
    result = run("fit", path, *options, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["families"]["chi2"]["q"]


def assert_holds(interval, truth):
    error = (interval["upper"] - interval["lower"]) / (2 * stats.norm.isf(0.025))
    assert abs(interval["median"] - truth) < stats.norm.isf(FALSE_ALARM_RATE / 2) * error


def test_ties_at_a_limit_stop_the_command_and_its_advice_works(run, tmp_path):
    values, path = 4 * waits(20_000), tmp_path / "waits.txt"
    np.savetxt(path, np.maximum(values, 1))
    assert "--floor 1" in run("fit", path, *EXPONENTIAL).stderr
    assert_holds(floored := q_of(run, path, *EXPONENTIAL, "--floor", 1), 1.25)
    path.write_text("".join(f"{x!r}\n" if x > 1 else "<1\n" for x in values.tolist()))
    assert q_of(run, path, *EXPONENTIAL) == floored
    np.savetxt(path, np.minimum(values, 15))
    assert "--ceiling 15" in run("fit", path, *EXPONENTIAL).stderr
    assert_holds(q_of(run, path, *EXPONENTIAL, "--ceiling", 15), 1.25)


def test_a_code_stops_the_command_unless_it_is_named_or_cut_off(run, tmp_path):
    np.savetxt(path := tmp_path / "waits.txt", np.append(waits(500), [-1] * 30))
    assert "pass --missing -1;" in run("fit", path, *EXPONENTIAL).stderr
    for cure in (["--missing", -1], ["--xmin", 0]):
        assert_holds(q_of(run, path, *EXPONENTIAL, *cure), 1.25)


def test_waits_between_dates_show_no_mixing(run, tmp_path):
    days = np.cumsum(np.random.default_rng(0).exponential(1.5, 4000)).astype(int)
    np.savetxt(path := tmp_path / "days.txt", np.datetime64("2000-01-01") + days, "%s")
    options = ["--local", "exponential", "--families", "chi2,unmixed", "--waiting-times", "--json"]
    report = json.loads(run("fit", path, *options).stdout)
    assert (report["rounding"], report["best"], report["light_tails"]) == (
        "difference",
        "unmixed",
        False,
    )
    assert_holds(report["families"]["unmixed"]["beta0"], 1 / 36)


@pytest.mark.parametrize("lag", [1, 3])
def test_no_difference_is_taken_from_a_stretch_that_was_filled_in(read, lag):
    levels = np.random.default_rng(0).normal(size=3000).cumsum()
    is_filled = np.arange(3000) % 300 > 240
    is_filled[-300:] = False
    steps = np.arange(3000)
    filled = np.interp(steps, steps[~is_filled], levels[~is_filled])
    found, expected = (
        read("wait\n" + "".join(f"{x:.6f}\n" for x in own), diff=lag).values
        for own in (filled, np.where(is_filled, np.nan, levels))
    )
    assert set(found) <= set(expected)
    # Up to one in ten of the runs that are marked may be chance ones, each of a single value.
    by_chance = stats.poisson(0.1 * 9).isf(FALSE_ALARM_RATE)
    assert len(expected) - len(found) <= (lag + 1) * by_chance


def test_advice_on_held_readings_names_the_differences_and_works(run, tmp_path):
    rng = np.random.default_rng(0)
    changes = np.where(rng.random(8000) < 0.2, 0, rng.standard_t(7, 8000))
    np.save(path := tmp_path / "levels.npy", changes.cumsum())
    options = [*GAUSSIAN, "--diff", 1, "--missing", "none"]
    assert "--missing-diff 0;" in run("fit", path, *options).stderr
    assert_holds(q_of(run, path, *options, "--missing-diff", 0), 1.25)
