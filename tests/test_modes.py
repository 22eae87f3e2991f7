"""A mode that has weight is never lost in silence, and a vague prior raises no false alarm."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.distributions import constraints
from numpyro.infer import MCMC
from scipy import stats
from support import assert_follows

import superstat as ss

SIZE = 10
DIAGONAL = np.full(SIZE, SIZE**-0.5)
slow = pytest.mark.slow
SAMPLERS = [
    ss.HMC(max_steps=16),
    pytest.param(ss.NUTS(max_tree_depth=5), marks=slow),
    ss.Metropolis(),
]


def two_normals(centres, widths, log_weight):
    """Each has one width along the diagonal, and another across it."""
    x = numpyro.sample("x", dist.ImproperUniform(constraints.real, (), (SIZE,)))
    offsets = x - centres[:, None]
    along = offsets @ DIAGONAL
    squares = (along / widths[:, 0]) ** 2
    squares += jnp.sum((offsets - along[:, None] * DIAGONAL) ** 2, axis=1) / widths[:, 1] ** 2
    logs = -squares / 2 - jnp.log(widths) @ np.array([1.0, SIZE - 1])
    numpyro.factor("modes", jnp.logaddexp(logs[0], log_weight + logs[1]))
    numpyro.deterministic("in_second", logs[1] > logs[0])


def normals(centres, widths, log_weight=0.0):
    return {"centres": np.array(centres), "widths": np.array(widths), "log_weight": log_weight}


EQUAL_MODES = {
    "thin along the diagonal": normals([-1.5, 1.5], [[0.03, 0.03], [0.01, 0.5]]),
    "thinner": normals([-1.5, 1.5], [[0.03, 0.03], [0.003, 0.5]]),
    "77 nats lower": normals([-1.5, 1.5], [[1e-4, 1e-4], [1e-4, 0.5]]),
    "a spike on a slab": normals([0.0, 0.0], [[0.02, 0.02], [0.02, 1.0]]),
}


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler.name)
@pytest.mark.parametrize("name", EQUAL_MODES)
def test_both_of_two_equal_modes_keep_chains(name, sampler):
    with pytest.warns(ss.ConvergenceWarning):
        draws = ss.sample(two_normals, EQUAL_MODES[name], sampler, 32, warmup=100, draws=50)
    assert set(draws["in_second"][:, -1]) == {False, True}


def test_a_turned_mode_of_no_weight_loses_its_chains():
    data = EQUAL_MODES["thin along the diagonal"] | {"log_weight": -40.0}
    draws = ss.sample(two_normals, data, SAMPLERS[0], 32)
    assert_follows(draws["x"][..., 0], stats.norm(-1.5, 0.03))


@slow
def test_the_kernel_keeps_both_modes(float64):
    kernel = ss.HMCKernel(two_normals, max_steps=16)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=5, num_chains=32, chain_method="vectorized")
    mcmc.run(jax.random.key(0), **EQUAL_MODES["77 nats lower"])
    assert set(np.asarray(mcmc.get_samples()["in_second"])) == {False, True}


def mixture(centres, widths):
    choice = dist.Categorical(np.array([0.3, 0.7]))
    numpyro.sample("x", dist.MixtureSameFamily(choice, dist.Normal(centres, widths)))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: sampler.name)
@pytest.mark.parametrize(("far", "width"), [(20.0, 1.0), (-1e9, 1.0), (500.0, 1e-3)])
def test_a_far_mode_of_the_prior_gets_chains(far, width, sampler):
    data = {"centres": np.array([0.0, far]), "widths": np.array([1.0, width])}
    with pytest.warns(ss.ConvergenceWarning):
        draws = ss.sample(mixture, data, sampler, 8, warmup=100, draws=100)
    assert set(abs(draws["x"][:, 0] - far) < abs(far) / 2) == {False, True}


@pytest.mark.parametrize("options", [{"chains": 1}, {"chains": 8, "init": {"x": 0.0}}])
def test_a_far_mode_that_gets_no_chains_is_reported(options):
    data = {"centres": np.array([0.0, 20.0]), "widths": np.ones(2)}
    with pytest.warns(ss.ConvergenceWarning, match="separate mode"):
        draws = ss.sample(mixture, data, warmup=100, draws=100, **options)
    assert draws["x"].max() < 10
    data["centres"][1] = 1.0
    assert "separate mode" not in str(ss.sample(mixture, data, check=False, **options).problems)


@slow
@pytest.mark.parametrize("size", [30, 200, 1000])
def test_a_far_mode_of_one_site_among_many_counts_by_its_weight(size):
    def model(log_weight):
        far_likelihood(log_weight, far=20.0)
        numpyro.sample("others", dist.Normal().expand([size]))

    with pytest.warns(ss.ConvergenceWarning):
        draws = ss.sample(model, {"log_weight": 0.0}, ss.HMC(max_steps=16), warmup=100, draws=100)
    assert set(draws["x"][:, -1] > 10) == {False, True}
    draws = ss.sample(model, {"log_weight": -20.0}, ss.HMC(max_steps=16))
    assert_follows(draws["x"], stats.norm())


def test_superchains_keep_a_far_mode():
    data = {"centres": np.array([0.0, 20.0]), "widths": np.ones(2)}
    with pytest.warns(ss.ConvergenceWarning, match="nested"):
        ss.sample(mixture, data, SAMPLERS[0], 256, warmup=100)


def far_likelihood(log_weight, has_gradient=True, far=300.0):
    x = numpyro.sample("x", dist.ImproperUniform(constraints.real, (), ()))
    if not has_gradient:
        opaque = jax.custom_jvp(lambda x: x)
        opaque.defjvps(lambda step, *_: step * jnp.nan)
        x = opaque(x)
    numpyro.factor("y", jnp.logaddexp(-(x**2) / 2, log_weight - (x - far) ** 2 / 2))


@pytest.mark.parametrize(
    ("sampler", "has_gradient"),
    [(ss.HMC(), True), pytest.param(ss.Metropolis(), False, marks=slow)],
)
def test_a_far_mode_of_the_likelihood_counts_by_its_weight(sampler, has_gradient):
    def run(log_weight):
        return ss.sample(
            far_likelihood, {"log_weight": log_weight, "has_gradient": has_gradient}, sampler
        )

    assert_follows(run(-20.0)["x"], stats.norm(0, 1))
    assert_follows(run(50.0)["x"], stats.norm(300, 1))
    with pytest.warns(ss.ConvergenceWarning, match="several modes"):
        run(0.0)


@pytest.mark.slow
def test_vague_priors_raise_no_alarm():
    def model(y):
        mean = numpyro.sample("mean", dist.Normal(0.0, 1e6))
        precision = numpyro.sample("precision", dist.Gamma(0.001, 0.001))
        numpyro.sample("y", dist.Normal(mean, precision**-0.5), obs=y)
        numpyro.sample("free", dist.HalfCauchy(5.0))

    y = np.random.default_rng(0).normal(3, 2, 40)
    for seed in range(5):
        draws = ss.sample(model, {"y": y}, seed=seed)
        law = stats.gamma(0.001 + 39 / 2, scale=1 / (0.001 + 20 * y.var()))
        assert_follows(draws["precision"], law)


@slow
def test_peaks_that_rounding_makes_far_out_get_no_chains():
    def model(counts):
        # Where the shape is 1e16 times the mean, NumPyro's density rises without end.
        logs = numpyro.sample("logs", dist.Normal(0.0, np.array([1e3, 10.0])))
        numpyro.sample("counts", dist.NegativeBinomial2(*jnp.exp(logs)), obs=counts)

    counts = np.random.default_rng(0).negative_binomial(5, 0.3, 100)
    for seed in range(8):
        assert ss.sample(model, {"counts": counts}, ss.HMC(max_steps=16), seed=seed).converged
