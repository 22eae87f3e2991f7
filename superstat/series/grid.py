"""Grids in log β, with their nodes where the series needs them.

The nodes are a smooth function of their index. A sum over them is then a trapezoid rule on a smooth
integrand, whose error falls faster than any power of the number of nodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import integrate, interpolate, ndimage, optimize

_REACH = 160.0
_AXIS_POINTS = 6000
_OVERSAMPLING = 8
# Expected numbers of values: that may lie beyond each end, and that are worth no node.
_LOST, _NEGLIGIBLE = 1e-3, 1e-2
_MARGIN = 1.5  # Nodes beyond each end of the range.


class Grid(NamedTuple):
    """The filter runs on the `live` nodes. The others hold mass of f(β) that no value supports."""

    nodes: np.ndarray
    log_widths: np.ndarray
    live: slice

    @property
    def size(self) -> int:
        return self.live.stop - self.live.start

    def split(self, parts: int) -> "Grid":
        """With so many nodes in place of each, the first of which is the old one."""
        curve = interpolate.CubicHermiteSpline(
            np.arange(len(self.nodes)), self.nodes, np.exp(self.log_widths)
        )
        index = np.arange(len(self.nodes) * parts) / parts
        log_widths = np.log(np.maximum(curve(index, 1) / parts, 1e-12))
        live = slice(self.live.start * parts, self.live.stop * parts)
        return Grid(curve(index), log_widths, live)


class NodeDensity(NamedTuple):
    """What one model asks of a grid: a relative density of nodes, and a range to cover."""

    nodes: np.ndarray
    density: np.ndarray
    low: float
    high: float

    def shifted(self, by: float) -> "NodeDensity":
        return NodeDensity(self.nodes + by, self.density, self.low + by, self.high + by)

    @property
    def spills(self) -> bool:
        return self.low < self.nodes[0] or self.high > self.nodes[-1]


def node_density(
    grid: Grid, visits: np.ndarray, log_weights: np.ndarray, information: np.ndarray, T: float
) -> NodeDensity:
    """From the expected `visits` to each live node.

    `information` is that of one value on log β, at each of them.
    """
    nodes, log_widths = grid.nodes[grid.live], grid.log_widths[grid.live]
    log_density = np.maximum(log_weights - log_widths, -1e12)
    bend = -np.gradient(np.gradient(log_density, nodes), nodes)
    # A law that is narrower than the whole series can resolve needs no more nodes for that.
    resolution = np.sqrt(information * T + np.clip(bend, 0, information * visits.sum()))
    # The error of a sum falls exponentially with the density, so a logarithm of the stake will do.
    stake = np.log1p(visits / np.exp(log_widths) / resolution / _NEGLIGIBLE)
    density = ndimage.maximum_filter1d(resolution * stake, 3)

    first = np.searchsorted(np.cumsum(visits), _LOST)
    last = len(nodes) - 1 - np.searchsorted(np.cumsum(visits[::-1]), _LOST)
    more = max(np.ptp(nodes) / 2, 1.0)
    low = nodes[first - 1] if first else nodes[0] - more
    high = nodes[last + 1] if last + 1 < len(nodes) else nodes[-1] + more
    return NodeDensity(nodes, density, max(low, -0.95 * _REACH), min(high, 0.95 * _REACH))


@dataclass(frozen=True, eq=False)
class GridLayout:
    """Where nodes should be dense, for a grid of any size."""

    densities: Sequence[NodeDensity]

    def grid(self, size: int) -> Grid:
        low = min(wanted.low for wanted in self.densities)
        high = max(wanted.high for wanted in self.densities)
        far = np.geomspace(1e-3 * (high - low), 2 * _REACH, 200)
        known = [wanted.nodes for wanted in self.densities]
        axis = np.concatenate([low - far, np.linspace(low, high, _AXIS_POINTS), high + far, *known])
        axis = np.unique(np.clip(axis, -_REACH, _REACH))
        asked = [np.interp(axis, each.nodes, each.density, 0, 0) for each in self.densities]
        density = np.maximum(np.max(asked, axis=0), 1e-9)
        slope = 0.4 * (48 / size) ** 0.5 * axis

        def index(log_scale: float) -> np.ndarray:
            # From one node to the next, the spacing changes by a bounded factor.
            spacing = np.exp(log_scale) / density
            rising = np.minimum.accumulate(spacing - slope) + slope
            falling = np.minimum.accumulate((spacing + slope)[::-1])[::-1] - slope
            spacing = np.maximum(np.minimum(rising, falling), 1e-12)
            return integrate.cumulative_trapezoid(1 / spacing, axis, initial=0)

        def excess(log_scale: float) -> float:
            return np.ptp(np.interp([low, high], axis, index(log_scale))) + 2 * _MARGIN + 1 - size

        indices = index(optimize.brentq(excess, -20, 30, xtol=1e-5))
        indices -= np.interp(low, axis, indices) - _MARGIN
        before, end = max(int(-indices[0]), 0), max(int(indices[-1]), size)
        fine = np.arange(-before * _OVERSAMPLING, end * _OVERSAMPLING) / _OVERSAMPLING
        nodes, widths = (
            ndimage.gaussian_filter1d(
                np.interp(fine, indices, axis), _OVERSAMPLING, 0, order, mode="nearest", truncate=7
            )[::_OVERSAMPLING]
            for order in (0, 1)
        )
        log_widths = np.log(np.maximum(widths * _OVERSAMPLING, 1e-12))
        return Grid(nodes, log_widths, slice(before, before + size))
