"""`Walk`: the states that a simulation visited, and averages over them with their errors."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from superstat.errors import ConvergenceWarning, InputError
from superstat.markov import checks
from superstat.sampling import diagnostics
from superstat.sampling.diagnostics import MAX_R_HAT, MIN_DRAWS, MIN_ESS

_BLOCK_NUMBERS = 2**21
_PRINTED_ROWS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Average:
    """An estimate of Σ fᵢwᵢ. The first four members have the shape of f's value.

    Attributes:
        error: The Monte Carlo error of `mean`, which allows for correlations along the chains.
        problems: Why the estimate cannot be trusted, and what to try. Empty for a good one.
    """

    mean: float | np.ndarray
    error: float | np.ndarray
    effective_draws: float | np.ndarray
    r_hat: float | np.ndarray
    problems: tuple[str, ...]

    @property
    def converged(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        columns = map(np.ravel, (self.mean, self.error, self.effective_draws))
        rows = [
            f"{mean:.6g} ± {error:.2g} ({ess:,.0f} effective draws)"
            for mean, error, ess in zip(*columns, strict=True)
        ]
        if len(rows) > _PRINTED_ROWS:
            rows[_PRINTED_ROWS:] = [f"... and {len(rows) - _PRINTED_ROWS} more"]
        return "\n".join([*(f"NOT CONVERGED: {problem}" for problem in self.problems), *rows])


@dataclass(frozen=True, eq=False, repr=False)
class Walk:
    """What `sample_states` gives.

    Attributes:
        states: An array (chain, draw, ...) of the states, or of what `keep` made of them.
        acceptance_rate: The share of proposals that were accepted, after the warm-up.
    """

    states: np.ndarray
    acceptance_rate: float

    def average(self, f: Callable[[Array], ArrayLike] | None = None) -> Average:
        """The weighted average of a JAX function of one state; by default, of `states` itself.

        It gives a `ConvergenceWarning` if the estimate cannot be trusted.
        """
        if self.states.shape[1] < MIN_DRAWS:
            raise InputError(f"An average needs {MIN_DRAWS} draws a chain or more, for its error.")
        if not (f is None or callable(f)):
            raise InputError(
                "f must be a function of the state. For a table of values, use "
                "lambda state: jnp.asarray(table)[state]."
            )
        result = _average(self.states if f is None else _map(f, self.states))
        if result.problems:
            message = f"This average cannot be trusted. {' '.join(result.problems)}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return result

    def __repr__(self) -> str:
        chains, draws, *shape = self.states.shape
        each = f" of shape {tuple(shape)}" if shape else ""
        return f"{chains} chains × {draws} draws{each}, acceptance rate {self.acceptance_rate:.3f}"


def _map(f: Callable, states: np.ndarray) -> np.ndarray:
    rows = states.reshape(-1, *states.shape[2:])
    length = max(1, _BLOCK_NUMBERS // rows[0].size)
    with checks.tracing():
        each = jax.vmap(lambda state: jax.numpy.asarray(f(state)))
        parts = [
            np.asarray(each(jax.device_put(rows[first : first + length])))
            for first in range(0, len(rows), length)
        ]
    return np.concatenate(parts).reshape(*states.shape[:2], *parts[0].shape[1:])


def _measure(series: np.ndarray) -> np.ndarray:
    """Rows of the mean, its error, the ESS and R-hat, of series (component, chain, draw)."""
    with np.errstate(all="ignore"):
        # Taking the first value out keeps the mean of a constant exact.
        shifted = series - series[:, :1, :1]
        mean, spread = series[:, 0, 0] + shifted.mean(axis=(1, 2)), shifted.std(axis=(1, 2))
        standard = (series - mean[:, None, None]) / spread[:, None, None]
    ess, r_hat = diagnostics.ess_of_mean(standard), diagnostics.r_hat_of_mean(standard)
    return np.array([np.where(np.isfinite(mean), mean, np.nan), spread / np.sqrt(ess), ess, r_hat])


def _average(values: np.ndarray) -> Average:
    table = np.hstack([*map(_measure, diagnostics.blocks(diagnostics.components(values)))])
    mean, error, ess, r_hat = (row.reshape(values.shape[2:])[()] for row in table)
    problems = []
    if np.isnan(mean).any():
        problems.append("Some values are not finite.")
    elif np.isnan(ess).any():
        problems.append(
            "A value never changed, so its error is unknown: it is constant, or changes too rarely "
            "for this run, or the chains are stuck."
        )
    if np.any(r_hat > MAX_R_HAT):
        problems.append(
            f"The chains disagree: R-hat is {np.nanmax(r_hat):.3f}, above {MAX_R_HAT}. Raise "
            "thin, or use a proposal that crosses barriers."
        )
    if np.any(ess < MIN_ESS):
        problems.append(
            f"There are only {np.nanmin(ess):.0f} effective draws, and {MIN_ESS} are needed. "
            "Raise thin or draws."
        )
    return Average(mean, error, ess, r_hat, tuple(problems))
