"""Metropolis–Hastings on integer states, without a matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from chains import WEIGHTS, assert_mean_is, assert_steps_follow
from numpyro import distributions as dist
from scipy import stats
from support import FALSE_ALARM_RATE

import superstat as ss
from superstat.markov import Move, change_one, metropolis_hastings, sample_states, step_one

SPINS = 60
CENTRE = 0
TABLE = np.log(WEIGHTS)


def bond(spins):
    return jnp.mean(spins * jnp.roll(spins, 1))


def ring(spins, beta):
    return beta * spins.size * bond(spins)


def from_table(state):
    return jnp.asarray(TABLE)[state]


@pytest.mark.slow
def test_the_energy_of_an_ising_ring_at_two_temperatures_with_one_compilation(compilations):
    for beta in (0.4, 0.9):
        compilations.clear()
        walk = sample_states(ring, change_one([-1, 1]), np.ones(SPINS, int), {"beta": beta})
        average, t = walk.average(bond), np.tanh(beta)
        exact = (t + t ** (SPINS - 1)) / (1 + t**SPINS)
        assert abs(average.mean - exact) < stats.norm.isf(FALSE_ALARM_RATE / 2) * average.error
        assert average.error < 0.002
    assert compilations == []
    assert walk.states.shape == (32, 2000, SPINS)


def test_free_spins_reach_states_of_both_parities():
    walk = sample_states(ring, change_one([-1, 1]), np.ones(4, int), {"beta": 0.0})
    assert walk.acceptance_rate == 1
    assert_mean_is((walk.states.sum(axis=-1) ** 4).mean(axis=1), 40)


@pytest.mark.parametrize(
    ("move", "proposal"),
    [
        (step_one(0, 3, reach=2), np.isin(abs(np.subtract.outer(*[range(4)] * 2)), [1, 2]) / 4),
        (change_one(range(4)), (1 - np.eye(4)) / 3),
        (dist.Binomial(3, 0.4), np.tile(stats.binom(3, 0.4).pmf(range(4)), (4, 1)).T),
    ],
)
def test_the_steps_of_each_proposal_match_its_exact_matrix(move, proposal):
    proposal = proposal + np.diag(1 - proposal.sum(axis=0))
    walk = sample_states(from_table, move, 0, chains=100, thin=1)
    assert_steps_follow(walk.states, metropolis_hastings(WEIGHTS, proposal).matrix)


def test_an_asymmetric_move_on_unbounded_states_keeping_only_moments():
    def mostly_up(key, count):
        step = jnp.where(jax.random.uniform(key) < 0.7, 1, -1)
        return count + step, step * jnp.log(0.3 / 0.7)

    def poisson(count):
        return jnp.where(count < 0, -jnp.inf, count * jnp.log(4.0) - jax.lax.lgamma(count + 1.0))

    walk = sample_states(poisson, Move(mostly_up), 0, thin=5, keep=lambda k: (k, k**2))
    assert_mean_is(walk.states.mean(axis=1), [4, 20])
    assert walk.average().mean.shape == (2,)


def test_a_changed_global_changes_the_answer_and_a_seed_repeats_it(monkeypatch):
    def peak(state):
        return -0.5 * (state - CENTRE) ** 2

    move = step_one(-(10**15), 10**15)
    for centre in (0, 10**12):
        monkeypatch.setitem(globals(), "CENTRE", centre)
        states = sample_states(peak, move, centre).states
        assert_mean_is((states - centre).mean(axis=1), 0)
    np.testing.assert_array_equal(sample_states(peak, move, centre).states, states)
    assert (sample_states(peak, move, centre, seed=1).states != states).any()


@pytest.mark.parametrize(
    ("start", "message"),
    [(lambda key: 2 * jax.random.bernoulli(key), "chains disagree"), (0, "never changed")],
)
def test_trapped_chains_are_not_trusted(start, message):
    walk = sample_states(lambda state: -1000.0 * (state == 1), step_one(0, 2), start)
    with pytest.warns(ss.ConvergenceWarning, match=message):
        average = walk.average()
    assert not average.converged
    assert repr(average).startswith("NOT CONVERGED")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_weight": TABLE}, "must be a function"),
        ({"log_weight": lambda state: jnp.zeros(2)}, "one number"),
        ({"log_weight": lambda state: jnp.log(state)}, "start needs a finite log weight"),
        ({"log_weight": lambda state: jnp.sqrt(1.0 - state)}, r"NaN or \+inf"),
        ({"log_weight": lambda state: TABLE[state]}, r"jnp.asarray\(table\)"),
        ({"log_weight": lambda state: 0 if state else 1}, "must be written in JAX"),
        ({"start": 0.5}, "A state is an integer"),
        ({"start": 7}, "can never return to"),
        ({"proposal": dist.Normal()}, "discrete NumPyro distribution.*not Normal"),
        ({"proposal": lambda key, state: state}, "ss.markov.Move"),
        ({"proposal": dist.Poisson(np.ones(3))}, r"shape \(3,\)"),
        ({"proposal": Move(lambda key, state: state + 1)}, "must give a pair"),
        ({"proposal": Move(lambda key, state: (state + 0.5, 0))}, "must give integers"),
        ({"start": np.zeros(10**5, int)}, "keep=.*the limit"),
        ({"thin": 0}, "thin must be"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ss.InputError, match=message):
        sample_states(
            **{"log_weight": from_table, "proposal": step_one(0, 3), "start": 0} | changes
        )


def test_the_defaults_converge_on_four_states():
    energies = np.array([0, 1, 2, 0.5])
    walk = ss.markov.sample_states(lambda s: -jnp.asarray(energies)[s], ss.markov.step_one(0, 3), 0)
    assert walk.average().converged
    with pytest.raises(ss.InputError, match="function of the state"):
        walk.average(energies)
