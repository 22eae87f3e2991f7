"""Whether a run's answer is right, and how many effective draws it has. All runs get the same."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

from .truth import LEVELS

FALSE_ALARM_RATE = 1e-3  # For each run.
MAX_R_HAT = 1.05
_ALL_UP_TO = 500


def _components(site):
    return np.moveaxis(np.asarray(site, float).reshape(*site.shape[:2], -1), 2, 0)


def _examined(site):
    """Of a very large site, the first 100 components and 100 more from all along it."""
    series = _components(site)
    if len(series) <= _ALL_UP_TO:
        return series
    return series[np.append(np.arange(100), np.linspace(100, len(series) - 1, 100).astype(int))]


def _errors(site, quantiles, reference_draws):
    """How far the share of draws below each true quantile is off, in Monte Carlo errors."""
    quantiles = np.reshape(quantiles, (len(LEVELS), -1, 1, 1))
    below = (_components(site)[: quantiles.shape[1]] <= quantiles).astype(float)
    effective = array_stats.ess(below, method="mean")
    variance = (LEVELS * (1 - LEVELS))[:, None] * (1 / effective + 1 / reference_draws)
    return ((below.mean(axis=(2, 3)) - LEVELS[:, None]) / np.sqrt(variance)).ravel()


def judge(sites, quantiles, reference_draws=np.inf):
    """`sites` hold arrays (chain, draw, ...). `fault` is None for a run that counts."""
    series = np.concatenate([_examined(site) for site in sites.values()])
    if not np.isfinite(series).all():
        return {"ess": 0.0, "fault": "values that are not finite"}
    with np.errstate(all="ignore"):
        bulk, tail = array_stats.ess(series), array_stats.ess(series, method="tail", prob=0.05)
        # Every run has two chains or more.
        r_hat = array_stats.rhat(series).max()
        errors = [_errors(sites[name], known, reference_draws) for name, known in quantiles.items()]
    errors = abs(np.concatenate(errors))
    fault = None
    if not r_hat <= MAX_R_HAT:
        fault = f"R-hat is {r_hat:.2f}"
    elif not errors.max() <= stats.norm.isf(FALSE_ALARM_RATE / (2 * len(errors))):
        fault = f"a quantile is off by {errors.max():.1f} errors"
    return {"ess": float(min(bulk.min(), tail.min())), "fault": fault}
