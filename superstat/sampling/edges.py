"""Where floats run out: the coordinates beyond which a site's value sticks to its bound.

The density cannot be computed past them, so they act as walls that are not in the model.
"""

import math
from typing import Any

import jax
import numpy as np
from numpyro.distributions import constraints

from superstat.sampling.model import SiteLayout, Sites

# Under a power law, the draws that lie this near an edge rival the weight that is lost beyond it.
_NEAR, _LEAST_MARGIN = 0.1, 2.0
MOST_SHARE = 0.002


def _log_gap(bound: Any, width: Any = 1.0) -> np.ndarray:
    """The logarithm of the least distance from `bound` that floats can hold, over `width`."""
    floats = np.finfo(jax.dtypes.canonicalize_dtype(float))
    if isinstance(bound, jax.core.Tracer) or isinstance(width, jax.core.Tracer):
        bound, width = 0.0, 1.0  # It moves with another site, so only its range is certain.
    gap = np.maximum(floats.eps * abs(np.asarray(bound, float)), floats.tiny)
    return np.maximum(np.log(gap) - np.log(np.asarray(width, float)), np.log(floats.tiny))


def _limits(support: constraints.Constraint) -> tuple[np.ndarray | float, np.ndarray | float]:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    low, high = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
    zero, one = float(_log_gap(0.0)), float(_log_gap(1.0))
    if low is not None and high is not None:
        return _log_gap(low, high - low), -np.maximum(_log_gap(high, high - low), one)
    if low is not None or high is not None:
        return _log_gap(high if low is None else low), -zero
    if support is constraints.simplex:
        return zero, -one
    if support is constraints.corr_cholesky or support is constraints.corr_matrix:
        return one / 2, -one / 2
    return -math.inf, math.inf


def edges_of(layout: SiteLayout, sites: Sites) -> np.ndarray:
    """The least and the greatest of each unconstrained coordinate that is well clear of them."""
    parts = []
    for name, shape in layout.shapes:
        with np.errstate(all="ignore"):
            limits = _limits(sites[name]["fn"].support)
        parts.append(np.stack([np.broadcast_to(limit, shape).ravel() for limit in limits]))
    edges = np.concatenate(parts, axis=1)
    margins = np.maximum(_NEAR * abs(np.nan_to_num(edges, posinf=0, neginf=0)), _LEAST_MARGIN)
    return edges + margins * [[1], [-1]]


def unlimited(layout: SiteLayout) -> np.ndarray:
    return np.outer([-np.inf, np.inf], np.ones(layout.size))


def joins(edges: np.ndarray) -> np.ndarray:
    """About halfway to the edges, where a model can still square a value or subtract it from 1."""
    return np.where(np.isfinite(edges), np.clip(0.55 * edges, -100, 100), edges)


def problems(layout: SiteLayout, shares: np.ndarray) -> list[str]:
    """`shares` are those of the draws that lay outside the edges, for each coordinate."""
    worst = {name: float(part.max(initial=0)) for name, part in layout.split(shares).items()}
    return [
        f"{share:.1%} of the draws of {name!r} lie where floating point runs out, next to a bound "
        "of its support or to overflow, so the weight beyond is missing. Use a prior with less "
        "weight there, or write the model in "
        "the site's logarithm or logit."
        for name, share in worst.items()
        if share > MOST_SHARE
    ]
