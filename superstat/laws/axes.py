"""The parts that mixing laws are made of: single levels, and densities along an axis.

An axis is a coordinate w that covers the whole line, in which a density has no edge and no pole.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr

from superstat.laws.kernel import Kernel, Terms, flat
from superstat.laws.numerics import gamma_ratio, panels, roots
from superstat.laws.numerics.logs import capped_exp, log_add, safe_log
from superstat.laws.numerics.panels import FAR
from superstat.laws.numerics.peak_area import log_peak_area
from superstat.laws.numerics.special import log_gamma_density
from superstat.laws.numerics.traced import STATIC


class Part(ABC):
    origin: Array  # A typical log β. It has the batch shape.

    @abstractmethod
    def log_average(self, kernel: Kernel) -> Array: ...

    @abstractmethod
    def log_prob(self, x: Array) -> Array:
        """At x = log β: the log density of β, or the log probability of a level."""

    @abstractmethod
    def draw(self, kernel: Kernel, normal: Array) -> Array:
        """The log β at the same quantile of this law times the kernel as the number `normal`."""

    def log_moment(self, power: Array, origin: Array) -> Array:
        """log ⟨(β/exp(origin))^power⟩, which is inf where it diverges."""
        return self.log_average(flat().times_power(power, origin))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Level(Part):
    origin: Array

    def log_average(self, kernel: Kernel) -> Array:
        return kernel(self.origin)

    def log_prob(self, x: Array) -> Array:
        return jnp.where(x == self.origin, 0.0, -jnp.inf)

    def draw(self, kernel: Kernel, normal: Array) -> Array:
        return self.origin + jnp.zeros_like(normal)


class Axis(Part):
    """By default w is log β less `origin`."""

    slots: ClassVar = 32  # For the adaptive rule.

    @abstractmethod
    def log_density(self, w: Array) -> Array: ...

    @abstractmethod
    def landmarks(self) -> list[Array]: ...

    def log_beta(self, w: Array) -> Array:
        return self.origin + w

    def position(self, x: Array) -> Array:
        """The w of this log β. It is ±inf outside the support."""
        return x - self.origin

    def log_prob(self, x: Array) -> Array:
        return self.log_density(x - self.origin) - x

    def _problem(self, kernel: Kernel) -> tuple[Any, Any, Any, list[Array]]:
        def log_f(w: Array) -> Array:
            return self.log_density(w) + kernel.shape_at(self.log_beta(w))

        low, high = (
            end if x is None else jnp.clip(self.position(x), -FAR, FAR)
            for x, end in [(kernel.low, -FAR), (kernel.high, FAR)]
        )
        # A kernel that is flat has its landmarks at infinity.
        own = [jnp.where(jnp.isinf(x), 0.0, self.position(x)) for x in kernel.landmarks]
        return log_f, low, high, [*self.landmarks(), *own]

    def log_average(self, kernel: Kernel) -> Array:
        def integrate(points: Kernel) -> Array:
            problem = self._problem(replace(points, rule=kernel.rule))
            return panels.trusted(*panels.integrate(*problem, self.slots))

        points = replace(kernel, rule=None, constant=None, terms=None)
        return scaled(kernel, panels.in_chunks(integrate, points, self.origin.shape))

    def draw(self, kernel: Kernel, normal: Array) -> Array:
        problem = self._problem(kernel)
        found = panels.mesh(*problem, self.slots)
        w = panels.invert(problem[0], found, normal)
        # The gradient of the root of cdf(w) = Φ(normal), taken in the nearer tail.
        log_f, low, high, landmarks = problem
        upper = normal > 0
        limits = jnp.where(upper, w, low), jnp.where(upper, high, w)
        tail = panels.integrate(log_f, *limits, landmarks, self.slots)[0]
        tail -= panels.integrate(*problem, self.slots)[0]
        goal = jnp.log(ndtr(jnp.where(upper, -normal, normal)))
        return self.log_beta(roots.as_quantile(w, upper, tail, goal, log_f(w) - found.log_total))


def scaled(kernel: Kernel, log_integral: Array) -> Array:
    """Where the local density is 0 for every β, so is its average, whatever the rest does."""
    return jnp.where(kernel.constant == -jnp.inf, -jnp.inf, kernel.constant + log_integral)


def at_origin(terms: Terms, origin: Array) -> tuple[Array, Array, Array]:
    """The power, and the energy in units of 1/exp(origin) as `Energy.factored` gives it."""
    unit, shift = terms.energy.factored()
    power, unit, shift = jnp.broadcast_arrays(terms.power, unit, shift + origin)
    return power, unit, shift


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GammaAxis(Axis):
    """β/exp(origin) is a gamma variable of mean 1, or the inverse of one."""

    origin: Array
    shape: Array
    inverse: bool = field(metadata=STATIC)

    def log_density(self, w: Array) -> Array:
        return log_gamma_density(-w if self.inverse else w, self.shape)

    def landmarks(self) -> list[Array]:
        span = 32 / self.shape + 8 * self.shape**-0.5
        marks = [-span, 0 * span, jnp.log1p(span)]
        return [-mark for mark in marks] if self.inverse else marks

    def log_moment(self, power: Array, origin: Array) -> Array:
        signed = -power if self.inverse else power
        exists = signed > -self.shape
        relative = gamma_ratio.log_moment(jnp.where(exists, signed, 0.0), 1 / self.shape)
        return jnp.where(exists, relative + power * (self.origin - origin), jnp.inf)

    def log_average(self, kernel: Kernel) -> Array:
        if kernel.terms is None or not self.inverse:
            return super().log_average(kernel)
        power, unit, shift = at_origin(kernel.terms, self.origin)
        order = power - self.shape
        diverges = (unit == 0) & (order >= 0)
        order = jnp.where(diverges, -1.0, order)
        # At the mode, rising − falling = order, and rising·falling = energy·shape.
        scale = lax.stop_gradient(
            log_add(jnp.log(abs(order)), (safe_log(unit) + shift + jnp.log(self.shape)) / 2)
        )
        ratio, product = order * jnp.exp(-scale), unit * capped_exp(shift - 2 * scale) * self.shape
        size = jnp.where(order < 0, -ratio, ratio)
        larger = scale + jnp.log((size + jnp.sqrt(ratio**2 + 4 * product)) / 2)
        from_energy = larger - jnp.log(jnp.where(order < 0, 1.0, unit)) - shift
        mode = jnp.where(order < 0, jnp.log(self.shape) - larger, from_energy)
        # A second pass removes the rounding of the logarithms, which a narrow peak would feel.
        rising, falling = unit * capped_exp(shift + mode), self.shape * capped_exp(-mode)
        mode += (power - rising + self.shape * jnp.expm1(-mode)) / (rising + falling)
        rising, falling = unit * capped_exp(shift + mode), self.shape * capped_exp(-mode)
        height = self.log_density(mode) + kernel.shape_at(self.origin + mode)
        area = log_peak_area(rising, falling, None)
        return scaled(kernel, jnp.where(diverges, jnp.inf, height + area))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NormalAxis(Axis):
    """log β is normal, with the mean `origin`."""

    origin: Array
    scale: Array

    def log_density(self, w: Array) -> Array:
        return -0.5 * (w / self.scale) ** 2 - jnp.log(self.scale * math.sqrt(2 * math.pi))

    def landmarks(self) -> list[Array]:
        return [-8 * self.scale, 0 * self.scale, 8 * self.scale]

    def log_moment(self, power: Array, origin: Array) -> Array:
        return power * (self.origin - origin) + (power * self.scale) ** 2 / 2

    def log_average(self, kernel: Kernel) -> Array:
        if kernel.terms is None:
            return super().log_average(kernel)
        power, unit, shift = at_origin(kernel.terms, self.origin)
        variance = self.scale**2
        # The mode solves v + log v = t, where v = variance·energy·exp(mode): Lambert's function.
        level = safe_log(unit) + shift + jnp.log(variance)
        t = level + variance * power
        v = jnp.logaddexp(0.0, t)
        v *= 1 - jnp.log1p(v) / (2 + v)
        mode = lax.stop_gradient(jnp.where(t > 1, jnp.log(v) - level, variance * power - v))
        for _ in range(3):
            rising = unit * capped_exp(shift + mode)
            mode += (variance * (power - rising) - mode) / (variance * rising + 1)
        height = self.log_density(mode) + kernel.shape_at(self.origin + mode)
        area = log_peak_area(
            unit * capped_exp(shift + mode), None, jnp.broadcast_to(1 / variance, mode.shape)
        )
        return scaled(kernel, height + area)
