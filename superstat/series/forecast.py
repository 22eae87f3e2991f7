"""The chance that coming values pass a level, given the series so far."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from superstat.markov import hidden, renewal
from superstat.series.emissions import Rounding
from superstat.series.family import BATCH, batches
from superstat.series.model import SeriesModel
from superstat.series.observations import LOCAL_LAWS
from superstat.series.refinement import Refinement

DRAWS = 4 * BATCH
_BLUR_NODES = 24
_PATHS = 2**16  # For each draw, over all its steps.
_FEWEST_PATHS, _MOST_PATHS = 128, 4096


@dataclass(frozen=True, eq=False)
class Outlook:
    """What some posterior draws say of the future. Arrays have a row for each draw.

    Attributes:
        log_beta: A grid in log β, to which each draw adds its `offset`.
        now: The probabilities of its nodes at the end of the series.
        fresh: The same after a renewal.
        loc, last: The mean, and the last value observed. Both are less the baseline and `centre`.
        idle: The steps from that value to the end of the series.
        blur: The width over which rounding smears a level, less the baseline of the next step.
    """

    log_beta: np.ndarray
    offset: np.ndarray
    now: np.ndarray
    fresh: np.ndarray
    T: np.ndarray
    loc: np.ndarray
    phi: np.ndarray
    last: float
    idle: int
    centre: float
    blur: float = 0.0

    @property
    def beta(self) -> np.ndarray:
        return np.exp(self.log_beta + self.offset[:, None])


def outlook_of(refinement: Refinement, model: SeriesModel, points: np.ndarray) -> Outlook:
    observations, dynamics, grid = model.observations, model.dynamics(points), refinement.grid
    last = int(np.flatnonzero(observations.seen)[-1])
    pieces = renewal.first_steps(observations.pieces, last + 1)
    # Extremes come from values of β that the series never had, where its grid is too coarse.
    split = 8 if grid.size < 200 else 2
    fine = grid.split(split)
    states, fresh = [], []
    for batch in batches(points):
        at = model.hidden(batch, grid)
        states.append(hidden.log_likelihood(at.emission, at.chain, pieces)[1])
        fresh.append(np.exp(model.hidden(batch, fine._replace(live=slice(None))).chain.log_weights))
    renewed = np.vstack(fresh)
    now, idle = np.zeros(renewed.shape), len(observations.values) - 1 - last
    now[:, fine.live][:, ::split] = np.vstack(states)
    kept = (1 - 1 / dynamics.T[:, None]) ** idle
    [factor] = observations.baseline.factor(len(observations.values))
    return Outlook(
        fine.nodes + observations.log_beta_unit,
        dynamics.log_innovation,
        kept * now + (1 - kept) * renewed,
        renewed,
        dynamics.T,
        observations.unit * dynamics.loc,
        dynamics.phi,
        float(observations.adjusted[last]),
        idle,
        observations.centre,
        float(Rounding.of(observations.rounding).blur * observations.step / factor),
    )


def independent_chances(
    outlook: Outlook, local: str, edges: tuple[float, float], factors: np.ndarray
) -> np.ndarray:
    """For waits or counts, that some value falls outside `edges`. It is exact."""
    chance, beta = 1 / outlook.T[:, None], np.exp(outlook.log_beta)
    state, total = outlook.now, np.zeros(len(outlook.T))
    tail, known = np.zeros(len(beta)), None
    for factor in factors:
        if factor != known:
            tail, known = (
                LOCAL_LAWS[local].tail(*edges, outlook.blur * factors[0], factor, beta),
                factor,
            )
        # `state` is joint with there having been no exceedance yet.
        state = (1 - chance) * state + chance * state.sum(axis=1, keepdims=True) * outlook.fresh
        total += state @ tail
        state *= 1 - tail
    return np.minimum(total, 1.0)


class Bounds(NamedTuple):
    """For each coming step and draw, between which a value less `loc` passes no level."""

    low: np.ndarray
    high: np.ndarray


def _outside(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(special.ndtr(low) + special.ndtr(-high), 1.0)


def langevin_chances(outlook: Outlook, bounds: Bounds, rng: np.random.Generator) -> np.ndarray:
    """That some Gaussian value leaves its bounds. One step is exact, and more are simulated."""
    if len(bounds.low) > 1:
        return _simulated(outlook, bounds, rng)
    chance, memory = 1 / outlook.T[:, None], outlook.phi[:, None] ** (outlook.idle + 1)
    mean = memory * (outlook.last - outlook.loc[:, None])
    width = np.sqrt((1 - memory**2) / outlook.beta)
    nodes, weights = legendre.leggauss(_BLUR_NODES if outlook.blur else 1)
    tail = sum(
        weight * _outside(*((bound[0, :, None] + shift - mean) / width for bound in bounds))
        for shift, weight in zip(nodes * outlook.blur / 2, weights / 2, strict=True)
    )
    return np.sum(((1 - chance) * outlook.now + chance * outlook.fresh) * tail, axis=1)


def _choose(chances: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each entry of `rows`, a node drawn from that row of `chances`."""
    totals = np.cumsum(chances / chances.sum(axis=1, keepdims=True))
    found = np.searchsorted(totals, rows + rng.random(rows.shape), side="right")
    return np.clip(found - rows * chances.shape[1], 0, chances.shape[1] - 1)


