"""Scouts: searches that set out from far away, to find the modes that the chains have missed.

They are not chains themselves, since under a vague prior many never come back. Only a scout that
stands on a separate hill of some weight gets chains, which R-hat then sets against the others.
"""

import numpy as np

from superstat.mcmc import hills
from superstat.mcmc.start import Search

_REACH = (3.0, 1e6)  # In widths of the target.
_LOG_REACH = 12.0  # For a coordinate that is a logarithm.
_LEAST_LOG_SHARE = -7.0
_WAYPOINTS = (0.05, 0.25, 0.5, 0.75, 0.95)
_LEAST_VALLEY = 2.0
_MOST_SURVEYS = 4
_MANY_DIMENSIONS = 50  # In more, only a scout that looks as good as a chain is worth a survey.


def far_points(
    terrain: hills.Terrain, centre: np.ndarray, is_log: np.ndarray, count: int
) -> np.ndarray:
    directions = terrain.rng.normal(size=(len(centre), count))
    # With many coordinates, chance alone would never give them all one sign.
    directions[:, 0::4], directions[:, 1::4] = abs(directions[:, 0::4]), -abs(directions[:, 1::4])
    radii = np.exp(terrain.rng.uniform(*np.log(_REACH), count))
    offsets = terrain.scales[:, None] * directions * radii
    within = _LOG_REACH * terrain.rng.random(offsets.shape)
    return centre[:, None] + np.where(is_log[:, None], np.clip(offsets, -within, within), offsets)


def _rough_log_weights(search: Search) -> np.ndarray:
    return np.asarray(search.point.log_density) + np.sum(search.log_step, axis=0)


def _apart(terrain: hills.Terrain, chains: Search, scouts: Search) -> np.ndarray:
    """The scouts that are not on the hill of the nearest chain."""
    own, own_heights = np.asarray(chains.point.position), np.asarray(chains.point.log_density)
    points, heights = np.asarray(scouts.point.position), np.asarray(scouts.point.log_density)
    mine, theirs = ((x - own[:, :1]) / terrain.scales[:, None] for x in (own, points))
    nearest = np.argmin(np.sum(mine**2, axis=0) - 2 * theirs.T @ mine, axis=1)
    way = np.concatenate([points + share * (own[:, nearest] - points) for share in _WAYPOINTS], 1)
    profiles = np.vstack(
        [heights, terrain.heights(way).reshape(len(_WAYPOINTS), -1), own_heights[nearest]]
    )
    rims = np.minimum(np.maximum.accumulate(profiles), np.maximum.accumulate(profiles[::-1])[::-1])
    beyond_valley = np.any(profiles < rims - _LEAST_VALLEY, axis=0)
    on_spike = heights > own_heights.max() + 5 + 3 * len(own) ** 0.5
    return np.flatnonzero((beyond_valley | on_spike) & (heights > -np.inf))


@np.errstate(all="ignore")
def finds(terrain: hills.Terrain, chains: Search, scouts: Search) -> list[np.ndarray]:
    """A position on each separate hill that holds a thousandth of the chains' weight or more."""
    points, heights = np.asarray(scouts.point.position), np.asarray(scouts.point.log_density)
    rough, size = _rough_log_weights(scouts), len(points)
    left = _apart(terrain, chains, scouts)
    left = left[np.argsort(-rough[left])]
    if size > _MANY_DIMENSIONS:
        left = left[rough[left] >= _rough_log_weights(chains).min() + _LEAST_LOG_SHARE][:1]
    if not left.size:
        return []
    best = np.argmax(chains.point.log_density)
    home = hills.survey(
        terrain, np.asarray(chains.point.position)[:, best], float(chains.point.log_density[best])
    )
    hill, found = home, []
    for _ in range(_MOST_SURVEYS):
        left = left[~hill.explains(points[:, left], heights[left])]
        if not left.size:
            break
        first, left = left[0], left[1:]
        hill = hills.survey(terrain, points[:, first], heights[first], home.log_weight - 3)
        heavy = hill.found and hill.log_weight > home.log_weight + _LEAST_LOG_SHARE
        # Far out, a density may be all rounding, which makes peaks that no normal law fits.
        if heavy and hill.misfit(terrain) < 2 + size / 2:
            found.append(hill.position)
    return found
