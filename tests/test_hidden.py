"""The hidden renewal chain, against sums over every path."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import superstat as ss
from superstat.markov import hidden, renewal
from superstat.series.langevin import Langevin


def by_enumeration(table, weights, T):
    """The log likelihood, and the law of each step's state."""
    steps, states = table.shape
    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    matrix = (1 - 1 / T) * np.eye(states) + np.asarray(weights)[:, None] / T
    with np.errstate(divide="ignore"):
        logs = np.log(weights)[paths[:, 0]] + np.log(matrix)[paths[:, 1:], paths[:, :-1]].sum(
            axis=1
        )
    logs += table[np.arange(steps), paths].sum(axis=1)
    chances = special.softmax(logs)
    return special.logsumexp(logs), np.array([np.bincount(t, chances, states) for t in paths.T])


def in_logarithms(table, log_weights, T):
    """The textbook forward algorithm."""
    state = log_weights + table[0]
    for row in table[1:]:
        fresh = special.logsumexp(state) + log_weights - np.log(T)
        state = np.logaddexp(state + np.log1p(-1 / T), fresh) + row
    return special.logsumexp(state)


@pytest.mark.parametrize("T", [1, 1.5, 20, np.inf])
@pytest.mark.parametrize("weights", [[0.2, 0.5, 0.3], [0.6, 0.0, 0.4]])
def test_the_filter_and_the_smoother_equal_a_sum_over_all_paths(T, weights):
    table = np.random.default_rng(0).normal(scale=3, size=(7, 3))
    table[2], table[4, 0], table[5] = 0.0, -np.inf, table[5] - 5e5
    found = ss.markov.hidden_states(table, weights, T)
    log_likelihood, smoothed = by_enumeration(table, weights, T)
    filtered = [by_enumeration(table[: t + 1], weights, T)[1][-1] for t in range(len(table))]
    assert found.log_likelihood == pytest.approx(log_likelihood, abs=1e-8)
    np.testing.assert_allclose(found.smoothed, smoothed, atol=1e-9)
    np.testing.assert_allclose(found.filtered, filtered, atol=1e-9)


def test_the_smoother_carries_across_pieces():
    table = np.zeros((2 * renewal.CAPACITY + 5, 3))
    places = [3, renewal.CAPACITY - 1, renewal.CAPACITY, 2 * renewal.CAPACITY + 2]
    table[places] = np.random.default_rng(1).normal(scale=2, size=(4, 3))
    weights, T = np.array([0.2, 0.5, 0.3]), 700
    chain = ss.markov.Chain((1 - 1 / T) * np.eye(3) + weights[:, None] / T)
    joint = weights * np.exp(table[places[0]])
    for earlier, later in itertools.pairwise(places):
        joint = joint[..., None] * chain.power(later - earlier).T * np.exp(table[later])
    found = ss.markov.hidden_states(table, weights, T)
    assert found.log_likelihood == pytest.approx(np.log(joint.sum()), abs=1e-7)
    for axis, place in enumerate(places):
        expected = np.moveaxis(joint, axis, 0).reshape(3, -1).sum(axis=1) / joint.sum()
        np.testing.assert_allclose(found.smoothed[place], expected, atol=1e-7)


@pytest.mark.slow
def test_a_million_steps_do_not_underflow():
    """With T = 1 the steps are independent, and with T = ∞ they share one state."""
    x = np.random.default_rng(2).normal(size=10**6)
    table, weights = stats.norm.logpdf(x[:, None], scale=[0.5, 1, 2]), [0.2, 0.5, 0.3]
    apart, shared = (ss.markov.hidden_states(table, weights, T) for T in (1, np.inf))
    joint = table + np.log(weights)
    assert apart.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1).sum(), rel=1e-10)
    assert abs(apart.smoothed - special.softmax(joint, axis=1)).max() < 1e-9
    assert shared.log_likelihood == pytest.approx(table[:, 1].sum() + np.log(0.5), rel=1e-10)
    assert abs(shared.smoothed - [0, 1, 0]).max() < 1e-9


@pytest.mark.parametrize("outlier", [0.0, 30.0, 1000.0])
def test_both_passes_survive_an_outlier_and_weights_that_underflow(outlier, float64):
    x = np.random.default_rng(3).normal(size=1100)
    x[renewal.CAPACITY] = outlier
    log_beta = np.linspace(-14, 3, 32)
    laws = [stats.gamma(3, scale=1 / 3), stats.invgamma(4, scale=3)]
    log_weights = special.log_softmax([law.logpdf(np.exp(log_beta)) for law in laws], axis=1)
    table = stats.norm.logpdf(x[:, None], scale=np.exp(-log_beta / 2))
    expected = [in_logarithms(table, each, 50) for each in log_weights]

    emission = Langevin(np.tile(log_beta, (2, 1)), *np.zeros((2, 2, 1)), *np.zeros(2))
    chain = renewal.Renewal(log_weights, np.full((2, 1), 1 / 50))
    pieces = renewal.cut(np.column_stack([x, x]), np.ones(len(x), int))
    careful = sum(part.scores.sum(axis=0) for part in hidden.filtered(emission, chain, pieces))
    np.testing.assert_allclose(careful, expected, atol=1e-6)
    np.testing.assert_allclose(
        hidden.log_likelihood(emission, chain, pieces)[0], expected, atol=1e-6
    )
    smoothed = np.concatenate(list(hidden.smoothed(emission, chain, pieces)))
    np.testing.assert_allclose(smoothed.sum(axis=1), 1, atol=1e-9)


def test_the_quick_exponential_has_eleven_digits(float64):
    x = np.linspace(-700, 700, 100_001)
    np.testing.assert_allclose(renewal.quick_exp(x), np.exp(x), rtol=1e-11)
    assert not renewal.quick_exp(jnp.array([-720, -1e300, -np.inf])).any()


@pytest.mark.parametrize(
    ("table", "weights", "T", "message"),
    [
        (np.zeros((4, 3)), [0.5, 0.5], 2, "a column for each of the 2"),
        (np.zeros((4, 2)), [0.5, 0.6], 2, "must sum to 1"),
        (np.zeros((4, 2)), [0.5, 0.5], 0.5, "1 or more"),
        ([[0, np.nan]], [0.5, 0.5], 2, r"log_emissions\[0, 1\]"),
        ([[0, 0, 0], [-np.inf, 0, -np.inf]], [0.5, 0, 0.5], 2, "step 1 has no probability"),
    ],
)
def test_bad_input_is_named(table, weights, T, message):
    with pytest.raises(ss.InputError, match=message):
        ss.markov.hidden_states(table, weights, T)
