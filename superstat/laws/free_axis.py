"""The axis of any density for β, of which only the support and the values are known."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from superstat.compiling import compiled
from superstat.laws.edged_axes import EdgedAxis
from superstat.laws.kernel import flat
from superstat.laws.numerics import peaks
from superstat.laws.numerics.logs import (
    epsilon,
    float_type,
    log_largest,
    safe_log,
)
from superstat.laws.numerics.traced import Traced

_SCAN_POINTS = 1501
_PEAKS = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FreeAxis(EdgedAxis):
    """A density that has been scanned for its peaks and its tails.

    Where β rounds to an edge or overflows, the density goes on as the power law that it has
    reached by then. That gives poles their whole mass, and tells which moments exist.
    """

    log_f: Traced
    low: Array
    high: Array | None
    origin: Array
    peaks: Array
    ends: Array  # The range of w in which `log_f` is used, on a leading axis.
    slopes: Array
    log_norm: Array
    slots: ClassVar = 48

    def _at(self, w: Array) -> Array:
        if self.high is None:
            return self.log_f(self.low + jnp.exp(w))
        return self.log_f(self.low * jax.nn.sigmoid(-w) + self.high * jax.nn.sigmoid(w))

    def _continued(self, w: Array) -> Array:
        used = jnp.clip(w, *self.ends)
        slope = jnp.where(w < used, self.slopes[0], self.slopes[1])
        return self._at(used) + slope * (w - used) - self.log_norm

    def log_density(self, w: Array) -> Array:
        return self._continued(w) + self._log_stretch(w)

    def log_prob(self, x: Array) -> Array:
        w = jnp.clip(self.position(x), -log_largest(), log_largest())
        outside = (x < safe_log(self.low)) | (
            False if self.high is None else x > jnp.log(self.high)
        )
        return jnp.where(outside, -jnp.inf, self._continued(w))

    def landmarks(self) -> list[Array]:
        return [self.peaks.min(axis=0) - 30, *self.peaks, self.peaks.max(axis=0) + 30]


def _representable(low: Array, high: Array | None) -> Array:
    """The range of w in which β is a number that differs clearly from its edges."""
    far, margin = 0.9 * log_largest(), 2 / 3 * math.log(epsilon())
    if high is None:
        return jnp.stack([jnp.maximum(safe_log(low) + margin, -far), jnp.full_like(low, far)])
    log_width = jnp.log(high - low)
    first = jnp.maximum(safe_log(low) + margin, -far) - log_width
    return jnp.stack([jnp.minimum(first, -2), jnp.maximum(log_width - jnp.log(high) - margin, 2)])


@compiled
def free_axis(log_f: Traced, low: Array, high: Array | None) -> FreeAxis:
    """Scan the density for its peaks and its tails, and normalise it."""
    low = jnp.broadcast_to(low, log_f.shape)
    zero = jnp.zeros_like(low)
    ends = lax.stop_gradient(_representable(low, high))
    axis = FreeAxis(log_f, low, high, zero, zero[None], ends, jnp.zeros_like(ends), zero)

    def height(w: Array) -> Array:
        values = lax.stop_gradient(axis.log_density(w))
        return jnp.where(jnp.isfinite(values), values, -jnp.inf)

    # The scan is densest where β is near 1.
    share = np.linspace(0, 1, _SCAN_POINTS, dtype=float_type()).reshape(-1, *[1] * low.ndim)
    first, last = jnp.arcsinh(ends / 10)
    scan = 10 * jnp.sinh(first + (last - first) * share)
    heights = height(scan)
    found = peaks.highest(height, scan, heights, jnp.asarray(True), _PEAKS, rounds=6)

    # A density that stops being finite far down its tail has overflowed; elsewhere it has ended.
    finite = jnp.isfinite(heights)
    index = jnp.stack([finite.argmax(axis=0), _SCAN_POINTS - 1 - finite[::-1].argmax(axis=0)])
    place, depth = (jnp.take_along_axis(x, index, 0) for x in (scan, heights.max(0) - heights))
    outward = jnp.stack([zero - 1, zero + 1])
    distant = outward * (place - found[0]) > log_largest() / 16
    # Stepping back leaves the numbers that underflow has already robbed of digits.
    ends = jnp.where(distant & (depth > 0), place - 0.1 * (place - found[0]), ends)
    reaches_end = index == jnp.array([0, _SCAN_POINTS - 1]).reshape(-1, *[1] * low.ndim)
    ends = jnp.where(reaches_end, place, ends)
    probes = jnp.stack([ends, ends - outward])
    usable = jnp.isfinite(lax.stop_gradient(axis._at(probes))).all(axis=0)
    outer, inner = axis._at(jnp.where(usable, probes, found[0]))
    axis = replace(axis, peaks=found, ends=ends, slopes=outward * (outer - inner))
    origin = lax.stop_gradient(axis.log_beta(found[0]))
    return replace(axis, origin=origin, log_norm=axis.log_average(flat()))
