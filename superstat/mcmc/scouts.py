"""Scouts: searches that set out from far away, to find the modes that the chains have missed.

They are not chains themselves, since under a vague prior many never come back. Only a scout that
stands on a separate hill of some weight gets chains, which R-hat then sets against the others.
"""

from typing import NamedTuple

import numpy as np

from superstat.mcmc import hills

_NEAREST, _FARTHEST = 3.0, 1e6  # In widths of the target.
_LOG_REACH = 12.0  # For a coordinate that is a logarithm.
_LEAST_LOG_SHARE = -7.0
_WAYPOINTS = (0.05, 0.25, 0.5, 0.75, 0.95)
_LEAST_VALLEY = 2.0
_OUTLYING = 8.0  # Widths beyond the range of the chains.
_MOST_CLIMBS, _MOST_RETURNS = 4, 2  # A return is a climb that leads to the chains' own hill.
_FEW_DIMENSIONS, _MANY_DIMENSIONS = 10, 50


class Spots(NamedTuple):
    """Where searches have ended, on the host. They lie along the last axis."""

    position: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray
    log_step: np.ndarray

    def take(self, chosen: np.ndarray) -> "Spots":
        return Spots(*(rows[..., chosen] for rows in self))

    def with_some(self, chosen: np.ndarray, new: "Spots") -> "Spots":
        changed = Spots(*(rows.copy() for rows in self))
        for rows, values in zip(changed, new, strict=True):
            rows[..., chosen] = values
        return changed

    @property
    def rough_log_weights(self) -> np.ndarray:
        return self.log_density + self.log_step.sum(axis=0)


def together(parts: list[Spots]) -> Spots:
    return Spots(*(np.concatenate(rows, axis=-1) for rows in zip(*parts, strict=True)))


def far_points(
    terrain: hills.Terrain, centre: np.ndarray, is_log: np.ndarray, count: int
) -> np.ndarray:
    directions = terrain.rng.normal(size=(len(centre), count))
    # With many coordinates, chance alone would never give them all one sign.
    directions[:, 0::4], directions[:, 1::4] = abs(directions[:, 0::4]), -abs(directions[:, 1::4])
    radii = np.exp(terrain.rng.uniform(np.log(_NEAREST), np.log(_FARTHEST), count))
    offsets = terrain.scales[:, None] * directions * radii
    within = _LOG_REACH * terrain.rng.random(offsets.shape)
    return centre[:, None] + np.where(is_log[:, None], np.clip(offsets, -within, within), offsets)


def _separated(terrain: hills.Terrain, chains: Spots, scouts: Spots) -> np.ndarray:
    """Which scouts have a valley between them and the nearest chain, or stand far above all."""
    own, points = chains.position, scouts.position
    mine, theirs = ((x - own[:, :1]) / terrain.scales[:, None] for x in (own, points))
    nearest = chains.take(np.argmin(np.sum(mine**2, axis=0) - 2 * theirs.T @ mine, axis=1))
    way = [terrain.heights(points + share * (nearest.position - points)) for share in _WAYPOINTS]
    profiles = np.vstack([scouts.log_density, *way, nearest.log_density])
    rims = np.minimum(np.maximum.accumulate(profiles), np.maximum.accumulate(profiles[::-1])[::-1])
    on_spike = scouts.log_density > chains.log_density.max() + 5 + 3 * len(own) ** 0.5
    return np.any(profiles < rims - _LEAST_VALLEY, axis=0) | on_spike


def _excess(terrain: hills.Terrain, chains: Spots, points: np.ndarray) -> np.ndarray:
    """How many widths each coordinate lies beyond the range of the chains."""
    low, high = (end(chains.position, axis=1, keepdims=True) for end in (np.min, np.max))
    return np.maximum(low - points, points - high) / terrain.scales[:, None]


def _candidates(terrain: hills.Terrain, chains: Spots, scouts: Spots) -> Spots:
    """The scouts that are worth a climb, the most promising first."""
    scouts, size = scouts.take(np.argsort(-scouts.rough_log_weights)), len(scouts.position)
    promising = scouts.rough_log_weights >= chains.rough_log_weights.min() + _LEAST_LOG_SHARE
    # In many dimensions the way between two draws leads uphill, which can hide a valley.
    outlying = _excess(terrain, chains, scouts.position).max(axis=0) > _OUTLYING
    if size > _MANY_DIMENSIONS:  # Climbs are then costly.
        return scouts.take(np.flatnonzero(promising & outlying)[:1])
    apart = _separated(terrain, chains, scouts) | (promising & outlying & (size > _FEW_DIMENSIONS))
    return scouts.take(apart & (scouts.log_density > -np.inf))


def _heavy_hills(terrain: hills.Terrain, best: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    hill = home = hills.measure(terrain, best, terrain.heights(best[:, None])[0])
    heights, found, returns = terrain.heights(points), [], 0
    left = np.flatnonzero(heights > -np.inf)
    for _ in range(_MOST_CLIMBS):
        left = left[~hill.explains(points[:, left], heights[left])]
        if not left.size or returns == _MOST_RETURNS:
            break
        first, left = left[0], left[1:]
        hill = hills.measure(terrain, points[:, first], heights[first], home.log_weight - 3)
        heavy = hill.found and hill.log_weight > home.log_weight + _LEAST_LOG_SHARE
        if home.explains(hill.position[:, None], np.array([hill.height]))[0]:
            returns += 1
        # Far out, a density may be all rounding, which makes peaks that no normal law fits.
        elif heavy and hill.misfit(terrain) < 2 + len(best) / 2:
            found.append(hill.position)
    return found


@np.errstate(all="ignore")
def finds(terrain: hills.Terrain, chains: Spots, scouts: Spots) -> list[np.ndarray]:
    """A position on each separate hill that holds a thousandth of the chains' weight or more."""
    points = _candidates(terrain, chains, scouts).position
    best = chains.position[:, np.argmax(chains.log_density)]
    if not points.size:
        return []
    if len(best) <= hills.MOST_DIMENSIONS:
        return _heavy_hills(terrain, best, points)
    axes = np.argsort(-_excess(terrain, chains, points)[:, 0])[:_MANY_DIMENSIONS]
    part = hills.Section(terrain, best, axes)
    found = _heavy_hills(part, best[axes], points[axes])
    return [part.whole(position[:, None])[:, 0] for position in found]
