"""`ss.Metropolis`: the random walk, users' proposals, and the paper's experiment."""

import json

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from chains import WEIGHTS, assert_mean_is, assert_steps_follow
from numpyro import distributions as dist
from numpyro.contrib.control_flow import scan
from scipy import stats
from support import DELAY_LAW, FALSE_ALARM_RATE, ROOT, assert_follows, delay_model, normal_model
from typer.testing import CliRunner

import superstat as ss
from superstat.cli import app
from superstat.sampling import diagnostics

BETA = stats.beta(2.5, 5.5)
UNIFORM = ss.Metropolis(proposal=dist.Uniform(0, 1))
WIDTH = 1.0


def beta_model():
    numpyro.sample("theta", dist.Beta(2.5, 5.5))


def gamma_model(shape=3.0):
    numpyro.sample("x", dist.Gamma(shape, 1.0))


def nested_model():
    """The support of one site depends on another, and one is a vector."""
    top = numpyro.sample("top", dist.Gamma(2.0, 1.0))
    numpyro.sample("u", dist.Uniform(0, top).expand([2]))


def rescale(value):
    return dist.LogNormal(jnp.log(value))


def acceptance(draws):
    return draws.stats["accept_prob"].mean(axis=1)


@pytest.fixture(scope="module")
def replicates():
    return ss.sample(beta_model, sampler=UNIFORM, chains=400, warmup=500, draws=3500, check=False)


def test_the_papers_figures_lie_within_the_spread_of_replicate_chains(replicates):
    theta = replicates["theta"]
    sd, ess = theta.std(axis=1, ddof=1), diagnostics.ess_of_mean(theta[:, None])
    for printed, ours in [
        (0.315846, theta.mean(axis=1)),
        (0.151556, sd),
        (0.002562, sd / 3500**0.5),
        (0.004071, sd / ess**0.5),
        (1331.74, ess),
    ]:
        low, high = np.quantile(ours, [0.025, 0.975])
        assert low < printed < high
    assert_follows(theta, BETA)


def test_the_acceptance_rate_is_the_exact_one_and_not_the_papers(replicates):
    moves = replicates.stats["moved"][:, 1:].mean(axis=1)
    assert_mean_is(moves, 0.486694)
    assert_mean_is(acceptance(replicates), 0.486694)
    assert replicates.acceptance_rate == pytest.approx(acceptance(replicates).mean())
    assert moves.min() > 2 * 0.1830458


def test_the_chain_on_a_fine_grid_has_the_exact_acceptance_rate_and_tau():
    grid = (np.arange(1000) + 0.5) / 1000
    chain = ss.markov.metropolis_hastings(BETA.pdf(grid))
    assert chain.acceptance_rate() == pytest.approx(0.486694, abs=2e-6)
    assert chain.autocorrelation_time(grid) == pytest.approx(2.7406, abs=1e-4)


@pytest.mark.slow
def test_on_a_staircase_the_steps_and_the_ess_are_those_of_the_exact_matrix():
    def staircase():
        x = numpyro.sample("x", dist.Uniform(0, 4))
        numpyro.factor("height", jnp.log(WEIGHTS)[numpyro.deterministic("stair", x.astype(int))])

    sampler = ss.Metropolis(dist.Uniform(0, 4))
    stairs = ss.sample(staircase, None, sampler, 256, draws=5000, check=False)["stair"]
    chain = ss.markov.metropolis_hastings(WEIGHTS)
    assert_steps_follow(stairs, chain.matrix)
    estimates = diagnostics.ess_of_mean(stairs.reshape(32, 8, 5000).astype(float))
    assert_mean_is(estimates, 8 * 5000 / chain.autocorrelation_time(range(4)))


def test_a_fixed_random_walk_has_the_exact_acceptance_rate():
    draws = ss.sample(normal_model, sampler=ss.Metropolis(step_size=3.0, thin=3))
    assert_mean_is(acceptance(draws), 2 / np.pi * np.arctan(2 / 3))
    assert_follows(draws["x"], stats.norm())
    assert draws.gradients >= 3 * draws["x"].size


def test_the_random_walk_is_free_of_units_and_compiles_once(compilations):
    for loc, scale in [(0.0, 1.0), (5e-9, 1e-9), (1e13, 1e12), (1e6, 1e-3)]:
        compilations.clear()
        draws = ss.sample(normal_model, {"loc": loc, "scale": scale}, ss.Metropolis())
        assert_follows(draws["x"], stats.norm(loc, scale))
        assert 0.35 < draws.acceptance_rate < 0.55
    assert compilations == []


