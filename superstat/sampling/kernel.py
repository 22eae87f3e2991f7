"""`HMCKernel`: our HMC inside `numpyro.infer.MCMC`."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import NamedTuple, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from superstat.errors import InputError
from superstat.mcmc import hmc, start, stragglers
from superstat.mcmc.hamiltonian import LogDensity
from superstat.mcmc.noise import Noise
from superstat.mcmc.xla.unbatching import safe_on_default_device
from superstat.sampling import ensemble
from superstat.sampling import model as models
from superstat.sampling.faults import checked_layout, no_finite_density, prior_guesses
from superstat.sampling.hmc import HMC


class KernelState(NamedTuple):
    """All but `inner` may be named in `extra_fields`. Vectorised chains come first in each."""

    z: dict[str, Array]
    diverging: Array
    accept_prob: Array
    energy: Array
    potential_energy: Array
    num_steps: Array
    step_size: Array
    rng_key: Array
    inner: hmc.HMCState


class _Settings(TypedDict, total=False):
    step_size: float | None
    num_steps: int | None
    metric: str | np.typing.ArrayLike
    target_accept: float
    max_steps: int


class HMCKernel(MCMCKernel):
    """A replacement for `numpyro.infer.NUTS(model)`. Keywords are the settings of `HMC`.

    With `chain_method="vectorized"`, adaptation is pooled over the chains. Otherwise each chain
    adapts alone. It follows the caller's precision, and warms up for just `num_warmup` iterations.
    """

    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(self, model: Callable[..., object], **settings: Unpack[_Settings]) -> None:
        if not callable(model):
            raise InputError(f"HMCKernel takes a NumPyro model, not {type(model).__name__}.")
        known = [field.name for field in fields(HMC)]
        if unknown := set(settings) - set(known):
            raise InputError(f"HMCKernel has no setting {min(unknown)!r}. It has: {known}.")
        self.model = model
        self.sampler = HMC(**settings)
        self._layout = models.SiteLayout(())

    def _density(self, args: tuple, kwargs: dict) -> LogDensity:
        model = partial(self.model, *args, **kwargs)
        return models.over_chains(lambda position: models.run_at(model, self._layout, position)[0])

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Mapping[str, ArrayLike] | None,
        model_args: tuple,
        model_kwargs: dict,
    ) -> KernelState:
        model = partial(self.model, *model_args, **model_kwargs)
        self._layout = checked_layout(model)
        batch = _batch(rng_key)
        chains, size = int(np.prod(batch)), self._layout.size
        guess_key, search_key = jax.random.split(jax.random.fold_in(_first(rng_key), 0))
        if init_params is None:
            guess = jax.random.uniform(guess_key, (size, chains), minval=-2, maxval=2)
        else:
            guess = self._layout.join(init_params, batch).reshape(chains, size).T.astype(float)
        density = self._density(model_args, model_kwargs)

        @jax.jit
        @safe_on_default_device
        def begin(guess: Array) -> hmc.HMCState:
            search = lax.while_loop(
                lambda search: ~search.done,
                partial(start.advance, density),
                start.begin(jax.random.bits(search_key, (2,), np.uint32), guess),
            )
            # Hills are weighed on the host, which is out of reach here.
            behind = jnp.asarray(stragglers.hopeless(search.point.log_density, size))
            point, log_step = stragglers.follow_leader(
                search.point, behind, (search.point, search.log_step)
            )
            search = search._replace(point=point, log_step=log_step)
            return ensemble.begin(
                self.sampler.settings(size), self.sampler.mass, search, jnp.int32(num_warmup)
            )

        inner = begin(guess)
        if _is_lost(inner):
            guesses, finite = prior_guesses(model, self._layout, guess_key, chains)
            if finite is None or _is_lost(inner := begin(finite)):
                raise no_finite_density(model, self._layout, guesses)
        return self._expose(inner, rng_key)

    def sample(self, state: KernelState, model_args: tuple, model_kwargs: dict) -> KernelState:
        position = state.inner.point.position
        key = jax.random.fold_in(_first(state.rng_key), state.inner.iteration + 1)
        normal_key, uniform_key = jax.random.split(key)
        noise = Noise(
            jax.random.normal(normal_key, position.shape, position.dtype),
            jax.random.uniform(uniform_key, position.shape[1:], position.dtype),
        )
        density = self._density(model_args, model_kwargs)
        advance = partial(hmc.advance, density, self.sampler.settings(len(position)))
        inner = safe_on_default_device(advance)(state.inner, noise)
        return self._expose(inner, state.rng_key)

    def _expose(self, inner: hmc.HMCState, rng_key: Array) -> KernelState:
        batch, log_density = _batch(rng_key), inner.point.log_density
        # Under jit or pmap no error can be raised, so a chain that never found a start gives NaN.
        position = jnp.where(
            jnp.isfinite(log_density), inner.whitening(inner.point.position), jnp.nan
        )
        stats = inner.stats._replace(log_density=-log_density)._asdict()
        stats["potential_energy"] = stats.pop("log_density")
        return KernelState(
            z=self._layout.split(position.T.reshape(*batch, -1)),
            rng_key=rng_key,
            inner=inner,
            **{k: jnp.broadcast_to(v, log_density.shape).reshape(batch) for k, v in stats.items()},
        )

    def postprocess_fn(
        self, model_args: tuple, model_kwargs: dict
    ) -> Callable[[dict[str, Array]], dict[str, Array]]:
        model = partial(self.model, *model_args, **model_kwargs)

        def constrain(z: dict[str, Array]) -> dict[str, Array]:
            _, sites = models.run_at(model, self._layout, self._layout.join(z))
            return models.results(sites)

        return constrain

    def get_diagnostics_str(self, state: KernelState) -> str:
        return f"{state.num_steps} steps of size {state.step_size:.2e}"


def _batch(rng_key: Array) -> tuple[int, ...]:
    return () if is_prng_key(rng_key) else (len(rng_key),)


def _first(rng_key: Array) -> Array:
    return rng_key if is_prng_key(rng_key) else rng_key[0]


def _is_lost(state: hmc.HMCState) -> bool:
    values = state.point.log_density
    return not isinstance(values, jax.core.Tracer) and not np.isfinite(values).all()
