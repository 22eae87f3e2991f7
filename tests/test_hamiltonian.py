import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats
from support import FALSE_ALARM_RATE, assert_independent_draws_follow

from superstat.mcmc import adaptation, metric
from superstat.mcmc.hamiltonian import Point, evaluate, hmc_step, leapfrog
from superstat.mcmc.noise import Noise, draw_noise, noise_at, random_bits

pytestmark = pytest.mark.usefixtures("float64")
KEY = np.array([123, 4_000_000_000], np.uint32)


def normal(x):
    return -0.5 * jnp.sum(x**2, axis=0)


def log_gamma(x):
    return jnp.sum(2.5 * x - jnp.exp(x), axis=0)


def numpy_noise(rng, shape):
    return Noise(rng.normal(size=shape), rng.random(shape[1]))


def test_random_bits_are_those_of_jaxs_threefry():
    counters = np.concatenate([np.full(100, 7), np.arange(100)]).astype(np.uint32)
    high, low = threefry_2x32(KEY, counters).reshape(2, 100)
    np.testing.assert_array_equal(random_bits(KEY, jnp.array([3, 7]), 4, 25)[1].ravel(), high ^ low)


def test_noise_has_the_right_laws_and_is_uncorrelated():
    block = draw_noise(KEY, 0, 2, 1, 100_000)
    first, second = (noise_at(block, i, float) for i in range(2))
    assert_independent_draws_follow(first.normal, "norm")
    assert_independent_draws_follow(first.uniform, "uniform")
    correlations = np.corrcoef([first.normal[0], first.uniform, second.normal[0]])
    limit = stats.norm.isf(FALSE_ALARM_RATE / 6) / 100_000**0.5
    assert abs(correlations[np.triu_indices(3, 1)]).max() < limit


def test_leapfrog_retraces_its_path():
    start, momentum = np.random.default_rng(0).normal(size=(2, 3, 5))
    end, end_momentum = leapfrog(log_gamma, evaluate(log_gamma, start), momentum, 0.1, 17)
    back, back_momentum = leapfrog(log_gamma, end, -end_momentum, 0.1, 17)
    assert abs(end.position - start).min() > 1e-3
    np.testing.assert_allclose(back.position, start, atol=1e-12)
    np.testing.assert_allclose(back_momentum, -momentum, atol=1e-12)


def test_leapfrog_follows_an_oscillator_to_second_order():
    start = evaluate(normal, jnp.ones((1, 1)))
    errors = [
        leapfrog(normal, start, jnp.zeros((1, 1)), 5 / steps, steps)[0].position[0, 0] - np.cos(5)
        for steps in (100, 200)
    ]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.01)


def test_steps_at_its_frequency_follow_a_standard_normal_exactly():
    start, momentum = np.random.default_rng(0).normal(size=(2, 3, 5))
    end, end_momentum = leapfrog(normal, evaluate(normal, start), momentum, 1.3, 4, frequency=1.0)
    np.testing.assert_allclose(end.position, start * np.cos(5.2) + momentum * np.sin(5.2))
    np.testing.assert_allclose(end_momentum, momentum * np.cos(5.2) - start * np.sin(5.2))


@pytest.mark.parametrize("frequency", [None, 1.0])
@pytest.mark.parametrize(
    ("density", "law"), [(normal, stats.norm()), (log_gamma, stats.loggamma(2.5))]
)
def test_a_coarse_step_leaves_the_target_invariant(density, law, frequency):
    rng = np.random.default_rng(0)
    # Exact starts keep the chains independent, so the KS law applies.
    start = law.rvs((1, 50_000), random_state=rng)
    end, _ = hmc_step(
        density, evaluate(density, start), numpy_noise(rng, start.shape), 1.1, 2, frequency
    )
    assert_independent_draws_follow(end.position, law.cdf)
    assert (end.position != start).mean() > 0.5


@pytest.mark.parametrize(
    ("outside", "diverging"), [(np.nan, True), (np.inf, True), (-np.inf, False)]
)
def test_a_density_that_is_not_finite_is_rejected_and_shrinks_the_step(outside, diverging):
    def truncated(x):
        return jnp.where(x[0] < 1, normal(x), outside)

    noise = Noise(jnp.full((1, 1), 3.0), jnp.full(1, 1e-9))
    end, proposal = hmc_step(truncated, evaluate(truncated, jnp.zeros((1, 1))), noise, 0.2, 5)
    assert end.position == 0
    assert proposal.hit_zero_density
    assert proposal.diverging == diverging
    assert adaptation.step_size_signal(proposal, 0.8, 10.0) < 0


def test_a_trajectory_that_blows_up_is_a_divergence_and_not_a_wall():
    noise = numpy_noise(np.random.default_rng(0), (1, 20))
    _, proposal = hmc_step(normal, evaluate(normal, jnp.ones((1, 20))), noise, 50.0, 200)
    assert proposal.diverging.all()
    assert not proposal.hit_zero_density.any()


@pytest.mark.parametrize("size", [3, 12])
def test_the_metric_of_a_gaussian_is_found_from_draws_far_from_equilibrium(size):
    rng = np.random.default_rng(0)
    root = stats.ortho_group.rvs(size, random_state=rng) * np.geomspace(0.5, 2, size)
    covariance = root @ root.T
    position = 50 + 0.3 * rng.normal(size=(size, 4000))
    point = Point(position, np.zeros(4000), -np.linalg.solve(covariance, position))
    unit = metric.Whitening(jnp.zeros(size), jnp.eye(size))
    moments = metric.accumulate(metric.empty_moments(unit.factor), point)
    whitening, moved = jax.jit(metric.rewhiten)(unit, point, moments)
    whitened = np.linalg.solve(whitening.factor, root)
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(size), atol=0.002)
    np.testing.assert_allclose(whitening(moved.position), position)
    np.testing.assert_allclose(moved.gradient, whitening.factor.T @ point.gradient, atol=1e-10)


@pytest.mark.parametrize("factor", [np.full(2, 3.0), 3 * np.eye(2)])
def test_stuck_chains_leave_the_metric_as_it_was(factor):
    point = Point(jnp.full((2, 8), 0.7), jnp.zeros(8), jnp.full((2, 8), -1.3))
    moments = metric.accumulate(metric.empty_moments(factor), point)
    whitening, _ = metric.rewhiten(metric.Whitening(jnp.zeros(2), factor), point, moments)
    np.testing.assert_allclose(whitening.factor, factor, atol=1e-12)