@pytest.mark.slow
def test_the_random_walk_learns_a_narrow_slanted_target():
    rotation = stats.ortho_group.rvs(5, random_state=0)
    covariance = rotation * np.geomspace(1, 1e8, 5) @ rotation.T

    def model():
        numpyro.sample("x", dist.MultivariateNormal(0.0, covariance))

    draws = ss.sample(model, sampler=ss.Metropolis())
    assert_follows(draws["x"] @ rotation[:, 0], stats.norm())
    assert_follows(draws["x"] @ rotation[:, -1], stats.norm(0, 1e4))
    # A walk keeps most of its efficiency while the variances are right to within a factor of 3.
    ratios = np.linalg.eigvals(np.linalg.solve(covariance, draws.inverse_mass)).real
    assert ratios.max() < 3 * ratios.min()


@pytest.mark.parametrize("options", [{"chains": 1}, {"warmup": 0}, {"dtype": "float32"}], ids=str)
def test_the_random_walk_under_other_options(options):
    draws = ss.sample(normal_model, {"loc": 3.0, "scale": 2.0}, ss.Metropolis(), **options)
    assert_follows(draws["x"], stats.norm(3, 2))
    assert draws.warmup == options.get("warmup", draws.warmup)


def test_a_model_without_a_gradient():
    def model():
        x = numpyro.sample("x", dist.Normal(2.0, 0.1))
        numpyro.factor("nan_slope", jnp.where(x < 1e9, 0.0, jnp.sqrt(-1 - x**2)))

    assert_follows(ss.sample(model, sampler=ss.Metropolis())["x"], stats.norm(2, 0.1))


def test_an_improper_target_is_not_trusted():
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    with pytest.warns(ss.ConvergenceWarning, match="improper"):
        ss.sample(lambda: numpyro.sample("x", flat), sampler=ss.Metropolis(), draws=1000)


@pytest.mark.parametrize(
    "proposal",
    [
        dist.Exponential(0.3),
        rescale,
        lambda x: dist.Uniform(x - 3, x + 5),
    ],
    ids=["independent", "asymmetric", "sometimes outside, sometimes without a way back"],
)
def test_the_hastings_correction(proposal):
    draws = ss.sample(gamma_model, {"shape": 3.0}, ss.Metropolis(proposal))
    assert_follows(draws["x"], stats.gamma(3))
    assert draws.divergences == 0


def test_a_proposal_reads_its_globals_anew_and_new_data_compile_nothing(monkeypatch, compilations):
    sampler = ss.Metropolis(lambda x: dist.Normal(x, WIDTH))
    for loc, width in [(0.0, 1.0), (0.0, 4.0), (7.0, 4.0)]:
        monkeypatch.setitem(globals(), "WIDTH", width)
        compilations.clear()
        draws = ss.sample(normal_model, {"loc": loc, "scale": 1.0}, sampler)
        assert_mean_is(acceptance(draws), 2 / np.pi * np.arctan(2 / width))
        assert_follows(draws["x"], stats.norm(loc))
    assert compilations == []
    again = ss.sample(normal_model, {"loc": loc, "scale": 1.0}, sampler)
    np.testing.assert_array_equal(again["x"], draws["x"])


@pytest.mark.parametrize(
    "proposal",
    [
        {"top": dist.Exponential(0.4), "u": lambda u: dist.Normal(u, 1.0)},
        pytest.param(
            lambda now: {"top": rescale(now["top"]), "u": dist.Uniform(0, 2 * now["top"])},
            marks=pytest.mark.slow,
        ),
        pytest.param(dist.LogNormal(np.array([0.0, -1.0, -1.0]), 2.0), marks=pytest.mark.slow),
    ],
    ids=["by site", "from all sites", "flattened"],
)
@pytest.mark.slow
def test_several_sites_whose_supports_depend_on_each_other(proposal):
    draws = ss.sample(nested_model, sampler=ss.Metropolis(proposal))
    assert_follows(draws["top"], stats.gamma(2))
    assert_follows(draws["u"][..., 1], stats.expon())


@pytest.mark.slow
def test_a_latent_site_inside_scan():
    def model():
        scan(lambda rate, _: (numpyro.sample("x", dist.Exponential(rate)), None), 1.0, None, 2)

    draws = ss.sample(model, sampler=ss.Metropolis(lambda x: dist.LogNormal(jnp.log(x), 2.0)))
    assert_follows(draws["x"][..., 1], stats.lomax(1))


@pytest.mark.slow
def test_a_proposal_that_is_the_target_is_always_accepted():
    def model():
        numpyro.sample("shares", dist.Dirichlet(np.array([2.0, 3.0, 5.0])))
        numpyro.sample("edgy", dist.Beta(0.1, 0.1))

    proposal = {"edgy": dist.Beta(0.1, 0.1), "shares": dist.Dirichlet(np.array([2.0, 3.0, 5.0]))}
    draws = ss.sample(model, sampler=ss.Metropolis(proposal))
    assert draws.acceptance_rate == pytest.approx(1, abs=1e-3)
    assert_follows(draws["shares"][..., 0], stats.beta(2, 8))


