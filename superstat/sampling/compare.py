"""`compare_samplers`: run several samplers for long enough that a difference would show."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from superstat.arguments import require_seed
from superstat.errors import InputError
from superstat.sampling.comparison import Comparison, needed_draws
from superstat.sampling.draws import Draws
from superstat.sampling.hmc import HMC
from superstat.sampling.memory import most_draws
from superstat.sampling.nuts import NUTS
from superstat.sampling.quantities import ExactLaw, check_exact
from superstat.sampling.run import Sampler
from superstat.sampling.sample import Devices, require_sampler, sample
from superstat.sampling.target import Target, trace_model

_MAX_RERUNS = 2
_MAX_GROWTH = 100


def compare_samplers(
    model: Callable[..., object],
    data: Mapping[str, object] | None = None,
    samplers: Sequence[Sampler] = (HMC(), NUTS()),
    exact: Mapping[str, ExactLaw] | None = None,
    seed: int = 0,
    effective_draws: int | None = None,
    device: Devices = None,
    progress: bool | None = None,
) -> Comparison:
    """Sample `model(**data)` with each sampler, and test them against each other and `exact`.

    Args:
        exact: Known laws of sites, by name: anything with a `cdf`. A vector site is checked by
            component and by speed.
        effective_draws: What each sampler must reach. The default is 20,000 where there is an
            exact law, and 2,000 otherwise.

    The other arguments are as in `sample`.
    """
    if not isinstance(samplers, Sequence) or isinstance(samplers, str):
        raise InputError(
            f"samplers must be a list such as [ss.HMC(), ss.NUTS()], not {samplers!r}."
        )
    for sampler in samplers:
        require_sampler(sampler)
    require_seed(seed)
    exact = {} if exact is None else exact
    with jax.enable_x64(True):
        target = trace_model(model, data, np.dtype(float))
    check_exact(exact, {name: site.shape for name, site in target.sites.items()})
    if len(samplers) < (1 if exact else 2):
        raise InputError("There is nothing to compare: give two samplers, or one and an exact law.")
    goal = needed_draws(exact, effective_draws)

    runs: dict[str, Draws] = {}
    seeds = np.random.default_rng(seed).integers(2**63, size=len(samplers))
    for sampler, own_seed in zip(samplers, seeds, strict=True):
        run = partial(
            sample,
            model,
            data,
            sampler,
            seed=own_seed,
            check=False,
            device=device,
            progress=progress,
        )
        name = sampler.name if sampler.name not in runs else f"{sampler.name}_{len(runs) + 1}"
        runs[name] = _reach(run, target, goal)
    return Comparison(runs, exact, goal)


def _reach(run: Callable[..., Draws], target: Target, goal: int) -> Draws:
    """A run with `goal` effective draws, unless that is out of reach."""
    draws = run()
    # Other runs are held meanwhile, and Metropolis holds its positions too.
    room = most_draws(target, draws.num_chains, held=2 * target.layout.size) // 2
    limit = min(_MAX_GROWTH * draws.num_draws, room)
    for _ in range(_MAX_RERUNS):
        shortfall = goal / draws.effective_draws
        # NaN, from stuck chains, stops here too.
        if (shortfall <= 1 and not draws.too_short) or not shortfall * draws.num_draws < limit:
            break
        length = math.ceil(draws.num_draws * max(1.3 * shortfall, 3 if draws.too_short else 0))
        longer = run(draws=min(length, limit))
        draws = replace(longer, compile_seconds=draws.compile_seconds + longer.compile_seconds)
    return draws
