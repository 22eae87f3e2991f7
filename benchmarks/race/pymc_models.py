"""The race's models in PyMC, which is nutpie's way to Numba. The volatility series has none."""

import numpy as np
import pymc as pm


def joint_exponential():
    pm.Exponential("u", pm.Gamma("beta", 2.5, 5.0))


def joint_gaussian():
    pm.Normal("v", 0.0, pm.Gamma("beta", 1.5, 1.5) ** -0.5, shape=3)


def _mixing_priors():
    n = pm.LogNormal("n", 1.5, 1.0)
    return n / 2, n / (2 * pm.LogNormal("beta0", 0.0, 2.0))


def q_exponential(y):
    shape, rate = _mixing_priors()
    pm.Potential("y", (pm.math.log(shape / rate) - (shape + 1) * pm.math.log(1 + y / rate)).sum())


def cells(y):
    pm.Exponential("y", pm.Gamma("beta", *_mixing_priors(), shape=len(y))[:, None], observed=y)


def eight_schools(y, sigma):
    mu, tau = pm.Normal("mu", 0.0, 5.0), pm.HalfCauchy("tau", 5.0)
    pm.Normal("y", mu + tau * pm.Normal("z", shape=len(y)), sigma, observed=y)


def autoregression(K, y):
    past = np.column_stack([y[K - lag : -lag] for lag in range(1, K + 1)])
    mean = pm.Normal("alpha", 0.0, 10.0) + past @ pm.Normal("beta", 0.0, 10.0, shape=K)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[K:])


def regression(kid_score, mom_iq):
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * mom_iq, pm.HalfCauchy("sigma", 2.5), observed=kid_score)


def build(name, data):
    with pm.Model(check_bounds=False) as model:
        globals()[name](**data)
    return model
