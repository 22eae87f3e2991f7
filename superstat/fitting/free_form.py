"""`fit_mixing`: f(β) itself, with no family assumed."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpy.typing import ArrayLike
from numpyro import distributions as dist

from superstat.arguments import require_between, require_seed
from superstat.compiling import float64_on_cpu
from superstat.data.compressed import CompressedData
from superstat.data.gauss import short_rule
from superstat.data.missing import MissingArgument
from superstat.data.options import DataOptions
from superstat.data.parts import Parts, parts_of
from superstat.data.prepare import prepare_values
from superstat.errors import InputError
from superstat.fitting.draws import evenly
from superstat.fitting.families import UNMIXED
from superstat.fitting.fitted import terms_at
from superstat.fitting.free_result import MixingFit
from superstat.fitting.likelihood import MAX_ERROR, Likelihood, table_of
from superstat.fitting.model import FamilyModel
from superstat.fitting.options import FitOptions
from superstat.fitting.quadrature import choose_quadrature
from superstat.fitting.ranking import tails_are_light
from superstat.laws.local import Gaussian, LocalLaw
from superstat.posterior.dependence import SandwichCorrection, Variation
from superstat.sampling.draws import Draws
from superstat.sampling.hmc import HMC
from superstat.sampling.sample import sample

_GRID, _FINEST_GRID = 64, 1024
_WAVES = 32
# The prior on log f adds broad and narrow waves: their heights, and their relative lengths.
_WAVE_KINDS = ((3.0, 1.0), (0.7, 0.4))
_CHAINS = 8
_ROWS = 64  # They are made up to a multiple of this, so that data sets share programs.
_REFINEMENTS = 4
_BEYOND = 2.5


class Kernels(NamedTuple):
    """The probability of each row of a likelihood at each β of the grid, up to a factor."""

    table: np.ndarray  # (row, β)
    counts: np.ndarray
    constant: float

    def log_likelihood(self, masses: np.ndarray) -> np.ndarray:
        return np.log(masses @ self.table.T + 1e-300) @ self.counts + self.constant


def _model(table: jax.Array, counts: jax.Array, grid: jax.Array, waves: jax.Array) -> None:
    """log f is a hill plus a Gaussian process. `grid` is log β in units of its smoothness."""
    shape = numpyro.sample("shape", dist.Normal().expand([2 + waves.shape[1]]))
    # The hill's sides are straight far out, where a parabola's would be cliffs.
    hill = shape[0] * grid - (6 + 3 * shape[1]) * jnp.hypot(1, grid / 2)
    masses = jax.nn.softmax(hill + waves @ shape[2:])
    numpyro.deterministic("mass", masses)
    numpyro.factor("values", counts @ jnp.log(table @ masses + 1e-300))


def fit_mixing(
    values: ArrayLike | Parts,
    local: str | LocalLaw,
    xmin: float | None = None,
    xmax: float | None = None,
    resolution: float | str = "auto",
    rounding: str = "auto",
    dependence: bool | str = "auto",
    cluster: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    smoothness: float = 1.0,
    seed: int = 0,
    *,
    missing: MissingArgument = None,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
    drop_stuck: bool = True,
) -> MixingFit:
    """Sample a smooth mixing density on a grid in log β. The other arguments are those of `fit`.

    Args:
        smoothness: A factor on the distance in log β over which the density may change its shape.
    """
    require_seed(seed)
    require_between("smoothness", smoothness, 0.49, 10)
    fit_options = FitOptions.of(local, ["chi2", "lognormal"])
    options = DataOptions(
        xmin, xmax, resolution, rounding, dependence, missing, floor, ceiling, drop_stuck
    )
    reading = fit_options.reading(options, cluster is not None)
    record, is_dependent, notes = prepare_values(parts_of(values, censored, cluster), reading)
    with float64_on_cpu():
        # A quick fit of two families settles the rounding rule, `loc` and the dependence.
        record, modes = fit_options.modes(fit_options.models(record), record, rounding, notes)
        mode = max(modes.values(), key=lambda one: one.log_likelihood)
        terms = terms_at(mode, record)
        scores = Variation.of(terms[1:], record, is_dependent)
        is_light = tails_are_light(mode, terms, record, is_dependent)
        inflation = SandwichCorrection.of(scores, mode.factor).inflation * scores.t_factor()
        model = replace(mode.likelihood.model, family=UNMIXED)
        if model.free_loc:
            loc = float(mode.likelihood.model.peaks(mode.position[None])[0])
            peak = model.peak._replace(place=loc)
            model = replace(model, local=Gaussian(loc), free_loc=False, peak=peak)
            notes.append(f"loc is held at {loc:.6g}, where a family fits best.")
        grid = _choose_grid(model, record)
        length = smoothness * min(np.ptp(grid) / 10, 1.5)
        data = {
            "grid": (grid - np.clip(0, grid[0], grid[-1])) / length,
            "waves": _waves(grid, length),
        }
        exact = _kernels(model, record, grid, None)
        for width in min(1.0, length) / 2.0 ** np.arange(_REFINEMENTS):
            kernels = _kernels(model, record, grid, width)
            filling = (0, -len(kernels.counts) % _ROWS)
            data["table"] = np.pad(kernels.table, [filling, (0, 0)], constant_values=1.0)
            data["counts"] = np.pad(kernels.counts, filling) / inflation
            draws = _sample(data, seed)
            masses = evenly(draws["mass"], 32)
            error = abs(kernels.log_likelihood(masses) - exact.log_likelihood(masses)).max()
            if error <= MAX_ERROR:
                break
    if record.xmin > record.support.low or record.xmax < record.support.high:
        notes.append(
            "A β whose values all fall beyond xmin or xmax cannot be seen. The density is that "
            "among the others, which the grid intervals."
        )
    if is_dependent:
        notes.append(
            f"The values are dependent, so they weigh as {record.count / inflation:,.0f} "
            "independent ones."
        )
    if error > MAX_ERROR:
        problem = f"The log likelihood could be computed only to {error:.2g}."
        draws = replace(draws, sampler_problems=(problem,))
    beta = np.exp(model.scales.log_beta + grid)
    power = 1 if record.support.is_discrete else -1
    result = MixingFit(beta, draws, record.count, record.count / inflation, notes, power, is_light)
    result.warn_if_unconverged()
    return result


def _sample(data: dict[str, np.ndarray], seed: int) -> Draws:
    """Where a β that the data hardly allow gains mass, the posterior has a steep wall."""
    for target_accept, count in [(0.9, None), (0.99, 2000)]:
        sampler = HMC(target_accept=target_accept)
        draws = sample(_model, data, sampler, _CHAINS, draws=count, seed=seed, check=False)
        if draws.converged:
            break
    return draws


def _logs(
    model: FamilyModel, record: CompressedData, grid: np.ndarray, width: float | None
) -> tuple:
    """A likelihood, and its rows' log probabilities (β, row). A `width` shortens it to panels."""
    groups = []
    for group in record.groups:
        if width:
            nodes, counts = short_rule(record.axis, group.nodes, group.counts, width)
            group = replace(group, nodes=nodes, weights=counts[None])
        groups.append(group)
    table = table_of(record, groups)
    guides = evenly(grid[:, None], 24)
    tolerances = 1e-4 / np.maximum(abs(table.counts), 1)
    quadrature = choose_quadrature(model, guides, record, table.intervals, tolerances)
    parts = np.array_split(grid[:, None], -(-len(grid) // 32))
    logs = np.vstack([model.log_probabilities(quadrature, part) for part in parts])
    return Likelihood(model, table, quadrature), logs


def _kernels(
    model: FamilyModel, record: CompressedData, grid: np.ndarray, width: float | None
) -> Kernels:
    likelihood, logs = _logs(model, record, grid, width)
    counts, tops = likelihood.table.counts, logs.max(axis=0)
    used = counts != 0
    return Kernels(np.exp(logs - tops).T[used], counts[used], float(tops[used] @ counts[used]))


def _choose_grid(model: FamilyModel, record: CompressedData) -> np.ndarray:
    """Log β less its typical value: as far as any value points, and as fine as the local law."""
    grid = np.linspace(-60.0, 60.0, 121)
    for _ in range(4):
        likelihood, logs = _logs(model, record, grid, 1.0)
        logs, counts = logs[:, likelihood.table.values], likelihood.node_counts
        best = logs.argmax(axis=0)
        # The log likelihood of a zero, or of a censored value, only rises towards one end.
        peaked = (logs.max(axis=0) > logs[[0, -1]].max(axis=0) + 0.01) & (best > 0)
        if not peaked.any():
            raise InputError("No value points to any β, so f(β) cannot be found. Use ss.fit.")
        places, step = grid[best[peaked]], grid[1] - grid[0]
        rows = np.flatnonzero(peaked)
        bends = 2 * logs[best[rows], rows] - logs[best[rows] - 1, rows] - logs[best[rows] + 1, rows]
        blurs = step / np.sqrt(np.maximum(bends, 1e-9))
        # Large values each count. Small ones are the rule under any β, so a few say nothing.
        ends = np.quantile(places, [0.02, 0.98], weights=counts[peaked], method="inverted_cdf")
        largest = places[abs(likelihood.table.nodes[peaked] - (model.peak.place)).argmax()]
        low, high = min(ends[0], largest), max(ends[1], largest)
        low = places.min() if record.support.is_discrete else low
        # Room for the values that point to any β beyond one end.
        unpeaked = counts * ~peaked / counts.sum()
        to_low = logs[0] > logs[-1]
        low -= _BEYOND * (unpeaked[to_low].sum() > 1e-3 * (not record.support.is_discrete))
        high += _BEYOND * (unpeaked[~to_low].sum() > 0.02)
        margin = max(1.5 * float(np.median(blurs)), step)
        grid = np.linspace(low - margin - step, high + margin + step, 121)
    size = _GRID
    while np.ptp(grid) / size > min(0.7 * blurs.min(), 0.3):
        size *= 2
    if size > _FINEST_GRID:
        raise InputError(
            f"The values point to a range of e^{np.ptp(grid):.0f} in β, and each fixes its own to "
            f"{blurs.min():.2%}, which would take a grid of more than {_FINEST_GRID} points. "
            "Counts this large are their own β: a histogram of them shows f(β)."
        )
    return np.linspace(grid[0], grid[-1], size)


def _waves(grid: np.ndarray, length: float) -> np.ndarray:
    """(β, wave): the leading modes of a Gaussian process with squared-exponential covariances."""
    distances = (grid[:, None] - grid) / length
    kinds = [size**2 * np.exp(-((distances / span) ** 2) / 2) for size, span in _WAVE_KINDS]
    covariance = np.sum(kinds, axis=0)
    # A constant added to log f changes nothing, so it is left out.
    covariance -= covariance.mean(axis=0)
    sizes, modes = np.linalg.eigh(covariance - covariance.mean(axis=1, keepdims=True))
    count = _WAVES * int(np.ceil(np.ptp(grid) / length / 15))
    return (modes * np.sqrt(np.maximum(sizes, 0)))[:, -count:]
