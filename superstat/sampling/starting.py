"""The start that all samplers share: a search, its stragglers, and scouts for other modes."""

from functools import cached_property, partial

import jax
import numpy as np
from jax import Array, lax

from superstat.mcmc import scouts, start, stragglers
from superstat.mcmc.driver import Compiled
from superstat.mcmc.hamiltonian import Point
from superstat.mcmc.scouts import Spots
from superstat.program import Program
from superstat.sampling.faults import no_finite_density, prior_guesses
from superstat.sampling.model import over_chains
from superstat.sampling.prior import PriorDraws
from superstat.sampling.run import Job
from superstat.sampling.target import log_density

_LEAST_SCOUTS = 32
_SCOUT_MOVES = 60
_LARGEST_LOG = 30.0  # Of a scout's start. Vague priors draw far beyond all that data could mean.
_DIFFERENCE = 1e-3  # In widths, for a model that has no gradient.


def _search(
    static: tuple[Program, bool], constants: list[Array], search: start.Search
) -> start.Search:
    density, by_values = static

    def flat(position: Array) -> Array:
        return density(*constants, lax.stop_gradient(position))[0]

    return start.advance(
        over_chains(flat if by_values else log_density(density, constants)), search
    )


def _spots(search: start.Search) -> Spots:
    return Spots(*(np.asarray(rows, float) for rows in (*search.point, search.log_step)))


