"""`NUTS`: NumPyro's sampler, run as the independent peer of ours."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import hmc as numpyro_kernels

from superstat.arguments import require_between, require_count
from superstat.mcmc import start
from superstat.mcmc.hmc import HMCStats
from superstat.mcmc.metric import Whitening
from superstat.mcmc.noise import Noise
from superstat.program import Program
from superstat.sampling import collecting
from superstat.sampling.run import Job, Outcome
from superstat.sampling.starting import Explorer
from superstat.sampling.target import Target, log_density

# Below this cost for one gradient, vectorising pays for making every chain wait for the slowest.
_CHEAP = 1000


@dataclass(frozen=True)
class NUTS:
    """NumPyro's No-U-Turn sampler, with its own adaptation for each chain.

    It sets out from the same search as `HMC`, in coordinates rescaled to unit size, so that it too
    is free of the data's units.
    """

    name: ClassVar[str] = "nuts"
    target_accept: float = 0.8
    max_tree_depth: int = 10
    dense_mass: bool = False

    def __post_init__(self) -> None:
        require_between("target_accept", self.target_accept, 0, 1)
        require_count("max_tree_depth", self.max_tree_depth, most=20)

    def default_chains(self, target: Target, on_cpu: bool = True) -> int:
        return 64 if target.cost < _CHEAP or not on_cpu else 4

    def run(self, job: Job) -> Outcome:
        warmup, draws = 500 if job.warmup is None else job.warmup, job.draws or 1000
        driver, placement = job.driver, job.driver.placement
        vectorised = job.target.cost < _CHEAP or placement.is_sharded or not placement.is_cpu
        chains = _NUTSChains(job.target.density, self, warmup, vectorised, placement.groups(1))
        explorer = Explorer(job)
        begin = driver.compile(
            _NUTSChains.begin, chains, driver.constants, explorer.blank, job.key()
        )
        rows = collecting.most_rows(job, chains.groups)
        course = driver.prepare(chains, begin.outputs[0], job.thin > 1, rows)
        collecting.prepare(job, begin.outputs[0].whitening, course.blank)
        search = explorer.find_start()
        # NumPyro's states hold their own keys, so these go unused.
        states, keys = begin(driver.constants, search, job.key()), job.keys(chains.groups)
        states = driver.run_groups(("warm-up", warmup), course, states, keys, range(warmup))
        collector = collecting.Collector(job, draws, states[0].whitening, course.blank)
        states = driver.run_groups(
            ("sampling", draws), course, states, keys, range(draws), collector.receive, job.thin
        )

        metrics = [np.asarray(state.chains.adapt_state.inverse_mass_matrix) for state in states]
        scale = np.asarray(states[0].whitening.factor)
        learnt = np.concatenate(metrics).mean(axis=0)
        inverse_mass = learnt * (np.outer(scale, scale) if self.dense_mass else scale**2)
        gradients = explorer.evaluations + driver.steps
        return collector.outcome(warmup, gradients, inverse_mass)


class _NUTSState(NamedTuple):
    whitening: Whitening
    chains: Any  # NumPyro's HMCState, with chains first.


@dataclass(frozen=True)
class _NUTSChains:
    density: Program
    settings: NUTS
    warmup: int
    vectorised: bool
    groups: int

    def _kernels(self, constants: list[Array], whitening: Whitening) -> tuple[Any, Any]:
        density = log_density(self.density, constants)
        init, step = numpyro_kernels(
            lambda z: -density(whitening.centre + whitening.factor * z), algo="NUTS"
        )

        def begin(position: Array, key: Array) -> Any:
            return init(
                position,
                self.warmup,
                rng_key=key,
                trajectory_length=None,
                target_accept_prob=self.settings.target_accept,
                max_tree_depth=self.settings.max_tree_depth,
                dense_mass=self.settings.dense_mass,
            )

        return begin, step

    def begin(self, constants: list[Array], search: start.Search, key: Array) -> list[_NUTSState]:
        position = search.point.position
        whitening = Whitening(position.mean(axis=1), start.scales(search))
        keys = jax.random.split(
            jax.random.wrap_key_data(key, impl="threefry2x32"), position.shape[1]
        )
        begin, _ = self._kernels(constants, whitening)
        chains = jax.vmap(begin)((position.T - whitening.centre) / whitening.factor, keys)
        arrays, tree = jax.tree.flatten(chains)
        parts = zip(*(jnp.split(array, self.groups) for array in arrays), strict=True)
        return [_NUTSState(whitening, jax.tree.unflatten(tree, part)) for part in parts]

    def advance(self, constants: list[Array], state: _NUTSState, noise: Noise) -> _NUTSState:
        begin, step = self._kernels(constants, state.whitening)
        # NumPyro's step reads settings that only a call of its init puts in place.
        begin(state.chains.z[0], state.chains.rng_key[0])
        chains = jax.vmap(step)(state.chains) if self.vectorised else lax.map(step, state.chains)
        return state._replace(chains=chains)

    def observe(self, state: _NUTSState) -> tuple[Array, HMCStats]:
        chains = state.chains
        return chains.z.T, HMCStats(
            accept_prob=chains.accept_prob,
            diverging=chains.diverging,
            energy=chains.energy,
            log_density=jnp.negative(chains.potential_energy),
            num_steps=chains.num_steps,
            step_size=chains.adapt_state.step_size,
        )
