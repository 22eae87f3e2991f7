"""A fit as a NumPyro model, and rounded, cut and censored values in the user's own."""

import json
from functools import partial

import jax
import numpy as np
import numpyro
import pytest
from fits import assert_near, lomax_of, waits
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import stats
from typer.testing import CliRunner

import superstat as ss
from superstat.cli import app

WHOLE = np.minimum(np.rint(8 * waits(20_000)), 60)
RECORDING = {"xmin": 1, "resolution": 1, "rounding": "nearest", "ceiling": 60}


def exact(law):
    """Of WHOLE, by SciPy."""
    kept = WHOLE[WHOLE >= 1]
    cells = law.sf(kept - 0.5) - np.where(kept < 60, law.sf(kept + 0.5), 0)
    return np.log(cells / law.sf(0.5)).sum()


def likelihood_in(model, data, **parameters):
    trace = log_density(model, (), data, parameters)[1]
    return trace["values"]["fn"].log_factor


@pytest.fixture(scope="module")
def fit():
    return ss.fit(WHOLE, "exponential", families=["chi2"], **RECORDING)


def test_the_model_has_the_exact_likelihood_also_after_saving(fit, float64, tmp_path):
    ss.save(fit, tmp_path / "fit.nc")
    for one in (fit, ss.load(tmp_path / "fit.nc")):
        found = jax.jit(partial(likelihood_in, *one.model("chi2")))
        for at in (fit["chi2"]["n"].argmin(), fit["chi2"]["beta0"].argmax()):
            point = {name: fit["chi2"][name].flat[at] for name in ("n", "beta0")}
            assert float(found(**point)) == pytest.approx(exact(lomax_of(**point)), abs=0.01)


def test_with_a_free_centre_the_model_has_the_exact_gradient(float64):
    values = np.rint(stats.t(4, 0.3, 1.5).rvs(3000, random_state=0))
    fit = ss.fit(values, "gaussian", families=["chi2"])

    def by_scipy(n, beta0, loc):
        law = stats.t(n, loc, beta0**-0.5)
        return np.log(law.sf(values - 0.5) - law.sf(values + 0.5)).sum()

    point = {name: float(fit["chi2"][name].max()) for name in ("n", "beta0", "loc")}
    model, data = fit.model()
    value, slopes = jax.jit(jax.value_and_grad(lambda x: likelihood_in(model, data, **x)))(point)
    assert float(value) == pytest.approx(by_scipy(**point), abs=0.01)
    for name, at in point.items():
        ahead, behind = (by_scipy(**point | {name: at + step}) for step in (1e-5, -1e-5))
        assert float(slopes[name]) == pytest.approx((ahead - behind) / 2e-5, rel=1e-3)


def test_a_saved_fit_does_not_swap_the_users_priors_for_the_defaults(tmp_path):
    priors = {"beta0": dist.LogNormal(0, 0.1)}
    ss.save(
        ss.fit(waits(100), "exponential", families=["unmixed"], priors=priors), tmp_path / "a.nc"
    )
    with pytest.raises(ss.InputError, match="priors of your own"):
        ss.load(tmp_path / "a.nc").model()