class Explorer:
    """One compiled search, which also serves as the `hills.Terrain` of the job's target.

    With `by_values` it takes no gradient. Programs that follow the search can be compiled for the
    shapes of `blank`.
    """

    def __init__(self, job: Job, by_values: bool = False) -> None:
        self._job, self._by_values, self.rng = job, by_values, job.rng
        self._constants = job.driver.constants
        self.evaluations = 0
        self.scales = np.ones(job.target.layout.size)
        guess = job.rng.uniform(-2, 2, (job.target.layout.size, job.chains))
        self.blank = self._begin(guess if job.init is None else 0 * guess + job.init[:, None])
        self._scouts = -(-_LEAST_SCOUTS // job.chains) * job.chains
        self._prior = PriorDraws(job, self._scouts // 2)

    def _begin(
        self, guess: np.ndarray, log_step: np.ndarray | float = -1.0, moves: int = start.MAX_MOVES
    ) -> start.Search:
        with np.errstate(over="ignore"):
            guess = guess.astype(self._job.target.dtype)
        return start.begin(self._job.key(), guess, log_step, moves)

    @cached_property
    def _advance(self) -> Compiled:
        static = self._job.target.density, self._by_values
        return self._job.driver.compile(_search, static, self._constants, self.blank, gradients=50)

    def _climb(self, search: start.Search) -> start.Search:
        while not search.done:
            self._job.driver.report("finding a start", 0, 0)
            search = self._advance(self._constants, search)
        self.evaluations += int(search.iteration) * self._job.chains
        return search

    def _evaluate(self, points: np.ndarray) -> Spots:
        count, chains = points.shape[1], self._job.chains
        filled = points[:, np.arange(-(-count // chains) * chains) % count]
        blocks = np.split(filled, filled.shape[1] // chains, axis=1)
        ends = [self._climb(self._begin(block, moves=1)) for block in blocks]
        heights = np.concatenate([end.best for end in ends], dtype=float)[:count]
        gradients = np.concatenate([end.point.gradient for end in ends], 1, dtype=float)[:, :count]
        log_step = np.broadcast_to(np.log(self.scales)[:, None], points.shape)
        return Spots(points, heights, np.where(heights > -np.inf, gradients, np.nan), log_step)

    def heights(self, points: np.ndarray) -> np.ndarray:
        return self._evaluate(points).log_density

    def slopes(self, points: np.ndarray) -> np.ndarray:
        if not self._by_values:
            return self._evaluate(points).gradient
        steps = _DIFFERENCE * self.scales
        shifted = [points[:, None] + sign * np.diag(steps)[..., None] for sign in (1, -1)]
        above, below = (self.heights(each.reshape(len(points), -1)) for each in shifted)
        return (above - below).reshape(points.shape) / (2 * steps[:, None])

    def restart(
        self, positions: np.ndarray, heights: np.ndarray, suspected: np.ndarray
    ) -> tuple[Spots, np.ndarray]:
        """Where the stragglers among the suspects go, and which chains they are."""
        positions, heights = np.asarray(positions, float), np.asarray(heights, float)
        goals = self._evaluate(stragglers.restarted(self, positions, heights, suspected))
        moved = np.any(goals.position != positions, axis=0) & (goals.log_density > -np.inf)
        return goals.take(moved), moved

    def find_start(self) -> start.Search:
        """Chains in the bulk of the target, or an error that names the site at fault."""
        job, ends = self._job, _spots(self._finite_search())
        behind = ends.log_density < ends.log_density.max() - stragglers.allowance(len(self.scales))
        self.scales = np.exp(ends.log_step[:, ~behind].mean(axis=1))
        if behind.any():
            after, moved = self.restart(ends.position, ends.log_density, behind)
            ends = ends.with_some(moved, after)
        # Nested R-hat needs one start for each superchain. The others serve as scouts.
        each = job.chains // (job.superchains or job.chains)
        starts, others = ends.take(np.arange(0, job.chains, each)), [ends] if each > 1 else []
        finds = scouts.finds(self, starts, scouts.together([*others, *self._scout(starts)]))
        if finds and job.chains > 1 and job.init is None:
            starts = self._adopt(starts, finds)
        elif finds:
            job.final_checks.append(partial(self._missed_modes, np.stack(finds, axis=1)))
        arrays = (
            rows.astype(job.target.dtype) for rows in starts.take(np.arange(job.chains) // each)
        )
        *point, log_step = arrays
        return self.blank._replace(point=Point._make(point), log_step=log_step)  # type: ignore[arg-type]

    def _missed_modes(self, finds: np.ndarray, ends: np.ndarray) -> list[str]:
        """A search that had stalled is apart from a find, but its chain may still get there."""
        if not scouts.finds(self, self._evaluate(ends), self._evaluate(finds)):
            return []
        cure = "Run several chains" + ("" if self._job.init is None else " without init")
        return [f"The posterior has a separate mode, which no chain has. {cure} to see it."]

    def _finite_search(self) -> start.Search:
        target, search = self._job.target, self._climb(self.blank)
        if np.isfinite(search.point.log_density).all():
            return search
        key = jax.random.key(int(self._job.key()[0]) >> 1)
        guesses, finite = prior_guesses(target.model, target.layout, key, self._job.chains)
        if finite is not None:
            search = self._climb(self._begin(finite))
            if np.isfinite(search.point.log_density).all():
                return search
        raise no_finite_density(target.model, target.layout, guesses)

    def _scout(self, starts: Spots) -> list[Spots]:
        centre = starts.position[:, np.argmax(starts.log_density)]
        is_log = np.isfinite(self._job.target.layout.edges).any(axis=0)
        drawn = self._prior.positions()
        drawn = np.where(is_log[:, None], np.clip(drawn, -_LARGEST_LOG, _LARGEST_LOG), drawn)
        far = scouts.far_points(self, centre, is_log, self._scouts - drawn.shape[1])
        guesses = np.concatenate([drawn, far], axis=1)
        searches = []
        for guess in np.split(guesses, self._scouts // self._job.chains, axis=1):
            log_step = np.log(abs(guess - centre[:, None]) / 4 + self.scales[:, None])
            searches.append(_spots(self._climb(self._begin(guess, log_step, _SCOUT_MOVES))))
        return searches

    def _adopt(self, starts: Spots, finds: list[np.ndarray]) -> Spots:
        """Give each find an eighth of the starts: those nearest the best, which add the least."""
        positions, heights = starts[:2]
        offsets = (positions - positions[:, [np.argmax(heights)]]) / self.scales[:, None]
        count = min(len(finds) * max(1, len(heights) // 8), len(heights) - 1)
        spare = np.argsort(np.linalg.norm(offsets, axis=0))[1 : 1 + count]
        goals = np.stack(finds, axis=1)[:, np.arange(count) % len(finds)]
        return starts.with_some(spare, self._evaluate(goals))
