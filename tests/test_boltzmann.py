"""Local laws given by a potential alone."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from catalogue import assert_close
from numpyro.distributions import constraints
from scipy import integrate, special, stats
from support import assert_independent_draws_follow, chi2_law

import superstat as ss

pytestmark = pytest.mark.usefixtures("float64")
slow = pytest.mark.slow
Boltzmann = ss.local.Boltzmann


def double_well(u):
    return (u**2 - 1) ** 2


def logarithm(u):
    return jnp.log(1 + u**2)


def log_z_of_the_double_well(beta):
    z = mpmath.mpf(beta) / 2
    both = mpmath.besseli(-0.25, z) + mpmath.besseli(0.25, z)
    return float(mpmath.log(mpmath.pi / 2 * mpmath.exp(-z) * both))


@pytest.mark.slow
def test_z_of_a_double_well_and_its_slope_from_hot_to_very_cold():
    beta, law = np.array([1e-200, 1e-3, 1.0, 1e3, 1e12, 1e30]), Boltzmann(double_well)
    assert_close(law.log_partition(beta), list(map(log_z_of_the_double_well, beta)), 1e-8)
    # Equipartition: β·⟨V⟩ goes from ¼ to ½.
    slopes = beta * jax.vmap(jax.grad(law.log_partition))(beta)
    np.testing.assert_allclose(slopes[np.array([0, -2, -1])], [-0.25, -0.5, -0.5], rtol=1e-7)


@slow
@pytest.mark.parametrize(
    ("potential", "support", "log_z"),
    [
        (
            lambda u: 1 - jnp.cos(u),
            constraints.interval(-np.pi, np.pi),
            lambda b: np.log(2 * np.pi * special.i0e(b)),
        ),
        (
            lambda u: (100 * (u - 1000)) ** 2,
            constraints.real,
            lambda b: np.log(np.pi / b / 1e4) / 2,
        ),
        (
            lambda u: u - jnp.log(u),
            constraints.positive,
            lambda b: special.gammaln(b + 1) - (b + 1) * np.log(b),
        ),
        (lambda u: jnp.cosh(u) - 1, constraints.real, lambda b: np.log(2 * special.k0e(b))),
        (lambda u: -u, constraints.less_than(2.0), lambda b: 2 * b - np.log(b)),
        (lambda u: jnp.maximum(abs(u) - 1, 0), constraints.real, lambda b: np.log(2 + 2 / b)),
        (lambda u: jnp.where(abs(u) < 3, 0.0, jnp.inf), constraints.real, lambda b: np.log(6)),
        (
            jax.jit(lambda u: jnp.log(jnp.cosh(u))),
            constraints.real,
            lambda b: [float(mpmath.log(mpmath.beta(x / 2, 0.5))) for x in b],
        ),
    ],
    ids=[
        "interval",
        "far_off",
        "half_line",
        "steep",
        "left_half",
        "flat_bottom",
        "walls",
        "overflow",
    ],
)
def test_z_of_awkward_potentials(potential, support, log_z):
    beta = np.array([1e-30, 1e-3, 1.0, 1e3, 1e12])
    assert_close(Boltzmann(potential, support).log_partition(beta), log_z(beta), 1e-7)


@slow
def test_a_mixing_law_may_start_where_z_begins_to_exist():
    law, u = ss.Superstatistics(Boltzmann(logarithm), ss.mixing.Uniform(0.5, 2)), [0.0, 3.0, 1e8]

    def student(method, x):
        def given(beta):
            return getattr(stats.t(2 * beta - 1, 0, (2 * beta - 1) ** -0.5), method)(x) / 1.5

        return np.log(integrate.quad(given, 0.5, 2, epsabs=0, epsrel=1e-10)[0])

    assert_close(law.log_prob(np.array(u)), [student("pdf", x) for x in u], 1e-8)
    assert_close(law.log_survival(np.array(u)), [student("sf", x) for x in u], 1e-6)
    assert np.isnan(law.mean)
    assert law.variance == np.inf


@pytest.mark.parametrize("mixing", [ss.mixing.ChiSquare(3, 9), ss.mixing.TwoLevel(0.5, 2)], ids=str)
def test_a_mixing_law_with_mass_where_z_is_infinite_is_refused(mixing):
    with pytest.raises(ss.InputError, match=r"finite only for β > 0\.5,"):
        ss.Superstatistics(Boltzmann(logarithm), mixing)


@slow
def test_traced_parameters_that_leave_z_infinite_give_nan():
    log_prob = jax.jit(
        lambda low: ss.Superstatistics(Boltzmann(logarithm), ss.mixing.TwoLevel(low, 1)).log_prob(
            0.0
        )
    )
    assert np.isnan(log_prob(0.4))
    assert log_prob(1.0) == pytest.approx(-np.log(np.pi))


@pytest.mark.parametrize(
    ("potential", "message"),
    [
        pytest.param(lambda u: u**3, "lowest value", marks=slow),
        pytest.param(lambda u: -1 / (1 + u**2), "infinite for every β", marks=slow),
        pytest.param(jnp.cos, "infinite for every β", marks=slow),
        pytest.param(jnp.sqrt, "support=", marks=slow),
        (np.abs, "jax.numpy"),
        (3.0, "a function"),
    ],
)
def test_bad_potentials_are_named(potential, message):
    with pytest.raises(ss.InputError, match=message):
        chi2_law(Boltzmann(potential), 3, 1)


@slow
def test_a_pure_power_has_a_q_and_a_double_well_has_none():
    law = chi2_law(Boltzmann(lambda u: u**4 / 4), 3, 1.7)
    assert (law.q, law.b) == pytest.approx((11 / 7, 1.7 * 7 / 6))
    with pytest.raises(ss.InputError, match="q_mixing"):
        chi2_law(Boltzmann(double_well), 3, 1).q  # noqa: B018


@slow
def test_a_changed_global_changes_the_law_and_compiles_nothing(compilations):
    settings = {"stiffness": 1.0}
    law = Boltzmann(lambda u: settings["stiffness"] * u**2)
    assert law.log_partition(1.0) == pytest.approx(np.log(np.pi) / 2)
    settings["stiffness"] = 4.0
    compilations.clear()
    assert law.log_partition(1.0) == pytest.approx(np.log(np.pi / 4) / 2)
    assert not compilations


@slow
@pytest.mark.parametrize(("tilt", "beta"), [(0.0, 2.0), (0.1, 1e4), (0.0, 1e6)])
def test_gradients_in_a_double_wells_tilt_hold_at_large_beta(tilt, beta):
    def log_z(tilt):
        return Boltzmann(lambda u: double_well(u) + tilt * u).log_partition(beta)

    step = 1e-3 / beta
    expected = float(log_z(tilt + step) - log_z(tilt - step)) / (2 * step)
    assert jax.grad(log_z)(tilt) == pytest.approx(expected, abs=1e-6 * beta)


@slow
def test_draws_from_a_cold_double_well_fill_both_wells():
    u = np.array(Boltzmann(double_well).given(1e8).sample(jax.random.key(0), (2000,)))
    wells = stats.norm([-1, 1], 8e8**-0.5)
    assert_independent_draws_follow(u, lambda x: wells.cdf(x[:, None]).mean(axis=1))


@slow
def test_draws_have_the_gradient_of_their_quantile():
    law, normal = Boltzmann(lambda u: u**2 / 2), np.array([-3.0, 0.0, 0.4, 5.0])
    np.testing.assert_allclose(law.from_standard(normal, 4.0), normal / 2, atol=1e-8)
    by_normal, by_beta = jax.jacrev(law.from_standard, (0, 1))(normal, 4.0)
    np.testing.assert_allclose(by_normal, np.eye(4) / 2, atol=1e-7)
    np.testing.assert_allclose(by_beta, -normal / 16, atol=1e-7)