def _simulated(outlook: Outlook, bounds: Bounds, rng: np.random.Generator) -> np.ndarray:
    """Paths stay inside the bounds, and add up the chances that they had of leaving.

    A rare exceedance needs a rare β. So half of the paths are given one, at a time chosen by lot,
    and are weighted down to match.
    """
    steps, beta = len(bounds.low), outlook.beta
    shape = len(beta), int(np.clip(_PATHS // steps, _FEWEST_PATHS, _MOST_PATHS))
    rows = np.broadcast_to(np.arange(len(beta))[:, None], shape)
    chance, phi = 1 / outlook.T[:, None], outlook.phi[:, None]
    nearest = bounds.low.max(axis=0)[:, None], bounds.high.min(axis=0)[:, None]
    risk = _outside(*(bound * np.sqrt(beta) for bound in nearest)) + 1e-150
    risk_now, risk_fresh = (np.sum(p * risk, axis=1)[:, None] for p in (outlook.now, outlook.fresh))
    lot = rng.random(shape)
    # −1 marks a plain path, 0 one with a rare β at the start, and t one that gets it at step t.
    special_step = np.select([lot < 0.5, lot < 0.75], [-1, 0], rng.integers(1, steps + 1, shape))

    node = np.where(
        special_step == 0, _choose(outlook.now * risk, rows, rng), _choose(outlook.now, rows, rng)
    )
    favour = 0.5 + 0.25 * risk[rows, node] / risk_now
    value = np.broadcast_to(outlook.last - outlook.loc[:, None], shape)
    inside, total = np.ones(shape), np.zeros(shape)
    for step, (low, high) in enumerate(zip(*bounds, strict=True), start=1):
        forced = special_step == step
        renewed = forced | (rng.random(shape) < chance)
        for which, law in [(renewed & ~forced, outlook.fresh), (forced, outlook.fresh * risk)]:
            node[which] = _choose(law, rows[which], rng)
        favour += 0.25 / steps * renewed * risk[rows, node] / (chance * risk_fresh)

        memory = phi ** (outlook.idle + 1 if step == 1 else 1)
        mean, width = memory * value, np.sqrt((1 - memory**2) / beta[rows, node])
        blurred = mean + outlook.blur * (rng.random(shape) - 0.5) if outlook.blur else mean
        below = special.ndtr((low[:, None] - blurred) / width)
        leaving = np.minimum(below + special.ndtr((blurred - high[:, None]) / width), 1.0)
        total += inside * leaving
        inside *= 1 - leaving
        uniform = np.clip(below + (1 - leaving) * rng.random(shape), 1e-300, 1 - 1e-16)
        value = mean + width * special.ndtri(uniform)
    return np.sum(total / favour, axis=1) / np.sum(1 / favour, axis=1)
