"""Axes of laws whose support has edges."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from superstat.laws.axes import Axis, at_origin, scaled
from superstat.laws.kernel import Kernel
from superstat.laws.numerics.logs import as_default, capped_exp, log1m_exp, log_add, safe_log
from superstat.laws.numerics.peak_area import log_cut_peak_area
from superstat.laws.parameters import quotient


class EdgedAxis(Axis):
    """β = low + exp(w), or low + (high − low)·sigmoid(w)."""

    low: Array
    high: Array | None

    def _log_offset(self, w: Array) -> Array:
        return w if self.high is None else jnp.log(self.high - self.low) + jax.nn.log_sigmoid(w)

    def _log_stretch(self, w: Array) -> Array:
        """log dβ/dw."""
        return self._log_offset(w) + (0.0 if self.high is None else jax.nn.log_sigmoid(-w))

    def log_beta(self, w: Array) -> Array:
        return log_add(safe_log(self.low), self._log_offset(w))

    def position(self, x: Array) -> Array:
        below = x <= safe_log(self.low)
        above = False if self.high is None else x >= jnp.log(self.high)
        x = jnp.where(below | above, self.origin, x)
        w = x + log1m_exp(safe_log(self.low) - x)
        if self.high is not None:
            w -= jnp.log(self.high) + log1m_exp(x - jnp.log(self.high))
        return jnp.where(below, -jnp.inf, jnp.where(above, jnp.inf, w))

    def log_moment(self, power: Array, origin: Array) -> Array:
        # However little mass a tail has, its power law decides whether the moment exists.
        w = as_default([[-2e3, 2e3], [-1e3, 1e3]]).reshape(
            2, 2, *[1] * max(power.ndim, self.low.ndim)
        )
        farther, far = lax.stop_gradient(self.log_density(w) + power * self.log_beta(w))
        diverges = (farther - far > -0.1).any(axis=0)
        return jnp.where(diverges, jnp.inf, super().log_moment(power, origin))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UniformAxis(EdgedAxis):
    low: Array
    high: Array
    origin: Array

    def log_density(self, w: Array) -> Array:
        return jax.nn.log_sigmoid(w) + jax.nn.log_sigmoid(-w) + jnp.zeros_like(self.origin)

    def log_prob(self, x: Array) -> Array:
        inside = (safe_log(self.low) <= x) & (x <= jnp.log(self.high))
        return jnp.where(inside, -jnp.log(self.high - self.low), -jnp.inf)

    def landmarks(self) -> list[Array]:
        return [as_default(w) for w in (-30, 0, 30)]

    def log_average(self, kernel: Kernel) -> Array:
        """An incomplete gamma function, taken as one integral: a difference of two would cancel."""
        if kernel.terms is None:
            return super().log_average(kernel)
        top = jnp.log(self.high)
        power, unit, shift = at_origin(kernel.terms, top)
        # In log β less `top`. The first form keeps the digits of a narrow range.
        share = quotient(self.high - self.low, self.high)
        narrow = jnp.log1p(-jnp.minimum(share, 0.5))
        start = jnp.where(share < 0.5, narrow, safe_log(self.low) - top)
        mode = lax.stop_gradient(jnp.log1p(power) - safe_log(unit) - shift)
        at_start = mode <= start
        peak = jnp.where(at_start, start, jnp.minimum(mode, 0.0))
        rising = unit * capped_exp(shift + peak)
        before = jnp.where(at_start, 0.0, peak - start)
        area = log_cut_peak_area(power + 1 - rising, rising, before, -peak)
        return scaled(kernel, kernel.shape_at(top + peak) + peak + area - jnp.log(share))
