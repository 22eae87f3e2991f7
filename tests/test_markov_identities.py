"""The textbook's exercises on Markov chains and Metropolis–Hastings, each as its identity."""

import itertools
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from chains import (
    PROPOSAL,
    WEIGHTS,
    assert_mean_is,
    assert_steps_follow,
    assert_variance_is,
    random_matrix,
)
from numpyro import distributions as dist
from scipy import stats
from support import FALSE_ALARM_RATE

import superstat as ss

P = random_matrix(4)
Q = np.array([0.4, 0.0, 0.35, 0.25])
ENERGIES = np.array([0.3, -1.0, 2.0, 0.7])
SYMMETRIC = (random_matrix(4, 1) + random_matrix(4, 1).T) / 8
SYMMETRIC += np.diag(1 - SYMMETRIC.sum(axis=0))


def path_probability(path):
    return math.prod(P[after, before] for before, after in itertools.pairwise(path))


def test_the_probabilities_of_n_steps_are_the_nth_power():
    chain, over_paths = ss.markov.Chain(P), np.zeros((4, 4))
    for path in itertools.product(range(4), repeat=6):
        over_paths[path[-1], path[0]] += path_probability(path)
    np.testing.assert_allclose(chain.power(5), over_paths, rtol=1e-13)
    np.testing.assert_allclose(chain.power(2) @ chain.power(3), over_paths, rtol=1e-13)
    np.testing.assert_array_equal(chain.power(0), np.eye(4))


def test_a_distribution_evolves_by_that_power():
    over_paths = np.zeros(4)
    for path in itertools.product(range(4), repeat=4):
        over_paths[path[-1]] += Q[path[0]] * path_probability(path)
    np.testing.assert_allclose(ss.markov.Chain(P).evolve(Q, 3), over_paths, rtol=1e-13)


def test_columns_sum_to_1_so_that_probability_is_conserved():
    matrix = ss.markov.Chain.from_rows(P.T).matrix
    np.testing.assert_allclose([(matrix @ p).sum() for p in random_matrix(4, 2).T], 1, rtol=1e-14)
    with pytest.raises(ss.InputError, match=r"column 2 sums to 0\.9\."):
        ss.markov.Chain(P * [1, 1, 0.9, 1])


def test_a_stationary_solution_never_changes():
    chain = ss.markov.Chain(P)
    solution = chain.stationary()
    np.testing.assert_allclose(P @ solution, solution, rtol=1e-14)
    np.testing.assert_allclose(chain.evolve(solution, [1, 7, 1000]), [solution] * 3, rtol=1e-14)


@pytest.mark.parametrize("seed", range(20))
def test_a_stationary_solution_exists_for_each_eigenvalue_1_of_the_transpose(seed):
    rng = np.random.default_rng(seed)
    links = (rng.random((9, 9)) < 0.05) | (np.arange(9)[:, None] == rng.integers(9, size=9))
    matrix = links * rng.uniform(0.2, 1, (9, 9))
    matrix /= matrix.sum(axis=0)
    solutions = ss.markov.Chain(matrix).stationary_all()
    assert len(solutions) == 9 - np.linalg.matrix_rank(matrix.T - np.eye(9), tol=1e-10) >= 1
    assert np.linalg.matrix_rank(solutions) == len(solutions)
    assert solutions.min() >= 0
    np.testing.assert_allclose(solutions.sum(axis=1), 1)
    np.testing.assert_allclose(solutions @ matrix.T, solutions, atol=1e-15)


def test_the_running_maximum_is_a_markov_chain_with_this_matrix():
    matrix = ss.markov.cumulative_maximum(Q).matrix
    by_definition = np.zeros((4, 4))
    for record, value in itertools.product(range(4), repeat=2):
        by_definition[max(record, value), record] += Q[value]
    np.testing.assert_allclose(matrix, by_definition, rtol=1e-15)
    values = np.random.default_rng(0).choice(4, (20_000, 5), p=Q)
    values[:, 0] = np.arange(20_000) % 4
    assert_steps_follow(np.maximum.accumulate(values, axis=1), matrix)


@pytest.mark.parametrize("n", [1, 2, 10, 200])
def test_the_maximum_of_n_throws_of_a_die(n):
    chain = ss.markov.cumulative_maximum(np.full(6, 1 / 6))
    exact = [float(Fraction(m**n - (m - 1) ** n, 6**n)) for m in range(1, 7)]
    np.testing.assert_allclose(chain.law(n), exact, rtol=1e-12)
    np.testing.assert_allclose(chain.evolve(0, n), exact, rtol=1e-12)


def test_the_maximum_ends_at_the_top_which_is_stationary():
    chain = ss.markov.cumulative_maximum(np.full(6, 1 / 6))
    assert chain.law(50)[0] == pytest.approx(6.0**-50, rel=1e-12, abs=0)
    assert chain.law(50)[-1] == pytest.approx(1 - (5 / 6) ** 50, rel=1e-14)
    for top in (chain.limit(), chain.stationary(), chain.law(10**6)):
        np.testing.assert_array_equal(top, np.eye(6)[-1])


def test_the_law_of_the_maximum_for_any_probabilities():
    chain, over_values = ss.markov.cumulative_maximum(Q), np.zeros(4)
    for values in itertools.product(range(4), repeat=5):
        over_values[max(values)] += Q[list(values)].prod()
    np.testing.assert_allclose(chain.law(5), over_values, rtol=1e-13)
    np.testing.assert_allclose(chain.power(5), ss.markov.cumulative_maximum(over_values).matrix)


