"""The density that `fit_series` samples, and its sampler, against independent mathematics."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

from superstat.fitting.families import MIXTURES
from superstat.series import coordinates
from superstat.series.family import CompiledFamily
from superstat.series.grid import GridLayout, NodeDensity
from superstat.series.langevin import RoundedLangevin
from superstat.series.model import SeriesModel
from superstat.series.observations import observe

pytestmark = pytest.mark.usefixtures("float64")
NODES = np.linspace(-9, 6, 50)
GRID = GridLayout([NodeDensity(NODES, np.ones(50), -9, 6)]).grid(96)


def exact_chi2(power, energy, constant, n, beta0, T):
    """A sum over all places of the renewals, with β integrated out in closed form.

    Each step has the density exp(constant)·β^power·exp(−β·energy).
    """
    powers, energies = (np.append(0, np.cumsum(each)) for each in (power, energy))
    shape, rate, ends = n / 2, n / (2 * beta0), [0.0]
    for end in range(1, len(power) + 1):
        a, b = shape + powers[end] - powers[:end], rate + energies[end] - energies[:end]
        block = special.gammaln(a) - special.gammaln(shape) + shape * np.log(rate) - a * np.log(b)
        stays = (end - 1 - np.arange(end)) * np.log1p(-1 / T)
        ends.append(special.logsumexp(ends + block + stays - np.log(T) * (np.arange(end) > 0)))
    return ends[-1] + np.sum(constant)


def fitted(x, local, point, resolution=0, rounding="auto", family="chi2", is_slow=True):
    """Our log likelihood, in the units of x, and the parameters at the point."""
    observations = observe(x, local, resolution, rounding, False, None, None)
    model, points = (
        SeriesModel(observations, CompiledFamily(MIXTURES[family]), is_slow),
        np.array([point]),
    )
    if observations.unit != 1:
        points[:, 1] += observations.log_beta_unit
    value = model.log_density(points, GRID)[0] - model.hidden(points, GRID).log_prior[0]
    sites = {name: each[0] for name, each in model.sites(points).items()}
    return value - (not resolution) * observations.seen.sum() * np.log(observations.unit), sites


def with_gaps(x):
    x = np.array(x, float)
    x[[0, 7, 30, 31, 32, 33, 60, len(x) - 1]] = np.nan
    return x, ~np.isnan(x)


@pytest.mark.parametrize("free_phi", [0.9, -0.5])
def test_the_gaussian_likelihood_with_gaps_is_the_sum_over_all_renewals(free_phi):
    x, seen = with_gaps(3 + 5 * np.random.default_rng(0).standard_t(6, 120))
    found, at = fitted(x, "gaussian", [-0.7, -1.0, 0.5, 0.1, free_phi])
    times = np.flatnonzero(seen)
    memory = np.append(0, at["phi"] ** np.diff(times))
    residuals = x[seen] - at["loc"] - memory * (np.roll(x[seen], 1) - at["loc"])
    energy = np.zeros(len(x))
    energy[seen] = residuals**2 / (2 * (1 - memory**2))
    constant = -np.log(2 * np.pi * (1 - memory**2)) / 2
    exact = exact_chi2(seen / 2, energy, constant, at["n"], at["beta0"], at["T"])
    assert found == pytest.approx(exact, abs=1e-4)


def test_the_likelihoods_of_waits_and_counts_are_sums_over_all_renewals():
    x, seen = with_gaps(np.random.default_rng(1).exponential(7, 120))
    found, at = fitted(x, "exponential", [-0.7, -0.3, 0.5])
    exact = exact_chi2(1.0 * seen, np.nan_to_num(x), 0, at["n"], at["beta0"], at["T"])
    assert found == pytest.approx(exact, abs=1e-4)

    x, seen = with_gaps(np.random.default_rng(2).poisson(2, 120))
    found, at = fitted(x, "poisson", [-0.7, 0.5, 0.0])
    constant = -special.gammaln(x[seen] + 1)
    exact = exact_chi2(np.nan_to_num(x), 1.0 * seen, constant, at["n"], at["beta0"], at["T"])
    assert found == pytest.approx(exact, abs=1e-3)


def test_rounded_values_have_the_probabilities_of_their_cells():
    x = np.round(np.random.default_rng(3).standard_t(6, 200))
    found, at = fitted(x, "gaussian", [-0.7, 0.0, 0.2, 0.0], resolution=1, is_slow=False)
    law = stats.t(at["n"], at["loc"], at["beta0"] ** -0.5)
    assert found == pytest.approx(np.log(law.cdf(x + 0.5) - law.cdf(x - 0.5)).sum(), abs=1e-3)
    for rounding, start in [("nearest", -0.5), ("down", 0.0)]:
        found, at = fitted(abs(x), "exponential", [-0.7, 0.0], 1, rounding, is_slow=False)
        law, low = stats.lomax(at["n"] / 2, scale=at["n"] / (2 * at["beta0"])), abs(x) + start
        assert found == pytest.approx(np.log(law.sf(low) - law.sf(low + 1)).sum(), abs=1e-3)


def test_a_cell_far_in_the_tail_keeps_its_logarithm():
    law = RoundedLangevin(*np.zeros((3, 1, 1)), 0.0).after(np.int32(1))
    for value in (0.0, 3.0, 35.2, 1000.0):
        near, far = stats.norm.logsf([value - 0.5, value + 0.5])
        found = float(law.log_prob(np.array([value, 0.0, 0.5]))[0, 0])
        assert found == pytest.approx(near + np.log1p(-np.exp(far - near)), abs=1e-7)


def test_the_coordinates_keep_the_stated_priors():
    score = np.linspace(-9, 9, 20_001)
    T, log_prior = coordinates.time_scale(score, 2000)
    below = integrate.cumulative_trapezoid(np.exp(log_prior), score, initial=0)
    np.testing.assert_allclose(below, 1 - special.exp1(T / 200) / special.exp1(1 / 200), atol=1e-6)

    rng, step = np.random.default_rng(0), 1e-6
    for family, point in itertools.product(MIXTURES.values(), rng.normal(0, 2, (3, 2))):
        points = point + np.vstack([np.zeros(2), step * np.eye(2)])
        free, log_jacobian = coordinates.unconstrained(family.coordinates, points, np.full(3, -0.3))
        numerical = np.linalg.slogdet((free[1:] - free[0]) / step)[1]
        assert log_jacobian[0] == pytest.approx(numerical, abs=1e-4)
