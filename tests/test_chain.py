"""Finite chains where floats are strained, their structure, their paths, and bad input."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from chains import PROPOSAL, WEIGHTS, assert_steps_follow, line_walk, random_matrix
from scipy import linalg, sparse, special

import superstat as ss
from superstat.markov import Chain, cumulative_maximum, metropolis_hastings

FLIP = [[0.0, 1.0], [1.0, 0.0]]


def coupled_blocks(coupling, size=4, blocks=3):
    rng = np.random.default_rng(0)
    inside = np.kron(np.eye(blocks), np.ones((size, size)))
    matrix = rng.random(inside.shape) * np.where(inside, 1, coupling)
    return matrix / matrix.sum(axis=0)


def in_many_digits(matrix):
    """P with the diagonal that its other entries imply, and the solution of P·p = p."""
    size, exact = len(matrix), mpmath.matrix(matrix.tolist())
    for j in range(size):
        exact[j, j] += 1 - sum(exact[:, j])
    return exact, mpmath.lu_solve(mpmath.eye(size) - exact + 1, mpmath.ones(size, 1))


@pytest.mark.parametrize("coupling", [1.0, 1e-7, 1e-14, 1e-40])
@mpmath.workdps(120)
def test_a_nearly_reducible_chain_keeps_its_digits(coupling):
    matrix = coupled_blocks(coupling)
    chain, (exact, solution) = Chain(matrix), in_many_digits(matrix)
    expected = np.array(solution.tolist(), float)[:, 0]
    np.testing.assert_allclose(chain.stationary(), expected, rtol=1e-14)

    second = sorted(abs(value) for value in mpmath.eig(exact, right=False))[-2]
    assert chain.spectral_gap() == pytest.approx(float(1 - second), rel=1e-10, abs=0)

    steps = int(0.3 / coupling) + 2
    expected_power = np.array((exact**steps).tolist(), float)
    np.testing.assert_allclose(chain.power(steps), expected_power, rtol=1e-12)

    centred = mpmath.matrix([*range(12)]) - sum(i * solution[i] for i in range(12))
    weighted = mpmath.diag(solution) * centred
    fundamental = (mpmath.eye(12) - exact + solution * mpmath.ones(1, 12)) ** -1
    variance = (centred.T * (2 * fundamental - mpmath.eye(12)) * weighted)[0]
    assert chain.asymptotic_variance(np.arange(12)) == pytest.approx(float(variance), rel=1e-12)


def test_a_quick_quantity_of_a_slow_chain_keeps_its_autocorrelation_time():
    slow, quick = line_walk([1e-14], [3e-14]), line_walk([0.1], [0.3])
    chain = Chain(np.kron(slow, quick))
    assert chain.autocorrelation_time([0, 1, 0, 1]) == pytest.approx(1.6 / 0.4, rel=1e-12)


@pytest.mark.parametrize("size", [2, 33, 300])
def test_large_chains_agree_with_a_linear_solve(size):
    matrix = random_matrix(size)
    expected = np.linalg.solve(np.eye(size) - matrix + 1, np.ones(size))
    np.testing.assert_allclose(Chain(matrix).stationary(), expected, rtol=1e-11)
    np.testing.assert_allclose(Chain(matrix).evolve(0, 1e18), expected, rtol=1e-11)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), "shuffled"])
def test_two_wells_behind_a_barrier_too_high_for_floats(order):
    log_weights = -50.0 * np.r_[0:20, 20:-1:-1]
    log_weights[-1] += 1
    rises = np.diff(log_weights)
    matrix = line_walk(np.exp(np.minimum(rises, 0)) / 2, np.exp(np.minimum(-rises, 0)) / 2)
    order = np.random.default_rng(0).permutation(41) if order == "shuffled" else order
    chain, expected = Chain(matrix[order][:, order]), special.softmax(log_weights)[order]
    np.testing.assert_allclose(chain.stationary(), expected, rtol=1e-11, atol=1e-320)
    assert chain.satisfies_detailed_balance()
    assert chain.spectral_gap() == 0
    with pytest.raises(ss.InputError, match="more than 1e280 steps"):
        chain.asymptotic_variance(np.arange(41))


def test_weights_whose_steps_uphill_underflow():
    log_weights = np.array([-3000.0, -5000.0, -3001.0])
    chain = metropolis_hastings(log_weights=log_weights, proposal=line_walk([0.5] * 2, [0.5] * 2))
    assert chain.matrix[1, 0] == 0
    assert chain.is_irreducible()
    np.testing.assert_allclose(chain.stationary(), special.softmax(log_weights), rtol=1e-14)
    assert chain.satisfies_detailed_balance(log_weights=log_weights)
    assert not chain.satisfies_detailed_balance(log_weights=[0, -100, -1])


def test_states_of_no_weight_are_left_and_never_entered():
    chain = metropolis_hastings([0, 0, 1, 3], line_walk([0.5] * 3, [0.5] * 3))
    np.testing.assert_array_equal(chain.transient_states(), [0, 1])
    np.testing.assert_allclose(chain.evolve(0, 1000), [0, 0, 0.25, 0.75], atol=1e-15)
    np.testing.assert_allclose(chain.stationary(), [0, 0, 0.25, 0.75])


def test_a_proposal_that_is_always_accepted_keeps_its_period():
    links = np.kron(FLIP, np.ones((3, 3))) * np.add.outer(np.arange(6), np.arange(6))
    chain = metropolis_hastings(links.sum(axis=0), Chain(links / links.sum(axis=0)))
    assert chain.periods() == [2]
    assert chain.acceptance_rate() == pytest.approx(1)


def test_classes_periods_and_limits_of_a_reducible_chain():
    matrix = np.zeros((8, 8))
    for start, end in [(1, 3), (3, 5), (5, 1), (2, 6), (6, 2), (7, 7)]:
        matrix[end, start] = 1
    matrix[[4, 1], 0], matrix[[0, 2, 7], 4] = [0.5, 0.5], [0.5, 0.25, 0.25]
    chain = Chain(matrix)
    assert [list(states) for states in chain.closed_classes()] == [[1, 3, 5], [2, 6], [7]]
    assert (chain.periods(), list(chain.transient_states())) == ([3, 2, 1], [0, 4])
    assert (chain.spectral_gap(), chain.is_irreducible()) == (0, False)
    np.testing.assert_allclose(chain.stationary_all()[0], np.isin(range(8), [1, 3, 5]) / 3)
    np.testing.assert_allclose(chain.limit(0) * 36, [0, 8, 3, 8, 0, 8, 3, 6])
    np.testing.assert_allclose(chain.evolve(0, range(600, 606)).mean(0), chain.limit(0), atol=1e-15)
    assert "3 closed classes" in repr(chain)
    with pytest.raises(ss.InputError, match=r"not unique.*stationary_all\(\)"):
        chain.stationary()


def test_the_period_is_the_common_divisor_of_the_cycles():
    matrix = np.roll(np.eye(6), 1, axis=0)
    matrix[[0, 4], 3] = 0.5
    assert Chain(matrix).periods() == [2]  # Cycles of 4 and 6.
    matrix[[0, 3], 2] = 0.5
    assert Chain(matrix).periods() == [1]  # And one of 3.


def test_a_periodic_chain_has_a_stationary_solution_and_averages_without_error():
    chain = Chain(FLIP)
    np.testing.assert_allclose(chain.stationary(), 0.5)
    np.testing.assert_array_equal(chain.power(10**30 + 1), FLIP)
    assert chain.asymptotic_variance([0, 1]) == pytest.approx(0, abs=1e-15)


def test_a_chain_of_one_state():
    chain = Chain([[1]])
    assert (chain.stationary(), chain.spectral_gap(), chain.asymptotic_variance([3])) == (1, 1, 0)
    assert not chain.simulate(0, 5).any()


def test_the_gap_of_a_walk_with_a_drift():
    expected = 0.5 - 2 * 0.04**0.5 * np.cos(np.pi / 300)
    matrix = line_walk([0.4] * 299, [0.1] * 299)
    assert Chain(matrix).spectral_gap() == pytest.approx(expected, rel=1e-9)
    # With one end absorbing, the rest is a transient class, similar to this symmetric matrix.
    ruin = Chain(line_walk([0.4] * 300, [0.1] * 299 + [0]))
    largest = linalg.eigvalsh_tridiagonal([0.6] + [0.5] * 299, [0.2] * 299)[-1]
    assert ruin.spectral_gap() == pytest.approx(1 - largest, rel=1e-9)


def test_the_maximum_of_rare_or_impossible_values():
    rare = cumulative_maximum([0.5, 0.5, 1e-20])
    assert rare.law(10)[2] == pytest.approx(1e-19, rel=1e-13, abs=0)
    assert rare.law(1e20)[1] == pytest.approx(np.exp(-1), rel=1e-13)
    assert rare.evolve(0, 1e20)[1] == pytest.approx(np.exp(-1), rel=1e-12)
    assert rare.spectral_gap() == pytest.approx(1e-20, rel=1e-13, abs=0)
    capped = cumulative_maximum([0.5, 0.5, 0, 0])
    np.testing.assert_array_equal(capped.stationary_all(), np.eye(4)[1:])
    np.testing.assert_array_equal(capped.limit(), [0, 1, 0, 0])
    np.testing.assert_array_equal(cumulative_maximum([0, 0, 1]).law(3), [0, 0, 1])


def test_simulated_steps_follow_the_matrix(compilations):
    chain, starts = metropolis_hastings(WEIGHTS, PROPOSAL), np.arange(100) % 4
    paths = chain.simulate(starts, 10_000)
    np.testing.assert_array_equal(paths[:, 0], starts)
    assert paths.shape == (100, 10_001)
    assert_steps_follow(paths, chain.matrix)
    compilations.clear()
    np.testing.assert_array_equal(chain.simulate(starts, 77), paths[:, :78])
    assert (chain.simulate(starts, 77, seed=1) != paths[:, :78]).any()
    Chain(PROPOSAL).simulate(starts, 5)
    assert compilations == []


def test_one_long_path_over_a_number_of_states_that_is_no_power_of_2():
    matrix = line_walk([0.5] * 4, [0.3] * 4)
    assert_steps_follow(Chain(matrix).simulate(4, 100_000)[None], matrix)


def test_other_forms_of_a_matrix():
    thirds = [[Fraction(1, 3), Fraction(1)], [Fraction(2, 3), 0]]
    for matrix in (thirds, np.float32(thirds), sparse.csr_array(np.array(thirds, float))):
        np.testing.assert_allclose(Chain(matrix).stationary(), [0.6, 0.4], rtol=1e-7)
    assert Chain([[1 - 0.9 - 0.1, 1], [1, 0]]).matrix.min() == 0
    given = np.array(FLIP)
    chain = Chain(given)
    given[:] = 0
    np.testing.assert_array_equal(chain.matrix, FLIP)


ROWS = [[0.9, 0.1], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Chain(ROWS), r"rows do sum to 1: use ss.markov.Chain.from_rows\(P\)"),
        (lambda: Chain.from_rows(np.transpose(ROWS)), r"use ss.markov.Chain\(P\)"),
        (lambda: Chain([[1.2, 0.5], [-0.2, 0.5]]), r"negative, but P\[1, 0\] = -0.2"),
        (lambda: Chain([[np.nan, 0], [1, 1]]), r"finite, but P\[0, 0\] = nan"),
        (lambda: Chain(np.ones((2, 3)) / 2), r"square matrix.*shape is \(2, 3\)"),
        (lambda: Chain([]), "square matrix"),
        (lambda: Chain([[1, 0], [1]]), "rectangular"),
        (lambda: Chain([["a"]]), "real numbers"),
        (lambda: Chain(sparse.eye_array(10**6)), "limited to 10,000 states"),
        (lambda: cumulative_maximum(np.full(10**6, 1e-6)), "limited to 10,000 states"),
        (lambda: cumulative_maximum([1, 2]), "q must sum to 1, but it sums to 3"),
        (lambda: Chain(FLIP).power(-1), "n must be a whole number, 0 or more"),
        (lambda: Chain(FLIP).evolve(0, 2.5), "n must be a whole number"),
        (lambda: Chain(FLIP).evolve([1, 0, 0], 1), r"p0 must have the shape \(2,\)"),
        (lambda: Chain(FLIP).simulate([0, 2], 1), r"from 0 to 1, but start\[1\] = 2"),
        (lambda: Chain(FLIP).simulate([0.5, 0.5], 1), "whole numbers"),
        (lambda: Chain(FLIP).simulate(0, 10**12), "the limit is 2³⁰"),
        (lambda: Chain(FLIP).autocorrelation_time([2, 2]), "constant"),
        (lambda: metropolis_hastings([1, 2], ROWS), r"from_rows\(proposal\)"),
        (lambda: metropolis_hastings([1, 2], [[1, 0.5], [0, 0.5]]), "state 1 to 0 but never back"),
        (lambda: metropolis_hastings([1, -2], FLIP), r"log_weights=\), but weights\[1\] = -2"),
        (lambda: metropolis_hastings([0, 0], FLIP), "underflowed.*log_weights"),
        (lambda: metropolis_hastings([1, 2, 3], FLIP), r"3 weights.*shape \(2, 2\)"),
        (lambda: metropolis_hastings(log_weights=[0, np.inf]), "finite or −inf"),
        (lambda: metropolis_hastings(proposal=FLIP), "either weights or log_weights"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ss.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("coupling", "dtype"), [(1e-10, float), (1e-14, float), (1e-6, np.float32)]
)
def test_a_nearly_reducible_matrix_written_by_rows_is_refused(coupling, dtype):
    rows = np.array([[1 - coupling, coupling], [3 * coupling, 1 - 3 * coupling]], dtype)
    with pytest.raises(ss.InputError, match="from_rows"):
        ss.markov.Chain(rows)
    np.testing.assert_allclose(ss.markov.Chain.from_rows(rows).stationary(), [0.75, 0.25], 1e-6)


def test_steps_that_underflow_still_count():
    line = [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
    chain = ss.markov.metropolis_hastings(log_weights=[0, -2000, -1], proposal=line)
    assert chain.satisfies_detailed_balance(log_weights=[0, -2000, -1])
    assert not chain.satisfies_detailed_balance(log_weights=[0, -2000, 50])
    assert not chain.satisfies_detailed_balance(log_weights=[0, -1000, -1])
    with pytest.raises(ss.InputError, match="too rare"):
        chain.evolve(0, 10**400)
    np.testing.assert_array_equal(ss.markov.cumulative_maximum([0.5, 0.5]).law(10**400), [0, 1])


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_autocorrelation_time_has_no_unit(unit):
    chain = ss.markov.Chain([[0.9, 0.3], [0.1, 0.7]])
    assert chain.autocorrelation_time([0, unit]) == pytest.approx(4)
