"""`Draws`: the result of a run."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from superstat.arguments import require_between
from superstat.result import ResultMapping
from superstat.sampling import diagnostics
from superstat.text import format_table

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_PRINTED_ROWS = 14
_PRINTED_COLUMNS = ["median", "lower", "upper", "mcse_median", "ess_bulk", "ess_tail", "r_hat"]
ARVIZ_STAT_NAMES = {"accept_prob": "acceptance_rate", "log_density": "lp", "num_steps": "n_steps"}


def held_fixed(names: Iterable[str]) -> str:
    return (
        f"Held fixed, not sampled: {', '.join(map(repr, names))}. A numpyro.param keeps the value "
        "that it was given. To infer it, use numpyro.sample with a prior."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Draws(ResultMapping[str, np.ndarray]):
    """A mapping from latent and deterministic sites to arrays of shape (chain, draw, ...).

    Attributes:
        stats: What the sampler did at each (chain, draw): `accept_prob`, `diverging`, `energy`,
            `log_density`, `moved`, `num_steps` and `step_size`. Metropolis has no `energy`, and a
            fit adds the `log_likelihood` of all the values, from before any widening.
        gradients: Gradients of single chains, the start and the warm-up included. For Metropolis,
            evaluations of the density.
        run_seconds: The time that the call took, less tracing, compiling and diagnostics.
        inverse_mass: The learnt or given M⁻¹, in unconstrained coordinates; a vector if diagonal.
            For a random walk, the covariance of its steps at a `step_size` of 1.
        sampler_problems: Those of `problems` that the sampler saw, and that the draws do not show.
        unjudged: Sites that follow from others and may be infinite. `problems` ignores them.
        thin: Iterations for each draw. `diverging` and `num_steps` cover them all.
        superchains: Where many short chains are judged by nested R-hat, the number of runs of
            consecutive chains that each shared a start.
        fixed: The sites of `numpyro.param`, which were held at their values.
    """

    sites: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    sampler: str
    settings: str
    seed: int
    warmup: int
    gradients: int
    compile_seconds: float
    run_seconds: float
    inverse_mass: np.ndarray
    sampler_problems: tuple[str, ...] = ()
    unjudged: tuple[str, ...] = ()
    thin: int = 1
    superchains: int | None = None
    fixed: tuple[str, ...] = ()

    title = "Posterior draws"
    plots: ClassVar = {"posterior": "posterior", "traces": "traces"}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.sites:
            raise KeyError(f"There is no site {name!r}. The sites are {list(self.sites)}.")
        return self.sites[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.sites)

    def __len__(self) -> int:
        return len(self.sites)

    @property
    def num_chains(self) -> int:
        return self.stats["moved"].shape[0]

    @property
    def num_draws(self) -> int:
        """For each chain."""
        return self.stats["moved"].shape[1]

    @property
    def divergences(self) -> int:
        return int(self.stats["diverging"].sum())

    @property
    def acceptance_rate(self) -> float:
        """The mean probability with which a proposal was accepted, after the warm-up."""
        return float(np.mean(self.stats.get("accept_prob", np.nan), dtype=float))

    @property
    def _judged(self) -> dict[str, np.ndarray]:
        return {name: site for name, site in self.sites.items() if name not in self.unjudged}

    @cached_property
    def _health(self) -> diagnostics.Health:
        return diagnostics.examine(self._judged, self.stats, self.superchains)

    @cached_property
    def _cautious_health(self) -> diagnostics.Health:
        measure = diagnostics.cautious_mixing
        return diagnostics.examine(self._judged, self.stats, self.superchains, measure)

    def clearly_has(self, effective_draws: float) -> bool:
        """Whether a quick and cautious check finds no problem, and so many effective draws."""
        health = self._cautious_health
        return not health.problems and health.effective_draws >= effective_draws

    def with_facts(self, **facts: object) -> "Draws":
        """The same draws and diagnostics, with other facts of the run."""
        other = copy.copy(self)
        vars(other).update(facts)
        return other

    @property
    def problems(self) -> list[str]:
        """Why the run cannot be trusted, and what to try. Empty for a good run."""
        return [*self.sampler_problems, *(() if self.clearly_has(0) else self._health.problems)]

    @property
    def too_short(self) -> bool:
        """Whether R-hat or ESS falls short, which a longer run may mend."""
        health = self._health
        return health.r_hat > diagnostics.MAX_R_HAT or health.effective_draws < diagnostics.MIN_ESS

    @property
    def effective_draws(self) -> float:
        """The least bulk or tail ESS of any component. NaN for stuck or identical chains."""
        return self._health.effective_draws

    def summary(
        self, sites: str | Iterable[str] | None = None, interval: float = 0.95
    ) -> "pd.DataFrame":
        """A row for each component: quantiles, moments, their Monte Carlo errors, ESS and R-hat.

        `lower` and `upper` bound the central `interval`. Stuck or identical chains get no ESS, no
        R-hat and no errors.
        """
        require_between("interval", interval, 0, 1)
        names = self.sites if sites is None else [sites] if isinstance(sites, str) else sites
        return self._summarise(dict.fromkeys(names), interval)

    def _summarise(self, limits: Mapping[str, int | None], interval: float) -> "pd.DataFrame":
        import pandas as pd

        parts, index = [], []
        for name, limit in limits.items():
            index += diagnostics.labels(name, self[name].shape[2:])[:limit]
            if self[name].size:
                blocks = diagnostics.blocks(diagnostics.components(self[name])[:limit])
                parts += [
                    pd.DataFrame(diagnostics.describe(block, interval, self.superchains))
                    for block in blocks
                ]
        table = pd.concat(parts).set_axis(index) if parts else pd.DataFrame()
        if diagnostics.broken_chains(self.sites, self.stats):
            table[[name for name in table if name.startswith(("mcse", "ess", "r_hat"))]] = np.nan
        return table

    def to_arviz(self) -> "xr.DataTree":
        """The groups `posterior` and `sample_stats`, as ArviZ reads them.

        A site whose name xarray cannot hold is renamed, and keeps its own in the attribute `site`.
        """
        import xarray as xr

        axes = ("chain", "draw")
        taken, posterior = set(axes), {}
        for name, site in self.sites.items():
            label = name.replace("/", ".")
            while taken & {label, *(dims := [f"{label}_dim_{i}" for i in range(site.ndim - 2)])}:
                label += "_"
            taken |= {label, *dims}
            posterior[label] = ((*axes, *dims), site, {"site": name})
        stats = {ARVIZ_STAT_NAMES.get(k, k): (axes, value) for k, value in self.stats.items()}
        coords = {"chain": np.arange(self.num_chains), "draw": np.arange(self.num_draws)}
        attrs = {"inference_library": "superstat"}
        return xr.DataTree.from_dict(
            {
                "posterior": xr.Dataset(posterior, coords, attrs),
                "sample_stats": xr.Dataset(stats, coords, attrs),
            }
        )

    def tables(self) -> "dict[str, pd.DataFrame]":
        return {"summary": self.summary().rename_axis("site")}

    def to_dict(self) -> dict[str, Any]:
        """The facts of the run and its summary, as plain values."""
        run = ("sampler", "settings", "seed", "warmup", "thin", "gradients", "superchains")
        checks = ("converged", "problems", "divergences", "acceptance_rate", "effective_draws")
        return self._values(*run, "compile_seconds", "run_seconds", *checks) | {
            "chains": self.num_chains,
            "draws": self.num_draws,
            "summary": self.summary().to_dict("index"),
        }

    def __repr__(self) -> str:
        sizes = {name: site[0, 0].size for name, site in self.sites.items()}
        each = None if sum(sizes.values()) <= _PRINTED_ROWS else max(1, _PRINTED_ROWS // len(self))
        table = self._summarise(dict.fromkeys(list(self)[:_PRINTED_ROWS], each), 0.95)
        hidden = sum(sizes.values()) - len(table)
        thinned = f" (1 in {self.thin})" if self.thin > 1 else ""
        lines = [
            "Converged." if self.converged else "NOT CONVERGED: do not trust these draws.",
            *(f"- {problem}" for problem in self.problems),
            f"{self.sampler}: {self.num_chains} chains × {self.num_draws} draws{thinned} after "
            f"{self.warmup} of warm-up, acceptance rate {self.acceptance_rate:.3f}, "
            f"{self.divergences} divergences, "
            f"{self.run_seconds:.2f} s (and {self.compile_seconds:.1f} s to compile)",
            "",
            format_table(table.reindex(columns=_PRINTED_COLUMNS)),
        ]
        if self.fixed:
            lines.append(held_fixed(self.fixed))
        if self.superchains:
            lines.append(f"r_hat is nested R-hat, over {self.superchains} superchains.")
        if hidden:
            lines.append(f"... and {hidden} more rows in summary()")
        return "\n".join(lines)
