"""The local law exp(−β·V(u))/Z(β) of any potential V."""

import math
from collections.abc import Callable
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.constraints import Constraint

from superstat.compiling import compiled
from superstat.errors import InputError
from superstat.laws import partition
from superstat.laws.landscape import Landscape, Span, scan_potential
from superstat.laws.local.base import LocalLaw
from superstat.laws.local.scanned import ScannedPotential
from superstat.laws.marginal import Superstatistics
from superstat.laws.mixing_parts import levels_of, members, range_of
from superstat.laws.numerics.logs import as_default, epsilon
from superstat.laws.numerics.table import Interpolant
from superstat.laws.numerics.traced import Traced, tracing
from superstat.laws.parameters import Numbers, checked_range, is_traced, numbers_for
from superstat.laws.partition import Partition
from superstat.program import Program

_evaluate = compiled(Partition.__call__)


class _Known:
    """The scan and the table of a potential whose parameters are plain numbers."""

    def __init__(self, potential: Traced, low: float, high: float) -> None:
        with jax.core.eval_context():
            self.landscape = scan_potential(potential, Span((low, high)))
            self.critical = float(self.landscape.critical)
            _check(self.landscape, self.critical)
        self._table: Interpolant | None = None

    @property
    def table(self) -> Interpolant:
        if self._table is None:
            with jax.core.eval_context():
                table = partition.tabulated(self.landscape)
            if not np.asarray(table.error) < epsilon() ** 0.25:
                raise InputError(
                    "Z(β) could not be computed: V has too many wells or jumps, or is noisy. "
                    "A support that holds fewer of them may help."
                )
            self._table = table
        return self._table


@lru_cache(maxsize=16)
def _known(program: Program, arrays: tuple, low: float, high: float) -> _Known:
    values = tuple(np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in arrays)
    return _Known(Traced(program, (), values), low, high)


def _check(landscape: Landscape, critical: float) -> None:
    near = np.clip(np.array([-1, -0.5, -0.1, 0.1, 0.5, 1]), landscape.low, landscape.high)
    undefined = (
        np.isnan(landscape.potential(near)) & (landscape.low < near) & (near < landscape.high)
    )
    if (
        undefined[:3].all()
        or undefined[3:].all()
        or np.isposinf(landscape.floor)
        or np.isnan(landscape.floor)
    ):
        raise InputError(
            "The potential V is NaN or infinite over much of its support. Give Boltzmann the "
            "support on which V is defined, such as support=constraints.positive."
        )
    if np.isneginf(landscape.floor):
        raise InputError(
            f"Boltzmann needs a potential V with a lowest value, but V falls to −inf near "
            f"u = {float(landscape.centre):g}."
        )
    if math.isinf(critical):
        raise InputError(
            "Z(β) = ∫ exp(−β·V(u)) du is infinite for every β, because V does not keep rising as "
            "|u| grows. Change V, or give Boltzmann a bounded support."
        )


def _has_z(mixing: dist.Distribution, critical: Numbers) -> bool | Array:
    """Whether Z is finite wherever the law has mass. A density may start at the critical β."""
    allowed = True
    for member in members(mixing):
        low = range_of(member)[0]
        slack = epsilon() ** 0.6 if levels_of(member) else -(epsilon() ** 0.5)
        allowed &= numbers_for((low, critical)).all(low >= critical * (1 + slack))
    return allowed


