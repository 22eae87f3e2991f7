"""The paper's second example: Gaussian velocities under a fluctuating inverse temperature β.

With a χ² law for β, each component is exactly q-Gaussian and the speed has a kappa law. Written
as two sample statements this model is a funnel; `ss.joint` uses coordinates without one.
"""

import superstat as ss

law = ss.Superstatistics(ss.local.Gaussian(mass=2.0, dim=3), ss.mixing.ChiSquare(n=3, beta0=1.0))


def model():
    ss.joint("v", law)


exact = {"v": law}
