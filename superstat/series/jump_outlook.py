"""The future of a β that jumps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from superstat.markov import hidden, renewal
from superstat.series.emissions import Observations
from superstat.series.family import batches
from superstat.series.grid import Grid
from superstat.series.model import SeriesModel
from superstat.series.outlook import Followed, Outlook, Risk, number_of_paths
from superstat.series.refinement import CAREFUL_BATCH
from superstat.series.simulation import segments
from superstat.series.track import quantiles_on_grid

_NODE_BLOCK = 256  # Grids are filled up to whole blocks, so that few sizes are compiled.


@dataclass(frozen=True, eq=False, kw_only=True)
class JumpOutlook(Outlook):
    """Attributes:
    log_beta: A grid in log β, to which each draw adds its `offset`.
    now: The probabilities of its nodes at the end of the series.
    fresh: The same after a renewal.
    """

    log_beta: np.ndarray
    offset: np.ndarray
    now: np.ndarray
    fresh: np.ndarray

    @classmethod
    def of(cls, model: SeriesModel, points: np.ndarray, grid: Grid) -> "JumpOutlook":
        observations, dynamics = model.observations, model.dynamics(points)
        pieces = renewal.first_steps(
            observations.pieces, len(observations.values) - observations.idle
        )
        # Extremes come from values of β that the series never had, where its grid is too coarse.
        split = 8 if grid.size < 200 else 2
        fine = grid.split(split)
        states, fresh = [], []
        for batch in batches(points):
            at = model.hidden(batch, grid)
            states.append(hidden.log_likelihood(at.emission, at.chain, pieces)[1])
            fresh.append(model.hidden(batch, fine._replace(live=slice(None))).chain.log_weights)
        renewed = np.exp(np.vstack(fresh))
        now, kept = np.zeros(renewed.shape), (1 - 1 / dynamics.T[:, None]) ** observations.idle
        now[:, fine.live][:, ::split] = np.vstack(states)
        return cls(
            log_beta=fine.nodes + observations.log_beta_unit,
            offset=dynamics.log_offset,
            now=kept * now + (1 - kept) * renewed,
            fresh=renewed,
            **observations.at_end(dynamics),
        )

    @property
    def beta(self) -> np.ndarray:
        return np.exp(self.log_beta + self.offset[:, None])

    def coming(self) -> tuple[np.ndarray, np.ndarray]:
        return self.beta, self.now + (self.fresh - self.now) / self.T[:, None]

    def paths(self, steps: int, risk: Risk, rng: np.random.Generator) -> "_JumpPaths":
        return _JumpPaths(self, steps, risk(self.beta) + 1e-150, rng)

    def chances(
        self, tail: Callable[[float, np.ndarray], np.ndarray], factors: np.ndarray, seed: int
    ) -> np.ndarray:
        """It is exact."""
        chance, beta = 1 / self.T[:, None], np.exp(self.log_beta)
        state, total, beyond, known = self.now, np.zeros(len(self.T)), np.zeros(len(beta)), None
        for factor in factors:
            if factor != known:
                beyond, known = tail(factor, beta), factor
            # `state` is joint with there having been no exceedance yet.
            state = (1 - chance) * state + chance * state.sum(axis=1, keepdims=True) * self.fresh
            total += state @ beyond
            state *= 1 - beyond
        return np.minimum(total, 1.0)

    def simulate(self, draw: int, innovations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        segment = segments(rng, len(innovations), self.T[draw])
        nodes = rng.choice(len(self.log_beta), segment[-1] + 1, p=self.fresh[draw])
        return np.exp(self.log_beta[nodes] + self.offset[draw])[segment]

    def follow(self, observations: Observations, is_new: bool) -> Iterator[Followed]:
        few, room = slice(CAREFUL_BATCH), -len(self.log_beta) % _NODE_BLOCK
        nodes, offset = np.pad(self.log_beta, (0, room), "edge"), self.offset[few, None]
        fresh, now = (np.pad(each[few], ((0, 0), (0, room))) for each in (self.fresh, self.now))
        last, chance = (fresh if is_new else now)[None], 1 / self.T[few, None]
        emission = observations.emission(nodes + offset, self.local.take((few, None)))
        with np.errstate(divide="ignore"):
            chain, start = renewal.Renewal(np.log(fresh), chance), np.log(last[0])
        for part in hidden.filtered(emission, chain, observations.pieces, start):
            after = np.exp(part.log_states)
            before = (1 - chance) * np.concatenate([last, after[:-1]]) + chance * fresh
            ends = (quantiles_on_grid(each, nodes) + offset for each in (before, after))
            yield Followed(part.scores, (nodes + offset)[None], before, *ends)
            last = after[-1:]


def _choose(chances: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each entry of `rows`, a node drawn from that row of `chances`."""
    totals = np.cumsum(chances / chances.sum(axis=1, keepdims=True))
    found = np.searchsorted(totals, rows + rng.random(rows.shape), side="right")
    return np.clip(found - rows * chances.shape[1], 0, chances.shape[1] - 1)


class _JumpPaths:
    def __init__(
        self, outlook: JumpOutlook, steps: int, risk: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._outlook, self._steps, self._risk, self._rng = outlook, steps, risk, rng
        self._beta, self._step, shape = outlook.beta, 0, (len(risk), number_of_paths(steps))
        self._rows = rows = np.broadcast_to(np.arange(len(risk))[:, None], shape)
        lot = rng.random(shape)
        # −1 marks a plain path, 0 one with a rare β at the start, and t one that gets it at step t.
        self._forced = np.select(
            [lot < 0.5, lot < 0.75], [-1, 0], rng.integers(1, steps + 1, shape)
        )
        risky, plain = (_choose(law, rows, rng) for law in (outlook.now * risk, outlook.now))
        self._node = np.where(self._forced == 0, risky, plain)
        self.favour = 0.5 + 0.25 * self._relative_risk(outlook.now)

    def _relative_risk(self, law: np.ndarray) -> np.ndarray:
        return self._risk[self._rows, self._node] / np.sum(law * self._risk, axis=1)[:, None]

    def advance(self, innovations: np.ndarray | float) -> np.ndarray:
        self._step += 1
        fresh, T, forced = self._outlook.fresh, self._outlook.T[:, None], self._forced == self._step
        renewed = forced | (self._rng.random(forced.shape) < 1 / T)
        for which, law in [(renewed & ~forced, fresh), (forced, fresh * self._risk)]:
            self._node[which] = _choose(law, self._rows[which], self._rng)
        self.favour += 0.25 / self._steps * renewed * T * self._relative_risk(fresh)
        return self._beta[self._rows, self._node]