@pytest.mark.slow
def test_hmc_nuts_and_the_fit_agree_from_the_command_line(tmp_path):
    rng = np.random.default_rng(0)
    values = np.minimum(np.rint(rng.exponential(8 / rng.gamma(3, 0.5, 400).repeat(50))), 60)
    np.savetxt(path := tmp_path / "delays.txt", values)
    options = "--local exponential --families chi2 --xmin 1 --ceiling 60 --cross-check --json"
    result = CliRunner().invoke(app, ["fit", str(path), *options.split()], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert (report["dependent"], report["cross_check"]["verdict"]) == (True, "agree")
    assert list(report["cross_check"]["samplers"]) == ["hmc", "nuts", "fit"]


@pytest.mark.slow
def test_hmc_takes_over_where_no_proposal_will_do(fit, monkeypatch):
    monkeypatch.setattr("superstat.fitting.draws._HEAVIEST", 0)
    other = ss.fit(WHOLE, "exponential", families=["chi2"], **RECORDING)["chi2"]
    assert other.sampler == "hmc"
    assert ss.Comparison({"hmc": other, "fit": fit["chi2"]}, effective_draws=1000).agree


def test_the_summary_takes_rounding_cuts_and_censoring(float64):
    summary = ss.summarise(WHOLE, **RECORDING)
    assert summary.count == np.count_nonzero(WHOLE)
    found = summary.log_likelihood(ss.QExponential(1.25, 0.25))
    assert float(found) == pytest.approx(exact(stats.lomax(3, scale=16)), abs=0.01)
    light = dist.Weibull(6.0, 0.8)
    assert float(summary.log_likelihood(light)) == pytest.approx(
        exact(stats.weibull_min(0.8, scale=6)), abs=0.01
    )
    assert summary.error(light) < 0.01


def test_a_cell_of_the_summary_ends_where_the_laws_support_does(float64):
    values = np.rint(waits(2000) * 3)
    summary = ss.summarise(values, resolution=1)
    for ours, theirs in [
        (dist.Exponential(0.3), stats.expon(0, 1 / 0.3)),
        (dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    ]:
        expected = np.log(theirs.sf(values - 0.5) - theirs.sf(values + 0.5)).sum()
        assert float(summary.log_likelihood(ours)) == pytest.approx(expected, abs=0.01)
    with pytest.raises(ss.InputError, match="Set xmin"):
        summary.log_likelihood(dist.Pareto(1.0, 2.0))


@pytest.mark.slow
def test_a_users_model_of_cut_values_finds_the_truth():
    def model(summary):
        q, b = numpyro.sample("q", dist.Uniform(1, 1.9)), numpyro.sample("b", dist.LogNormal(0, 3))
        numpyro.factor("waits", summary.log_likelihood(ss.QExponential(q, b)))

    draws = ss.sample(model, {"summary": ss.summarise(8 * waits(200_000), xmin=3, xmax=500)})
    assert_near(draws["q"], 1.25)
    assert_near(draws["b"], 0.25)


def test_a_cusp_far_narrower_than_its_cell_is_integrated():
    values = np.rint(stats.gennorm(0.25, 0.34, 0.002).rvs(60_000, random_state=0))
    fit = ss.fit(values, "gaussian", families=["stretched"], missing="none")
    assert fit.converged
    assert fit.likelihood_error < 0.01
    assert_near(fit["stretched"]["k"], 0.25)
    assert_near(fit["stretched"]["loc"], 0.34)


@pytest.mark.slow
def test_every_family_has_a_model_with_the_likelihood_of_its_draws(float64):
    fit = ss.fit(WHOLE[:2000], "exponential", **RECORDING)
    for name, draws in fit.items():
        model, data = fit.model(name)
        point = {site: draws[site][0, 0] for site in fit.posteriors[name][0].names}
        found = jax.jit(partial(likelihood_in, model, data))(**point)
        assert float(found) == pytest.approx(draws.stats["log_likelihood"][0, 0], abs=0.02)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda scale: ss.QExponential(1.25, 4 / scale), lambda scale: stats.lomax(3, 0, scale)),
        (lambda scale: dist.Weibull(scale, 4.0), lambda scale: stats.weibull_min(4, 0, scale)),
    ],
)
def test_a_summary_has_a_gradient_in_either_precision(ours, theirs, x64):
    """The far points of its tails overflow float32, and a steep law overflows float64 there."""
    summary, scale, step = ss.summarise(WHOLE, **RECORDING), 40.0, 1e-3
    with jax.enable_x64(x64):
        found = jax.jit(jax.value_and_grad(lambda x: summary.log_likelihood(ours(x))))(scale)
        assert summary.error(ours(scale)) < 0.01
    slope = (exact(theirs(scale + step)) - exact(theirs(scale - step))) / (2 * step)
    assert np.array(found) == pytest.approx([exact(theirs(scale)), slope], rel=1e-4)


def test_a_law_that_cannot_give_the_values_has_no_likelihood():
    summary = ss.summarise(WHOLE, **RECORDING)
    assert jax.jit(lambda top: summary.log_likelihood(dist.Uniform(0.0, top)))(0.2) < -1e29
