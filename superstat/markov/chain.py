"""`Chain`: a finite Markov chain, and what can be computed from its matrix."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from superstat.arguments import require_seed, whole_number
from superstat.errors import InputError
from superstat.markov import checks, elimination, graph, labels, paths, relaxation

_PRINTED_STATES = 8


def _times(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    # Unless the sums are put back to 1, their rounding doubles with each squaring.
    product = matrix @ columns
    return product / product.sum(axis=0)


def _apply(matrix: np.ndarray, columns: np.ndarray, steps: int) -> np.ndarray:
    """matrixˢᵗᵉᵖˢ·columns. It squares for as long as that is cheaper than stepping."""
    squaring_cost = 1 if columns.ndim == 2 else max(1, len(matrix) // 8)
    while steps > 2 * squaring_cost:
        columns = _times(matrix, columns) if steps % 2 else columns
        matrix, steps = _times(matrix, matrix), steps // 2
    for _ in range(steps):
        columns = _times(matrix, columns)
    return columns


class Chain:
    """A chain on the states 0 to R − 1, where `P[i, j]` is the probability of a step from j to i.

    Columns sum to 1, so a distribution evolves as p ← P·p. Use `Chain.from_rows` if rows do.
    """

    def __init__(self, P: ArrayLike) -> None:
        self._matrix = checks.transition_matrix("P", P)
        self._matrix.flags.writeable = False
        self._labels = labels.along(P)

    @staticmethod
    def from_rows(P: ArrayLike) -> "Chain":
        """The chain in which `P[i, j]` is the probability of a step from i to j."""
        chain = Chain(checks.transition_matrix("P", P, by_rows=True))
        chain._labels = labels.along(P)
        return chain

    @property
    def matrix(self) -> np.ndarray:
        """Read-only. Its columns sum to 1."""
        return self._matrix

    @property
    def num_states(self) -> int:
        return len(self.matrix)

    def power(self, n: int) -> np.ndarray:
        """Pⁿ, the probabilities of n steps. The cost grows as log n."""
        n = self._steps(n)
        return _apply(self.matrix, self.matrix.copy(), n - 1) if n else np.eye(self.num_states)

    def evolve(self, p0: ArrayLike, n: ArrayLike) -> np.ndarray:
        """The distribution n steps after `p0`, which is a distribution or one state.

        For a sequence of n, there is a row for each.
        """
        law, now = self._distribution(p0), 0
        asked = np.asarray(n, object)
        times = [self._steps(time) for time in asked.flat]
        checks.require_room("These distributions", len(times) * self.num_states)
        laws = np.empty((len(times), self.num_states))
        for index in sorted(range(len(times)), key=times.__getitem__):
            laws[index] = law = _apply(self.matrix, law, times[index] - now)
            now = times[index]
        return laws.reshape(*asked.shape, self.num_states)

    def limit(self, p0: ArrayLike) -> np.ndarray:
        """Where `evolve(p0, n)` ends up; in a periodic chain, its average over a period."""
        law, closed = self._distribution(p0), self.closed_classes()
        transient = self.transient_states()
        if len(closed) == 1:
            return self.stationary()
        if law[transient].any():
            leaky = elimination.leaking_from(self.matrix, transient)
            relaxation.require_resolved(leaky, "its limit")
            law += self.matrix[:, transient] @ leaky.visits(law[transient])
        return np.array([law[states].sum() for states in closed]) @ self.stationary_all()

    def stationary(self) -> np.ndarray:
        """The distribution p with P·p = p. Each entry has a small relative error."""
        self._only_closed_class()
        return self.stationary_all()[0]

    def stationary_all(self) -> np.ndarray:
        """A stationary solution for each closed class, as rows. All others are their mixtures."""
        solutions = np.zeros((len(self._closed), self.num_states))
        for row, part, logs in zip(solutions, self._closed, self._stationary_logs, strict=True):
            row[part.states] = np.exp(logs)
        return solutions

    def satisfies_detailed_balance(
        self,
        weights: ArrayLike | None = None,
        *,
        log_weights: ArrayLike | None = None,
        rtol: float = 1e-9,
    ) -> bool:
        """Whether Pᵢⱼwⱼ = Pⱼᵢwᵢ for each pair, to within `rtol` of that pair's own flow.

        The weights need not be normalised. The default is the stationary solution.
        """
        if weights is None and log_weights is None:
            log_weights = np.full(self.num_states, -np.inf)
            states = self._only_closed_class().states
            log_weights[states] = self._stationary_logs[0]
        logs = checks.relative_log_weights(weights, log_weights, self.num_states, self._labels)
        least, most = (bound + logs for bound in self._log_step_bounds())
        rounding = 4 * np.finfo(float).eps
        return bool(np.all(least * (1 + rounding) <= most.T + rtol))

    def closed_classes(self) -> list[np.ndarray]:
        """The smallest sets of states that the chain never leaves, ordered by their first."""
        return [part.states.copy() for part in self._closed]

    def transient_states(self) -> np.ndarray:
        """The states in no closed class."""
        return np.setdiff1d(np.arange(self.num_states), np.concatenate(self.closed_classes()))

    def is_irreducible(self) -> bool:
        """Whether every state can reach every other."""
        return len(self._classes) == 1

    def periods(self) -> list[int]:
        """The period of each closed class. It is 1 where the class is aperiodic."""
        return [graph.period(self._possible[np.ix_(c, c)]) for c in self.closed_classes()]

    def spectral_gap(self) -> float:
        """1 − |λ₂|: distances from the stationary solution shrink as (1 − gap)ⁿ in the end.

        It is 0 for a chain that is periodic or has several closed classes.
        """
        if self.periods() != [1]:
            return 0.0
        return min(relaxation.gap(self.matrix, c, self._class_logs(c)) for c in self._classes)

    def asymptotic_variance(self, f: ArrayLike) -> float:
        """The limit of N times the variance of the average of `f[state]` over N steps."""
        _, asymptotic, unit = self._variances(f)
        return asymptotic * unit * unit

    def autocorrelation_time(self, f: ArrayLike) -> float:
        """The τ for which N steps give the average of `f` as well as N/τ independent draws."""
        variance, asymptotic, _ = self._variances(f)
        if variance == 0:
            raise InputError("f is constant on the states with weight, so it has no correlations.")
        return asymptotic / variance

    def simulate(self, start: ArrayLike, steps: int, seed: int = 0) -> np.ndarray:
        """The states at the times 0 to `steps`, on the last axis, of a path from each `start`."""
        starts = checks.states("start", start, self.num_states)
        require_seed(seed)
        steps = whole_number("steps", steps)
        whole_number("The number of starts", starts.size, least=1)
        checks.require_room("These paths", starts.size * (steps + 1))
        return paths.simulate(self.matrix, starts.ravel(), steps, seed).reshape(*starts.shape, -1)

    def __repr__(self) -> str:
        periods = self.periods()
        kind = f"{len(periods)} closed classes"
        if len(periods) == 1:
            kind = "irreducible" if self.is_irreducible() else "one closed class"
            kind += ", aperiodic" if periods == [1] else f", period {periods[0]}"
        heading = f"{type(self).__name__} of {self.num_states} states: {kind}"
        if self.num_states > _PRINTED_STATES:
            return heading
        return f"{heading}\n{np.array2string(self.matrix, precision=4)}"

    @cached_property
    def _possible(self) -> np.ndarray:
        return self.matrix > 0

    @cached_property
    def _classes(self) -> list[graph.Class]:
        return graph.classes(self._possible)

    @cached_property
    def _closed(self) -> list[graph.Class]:
        return [part for part in self._classes if part.closed]

    @cached_property
    def _stationary_logs(self) -> list[np.ndarray]:
        return [self._class_logs(part) for part in self._closed]

    def _log_step_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        # A probability below this may be what underflow left of any smaller one.
        floor = np.where(self._possible, np.finfo(float).tiny, 0.0)
        with np.errstate(divide="ignore"):
            least = np.log(np.where(self.matrix < floor, 0.0, self.matrix))
            return least, np.log(np.maximum(self.matrix, floor))

    def _steps(self, n: int) -> int:
        n = whole_number("n", n)
        if n > 10**280 and (self.matrix[self._possible] < np.finfo(float).tiny).any():
            raise InputError(
                "Some steps of this chain are too rare for floating point, and would matter after "
                "more than 1e280 steps. Use stationary() for the long run."
            )
        return n

    def _block(self, part: graph.Class) -> np.ndarray:
        whole = len(part.states) == self.num_states
        return self.matrix if whole else self.matrix[np.ix_(part.states, part.states)]

    def _class_logs(self, part: graph.Class) -> np.ndarray:
        """The log stationary solution of a class, with steps out of it counted as staying put."""
        return elimination.stationary_logs(self._block(part))

    def _only_closed_class(self) -> graph.Class:
        if len(self._closed) > 1:
            first, second = (part.states[0] for part in self._closed[:2])
            raise InputError(
                f"The stationary solution is not unique: there are {len(self._closed)} closed "
                f"classes, and the states {first} and {second} never reach each other. "
                "stationary_all() gives a solution for each class, and limit(p0) the one that a "
                "start leads to."
            )
        return self._closed[0]

    def _distribution(self, p0: ArrayLike) -> np.ndarray:
        if isinstance(p0, list | tuple) or np.ndim(p0):
            return checks.distribution(
                "p0", labels.ordered("p0", p0, self._labels), self.num_states
            )
        return 1.0 * (np.arange(self.num_states) == checks.states("p0", p0, self.num_states))

    def _variances(self, f: ArrayLike) -> tuple[float, float, float]:
        """The variance and the asymptotic one, in a unit of f in which no square overflows."""
        values = checks.vector("f", labels.ordered("f", f, self._labels), self.num_states)
        checks.refuse_entries("f", values, ~np.isfinite(values), "Values must be finite")
        part = self._only_closed_class()
        weights = np.exp(self._stationary_logs[0])
        values = values[part.states]
        unit = 2.0 ** (int(np.frexp(abs(values).max())[1]) - 1)
        return *relaxation.variances(self._block(part), weights, values / unit), unit
