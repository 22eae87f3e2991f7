"""The notebooks run, and show what their text says."""

import json

import jax
import matplotlib
import numpy as np
import pytest
from fits import assert_near
from matplotlib import pyplot
from scipy import stats
from support import FALSE_ALARM_RATE, ROOT

NOTEBOOKS = ROOT / "notebooks"


def code_cells(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@pytest.fixture
def run():
    """A function that gives a notebook's variables. The settings that it changes are put back."""

    def variables(name):
        names = {}
        for cell in code_cells(NOTEBOOKS / name):
            exec("".join(cell["source"]), names)
        return names

    x64 = jax.config.jax_enable_x64
    pyplot.switch_backend("agg")
    with matplotlib.rc_context():
        yield variables
    pyplot.close("all")
    jax.config.update("jax_enable_x64", x64)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_holds_the_outputs_of_one_clean_run(path):
    cells = code_cells(path)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert not [one for one in outputs if "traceback" in one or one.get("name") == "stderr"]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.slow
def test_the_paper_reproduces_but_for_its_errors(run):
    found = run("paper.ipynb")
    for example in (found["example_1"], found["example_2"]):
        np.testing.assert_allclose(example["ours"], example["exact"], rtol=1e-8)
    wrong = found["as_printed"].query("not conjugate")["likelihood"]
    assert list(wrong) == ["Normal", "Log-normal", "Gamma"]
    table = found["table_1"]
    for name in ("p(x)", "p(x), quadrature"):
        np.testing.assert_allclose(table[name], table["p(x), exact"], rtol=1e-7)
    np.testing.assert_allclose(table["⟨β|x⟩"], table["⟨β|x⟩, exact"], rtol=1e-7)
    assert list(found["tables"].query("abs(z) > 2").index) == ["acceptance rate", "rejection rate"]
    assert all(found[name].agree for name in ("on_beta", "on_delays", "on_velocities"))


@pytest.mark.slow
def test_the_thermal_averages_are_the_exact_ones(run):
    found = run("markov.ipynb")
    assert np.abs(found["errors"]).max() < stats.norm.isf(FALSE_ALARM_RATE / 6)
    # Arrhenius's law, up to a prefactor that changes no faster than β itself.
    slope = np.diff(np.log(found["times"]))[-1] / 2
    assert slope == pytest.approx(1, abs=1 / 58)


@pytest.mark.slow
def test_the_flights_have_their_reference_q_but_no_q_exponential_tail(run):
    found = run("first_fit.ipynb")
    assert np.median(found["fit"]["chi2"]["q"]) == pytest.approx(1.2516, abs=0.0023)
    assert found["risk"].loc["chi2", "lower"] > 4 * np.mean(found["delays"] > 600)
    assert found["loaded"].best == found["fit"].best


@pytest.mark.slow
def test_the_samplers_agree_with_each_other_and_only_with_the_right_law(run):
    found = run("own_model.ipynb")
    assert_near(found["draws"]["q"], 1.25)
    verdicts = [found[name].verdict for name in ("posterior", "marginal", "wrong")]
    assert verdicts == ["agree", "agree", "disagree"]


@pytest.mark.slow
def test_the_potential_is_recovered(run):
    found = run("potential.ipynb")
    for name, truth in found["truth"].items():
        assert_near(found["draws"][name], truth)
    assert np.abs(found["error"]).max() < 1e-4


@pytest.mark.slow
def test_the_series_has_its_time_scale_and_its_shuffled_copy_none(run):
    found = run("series.ipynb")
    assert found["series"].dynamics == "scales"
    assert found["series"].beta["median"].idxmin().year == 2008
    assert (found["series"].has_time_scale, found["control"].has_time_scale) == (True, False)
