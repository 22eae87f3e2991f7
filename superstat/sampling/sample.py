"""`sample`: from a NumPyro model to `Draws`."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import jax
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike
from numpyro import handlers, validation_enabled

from superstat.arguments import require_count, require_seed
from superstat.compiling import cpu
from superstat.errors import ConvergenceWarning, InputError
from superstat.mcmc.devices import Placement
from superstat.mcmc.driver import Driver
from superstat.progress import progress_bar
from superstat.sampling import memory
from superstat.sampling.draws import Draws, held_fixed
from superstat.sampling.hmc import HMC, SHORT_DRAWS
from superstat.sampling.model import position_of, runs_models
from superstat.sampling.power_tails import continued_target
from superstat.sampling.run import Job, Outcome, Sampler
from superstat.sampling.target import Target, trace_model

_MANY_CHAINS, _LONG_CHAIN = 256, 1000
_MOST_DEFAULT_DRAWS = 50_000

Devices: TypeAlias = str | jax.Device | Sequence[jax.Device] | None


def sample(
    model: Callable[..., object],
    data: Mapping[str, object] | None = None,
    sampler: Sampler = HMC(),  # noqa: B008 (frozen)
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    check: bool = True,
    device: Devices = None,
    dtype: DTypeLike = "float64",
    init: Mapping[str, ArrayLike] | None = None,
    progress: bool | None = None,
    keep: str | Iterable[str] | None = None,
    thin: int = 1,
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
        device: A JAX device, or a platform such as "cpu" or "gpu". The default is JAX's. Chains are
            sharded over a list of devices, or over "all".
        dtype: "float64" or "float32", whatever JAX's own setting is.
        init: Values of latent sites from which to search for a start. It is rarely needed.
        progress: Show a progress bar. The default shows one on long runs.
        keep: The sites to keep. The default is all that are latent or deterministic.
        thin: Iterations for each draw that is kept.

    Raises:
        InputError: For bad arguments, and, as `ModelError`, for a model that cannot be sampled.
    """
    started = time.perf_counter()
    require_sampler(sampler)
    require_seed(seed)
    for name, count, least in [("chains", chains, 1), ("warmup", warmup, 0), ("draws", draws, 1)]:
        if count is not None:
            require_count(name, count, least)
    require_count("thin", thin, most=(2**31 - 1) // (draws or _MOST_DEFAULT_DRAWS))
    dtype, devices = _choose_dtype(dtype), _choose_devices(device)

    with (
        jax.enable_x64(dtype == np.float64),
        jax.default_device(devices[0]),
        progress_bar(sampler.name, progress) as report,
    ):
        target = trace_model(model, data, dtype, keep)
        if target.layout.fixed:
            warnings.warn(held_fixed(target.layout.fixed), stacklevel=2)
        traced = time.perf_counter()
        chains = _choose_chains(sampler, target, devices, chains)
        superchains = _choose_superchains(sampler, chains, draws)
        least = SHORT_DRAWS if superchains else _LONG_CHAIN
        memory.require_room(target, chains, draws or least)
        max_draws = max(least, memory.most_draws(target, chains, memory.DEFAULT_BYTES))
        position = None if init is None else _initial_position(target, init)
        placement = Placement(devices, chains)
        driver = Driver(placement, target.constants, chains * target.cost, report)
        rng = np.random.default_rng(seed)
        job = Job(
            target, driver, rng, chains, warmup, draws, max_draws, position, thin, superchains
        )
        run = _run(sampler, job)

    result = Draws(
        sites=run.sites,
        stats=run.stats,
        sampler=sampler.name,
        settings=repr(sampler),
        seed=int(seed),
        warmup=run.warmup,
        gradients=run.gradients,
        compile_seconds=traced - started + driver.compile_seconds,
        run_seconds=time.perf_counter() - traced - driver.compile_seconds,
        inverse_mass=run.inverse_mass,
        sampler_problems=run.problems,
        thin=int(thin),
        superchains=superchains,
        fixed=target.layout.fixed,
    )
    if check and result.problems:
        listed = "".join(f"\n- {problem}" for problem in result.problems)
        warnings.warn(f"These draws cannot be trusted:{listed}", ConvergenceWarning, stacklevel=2)
    return result


def _run(sampler: Sampler, job: Job) -> Outcome:
    """A second run follows if the first went far along a power law, towards the end of floats."""
    first = sampler.run(job)
    # A user's proposal moves the values themselves, so it cannot go where they are rounded.
    if getattr(sampler, "proposal", None) is not None:
        return first
    target = continued_target(job, first.reach)
    if target is None:
        return first
    spent = first.gradients
    del first
    job.driver.start_afresh(target.constants)
    second = sampler.run(replace(job, target=target, final_checks=[]))
    return replace(second, gradients=spent + second.gradients)


def require_sampler(sampler: object) -> None:
    if isinstance(sampler, type) or not isinstance(sampler, Sampler):
        raise InputError(f"A sampler is an object such as ss.HMC() or ss.NUTS(), not {sampler!r}.")


def _choose_dtype(dtype: DTypeLike) -> np.dtype:
    for allowed in (np.dtype("float64"), np.dtype("float32")):
        if dtype in (allowed.name, allowed.type) or dtype is allowed:
            return allowed
    raise InputError(f'dtype must be "float64" or "float32", not {dtype!r}.')


def _choose_devices(device: Devices) -> tuple[jax.Device, ...]:
    if isinstance(device, list | tuple):
        valid = all(isinstance(one, jax.Device) for one in device) and len(set(device)) == len(
            device
        )
        if not valid or len({one.platform for one in device}) != 1:
            raise InputError(
                f"A list of devices must hold different ones of one platform, as jax.devices() "
                f"does, not {device!r}."
            )
        return tuple(device)
    if isinstance(device, str) and device == "all":
        return tuple(jax.local_devices())
    if device is None:
        device = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    if isinstance(device, jax.Device):
        return (device,)
    if device == "cpu":
        return (cpu(),)
    try:
        return (jax.local_devices(backend=str(device))[0],)
    except RuntimeError:
        raise InputError(
            f"JAX has no device {device!r}; it has {jax.local_devices()}. "
            "A GPU needs a build of JAX for it, such as jax[cuda13]."
        ) from None


def _choose_chains(sampler: Sampler, target: Target, devices: tuple, chains: int | None) -> int:
    if chains is None:
        chains = sampler.default_chains(target, Placement(devices).is_cpu)
        return -(-chains // len(devices)) * len(devices)
    if chains % len(devices):
        raise InputError(
            f"{chains} chains cannot be shared equally among {len(devices)} devices. "
            f"Ask for a multiple of {len(devices)}."
        )
    return int(chains)


def _choose_superchains(sampler: Sampler, chains: int, draws: int | None) -> int | None:
    """Ordinary R-hat needs long chains however many there are. Nested R-hat does not."""
    if not isinstance(sampler, HMC) or chains < _MANY_CHAINS or (draws or 0) >= _LONG_CHAIN:
        return None
    equal = [count for count in range(8, 33) if chains % count == 0]
    return min(equal, key=lambda count: abs(count - 16), default=None)


@runs_models
def _initial_position(target: Target, init: Mapping[str, ArrayLike]) -> np.ndarray:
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
