"""`Metropolis`: the settings of Metropolis–Hastings, and how it chooses what they leave open."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import jax
import numpy as np
from numpyro.distributions import Distribution

from superstat.arguments import require_between, require_count
from superstat.errors import InputError
from superstat.mcmc import metropolis
from superstat.sampling import edges, memory, reach, walk
from superstat.sampling.collecting import collect
from superstat.sampling.proposal import FORMS, UserProposal, trace_proposal
from superstat.sampling.run import Job, Outcome, Run
from superstat.sampling.target import Target

_MAX_DEFAULT_THIN = 100
_UNTUNED_WARMUP = 500
_PILOT_DRAWS = 1000
_BATCH = 1000
# R-hat is about 1 + τ/draws, and must stay below 1.01 in every coordinate.
_DRAWS_PER_MEMORY = 300
_MAX_DEFAULT_DRAWS = 50_000


@dataclass(frozen=True, repr=False)
class Metropolis:
    """Metropolis–Hastings with many chains: a self-tuning random walk, or your own proposal.

    Attributes:
        proposal: In the model's own coordinates: a NumPyro distribution, or a function from the
            present value to one. For several latent sites: a dict of these by site, or a function
            from a dict of all their values to a dict of distributions. The Hastings correction is
            made for you. The default is a normal random walk in unconstrained coordinates.
        step_size: The standard deviation of that walk in each coordinate. Left out, a covariance
            is learnt in warm-up from all chains together.
        target_accept: The acceptance rate that learning aims for. The default falls from 0.44 in
            one dimension to 0.234 in many.
        thin: Proposals for each draw. The default is 1 with a `proposal`, and else half the number
            of dimensions, from 1 to 100.
    """

    name: ClassVar[str] = "metropolis"
    proposal: UserProposal | None = None
    step_size: float | None = None
    target_accept: float | None = None
    thin: int | None = None

    def __post_init__(self) -> None:
        if self.step_size is not None:
            require_between("step_size", self.step_size, 0, math.inf)
        if self.target_accept is not None:
            require_between("target_accept", self.target_accept, 0, 1)
        if self.thin is not None:
            require_count("thin", self.thin, most=10**6)
        given = [f.name for f in fields(self)[:3] if getattr(self, f.name) is not None]
        if len(given) > 1:
            raise InputError(
                f"Give only one of {' and '.join(given)}: each decides by itself how chains move."
            )
        if isinstance(self.proposal, Mapping):
            object.__setattr__(self, "proposal", dict(self.proposal))
            parts = list(self.proposal.values())
        else:
            parts = [] if self.proposal is None else [self.proposal]
        for part in parts:
            # SciPy's unfrozen laws can be called too.
            if not callable(part) or isinstance(part, type) or hasattr(part, "rvs"):
                raise InputError(f"{FORMS}, such as dist.Uniform(0, 1). Got {part!r}.")

    def __repr__(self) -> str:
        settings = (f"{f.name}={_text(getattr(self, f.name))}" for f in fields(self))
        return f"Metropolis({', '.join(settings)})"

    def default_chains(self, target: Target, on_cpu: bool = True) -> int:
        """Fewer than HMC takes, since each must be long to pass R-hat."""
        return int(np.clip(2 ** np.floor(np.log2(200_000 / target.cost)), 8, 32))

    def run(self, job: Job) -> Outcome:
        # It holds every position until the end, and two copies of them while it joins its batches.
        held = 2 * job.target.layout.size
        memory.require_room(job.target, job.chains, max(job.draws or _BATCH, job.warmup or 0), held)
        most = memory.most_draws(job.target, job.chains, memory.DEFAULT_BYTES, held)
        job = replace(job, max_draws=max(_BATCH, most))
        if self.proposal is None:
            return collect(job, self._walk(job))
        run = self._propose(job)
        if run.stats.accept_prob.mean() > 1 - edges.MOST_SHARE:
            # The proposal is the target, so it rounds the right weight onto each bound.
            layout = replace(job.target.layout, edges=edges.unlimited(job.target.layout))
            job = replace(job, target=replace(job.target, layout=layout))
        return collect(job, run)

    def _walk(self, job: Job) -> Run:
        thin = (self.thin or _default_thin(job)) * job.thin
        chains = walk.MetropolisChains(job.target.density)
        segment, explorer = walk.begin(job, thin, self.step_size, self.target_accept)
        segment = (
            _burn(job, chains, segment) if self.step_size else walk.tune(job, segment, explorer)
        )
        factor = segment.state.walk.factor
        with np.errstate(over="ignore", invalid="ignore"):  # An improper target has no scale.
            covariance = factor**2 if factor.ndim == 1 else factor @ factor.T
        return _draw(job, chains, segment, covariance)

    def _propose(self, job: Job) -> Run:
        """A random walk goes first, as a pilot: it gives the starts, and checks the proposal."""
        proposer = trace_proposal(self.proposal, job.target)
        scout = replace(job, chains=self.default_chains(job.target), warmup=None)
        pilot = walk.tune(scout, *walk.begin(scout, _default_thin(job), None, None))
        pilot = walk.extend(
            scout, "pilot", walk.MetropolisChains(job.target.density), pilot, _PILOT_DRAWS
        )
        heights = pilot.stats.log_density
        reach.require_cover(job, proposer, pilot.positions, heights, pilot.state.walk.factor)

        # The pilot's last draws, and if the run has more chains, earlier ones that lie far apart.
        lap, chain = np.divmod(np.arange(job.chains), scout.chains)
        draw = -1 - lap * _PILOT_DRAWS // (lap[-1] + 1)
        start = pilot.positions[draw, :, chain].T, heights[draw, chain]
        state = metropolis.begin(walk.keys(job), *start, (self.thin or 1) * job.thin, None)
        chains = walk.MetropolisChains(job.target.density, proposer.program)
        with job.driver.also_given(proposer.constants):
            segment = _burn(job, chains, walk.Segment(state, evaluations=pilot.evaluations))
            run = _draw(job, chains, segment, np.full(job.target.layout.size, np.nan))
        if pilot.memory == math.inf:  # Then its shares of time mean nothing.
            return run
        return replace(run, problems=reach.missed_regions(job, pilot.positions, run.positions))


def _default_thin(job: Job) -> int:
    return int(np.clip(job.target.layout.size // 2, 1, _MAX_DEFAULT_THIN))


def _burn(job: Job, chains: walk.MetropolisChains, segment: walk.Segment) -> walk.Segment:
    """A warm-up that learns nothing."""
    length = _UNTUNED_WARMUP if job.warmup is None else job.warmup
    return walk.extend(job, "warm-up", chains, segment, length) if length else segment


def _draw(
    job: Job, chains: walk.MetropolisChains, warm: walk.Segment, covariance: np.ndarray
) -> Run:
    """The draws that were asked for; or else batches, until one shows how many are enough."""
    total, lag = job.draws or _BATCH, math.inf
    parts = [walk.extend(job, "sampling", chains, warm, total)]
    most = min(walk.affordable_draws(job, int(warm.state.stats.num_steps)), _MAX_DEFAULT_DRAWS)
    while job.draws is None and lag == math.inf:
        lag = parts[-1].memory
        enough = lag * max(_DRAWS_PER_MEMORY, 2000 / job.chains) + _BATCH
        more = int(min(8 * total if lag == math.inf else enough, most)) // _BATCH * _BATCH - total
        if more <= 0:
            break
        parts.append(walk.extend(job, "sampling", chains, parts[-1], more))
        total += more
    records = [(part.positions, part.stats) for part in parts]
    positions, stats = jax.tree.map(lambda *arrays: np.concatenate(arrays), *records)
    return Run(positions, stats, warm.iterations, parts[-1].evaluations, covariance)


def _text(setting: object) -> str:
    """Without the addresses that the usual form of a distribution or a function has."""
    if isinstance(setting, dict):
        return "{" + ", ".join(f"{k!r}: {_text(v)}" for k, v in setting.items()) + "}"
    if isinstance(setting, Distribution):
        values: dict[str, Any] = {k: getattr(setting, k, None) for k in setting.arg_constraints}
        shown = (f"{k}={v}" for k, v in values.items() if np.ndim(v) == 0)
        return f"{type(setting).__name__}({', '.join(shown)})"
    if callable(setting):
        return getattr(setting, "__name__", type(setting).__name__)
    return repr(setting)
