"""`ss.sample` with its default tuning, and the bare loop of gradients that bounds its speed."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import superstat as ss
from superstat.sampling.target import trace_model

from .cases import Form, Unavailable
from .entrant import Entrant, Result, in_threads, workers
from .jax_peers import COMPILER_OPTIONS, flattened


def _chains(model, data):
    target = trace_model(model, data, np.dtype(float))
    return ss.HMC().default_chains(target, on_cpu=jax.default_backend() == "cpu")


def _sampler(case, form, keep):
    """The clock covers the whole call, with the tracing of the model that every call does."""
    draws = case.draws_for(_chains(form.model, form.prepare(case.data)))

    def run(seed):
        started = time.perf_counter()
        data = form.prepare(case.data)
        found = ss.sample(
            form.model, data, draws=draws, seed=seed, check=False, progress=False, keep=keep
        )
        sites = form.complete(dict(found), case.data, seed)
        seconds = time.perf_counter() - started
        steps = int(found.stats["num_steps"].sum())
        return Result(sites, seconds, steps, found.gradients, found.compile_seconds)

    return run


def _own_form(name, case):
    if case.form is None:
        raise Unavailable("the library has no form of its own for this model")
    return _sampler(case, case.form, None)


def bare_gradients_per_second(case, turn):
    """Of the model as JAX compiles it, for as many chains as ours has, on all cores."""
    size, density, _ = flattened(case)
    start = np.full((size, _chains(case.model, case.data) // workers()), 0.1)
    gradient = jax.grad(lambda positions: jnp.sum(jax.vmap(density, 1)(positions)))

    def loop(steps):
        return jax.lax.fori_loop(0, steps, lambda _, x: x + 1e-14 * gradient(x), start)

    program, steps = jax.jit(loop).lower(1).compile(COMPILER_OPTIONS), 16
    with turn():
        while in_threads(program, [steps] * workers())[1] < 0.05:
            steps *= 2
        seconds = np.median([in_threads(program, [steps] * workers())[1] for _ in range(5)])
    return float(steps * start.shape[1] * workers() / seconds)


OURS = Entrant(lambda name, case: _sampler(case, Form(case.model), case.sites))
OWN_FORM = Entrant(_own_form)