class Boltzmann(LocalLaw):
    """p(u|β) = exp(−β·V(u))/Z(β). β is the inverse temperature.

    Args:
        potential: V, a JAX function of one number that has a lowest value. It may close over
            parameters, traced ones too.
        support: The line, a half-line or an interval, as a NumPyro constraint.
    """

    conjugate = None

    def __init__(
        self, potential: Callable[[Array], ArrayLike], support: Constraint = constraints.real
    ) -> None:
        if not callable(potential):
            raise InputError(f"Boltzmann needs a function V(u), not {potential!r}.")
        low, high = checked_range("Boltzmann", support)
        if any(is_traced(end) or np.ndim(end) for end in (low, high)):
            raise InputError("The ends of Boltzmann's support must be plain numbers.")
        self.potential = potential
        self.low = -math.inf if low is None else float(low)
        self.high = math.inf if high is None else float(high)
        self._traced()

    def __repr__(self) -> str:
        return f"Boltzmann({getattr(self.potential, '__name__', 'V')}, support={self.support})"

    @property
    def support(self) -> Constraint:
        if math.isinf(self.high):
            return (
                constraints.real if math.isinf(self.low) else constraints.greater_than_eq(self.low)
            )
        if math.isinf(self.low):
            return constraints.less_than_eq(self.high)
        return constraints.interval(self.low, self.high)

    @property
    def power(self) -> Array | None:
        """Where Z(β) is a pure power of β, as it is for V = |u|^ρ."""
        log_z = _evaluate(self.prepared(None).log_z, jnp.linspace(-60.0, 60.0, 13))
        slopes = -jnp.diff(log_z) / 10
        pure = (jnp.ptp(slopes) < epsilon() ** 0.4) & (slopes[0] > 0)
        return jnp.where(pure, slopes.mean(), jnp.nan) if is_traced(pure) or pure else None

    def _traced(self) -> Traced:
        with tracing("Boltzmann's potential"):
            return Traced.of(self.potential)

    def _known(self, potential: Traced) -> _Known | None:
        if numbers_for(potential.arrays) is jnp:
            return None
        arrays = map(np.asarray, potential.arrays)
        key = tuple((array.tobytes(), array.dtype, array.shape) for array in arrays)
        return _known(potential.program, key, self.low, self.high)

    def _scanned(self) -> tuple[Landscape, _Known | None]:
        potential = self._traced()
        known = self._known(potential)
        return known.landscape if known else scan_potential(
            potential, Span((self.low, self.high))
        ), known

    def check_with(self, mixing: dist.Distribution) -> None:
        known = self._known(self._traced())
        allowed = known is None or _has_z(mixing, known.critical)
        if known and not is_traced(allowed) and not allowed:
            raise InputError(
                f"Z(β) = ∫ exp(−β·V(u)) du is finite only for β > {known.critical:.4g}, but the "
                f"mixing law has mass down to β = {np.min(range_of(mixing)[0]):.4g}. Use one that "
                f"starts higher, such as ss.mixing.Uniform(low, high)."
            )

    def prepared(self, mixing: dist.Distribution | None) -> ScannedPotential:
        landscape, known = self._scanned()
        table: Interpolant | None
        if known:
            table = known.table
        else:
            # A table pays only where there are many values of β to integrate over.
            few = mixing is None or all(map(levels_of, members(mixing)))
            table = None if few else partition.tabulated(landscape)
        valid = (
            True
            if mixing is None
            else _has_z(mixing, known.critical if known else landscape.critical)
        )
        valid &= True if table is None else table.error < epsilon() ** 0.25
        return ScannedPotential(Partition(landscape, table), jnp.where(valid, 0.0, jnp.nan))

    def log_partition(self, beta: ArrayLike) -> Array:
        """log Z(β), which is inf where the integral diverges."""
        law, beta = self.prepared(None), as_default(beta)
        return _evaluate(law.log_z, jnp.log(beta)) - beta * law.log_z.landscape.floor

    def given(self, beta: ArrayLike) -> dist.Distribution:
        return Superstatistics(self, dist.Delta(beta))

    def standard(self) -> dist.Distribution:
        return dist.Normal()

    def from_standard(self, standard: Array, beta: Array) -> Array:
        return self.at_log_beta(standard, jnp.log(as_default(beta)))

    def at_log_beta(self, standard: Array, log_beta: Array) -> Array:
        return partition.draw(self._scanned()[0], standard, log_beta)
