"""A Tsallis fit of a particle spectrum in unequal bins of transverse momentum, each with an error.

The invariant yield is A·e_q(−(mT − m)/T), where mT² = pT² + m². So dN/dpT is pT times that, and the
model averages it over each bin: the value at a wide bin's centre would bias q. The spectrum here is
simulated. For a measured one, set `data = read_hepdata("table.csv", mass=...)`.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist

import superstat as ss

NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)


def mean_yield(low, high, mass, q, temperature):
    """The mean of dN/dpT over each bin, divided by the pT of its centre, for A = 1."""
    centre = (low + high)[:, None] / 2
    momentum = centre + (high - low)[:, None] / 2 * NODES
    energy = jnp.hypot(momentum, mass) - mass
    return momentum / centre * ss.exp_q(-energy / temperature, q) @ (WEIGHTS / 2)


def model(low, high, yields, errors, mass):
    """Momenta and the mass are in GeV. The bins' errors are taken as independent."""
    q = numpyro.sample("q", dist.Uniform(1.0, 1.5))
    temperature = numpyro.sample("T", dist.LogNormal(np.log(0.15), 1.0))
    amplitude = numpyro.sample("A", dist.LogNormal(jnp.log(yields.max()), 3.0))
    expected = amplitude * mean_yield(low, high, mass, q, temperature)
    numpyro.sample("yields", dist.Normal(expected, errors), obs=yields)


def read_hepdata(path, mass):
    """One block of a HEPData CSV file: pT, its bin, the invariant yield, then pairs of errors."""
    table = np.genfromtxt(path, delimiter=",", encoding="utf-8")[1:]
    low, high, yields, *errors = table.T[1:]
    # Each kind of error has a + and a − column, and the kinds add in quadrature.
    errors = np.sqrt(np.sum(np.square(errors), axis=0) / 2)
    return {"low": low, "high": high, "yields": yields, "errors": errors, "mass": mass}


def simulated_kaons(q=1.14, temperature=0.19, mass=0.493677):
    edges = np.geomspace(0.2, 20, 41)
    truth = 0.5 * np.asarray(mean_yield(edges[:-1], edges[1:], mass, q, temperature))
    errors = truth * np.linspace(0.04, 0.12, len(truth))
    yields = np.random.default_rng(0).normal(truth, errors)
    return {"low": edges[:-1], "high": edges[1:], "yields": yields, "errors": errors, "mass": mass}


data = simulated_kaons()
