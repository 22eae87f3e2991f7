"""Series that were censored at a limit, or that are differences of rounded levels."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import integrate, stats
from support import FALSE_ALARM_RATE, chi2_law
from test_series import (
    assert_finds,
    chances_above,
    chi2_fit,
    independent_chances,
    outlook_with,
)

import superstat as ss
from superstat.data.recording import ROUNDINGS
from superstat.series.coordinates import Local
from superstat.series.observations import observe
from superstat.series.simulation import autoregression

LOG_BETA = np.array([[-25.0, -3.0, 0.0, 1.5]])


def renewed(local, length=4000):
    """With n = 6 and T = 30."""
    rng = np.random.default_rng(0)
    beta = rng.gamma(3, 1 / 3, length)[np.cumsum(rng.random(length) < 1 / 30)]
    if local == "poisson":
        return rng.poisson(5 * beta).astype(float)
    if local == "gaussian":
        return rng.normal(size=length) / np.sqrt(beta)
    return rng.exponential(size=length) / beta


def differenced(x):
    return np.diff(np.floor(np.cumsum(x)))


def chance_of_record(law, value, side, rule):
    """By quadrature over the true value, for a step of 1."""
    corners = value + np.array(ROUNDINGS[rule])
    heights = [side < 0, 1, 1, side > 0]
    total = law.cdf(corners[0]) if side < 0 else law.sf(corners[3]) if side > 0 else 0.0
    for i in range(3):
        low, high = max(corners[i], law.support()[0]), corners[i + 1]
        if low < high:
            total += integrate.quad(
                lambda u, i=i: law.pdf(u) * np.interp(u, corners[i : i + 2], heights[i : i + 2]),
                low,
                high,
                epsabs=0,
            )[0]
    return total


def assert_emits(observations, chances):
    """`chances` takes a value, its side, and the nodes' β in the data's units."""
    blank = np.zeros((1, 1))
    emission = observations.emission(LOG_BETA, Local(blank, blank, blank)).after(np.int32(2))
    rows = np.column_stack(observations.columns())
    betas = np.exp(LOG_BETA[0] + observations.log_beta_unit)
    emit = jax.jit(lambda row: (emission.prob(row)[0], emission.log_prob(row)[0]))
    for value, at in zip(*np.unique(observations.values, return_index=True), strict=True):
        expected = [chances(value, observations.sides[at], beta) for beta in betas]
        plain, logs = emit(rows[at])
        np.testing.assert_allclose(plain, expected, rtol=1e-6)
        np.testing.assert_allclose(logs, np.log(expected), atol=1e-6)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("rule", "floor"), [*((rule, 1) for rule in ROUNDINGS), ("difference", None)]
)
def test_rounded_and_censored_waits_have_their_probabilities(rule, floor):
    x = np.round(renewed("exponential"))
    assert_emits(
        observe(x, "exponential", 1, rule, floor=floor, ceiling=3.5),
        lambda value, side, beta: chance_of_record(stats.expon(0, 1 / beta), value, side, rule),
    )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("rule", ROUNDINGS)
def test_rounded_and_censored_gaussian_values_have_their_probabilities(rule):
    observations = observe(np.round(renewed("gaussian")), "gaussian", 1, rule, floor=-1, ceiling=3)
    assert_emits(
        observations,
        lambda value, side, beta: chance_of_record(
            stats.norm(observations.centre, beta**-0.5), value, side, rule
        ),
    )


@pytest.mark.usefixtures("float64")
def test_fine_differences_add_a_sixth_of_the_squared_step_to_the_variance():
    observations = observe(differenced(8 * renewed("gaussian", 100)), "gaussian", 1, "difference")
    assert_emits(
        replace(observations, values=np.clip(observations.values, -20, 20)),
        lambda value, side, beta: (
            observations.unit
            * stats.norm.pdf(value, observations.centre, (1 / beta + 1 / 6) ** 0.5)
        ),
    )


@pytest.mark.usefixtures("float64")
def test_censored_counts_have_the_probabilities_of_their_tails():
    def chance(count, side, beta):
        law = stats.poisson(beta)
        return law.cdf(count) if side < 0 else law.sf(count - 1) if side else law.pmf(count)

    assert_emits(observe(renewed("poisson"), "poisson", floor=2, ceiling=5), chance)


def test_forecasts_of_differences_are_of_the_recorded_values():
    outlook = replace(outlook_with(0.0), blur=1.0)
    weights, betas = 0.75 * outlook.now[0] + 0.25 * outlook.fresh[0], np.exp(outlook.log_beta)

    def chance(law, value, side):
        return weights @ [chance_of_record(law(beta), value, side, "difference") for beta in betas]

    def waits(beta):
        return stats.expon(0, 1 / beta)

    for edges, value, side in [((-np.inf, 2.5), 3, 1), ((0.5, np.inf), 0, -1)]:
        found = independent_chances(outlook, "exponential", edges, 1)
        assert found[0] == pytest.approx(chance(waits, value, side))

    def gaussian(steps):
        return chances_above(outlook, 1.5, steps)

    one = chance(lambda beta: stats.norm(0, beta**-0.5), 2, 1)
    assert gaussian(1)[0] == pytest.approx(one)
    # The rare level of β holds too little mass to make the two steps dependent.
    assert stats.ttest_1samp(gaussian(2), 1 - (1 - one) ** 2).pvalue > FALSE_ALARM_RATE


def test_the_checks_copies_are_recorded_as_the_series_was():
    x = differenced(renewed("exponential"))
    observations = observe(x, "exponential", rounding="difference", ceiling=5)
    copy = observations.recorded(np.append(np.full(1000, 1.3), 40.0), np.random.default_rng(0))
    assert set(copy[:-1]) == {1, 2}
    assert abs(copy[:-1].sum() - 1300) <= 1
    assert copy[-1] == 5


CLIPPED = [
    ("exponential", 0.4, 4, {"q": 10 / 8, "beta0": 1}),
    ("gaussian", -2, 2, {"q": 9 / 7, "beta0": 1, "phi": 0}),
    ("poisson", 3, 10, None),
]


@pytest.mark.parametrize(("local", "floor", "ceiling"), [row[:3] for row in CLIPPED])
def test_ties_at_a_limit_stop_a_series_with_advice_that_works(local, floor, ceiling, compilations):
    x = np.clip(renewed(local), floor, ceiling)
    advice = f"pass floor={floor} and ceiling={ceiling}. If they are true values, pass floor="
    with pytest.raises(ss.InputError, match=re.escape(advice)):
        ss.fit_series(x, local)
    with pytest.raises(ss.InputError, match=f"pass ceiling={ceiling}"):
        ss.fit_series(x, local, floor=floor)
    assert not compilations
    censored = observe(x, local, floor=floor, ceiling=ceiling)
    np.testing.assert_array_equal(censored.sides, 1 * (x == ceiling) - (x == floor))
    true = observe(x, local, floor="none", ceiling="none")
    assert true.seen.all()
    assert not true.sides.any()
    assert not observe(renewed(local).round(), local).sides.any()


def test_a_limit_that_looks_like_a_code_is_a_limit():
    x = np.minimum(300 * renewed("exponential"), 999)
    assert observe(x, "exponential", ceiling=999).sides.sum() == np.sum(x == 999)


@pytest.mark.slow
@pytest.mark.parametrize(("local", "floor", "ceiling", "truths"), CLIPPED[:2])
def test_a_censored_series_gives_the_true_q(local, floor, ceiling, truths):
    x = np.clip(renewed(local), floor, ceiling)
    series = chi2_fit(x, local, floor=floor, ceiling=ceiling)
    assert series.converged
    assert_finds(series["chi2"], T=30, **truths)


@pytest.mark.slow
def test_waits_between_rounded_times_give_the_true_q():
    x = ss.simulate(chi2_law(ss.local.Exponential(), 6, 1), 4000, T=30).x
    series = chi2_fit(differenced(x), "exponential", rounding="difference")
    assert series.rounding == "difference"
    assert_finds(series["chi2"], T=30, q=10 / 8, beta0=1)
    assert 0 < series.exceedance(2)["probability"].iloc[0] < 1


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "rounded"), [("nearest", np.round), ("down", np.floor)])
def test_a_floor_one_step_above_zero_is_told_from_rounding_up(rule, rounded):
    waits = 3 * renewed("exponential", 10_000)
    series = chi2_fit(np.maximum(rounded(waits), 1), "exponential")
    assert series.rounding == rule
    assert_finds(series["chi2"], T=30, q=10 / 8, beta0=1 / 3)
    assert chi2_fit(np.ceil(waits), "exponential").rounding == "up"


@pytest.mark.slow
def test_censoring_leaves_the_memory_of_the_values_as_it_is():
    x = autoregression(renewed("gaussian", 10_000), 0.73)
    series = chi2_fit(np.clip(x, -1, 1.5), "gaussian", floor=-1, ceiling=1.5)
    assert_finds(series["chi2"], phi=0.73, q=9 / 7)


@pytest.mark.slow
def test_the_shared_errors_of_rounded_levels_are_no_memory():
    series = chi2_fit(differenced(renewed("gaussian", 10_000)), "gaussian", rounding="difference")
    assert_finds(series["chi2"], phi=0, q=9 / 7)
