"""A new family, and priors of the user's, in `fit_series` as in `fit`."""

from dataclasses import replace

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import stats
from test_series import assert_finds, chi2_fit, gaussian

import superstat as ss
from superstat.fitting.families import CHI2, MIXTURES, Scales
from superstat.series.family import CompiledFamily

# A third parameter that leaves the marginal in closed form, so that little is compiled.
THREE = replace(
    CHI2,
    name="three",
    mixing=lambda n, beta0, extra: ss.mixing.ChiSquare(n + extra, beta0),
    priors=lambda scales: CHI2.priors_for(scales) | {"extra": dist.LogNormal(0.0, 0.2)},
    derived=None,
    width=None,
)


@pytest.mark.slow
def test_one_record_adds_a_family_of_three_parameters(monkeypatch):
    monkeypatch.setitem(MIXTURES, THREE.name, THREE)
    for fit, x in [(ss.fit_series, gaussian()), (ss.fit, gaussian(T=1))]:
        draws = fit(x, "gaussian", families=["three"])["three"]
        assert_finds(draws, beta0=1, extra=1, q_mixing=4 / 3)
        np.testing.assert_allclose(draws["q_mixing"], 1 + 2 / (draws["n"] + draws["extra"]), 1e-6)


@pytest.mark.slow
def test_priors_replace_the_defaults():
    priors = {"chi2": {"n": dist.Uniform(20.0, 21.0)}, "loc": dist.Uniform(0.1, 0.2)}
    series = chi2_fit(gaussian()[:1000], priors=priors)
    assert series.converged
    assert (abs(series["chi2"]["n"] - 20.5) <= 0.5).all()
    assert (abs(series["chi2"]["loc"] - 0.15) <= 0.05).all()


@pytest.mark.usefixtures("float64")
def test_a_prior_of_loc_is_in_the_units_of_the_data():
    family, free = CompiledFamily(CHI2, {"loc": dist.Normal(7.0, 2.0)}), np.linspace(-1, 1, 30)
    loc, log_prior = family.location(Scales(0.0, 5.0, 3.0), free)
    np.testing.assert_allclose(loc, free, atol=1e-12)
    np.testing.assert_allclose(log_prior, stats.norm.logpdf(free, 2 / 3, 2 / 3))


@pytest.mark.parametrize("priors", [{"k": dist.Normal()}, {"loc": dist.Normal()}, {"n": 3}, [1]])
def test_bad_priors_are_named(priors):
    with pytest.raises(ss.InputError, match="prior"):
        ss.fit_series(np.arange(100.0), "exponential", priors=priors)
