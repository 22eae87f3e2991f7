"""Counts that are Poisson with a fluctuating mean β.

With a χ² law for β, the counts are exactly negative binomial. The exact law here is SciPy's.
"""

from scipy import stats

import superstat as ss

n, beta0 = 3, 4.0
law = ss.Superstatistics(ss.local.Poisson(), ss.mixing.ChiSquare(n, beta0))


def model():
    ss.joint("count", law)


exact = {"count": stats.nbinom(n / 2, n / (n + 2 * beta0))}
