"""Data and checks that the tests of fits share."""

import numpy as np
from scipy import stats
from support import FALSE_ALARM_RATE


def lomax_of(n, beta0):
    return stats.lomax(n / 2, scale=n / 2 / beta0)


def waits(size, seed=0):
    """From the q-exponential with q = 1.25 and b = 2."""
    return lomax_of(6.0, 1.5).rvs(size, random_state=seed)


def assert_near(draws, truth):
    """For a posterior that is about normal, and so about the law of its own error."""
    assert abs(np.mean(draws) - truth) < stats.norm.isf(FALSE_ALARM_RATE / 2) * np.std(draws)


def assert_likelihood_is(fit, family, exact):
    """What the sampler saw at some draws, the outermost too, is `exact(**parameters)` to 0.01."""
    assert not fit.dependent  # Else the draws have moved since.
    draws = fit[family]
    names = [name for name in draws if name not in ("q", "b", "q_mixing")]
    for index in {0, *(end(draws[name]) for name in names for end in (np.argmin, np.argmax))}:
        parameters = {name: draws[name].flat[index] for name in names}
        assert abs(draws.stats["log_likelihood"].flat[index] - exact(**parameters)) < 0.01
