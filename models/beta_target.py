"""The paper's Metropolis–Hastings experiment: a Beta(2.5, 5.5) target, and uniform proposals.

The metropolis sampler uses `proposal`; the others ignore it. The exact acceptance rate is 0.4867.
"""

import numpyro
from numpyro import distributions as dist
from scipy import stats


def model():
    numpyro.sample("theta", dist.Beta(2.5, 5.5))


proposal = dist.Uniform(0, 1)
exact = {"theta": stats.beta(2.5, 5.5)}
