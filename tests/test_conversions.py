"""The several numbers called q, each against the law that defines it."""

import jax
import numpy as np
import pytest
from scipy import integrate, special

import superstat as ss

pytestmark = pytest.mark.usefixtures("float64")
U = np.array([0.1, 1.0, 30.0])


@pytest.mark.parametrize(
    ("local", "q"), [("exponential", 7 / 5), ("gaussian", 3 / 2), ("maxwell", 4 / 3)]
)
def test_one_mixing_law_has_several_qs_and_each_leads_back(local, q):
    found = ss.convert(local, n=3, beta0=1.7)
    assert (found.q, found.q_type_a, found.q_mixing) == pytest.approx((q, 5 / 3, 5 / 3))
    known = {name: value for name, value in vars(found).items() if value is not None}
    for shape in {"q", "q_type_a", "q_mixing", "kappa", "q_survival"} & set(known):
        for scale in {"b", "thermal_speed", "survival_scale"} & set(known):
            back = ss.convert(local, **{shape: known[shape], scale: known[scale]})
            assert (back.n, back.beta0) == pytest.approx((3, 1.7))


def test_kappa_and_the_thermal_speed_give_the_kappa_distribution():
    local, kappa, w = ss.local.Maxwell(mass=2.0), 2.5, 3.0
    law = ss.Superstatistics(local, ss.convert(local, kappa=kappa, thermal_speed=w).mixing)
    constant = (np.pi * kappa * w**2) ** -1.5 * special.poch(kappa - 0.5, 1.5)
    expected = 4 * np.pi * U**2 * constant * (1 + U**2 / (kappa * w**2)) ** (-kappa - 1)
    np.testing.assert_allclose(np.exp(law.log_prob(U)), expected)


def test_the_survival_q_describes_the_survival_function():
    found = ss.convert("exponential", q_survival=np.array([[1.1], [2.5]]), survival_scale=4.0)
    expected = (1 - (1 - found.q_survival) * U / 4) ** (1 / (1 - found.q_survival))
    np.testing.assert_allclose(np.exp(ss.QExponential(found.q, found.b).log_survival(U)), expected)


def test_conversions_can_be_differentiated():
    assert jax.grad(lambda n: ss.convert("exponential", n=n).q)(3.0) == pytest.approx(-2 / 25)


def test_type_a_under_chi2_is_the_q_exponential_with_its_own_q():
    found, energy = ss.convert("gaussian", n=3, beta0=1.7), np.array([-5.0, -0.2, 0.0, 30.0])
    np.testing.assert_allclose(
        ss.effective_boltzmann_factor(energy, found.mixing), ss.exp_q(-1.7 * energy, found.q_type_a)
    )


def test_type_a_under_other_laws_is_the_average_boltzmann_factor():
    def average(energy):
        def integrand(x):
            return np.exp(-energy * np.exp(x) - x**2 / 2) / np.sqrt(2 * np.pi)

        return integrate.quad(integrand, -12, 12, epsabs=0, epsrel=1e-11)[0]

    energy = np.array([-1.0, 0.0, *U, np.inf])
    found = ss.effective_boltzmann_factor(energy, ss.mixing.LogNormal(0, 1))
    np.testing.assert_allclose(found, [np.inf, 1, *map(average, U), 0], rtol=1e-9)
    two = ss.effective_boltzmann_factor(-1e4, ss.mixing.TwoLevel(1, 2, 0.75), log=True)
    assert two == pytest.approx(2e4 + np.log(0.25))


@pytest.mark.parametrize(
    ("local", "given", "message"),
    [
        ("exponential", {"q": 2.0}, "1 < q < 2"),
        ("maxwell", {"q": 1.7}, "1 < q < 1.66667"),
        ("maxwell", {"kappa": 0.5}, "0.5 < kappa"),
        ("exponential", {"kappa": 3.0}, "Exponential has no kappa"),
        ("gaussian", {"n": 3, "q": 1.5}, "got n and q"),
        ("gaussian", {"b": 1.0}, "got none"),
        (ss.local.Poisson(), {"n": 3}, "has no q"),
    ],
)
def test_impossible_conversions_are_named(local, given, message):
    with pytest.raises(ss.InputError, match=message):
        ss.convert(local, **given)
