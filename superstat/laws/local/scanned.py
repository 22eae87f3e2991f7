"""The marginal's integrals for a potential that has been scanned."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from superstat.laws import partition
from superstat.laws.axes import Level, Part
from superstat.laws.kernel import Energy, Kernel, around, pooled, times_beta
from superstat.laws.local.base import Integrand, Tails
from superstat.laws.measure import Measure
from superstat.laws.numerics.logs import as_default, log_sum
from superstat.laws.numerics.table import tabulate
from superstat.laws.partition import Partition, Weight

# The marginal's log density is tabulated as asinh(value/_SQUEEZE), down to −_DEEPEST.
_SQUEEZE, _DEEPEST = 30.0, 1e30


def _unsqueezed(values: Array) -> Array:
    return _SQUEEZE * jnp.sinh(values)


def _normalised(log_z: Partition, x: Array, size: Array, unit: Array, shift: Array) -> Array:
    return -times_beta(unit, shift, x) - jnp.where(size == 0, 0.0, size * log_z(x))


class ScannedPotential(Integrand):
    """`Boltzmann` as arrays. `fault` is NaN where Z does not exist, and 0 otherwise."""

    arrays = ("log_z", "fault")

    def __init__(self, log_z: Partition, fault: Array) -> None:
        self.log_z, self.fault = log_z, fault

    @property
    def some_value(self) -> Array:
        return self.log_z.landscape.centre

    def with_batch_axes(self, axes: Callable) -> "ScannedPotential":
        return self

    def _kernel(self, energy: Energy, size: Array) -> Kernel:
        wall = energy.log == jnp.inf
        energy = Energy(*(jnp.where(wall, 1.0, form) for form in energy))
        landmarks = around(jnp.log(jnp.maximum(size / 2, 1.0)) - energy.log, size / 2)
        constant = jnp.where(wall, -jnp.inf, self.fault)
        return Kernel(
            Partial(_normalised, self.log_z), (size, *energy.factored()), constant, landmarks
        )

    def likelihood(self, u: Array, mask: Array | None = None) -> Kernel:
        energy = self.log_z.landscape.energy(u).pooled(mask)
        return self._kernel(energy, pooled(jnp.ones_like(u), mask))

    def _weight(self, part: Part) -> tuple[Weight, tuple[int, ...], Array]:
        """The marginal's log density by energy, its batch shape, and NaN where it failed.

        It depends on u only through the energy, so one table serves every point and every tail.
        """
        if isinstance(part, Level):
            return partition.boltzmann_weight, (), self.fault

        def squeezed(log_energy: Array) -> tuple[Array, Array]:
            one = jnp.ones_like(log_energy)
            kernel = self._kernel(Energy(jnp.exp(jnp.clip(log_energy, -30, 30)), log_energy), one)
            values = jnp.maximum(part.log_average(kernel), -_DEEPEST)
            return jnp.arcsinh(jnp.minimum(values, _DEEPEST) / _SQUEEZE), 0 * one

        steps = np.array([4, 8, 14, 24, 70, 220, 700])
        offsets = as_default([*-steps[::-1], 0, *steps]).reshape(-1, *[1] * part.origin.ndim)
        table = tabulate(squeezed, offsets - part.origin, -np.arcsinh(_DEEPEST**0.6), _unsqueezed)

        def weight(energy: Energy, _: Array) -> Array:
            log_energy = jnp.where(jnp.isinf(energy.log), table.low, energy.log)
            value = _unsqueezed(table(log_energy)) + table.overshoot(log_energy)
            return jnp.where(energy.log == jnp.inf, -jnp.inf, value)

        return weight, part.origin.shape, jnp.where(jnp.isnan(table.error), jnp.nan, self.fault)

    def tails_over(self, part: Part) -> Callable[[Array], Tails]:
        weight, shape, fault = self._weight(part)

        def tails(u: Array) -> Tails:
            below, above = partition.log_tails(self.log_z.landscape, weight, shape, part.origin, u)
            return below + fault, above + fault

        return tails

    def typical(self, log_beta: Array) -> tuple[Array, Array]:
        return self.log_z.landscape.centre, self.log_z.landscape.reach(-log_beta)

    def moments(self, measure: Measure) -> tuple[Array, Array]:
        landscape = self.log_z.landscape

        def halves(component: Any) -> Array:
            weight, shape, fault = self._weight(component.part)
            origin = component.part.origin + jnp.zeros_like(component.log_weight)
            return partition.log_half_moments(landscape, weight, shape, origin) + fault

        first, second = measure.total(halves)
        offset, square = jnp.exp(first[1]) - jnp.exp(first[0]), jnp.exp(log_sum(second))
        return landscape.centre + offset, square - jnp.where(jnp.isinf(square), 0.0, offset) ** 2
