"""Draws from a model's prior, as places for scouts to set out from.

A start need not be exact. JAX's own random bits and gamma sampler would take as long to compile as
all of HMC, so rough ones stand in for them.
"""

import math
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.extend.random import define_prng_impl
from numpyro import validation_enabled

from superstat.mcmc.driver import Compiled
from superstat.mcmc.xla.rewriting import computed_by, rewritten
from superstat.program import Program
from superstat.sampling.faults import prior_position
from superstat.sampling.model import Model, runs_models
from superstat.sampling.run import Job
from superstat.sampling.target import trace_with_data


def _scrambled(words: Array) -> Array:
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # Those of MurmurHash3.
        words = (words ^ (words >> 15)) * np.uint32(multiplier)
    return words ^ (words >> 16)


def _words(key: Array, shape: tuple[int, ...]) -> Array:
    counts = jnp.arange(1, 1 + math.prod(shape), dtype=np.uint32).reshape(shape)
    return _scrambled(key[0] + np.uint32(0x9E3779B9) * counts)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    return _words(key, shape).astype(f"uint{width}") << max(width - 32, 0)


_QUICK_KEYS = define_prng_impl(
    key_shape=(1,),
    seed=lambda seed: seed.astype(np.uint32)[None],
    split=lambda key, shape: _words(~key, (*shape, 1)),
    fold_in=lambda key, number: _scrambled(key + _scrambled(jnp.uint32(number) + 1)),
    random_bits=_bits,
)


def _rough_gamma(keys: Array, shape: Array, log_space: bool) -> Array:
    """Wilson and Hilferty's cube for the shape plus 1, brought down by a uniform's power."""
    uniforms = jax.random.uniform(keys.ravel()[0], (2, *shape.shape), shape.dtype, 1e-6, 1 - 1e-6)
    normal, spread = jax.scipy.special.logit(uniforms[0]) / 1.7, 1 / (9 * (shape + 1))
    root = jnp.maximum(1 - spread + normal * jnp.sqrt(spread), 0.1)
    log_value = jnp.log((shape + 1) * root**3) + jnp.log(uniforms[1]) / shape
    return log_value if log_space else jnp.exp(log_value)


def _roughen_gammas(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    return [
        computed_by(one, partial(_rough_gamma, **one.params))
        if one.primitive.name == "random_gamma"
        else one
        for one in jaxpr.eqns
    ]


def _draw(program: Program, constants: list[Array], words: Array) -> Array:
    traced = jax.make_jaxpr(program)(*constants, words[0])
    draw = core.jaxpr_as_fun(rewritten(traced, _roughen_gammas))
    return jax.lax.map(lambda one: draw(*constants, one)[0], words).T


class PriorDraws:
    """Making one begins to compile its program."""

    @runs_models
    def __init__(self, job: Job, count: int) -> None:
        target = job.target
        self._words = job.rng.integers(2**32, size=(count, 1), dtype=np.uint32)
        self._size = target.layout.size
        self._program: Compiled | None = None

        def position(model: Model, words: Array) -> Array:
            key = jax.random.wrap_key_data(words, impl=_QUICK_KEYS)
            return prior_position(model, key, target.layout)

        # A law needs only a density to be sampled here, so its own `sample` may fail in any way.
        with suppress(Exception), validation_enabled(False):
            traced, constants = trace_with_data(position, target.model, self._words[0])
            self._constants = job.driver.placement.put(constants)
            program = Program(traced, [True], rules=False)
            self._program = job.driver.compile(_draw, program, self._constants, self._words)

    def positions(self) -> np.ndarray:
        """(dimension, draw), with no draws if the prior gives none."""
        if self._program is None:
            return np.empty((self._size, 0))
        return np.asarray(self._program(self._constants, self._words), float)