@pytest.mark.parametrize(
    "proposal",
    [
        dist.Uniform(0, 1),
        dist.Uniform(0, 18),
        lambda x: dist.TruncatedNormal(x, 1.0, low=0.1),
        lambda x: dist.Uniform(x, x + 1),
    ],
    ids=["most", "a tail of 3e-6", "an edge of 2e-4", "one way"],
)
def test_a_proposal_that_cannot_reach_part_of_the_target_is_refused(proposal):
    with pytest.raises(ss.InputError, match="does not cover the target, which has weight at x ="):
        ss.sample(gamma_model, {"shape": 3.0}, ss.Metropolis(proposal))


def test_a_region_that_is_missed_is_flagged_in_a_saved_file_too(tmp_path):
    def same_side(x):
        return dist.Uniform(jnp.where(x > 0, 0, -9), jnp.where(x > 0, 9, 0))

    with pytest.warns(ss.ConvergenceWarning, match="missed part of the target"):
        draws = ss.sample(normal_model, {"loc": 0.0, "scale": 1.0}, ss.Metropolis(same_side), 1)
    ss.save(draws, tmp_path / "draws.nc")
    loaded = ss.load(tmp_path / "draws.nc")
    assert not loaded.converged
    assert (repr(loaded), loaded.settings) == (repr(draws), draws.settings)
    assert "proposal=same_side" in loaded.settings


@pytest.mark.slow
def test_a_proposal_with_light_tails_is_not_trusted():
    def model():
        numpyro.sample("x", dist.StudentT(3.0))

    with pytest.warns(ss.ConvergenceWarning):
        ss.sample(model, sampler=ss.Metropolis(dist.Normal()), chains=4, draws=5000)


def simplex_model():
    numpyro.sample("p", dist.Dirichlet(np.ones(3)))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (beta_model, {"proposal": stats.uniform()}, "NumPyro distribution"),
        (beta_model, {"proposal": dist.Uniform}, "NumPyro distribution"),
        (beta_model, {"proposal": lambda x: x + 1}, "for the site 'theta' it gives"),
        (beta_model, {"proposal": lambda: dist.Normal()}, "one argument, the site's value"),
        (beta_model, {"proposal": dist.Poisson(1.0)}, "no density"),
        (beta_model, {"proposal": lambda x: dist.Delta(1 - x)}, "no density"),
        (beta_model, {"proposal": dist.Normal(np.zeros(3))}, r"shape \(3,\), but the site"),
        (beta_model, {"proposal": dist.Normal(), "step_size": 1}, "only one of"),
        (beta_model, {"step_size": -1}, "step_size must be"),
        (beta_model, {"thin": 0}, "thin must be"),
        (nested_model, {"proposal": dist.Normal()}, r"\['top', 'u'\]. Give a dict"),
        (nested_model, {"proposal": {"top": dist.Normal()}}, "exactly the model's latent sites"),
        (nested_model, {"proposal": lambda x: dist.Normal(x + 1)}, "a dict of the latent sites"),
        (simplex_model, {"proposal": lambda p: dist.Normal(p, 0.1)}, "not of the same dimension"),
    ],
)
def test_bad_input_names_its_cause(model, settings, message):
    with pytest.raises(ss.InputError, match=message):
        ss.sample(model, sampler=ss.Metropolis(**settings))


def test_the_command_line_takes_the_files_proposal():
    command = ["sample", str(ROOT / "models/beta_target.py"), "--sampler", "metropolis", "--json"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["sampler"]) == (0, "metropolis")
    # Probabilities vary by less than 0.5, and forget sooner than the position does.
    limit = stats.norm.isf(FALSE_ALARM_RATE / 2) * 0.5 / report["effective_draws"] ** 0.5
    assert report["acceptance_rate"] == pytest.approx(0.486694, abs=limit)


@pytest.mark.slow
def test_all_three_samplers_agree():
    samplers = [ss.HMC(), ss.NUTS(), ss.Metropolis()]
    result = ss.compare_samplers(delay_model, samplers=samplers, exact={"u": DELAY_LAW})
    assert result.agree, result
    assert list(result.performance.index) == ["hmc", "nuts", "metropolis"]


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_shifted_proposal_cannot_return_from_beyond_the_edge_of_its_base(mixed):
    def lopsided(x):
        law = dist.TransformedDistribution(
            dist.Uniform(-1, 2), dist.transforms.AffineTransform(x, 1)
        )
        choice = dist.Categorical(np.array([0.5, 0.5]))
        return dist.MixtureGeneral(choice, [law, dist.Normal(x, 0.5)]) if mixed else law

    assert_follows(ss.sample(normal_model, sampler=ss.Metropolis(lopsided))["x"], stats.norm())