def test_the_steps_off_the_diagonal_decide_the_whole_matrix():
    expected = np.zeros((4, 4))
    for i, j in zip(*np.nonzero(PROPOSAL * (1 - np.eye(4))), strict=True):
        ratio = WEIGHTS[i] * PROPOSAL[j, i] / (WEIGHTS[j] * PROPOSAL[i, j])
        expected[i, j] = PROPOSAL[i, j] * min(1, ratio)
    expected += np.diag(1 - expected.sum(axis=0))
    matrix = ss.markov.metropolis_hastings(WEIGHTS, PROPOSAL).matrix
    np.testing.assert_allclose(matrix, expected, rtol=1e-13)


def test_the_weights_are_in_detailed_balance_and_so_stationary():
    # A plain chain, which has not been told the weights.
    chain = ss.markov.Chain(ss.markov.metropolis_hastings(WEIGHTS, PROPOSAL).matrix)
    np.testing.assert_allclose(chain.matrix * WEIGHTS, (chain.matrix * WEIGHTS).T, rtol=1e-14)
    assert chain.satisfies_detailed_balance(WEIGHTS)
    assert not chain.satisfies_detailed_balance(WEIGHTS * [1, 1, 1 + 1e-7, 1])
    np.testing.assert_allclose(chain.stationary(), WEIGHTS / WEIGHTS.sum(), rtol=1e-14)


def test_detailed_balance_is_neither_needed_nor_enough_to_converge():
    cycle = ss.markov.Chain((np.eye(3) + np.roll(np.eye(3), 1, axis=0)) / 2)
    assert not cycle.satisfies_detailed_balance()
    np.testing.assert_allclose(cycle.evolve(0, 100), 1 / 3)
    frozen = ss.markov.Chain(np.eye(4))
    assert frozen.satisfies_detailed_balance(WEIGHTS)
    np.testing.assert_array_equal(frozen.limit(Q), Q)


def test_thermal_steps_there_and_back_are_in_the_ratio_of_boltzmann_factors():
    matrix = ss.markov.metropolis_hastings(np.exp(-ENERGIES / 0.7), random_matrix(4)).matrix
    np.testing.assert_allclose(matrix / matrix.T, np.exp(-(ENERGIES[:, None] - ENERGIES) / 0.7))


def test_a_symmetric_proposal_is_accepted_downhill_always_and_uphill_by_boltzmann_factor():
    matrix = ss.markov.metropolis_hastings(np.exp(-ENERGIES / 0.7), SYMMETRIC).matrix
    rise, moves = np.maximum(ENERGIES[:, None] - ENERGIES, 0), ~np.eye(4, dtype=bool)
    np.testing.assert_allclose((matrix / SYMMETRIC)[moves], np.exp(-rise / 0.7)[moves])


def test_only_ratios_of_weights_matter_so_the_partition_function_is_never_needed():
    expected = ss.markov.metropolis_hastings(WEIGHTS, PROPOSAL).matrix
    for factor in (1e-300, 1e300):
        scaled = ss.markov.metropolis_hastings(WEIGHTS * factor, PROPOSAL)
        np.testing.assert_allclose(scaled.matrix, expected, rtol=1e-11)
    shifted = ss.markov.metropolis_hastings(log_weights=np.log(WEIGHTS) - 5000, proposal=PROPOSAL)
    np.testing.assert_allclose(shifted.matrix, expected, rtol=1e-11)


@pytest.fixture(scope="module")
def walk():
    """Proposing, then accepting or rejecting: this never sees the Metropolis–Hastings matrix."""
    return ss.markov.sample_states(
        lambda state: jnp.log(WEIGHTS)[state],
        lambda state: dist.Categorical(jnp.asarray(PROPOSAL)[:, state]),
        start=2,
        thin=1,
        chains=400,
        draws=5000,
    )


def test_proposing_and_accepting_gives_the_steps_of_the_matrix(walk):
    chain = ss.markov.metropolis_hastings(WEIGHTS, PROPOSAL)
    assert_steps_follow(walk.states, chain.matrix)
    # Each chain's share of moves gives the error, and proposals to stay put add little to it.
    moves = np.mean(np.diff(walk.states) != 0, axis=1)
    error = stats.sem(moves) + 0.5 / walk.states.size**0.5
    limit = stats.norm.isf(FALSE_ALARM_RATE / 2) * error
    assert walk.acceptance_rate == pytest.approx(chain.acceptance_rate(), abs=limit)


def test_correlated_samples_give_the_weighted_average_with_a_variance_larger_by_tau(walk):
    chain = ss.markov.metropolis_hastings(WEIGHTS, PROPOSAL)
    averages = ENERGIES[walk.states].mean(axis=1)
    assert chain.autocorrelation_time(ENERGIES) > 5
    assert_mean_is(averages, np.average(ENERGIES, weights=WEIGHTS))
    assert_variance_is(averages, chain.asymptotic_variance(ENERGIES) / 5000)


def test_the_estimated_ess_is_the_exact_one(walk):
    tau = ss.markov.metropolis_hastings(WEIGHTS, PROPOSAL).autocorrelation_time(ENERGIES)
    groups = ENERGIES[walk.states].reshape(50, 8, 5000)
    estimates = [ss.markov.Walk(group, 0.0).average().effective_draws for group in groups]
    assert_mean_is(estimates, 8 * 5000 / tau)
