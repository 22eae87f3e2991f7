"""The paper's first example: delays are exponential, but their rate β differs from day to day.

With a χ² law for β, the delays are exactly q-exponential. This is a plain NumPyro model.
"""

import numpyro
from numpyro import distributions as dist

import superstat as ss

n, beta0 = 5, 0.5


def model():
    beta = numpyro.sample("beta", ss.mixing.ChiSquare(n, beta0))
    numpyro.sample("delay", dist.Exponential(beta))


exact = {"delay": ss.QExponential(q=(n + 4) / (n + 2), b=beta0 * (n + 2) / n)}
