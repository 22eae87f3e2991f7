"""A scan of a potential V(u): its wells, its widths at each energy, and how its tails grow.

Integrals over u run along u = origin + scale·sinh(w), which is straight near a well and
logarithmic far from it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from superstat.compiling import compiled
from superstat.laws.kernel import Energy
from superstat.laws.numerics import peaks
from superstat.laws.numerics.logs import (
    epsilon,
    float_type,
    log1m_exp,
    log_add,
    log_largest,
    safe_log,
)
from superstat.laws.numerics.panels import FAR
from superstat.laws.numerics.traced import STATIC, Traced

_DISTANCES = 4000
_WELLS = 6
_PROBE = 0.5  # The step in log distance from which a tail's growth is read.
_SIDES = (-1.0, 1.0)


@jax.tree_util.register_static
class Span(tuple):
    """The two ends of the support, which may be infinite."""


def _distances() -> np.ndarray:
    """Distances from tiny to huge, which lie 2.5% apart near 1. Their squares do not overflow."""
    reach = math.asinh(0.45 * log_largest() / 12)
    return np.array(np.exp(12 * np.sinh(np.linspace(-reach, reach, _DISTANCES))), float_type())


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Landscape:
    potential: Traced
    low: float = field(metadata=STATIC)
    high: float = field(metadata=STATIC)
    centre: Array  # The lowest point.
    floor: Array  # V there. Energies are counted from it.
    wells: Array
    barriers: Array  # (side, distance): the highest energy between the centre and there.
    far: Array  # For each side, the distance past which V is continued from its growth so far.
    growth: Array  # For each side there: the energy, and the two numbers of `_growth`.
    critical: Array  # Z(β) is finite only for β above this.
    finest: Array  # The least energy that rounding leaves meaningful.

    def energy(self, u: Array, log_extra: ArrayLike = 0.0) -> Energy:
        """V − floor at u, or exp(log_extra) times as far from the centre."""
        right = u > self.centre
        far, top, last, exponent = (
            jnp.where(right, pair[1], pair[0]) for pair in (self.far, *self.growth)
        )
        past = safe_log(abs(u - self.centre)) + log_extra - jnp.log(far)
        beyond = past > 0
        inside = jnp.where(u < self.low, self.low, jnp.where(u > self.high, self.high, u))
        value = self.potential(jnp.where(beyond, self.centre, inside)) - self.floor
        value = jnp.where(jnp.isnan(value) & ~jnp.isnan(u), jnp.inf, value)
        value = jnp.where(value < 0, value - lax.stop_gradient(value), value)
        past, rate = jnp.where(beyond, past, 1.0), jnp.where(exponent > 0, exponent, 1.0)
        powerlike = rate * past + log1m_exp(-rate * past) - log1m_exp(-rate * _PROBE)
        gain = safe_log(last) + jnp.where(exponent > 0, powerlike, jnp.log(past / _PROBE))
        continued = log_add(safe_log(top), gain)
        return Energy(
            jnp.where(beyond, jnp.exp(jnp.minimum(continued, log_largest())), value),
            jnp.where(beyond, continued, safe_log(value)),
        )

    def reach(self, log_energy: Array) -> Array:
        """How far from the centre, on the wider side, V first rises by this energy."""
        indices = jnp.searchsorted(safe_log(self.barriers.min(axis=0)), log_energy)
        return jnp.asarray(_distances())[jnp.minimum(indices, _DISTANCES - 1)]

    def _log_reach_of(self, side: int, log_energy: Array) -> Array:
        """Like `reach`, for one side, and also where V is continued as a power."""
        indices = jnp.searchsorted(safe_log(self.barriers[side]), log_energy)
        scanned = jnp.log(jnp.asarray(_distances())[jnp.minimum(indices, _DISTANCES - 1)])
        top, _, exponent = self.growth[:, side]
        continued = jnp.log(self.far[side]) + (log_energy - safe_log(top)) / exponent
        return jnp.where((exponent > 0) & (log_energy > safe_log(top)), continued, scanned)

    def path(
        self, log_beta: Array, origin: Array
    ) -> tuple[Callable[[Array], tuple[Array, Energy, Array, Array]], Callable, list]:
        """A coordinate w that suits this β.

        Returns:
            The map from w to u, its energy, log du/dw and log |u − origin|; the map from u to w;
            and landmarks in w.
        """
        width, span = self.reach(-log_beta), self.reach(math.log(40) - log_beta)
        scale = lax.stop_gradient(jnp.maximum(width, abs(self.wells - self.centre).max()))
        limit = 0.9 * log_largest() - jnp.log(jnp.maximum(scale, 1.0))

        def walk(w: Array) -> tuple[Array, Energy, Array, Array]:
            near = jnp.clip(w, -limit, limit)
            step, extra = scale * jnp.sinh(near), abs(w - near)
            log_stretch = jnp.log(scale / 2) + jnp.logaddexp(w, -w)
            u = origin + step
            return u, self.energy(u, extra), log_stretch, safe_log(abs(step)) + extra

        def position(u: Array) -> Array:
            ratio = (jnp.where(jnp.isinf(u), origin, u) - origin) / scale
            return jnp.where(
                jnp.isinf(u),
                jnp.sign(u) * FAR,
                jnp.arcsinh(jnp.clip(ratio, -jnp.exp(limit), jnp.exp(limit))),
            )

        marks = [self.centre - span, self.centre, self.centre + span, *self.wells]
        # When it is very hot, the mass lies far out in w, in a separate peak on each side.
        outer = [self._log_reach_of(side, -log_beta) - jnp.log(scale / 2) for side in (0, 1)]
        outer = [sign * jnp.maximum(w, 12.0) for sign, w in zip(_SIDES, outer, strict=True)]
        return walk, position, [*map(position, marks), *outer]


def _find_wells(heights_at: Callable, low: float, high: float) -> tuple[Array, Array]:
    """The lowest point and other wells. Each scan is finest about the best point of the last."""
    offsets = np.concatenate([-_distances()[::-1], [0], _distances()]).astype(float_type())

    def scan(_: int, found: tuple[Array, Array]) -> tuple[Array, Array]:
        centre = found[0]
        points = jnp.clip(centre + offsets, low, high)
        heights = heights_at(points)
        left, right = heights[: _DISTANCES + 1], heights[_DISTANCES:]
        passes = jnp.concatenate([lax.cummin(left, reverse=True)[:-1], lax.cummin(right)])
        # Rounding makes false wells, which have no barrier to speak of.
        real = heights - passes > math.sqrt(epsilon()) * abs(heights)
        allowed = real & (abs(offsets) > epsilon() ** (1 / 3) * abs(centre))
        wells = peaks.highest(heights_at, points, heights, allowed, _WELLS, rounds=18)
        candidates = jnp.concatenate([centre[None], points[heights.argmax()][None], wells])
        return candidates[heights_at(candidates).argmax()], wells

    start = jnp.asarray(np.clip(0.0, low, high), float_type())
    return lax.fori_loop(0, 4, scan, (start, jnp.zeros(_WELLS, float_type())))


def _growth(energies: Array) -> tuple[Array, Array]:
    """The last rise in V, and the ρ in V ~ distance^ρ, from energies at three falling distances.

    ρ is 0 for a logarithm. The rise is 0 where V grows more slowly than that.
    """
    last, before = -jnp.diff(energies, axis=0)
    rising = (last > 0) & (before > 0)
    exponent = (
        jnp.log(jnp.where(rising, last, 1.0)) - jnp.log(jnp.where(rising, before, 1.0))
    ) / _PROBE
    exponent = jnp.where(abs(exponent) < 1e-3, 0.0, exponent)
    return jnp.where(rising & (exponent >= 0), last, 0.0), exponent


def _finest(potential: Callable, wells: Array, floor: Array, energies: Array) -> Array:
    """The energy below which the width of a well, or V itself, drowns in rounding."""
    root = math.sqrt(epsilon())
    step = jnp.maximum(root * abs(wells), _distances()[0])
    bottom = potential(wells)
    rise = potential(wells + jnp.array(_SIDES)[:, None] * step) - bottom
    rise = jnp.where(jnp.isfinite(rise), rise, 0.0).max(axis=0)
    narrow = jnp.where(bottom - floor <= 50 * rise, rise, 0.0).max()
    # A formula such as 1 − cos(u) cancels, and so rises from its floor in equal steps.
    least = jnp.where(energies > 0, energies, jnp.inf).min()
    steps = jnp.where((energies > 0) & (energies < 64 * least), energies / least, 1.0)
    stepped = (abs(steps - steps.round()).max() < 1e-3) & (steps.max() > 32)
    return jnp.array([narrow, root * abs(floor), jnp.where(stepped, least / root, 0.0)]).max()


@compiled
def scan_potential(potential: Traced, span: Span) -> Landscape:
    low, high = span

    def fixed(u: Array) -> Array:
        values = lax.stop_gradient(potential(jnp.clip(u, low, high)))
        return jnp.where(jnp.isnan(values), jnp.inf, values)

    centre, wells = _find_wells(lambda u: -fixed(u), low, high)
    # V is flat at its lowest point, so the floor has the right gradient though the point has none.
    floor = potential(centre)
    sides, distances = jnp.array(_SIDES)[:, None], _distances()
    points = centre + sides * distances
    inside = (low <= points) & (points <= high)
    energies = jnp.where(inside, fixed(points) - fixed(centre), jnp.inf)
    barriers = lax.cummax(energies, axis=1)

    # Where V stops being finite, it has met a wall, unless a step of its formula has overflowed.
    usable = energies < math.exp(0.9 * log_largest())
    outer = _DISTANCES - 1 - usable[:, ::-1].argmax(axis=1)
    far, top = jnp.asarray(distances)[outer], energies[jnp.arange(2), outer]
    steps = jax.vmap(potential.largest_step)(centre + sides[:, 0] * far)
    overflowed = (outer == _DISTANCES - 1) | (jnp.log(lax.stop_gradient(steps)) > log_largest() / 2)
    is_open = np.isinf([low, high]) & usable.any(axis=1) & overflowed
    probes = sides[:, 0] * far * jnp.exp(-_PROBE * jnp.arange(3))[:, None]
    far_energies = potential(centre + jnp.where(is_open, probes, 0.0)) - floor
    # A V that was higher on the way than it is at the end does not confine.
    lately = jnp.where(usable & (distances > far[:, None] * 1e-4), energies, 0.0).max(axis=1)
    last, exponent = _growth(jnp.where(top >= 0.99 * lately, far_energies, 0.0))
    limit = jnp.where(exponent > 0, 0.0, _PROBE / jnp.where(last > 0, last, 1.0))
    return Landscape(
        potential,
        low,
        high,
        centre,
        floor,
        wells,
        barriers,
        far=jnp.where(is_open, far, jnp.inf),
        growth=jnp.stack([far_energies[0], last, exponent]),
        critical=jnp.where(is_open, jnp.where(last > 0, limit, jnp.inf), 0.0).max(),
        finest=_finest(fixed, jnp.append(wells, centre), fixed(centre), energies),
    )
