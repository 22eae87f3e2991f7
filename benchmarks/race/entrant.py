"""What every sampler in the race looks like."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

from superstat.mcmc.devices import available_cores


class Result(NamedTuple):
    sites: dict  # Arrays (chain, draw, ...).
    seconds: float  # With the warm-up.
    gradients: int  # After the warm-up.
    all_gradients: int | None = None
    tracing_seconds: float = 0.0  # Those of `seconds` that ours spends on tracing the model.


class Entrant(NamedTuple):
    """`build(name, case, **settings)` gives a function from a seed to a `Result`."""

    build: Callable
    choices: Callable = (
        lambda name, case: {}
    )  # The values to try for each setting, likeliest first.


def workers():
    """A thread for each core, or one that feeds an accelerator."""
    return available_cores() if jax.default_backend() == "cpu" else 1


def in_threads(function, arguments):
    """The results, on the host, of calls that run side by side, and the seconds that they took."""

    def call(argument):
        return jax.device_get(function(argument))

    with ThreadPoolExecutor(len(arguments)) as pool:
        started = time.perf_counter()
        results = list(pool.map(call, arguments))
        return results, time.perf_counter() - started
