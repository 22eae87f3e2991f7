"""NumPyro and BlackJAX. But for NumPyro as typed, each core runs one compiled group of chains."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model

from .entrant import Entrant, Result, in_threads, workers

# Wider vectors than XLA's default speed up ours, so the peers get them too.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
COSTLY = ("q_exponential", "cells", "volatility")
_WITH_A_MODE = ("q_exponential", "autoregression", "regression")  # That lies in the bulk.


def flattened(case):
    """The number of unconstrained coordinates, their log density, and the sites that they give."""
    info = initialize_model(jax.random.key(0), case.model, model_kwargs=case.data)
    example, unravel = ravel_pytree(info.param_info.z)

    def constrain(position):
        sites = info.postprocess_fn(unravel(position))
        return {name: sites[name] for name in case.sites}

    return example.size, lambda position: -info.potential_fn(unravel(position)), constrain


def _on_every_core(case, chains, group, start):
    """`group(density, starts, draws, key)` gives positions (chain, draw, size) and their steps."""
    size, density, constrain = flattened(case)
    draws = case.draws_for(chains * workers())

    def sample(key):
        start_key, key = jax.random.split(key)
        starts = jax.random.uniform(start_key, (chains, size), minval=-2, maxval=2)
        starts = near_mode(density, starts) if start == "mode" else starts
        positions, steps = group(density, starts, draws, key)
        return jax.vmap(jax.vmap(constrain))(positions), steps.sum()

    program = jax.jit(sample).lower(jax.random.key(0)).compile(COMPILER_OPTIONS)

    def run(seed):
        parts, seconds = in_threads(
            program, list(jax.random.split(jax.random.key(seed), workers()))
        )
        sites = {name: np.concatenate([part[0][name] for part in parts]) for name in case.sites}
        return Result(sites, seconds, sum(int(part[1]) for part in parts))

    return run


def _each_chain(chain, density, starts, draws, key):
    if len(starts) == 1:  # Without vmap, a branch that is not taken costs nothing.
        return jax.tree.map(lambda array: array[None], chain(density, draws, starts[0], key))
    return jax.vmap(partial(chain, density, draws))(starts, jax.random.split(key, len(starts)))


def _numpyro(name, case, chains, warmup, dense, accept, start="random"):
    def chain(density, draws, start, key):
        kernel = NUTS(
            potential_fn=lambda x: -density(x), dense_mass=dense, target_accept_prob=accept
        )

        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, (state.z, state.num_steps)

        state = kernel.init(key, warmup, start, (), {})
        _, (positions, steps) = jax.lax.scan(step, state, length=warmup + draws)
        return positions[warmup:], steps[warmup:]

    return _on_every_core(case, chains, partial(_each_chain, chain), start)


def _numpyro_as_typed(name, case):
    """Its progress bar is off, since that slows it. It compiles again in every run."""

    def run(seed):
        started = time.perf_counter()
        mcmc = MCMC(
            NUTS(case.model),
            num_warmup=1000,
            num_samples=case.draws[0] // 4,
            num_chains=4,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(seed), extra_fields=("num_steps",), **case.data)
        sites = jax.device_get(mcmc.get_samples(group_by_chain=True))
        steps = int(mcmc.get_extra_fields()["num_steps"].sum())
        return Result({k: sites[k] for k in case.sites}, time.perf_counter() - started, steps)

    return run


def _blackjax_draws(step, state, keys):
    def advance(state, key):
        state, info = step(key, state)
        return state, (state.position, info.num_integration_steps)

    return jax.lax.scan(advance, state, keys)[1]


def _blackjax_nuts(name, case, chains, warmup, dense, accept, start="random"):
    import blackjax

    def chain(density, draws, start, key):
        warmup_key, key = jax.random.split(key)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, density, is_mass_matrix_diagonal=not dense, target_acceptance_rate=accept
        )
        (state, tuning), _ = adaptation.run(warmup_key, start, warmup)
        step = blackjax.nuts(density, **tuning).step
        return _blackjax_draws(step, state, jax.random.split(key, draws))

    return _on_every_core(case, chains, partial(_each_chain, chain), start)


def near_mode(density, starts):
    """From random starts, the peers can take minutes to reach the bulk, or never do."""

    def loss(x):
        return -density(x)

    solver, evaluate = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry):
        x, state = carry
        value, gradient = evaluate(x, state=state)
        change, state = solver.update(gradient, state, x, value=value, grad=gradient, value_fn=loss)
        return x + change, state

    def unfinished(carry):
        slope, count = (optax.tree.get(carry[1], name) for name in ("grad", "count"))
        return (count == 0) | ((count < 500) & (jnp.linalg.norm(slope) > 1e-2))

    mode, _ = jax.lax.while_loop(unfinished, step, (starts[0], solver.init(starts[0])))
    return mode + 1e-3 * starts


def _blackjax_chees(name, case, chains, warmup, metric, accept, start="random"):
    import blackjax

    def group(density, starts, draws, key):
        warmup_key, key = jax.random.split(key)
        adaptation = blackjax.chees_adaptation(
            density,
            chains,
            mass_matrix_estimation=metric,
            target_acceptance_rate=accept,
        )
        optimiser = optax.adam(0.1, b1=0.0, b2=0.95)
        (state, tuning), _ = adaptation.run(
            warmup_key, starts, 0.1, optimiser, warmup, max_sampling_steps=draws
        )
        # The chains count their iterations alike. One shared count keeps their loop unbatched.
        axes = type(state)(0, 0, 0, None)
        step = jax.vmap(blackjax.dhmc(density, **tuning).step, (0, axes), (axes, 0))
        state = state._replace(random_generator_arg=state.random_generator_arg[0])
        positions, steps = _blackjax_draws(step, state, jax.random.split(key, (draws, chains)))
        return jnp.swapaxes(positions, 0, 1), steps

    return _on_every_core(case, chains, group, start)


def _chain_counts(name, few):
    """For one group. Many chains share the overhead of a step, but each needs its warm-up."""
    if jax.default_backend() != "cpu":
        return [256, 64] if name in COSTLY else [4096, 16384 if name.startswith("joint") else 1024]
    return [64, 128, 16] if name.startswith("joint") else few


def _nuts_choices(name, case):
    least = 1 if workers() > 1 else 2
    return {
        "start": ["mode" if name == "volatility" else "random"],
        "warmup": [150] if name == "volatility" else [150, 400],
        "dense": [False] if name in ("cells", "volatility") else [True, False],
        "chains": _chain_counts(name, [least] if name in COSTLY else [least, 16]),
        "accept": [0.8, 0.7],
    }


def _chees_choices(name, case):
    if name == "volatility":  # Runs are slow, so few are tried.
        chains = _chain_counts(name, [4])[:1]
        return {"warmup": [200], "chains": chains, "metric": ["diagonal"], "accept": [0.8]}
    return {
        "start": ["mode", "random"] if name in _WITH_A_MODE else ["random"],
        "warmup": [200, 100, 500],
        "chains": _chain_counts(name, [4, 8] if name in COSTLY else [16, 32, 8]),
        "metric": ["diagonal", None],
        "accept": [0.8, 0.651],
    }


NUMPYRO = Entrant(_numpyro, _nuts_choices)
NUMPYRO_AS_TYPED = Entrant(_numpyro_as_typed)
BLACKJAX_NUTS = Entrant(_blackjax_nuts, _nuts_choices)
BLACKJAX_CHEES = Entrant(_blackjax_chees, _chees_choices)
