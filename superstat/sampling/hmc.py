"""`HMC`: the settings of our sampler, and how it chooses what they leave open."""

import math
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_between, require_count
from superstat.errors import InputError
from superstat.mcmc import hmc
from superstat.mcmc.devices import available_cores
from superstat.sampling import memory
from superstat.sampling.diagnostics import MAX_DIVERGENCES_PER_ESS, rough_autocorrelation_time
from superstat.sampling.ensemble import LEAST_GROUP, Ensemble, Mass
from superstat.sampling.run import Job, Outcome
from superstat.sampling.target import Target

_LEARNT_METRICS = ("auto", "diagonal", "dense")
_MAX_AUTO_DENSE = 100
_MAX_DENSE = 5000
_WARMUP_ROUNDS = 4
SHORT_DRAWS = 64  # For each of the many chains that nested R-hat judges.


@dataclass(frozen=True)
class HMC:
    """Hamiltonian Monte Carlo with many chains in lock step.

    What you give is fixed, and the rest is learnt in warm-up from all chains together. Textbook
    HMC is `HMC(step_size=0.1, num_steps=20, metric=1.0)`.

    Attributes:
        step_size: The leapfrog step.
        num_steps: Leapfrog steps for each proposal. Left out, a trajectory length is learnt by
            SNAPER, and jittered.
        metric: "diagonal" or "dense" to learn one of that form; "auto" takes dense up to 100
            dimensions. A number, vector or matrix is a fixed mass matrix M, over the unconstrained
            latent sites, flattened in the model's order.
        target_accept: The mean acceptance probability to aim for. Higher means smaller steps.
        max_steps: The most leapfrog steps that a learnt trajectory may take.
    """

    name: ClassVar[str] = "hmc"
    step_size: float | None = None
    num_steps: int | None = None
    metric: str | ArrayLike = "auto"
    target_accept: float = 0.8
    max_steps: int = 1024

    def __post_init__(self) -> None:
        if self.step_size is not None:
            require_between("step_size", self.step_size, 0, math.inf)
        if self.num_steps is not None:
            require_count("num_steps", self.num_steps)
        require_between("target_accept", self.target_accept, 0, 1)
        require_count("max_steps", self.max_steps)
        if not (isinstance(self.metric, str) and self.metric in _LEARNT_METRICS):
            object.__setattr__(self, "metric", _frozen_mass(self.metric))

    def settings(self, size: int) -> hmc.Settings:
        learn_metric = isinstance(self.metric, str)
        if self.metric == "dense" and size > _MAX_DENSE:
            raise InputError(
                f"A dense metric is limited to {_MAX_DENSE} dimensions, and this model has {size}. "
                'Use metric="diagonal".'
            )
        if isinstance(self.mass, tuple) and len(self.mass) != size:
            raise InputError(
                f"The metric has size {len(self.mass)}, but the model has {size} unconstrained "
                "coordinates."
            )
        return hmc.Settings(
            step_size=self.step_size,
            num_steps=self.num_steps,
            learn_metric=learn_metric,
            dense=self.metric == "dense" or (self.metric == "auto" and 1 < size <= _MAX_AUTO_DENSE),
            target_accept=self.target_accept,
            max_steps=self.max_steps,
        )

    @property
    def mass(self) -> Mass | None:
        """The fixed mass, or None where it is learnt."""
        return None if isinstance(self.metric, str) else cast(Mass, self.metric)

    def default_chains(self, target: Target, on_cpu: bool = True) -> int:
        """Many where overhead outweighs a gradient; else few, as each needs its own warm-up."""
        self.settings(target.layout.size)
        if on_cpu:
            chains = np.clip(
                400_000 / target.cost, np.clip(LEAST_GROUP * available_cores(), 8, 64), 128
            )
        else:
            # An accelerator takes as long over thousands of cheap gradients as over one.
            roomy = memory.most_draws(target, SHORT_DRAWS, memory.DEFAULT_BYTES, target.layout.size)
            chains = np.clip(min(4e8 / target.cost, roomy), 16, 4096)
        return 2 ** int(np.log2(chains))

    def run(self, job: Job) -> Outcome:
        length = max(100, 1200 // job.chains) if job.warmup is None else job.warmup
        ensemble = Ensemble(job, self.settings(job.target.layout.size), self.mass, length)

        # Left to choose, warm-up goes on in rounds: longer ones while the chains mix badly, and
        # more cautious ones while they diverge. Draws that diverged count as warm-up too.
        warmup = 0
        for rounds_left in reversed(range(_WARMUP_ROUNDS if job.warmup is None else 1)):
            positions, diverging = ensemble.warm_up(length)
            warmup += length
            lag = rough_autocorrelation_time(positions)
            mixed, stable = lag < len(positions) / 6, self._is_stable(diverging, lag)
            if (mixed and stable) or not rounds_left:
                draws = job.draws or min(job.max_draws, _default_draws(job, lag / job.thin))
                collector = ensemble.draw(draws)
                stable = self._is_stable(collector.diverging, lag / job.thin)
                if stable or not rounds_left:
                    break
                warmup += draws * job.thin
                del collector
            length *= 1 if mixed else 2
            ensemble.repeat_warmup(length, caution=1.0 if stable else 3.0)
        return collector.outcome(warmup, ensemble.gradients, ensemble.inverse_mass())

    def _is_stable(self, diverging: np.ndarray, lag: float) -> bool:
        """Whether divergences are well below what the diagnostics allow, or cannot be helped."""
        allowed = MAX_DIVERGENCES_PER_ESS / 4 * diverging.size / max(lag, 2)
        return self.step_size is not None or bool(diverging.sum() <= allowed)


def _default_draws(job: Job, lag: float) -> int:
    """Enough for R-hat in each chain, and for ESS in all, given their autocorrelation time."""
    # Chains that hardly mix would fail R-hat at any length worth waiting for.
    halves = round(np.clip(lag / 2, 2, 10)) if lag < 200 else 2
    if job.superchains:
        return max(SHORT_DRAWS, 2**15 // job.chains) * halves // 2
    return max(500 if job.chains > 64 else 1000, 4000 // job.chains) * halves // 2


def _frozen_mass(metric: object) -> Mass:
    """A checked mass as a float or nested tuples, which can be hashed and cannot change."""
    advice = (
        'metric must be "auto", "diagonal", "dense", or a mass: a positive number, a vector of '
        f"them, or a symmetric positive-definite matrix. Got {metric!r}."
    )
    try:
        mass = np.asarray(metric, float)
        symmetric = mass.ndim < 2 or (mass.ndim == 2 and np.allclose(mass, mass.T, atol=0))
        spectrum = np.linalg.eigvalsh(mass) if mass.ndim == 2 else mass
    except (TypeError, ValueError):
        raise InputError(advice) from None
    if not (symmetric and np.all((spectrum > 0) & np.isfinite(spectrum))):
        raise InputError(advice)
    if mass.ndim == 2:
        return tuple(map(tuple, mass.tolist()))
    return tuple(mass.tolist()) if mass.ndim else float(mass)
