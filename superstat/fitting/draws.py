"""Draws from a family's posterior, widened for dependence."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from superstat.data.compressed import CompressedData
from superstat.fitting.likelihood import MAX_ERROR, TOLERANCE, Likelihood, compress
from superstat.fitting.mode import Mode
from superstat.posterior import independence
from superstat.posterior.dependence import SandwichCorrection, Variation
from superstat.posterior.mode import Laplace
from superstat.posterior.proposal import LearntProposal, SphericalStudent
from superstat.posterior.ridge import Coordinates, Straight, find_ridge, is_nearly_normal, jacobian
from superstat.sampling.draws import Draws

EFFECTIVE_DRAWS = 1000
_EFFORT = independence.Effort(draws=420, efficiency=0.6)
# In the coordinates, the posterior is nearly normal. A wider proposal keeps chains moving in
# its tails.
_FIRST_PROPOSAL = SphericalStudent(16.0, 1.09)
# A proposal with this share of all the weight shows a region that the others hardly reach.
_HEAVIEST = 0.007
# Below this, theory gives any chain enough effective draws, and its diagnostics can wait.
_EVEN = 2.0
_CHECKS, _GUIDES = 3, 16
_MOST_RUNS_IF_RULED_OUT, _MOST_STEPS = 6, 12
_WORTH_MORE = 200  # Effective draws of a short run of HMC, above which a longer one may do.


@dataclass(frozen=True)
class FamilyPosterior:
    draws: Draws
    positions: np.ndarray  # (chain, draw, parameter), of those draws.
    widening: SandwichCorrection
    plain_positions: np.ndarray  # As they were before it.
    likelihood: Likelihood
    is_sound: bool = True  # Whether the draws were found to have converged.
    error: float = 0.0  # Of the log likelihood: the largest that was found at the draws.


def evenly(positions: np.ndarray, count: int) -> np.ndarray:
    rows = positions.reshape(-1, positions.shape[-1])
    count = min(count, len(rows))
    return rows[np.arange(count) * (len(rows) - 1) // max(count - 1, 1)]


def spread_over(positions: np.ndarray, count: int) -> np.ndarray:
    """Some of the draws: the outermost in each coordinate, and others from all along them."""
    rows = positions.reshape(-1, positions.shape[-1])
    outermost = np.concatenate([rows.argmin(axis=0), rows.argmax(axis=0)])
    return np.concatenate([rows[outermost], evenly(rows, max(count - len(outermost), 0))])


def sample_posterior(
    mode: Mode, record: CompressedData, scores: Variation, seed: int, ruled_out: bool = False
) -> FamilyPosterior:
    """The likelihood is checked at the draws. If it fails, it is refined and sampled again."""
    started, model = time.perf_counter(), mode.likelihood.model
    rng = np.random.default_rng([seed, *model.family.name.encode()])
    coordinates, likelihood = _choose_coordinates(mode, record)
    seen, tolerance = mode.position[None], TOLERANCE

    def refined(guides: np.ndarray) -> Likelihood:
        nonlocal seen, tolerance
        seen, tolerance = np.vstack([seen, guides]), tolerance / 2
        return compress(model, seen, record, tolerance)

    # The coordinates stand in for the posterior, so that a cusp at `loc` shows before any sampling.
    for _ in range(_CHECKS if model.free_loc and model.family.has_cusp else 0):
        guesses = coordinates(
            1.2 * rng.normal(size=(_GUIDES + 2 * len(seen), model.size))
        ).positions
        if _error(likelihood, guesses[:_GUIDES], record) <= MAX_ERROR / 4:
            break
        likelihood = refined(guesses)
    for checks_left in reversed(range(_CHECKS)):
        posterior = _by_proposals(likelihood, coordinates, scores, seed, rng, ruled_out)
        tried = spread_over(posterior.plain_positions, _GUIDES)
        error = _error(likelihood, tried, record)
        if error <= MAX_ERROR / 2 or not checks_left or (ruled_out and not posterior.is_sound):
            break
        likelihood = refined(np.vstack([tried, evenly(posterior.plain_positions, 8 * _GUIDES)]))
    if not (posterior.is_sound or ruled_out):
        guides = np.vstack([seen, spread_over(posterior.plain_positions, 8 * _GUIDES)])
        wider = compress(model, guides, record, tolerance, prune=False)
        posterior = _by_hmc(wider, mode, scores, seed)
        error = _error(
            posterior.likelihood, spread_over(posterior.plain_positions, _GUIDES), record
        )

    problem = (
        f"The log likelihood could be computed only to {error:.2g}. The data may hold ties or "
        "spikes that this family's density cannot follow."
    )
    draws = posterior.draws.with_facts(
        run_seconds=time.perf_counter() - started - posterior.draws.compile_seconds,
        sampler_problems=(
            *posterior.draws.sampler_problems,
            *([problem] if error > MAX_ERROR else []),
        ),
    )
    is_sound = posterior.is_sound and error <= MAX_ERROR
    return replace(posterior, draws=draws, is_sound=is_sound, error=error)


def _choose_coordinates(mode: Mode, record: CompressedData) -> tuple[Coordinates, Likelihood]:
    """And a likelihood that is good wherever they lead."""
    fit, likelihood = Laplace(mode.position, mode.factor, 0.0), mode.likelihood
    coordinates: Coordinates = Straight(mode.position, mode.factor)
    if is_nearly_normal(likelihood.log_posterior, fit):
        return coordinates, likelihood
    for _ in range(2):  # The first likelihood is good only near the mode.
        if (ridge := find_ridge(likelihood.log_posterior, fit)) is None:
            break
        coordinates, guides, before = ridge, ridge.outline(), likelihood
        likelihood = compress(likelihood.model, guides, record)
        if np.all(abs(likelihood(guides) - before(guides)) < 0.3):
            break
    return coordinates, likelihood


def _error(likelihood: Likelihood, positions: np.ndarray, record: CompressedData) -> float:
    """Against a sum of higher order, chosen for these very positions to a finer tolerance."""
    finer = compress(likelihood.model, positions, record, TOLERANCE / 4, order=8)
    rough, fine = likelihood(positions), finer(positions)
    # Beyond 10¹⁰, a float has no more digits.
    return float(np.max(abs(rough - fine) / np.maximum(1, 1e-10 * abs(fine))))


def _by_proposals(
    likelihood: Likelihood,
    coordinates: Coordinates,
    scores: Variation,
    seed: int,
    rng: np.random.Generator,
    ruled_out: bool,
) -> FamilyPosterior:
    """The first run that has enough effective draws, or else the last."""

    def density(z: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            positions, log_volumes = coordinates(z)
            return likelihood.log_posterior(positions) + log_volumes

    model = likelihood.model
    first = LearntProposal(np.zeros(model.size), np.eye(model.size), _FIRST_PROPOSAL)
    for count, run in enumerate(independence.growing_runs(density, first, rng, _EFFORT), 1):
        normals = run.points.reshape(-1, model.size)
        plain, log_volumes = coordinates(normals)
        log_priors, parameters = model.priors_and_parameters(plain)
        logs = run.stats["log_density"].ravel() - log_volumes - log_priors
        bare = Draws(
            sites=parameters,
            stats=run.stats | {"log_likelihood": logs.reshape(run.points.shape[:2])},
            sampler="metropolis",
            settings=independence.SETTINGS,
            seed=seed,
            warmup=run.warmup,
            gradients=run.evaluations,
            compile_seconds=0.0,
            run_seconds=0.0,
            inverse_mass=_covariance(plain),
        )
        posterior = _widened(bare, likelihood, coordinates, normals, plain, scores)
        heaviest, draws = run.sample.heaviest, posterior.draws
        if ruled_out and heaviest < _EVEN:
            return posterior
        is_sound = heaviest < _HEAVIEST * len(normals) and draws.clearly_has(0)
        if is_sound and draws.clearly_has(EFFECTIVE_DRAWS):
            return posterior
        if ruled_out and count == _MOST_RUNS_IF_RULED_OUT:
            break
    return replace(posterior, is_sound=is_sound)


def _by_hmc(likelihood: Likelihood, mode: Mode, scores: Variation, seed: int) -> FamilyPosterior:
    """For a posterior that no proposal follows. Only then is its compiling paid for."""
    from superstat.fitting.numpyro_model import as_numpyro
    from superstat.sampling.hmc import HMC
    from superstat.sampling.sample import sample

    model = likelihood.model
    # Only near the mode is the likelihood known to be right. Short paths bound the time.
    start = {name: value[0] for name, value in model.parameters(mode.position[None]).items()}
    run = partial(sample, *as_numpyro(likelihood), seed=seed, check=False, device="cpu", init=start)
    sampler = HMC(target_accept=0.9, metric="dense", max_steps=_MOST_STEPS)
    draws = run(sampler, chains=8, warmup=200, draws=400, progress=False)
    if draws.effective_draws > _WORTH_MORE and (
        draws.too_short or draws.effective_draws < EFFECTIVE_DRAWS
    ):
        draws = run(sampler, chains=8, warmup=400, draws=1600, progress=False)
    positions = model.positions_of(draws).reshape(-1, model.size)
    logs = likelihood(positions).reshape(draws.num_chains, -1)
    bare = replace(draws, stats=draws.stats | {"log_likelihood": logs})
    unmoved = Straight(np.zeros(model.size), np.eye(model.size))
    posterior = _widened(bare, likelihood, unmoved, positions, positions, scores)
    return replace(posterior, is_sound=posterior.draws.converged)


def _widened(
    bare: Draws,
    likelihood: Likelihood,
    coordinates: Coordinates,
    normals: np.ndarray,
    plain: np.ndarray,
    scores: Variation,
) -> FamilyPosterior:
    """`bare` has the parameters at `plain`, which are `normals` in the coordinates."""
    model, shape = likelihood.model, (bare.num_chains, bare.num_draws)
    widening, positions = SandwichCorrection(np.eye(model.size), 1.0, 0.0), plain
    parameters = {name: bare[name].ravel() for name in model.names}
    if scores.batches:
        # Widening where the posterior is normal keeps the correlations between its parameters.
        centre = np.median(normals, axis=0)
        sizes, directions = np.linalg.eigh(_covariance(normals))
        root = directions * np.sqrt(np.maximum(sizes, 1e-30))
        widening = SandwichCorrection.of(scores, jacobian(coordinates, centre) @ root)
        matrix = root @ widening.stretch @ np.linalg.inv(root)
        positions = coordinates(centre + (normals - centre) @ matrix.T).positions
        parameters = model.parameters(positions)

    derived = model.derived(parameters)
    first = {name: derived[name] for name in ("q", "b") if name in derived}
    sites = {name: site.reshape(shape) for name, site in (first | parameters | derived).items()}
    # All parameters move together here, so what is derived from them mixes as well as they do.
    draws = replace(bare, sites=sites, unjudged=tuple(x for x in derived if x not in parameters))
    by_chain = (*shape, model.size)
    return FamilyPosterior(
        draws, positions.reshape(by_chain), widening, plain.reshape(by_chain), likelihood
    )


def _covariance(points: np.ndarray) -> np.ndarray:
    centred = points.T - np.einsum("ni->i", points)[:, None] / len(points)
    return centred @ centred.T / (len(points) - 1)
