"""`sample`: from a NumPyro model to `Draws`."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from numpyro import handlers, validation_enabled

from superstat.errors import ConvergenceWarning, InputError
from superstat.mcmc.driver import Driver
from superstat.program import Program
from superstat.sampling.arguments import require_count
from superstat.sampling.draws import Draws
from superstat.sampling.hmc import HMC
from superstat.sampling.model import position_of
from superstat.sampling.progress import progress_bar
from superstat.sampling.run import Job, Sampler, stats_by_chain
from superstat.sampling.target import Target, trace_model

MAX_NUMBERS = 2**30
_MAX_DEFAULT_NUMBERS = 2**27
_STATS = 6


def sample(
    model: Callable,
    data: Mapping[str, Any] | None = None,
    sampler: Sampler = HMC(),  # noqa: B008 (frozen)
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    check: bool = True,
    device: Any = None,
    dtype: Any = "float64",
    init: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Draws:
    """Sample the latent sites of the NumPyro model `model(**data)`.

    Args:
        model: Any NumPyro model whose latent sites are continuous.
        data: The model's keyword arguments. New arrays or floats of the same shape compile nothing.
        sampler: Our `HMC(...)` or `Metropolis(...)`, or NumPyro's `NUTS(...)`.
        chains: How many chains. Here and below, None means "choose for this model".
        warmup: Iterations spent on tuning and thrown away.
        draws: Draws kept from each chain.
        seed: The same seed gives the same draws on the same machine.
        check: Diagnose the run, and give a `ConvergenceWarning` if it cannot be trusted.
        device: A JAX device, or a platform such as "cpu" or "gpu". The default is JAX's.
        dtype: "float64" or "float32", whatever JAX's own setting is.
        init: Values of latent sites from which to search for a start. It is rarely needed.
        progress: Show a progress bar. The default shows one on long runs.

    Raises:
        InputError: For bad arguments, and, as `ModelError`, for a model that cannot be sampled.
    """
    started = time.perf_counter()
    require_sampler(sampler)
    require_count("seed", seed, least=0, most=2**63 - 1)
    for name, count, least in [("chains", chains, 1), ("warmup", warmup, 0), ("draws", draws, 1)]:
        if count is not None:
            require_count(name, count, least)
    dtype, device = _choose_dtype(dtype), _choose_device(device)

    with (
        jax.enable_x64(dtype == np.float64),
        jax.default_device(device),
        progress_bar(sampler.name, progress) as report,
    ):
        target = trace_model(model, data, dtype)
        chains = int(chains or sampler.default_chains(target))
        _check_size(target, chains, max(draws or 1000, warmup or 0))
        max_draws = max(1000, most_draws(target, chains, _MAX_DEFAULT_NUMBERS))
        position = None if init is None else _initial_position(target, init)
        driver = Driver(device, target.constants, chains * target.cost, report)
        rng = np.random.default_rng(seed)
        job = Job(target, driver, rng, chains, warmup, draws, max_draws, position)
        run = sampler.run(job)
        values = _constrain(job, run.positions)

    result = Draws(
        sites=values,
        stats=stats_by_chain(run),
        sampler=sampler.name,
        settings=repr(sampler),
        seed=int(seed),
        warmup=run.warmup,
        gradients=run.gradients,
        compile_seconds=driver.compile_seconds,
        run_seconds=time.perf_counter() - started - driver.compile_seconds,
        inverse_mass=run.inverse_mass,
        sampler_problems=run.problems,
    )
    if check and result.problems:
        listed = "".join(f"\n- {problem}" for problem in result.problems)
        warnings.warn(f"These draws cannot be trusted:{listed}", ConvergenceWarning, stacklevel=2)
    return result


def require_sampler(sampler: Any) -> None:
    if isinstance(sampler, type) or not isinstance(sampler, Sampler):
        raise InputError(f"A sampler is an object such as ss.HMC() or ss.NUTS(), not {sampler!r}.")


def _choose_dtype(dtype: Any) -> np.dtype:
    for allowed in (np.dtype("float64"), np.dtype("float32")):
        if dtype in (allowed.name, allowed.type) or dtype is allowed:
            return allowed
    raise InputError(f'dtype must be "float64" or "float32", not {dtype!r}.')


def _choose_device(device: Any) -> Any:
    if device is None:
        device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    if isinstance(device, jax.Device):
        return device
    try:
        return jax.local_devices(backend=str(device))[0]
    except RuntimeError:
        raise InputError(
            f"JAX has no device {device!r}; it has {jax.local_devices()}. "
            "A GPU needs a build of JAX for it, such as jax[cuda13]."
        ) from None


def most_draws(target: Target, chains: int, numbers: int = MAX_NUMBERS) -> int:
    """How many draws a chain fit into so many numbers."""
    outputs = sum(math.prod(site.shape) for site in target.sites.values())
    return numbers // (chains * (target.layout.size + outputs + _STATS))


def _check_size(target: Target, chains: int, iterations: int) -> None:
    if iterations > most_draws(target, chains):
        raise InputError(
            f"{chains} chains of {iterations} iterations would pass the limit of 2³⁰ numbers "
            f"(8 GiB), which allows {most_draws(target, chains)} for this model. Ask for fewer "
            "chains or draws, or remove large deterministic sites."
        )


def _initial_position(target: Target, init: Mapping[str, Any]) -> np.ndarray:
    latent = [name for name, _ in target.layout.shapes]
    if not isinstance(init, Mapping) or not set(init) <= set(latent):
        raise InputError(f"init must be a dict of values for some of the sites {latent}: {init!r}.")
    values = {}
    for name, value in init.items():
        shape = target.sites[name].shape if name in target.sites else np.shape(value)
        try:
            values[name] = np.array(np.broadcast_to(value, shape), target.dtype)
        except (ValueError, TypeError):
            raise InputError(
                f"init[{name!r}] must be numbers of shape {shape}: {value!r}."
            ) from None
    model = handlers.substitute(target.model, data=values)
    try:
        # NumPyro's own check would blame whichever law comes after the bad value.
        with validation_enabled(False):
            position = np.asarray(position_of(model, target.layout, lambda site: None))
    except InputError as error:
        raise InputError(f"The model does not run at init={init}: {error}") from error
    for name, part in target.layout.split(position).items():
        if not np.isfinite(part).all():
            raise InputError(
                f"init[{name!r}] = {init.get(name)} is not inside that site's support."
            )
    return position


def _outputs(outputs: Program, constants: list[jax.Array], rows: jax.Array) -> list[jax.Array]:
    return jax.vmap(lambda position: outputs(*constants, position))(rows)


def _constrain(job: Job, positions: np.ndarray) -> dict[str, np.ndarray]:
    """Every site as (chain, draw, ...), in blocks of one size so that one program serves."""
    target = job.target
    draws, size, chains = positions.shape
    rows = positions.transpose(2, 0, 1).reshape(chains * draws, size)
    length = int(np.clip(2**21 // (target.outputs.cost + 16 * size), 1, 8192))
    block = np.zeros((length, size), target.dtype)
    program = job.driver.compile(_outputs, target.outputs, job.driver.constants, block)
    values = [np.empty((len(rows), *site.shape), site.dtype) for site in target.sites.values()]
    for first in range(0, len(rows), length):
        job.driver.report("collecting", first, len(rows))
        part = rows[first : first + length]
        block[: len(part)], block[len(part) :] = part, part[0]
        for whole, result in zip(values, program(job.driver.constants, block), strict=True):
            whole[first : first + length] = np.asarray(result)[: len(part)]
    return {
        name: whole.reshape(chains, draws, *whole.shape[1:])
        for name, whole in zip(target.sites, values, strict=True)
    }
